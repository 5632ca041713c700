"""Indexes a stream's coded pictures: which are decodable, and from which key picture."""

from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.schemas.errors import InputError
from rensou.schemas.video import CodecConfig, VideoIndex
from rensou.transforms.demux import errors
from rensou.transforms.demux.bitstream import PictureHeader

# Bits of a picture record's `flags` field.
KEY, CLOSED_GOP, GRADUAL_REFRESH, REFERENCE = 1, 2, 4, 8
DAMAGED = 16
LOSS_AFTER = 32  # packets were lost in or after the picture, possibly including whole pictures
DISCARDED = 64  # not presented, and not counted as damage: removed by an edit list or truncated by the end of the file
NO_TIMESTAMP = 128

PICTURE_RECORD_DTYPE = np.dtype(
    [(name, np.int64) for name in ("offset", "size", "pts", "dts", "flags", "config_index", "cc_handle")]
)
PictureRecords = NDArray[np.void]
_CC_LENGTH_BITS = 16  # a `cc_handle` is (offset in the buffer << _CC_LENGTH_BITS) | length


class PictureTable:
    """Append-only picture records, stored in a packed array because a 24-hour recording has millions."""

    def __init__(self, config_indices: dict[CodecConfig, int], cc_buffer: bytearray) -> None:
        self._config_indices, self._cc_buffer = config_indices, cc_buffer  # shared by all tables of one file
        self._values = array("q")
        self._config_index = 0

    def set_config(self, config: CodecConfig) -> None:
        """Apply `config` to the pictures appended from now on."""
        self._config_index = self._config_indices.setdefault(config, len(self._config_indices))

    def append_picture(self, offset: int, size: int, pts: int, dts: int, header: PictureHeader, flags: int) -> None:
        if len(self._values) >= errors.MAX_PICTURE_COUNT * 7:
            raise InputError(errors.TOO_MANY_PICTURES)
        if header.is_key:
            flags |= KEY | CLOSED_GOP * header.is_closed_gop | GRADUAL_REFRESH * header.is_gradual_refresh
        flags |= REFERENCE * header.is_reference
        cc_handle = self._store_cc_data(header.cc_data) if header.cc_data else 0
        self._values.extend((offset, size, pts, dts, flags, self._config_index, cc_handle))

    def extend_last_picture(self, end_offset: int, flags: int, cc_data: bytes = b"") -> None:
        """Extend the last picture to `end_offset`, for example by its second field, and add `flags` and `cc_data`."""
        if values := self._values:
            values[-6] = max(values[-6], end_offset - values[-7])
            values[-3] |= flags
            if cc_data:
                values[-1] = self._store_cc_data(_load_cc_data(self._cc_buffer, values[-1]) + cc_data)

    def get_records(self) -> PictureRecords:
        return np.frombuffer(self._values, PICTURE_RECORD_DTYPE)

    def _store_cc_data(self, cc_data: bytes) -> int:
        cc_data = cc_data[: 3 * 255]
        self._cc_buffer += cc_data
        return (len(self._cc_buffer) - len(cc_data)) << _CC_LENGTH_BITS | len(cc_data)


def _load_cc_data(cc_buffer: bytearray, cc_handle: int) -> bytes:
    start, length = divmod(cc_handle, 1 << _CC_LENGTH_BITS)
    return bytes(cc_buffer[start : start + length])


@dataclass(frozen=True, eq=False)
class PictureTiming:
    """Presentation times in seconds, on a monotonic timeline with an arbitrary origin."""

    times: NDArray[np.float64]  # NaN for a picture without a timestamp
    follows_gap: NDArray[np.bool_]  # True if pictures are missing immediately before this one
    discontinuities: list[float]
    last_picture_duration: float


@dataclass(frozen=True, eq=False)
class IndexedVideo:
    index: VideoIndex
    origin: float  # time of the first frame on the PictureTiming timeline
    duration: float
    discontinuities: tuple[float, ...]
    damage: Counter[str]


