"""Recognises a kanji from its DRCS bitmap, by the nearest template in a space of stroke direction features.

The templates are part of the package, so the result does not depend on the installed fonts.
`benchmarks/dataset/glyphs.py` builds them and measures the precision.
"""

import functools
from dataclasses import dataclass
from importlib import resources

import numpy as np
from numpy.typing import ArrayLike, NDArray

Image = NDArray[np.float32]  # (height, width); 0 is the background and 1 the foreground
Vectors = NDArray[np.float32]

TEMPLATE_FILE = "kanji.npz"

_MIN_SIDE_PIXELS = 20  # in a smaller bitmap, the strokes that distinguish similar kanji are merged
_MAX_ASPECT_RATIO = 1.5
_NORMALISED_SIDE, _GRID_SIDE, _DIRECTION_COUNT = 48, 12, 8
_NORMALISED_STANDARD_DEVIATION = 11.0  # pixels
_MAX_DISTANCE = 1.0  # squared, from the nearest template
_MIN_DISTANCE_RATIO = 2.0  # of any other character's squared distance to the nearest template's
# Forms of one kanji. Their templates are too close for _MIN_DISTANCE_RATIO, and none is a misreading of another.
_VARIANT_GROUPS = "髙高 﨑崎 𠮷吉 德徳 邉邊 濵濱 栁柳 凜凛 瀨瀬 塡填 剝剥 𠮟叱 淸清 靑青 寬寛 黑黒"


@dataclass(frozen=True, eq=False)
class _Templates:
    characters: str
    output_count: int  # the later `characters` are rare kanji, kana and symbols, which only prevent misreadings
    projection: Vectors  # (feature count, dimension)
    vectors: Vectors  # (character count, dimension)

    def match_features(self, features: Vectors) -> str | None:
        differences = self.vectors - features @ self.projection
        distances = np.einsum("ij,ij->i", differences, differences)
        nearest_index = distances.argmin()
        if nearest_index >= self.output_count or distances[nearest_index] > _MAX_DISTANCE:
            return None
        nearest = self.characters[nearest_index]
        variants = next((group for group in _VARIANT_GROUPS.split() if nearest in group), nearest)
        close_indices = np.flatnonzero(distances < _MIN_DISTANCE_RATIO * distances[nearest_index])
        return nearest if all(self.characters[index] in variants for index in close_indices) else None


def recognise_kanji(pixels: ArrayLike) -> str | None:
    """Return the kanji in the image `pixels`, or None unless one template is close and all others clearly further."""
    features = compute_features(np.asarray(pixels, np.float32))
    return None if features is None else _load_templates().match_features(features)


@functools.cache
def _load_templates() -> _Templates:
    with resources.files(__package__).joinpath(TEMPLATE_FILE).open("rb") as file, np.load(file) as arrays:
        characters = "".join(map(chr, arrays["code_points"].tolist()))
        vectors = arrays["vectors"].astype(np.float32) * arrays["scale"] + arrays["centre"]
        return _Templates(characters, int(arrays["output_count"]), arrays["projection"].astype(np.float32), vectors)


def compute_features(image: Image) -> Vectors | None:
    """Return the gradient magnitude by direction and grid cell, or None if `image` cannot be a legible kanji."""
    extents = [np.ptp(indices) + 1 for indices in np.nonzero(image >= 0.5) if len(indices)]
    if not extents or min(extents) < _MIN_SIDE_PIXELS or max(extents) > _MAX_ASPECT_RATIO * min(extents):
        return None
    normalised = _build_resampler(image.sum(axis=1)) @ image @ _build_resampler(image.sum(axis=0)).T
    vertical, horizontal = np.gradient(normalised)
    direction = np.arctan2(vertical, horizontal) * (_DIRECTION_COUNT / (2 * np.pi))
    offsets = direction - np.arange(_DIRECTION_COUNT, dtype=np.float32)[:, None, None]
    offsets -= _DIRECTION_COUNT * np.rint(offsets / _DIRECTION_COUNT)
    planes = np.maximum(1 - np.abs(offsets), 0) * np.hypot(vertical, horizontal)  # (direction, y, x)
    cell_side = _NORMALISED_SIDE / _GRID_SIDE
    pooling = _build_gaussian_weights((np.arange(_GRID_SIDE) + 0.5) * cell_side - 0.5, _NORMALISED_SIDE, cell_side / 2)
    features = np.sqrt(pooling @ planes @ pooling.T).ravel()
    return np.asarray(features / np.linalg.norm(features), np.float32)


def _build_resampler(profile: Vectors) -> Vectors:
    """Return the matrix that resamples one axis, so that the ink in `profile` has a standard centre and spread."""
    positions = np.arange(len(profile))
    centre = np.average(positions, weights=profile)
    scale = np.sqrt(np.average((positions - centre) ** 2, weights=profile)) / _NORMALISED_STANDARD_DEVIATION
    sample_positions = centre + (np.arange(_NORMALISED_SIDE) - (_NORMALISED_SIDE - 1) / 2) * scale
    return _build_gaussian_weights(sample_positions, len(profile), max(0.8 * scale, 0.6))


def _build_gaussian_weights(centres: NDArray[np.float64], length: int, standard_deviation: float) -> Vectors:
    offsets = (centres[:, None] - np.arange(length)) / standard_deviation
    return np.asarray(np.exp(-np.minimum(offsets**2, 50) / 2) / standard_deviation, np.float32)
