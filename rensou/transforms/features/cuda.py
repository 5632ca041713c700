"""VGG16 on an NVIDIA GPU: float16, channels last, each convolution fused with its bias and ReLU by cuDNN."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from rensou.schemas.errors import RensouError
from rensou.transforms.features import POOL5_SIZE
from rensou.transforms.features.vgg16 import MEAN, STD, ConvolutionLayer, Features, Pixels

_BATCH_SIZE = 512
_CHUNK_SIZE = 64  # frames per forward pass; needs about 1 GB
_CHANNEL_MULTIPLE = 8  # tensor cores need float16 channel counts in multiples of 8, so RGB is zero-padded


class AdaptiveBatcher:
    """Applies `run_batch` in batches, and permanently halves `batch_size` on each GPU out-of-memory error."""

    def __init__(self, run_batch: Callable[[Pixels], Features], batch_size: int) -> None:
        self._run_batch = run_batch
        self.batch_size = batch_size

    def __call__(self, pixels: Pixels) -> Features:
        results, offset = [], 0
        while offset < len(pixels):
            batch = pixels[offset : offset + self.batch_size]
            try:
                results.append(self._run_batch(batch))
                offset += len(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise _build_out_of_memory_error() from error
                self.batch_size = len(batch) // 2
        return results[0] if len(results) == 1 else np.concatenate(results)


def _build_out_of_memory_error() -> RensouError:
    return RensouError("The GPU has too little free memory for one frame: stop other GPU jobs, or change `device`.")


class CudaNetwork:
    def __init__(self, layers: Sequence[ConvolutionLayer], device: str) -> None:
        torch.backends.cudnn.benchmark = True
        self._device = device
        self._lock = threading.Lock()
        self._upload_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._batcher = AdaptiveBatcher(self._run_batch, _BATCH_SIZE)
        try:
            self._model = ChannelsLastVgg16(layers, device, torch.float16, torch.cudnn_convolution_relu)
        except torch.OutOfMemoryError as error:
            raise _build_out_of_memory_error() from error

    @property
    def batch_size(self) -> int:
        return self._batcher.batch_size

    def __call__(self, pixels: Pixels) -> Features:
        with self._lock, torch.inference_mode(), torch.cuda.device(self._device):
            pinned_features = self._batcher(pixels)
        return pinned_features.copy()  # pinned memory is limited, so the caller gets a pageable copy

    def _run_batch(self, pixels: Pixels) -> Features:
        """Enqueue `pixels` in chunks, so that the upload of each chunk overlaps the computation of the previous one."""
        pinned_pixels = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=True)
        features = torch.empty((len(pixels), POOL5_SIZE), dtype=torch.float16, pin_memory=True)
        compute_stream = torch.cuda.current_stream()
        for start in range(0, len(pixels), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            pinned_pixels[chunk].numpy()[:] = pixels[chunk]
            with torch.cuda.stream(self._upload_stream):
                device_pixels = pinned_pixels[chunk].to(self._device, non_blocking=True)
            compute_stream.wait_stream(self._upload_stream)
            device_pixels.record_stream(compute_stream)
            frame_count = len(device_pixels)
            features[chunk].copy_(self._model(_pad_batch(device_pixels))[:frame_count], non_blocking=True)
        compute_stream.synchronize()
        return features.numpy()


def _pad_batch(pixels: torch.Tensor) -> torch.Tensor:
    """Pad the batch size to a power of two, because cuDNN benchmarks its algorithms for each new input shape."""
    padding = (1 << (len(pixels) - 1).bit_length()) - len(pixels)
    return torch.cat([pixels, pixels[:padding]]) if padding else pixels


class ChannelsLastVgg16:
    """The forward pass without transfers. It runs on any device, so it can be tested without a GPU."""

    def __init__(
        self,
        layers: Sequence[ConvolutionLayer],
        device: str,
        dtype: torch.dtype,
        convolve_relu: Callable[..., torch.Tensor],
    ) -> None:
        self._dtype, self._convolve_relu = dtype, convolve_relu
        self._mean, self._std = (torch.tensor(array, device=device) for array in (MEAN, STD))
        self._layers = []
        for layer in layers:
            weight, bias = (torch.tensor(array, device=device, dtype=dtype) for array in (layer.weight, layer.bias))
            weight = _pad_channels(weight.permute(0, 2, 3, 1))
            self._layers.append((weight, bias, layer.has_pooling))

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        feature_maps = _pad_channels(((pixels - self._mean) / self._std).to(self._dtype))
        for weight, bias, has_pooling in self._layers:
            feature_maps = self._convolve_relu(feature_maps, weight, bias, (1, 1), (1, 1), (1, 1), 1)
            if has_pooling:  # max_pool2d would also write a 64-bit index for every value
                feature_maps = torch.maximum(feature_maps[:, :, ::2], feature_maps[:, :, 1::2])
                feature_maps = torch.maximum(feature_maps[..., ::2], feature_maps[..., 1::2])
        return feature_maps.flatten(1)


def _pad_channels(feature_maps: torch.Tensor) -> torch.Tensor:
    """Zero-pad the channels of an NHWC tensor, and return it with NCHW axes in channels-last memory format."""
    return (
        functional.pad(feature_maps, (0, -feature_maps.shape[3] % _CHANNEL_MULTIPLE)).contiguous().permute(0, 3, 1, 2)
    )
