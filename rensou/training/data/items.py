"""Pairs as untokenised text, and the result of loading a dataset or pair file."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rensou.schemas.errors import InputError
from rensou.training.data.corpus import Corpus


@dataclass(frozen=True, slots=True)
class PairItem:
    """An utterance and its response, if known. If `candidates` is not empty, models use it instead of `utterance`."""

    utterance: str
    response: str = ""
    candidates: tuple[str, ...] = ()
    recording_id: str | None = None
    turn: int | None = None
    first_frame: int | None = None
    frame_count: int | None = None
    response_first_frame: int | None = None
    response_frame_count: int | None = None
    group: str | None = None  # a pair file's `group` cell

    @property
    def input_texts(self) -> tuple[str, ...]:
        return self.candidates or (self.utterance,)


@dataclass
class LoadedData:
    corpus: Corpus
    items: list[PairItem]  # of the requested split only
    language: str | None
    drop_counts: Counter[str]  # by reason
    messages: list[str] = field(default_factory=list)  # to log for the user


def parse_item(row: dict[str, Any]) -> PairItem:
    """Parse a row of a pair file. An InputError's message is a predicate, which the caller prefixes with `Line N`."""
    from rensou.storage.io import tabular  # imports pyarrow, which replying to a string does not need

    candidates = tuple(filter(None, map(tabular.collapse_whitespace, _parse_candidates(row.get("candidates")))))
    utterance = tabular.get_cell_text(row, "utterance") or next(iter(candidates), "")
    response = tabular.get_cell_text(row, "response")
    recording_id, group = (tabular.get_cell_text(row, name) or None for name in ("recording_id", "group"))
    integers = {name: value for name in tabular.FRAME_COLUMNS if isinstance(value := row.get(name), int)}
    return PairItem(utterance, response, candidates, recording_id, group=group, **integers)


def _parse_candidates(value: object) -> list[str]:
    if isinstance(value, str):  # a TSV or CSV cell contains the list as JSON
        try:
            value = json.loads(value.strip() or "[]")
        except (ValueError, RecursionError):
            value = False
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(text, str) for text in value):
        raise InputError('has a `candidates` value that is not a list of strings: write it as ["best", "next"]')
    return value
