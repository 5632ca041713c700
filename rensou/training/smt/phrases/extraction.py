"""Extraction of all phrase pairs consistent with a word alignment (Och and Ney, 2004), with their orientations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rensou.training.smt.bitext import Bitext, WordAlignment
from rensou.training.smt.features import DISCONTINUOUS, MONOTONE, SWAP
from rensou.training.smt.kernels import (
    BoolArray,
    Float32Array,
    Int32Array,
    Int64Array,
    RecordArray,
    jit_inline,
    jit_kernel,
    jit_subroutine,
    make_record_dtype,
    to_int64,
)
from rensou.training.smt.phrases.lexical_weights import compute_lexical_factors
from rensou.training.smt.settings import MAX_PHRASE_LENGTH

_OCCURRENCE_DTYPE = make_record_dtype(
    source_start=np.int64,  # index of the first word in `bitext.source.ids`
    target_start=np.int64,
    pair_index=np.int32,
    source_weight=np.float32,  # log lex(source | target)
    target_weight=np.float32,
    source_length=np.int8,
    target_length=np.int8,
    previous_orientation=np.int8,
    next_orientation=np.int8,
)
_BATCH_SIZE = 1 << 20
_MAX_OCCURRENCES_PER_WORD = MAX_PHRASE_LENGTH * MAX_PHRASE_LENGTH * (MAX_PHRASE_LENGTH + 1) // 2
_UNALIGNED = 1 << 30


class _BitextSide(NamedTuple):
    offsets: Int64Array
    lexical_factors: Float32Array
    link_positions: Int32Array  # each link's position on this side
    min_aligned: Int64Array  # per word of the current sentence: the minimum aligned position, or _UNALIGNED
    max_aligned: Int64Array  # the maximum aligned position, or -1


def extract_phrases(bitext: Bitext, alignment: WordAlignment) -> Iterator[RecordArray]:
    """Yield batches of phrase pair occurrences. All batches share one buffer, so each overwrites the previous one."""
    max_source_length, max_target_length = bitext.source.lengths.max(), bitext.target.lengths.max()
    source_factors, target_factors = compute_lexical_factors(bitext, alignment)
    source_scratch = np.empty((2, max_source_length), np.int64)
    target_scratch = np.empty((2, max_target_length), np.int64)
    source = _BitextSide(bitext.source.offsets, source_factors, alignment.source, *source_scratch)
    target = _BitextSide(bitext.target.offsets, target_factors, alignment.target, *target_scratch)
    matrix = np.empty((max_source_length + 2, max_target_length + 2), np.bool_)
    occurrences = np.empty(_BATCH_SIZE + max_target_length * _MAX_OCCURRENCES_PER_WORD, _OCCURRENCE_DTYPE)
    pair_index = 0
    while pair_index < len(bitext):
        pair_index, count = _extract_batch(source, target, alignment.offsets, pair_index, matrix, occurrences)
        yield occurrences[:count]


@jit_kernel
def _extract_batch(
    source: _BitextSide,
    target: _BitextSide,
    link_offsets: Int64Array,
    pair_index: int,
    matrix: BoolArray,
    occurrences: RecordArray,
) -> tuple[int, int]:
    """Fill `occurrences`, starting at sentence pair `pair_index`. Return the next pair index and occurrence count."""
    count = to_int64(0)
    while pair_index < len(link_offsets) - 1 and count < _BATCH_SIZE:
        source_length = _compute_aligned_ranges(source, target.link_positions, pair_index, link_offsets)
        target_length = _compute_aligned_ranges(target, source.link_positions, pair_index, link_offsets)
        # The alignment matrix is padded by one cell. Its corners link the sentence starts and the sentence ends.
        for i in range(source_length + 2):
            for j in range(target_length + 2):
                matrix[i, j] = False
        matrix[0, 0] = matrix[source_length + 1, target_length + 1] = True
        for link in range(link_offsets[pair_index], link_offsets[pair_index + 1]):
            matrix[source.link_positions[link] + 1, target.link_positions[link] + 1] = True
        count = _extract_from_pair(source, target, pair_index, source_length, target_length, matrix, occurrences, count)
        pair_index += 1
    return pair_index, count


@jit_subroutine
def _compute_aligned_ranges(
    side: _BitextSide, opposite_positions: Int32Array, pair_index: int, link_offsets: Int64Array
) -> int:
    """Fill `side.min_aligned` and `side.max_aligned` for one sentence pair. Return the sentence length."""
    length: int = side.offsets[pair_index + 1] - side.offsets[pair_index]
    for position in range(length):
        side.min_aligned[position], side.max_aligned[position] = _UNALIGNED, -1
    for link in range(link_offsets[pair_index], link_offsets[pair_index + 1]):
        position = side.link_positions[link]
        side.min_aligned[position] = min(side.min_aligned[position], opposite_positions[link])
        side.max_aligned[position] = max(side.max_aligned[position], opposite_positions[link])
    return length


@jit_inline
def _extract_from_pair(
    source: _BitextSide,
    target: _BitextSide,
    pair_index: int,
    source_length: int,
    target_length: int,
    matrix: BoolArray,
    occurrences: RecordArray,
    count: int,
) -> int:
    """Append one pair's occurrences at index `count`, and return the new count. i indexes the source, j the target."""
    for first_j in range(target_length):
        min_i, max_i = _UNALIGNED, -1
        for last_j in range(first_j, min(first_j + MAX_PHRASE_LENGTH, target_length)):
            min_i, max_i = min(min_i, target.min_aligned[last_j]), max(max_i, target.max_aligned[last_j])
            if not (0 <= max_i - min_i < MAX_PHRASE_LENGTH and _is_consistent(source, min_i, max_i, first_j, last_j)):
                continue
            # The source span may be extended over adjacent unaligned words.
            for first_i in range(min_i, max(max_i - MAX_PHRASE_LENGTH, -1), -1):
                if first_i < min_i and source.max_aligned[first_i] >= 0:
                    break
                for last_i in range(max_i, min(first_i + MAX_PHRASE_LENGTH, source_length)):
                    if last_i > max_i and source.max_aligned[last_i] >= 0:
                        break
                    entry = occurrences[count]
                    entry.pair_index = pair_index
                    entry.source_start, entry.source_length, entry.source_weight = _measure_span(
                        source, pair_index, first_i, last_i
                    )
                    entry.target_start, entry.target_length, entry.target_weight = _measure_span(
                        target, pair_index, first_j, last_j
                    )
                    entry.previous_orientation = _classify_orientation(
                        matrix[first_i, first_j], matrix[last_i + 2, first_j]
                    )
                    entry.next_orientation = _classify_orientation(
                        matrix[last_i + 2, last_j + 2], matrix[first_i, last_j + 2]
                    )
                    count += 1
    return count


@jit_inline
def _is_consistent(source: _BitextSide, first_i: int, last_i: int, first_j: int, last_j: int) -> bool:
    """Return True if no source word in [`first_i`, `last_i`] is aligned outside [`first_j`, `last_j`]."""
    violation_count = 0
    for i in range(first_i, last_i + 1):
        violation_count += source.min_aligned[i] < first_j or source.max_aligned[i] > last_j
    return violation_count == 0


@jit_inline
def _measure_span(side: _BitextSide, pair_index: int, first: int, last: int) -> tuple[int, int, float]:
    """Return the corpus offset, length and log lexical weight of the inclusive span [`first`, `last`]."""
    start, weight = side.offsets[pair_index] + first, 0.0
    for offset in range(last - first + 1):
        weight += side.lexical_factors[start + offset]
    return start, last - first + 1, weight


@jit_inline
def _classify_orientation(has_monotone_link: bool, has_swap_link: bool) -> int:
    """Return the orientation implied by the links at a phrase pair's corners, as in Moses's word-based model."""
    if has_monotone_link == has_swap_link:
        return DISCONTINUOUS
    return MONOTONE if has_monotone_link else SWAP
