"""Loading of a pair file: filtering, tokenisation and split assignment."""

import contextlib
import functools
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from rensou.schemas.errors import InputError
from rensou.schemas.selection import PairSelection
from rensou.storage.io.tabular import TableRow, estimate_row_count, get_cell_text, read_rows
from rensou.training.data.corpus import SPLITS, Corpus, PairArrays, Sentences, compute_offsets, sort_vocabulary
from rensou.training.data.items import LoadedData, PairItem, parse_item
from rensou.training.data.tokenization import split_words
from rensou.training.interfaces import ProgressReporter
from rensou.transforms.text import detect_language, normalise_text

TRAIN, DEV, TEST = range(3)
# Below either count, held-out splits are too small to measure anything, and only remove training data.
MIN_UTTERANCES, MIN_GROUPS = 100, 10

_HELD_OUT_HASH_RANGE = 2**64 // 20  # for each of dev and test
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
}
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_TOKEN_ID_BYTES = 4
_MAX_MEAN_WORD_LENGTH = 100  # characters; a text longer than this times `max_words` is dropped without tokenisation


@dataclass(frozen=True, slots=True)
class LabelledItem:
    item: PairItem
    split: int | None


def read_pairs(path: str, selection: PairSelection, drop_counts: Counter[str]) -> Iterator[LabelledItem]:
    """Yield the rows that have an utterance and a response and match `selection`. Count the rest in `drop_counts`."""
    columns: set[str] = set()
    for line_number, row in read_rows(path, ("utterance", "candidates")):
        columns.update(row)
        try:
            item = parse_item(row)
            if not item.utterance or not item.response:
                drop_counts["empty"] += 1
            elif drop_reason := _find_drop_reason(row, selection):
                drop_counts[drop_reason] += 1
            else:
                yield LabelledItem(item, parse_split(row))
        except InputError as error:
            raise InputError(f"Line {line_number} {error}.") from None
    if columns and not ("response" in columns and columns & {"utterance", "candidates"}):
        names = ", ".join(sorted(columns)[:10])
        raise InputError(f"The columns are {names}: response and either utterance or candidates are required.")


def _find_drop_reason(row: TableRow, selection: PairSelection) -> str | None:
    def get_label(column: str) -> str:
        if column not in row:
            raise InputError(f"has no {column} column to filter by: add that column, or omit the filter")
        return _normalise_label(get_cell_text(row, column))

    speaker_changed = selection.speaker_changed
    if not (
        (not selection.genres or get_label("genre") in selection.genres)
        and (not selection.kinds or get_label("kind") in selection.kinds)
        and (speaker_changed is None or _BOOLEANS.get(get_label("speaker_changed")) == speaker_changed)
    ):
        return "not_selected"
    for column, minimum in selection.minimum_scores.items():
        if not (label := get_label(column)):
            return f"without_{column}"
        if _parse_score(label, column) < np.float32(minimum):
            return "not_selected"
    return None


def _parse_score(text: str, column: str) -> np.float32:
    """Parse a number from 0 to 1, with a decimal point, a decimal comma or a percent sign."""
    with contextlib.suppress(ValueError):
        if 0 <= (score := float(text.removesuffix("%").replace(",", ".")) / (100 if text[-1] == "%" else 1)) <= 1:
            return np.float32(score)
    raise InputError(f"has {text[:40]} as its {column}: expected a number from 0 to 1")


def _normalise_label(label: str) -> str:
    return normalise_text(label).casefold()


def parse_split(row: TableRow) -> int | None:
    name = get_cell_text(row, "split")
    if name and _normalise_label(name) not in _SPLIT_ALIASES:
        raise InputError(f"has the unknown split {name[:40]}: use train, dev or test")
    return _SPLIT_ALIASES[_normalise_label(name)] if name else None


