"""Merges phrases into turns, and assigns their times and speakers."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from rensou.schemas.captions import WHITE, Screen, Turn, TurnKind
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.rolling import remove_repeated_rows
from rensou.transforms.text import normalise_text, tokenise_text
from rensou.transforms.turns.conventions import CaptionConventions, detect_conventions
from rensou.transforms.turns.lexer.scanner import scan_screens
from rensou.transforms.turns.phrases import Phrase, parse_phrases
from rensou.transforms.turns.screens import count_unmapped_glyphs, flatten_screen, merge_cues
from rensou.transforms.turns.sentences import find_last_sentence_end, get_separator, has_words, is_sentence_boundary
from rensou.transforms.turns.speakers import Speaker, SpeakerTracker, reset_dominant_colour

_MIN_SCREEN_SECONDS = 0.001
TIME_EPSILON = 1e-6  # floating-point tolerance, so that a gap of exactly 5 s compares equal to a 5 s limit


@dataclass(slots=True)
class PhraseGroup:
    """The phrases of one turn."""

    phrases: list[Phrase]
    speaker: Speaker
    kind: TurnKind
    segment: int
    music_count: int  # number of preceding music cues


@dataclass(slots=True)
class Segmentation:
    """The turns of one programme, with the screens and phrases that they were built from."""

    screens: list[Screen]  # indexed by `Phrase.screen_index`
    conventions: CaptionConventions
    groups: list[PhraseGroup]  # one per turn
    turns: list[Turn]
    dropped: Counter[str]


def segment_turns(cues: Sequence[Screen], breaks: Sequence[float], settings: DatasetSettings) -> Segmentation:
    """Segment `cues` into turns. `breaks` are the times of the recording's timestamp discontinuities."""
    dropped: Counter[str] = Counter()
    breaks = sorted(breaks)
    screens = [_clip_screen(screen, breaks, settings) for screen in remove_repeated_rows(merge_cues(cues))]
    flattened_screens = [flatten_screen(screen, settings.drcs) for screen in screens]
    dropped["unknown_glyph"] = sum(count_unmapped_glyphs(screen, settings.drcs) for screen in screens)
    conventions = detect_conventions(screens, [text for text, _ in flattened_screens])
    phrases = parse_phrases(screens, list(scan_screens(flattened_screens, conventions)), conventions, dropped)
    reset_dominant_colour(phrases)
    phrases = _link_continuations(phrases, screens, conventions, settings)
    _assign_phrase_times(phrases, screens)
    groups = _group_phrases(phrases, SpeakerTracker(conventions.marks_live_speakers), breaks, settings)
    speech_groups = [group for group in groups if any(has_words(phrase.text) for phrase in group.phrases)]
    dropped["wordless_turn"] = len(groups) - len(speech_groups)
    return Segmentation(screens, conventions, speech_groups, [_build_turn(group) for group in speech_groups], +dropped)


def _clip_screen(screen: Screen, breaks: Sequence[float], settings: DatasetSettings) -> Screen:
    """Clip `screen` to the end of its segment, and to `settings.max_turn` in case it was never cleared."""
    end = min(max(screen.end, screen.start + _MIN_SCREEN_SECONDS), screen.start + settings.max_turn)
    segment = bisect_right(breaks, screen.start)
    end = min(end, breaks[segment]) if segment < len(breaks) else end
    return screen if end == screen.end else replace(screen, end=end)


def _link_continuations(
    phrases: Sequence[Phrase], screens: Sequence[Screen], conventions: CaptionConventions, settings: DatasetSettings
) -> list[Phrase]:
    """Set `is_continuation` on phrases that continue the previous screen, and split off the continued fragments."""
    linked: list[Phrase] = []
    speaker = None
    for phrase in phrases:
        previous = linked[-1] if linked else None
        if previous is not None and _can_continue(previous, phrase, speaker):
            silence = screens[phrase.screen_index].start - screens[previous.screen_index].end
            if previous.has_arrow or (previous.ends_in_brackets and not phrase.opens_bracket):
                phrase.is_continuation = True
            elif silence < settings.max_silence and _is_implicit_continuation(previous, phrase, conventions):
                phrase.is_continuation = True
                linked[-1:] = _split_trailing_fragment(previous)
            if phrase.is_continuation:
                phrase.kind = phrase.kind or previous.kind
        speaker = phrase.speaker_name or (speaker if phrase.is_continuation else None)
        linked.append(phrase)
    return linked


