"""Assigns a window of frames to each turn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.captions import Turn


def compute_frame_windows(
    turns: Sequence[Turn], frame_indices: NDArray[np.integer], frame_times: NDArray[np.float64]
) -> list[range]:
    """Return, for each turn, the `frame_indices` within its interval, or the nearest one if there are none.

    A window is a contiguous range, so if damage left gaps in `frame_indices` it is the longest run between gaps.
    """
    return [_compute_window(turn, frame_indices, frame_times) for turn in turns]


def _compute_window(turn: Turn, frame_indices: NDArray[np.integer], frame_times: NDArray[np.float64]) -> range:
    start, stop = np.searchsorted(frame_times, [turn.start, turn.end])
    if start == stop:
        neighbours = range(max(start - 1, 0), min(start + 1, len(frame_times)))
        start = min(neighbours, key=lambda index: abs(frame_times[index] - (turn.start + turn.end) / 2))
        stop = start + 1
    turn_indices = frame_indices[start:stop]
    longest_run = max(np.split(turn_indices, np.flatnonzero(np.diff(turn_indices) > 1) + 1), key=len)
    return range(int(longest_run[0]), int(longest_run[-1]) + 1)


def collect_frame_indices(windows: Sequence[range]) -> list[int]:
    """Return the sorted union of `windows`."""
    return sorted({frame_index for window in windows for frame_index in window})
