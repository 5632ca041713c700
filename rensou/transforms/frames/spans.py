"""Plans which coded pictures a set of frames requires, so that a worker can decode them without the index."""

from collections.abc import Sequence

import numpy as np

from rensou.schemas.errors import InputError
from rensou.schemas.video import CandidateFrames, CodedPicture, DecodeChain, Span, VideoIndex
from rensou.transforms.demux.errors import FILE_CHANGED

_TIME_TOLERANCE_SECONDS = 1e-3


def plan_span(index: VideoIndex, candidates: CandidateFrames, frame_indices: Sequence[int]) -> Span:
    """Group the pictures that some frames require into decode chains.

    Args:
        index: The recording's picture index.
        candidates: The result of `select_candidates`.
        frame_indices: Indices into `candidates` of the frames to decode.

    Returns:
        A picklable span for `decode_span`.
    """
    return _plan_pictures(index, frame_indices, candidates.picture_indices[list(frame_indices)].tolist())


def plan_stored_frames(index: VideoIndex, frame_indices: Sequence[int], times: Sequence[float]) -> Span:
    """Plan the decoding of frames that a dataset stores, given their `frame` and `time` columns.

    Pictures are matched by time, so the result does not depend on the `fps` or the release that selected them.

    Raises:
        InputError: The recording has no picture at one of `times`.
    """
    if not len(times):
        return Span((), ())
    start, end = min(times) - _TIME_TOLERANCE_SECONDS, max(times) + _TIME_TOLERANCE_SECONDS
    nearby_pictures = np.flatnonzero((index.time >= start) & (index.time <= end))
    picture_times, first_positions = np.unique(index.time[nearby_pictures], return_index=True)
    positions = np.searchsorted((picture_times[:-1] + picture_times[1:]) / 2, times)
    if not len(picture_times) or np.abs(picture_times[positions] - times).max() > _TIME_TOLERANCE_SECONDS:
        raise InputError(FILE_CHANGED)
    return _plan_pictures(index, frame_indices, nearby_pictures[first_positions[positions]].tolist())


def _plan_pictures(index: VideoIndex, frame_indices: Sequence[int], picture_indices: list[int]) -> Span:
    span_frames = tuple(int(frame_index) for frame_index in frame_indices)
    frame_by_picture = dict(zip(picture_indices, span_frames, strict=True))
    ranges: list[list[int]] = []  # inclusive [first, last] picture indices
    for first, last in sorted((int(index.keyframe_index[picture]), picture) for picture in frame_by_picture):
        if ranges and first <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], last)
        else:
            ranges.append([first, last])
    return Span(span_frames, tuple(_build_chain(index, first, last, frame_by_picture) for first, last in ranges))


def _build_chain(index: VideoIndex, first: int, last: int, frame_by_picture: dict[int, int]) -> DecodeChain:
    """Build the chain for pictures `first` to `last` inclusive, skipping unrequested non-reference pictures."""
    columns = (index.offset, index.size, index.keyframe_index, index.is_reference, index.time)
    rows = zip(*(column[first : last + 1].tolist() for column in columns), strict=True)
    pictures = tuple(
        CodedPicture(
            picture_index,
            offset,
            size,
            keyframe_index,
            is_reference,
            frame_by_picture.get(picture_index),
            time if picture_index in frame_by_picture else 0.0,
        )
        for picture_index, (offset, size, keyframe_index, is_reference, time) in enumerate(rows, first)
        if is_reference or picture_index == first or picture_index in frame_by_picture
    )
    return DecodeChain(index.configs[index.config_index[first]], int(index.timestamp[first]), pictures)
