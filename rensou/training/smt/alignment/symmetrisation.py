"""grow-diag-final-and (Koehn et al., 2005): extends the intersection of two alignments with links from their union."""

import numpy as np

from rensou.training.smt.alignment.direction import NULL
from rensou.training.smt.bitext import Bitext, WordAlignment
from rensou.training.smt.kernels import BoolArray, Int32Array, Int64Array, jit_inline, jit_kernel, jit_subroutine

# (source, target) offsets, in Moses's order.
_NEIGHBOUR_OFFSETS = ((0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (1, -1), (-1, 1), (1, 1))


def grow_diag_final_and(bitext: Bitext, forward: Int32Array, reverse: Int32Array) -> WordAlignment:
    """Symmetrise `forward` (a source position per target word) and `reverse` (a target position per source word)."""
    max_link_count = len(forward) + len(reverse)
    source, target = np.empty(max_link_count, np.int32), np.empty(max_link_count, np.int32)
    offsets = np.zeros(len(bitext) + 1, np.int64)
    matrix = np.empty((bitext.source.lengths.max() + 1, bitext.target.lengths.max() + 1), np.bool_)
    _symmetrise_pairs(reverse, bitext.source.offsets, forward, bitext.target.offsets, matrix, source, target, offsets)
    return WordAlignment(source[: offsets[-1]], target[: offsets[-1]], offsets)


@jit_kernel
def _symmetrise_pairs(
    reverse: Int32Array,
    source_offsets: Int64Array,
    forward: Int32Array,
    target_offsets: Int64Array,
    matrix: BoolArray,
    link_sources: Int32Array,
    link_targets: Int32Array,
    link_offsets: Int64Array,
) -> None:
    link_count = 0
    for pair_index in range(len(link_offsets) - 1):
        pair_reverse = reverse[source_offsets[pair_index] : source_offsets[pair_index + 1]]
        pair_forward = forward[target_offsets[pair_index] : target_offsets[pair_index + 1]]
        _fill_alignment_matrix(pair_reverse, pair_forward, matrix)
        for j in range(len(pair_forward)):
            for i in range(len(pair_reverse)):
                if matrix[i + 1, j + 1]:
                    link_sources[link_count], link_targets[link_count] = i, j
                    link_count += 1
        link_offsets[pair_index + 1] = link_count


@jit_subroutine
def _fill_alignment_matrix(reverse: Int32Array, forward: Int32Array, matrix: BoolArray) -> None:
    """Symmetrise one pair into `matrix`. Positions are 1-based; row 0 and column 0 flag the aligned words."""
    row_count, column_count = len(reverse) + 1, len(forward) + 1
    for i in range(row_count):
        for j in range(column_count):
            matrix[i, j] = False
    for j in range(1, column_count):
        if forward[j - 1] != NULL and reverse[forward[j - 1] - 1] == j:
            _add_link(matrix, forward[j - 1], j)
    while _add_neighbouring_links(reverse, forward, matrix):
        pass
    for j in range(1, column_count):
        _add_link_if_both_unaligned(matrix, forward[j - 1], j)
    for i in range(1, row_count):
        _add_link_if_both_unaligned(matrix, i, reverse[i - 1])


@jit_inline
def _add_neighbouring_links(reverse: Int32Array, forward: Int32Array, matrix: BoolArray) -> bool:
    """Run one grow-diag pass. Return True if a link was added."""
    changed = False
    for column in range(1, len(forward) + 1):
        for row in range(1, len(reverse) + 1):
            if not matrix[row, column]:
                continue
            for row_offset, column_offset in _NEIGHBOUR_OFFSETS:
                i, j = row + row_offset, column + column_offset
                in_bounds = 0 < i <= len(reverse) and 0 < j <= len(forward)
                if in_bounds and (reverse[i - 1] == j or forward[j - 1] == i) and not (matrix[i, 0] and matrix[0, j]):
                    _add_link(matrix, i, j)
                    changed = True
    return changed


@jit_inline
def _add_link_if_both_unaligned(matrix: BoolArray, i: int, j: int) -> None:
    if i != NULL and j != NULL and not matrix[i, 0] and not matrix[0, j]:
        _add_link(matrix, i, j)


@jit_inline
def _add_link(matrix: BoolArray, i: int, j: int) -> None:
    matrix[i, j] = matrix[i, 0] = matrix[0, j] = True