def index_pictures(
    records: PictureRecords, timing: PictureTiming, configs: tuple[CodecConfig, ...]
) -> IndexedVideo | None:
    """Build the index of `records`. Return None if no picture is decodable."""
    flags, times = records["flags"], timing.times
    entry_points, is_leading = _find_entry_points(flags, times)
    is_presented = (entry_points >= 0) & (flags & DISCARDED == 0) & ~np.isnan(times)
    is_undecodable = _find_undecodable(flags, timing.follows_gap, entry_points, is_leading)
    is_usable = is_presented & ~is_undecodable
    if not is_usable.any():
        return None
    # Damaged pictures count towards the origin: otherwise damage would shift every cue of a sidecar subtitle file.
    origin = float(times[is_presented].min())
    duration = float(np.nanmax(times[flags & DISCARDED == 0])) + timing.last_picture_duration - origin
    index = VideoIndex(
        time=np.where(is_usable, np.round(times - origin, 6), np.nan),
        offset=records["offset"].copy(),
        size=records["size"].copy(),
        timestamp=records["dts"].copy(),
        keyframe_index=entry_points.astype(np.int32),
        is_reference=flags & REFERENCE != 0,
        config_index=records["config_index"].astype(np.int32),
        configs=configs,
    )
    damage = Counter(
        damaged_pictures=int(np.count_nonzero(is_presented & is_undecodable)),
        pictures_before_first_key=int(np.count_nonzero((entry_points < 0) & (flags & DISCARDED == 0))),
    )
    discontinuities = tuple(round(time - origin, 6) for time in timing.discontinuities if time > origin)
    return IndexedVideo(index, origin, round(duration, 6), discontinuities, damage)


def _find_entry_points(
    flags: NDArray[np.int64], times: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return, for each picture, the key picture to start decoding from and whether it is a leading picture.

    The leading pictures of an open GOP reference the previous GOP, so their entry point is that GOP's key picture.
    """
    is_key = flags & KEY != 0
    key_indices = np.concatenate(([-1, -1], np.flatnonzero(is_key)))
    gop_indices = np.cumsum(is_key) + 1
    gop_keys = key_indices[gop_indices]
    is_leading = (gop_keys >= 0) & (
        ((times < times[gop_keys]) & (flags[gop_keys] & CLOSED_GOP == 0)) | (flags[gop_keys] & GRADUAL_REFRESH != 0)
    )
    return np.where(is_leading, key_indices[gop_indices - 1], gop_keys), is_leading


def _find_undecodable(
    flags: NDArray[np.int64],
    follows_gap: NDArray[np.bool_],
    entry_points: NDArray[np.int64],
    is_leading: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Return a mask of the pictures that are damaged, or that depend on a damaged or missing picture."""

    def is_set_since_entry(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1)) >= entry_points

    is_damaged = flags & DAMAGED != 0
    is_damaged_reference = is_damaged & (flags & REFERENCE != 0)
    has_missing_reference = np.maximum.accumulate(np.where(follows_gap, np.arange(len(follows_gap)), -1)) > entry_points
    has_damaged_reference = np.where(
        is_leading, is_set_since_entry(is_damaged_reference), is_set_since_entry(is_damaged_reference & ~is_leading)
    )
    is_undecodable: NDArray[np.bool_] = is_damaged | has_missing_reference | has_damaged_reference
    return is_undecodable


def extract_cea608_streams(
    records: PictureRecords, times: NDArray[np.float64], cc_buffer: bytearray
) -> list[CaptionStream]:
    """Return the pictures' CEA-608 data as one stream in presentation order, or no stream if it is all padding."""
    picture_indices = np.flatnonzero((records["cc_handle"] != 0) & ~np.isnan(times))
    picture_indices = picture_indices[np.argsort(times[picture_indices], kind="stable")]
    packets, was_padding = [], True
    for time, cc_handle in zip(times[picture_indices], records["cc_handle"][picture_indices], strict=True):
        cc_data = _load_cc_data(cc_buffer, int(cc_handle))
        is_padding = not (cc_data[1::3] + cc_data[2::3]).strip(b"\x80\0")
        # Keep one padding packet after each burst: it distinguishes a repeated command from a redundant transmission.
        if not (is_padding and was_padding):
            packets.append(CaptionPacket(max(0.0, round(float(time), 6)), cc_data))
        was_padding = is_padding
    return [CaptionStream("cea608", packets)] if packets else []
