"""Image models whose features are pixel values."""

from dataclasses import dataclass

import numpy as np

from rensou.schemas.tables import POOL5_SIZE
from rensou.schemas.video import VGG16_GEOMETRY, ImageGeometry


def sample_pixels(pixels, feature_size=POOL5_SIZE):
    """Return evenly spaced pixel values as features, so that they identify their frame."""
    values = pixels.reshape(len(pixels), -1)
    return values[:, np.linspace(0, values.shape[1] - 1, feature_size).astype(int)].astype(np.float16)


@dataclass(frozen=True)
class FakeModel:
    device: str
    feature_size: int
    gain: float
    precision = "fake"
    batch_size = 4
    concurrency = 2

    def __call__(self, pixels):
        return sample_pixels(pixels, self.feature_size) * np.float16(self.gain)


@dataclass(frozen=True)
class FakeModelSpec:
    geometry: ImageGeometry = VGG16_GEOMETRY
    feature_size: int = POOL5_SIZE
    gains: tuple[tuple[str, float], ...] = ()  # (device, factor by which its features are wrong)

    def load_model(self, device):
        return FakeModel(device, self.feature_size, dict(self.gains).get(device, 1))

    def compute_reference(self, pixels):
        return sample_pixels(pixels, self.feature_size).astype(np.float32)
