"""Computes pool5 features with the fastest backend available on a device."""

import numpy as np

from rensou.storage.io.cpu import get_cpu_count
from rensou.transforms.features import INPUT_SIZE, POOL5_SIZE
from rensou.transforms.features.vgg16 import FeatureNetwork, Features, Pixels, Precision
from rensou.transforms.features.weights import load_layers

_GPU_CONCURRENCY = 2  # overlaps one batch's memory copies with another's computation


def get_precisions(device: str) -> tuple[Precision, ...]:
    """Return the precisions that `device` supports, fastest first."""
    if device != "cpu":
        return ("float16",)
    from rensou.transforms.features.cpu import PRECISIONS

    return PRECISIONS


class FeatureExtractor:
    """Maps uint8 pixels (n, 224, 224, 3) to float16 features (n, 25088). Thread-safe.

    On the CPU, a call uses one core, releases the GIL, and gives results that are independent of the batch.
    """

    feature_size = POOL5_SIZE

    def __init__(self, weights_file: str, device: str, precision: Precision | None = None) -> None:
        self.concurrency = get_cpu_count() if device == "cpu" else _GPU_CONCURRENCY
        self.precision = precision or get_precisions(device)[0]
        if self.precision not in get_precisions(device):
            supported = " or ".join(get_precisions(device))
            raise ValueError(f"`precision` on {device} must be {supported}, not {precision}.")
        layers = load_layers(weights_file)
        self._network: FeatureNetwork
        if device == "cpu":
            from rensou.transforms.features.cpu import CpuNetwork

            self._network = CpuNetwork(layers, self.precision)
        else:
            from rensou.transforms.features.cuda import CudaNetwork

            self._network = CudaNetwork(layers, device)

    @property
    def batch_size(self) -> int:
        """The number of frames per call that gives the highest throughput."""
        return self._network.batch_size

    def __call__(self, pixels: Pixels) -> Features:
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (INPUT_SIZE, INPUT_SIZE, 3):
            raise ValueError(f"Expected uint8 pixels of shape (n, 224, 224, 3), not {pixels.dtype} {pixels.shape}.")
        return self._network(pixels) if len(pixels) else np.empty((0, POOL5_SIZE), np.float16)
