"""The normalised text of one recording, and its shingles: the hashed byte ranges by which passages are matched.

A signature has the shingles that start or end at a turn boundary, so its size is proportional to the text. A query
hashes every offset, so it matches a passage wherever the turns of the querying recording begin.
"""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# The shortest passage, in UTF-8 bytes: 32 Japanese characters, or about 22 English words.
PASSAGE_BYTES = 96
# Stock phrases recur in any order, so text that consists of them is a passage only at this length.
STOCK_PASSAGE_BYTES = 16 * PASSAGE_BYTES
_MAX_STOCK_FRACTION = 2 / 3

_HASH_BASE = 0x9E3779B97F4A7C15
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")

Offsets = NDArray[np.int64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Signature:
    """Distinct shingle hashes in ascending order. `held` is false for those that are mostly in repeated turns."""

    hashes: Hashes
    held: Flags


def normalise_text(text: str | None) -> bytes:
    return _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", text or "").casefold()).encode()


class PassageText:
    """The concatenated letters and digits of a recording's turns. `size` is their length in bytes."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        self.turns = [normalise_text(text) for text in texts]
        self.turn_sizes: Offsets = np.array([len(turn) for turn in self.turns], np.int64)
        self._offsets: Offsets = np.concatenate([[0], np.cumsum(self.turn_sizes)])
        self.size = int(self._offsets[-1])

    def iter_shingles(self) -> Iterator[tuple[int, Hashes]]:
        """For each shingle length, yield it and the hash of the shingle at each offset."""
        for length in {PASSAGE_BYTES, STOCK_PASSAGE_BYTES, self.size}:
            if PASSAGE_BYTES <= length <= self.size:
                starts = np.arange(self.size - length + 1)
                yield length, self._hash_ranges(starts, starts + length)

    def compute_signature(self, repeated: Flags) -> Signature:
        """Return the signature, given the `repeated` flag of each turn."""
        if self.size < PASSAGE_BYTES:
            return Signature(np.empty(0, np.uint64), np.empty(0, bool))
        inner_starts = [
            np.arange(self._offsets[index], self._offsets[index + 1] - PASSAGE_BYTES, PASSAGE_BYTES)
            for index in np.flatnonzero(self.turn_sizes > 2 * PASSAGE_BYTES)
        ]
        starts = np.concatenate([self._offsets, self._offsets - PASSAGE_BYTES, *inner_starts])
        starts = np.unique(starts.clip(0, self.size - PASSAGE_BYTES))
        stock_sizes = self._count_flagged_bytes(self._find_stock_turns(), starts, starts + PASSAGE_BYTES)
        is_stock = stock_sizes > _MAX_STOCK_FRACTION * PASSAGE_BYTES
        lengths = np.where(is_stock, min(STOCK_PASSAGE_BYTES, self.size), PASSAGE_BYTES)
        starts = np.minimum(starts, self.size - lengths)
        is_held = 2 * self._count_flagged_bytes(repeated, starts, starts + lengths) < lengths
        hashes, hash_indices = np.unique(self._hash_ranges(starts, starts + lengths), return_inverse=True)
        return Signature(hashes, np.bincount(hash_indices, is_held) > 0)

    def find_repeated_turns(self, starts: Offsets, ends: Offsets) -> Flags:
        """Flag each turn of which the byte ranges cover at least half, or at least PASSAGE_BYTES."""
        depth = np.cumsum(np.bincount(starts, minlength=self.size + 1) - np.bincount(ends, minlength=self.size + 1))
        covered_sizes = np.diff(np.concatenate([[0], np.cumsum(depth > 0)])[self._offsets])
        is_repeated = (2 * covered_sizes >= self.turn_sizes) | (covered_sizes >= PASSAGE_BYTES)
        # A turn without letters, such as "!?", is repeated if the text on both sides of it is covered.
        is_enclosed = (depth[self._offsets[:-1]] > 0) & (depth[self._offsets[:-1] - 1] > 0)
        return np.where(self.turn_sizes > 0, is_repeated, is_enclosed)

    def is_pair_repeated(self, repeated: Flags, utterance: int, response: int) -> bool:
        """Return True if both turns are repeated, or if one is repeated and is a passage by itself."""
        return bool(repeated[utterance] and repeated[response]) or any(
            repeated[index] and self.turn_sizes[index] >= PASSAGE_BYTES for index in (utterance, response)
        )

    def _find_stock_turns(self) -> Flags:
        """Flag short turns that have several distinct predecessors and successors. A repeated opening has neither."""
        predecessors, successors = defaultdict(set), defaultdict(set)
        for first, second in zip([b"", *self.turns], [*self.turns, b""], strict=True):
            successors[first].add(second)
            predecessors[second].add(first)
        is_recurring = [len(predecessors[turn]) > 1 and len(successors[turn]) > 1 for turn in self.turns]
        return np.where(self.turn_sizes < PASSAGE_BYTES, is_recurring, False)

    def _count_flagged_bytes(self, turn_flags: Flags, starts: Offsets, ends: Offsets) -> Offsets:
        totals: Offsets = np.concatenate([[0], np.cumsum(np.repeat(turn_flags, self.turn_sizes))])
        return totals[ends] - totals[starts]

    def _hash_ranges(self, starts: Offsets, ends: Offsets) -> Hashes:
        prefix_sums, inverse_powers = self._hash_tables
        return (prefix_sums[ends] - prefix_sums[starts]) * inverse_powers[starts]

    @functools.cached_property
    def _hash_tables(self) -> tuple[Hashes, Hashes]:
        """The prefix sums of a polynomial hash modulo 2**64, and the factors that shift a range to offset 0."""
        values = np.frombuffer(b"".join(self.turns), np.uint8)
        powers, inverse_powers = (
            np.cumprod(np.full(self.size, base, np.uint64)) for base in (_HASH_BASE, pow(_HASH_BASE, -1, 2**64))
        )
        return np.concatenate([np.zeros(1, np.uint64), np.cumsum(values * powers)]), inverse_powers.view(np.uint64)
