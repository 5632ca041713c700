"""Converts HLG and PQ images (ITU-R BT.2100) to SDR with BT.709 primaries."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

HdrTransfer = Literal["hlg", "pq"]

# Linear light is in units of HDR reference white (ITU-R BT.2408), which corresponds to SDR white.
_REFERENCE_WHITE_NITS, _PEAK_NITS = 203, 1000
_PEAK = _PEAK_NITS / _REFERENCE_WHITE_NITS
_KNEE = 0.8  # light below this level is unchanged; the range from it to _PEAK is compressed
_HLG_SYSTEM_GAMMA = 1.2  # at _PEAK_NITS
_SDR_GAMMA = 2.4  # ITU-R BT.1886
_PEAK_CODE = 255 << 8  # FFmpeg's scaler maps the nominal peak signal to this 16-bit value, not to 65535
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def map_to_sdr(planes: NDArray[np.uint16], transfer: HdrTransfer, has_bt709_primaries: bool) -> NDArray[np.uint8]:
    """Tone-map full-range 16-bit R'G'B' `planes` of shape (3, height, width) to 8-bit planes of the same shape."""
    light = _build_linearisation_table(transfer)[planes.reshape(3, -1)]
    if transfer == "hlg":  # the OOTF converts scene light to display light
        light *= _PEAK * (_BT2020_LUMINANCE @ light) ** (_HLG_SYSTEM_GAMMA - 1)
    if not has_bt709_primaries:
        light = np.maximum(_BT2020_TO_BT709 @ light, 0)
    # All channels get the gain of the brightest, which preserves hue.
    brightest = np.maximum(light.max(axis=0), _KNEE)
    light *= _compress_highlights(brightest) / brightest
    return (255 * light ** (1 / _SDR_GAMMA) + 0.5).astype(np.uint8).reshape(planes.shape)


def _compress_highlights(light: NDArray[np.float32]) -> NDArray[np.float32]:
    """Apply the Möbius curve that leaves _KNEE with slope 1 and reaches 1 at _PEAK."""
    excess = np.minimum(light, _PEAK) - _KNEE
    return np.asarray(_KNEE + excess / (1 + excess * (1 / (1 - _KNEE) - 1 / (_PEAK - _KNEE))), np.float32)


@functools.cache
def _build_linearisation_table(transfer: HdrTransfer) -> NDArray[np.float32]:
    """Map each 16-bit code to display light (PQ's EOTF), or to scene light from 0 to 1 (HLG's inverse OETF)."""
    signal = np.minimum(np.arange(1 << 16) / _PEAK_CODE, 1)
    if transfer == "hlg":
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12).astype(np.float32)
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    nits = 10_000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)
    return np.asarray(nits / _REFERENCE_WHITE_NITS, np.float32)
