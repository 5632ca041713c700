"""The interface between image models and the workers that run them, and the start-up probe of each GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.errors import RensouError
from rensou.schemas.video import VGG16_GEOMETRY, ImageGeometry
from rensou.transforms.features.extractor import FeatureExtractor
from rensou.transforms.features.vgg16 import Features, Pixels
from rensou.transforms.features.weights import load_layers, locate_weights

_PROBE_IMAGE_COUNT = 3
_DEFAULT_PROBE_SIZE = 224
# ‖GPU − CPU‖ / ‖CPU‖ per image. This corresponds to cosine 0.999, but also detects a wrong scale.
_MAX_RELATIVE_ERROR = 0.045


class FrameModel(Protocol):
    """An image model that is loaded on one device."""

    @property
    def precision(self) -> str: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def feature_size(self) -> int: ...

    @property
    def concurrency(self) -> int:
        """The number of simultaneous calls that gives the highest throughput."""

    def __call__(self, pixels: Pixels) -> Features:
        """Map RGB images of shape (n, height, width, 3) to features of shape (n, feature_size). Thread-safe."""


class ModelSpec(Protocol):
    """A picklable description of an image model."""

    @property
    def geometry(self) -> ImageGeometry: ...

    def load_model(self, device: str) -> FrameModel: ...

    def compute_reference(self, pixels: Pixels) -> NDArray[Any]:
        """Return the features of `pixels`, computed on the CPU in float32."""


@dataclass(frozen=True)
class Vgg16Spec:
    """VGG16 pool5, with the weights in the file `weights`, or with the ImageNet weights."""

    weights: str | None = None
    geometry: ClassVar[ImageGeometry] = VGG16_GEOMETRY

    def load_model(self, device: str) -> FrameModel:
        return FeatureExtractor(locate_weights(self.weights), device)

    def compute_reference(self, pixels: Pixels) -> NDArray[Any]:
        # A GPU worker has imported torch already, whereas the CPU backend would have to be compiled first.
        from rensou.transforms.features.reference import compute_reference_pool5

        return compute_reference_pool5(load_layers(locate_weights(self.weights)), pixels)


def load_verified_models(model_spec: ModelSpec, devices: Sequence[str]) -> dict[str, FrameModel]:
    """Load the model on each of `devices`, and compare each GPU's features of a probe batch with the CPU's.

    Raises:
        RensouError: A GPU cannot run the model, or its features differ.
    """
    if list(devices) == ["cpu"]:
        return {"cpu": model_spec.load_model("cpu")}
    images = _create_probe_images(model_spec.geometry)
    expected = model_spec.compute_reference(images).astype(np.float64)
    return {device: _load_and_probe(model_spec, device, images, expected) for device in devices}


def _load_and_probe(model_spec: ModelSpec, device: str, images: Pixels, expected: NDArray[np.float64]) -> FrameModel:
    remedy = "check the driver and torch's CUDA build, or select another `device`"
    try:
        model = model_spec.load_model(device)
        # A full batch, because the choice of kernels depends on the batch size.
        image_indices = np.arange(max(model.batch_size, len(images))) % len(images)
        features = model(images[image_indices])
    except RuntimeError as error:  # torch's type for CUDA and cuDNN errors
        raise RensouError(f"{device} cannot run the model ({str(error).partition('\n')[0]}): {remedy}.") from error
    expected = expected[image_indices]
    errors = np.linalg.norm(features - expected, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-12)
    if not errors.max() <= _MAX_RELATIVE_ERROR:  # also true for NaN
        raise RensouError(
            f"The features of a probe batch on {device} differ from the CPU's (relative error {errors.max():.3g}, "
            f"limit {_MAX_RELATIVE_ERROR}): {remedy}."
        )
    return model


def _create_probe_images(geometry: ImageGeometry) -> Pixels:
    """Return mosaics of random colours, each with a different tile size."""
    side = geometry.shorter_side or _DEFAULT_PROBE_SIZE
    rows, columns = np.ogrid[: geometry.height or side, : geometry.width or side]
    colours = np.random.default_rng(0).integers(0, 256, (rows.size, columns.size, 3), np.uint8)
    return np.stack([colours[rows >> shift, columns >> shift] for shift in range(3, 3 + _PROBE_IMAGE_COUNT)])