class _PairBuilder:
    """Accumulates pairs as token ids, in file order."""

    def __init__(self, selection: PairSelection) -> None:
        self.word_ids: dict[str, int] = defaultdict(itertools.count().__next__)
        self._response_texts: list[str] = []
        self._selection = selection
        self._id_buffers = bytearray(), bytearray()  # candidates, responses
        self._length_buffers = array("q"), array("q")
        self._candidate_counts = array("q")
        # Cached, because a response is often the next utterance, or one of a small set.
        self._encode_cached = functools.lru_cache(4096)(self._encode_text)

    def add_item(self, item: PairItem) -> bool:
        """Add `item` and return True, or return False if it is outside the length limits."""
        candidates = [ids for text in item.input_texts if (ids := self._encode_cached(text))]
        response = self._encode_cached(item.response)
        if not candidates or not response:
            return False
        sides = zip((candidates, [response]), self._id_buffers, self._length_buffers, strict=True)
        for sentences, id_buffer, length_buffer in sides:
            id_buffer.extend(b"".join(sentences))
            length_buffer.extend([len(sentence) // _TOKEN_ID_BYTES for sentence in sentences])
        self._candidate_counts.append(len(candidates))
        self._response_texts.append(item.response)
        return True

    def _encode_text(self, text: str) -> bytes:
        """Return the int32 token ids of `text`, or no bytes if it is outside the length limits."""
        selection = self._selection
        if len(text) > selection.max_words * _MAX_MEAN_WORD_LENGTH:
            return b""
        words = split_words(text, selection.pretokenized)
        has_valid_length = selection.min_words <= len(words) <= selection.max_words
        return array("i", [self.word_ids[word] for word in words]).tobytes() if has_valid_length else b""

    def build_pairs(self) -> PairArrays:
        candidates, responses = (
            Sentences(np.frombuffer(ids, np.int32), compute_offsets(np.asarray(lengths)))
            for ids, lengths in zip(self._id_buffers, self._length_buffers, strict=True)
        )
        candidate_offsets = compute_offsets(np.asarray(self._candidate_counts))
        response_texts = pa.chunked_array([self._response_texts], pa.large_string())
        return PairArrays(candidates, candidate_offsets, responses, response_texts=response_texts)


def load_pair_file(path: str, selection: PairSelection, item_split: str, progress: ProgressReporter) -> LoadedData:
    builder, drop_counts = _PairBuilder(selection), Counter[str]()
    items: list[PairItem] = []
    get_row_count = functools.cache(lambda: estimate_row_count(path))
    group_hashes, utterance_hashes, explicit_splits = array("Q"), array("Q"), array("b")
    for pair in read_pairs(path, selection, drop_counts):
        if not builder.add_item(pair.item):
            drop_counts["too_short_or_long"] += 1
            continue
        utterance_hashes.append(_hash_text(pair.item.utterance))
        group_hashes.append(_hash_text(pair.item.group) if pair.item.group else utterance_hashes[-1])
        explicit_splits.append(-1 if pair.split is None else pair.split)
        items.append(pair.item)
        if len(items) % 200 == 0:
            completed = len(items) + drop_counts.total()
            progress.report_progress("Reading", completed, get_row_count(), f"{len(items):,} pairs")
    splits, messages = _assign_splits(
        np.asarray(explicit_splits), np.asarray(group_hashes), np.asarray(utterance_hashes)
    )
    all_pairs = builder.build_pairs()
    train, dev, test = (all_pairs.take(np.flatnonzero(splits == split)) for split in (TRAIN, DEV, TEST))
    corpus = Corpus(*sort_vocabulary(list(builder.word_ids), [train, dev, test]), train, dev, test)
    language = detect_language("".join(item.utterance for item in items[:1000]))
    item_rows = np.flatnonzero(splits == SPLITS.index(item_split))
    return LoadedData(corpus, [items[row] for row in item_rows], language, drop_counts, messages)


def _hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(_normalise_label(text).encode())


def _assign_splits(
    explicit_splits: NDArray[np.int8], group_hashes: NDArray[np.uint64], utterance_hashes: NDArray[np.uint64]
) -> tuple[NDArray[np.int8], list[str]]:
    """Return each row's split, and messages for the user. `explicit_splits` is -1 where a row specifies none.

    An automatic split depends only on the group hash, so adding or reordering rows changes no other row's split.
    """
    if (explicit_splits >= 0).all():
        return explicit_splits, []
    if (explicit_splits >= 0).any():
        return _fill_missing_splits(explicit_splits, group_hashes)
    splits = np.full_like(explicit_splits, TRAIN)
    if len(np.unique(utterance_hashes)) < MIN_UTTERANCES or len(np.unique(group_hashes)) < MIN_GROUPS:
        return splits, [
            f"With fewer than {MIN_UTTERANCES} distinct utterances or {MIN_GROUPS} groups, no pair is held out: "
            "add a split column to assign dev and test pairs."
        ]
    # If no hash is in a split's range, that split gets the group with the lowest or highest hash.
    splits[group_hashes <= max(_HELD_OUT_HASH_RANGE, int(group_hashes.min()))] = TEST
    splits[group_hashes >= min(2**64 - _HELD_OUT_HASH_RANGE, int(group_hashes.max()))] = DEV
    return splits, []


def _fill_missing_splits(
    explicit_splits: NDArray[np.int8], group_hashes: NDArray[np.uint64]
) -> tuple[NDArray[np.int8], list[str]]:
    splits, is_missing = explicit_splits.copy(), explicit_splits < 0
    splits[is_missing] = TRAIN
    for split in (DEV, TEST):
        splits[is_missing & np.isin(group_hashes, group_hashes[explicit_splits == split])] = split
    return splits, [f"{is_missing.sum():,} pairs specify no split: each gets its group's split, or else train."]
