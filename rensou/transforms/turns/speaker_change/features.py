"""Numeric features of turn pairs: timing, screen structure, register and overlap. Colours are not among them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.captions import Pair, Screen, Turn
from rensou.transforms.turns.grouping import PhraseGroup, Segmentation
from rensou.transforms.turns.sentences import IDEOGRAPH
from rensou.transforms.turns.speaker_change.hashing import FINAL_PUNCTUATION

_POSITION_FEATURE_COUNT = 6
_MIN_GAP = 0.2  # seconds; subtitles leave a few frames between cues that would touch in a broadcast
_MAX_GAP = 8.0
_MAX_NAME_DISTANCE = 20  # turns
_CONTENT_CHARACTER = re.compile(f"{IDEOGRAPH}|[ァ-ヺ]")
_POLITE_FORM = re.compile(r"です|ます|ません|ました|でした|ましょ|でしょう|ください|ござい")
_ROUGH_FORM = re.compile(r"俺|オレ|お前|てめ|ねえ[かぞよだん。]|[だた][ぞぜろ]|やが[るっ]")
_INTERJECTION = re.compile(r"[ぁ-おんはふっ〜くぐアハフッウ…。!? ]+")
_RESPONSE_TOKEN = re.compile(r"うん|はい|ええ|えっ|ああ|いや|いえ|ううん|そう|でも|なるほど|[へほふ][えぇうー〜]")


def extract_features(segmentation: Segmentation, pairs: Sequence[Pair]) -> NDArray[np.float32]:
    """Return one row of features for each of `pairs`, which must not be empty."""
    turns, groups, screens = segmentation.turns, segmentation.groups, segmentation.screens
    utterances, responses = np.array([(pair.utterance, pair.response) for pair in pairs]).T
    # (pairs, 4): the turn before the utterance, the utterance, the response and the turn after it
    indices = np.stack([utterances - 1, utterances, responses, responses + 1], axis=1).clip(0, len(turns) - 1)
    phrase_counts = Counter(phrase.screen_index for group in groups for phrase in group.phrases)
    turn_features = np.array(
        [_describe_turn(turn, group, screens, phrase_counts) for turn, group in zip(turns, groups, strict=True)],
        np.float32,
    )
    columns = [
        turn_features[indices].reshape(len(pairs), -1),
        np.abs(turn_features[responses] - turn_features[utterances])[:, -2:],  # shifts of register
        _describe_boundaries(segmentation, indices),
        _describe_overlap(turns, indices),
        _describe_programme(segmentation, utterances),
        _describe_positions(segmentation, utterances, responses),
    ]
    return np.hstack(columns).round(3).astype(np.float32)  # rounded, so that shifting the timeline changes nothing


def _describe_turn(
    turn: Turn, group: PhraseGroup, screens: Sequence[Screen], phrase_counts: Counter[int]
) -> tuple[float, ...]:
    text, first, last = turn.text, group.phrases[0], group.phrases[-1]
    final_character = text.rstrip("。")[-1:]
    return (
        len(turn.tokens),
        len(last.text),
        text.count("。") + text.count("!") + text.count("?"),
        text.count("「") - text.count("」"),
        turn.end - turn.start,
        min((last.end - last.start) / (len(last.text) + 2), 1.0),
        min(len(group.phrases) - 1, 3),
        first.last_row > first.first_row,
        first.first_row > 0,
        last.last_row < len(screens[last.screen_index].rows) - 1,
        min(phrase_counts[first.screen_index] - 1, 2),
        first.speaker_name is not None,
        first.source != "",
        first.follows_sound,
        last.has_arrow,
        turn.kind == "narration",
        turn.kind == "thought",
        final_character == "?",
        final_character == "!",
        final_character in ("…", "."),
        final_character == "」",
        _INTERJECTION.fullmatch(text) is not None,
        _RESPONSE_TOKEN.match(text) is not None,
        _POLITE_FORM.search(text) is not None,
        _ROUGH_FORM.search(text) is not None,
    )


def _describe_boundaries(segmentation: Segmentation, indices: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the timing and screen structure at the three boundaries between the turns in `indices`."""
    screens = segmentation.screens
    starts, ends, first_screens, last_screens = np.array(
        [
            (turn.start, turn.end, group.phrases[0].screen_index, group.phrases[-1].screen_index)
            for turn, group in zip(segmentation.turns, segmentation.groups, strict=True)
        ]
    ).T
    durations = np.array([screen.end - screen.start for screen in screens])
    sources = np.array([group.phrases[0].source for group in segmentation.groups])
    before, after = indices[:, :-1], indices[:, 1:]
    gaps = (starts[after] - ends[before]).clip(0, _MAX_GAP)
    screen_distances = first_screens[after] - last_screens[before]
    return np.column_stack(
        [
            gaps * (gaps >= _MIN_GAP),
            screen_distances == 0,
            screen_distances > 1,
            sources[before] != sources[after],
            durations[last_screens[indices[:, 1]].astype(np.intp)],
            durations[first_screens[indices[:, 2]].astype(np.intp)],
            indices[:, 2] - indices[:, 1] > 1,
        ]
    )


