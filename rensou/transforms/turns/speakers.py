"""Infers speakers from name labels, caption colours and live marks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rensou.schemas.captions import WHITE
from rensou.transforms.turns.labels import is_group_name
from rensou.transforms.turns.phrases import Phrase

_MIN_DOMINANT_COLOUR_RATIO = 0.9
_MAX_LIVE_SILENCE = 60.0  # seconds; the shortest commercial break


def reset_dominant_colour(phrases: Sequence[Phrase]) -> None:
    """Reset a colour to white if almost all `phrases` have it and several speakers use it: it identifies no speaker."""
    for colour, count in Counter(phrase.colour for phrase in phrases).most_common(1):
        matching_phrases = [phrase for phrase in phrases if phrase.colour == colour]
        names = {phrase.speaker_name for phrase in matching_phrases if phrase.speaker_name}
        has_several_speakers = len(names) > 1 or any(phrase.has_change_marker for phrase in matching_phrases)
        if count >= _MIN_DOMINANT_COLOUR_RATIO * len(phrases) and has_several_speakers:
            for phrase in matching_phrases:
                phrase.colour = WHITE


class Speaker(NamedTuple):
    name: str | None
    live_mark_index: int | None  # counts the live marks; phrases with the same index have the same speaker


class SpeakerTracker:
    """Resolves the speaker of each phrase in turn, from the most recent name in its colour or after a live mark."""

    def __init__(self, marks_live_speakers: Sequence[bool]) -> None:
        self._marks_live_speakers = marks_live_speakers
        self._name_by_colour: dict[str, str] = {}
        self._live_speaker: Speaker | None = None
        self._live_mark_count = 0
        self._previous: tuple[Phrase, int] | None = None

    def resolve_speaker(self, phrase: Phrase, segment: int) -> Speaker:
        name = self._resolve_name(phrase)
        if phrase.has_live_mark:
            self._live_mark_count += 1
            self._live_speaker = Speaker(name, self._live_mark_count)
        elif self._live_speaker is not None and not self._continues_live_speaker(self._live_speaker, phrase, segment):
            self._live_speaker = None
        self._previous = phrase, segment
        return self._live_speaker or Speaker(name, None)

    def _resolve_name(self, phrase: Phrase) -> str | None:
        mapped_name = self._name_by_colour.get(phrase.colour)
        if not phrase.speaker_name or (mapped_name and _is_short_form(phrase.speaker_name, mapped_name)):
            return mapped_name
        if phrase.colour != WHITE and not is_group_name(phrase.speaker_name):
            self._name_by_colour[phrase.colour] = phrase.speaker_name
        return phrase.speaker_name

    def _continues_live_speaker(self, speaker: Speaker, phrase: Phrase, segment: int) -> bool:
        """Return False at any sign of another speaker, or of a commercial or an insert with prepared captions."""
        assert self._previous is not None
        previous, previous_segment = self._previous
        is_marked = phrase.has_change_marker or phrase.opens_bracket or phrase.source != previous.source
        is_interrupted = segment != previous_segment or phrase.start - previous.end >= _MAX_LIVE_SILENCE
        return (
            (speaker.name is not None or self._marks_live_speakers[phrase.screen_index])
            and phrase.speaker_name in (None, speaker.name)
            and phrase.colour == previous.colour
            and not (is_marked or is_interrupted or phrase.follows_music)
        )


def detect_speaker_change(
    first: Phrase, second: Phrase, first_speaker: Speaker, second_speaker: Speaker
) -> bool | None:
    """Return whether the turns that start with `first` and `second` have different speakers, or None if unknown."""
    if first_speaker.live_mark_index is not None and first_speaker.live_mark_index == second_speaker.live_mark_index:
        return False
    first_name, second_name = first_speaker.name, second_speaker.name
    if first_name and second_name:
        if first_name == second_name:
            return None if second.has_change_marker and first.screen_index == second.screen_index else False
        if _is_short_form(first_name, second_name) or _is_short_form(second_name, first_name):
            return None
        return True
    if second.has_change_marker or first.colour != second.colour:
        return True
    if first.colour != WHITE:
        return False
    return True if second.speaker_name else None


def _is_short_form(short_name: str, full_name: str) -> bool:
    """Return True if `short_name` is one part of `full_name`. Captions label 杉下右京 once, then use 右京 or 杉下."""
    is_prefix = full_name.startswith(short_name)
    remainder = (full_name.removeprefix(short_name) if is_prefix else full_name.removesuffix(short_name)).strip()
    is_name_part = remainder != full_name and remainder.isalpha() and not remainder.isascii() and "の" not in remainder
    return is_name_part and not is_group_name(full_name)
