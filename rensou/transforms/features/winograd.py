"""VGG16 convolutions by the Winograd algorithm F(7×7, 3×3), JIT-compiled for the host CPU.

A 9×9 patch and a filter are each transformed into 81 terms whose products give a 7×7 tile of output: 18% of the direct
method's multiplications. Every feature map size in VGG16 is a multiple of 7, so no tile is partial. Feature maps are
(frames, rows, columns, channels) in float32. The operands of the products are 32-bit words: one float32 channel, or
two int16 channels in an int32 array. Every tile is computed from its own patch by the same instructions, so results
are independent of the rest of the batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy.typing import NDArray

from rensou.transforms.features import INPUT_SIZE
from rensou.transforms.features.simd import (
    LANES,
    PANEL_WIDTH,
    accumulate_products,
    compute_maximum,
    convert_to_float,
    create_zeros,
    load_broadcast,
    load_panel,
    load_vector,
    multiply_add,
    pack_words,
    prefetch_l2,
    reduce_maximum,
    reduce_sum,
    store_vector,
)
from rensou.transforms.features.vgg16 import MEAN, STD, Pixels

FloatArray = NDArray[np.float32]
WordArray = NDArray[np.float32 | np.int32]

TILE_SIZE, PATCH_SIZE = 7, 9
TERM_COUNT = PATCH_SIZE**2
TILE_GROUP_SIZE = 4  # tiles per register block of the matrix product; divides every feature map's tile count
PER_FRAME_LAYER_COUNT = 6  # layers with enough tiles in one frame to amortise their weights; later ones use the batch
_MAX_CHANNELS = 512
# Strides in words. They are constants so that addresses need no arithmetic, and are padded by a cache line because
# multiples of 4 KiB all map to the same cache sets.
_PADDING = 16
LINE_STRIDE = _MAX_CHANNELS + _PADDING
HALF_PATCH_STRIDE = TERM_COUNT * _MAX_CHANNELS // 2 + _PADDING
# Each channel vector is scaled to within both limits. By Cauchy-Schwarz no inner product can then overflow int32, and
# no sum of two values can overflow int16, for any input and weights.
_MAX_NORM, _MAX_VALUE = 46_300.0, 16_380.0
# The polynomials are evaluated at these points, their negatives and infinity. The points minimise the amplification of
# rounding errors.
_POINTS = np.array([0.233, 0.683, 1.114, 2.179])
# In x², the polynomial whose roots are all finite points, and its quotient by each pair of roots; lowest power first.
_ROOT_POLYNOMIAL = np.poly(_POINTS**2)[::-1].copy()
_QUOTIENTS = np.array([np.poly(np.delete(_POINTS, index) ** 2)[::-1] for index in range(len(_POINTS))])
_POWERS = _POINTS ** np.arange(TILE_SIZE)[:, None]


class PackedLayer(NamedTuple):
    weights: WordArray  # (TERM_COUNT, output channels / PANEL_WIDTH, input words / 2, 2, PANEL_WIDTH)
    scales: FloatArray  # (TERM_COUNT, output channels): dequantisation scales of the weights
    corrections: WordArray  # (TERM_COUNT, output channels): negated offsets of `accumulate_products`
    bias: FloatArray
    size: int  # height and width of the input
    input_channels: int
    has_pooling: bool
    block_size: int  # tiles per pass of input transform, product and output transform; a multiple of TILE_GROUP_SIZE


class WinogradScratch(NamedTuple):
    patches: WordArray  # (block_size, 2, HALF_PATCH_STRIDE): each half is (TERM_COUNT, input words / 2)
    scales: FloatArray  # (block_size, TERM_COUNT): dequantisation scales of the patches
    corrections: WordArray  # (block_size, TERM_COUNT): negated offsets of `accumulate_products`
    products: FloatArray  # (block_size, TERM_COUNT, padded output channels)
    partial_transform: FloatArray  # (TERM_COUNT, LINE_STRIDE): a tile transformed along one axis
    terms: FloatArray  # (PATCH_SIZE, LINE_STRIDE): one column of a transformed patch before scaling
    padded_image: FloatArray  # (226, 226, 3): normalised, zero-padded
    maps: FloatArray  # (3, maximum element count of a layer's input or output)


def _create_jit_decorator[F: Callable[..., Any]](**options: bool) -> Callable[[F], F]:
    # The kernels do not allocate, so arrays need no reference counts.
    decorator = numba.njit(error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)
    return cast(Callable[[F], F], decorator)


# numba invalidates its cache only when this file changes: touch it after editing simd.py.
_jit_entry_point = _create_jit_decorator(nogil=True, cache=True)
_jit_internal = _create_jit_decorator(no_cpython_wrapper=True)
_jit_inline = _create_jit_decorator(no_cpython_wrapper=True, forceinline=True)


def _build_filter_transform() -> FloatArray:
    """Return the (81, 9) matrix that maps a filter's weights to its Winograd terms, in column-major order."""
    points = [sign * point for point in _POINTS for sign in (1, -1)]
    rows = [np.array([1, p, p * p]) / np.prod([p - other for other in points if other != p]) for p in points]
    transform_1d = np.array([*rows, [0, 0, 1]])
    transform: FloatArray = np.einsum("cj,ri->crij", transform_1d, transform_1d).astype(np.float32)
    return transform.reshape(TERM_COUNT, 9)