def _describe_overlap(turns: Sequence[Turn], indices: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the words, beginnings and endings that the turns in `indices` share."""
    contents = [frozenset(_CONTENT_CHARACTER.findall(turn.text)) for turn in turns]
    stems = [turn.text.rstrip(FINAL_PUNCTUATION) for turn in turns]
    rows = []
    for previous, utterance, response, following in indices.tolist():
        first, second = stems[utterance], stems[response]
        shared_count = len(contents[utterance] & contents[response])
        rows.append(
            (
                min(shared_count, 4),
                shared_count / (len(contents[response]) + 1),
                shared_count / (len(contents[utterance]) + 1),
                min(len(contents[previous] & contents[response]), 4),
                min(len(contents[utterance] & contents[following]), 4),
                first == second,
                second in first,
                first in second,
                first[:2] == second[:2],
                first[-2:] == second[-2:],
                first[-1:] == second[-1:],
                stems[previous][-2:] == second[-2:],
                first[-2:] == stems[following][-2:],
                (turns[utterance].speaker or "\n")[:2] in second,
            )
        )
    return np.array(rows)


def _describe_programme(segmentation: Segmentation, utterances: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the captioner's habits, and the distance from each of `utterances` back to the last name."""
    groups, conventions = segmentation.groups, segmentation.conventions
    phrases = [phrase for group in groups for phrase in group.phrases]
    is_named = np.array([group.phrases[0].speaker_name is not None for group in groups])
    turn_numbers = np.arange(len(groups))
    name_distances = turn_numbers - np.maximum.accumulate(np.where(is_named, turn_numbers, -_MAX_NAME_DISTANCE))
    screen_indices = [groups[index].phrases[-1].screen_index for index in utterances.tolist()]
    # The ratios are smoothed towards typical values, so that a short clip is not an outlier.
    habits = (
        (is_named.sum() + 3) / (len(groups) + 20),
        (sum(phrase.has_arrow for phrase in phrases) + 2) / (len(phrases) + 20),
        (sum(phrase.has_arrow and phrase.text.endswith(("。", "!", "?")) for phrase in phrases) + 0.5)
        / (len(phrases) + 20),
        conventions.has_japanese_full_stops,
    )
    return np.column_stack(
        [
            name_distances[utterances].clip(max=_MAX_NAME_DISTANCE),
            np.array(conventions.implicit_continuation)[screen_indices],
            np.tile(habits, (len(utterances), 1)),
        ]
    )


def _describe_positions(
    segmentation: Segmentation, utterances: NDArray[np.intp], responses: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return how far each response is displayed from the end of its utterance, or zeros without positions."""
    screens, groups = segmentation.screens, segmentation.groups
    if all(screen.rows[0].left is None for screen in screens if screen.rows):
        return np.zeros((len(utterances), _POSITION_FEATURE_COUNT))

    def get_boxes(turn_indices: NDArray[np.intp], phrase_index: int) -> NDArray[np.float64]:
        phrases = (groups[index].phrases[phrase_index] for index in turn_indices.tolist())
        rows = (screens[phrase.screen_index].rows[phrase.last_row] for phrase in phrases)
        return np.array([(row.left, row.right, row.bottom) for row in rows], dtype=np.float64)  # None becomes NaN

    first, second = get_boxes(utterances, -1), get_boxes(responses, 0)
    left, right, bottom = (second - first).T
    first_side, second_side = first[:, 0] + first[:, 1] - 1, second[:, 0] + second[:, 1] - 1
    columns = [~np.isnan(left), np.abs(left), np.abs(left + right), np.abs(bottom), np.abs(left) < 0.03]
    return np.asarray(np.nan_to_num(np.column_stack([*columns, first_side * second_side])))
