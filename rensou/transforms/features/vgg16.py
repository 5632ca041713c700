"""The VGG16 architecture up to pool5, shared by the CPU and CUDA backends."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # (frames, 224, 224, 3), RGB
Features = NDArray[np.float16]  # (frames, 25088), in channel, row, column order
Precision = Literal["float16", "int16", "float32"]

BLOCK_CHANNELS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
# ImageNet normalisation statistics, scaled to the pixel range 0 to 255.
MEAN = np.array([0.485, 0.456, 0.406], np.float32) * np.float32(255)
STD = np.array([0.229, 0.224, 0.225], np.float32) * np.float32(255)


@dataclass(frozen=True)
class ConvolutionLayer:
    """A 3×3 convolution and a ReLU, followed by 2×2 max pooling if `has_pooling` (the last layer of a block)."""

    weight: NDArray[np.float32]  # (output channels, input channels, 3, 3)
    bias: NDArray[np.float32]
    has_pooling: bool


class FeatureNetwork(Protocol):
    @property
    def batch_size(self) -> int: ...

    def __call__(self, pixels: Pixels) -> Features: ...
