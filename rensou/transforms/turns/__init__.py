"""Segments caption screens into speaker turns and utterance-response pairs. docs/turns.md specifies the rules."""

from rensou.transforms.turns.conventions import is_live_captioned
from rensou.transforms.turns.dialogue import build_dialogue

# Stored with each recording. Increment it when the same screens give other turns, pairs or probabilities.
TURN_RULES_VERSION = 2

__all__ = ["TURN_RULES_VERSION", "build_dialogue", "is_live_captioned"]
