"""Estimates whether the speaker changes between two turns where the captions do not say."""

from rensou.transforms.turns.speaker_change.model import add_change_probabilities

__all__ = ["add_change_probabilities"]
