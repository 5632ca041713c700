"""Labels turn pairs with what their captions said, for training and evaluating the speaker-change model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from benchmarks.turns.corpus import remove_styles
from rensou.schemas.captions import WHITE, CaptionRow, Pair, Screen, TextRun
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.rolling import remove_repeated_rows
from rensou.transforms.text import normalise_text, tokenise_text
from rensou.transforms.turns.dialogue import pair_turns
from rensou.transforms.turns.grouping import Segmentation, segment_turns
from rensou.transforms.turns.phrases import Phrase
from rensou.transforms.turns.screens import flatten_screen, merge_cues
from rensou.transforms.turns.speaker_change.hashing import Tokens, split_sentences
from rensou.transforms.turns.vocabulary import CONTINUATION_MARKS

SETTINGS = DatasetSettings()
MIN_COLOURED_RATIO = 0.1  # of screens
OPEN_PAIR_LABEL = 0.65  # a soft label for the pairs that captions leave open
BROADCAST_PUNCTUATION = re.compile(f"[。｡{CONTINUATION_MARKS}]")


@dataclass
class Examples:
    segmentation: Segmentation
    pairs: list[Pair]
    labels: np.ndarray  # 1 for a change of speaker, 0 for none, and NaN between two white turns
    # True where the label would be known whatever it is. After a white utterance, only a change can be seen.
    is_unbiased: np.ndarray


def has_colours(screens: list[Screen]) -> bool:
    flags = [any(run.colour != WHITE for row in screen.rows for run in row.runs) for screen in screens]
    return sum(flags) >= MIN_COLOURED_RATIO * len(flags)


def remove_punctuation(screens: list[Screen]) -> list[Screen]:
    """Remove full stops and continuation marks, which subtitles for films and streaming lack."""

    def convert_row(row: CaptionRow) -> CaptionRow:
        return replace(
            row, runs=tuple(TextRun(BROADCAST_PUNCTUATION.sub("", run.text), run.colour) for run in row.runs)
        )

    return [replace(screen, rows=tuple(map(convert_row, screen.rows))) for screen in screens]


def label_by_colour(cues: list[Screen], keep_positions: bool) -> Examples:
    """Remove the colours of `cues`, and label the pairs that are then open with the colours on both sides."""
    screens = remove_repeated_rows(merge_cues(cues))
    segmentation = segment_turns(remove_styles(screens, keep_positions), [], SETTINGS)
    coloured_screens = {(screen.start, screen.text): screen for screen in screens}

    def get_colour(phrase: Phrase, at_end: bool) -> str | None:
        plain_screen = segmentation.screens[phrase.screen_index]
        screen = coloured_screens.get((plain_screen.start, plain_screen.text))
        if screen is None:  # merged differently without its colours
            return None
        row = screen.rows[phrase.last_row if at_end else phrase.first_row]
        text, colours = flatten_screen(replace(screen, rows=(row,)), {})
        letters = [character for character in phrase.text if character.isalnum()] or ["\n"]
        index = text.rfind(letters[-1]) if at_end else text.find(letters[0], text.find(")") + 1)
        return colours[index if index >= 0 else max(text.find(letters[0]), 0)]

    pairs, labels, is_unbiased = [], [], []
    for pair in pair_turns(segmentation, SETTINGS):
        first = get_colour(segmentation.groups[pair.utterance].phrases[-1], at_end=True)
        second = get_colour(segmentation.groups[pair.response].phrases[0], at_end=False)
        if pair.speaker_changed is None and first and second:
            pairs.append(pair)
            labels.append(np.nan if first == second == WHITE else float(first != second))
            is_unbiased.append(first != WHITE)
    return Examples(segmentation, pairs, np.array(labels), np.array(is_unbiased))


def label_by_live_marks(cues: list[Screen]) -> Examples:
    """Label the pairs of live captions with their speaker marks, and hide the names that those marks carry."""
    segmentation = segment_turns(cues, [], SETTINGS)
    pairs = []
    for pair in pair_turns(segmentation, SETTINGS):
        utterance, response = segmentation.groups[pair.utterance], segmentation.groups[pair.response]
        is_live = None not in (utterance.speaker.live_mark_index, response.speaker.live_mark_index)
        # Without its mark, a sentence that ends on the screen of the previous one would be in the same turn.
        is_split = response.phrases[-1].screen_index != utterance.phrases[-1].screen_index
        if is_live and is_split and pair.speaker_changed is not None:
            pairs.append(pair)
    for group in segmentation.groups:
        if group.speaker.live_mark_index is not None:
            group.phrases[0].speaker_name = None
    segmentation.turns = [replace(turn, speaker=None) for turn in segmentation.turns]
    labels = np.array([float(bool(pair.speaker_changed)) for pair in pairs])
    return Examples(segmentation, pairs, labels, np.ones(len(pairs), bool))


def label_sentence_boundaries(segmentation: Segmentation) -> Iterator[tuple[Tokens, Tokens, float]]:
    """Yield the sentences on both sides of every boundary, with a label. Those inside a turn have one speaker."""
    sentences = [split_sentences(turn.tokens) for turn in segmentation.turns]
    for pair in pair_turns(segmentation, SETTINGS):
        label = OPEN_PAIR_LABEL if pair.speaker_changed is None else float(pair.speaker_changed)
        yield sentences[pair.utterance][-1], sentences[pair.response][0], label
    for group, parts in zip(segmentation.groups, sentences, strict=True):
        if not segmentation.conventions.has_japanese_full_stops and len(group.phrases) > 1:
            parts = [tokenise_text(normalise_text(phrase.text)) for phrase in group.phrases]
        yield from ((first, second, 0.0) for first, second in pairwise(filter(None, parts)))
