"""Selects source frames about 1/fps apart: key pictures where they fit the rate, evenly spaced others between them."""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.video import CandidateFrames, VideoIndex

# The unit of these constants is the sampling period, 1/fps.
_MIN_STEP, _MAX_STEP = 0.5, 1.9
_RATE_TOLERANCE = 0.05  # a key picture interval this close to a whole number of periods needs no rate correction
# Added distance from the target time that a lower decoding cost justifies.
_KEY_BONUS, _REFERENCE_BONUS, _LEADING_PENALTY = 0.25, 0.2, 0.15


def select_candidates(index: VideoIndex, fps: float) -> CandidateFrames:
    """Select the frames that a dataset may store.

    Args:
        index: The recording's picture index.
        fps: Target mean sampling rate, in frames per second.

    Returns:
        The time and picture index of each selected frame, in presentation order.
    """
    usable_indices = np.flatnonzero(~np.isnan(index.time))
    usable_indices = usable_indices[np.unique(index.time[usable_indices], return_index=True)[1]]
    periods = index.time[usable_indices] * fps
    is_key = index.keyframe_index[usable_indices] == usable_indices

    anchors, step_counts = _select_anchors(float(periods[0]), periods[is_key].tolist())
    slots, distances = _assign_slots(periods, anchors, step_counts)
    # A leading picture is presented before its key picture, and requires decoding the whole previous GOP.
    is_leading = index.keyframe_index[usable_indices] < np.maximum.accumulate(index.keyframe_index)[usable_indices]
    is_reference = index.is_reference[usable_indices]
    costs = distances - _KEY_BONUS * is_key - _REFERENCE_BONUS * is_reference + _LEADING_PENALTY * is_leading

    order = np.lexsort((costs, slots))
    picture_indices = usable_indices[order[np.unique(slots[order], return_index=True)[1]]]
    return CandidateFrames(index.time[picture_indices], picture_indices)


def _select_anchors(start_time: float, key_times: list[float]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the times of the selected key pictures, and the number of steps in each interval between them.

    All times are in sampling periods.
    """
    anchors, step_counts = [start_time], []
    frame_deficit = 0.0  # expected minus selected frames; carrying it forward keeps the mean rate accurate
    key_index = 0
    while (key_index := bisect_left(key_times, anchors[-1] + _MIN_STEP, key_index)) < len(key_times):
        target_time = anchors[-1] + 1 - frame_deficit
        next_index = bisect_left(key_times, target_time, key_index)
        neighbours = range(max(key_index, next_index - 1), min(next_index + 1, len(key_times)))
        key_index = min(neighbours, key=lambda index: abs(key_times[index] - target_time))
        interval = key_times[key_index] - anchors[-1]
        step_count = max(1, round(interval))
        if abs(interval - step_count) > _RATE_TOLERANCE:
            min_count, max_count = math.ceil(interval / _MAX_STEP), math.floor(interval / _MIN_STEP)
            step_count = max(1, min_count, min(round(interval + frame_deficit), max_count))
            frame_deficit = min(1.0, max(-1.0, frame_deficit + interval - step_count))
        anchors.append(key_times[key_index])
        step_counts.append(step_count)
        key_index += 1
    return np.array(anchors), np.array(step_counts, np.float64)


def _assign_slots(
    periods: NDArray[np.float64], anchors: NDArray[np.float64], step_counts: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the index of the target time nearest to each picture, and the distance to it in steps."""
    anchor_slots = np.append(0, np.cumsum(step_counts))
    fractional_slots = np.interp(periods, anchors, anchor_slots) + np.maximum(periods - anchors[-1], 0)
    slots = np.floor(fractional_slots + 0.5)
    return slots, np.abs(fractional_slots - slots)
