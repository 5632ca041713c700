"""Rows of the `turns` table: their frames, and the turns that lead up to them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rensou.storage.dataset.passages.filtering import find_repeated_pairs
from rensou.storage.dataset.reader import Dataset

TurnRow = dict[str, Any]

_find_repeated_pairs = functools.lru_cache(1)(find_repeated_pairs)


def read_turn_rows(dataset: Dataset, recording_id: str) -> dict[int, TurnRow]:
    """Return the recording's rows of the `turns` table, by turn index."""
    turns = {row["turn"]: row for row in dataset.read_shard("turns", recording_id).to_pylist()}
    if dataset.format_version == 1:  # format 1 does not store `repeated`
        repeated_pairs = _find_repeated_pairs(dataset).get(recording_id, set())
        for turn, row in turns.items():
            row["repeated"] = turn in repeated_pairs or row["utterance_turn"] in repeated_pairs
    return turns


def collect_context(turns: dict[int, TurnRow], turn: int, max_count: int) -> list[TurnRow]:
    """Return up to `max_count` turns of the conversation before `turn`, oldest first.

    Each is the turn that the next one responds to, so the context ends at a silence or a programme boundary. It also
    ends at a passage that another recording holds, which may be in another split.
    """
    context: list[TurnRow] = []
    row: TurnRow | None = turns[turn]
    while row and len(context) < max_count and (row := turns.get(row["utterance_turn"])) and not row["repeated"]:
        context.append(row)
    return context[::-1]


def get_frame_range(turn: TurnRow) -> range:
    return range(turn["first_frame"], turn["first_frame"] + turn["frame_count"])


def find_frame_rows(turn: TurnRow, frame_indices: NDArray[np.integer]) -> slice:
    """Return the positions of the frames of `turn` in the ascending `frame_indices`."""
    frame_range = get_frame_range(turn)
    return slice(*frame_indices.searchsorted([frame_range.start, frame_range.stop]).tolist())
