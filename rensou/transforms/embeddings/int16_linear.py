"""A linear layer with int16 operands, which x86 CPUs multiply at twice the rate of float32.

Every input row and every weight row has its own scale, so no input can overflow and no calibration is required. Unlike
that of int8, the rounding error (about 5e-4 of an output's typical size) tolerates outlier activations.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from rensou.transforms.features.cpu import allocate_aligned
from rensou.transforms.features.simd import (
    HAS_INT16_PAIRS,
    LANES,
    PANEL_WIDTH,
    accumulate_products,
    compute_maximum,
    convert_to_float,
    create_zeros,
    load_broadcast,
    load_panel,
    load_vector,
    pack_words,
    prefetch_l2,
    reduce_maximum,
    reduce_sum,
    store_vector,
)
from rensou.transforms.features.winograd import FloatArray, compute_scale

_GROUP_SIZE = 4  # rows per register block
_BLOCK_BYTES = 320_000  # quantised input rows that stay in the L2 cache during one pass over the weights


class _QuantisedRows(NamedTuple):
    words: NDArray[np.int32]  # (rows, 2, steps): the two operands of each step, with two int16 values per word
    scales: FloatArray
    corrections: NDArray[np.int32]  # the negated offset that `accumulate_products` adds for each row


class Int16Linear:
    """Computes `inputs @ weight.T + bias` on one core, without the GIL. Thread-safe."""

    def __init__(self, weight: FloatArray, bias: FloatArray | None) -> None:
        output_size, self._input_size = weight.shape
        quantised = _quantise_matrix(weight)
        panels = allocate_aligned((output_size // PANEL_WIDTH, self._input_size // 4, 2, PANEL_WIDTH), np.int32)
        panels[...] = quantised.words.reshape(len(panels), PANEL_WIDTH, 2, -1).transpose(0, 3, 2, 1)
        self._weights = quantised._replace(words=panels)
        self._bias = np.zeros(output_size, np.float32) if bias is None else np.array(bias, np.float32)

    @staticmethod
    def supports_shape(output_size: int, input_size: int) -> bool:
        return HAS_INT16_PAIRS and output_size % PANEL_WIDTH == input_size % (4 * LANES) == 0

    def __call__(self, inputs: FloatArray) -> FloatArray:
        """Map (..., input size) to (..., output size)."""
        rows = inputs.reshape(-1, self._input_size)
        quantised = _quantise_matrix(rows)
        outputs = np.empty((len(quantised.words), len(self._bias)), np.float32)
        _multiply_rows(quantised, self._weights, self._bias, outputs)
        return outputs[: len(rows)].reshape(*inputs.shape[:-1], len(self._bias))


def _quantise_matrix(rows: FloatArray) -> _QuantisedRows:
    """Quantise `rows`, and pad them to a multiple of _GROUP_SIZE with rows whose scale is zero."""
    count = len(rows) + -len(rows) % _GROUP_SIZE
    words = np.empty((count, 2, rows.shape[1] // 4), np.int32)
    quantised = _QuantisedRows(words, np.zeros(count, np.float32), np.zeros(count, np.int32))
    _quantise_rows(np.ascontiguousarray(rows, np.float32), quantised)
    return quantised


@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _quantise_rows(rows: FloatArray, quantised: _QuantisedRows) -> None:
    words, scales, corrections = quantised
    step_count = words.shape[2]
    for index in range(len(rows)):
        row = rows[index]
        square_sum = max_square = create_zeros(row)
        for offset in range(0, len(row), LANES):
            squares = load_vector(row, offset) * load_vector(row, offset)
            square_sum, max_square = square_sum + squares, compute_maximum(max_square, squares)
        scales[index] = compute_scale(reduce_sum(square_sum), reduce_maximum(max_square))
        factor = np.float32(1) / scales[index]
        zero = offsets = create_zeros(words)
        for step in range(0, step_count, LANES):
            x0 = pack_words(words, factor * load_vector(row, step), factor * load_vector(row, step + step_count))
            low, high = load_vector(row, step + 2 * step_count), load_vector(row, step + 3 * step_count)
            x1 = pack_words(words, factor * low, factor * high)
            store_vector(words, 2 * index * step_count + step, x0)
            store_vector(words, (2 * index + 1) * step_count + step, x1)
            offsets = accumulate_products(offsets, x0, x1, zero, zero)
        corrections[index] = -reduce_sum(offsets)


@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _multiply_rows(inputs: _QuantisedRows, weights: _QuantisedRows, bias: FloatArray, outputs: FloatArray) -> None:
    words, panels, step_count = inputs.words, weights.words, inputs.words.shape[2]
    row_count, output_size = outputs.shape
    group_count = row_count // _GROUP_SIZE // (words.size * 4 // _BLOCK_BYTES + 1) + 1
    prefetch_stride = 2 * PANEL_WIDTH // group_count + 1  # the next panel is prefetched while this one is in use
    for first_row in range(0, row_count, group_count * _GROUP_SIZE):
        for column in range(0, output_size, PANEL_WIDTH):
            start = 2 * column * step_count
            prefetch_offset = start + 2 * step_count * PANEL_WIDTH
            for row in range(first_row, min(first_row + group_count * _GROUP_SIZE, row_count), _GROUP_SIZE):
                corrections = load_panel(weights.corrections, column)
                s0 = corrections + load_broadcast(inputs.corrections, row)
                s1 = corrections + load_broadcast(inputs.corrections, row + 1)
                s2 = corrections + load_broadcast(inputs.corrections, row + 2)
                s3 = corrections + load_broadcast(inputs.corrections, row + 3)
                for step in range(step_count):
                    prefetch_l2(panels, prefetch_offset)
                    prefetch_offset += prefetch_stride
                    w0 = load_panel(panels, start + 2 * step * PANEL_WIDTH)
                    w1 = load_panel(panels, start + (2 * step + 1) * PANEL_WIDTH)
                    offset = 2 * row * step_count + step
                    s0 = _accumulate_step(s0, words, offset, step_count, w0, w1)
                    s1 = _accumulate_step(s1, words, offset + 2 * step_count, step_count, w0, w1)
                    s2 = _accumulate_step(s2, words, offset + 4 * step_count, step_count, w0, w1)
                    s3 = _accumulate_step(s3, words, offset + 6 * step_count, step_count, w0, w1)
                scales, biases = load_panel(weights.scales, column), load_panel(bias, column)
                for output_row, sums in enumerate((s0, s1, s2, s3), row):
                    products = convert_to_float(sums) * load_broadcast(inputs.scales, output_row)
                    store_vector(outputs, output_row * output_size + column, products * scales + biases)


@numba.njit(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def _accumulate_step(sums: Any, words: NDArray[np.int32], offset: int, step_count: int, w0: Any, w1: Any) -> Any:
    return accumulate_products(sums, load_broadcast(words, offset), load_broadcast(words, offset + step_count), w0, w1)
