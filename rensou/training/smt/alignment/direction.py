"""One alignment direction, in which source words generate target words, and its translation table t(target | source).

Here and in the alignment models, source and target are relative to the direction: the reverse direction swaps the sides
of the bitext. A directional alignment stores one source position i per target position j. Source positions are 1-based;
0 is the NULL word.
"""

from typing import NamedTuple

import numpy as np

from rensou.training.smt.bitext import Bitext, iter_row_ranges
from rensou.training.smt.hash_index import HashIndex, unpack_keys
from rensou.training.smt.kernels import (
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    jit_kernel,
    jit_subroutine,
    make_record_dtype,
)

NULL = 0
# A probability and its expected count are adjacent, so that one cache miss loads both.
PARAMETER_DTYPE = make_record_dtype(probability=np.float64, count=np.float64)
_MIN_PROBABILITY = 1e-7  # as in GIZA++
_CELLS_PER_BATCH = 1 << 22


class AlignmentDirection(NamedTuple):
    source: Int32Array
    source_offsets: Int64Array
    source_classes: Int32Array  # indexed by word ID
    target: Int32Array
    target_offsets: Int64Array
    target_classes: Int32Array
    counts: Float64Array  # indexed by sentence pair
    cell_rows: Int32Array  # each cell's row in `table`, in the bitext's source-major order; shared by both directions
    cell_offsets: Int64Array
    is_forward: bool  # whether `source` is the bitext's source side
    table: RecordArray  # one row per co-occurring word pair, then one row of t(word | NULL) per word
    row_source_words: Int32Array  # the source word of each row of `table`

    def get_max_shape(self) -> tuple[int, int]:
        """Return the maximum target length and the maximum number of source positions, including NULL."""
        return int(np.diff(self.target_offsets).max()), int(np.diff(self.source_offsets).max()) + 1

    def allocate_scratch_buffers(self) -> tuple[Int32Array, Float64Array]:
        """Return the `rows` and `t` buffers for `gather_pair_parameters`."""
        return np.empty(self.get_max_shape(), np.int32), np.empty(self.get_max_shape())


def update_translation_tables(directions: list[AlignmentDirection], agreement: bool) -> None:
    """Run the M-step: normalise each table's expected counts into probabilities, and reset the counts.

    In a single direction, a rare source word attracts all otherwise unexplained target words of its sentences. With
    `agreement`, both directions use the geometric mean of their counts (after Zens et al., 2004), which retains only
    the word pairs that both support.
    """
    if agreement:
        forward, reverse = (direction.table["count"][: -len(direction.target_classes)] for direction in directions)
        forward[:] = reverse[:] = np.sqrt(np.abs(forward * reverse))  # IBM 4 subtracts counts, which can leave -1e-17
    for direction in directions:
        counts = direction.table["count"]
        totals = np.maximum(np.bincount(direction.row_source_words, counts), _MIN_PROBABILITY)
        direction.table["probability"] = np.maximum(counts / totals[direction.row_source_words], _MIN_PROBABILITY)
        counts[:] = 0


def build_directions(
    bitext: Bitext, source_classes: Int32Array, target_classes: Int32Array
) -> list[AlignmentDirection]:
    """Return the forward and reverse directions, with uniform translation tables."""
    cell_offsets, vocabulary_size = bitext.cell_offsets, bitext.vocabulary_size
    cell_rows, row_words = _assign_table_rows(bitext, cell_offsets)
    source_side = (bitext.source.ids, bitext.source.offsets, source_classes)
    target_side = (bitext.target.ids, bitext.target.offsets, target_classes)
    directions = []
    for source, target, words in ((source_side, target_side, row_words[0]), (target_side, source_side, row_words[1])):
        row_source_words = np.concatenate([words, np.full(vocabulary_size, vocabulary_size, np.int32)])
        table = np.zeros(len(row_source_words), PARAMETER_DTYPE)
        table["probability"] = 1 / vocabulary_size
        is_forward = source is source_side
        directions.append(
            AlignmentDirection(
                *source, *target, bitext.counts, cell_rows, cell_offsets, is_forward, table, row_source_words
            )
        )
    return directions


def _assign_table_rows(bitext: Bitext, cell_offsets: Int64Array) -> tuple[Int32Array, tuple[Int32Array, Int32Array]]:
    """Return each cell's table row, and each row's source and target word."""
    source, target = bitext.source, bitext.target
    word_pairs, cell_rows = HashIndex(), np.empty(cell_offsets[-1], np.int32)
    for start, end in iter_row_ranges(cell_offsets, _CELLS_PER_BATCH):
        keys = np.empty(cell_offsets[end] - cell_offsets[start], np.int64)
        _fill_cell_keys(source.ids, source.offsets[start : end + 1], target.ids, target.offsets[start : end + 1], keys)
        cell_rows[cell_offsets[start] : cell_offsets[end]] = word_pairs.add_keys(keys)
    return cell_rows, unpack_keys(word_pairs.keys)


@jit_kernel
def _fill_cell_keys(
    source: Int32Array, source_offsets: Int64Array, target: Int32Array, target_offsets: Int64Array, keys: Int64Array
) -> None:
    cell = 0
    for pair_index in range(len(source_offsets) - 1):
        for i in range(source_offsets[pair_index], source_offsets[pair_index + 1]):
            for j in range(target_offsets[pair_index], target_offsets[pair_index + 1]):
                keys[cell] = source[i] << 32 | target[j]
                cell += 1


@jit_subroutine
def gather_pair_parameters(
    direction: AlignmentDirection, pair_index: int, rows: Int32Array, t: Float64Array
) -> tuple[int, int]:
    """Fill `rows[j, i]` and `t[j, i]` with the table rows and translation probabilities of one sentence pair.

    Return the target length and the number of source positions, including NULL.
    """
    target_start = direction.target_offsets[pair_index]
    target_length = direction.target_offsets[pair_index + 1] - target_start
    source_length = direction.source_offsets[pair_index + 1] - direction.source_offsets[pair_index]
    i_stride, j_stride = (target_length, 1) if direction.is_forward else (1, source_length)
    first_null_row = len(direction.table) - len(direction.target_classes)
    for j in range(target_length):
        rows[j, NULL] = first_null_row + direction.target[target_start + j]
        for i in range(source_length):
            rows[j, i + 1] = direction.cell_rows[direction.cell_offsets[pair_index] + i * i_stride + j * j_stride]
        for i in range(source_length + 1):
            t[j, i] = direction.table[rows[j, i]].probability
    return target_length, source_length + 1
