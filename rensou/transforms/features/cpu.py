"""VGG16 on the CPU: packs the weights and allocates scratch buffers for the Winograd kernels, without torch."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rensou.transforms.features import INPUT_SIZE, POOL5_SIZE, winograd
from rensou.transforms.features.simd import HAS_INT16_PAIRS, LANES, PANEL_WIDTH
from rensou.transforms.features.vgg16 import ConvolutionLayer, Features, Pixels, Precision
from rensou.transforms.features.winograd import (
    HALF_PATCH_STRIDE,
    LINE_STRIDE,
    PATCH_SIZE,
    TERM_COUNT,
    FloatArray,
    PackedLayer,
    WinogradScratch,
)

PRECISIONS: tuple[Precision, ...] = ("int16", "float32") if HAS_INT16_PAIRS else ("float32",)  # fastest first
_CACHE_LINE_BYTES = 64
# Tiles per block, by output channels. Small blocks fit in cache; large blocks amortise weights that do not fit.
_BLOCK_SIZES = {64: 16, 128: 32, 256: 32, 512: 48}


class CpuNetwork:
    batch_size = 12  # the last layers have 4 tiles per frame, so this fills one block

    def __init__(self, layers: Sequence[ConvolutionLayer], precision: Precision) -> None:
        first_layer, *other_layers = layers
        self._word_dtype = np.int32 if precision == "int16" else np.float32
        self._first_layer = _copy_aligned(first_layer.weight.transpose(2, 3, 1, 0)), _copy_aligned(first_layer.bias)
        input_sizes = [
            INPUT_SIZE >> sum(layer.has_pooling for layer in other_layers[:index]) for index in range(len(other_layers))
        ]
        self._layers = tuple(
            _pack_layer(layer, size, self._word_dtype) for layer, size in zip(other_layers, input_sizes, strict=True)
        )
        self._thread_local = threading.local()

    def __call__(self, pixels: Pixels) -> Features:
        if not hasattr(self._thread_local, "scratch"):
            self._thread_local.scratch = self._allocate_scratch()
        scratch: WinogradScratch = self._thread_local.scratch
        features = np.empty((len(pixels), 512, 7, 7), np.float16)
        for start in range(0, len(pixels), self.batch_size):
            # Copy, because numba would recompile the network for a read-only or strided array.
            batch = np.array(pixels[start : start + self.batch_size], order="C")
            output_index = winograd.compute_pool5(batch, self._first_layer, self._layers, scratch)
            maps = scratch.maps[output_index, : len(batch) * POOL5_SIZE]
            features[start : start + len(batch)] = maps.reshape(-1, 7, 7, 512).transpose(0, 3, 1, 2)
        return features.reshape(-1, POOL5_SIZE)

    def _allocate_scratch(self) -> WinogradScratch:
        block_size = max(layer.block_size for layer in self._layers)
        map_sizes = [layer.size**2 * layer.input_channels for layer in self._layers]
        return WinogradScratch(
            patches=allocate_aligned((block_size, 2, HALF_PATCH_STRIDE), self._word_dtype),
            scales=allocate_aligned((block_size, TERM_COUNT)),
            corrections=allocate_aligned((block_size, TERM_COUNT), self._word_dtype),
            products=allocate_aligned((block_size, TERM_COUNT, LINE_STRIDE)),
            partial_transform=allocate_aligned((TERM_COUNT, LINE_STRIDE)),
            terms=allocate_aligned((PATCH_SIZE, LINE_STRIDE)),
            padded_image=allocate_aligned((INPUT_SIZE + 2, INPUT_SIZE + 2, 3)),
            maps=allocate_aligned(
                (3, max(*map_sizes, self.batch_size * max(map_sizes[winograd.PER_FRAME_LAYER_COUNT :])))
            ),
        )


def _pack_layer(layer: ConvolutionLayer, size: int, word_dtype: type[np.int32 | np.float32]) -> PackedLayer:
    output_channels, input_channels = layer.weight.shape[:2]
    word_count = input_channels // 2 if word_dtype is np.int32 else input_channels
    weight_shape = (TERM_COUNT, output_channels // PANEL_WIDTH, word_count // 2, 2, PANEL_WIDTH)
    packed_layer = PackedLayer(
        weights=allocate_aligned(weight_shape, word_dtype),
        scales=allocate_aligned((TERM_COUNT, output_channels)),
        corrections=allocate_aligned((TERM_COUNT, output_channels), word_dtype),
        bias=_copy_aligned(layer.bias),
        size=size,
        input_channels=input_channels,
        has_pooling=layer.has_pooling,
        block_size=_BLOCK_SIZES[output_channels],
    )
    filters = layer.weight.reshape(-1, LANES, input_channels, 9).transpose(0, 2, 3, 1)
    winograd.transform_filters(_copy_aligned(filters), packed_layer, allocate_aligned((input_channels + 2, LANES)))
    return packed_layer


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)


def _copy_aligned(array: FloatArray) -> FloatArray:
    copy = allocate_aligned(array.shape)
    copy[...] = array
    return copy
