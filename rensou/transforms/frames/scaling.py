"""Scales a decoded frame to upright SDR RGB, with FFmpeg's filters."""

from typing import NamedTuple, cast

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from rensou.schemas.video import Resampling
from rensou.transforms.frames.tone_mapping import HdrTransfer, map_to_sdr

Image = NDArray[np.uint8]  # (height, width, 3), RGB
Size = tuple[int, int]  # width, height

# Keyed by MatrixCoefficients, TransferCharacteristics and ColourPrimaries in ITU-T H.273.
_COLOUR_MATRICES = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
_HDR_TRANSFERS: dict[int, HdrTransfer] = {16: "pq", 18: "hlg"}
_BT709_PRIMARIES = 1
# Without these flags, chroma is processed at half the width and rounded down.
_SCALER_FLAGS = "full_chroma_int+accurate_rnd"


class FrameFormat(NamedTuple):
    width: int
    height: int
    pixel_format: str
    is_interlaced: bool
    colour_matrix: str
    is_full_range: bool
    hdr_transfer: HdrTransfer | None


class FrameScaler:
    """Extracts the top field, scales and converts to RGB in one filter graph, avoiding a full-size copy."""

    def __init__(self, resample: Resampling) -> None:
        self._resample = resample
        self._graphs: dict[tuple[FrameFormat, Size], Graph] = {}

    def scale_frame(self, frame: av.VideoFrame, size: Size) -> Image:
        """Return `frame` in display orientation, stretched to `size`."""
        frame_format, orientation = _get_frame_format(frame), _get_orientation(frame)
        key = frame_format, (size[1], size[0]) if orientation.is_transposed else size
        if key not in self._graphs:
            # Broadcasts alternate between interlaced and progressive frames, but rarely change size or pixel format.
            self._graphs = {other: graph for other, graph in self._graphs.items() if other[0][:3] == frame_format[:3]}
            self._graphs[key] = _build_filter_graph(*key, self._resample)
        _prefetch_planes(frame, frame_format.is_interlaced)
        self._graphs[key].push(frame)
        image = cast(av.VideoFrame, self._graphs[key].pull()).to_ndarray()
        if frame_format.hdr_transfer:
            planes = cast(NDArray[np.uint16], image.transpose(2, 0, 1))
            has_bt709_primaries = frame.color_primaries == _BT709_PRIMARIES
            image = map_to_sdr(planes, frame_format.hdr_transfer, has_bt709_primaries).transpose(1, 2, 0)
        if orientation.is_transposed:
            image = image.transpose(1, 0, 2)
        return np.ascontiguousarray(image[:: orientation.row_step, :: orientation.column_step], np.uint8)


def get_display_size(frame: av.VideoFrame, pixel_aspect: float) -> tuple[float, float]:
    """Return the width and height of `frame` in display orientation, with square pixels."""
    width = frame.width * pixel_aspect
    return (frame.height, width) if _get_orientation(frame).is_transposed else (width, frame.height)


def _prefetch_planes(frame: av.VideoFrame, top_field_only: bool) -> None:
    """Load the rows into the CPU cache sequentially. This halves the scaler's time, as it stalls on cache misses."""
    for plane in frame.planes:
        data = np.frombuffer(memoryview(plane), np.uint8)
        (data.reshape(plane.height, -1)[::2] if top_field_only and not frame.format.has_palette else data).max()


def _get_frame_format(frame: av.VideoFrame) -> FrameFormat:
    hdr_transfer = _HDR_TRANSFERS.get(frame.color_trc)
    # If the stream does not specify a colour matrix, use the conventional one for its transfer or resolution.
    is_high_definition = frame.width >= 1280 or frame.height > 576
    default_matrix = "bt2020" if hdr_transfer else "bt709" if is_high_definition else "bt601"
    pixel_format = frame.format.name
    return FrameFormat(
        frame.width,
        frame.height,
        pixel_format,
        is_interlaced=frame.interlaced_frame and frame.height > 1,
        colour_matrix=_COLOUR_MATRICES.get(frame.colorspace, default_matrix),
        is_full_range=frame.color_range == ColorRange.JPEG or pixel_format.startswith("yuvj"),
        hdr_transfer=hdr_transfer,
    )


def _build_filter_graph(frame_format: FrameFormat, size: Size, resample: Resampling) -> Graph:
    width, height, pixel_format, is_interlaced, colour_matrix, is_full_range, hdr_transfer = frame_format
    graph = Graph()
    graph.threads = 1
    colour_options = f"in_color_matrix={colour_matrix}:in_range={'full' if is_full_range else 'limited'}"
    graph.link_nodes(
        graph.add("buffer", f"video_size={width}x{height}:pix_fmt={pixel_format}:time_base=1/1"),
        *([graph.add("field", "top")] if is_interlaced else []),
        graph.add("scale", f"{size[0]}:{size[1]}:flags={resample}+{_SCALER_FLAGS}:{colour_options}"),
        # FFmpeg has SIMD code for planar RGB, but not for packed RGB.
        graph.add("format", "gbrp16le" if hdr_transfer else "gbrp"),
        graph.add("buffersink"),
    ).configure()
    return graph


class _Orientation(NamedTuple):
    is_transposed: bool = False
    row_step: int = 1  # -1 flips the image, after transposition
    column_step: int = 1


def _get_orientation(frame: av.VideoFrame) -> _Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _Orientation()
    # The matrix maps (x, y) to (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    x_factor, y_factor = (c, b) if is_transposed else (a, d)
    return _Orientation(is_transposed, -1 if y_factor < 0 else 1, -1 if x_factor < 0 else 1)