def _can_continue(previous: Phrase, phrase: Phrase, speaker: str | None) -> bool:
    same_kind = phrase.kind == previous.kind or (phrase.kind is None and not previous.closes_bracket)
    same_name = phrase.speaker_name in (None, speaker) or (speaker is None and phrase.colour != WHITE)
    same_colour = phrase.colour == previous.colour or not has_words(phrase.text)
    is_interrupted = phrase.has_change_marker or phrase.follows_music
    return (
        previous.screen_index != phrase.screen_index and same_kind and same_name and same_colour and not is_interrupted
    )


def _is_implicit_continuation(previous: Phrase, phrase: Phrase, conventions: CaptionConventions) -> bool:
    """Return True if `phrase` continues the sentence in `previous` without a continuation marker."""
    text = previous.text.rstrip()
    if not conventions.implicit_continuation[previous.screen_index] or previous.closes_bracket or phrase.opens_bracket:
        return False
    if is_sentence_boundary(text, phrase.text) or text.endswith(("-", "—", "–")):  # a dash marks interrupted speech
        return False
    starts_sentence = phrase.text[:1].isupper() and not phrase.text.isupper() and text[-1:].islower()
    return conventions.splits_sentences or not starts_sentence


def _split_trailing_fragment(phrase: Phrase) -> list[Phrase]:
    """Split `phrase` into its complete sentences and the incomplete one that follows them, if it has both."""
    offset = find_last_sentence_end(phrase.text)
    head, tail = phrase.text[:offset], phrase.text[offset:]
    if not (has_words(head) or (offset and phrase.is_continuation)) or not has_words(tail):
        return [phrase]
    fragment = replace(phrase, text=tail, first_row=phrase.last_row, is_continuation=False, has_change_marker=False)
    fragment.has_live_mark = fragment.follows_music = fragment.follows_sound = False
    return [replace(phrase, text=head), fragment]


def _assign_phrase_times(phrases: Sequence[Phrase], screens: Sequence[Screen]) -> None:
    """Divide each screen's duration among its phrases by text length. All of them start before the next screen."""
    groups = [list(group) for _, group in groupby(phrases, lambda phrase: screens[phrase.screen_index].start)]
    starts = [screens[group[0].screen_index].start for group in groups]
    for group, start, next_start in zip(groups, starts, [*starts[1:], float("inf")], strict=False):
        end = max(screens[phrase.screen_index].end for phrase in group)
        lengths = [len(phrase.text.strip()) or 1 for phrase in group]
        total_length, cumulative_length = sum(lengths), 0
        last_start = start + (end - start) * (total_length - lengths[-1]) / total_length
        duration = (end if last_start < next_start else next_start) - start
        for phrase, length in zip(group, lengths, strict=True):
            phrase.start = start + duration * cumulative_length / total_length
            cumulative_length += length
            phrase.end = start + duration * cumulative_length / total_length
        group[-1].end = end


def _group_phrases(
    phrases: Sequence[Phrase], tracker: SpeakerTracker, breaks: Sequence[float], settings: DatasetSettings
) -> list[PhraseGroup]:
    groups: list[PhraseGroup] = []
    music_count = 0
    for phrase in phrases:
        music_count += phrase.follows_music
        segment = bisect_right(breaks, phrase.start)
        speaker = tracker.resolve_speaker(phrase, segment)
        group = groups[-1] if phrase.is_continuation else None
        if group is not None and phrase.speaker_name and group.speaker.name not in (None, phrase.speaker_name):
            group = None
        if group is not None and group.segment == segment:
            follows_silence = phrase.start - group.phrases[-1].end >= settings.max_silence - TIME_EPSILON
            if not follows_silence and phrase.end - group.phrases[0].start <= settings.max_turn + TIME_EPSILON:
                group.phrases.append(phrase)
                group.speaker = group.speaker._replace(name=group.speaker.name or speaker.name)
                continue
            speaker = speaker._replace(name=speaker.name or group.speaker.name)
        groups.append(PhraseGroup([phrase], speaker, phrase.kind or "dialogue", segment, music_count))
    return groups


def _build_turn(group: PhraseGroup) -> Turn:
    texts = [phrase.text.strip() for phrase in group.phrases]
    text = texts[0]
    for left, right in pairwise(texts):
        if left.endswith(("”", "〟", "〞")) and right.startswith(("“", "〝")):  # a quotation is reopened on each screen
            text, left, right = text[:-1], left[:-1], right[1:]
        text += get_separator(left, right) + right
    text = normalise_text(text)
    start, end = group.phrases[0].start, max(phrase.end for phrase in group.phrases)
    return Turn(group.segment, start, end, group.speaker.name, group.kind, text, tokenise_text(text))