_FILTER_TRANSFORM = _build_filter_transform()


@_jit_inline
def compute_scale(square_sum: np.float32, max_square: np.float32) -> np.float32:
    """Return the smallest divisor that brings a channel vector within _MAX_NORM and _MAX_VALUE."""
    square = max(square_sum * np.float32(_MAX_NORM**-2), max_square * np.float32(_MAX_VALUE**-2))
    scale: np.float32 = np.sqrt(square + np.float32(1e-36))  # the epsilon avoids a zero scale
    return scale


@_jit_entry_point
def transform_filters(filters: FloatArray, layer: PackedLayer, terms: FloatArray) -> None:
    """Fill the layer's weights, scales and corrections from `filters`: (output channels / LANES, inputs, 9, LANES).

    `terms` is scratch space of (input channels + 2, LANES).
    """
    weights, input_channels = layer.weights, layer.input_channels
    _, panel_count, step_count, _, _ = weights.shape
    high_offset = (input_channels - 2 * step_count) * LANES
    square_sums, max_squares = terms[input_channels], terms[input_channels + 1]
    for output in range(0, len(layer.bias), LANES):
        for term in range(TERM_COUNT):
            square_sum = max_square = create_zeros(filters)
            for channel in range(input_channels):
                values = create_zeros(filters)
                for tap in range(9):
                    tap_weights = load_vector(filters, (output * input_channels + channel * LANES) * 9 + tap * LANES)
                    values = values + _FILTER_TRANSFORM[term, tap] * tap_weights
                store_vector(terms, channel * LANES, values)
                square_sum, max_square = square_sum + values * values, compute_maximum(max_square, values * values)
            store_vector(square_sums, 0, square_sum)
            store_vector(max_squares, 0, max_square)
            for lane in range(LANES):
                layer.scales[term, output + lane] = compute_scale(square_sums[lane], max_squares[lane])
                square_sums[lane] = 1 / layer.scales[term, output + lane]
            factors = load_vector(square_sums, 0)
            start = (term * panel_count + output // PANEL_WIDTH) * step_count * 2 * PANEL_WIDTH + output % PANEL_WIDTH
            zero = offsets = create_zeros(weights)
            for step in range(step_count):
                w0 = _quantise_words(weights, terms, step * LANES, high_offset, factors)
                w1 = _quantise_words(weights, terms, (step_count + step) * LANES, high_offset, factors)
                store_vector(weights, start + 2 * step * PANEL_WIDTH, w0)
                store_vector(weights, start + (2 * step + 1) * PANEL_WIDTH, w1)
                offsets = accumulate_products(offsets, zero, zero, w0, w1)
            store_vector(layer.corrections[term], output, offsets)
            for lane in range(LANES):
                layer.corrections[term, output + lane] *= -1


@_jit_inline
def _quantise_words(words: WordArray, source: FloatArray, offset: int, high_offset: int, factor: Any) -> Any:
    return pack_words(words, factor * load_vector(source, offset), factor * load_vector(source, offset + high_offset))


@_jit_inline
def _transform_input_line(
    source: FloatArray,
    offset: int,
    stride: int,
    has_first: bool,
    has_last: bool,
    target: FloatArray,
    start: int,
    step: int,
) -> None:
    """Apply the 1D input transform to nine vectors of `source`. A missing first or last vector is zero padding."""
    d0 = load_vector(source, offset) if has_first else create_zeros(source)
    d1, d2 = load_vector(source, offset + stride), load_vector(source, offset + 2 * stride)
    d3, d4 = load_vector(source, offset + 3 * stride), load_vector(source, offset + 4 * stride)
    d5, d6 = load_vector(source, offset + 5 * stride), load_vector(source, offset + 6 * stride)
    d7 = load_vector(source, offset + 7 * stride)
    d8 = load_vector(source, offset + 8 * stride) if has_last else create_zeros(source)
    roots = _ROOT_POLYNOMIAL
    store_vector(target, start + 8 * step, d8 + roots[3] * d6 + roots[2] * d4 + roots[1] * d2 + roots[0] * d0)
    for index in range(len(_POINTS)):
        q0, q1, q2 = _QUOTIENTS[index, 0], _QUOTIENTS[index, 1], _QUOTIENTS[index, 2]
        even, odd = d6 + q2 * d4 + q1 * d2 + q0 * d0, d7 + q2 * d5 + q1 * d3 + q0 * d1
        scaled_even = _POINTS[index] * even
        store_vector(target, start + 2 * index * step, odd + scaled_even)
        store_vector(target, start + (2 * index + 1) * step, odd - scaled_even)


@_jit_inline
def _sum_powers(values: tuple[Any, ...], power: int) -> Any:
    v0, v1, v2, v3 = values
    return _POWERS[power, 0] * v0 + _POWERS[power, 1] * v1 + _POWERS[power, 2] * v2 + _POWERS[power, 3] * v3


@_jit_inline
def _transform_output_line(source: FloatArray, offset: int, stride: int) -> tuple[Any, ...]:
    """Apply the 1D output transform to nine vectors of `source`, and return the seven outputs."""
    m0, m1 = load_vector(source, offset), load_vector(source, offset + stride)
    m2, m3 = load_vector(source, offset + 2 * stride), load_vector(source, offset + 3 * stride)
    m4, m5 = load_vector(source, offset + 4 * stride), load_vector(source, offset + 5 * stride)
    m6, m7 = load_vector(source, offset + 6 * stride), load_vector(source, offset + 7 * stride)
    even, odd = (m0 + m1, m2 + m3, m4 + m5, m6 + m7), (m0 - m1, m2 - m3, m4 - m5, m6 - m7)
    return (
        _sum_powers(even, 0),
        _sum_powers(odd, 1),
        _sum_powers(even, 2),
        _sum_powers(odd, 3),
        _sum_powers(even, 4),
        _sum_powers(odd, 5),
        _sum_powers(even, 6) + load_vector(source, offset + 8 * stride),
    )


@_jit_internal
def _pack_patch(maps: FloatArray, tile: int, slot: int, layer: PackedLayer, scratch: WinogradScratch) -> None:
    """Transform and quantise the input patch of `tile` into `slot`."""
    size, input_channels, step_count = layer.size, layer.input_channels, layer.weights.shape[2]
    partial_transform, terms, patches = scratch.partial_transform, scratch.terms, scratch.patches
    scales, corrections = scratch.scales[slot], scratch.corrections[slot]
    batch_top, left = _locate_tile(tile, size)
    has_top, has_bottom = batch_top % size > 0, (batch_top + TILE_SIZE) % size > 0
    has_left, has_right = left > 0, left + TILE_SIZE < size
    for row in range(1 - has_top, PATCH_SIZE - 1 + has_bottom):
        offset = ((batch_top + row - 1) * size + left - 1) * input_channels
        for channel in range(0, input_channels, LANES):
            start, step = row * LINE_STRIDE + channel, PATCH_SIZE * LINE_STRIDE
            _transform_input_line(
                maps, offset + channel, input_channels, has_left, has_right, partial_transform, start, step
            )
    high_offset, zero = input_channels - 2 * step_count, create_zeros(patches)
    for column in range(PATCH_SIZE):
        for channel in range(0, input_channels, LANES):
            offset = column * PATCH_SIZE * LINE_STRIDE + channel
            _transform_input_line(
                partial_transform, offset, LINE_STRIDE, has_top, has_bottom, terms, channel, LINE_STRIDE
            )
        for row in range(PATCH_SIZE):
            square_sum = max_square = create_zeros(terms)
            for channel in range(0, input_channels, 2 * LANES):
                first = load_vector(terms, row * LINE_STRIDE + channel)
                second = load_vector(terms, row * LINE_STRIDE + channel + LANES)
                first, second = first * first, second * second
                square_sum = square_sum + (first + second)
                max_square = compute_maximum(max_square, compute_maximum(first, second))
            scales[column * PATCH_SIZE + row] = compute_scale(reduce_sum(square_sum), reduce_maximum(max_square))
        for row in range(PATCH_SIZE):
            term, offsets = column * PATCH_SIZE + row, zero
            start, factor = 2 * slot * HALF_PATCH_STRIDE + term * step_count, np.float32(1) / scales[term]
            for word in range(0, step_count, LANES):
                x0 = _quantise_words(patches, terms, row * LINE_STRIDE + word, high_offset, factor)
                x1 = _quantise_words(patches, terms, row * LINE_STRIDE + step_count + word, high_offset, factor)
                store_vector(patches, start + word, x0)
                store_vector(patches, start + HALF_PATCH_STRIDE + word, x1)
                offsets = accumulate_products(offsets, x0, x1, zero, zero)
            corrections[term] = -reduce_sum(offsets)


@_jit_inline
def _locate_tile(tile: int, size: int) -> tuple[int, int]:
    """Return the first row and column of `tile`. Rows are counted through all frames of the batch."""
    tile_row, tile_column = divmod(tile, size // TILE_SIZE)
    return tile_row * TILE_SIZE, tile_column * TILE_SIZE


@_jit_inline
def _accumulate_step(sums: Any, patches: WordArray, offset: int, w0: Any, w1: Any) -> Any:
    x0, x1 = load_broadcast(patches, offset), load_broadcast(patches, offset + HALF_PATCH_STRIDE)
    return accumulate_products(sums, x0, x1, w0, w1)


@_jit_internal
def _multiply_terms(tile_count: int, layer: PackedLayer, scratch: WinogradScratch) -> None:
    """Compute (tiles, inputs) @ (inputs, outputs) for each term, in blocks of TILE_GROUP_SIZE tiles × one panel."""
    weights, patches, products = layer.weights, scratch.patches, scratch.products
    _, panel_count, step_count, _, _ = weights.shape
    term_stride = panel_count * PANEL_WIDTH + _PADDING
    # The next panel of weights is prefetched while the current one is in use.
    group_count = tile_count // TILE_GROUP_SIZE
    prefetch_stride = (2 * PANEL_WIDTH + group_count - 1) // group_count
    for term in range(TERM_COUNT):
        for panel in range(panel_count):
            panel_index = term * panel_count + panel
            start = panel_index * step_count * 2 * PANEL_WIDTH
            prefetch_offset = start + step_count * 2 * PANEL_WIDTH
            for slot in range(0, tile_count, TILE_GROUP_SIZE):
                offset, index = 2 * slot * HALF_PATCH_STRIDE + term * step_count, slot * TERM_COUNT + term
                corrections = load_panel(layer.corrections, panel_index * PANEL_WIDTH)
                s0 = corrections + load_broadcast(scratch.corrections, index)
                s1 = corrections + load_broadcast(scratch.corrections, index + TERM_COUNT)
                s2 = corrections + load_broadcast(scratch.corrections, index + 2 * TERM_COUNT)
                s3 = corrections + load_broadcast(scratch.corrections, index + 3 * TERM_COUNT)
                for step in range(step_count):
                    prefetch_l2(weights, prefetch_offset)
                    prefetch_offset += prefetch_stride
                    w0 = load_panel(weights, start + 2 * step * PANEL_WIDTH)
                    w1 = load_panel(weights, start + (2 * step + 1) * PANEL_WIDTH)
                    s0 = _accumulate_step(s0, patches, offset + step, w0, w1)
                    s1 = _accumulate_step(s1, patches, offset + step + 2 * HALF_PATCH_STRIDE, w0, w1)
                    s2 = _accumulate_step(s2, patches, offset + step + 4 * HALF_PATCH_STRIDE, w0, w1)
                    s3 = _accumulate_step(s3, patches, offset + step + 6 * HALF_PATCH_STRIDE, w0, w1)
                weight_scales, sums = load_panel(layer.scales, panel_index * PANEL_WIDTH), (s0, s1, s2, s3)
                for member in range(TILE_GROUP_SIZE):
                    scales = weight_scales * load_broadcast(scratch.scales, index + member * TERM_COUNT)
                    target = (index + member * TERM_COUNT) * term_stride + panel * PANEL_WIDTH
                    store_vector(products, target, convert_to_float(sums[member]) * scales)


@_jit_internal
def _write_output_tile(maps: FloatArray, tile: int, slot: int, layer: PackedLayer, scratch: WinogradScratch) -> None:
    """Apply the output transform, bias, ReLU and optional pooling to the products in `slot`, and write `tile`."""
    output_channels, partial_transform, pool_shift = len(layer.bias), scratch.partial_transform, int(layer.has_pooling)
    term_stride = output_channels + _PADDING
    for column in range(PATCH_SIZE):
        offset = (slot * TERM_COUNT + column * PATCH_SIZE) * term_stride
        for channel in range(0, output_channels, LANES):
            outputs = _transform_output_line(scratch.products, offset + channel, term_stride)
            for row in range(TILE_SIZE):
                store_vector(partial_transform, (row * PATCH_SIZE + column) * LINE_STRIDE + channel, outputs[row])
    batch_top, left = _locate_tile(tile, layer.size)
    for row in range(TILE_SIZE):
        row_start = (batch_top + row >> pool_shift) * (layer.size >> pool_shift)
        for channel in range(0, output_channels, LANES):
            outputs = _transform_output_line(partial_transform, row * PATCH_SIZE * LINE_STRIDE + channel, LINE_STRIDE)
            bias = load_vector(layer.bias, channel)
            for column in range(TILE_SIZE):
                offset = (row_start + (left + column >> pool_shift)) * output_channels + channel
                # Pooling windows span tiles. Tiles are written in raster order, so the top left pixel comes first.
                is_window_started = ((batch_top + row) | (left + column)) & pool_shift
                floor = load_vector(maps, offset) if is_window_started else create_zeros(maps)
                store_vector(maps, offset, compute_maximum(outputs[column] + bias, floor))


@_jit_internal
def _convolve_layer(
    source: FloatArray, target: FloatArray, frame_count: int, layer: PackedLayer, scratch: WinogradScratch
) -> None:
    tile_count = frame_count * (layer.size // TILE_SIZE) ** 2
    for first_tile in range(0, tile_count, layer.block_size):
        slot_count = min(layer.block_size, tile_count - first_tile)
        for slot in range(slot_count):
            _pack_patch(source, first_tile + slot, slot, layer, scratch)
        _multiply_terms(slot_count, layer, scratch)
        for slot in range(slot_count):
            _write_output_tile(target, first_tile + slot, slot, layer, scratch)


@_jit_internal
def _convolve_first_layer(
    pixels: Pixels, padded_image: FloatArray, weights: FloatArray, bias: FloatArray, target: FloatArray
) -> None:
    """Compute the first layer by direct convolution: three input channels do not amortise the Winograd transforms."""
    for top in range(INPUT_SIZE):
        for left in range(INPUT_SIZE):
            for colour in range(3):
                padded_image[top + 1, left + 1, colour] = (pixels[top, left, colour] - MEAN[colour]) / STD[colour]
    output_channels = len(bias)
    for top in range(INPUT_SIZE):
        for left in range(0, INPUT_SIZE, 4):
            for channel in range(0, output_channels, PANEL_WIDTH):
                s0 = s1 = s2 = s3 = load_panel(bias, channel)
                for row in range(3):
                    offset = ((top + row) * (INPUT_SIZE + 2) + left) * 3
                    for tap in range(9):
                        taps = load_panel(weights, (row * 9 + tap) * output_channels + channel)
                        s0 = multiply_add(s0, load_broadcast(padded_image, offset + tap), taps)
                        s1 = multiply_add(s1, load_broadcast(padded_image, offset + tap + 3), taps)
                        s2 = multiply_add(s2, load_broadcast(padded_image, offset + tap + 6), taps)
                        s3 = multiply_add(s3, load_broadcast(padded_image, offset + tap + 9), taps)
                offset = (top * INPUT_SIZE + left) * output_channels + channel
                store_vector(target, offset, compute_maximum(s0, 0.0))
                store_vector(target, offset + output_channels, compute_maximum(s1, 0.0))
                store_vector(target, offset + 2 * output_channels, compute_maximum(s2, 0.0))
                store_vector(target, offset + 3 * output_channels, compute_maximum(s3, 0.0))


@_jit_entry_point
def compute_pool5(
    pixels: Pixels,
    first_layer: tuple[FloatArray, FloatArray],
    layers: tuple[PackedLayer, ...],
    scratch: WinogradScratch,
) -> int:
    """Run all layers in one call, to avoid reacquiring the GIL. Return the index of the output in `scratch.maps`."""
    maps, frame_count = scratch.maps, len(pixels)
    frame_stride = layers[PER_FRAME_LAYER_COUNT].size ** 2 * layers[PER_FRAME_LAYER_COUNT].input_channels
    for frame in range(frame_count):
        frame_pixels = pixels[frame : frame + 1]
        _convolve_first_layer(frame_pixels[0], scratch.padded_image, first_layer[0], first_layer[1], maps[0])
        for index in range(PER_FRAME_LAYER_COUNT):
            target = maps[2][frame * frame_stride :] if index == PER_FRAME_LAYER_COUNT - 1 else maps[1 - index % 2]
            _convolve_layer(maps[index % 2], target, len(frame_pixels), layers[index], scratch)
    source_index, target_index = 2, 0
    for index in range(PER_FRAME_LAYER_COUNT, len(layers)):
        _convolve_layer(maps[source_index], maps[target_index], frame_count, layers[index], scratch)
        source_index, target_index = target_index, source_index
    return source_index
