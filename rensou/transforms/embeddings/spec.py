"""Describes a transformers encoder to the workers' model pool. torch is imported only when it is loaded."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.video import ImageGeometry
from rensou.transforms.embeddings.checkpoints import EncoderCheckpoint

if TYPE_CHECKING:
    from rensou.transforms.embeddings.encoder import Embeddings, TransformersEncoder

# Frames are reduced to this multiple of the model's input size, so that its own resampling filter shapes the result.
_OVERSAMPLING = 3  # at 2, DINOv2 falls to cosine 0.987 against the full-size frame


@dataclass(frozen=True)
class EncoderSpec:
    checkpoint: EncoderCheckpoint

    @functools.cached_property
    def input_size(self) -> int:
        """The shorter side, in pixels, below which the model's preprocessing would enlarge an image."""
        from rensou.transforms.embeddings.encoder import load_image_processor, measure_input_size

        return measure_input_size(load_image_processor(self.checkpoint))

    @property
    def geometry(self) -> ImageGeometry:
        return ImageGeometry(shorter_side=_OVERSAMPLING * self.input_size, resample="bicubic")

    def load_model(self, device: str, exact: bool = False) -> "TransformersEncoder":
        from rensou.transforms.embeddings.encoder import TransformersEncoder

        return TransformersEncoder(self.checkpoint, device, exact)

    def compute_reference(self, pixels: NDArray[np.uint8]) -> "Embeddings":
        return self.load_model("cpu", exact=True)(pixels)
