"""Records exchanged between the demuxer, the frame sampler and the video decoder."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from rensou.schemas.captions import CaptionStream
from rensou.schemas.programme import Programme

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Resampling = Literal["area", "bicubic"]


@dataclass(frozen=True, slots=True)
class ImageGeometry:
    """The size of the images that a model receives.

    The image is stretched to `width` × `height` if both are set. Otherwise it keeps its display aspect ratio, and is
    reduced until its shorter side is at most `shorter_side` and its longer side at most `longer_side`.
    """

    width: int | None = None
    height: int | None = None
    shorter_side: int | None = None
    longer_side: int | None = None
    resample: Resampling = "area"


VGG16_GEOMETRY = ImageGeometry(224, 224)


@dataclass(frozen=True, slots=True)
class CodecConfig:
    """The stream that contains a range of pictures, and the parameters that initialise a decoder for that range."""

    codec: str  # FFmpeg codec name
    stream_id: int  # transport stream PID, or container stream index
    packet_size: int | None = None  # None if FFmpeg demuxes the container
    headers: bytes = b""  # the active parameter sets
    sequence_header: bytes = b""  # the subset of `headers` that defines frame size and colour space
    is_aligned: bool = True  # whether each PES packet contains exactly one picture


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Parallel arrays with one element per coded picture, in decoding order."""

    time: NDArray[np.float64]  # NaN if the picture is never displayed or is known to be corrupt
    offset: NDArray[np.int64]
    size: NDArray[np.int64]
    timestamp: NDArray[np.int64]  # the container's raw timestamp, used for seeking
    keyframe_index: NDArray[np.int32]  # index of the keyframe at which decoding must start, or -1
    is_reference: NDArray[np.bool_]  # whether later pictures may be predicted from this one
    config_index: NDArray[np.int32]  # index into `configs`
    configs: tuple[CodecConfig, ...]


@dataclass(frozen=True, eq=False)
class DemuxResult:
    """The demuxer's output. Times are seconds from the first video frame, on a monotonic timeline."""

    duration: float
    service: int | None
    programme: Programme
    breaks: tuple[float, ...]
    captions: list[CaptionStream]
    damage: Counter[str]
    truncated: bool
    index: VideoIndex
    programmes: tuple[Programme, ...] = ()  # in order, covering the recording; empty if `programme` covers all of it
    clock_start: float | None = None  # a transport stream's PTS in seconds at time 0


@dataclass(frozen=True, eq=False)
class CandidateFrames:
    """The sampled frames that a dataset may store. Both arrays are indexed by frame index."""

    times: NDArray[np.float64]
    picture_indices: NDArray[np.int64]  # indices into the VideoIndex


class CodedPicture(NamedTuple):
    picture_index: int  # index into the VideoIndex
    offset: int
    size: int
    keyframe_index: int
    is_reference: bool
    frame_index: int | None  # None if the picture is decoded only as a dependency of other pictures
    time: float


@dataclass(frozen=True, slots=True)
class DecodeChain:
    """Pictures that are decoded in one pass, starting at a keyframe."""

    config: CodecConfig
    timestamp: int
    pictures: tuple[CodedPicture, ...]


@dataclass(frozen=True, slots=True)
class Span:
    """A self-contained decoding plan for a subset of a recording's frames."""

    frames: tuple[int, ...]
    chains: tuple[DecodeChain, ...]


class DecodedFrame(NamedTuple):
    frame_index: int
    time: float
    pixels: NDArray[np.uint8]  # (height, width, 3), RGB
    thumbnail: bytes | None
