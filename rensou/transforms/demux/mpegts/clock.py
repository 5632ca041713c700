"""Maps 33-bit MPEG timestamps, with their wraparounds, gaps and discontinuities, onto a monotonic timeline."""

import numpy as np
from numpy.typing import NDArray

from rensou.transforms.demux.picture_index import KEY, LOSS_AFTER, NO_TIMESTAMP, PictureRecords, PictureTiming

TICKS_PER_SECOND = 90_000
_TIMESTAMP_MODULUS = 1 << 33
_MIN_GAP_TICKS = 1 * TICKS_PER_SECOND
_MAX_GAP_TICKS = 3600 * TICKS_PER_SECOND  # a larger step is another recording's time base, not elapsed time
_MAX_REORDER_TICKS = TICKS_PER_SECOND // 2  # largest backward step between pictures in a stream without DTS
_MAX_PRESENTATION_DELAY_TICKS = 10 * TICKS_PER_SECOND  # PTS - DTS
_MAX_CAPTION_SKEW_SECONDS = 10.0  # between a caption's PTS and the DTS of the pictures adjacent in the file
_MAX_NEIGHBOUR_DISTANCE = 60  # in pictures

Timestamps = NDArray[np.int64]


def _unwrap_difference(ticks: Timestamps) -> Timestamps:
    """Interpret a timestamp difference as a signed 33-bit value."""
    return (ticks + _TIMESTAMP_MODULUS // 2) % _TIMESTAMP_MODULUS - _TIMESTAMP_MODULUS // 2


class StreamClock:
    """The timeline of a video stream. At least one of `records` must have a timestamp."""

    def __init__(self, records: PictureRecords) -> None:
        indices = np.flatnonzero(records["flags"] & NO_TIMESTAMP == 0)
        is_valid = _find_valid_timestamps(records["pts"][indices], records["dts"][indices])
        self.invalid_timestamp_count = int(np.count_nonzero(~is_valid))
        indices = indices[is_valid]
        flags, self._offsets, self._dts = records["flags"][indices], records["offset"][indices], records["dts"][indices]

        self.first_timestamp = float(self._dts[0]) / TICKS_PER_SECOND  # time 0 of `timing`

        steps = _unwrap_difference(np.diff(self._dts, prepend=self._dts[0]))
        median_step = float(np.median(steps[steps > 0])) if (steps > 0).any() else TICKS_PER_SECOND / 30
        is_backward = (steps < -_MAX_REORDER_TICKS) | ((steps < 0) & (flags & KEY != 0))
        is_discontinuity = is_backward | (steps > max(_MIN_GAP_TICKS, 4 * median_step))
        self._segment_starts = np.append(0, np.flatnonzero(is_discontinuity))

        decode_ticks = np.cumsum(steps)
        presentation_ticks = decode_ticks + _compute_presentation_delays(records["pts"][indices], self._dts)
        start_ticks = np.minimum.reduceat(presentation_ticks, self._segment_starts)
        end_ticks = np.maximum.reduceat(presentation_ticks, self._segment_starts) + round(median_step)
        gaps = start_ticks[1:] - end_ticks[:-1]
        corrections = np.where((is_backward | (steps > _MAX_GAP_TICKS))[is_discontinuity] | (gaps < 0), -gaps, 0)
        segment_shifts = np.append(0, np.cumsum(corrections))
        picture_shifts = segment_shifts[np.cumsum(is_discontinuity)]
        self._decode_times: NDArray[np.float64] = (decode_ticks + picture_shifts) / TICKS_PER_SECOND

        times, follows_gap = np.full(len(records), np.nan), np.zeros(len(records), np.bool_)
        times[indices] = (presentation_ticks + picture_shifts) / TICKS_PER_SECOND
        index_steps = np.diff(indices, prepend=indices[0])
        follows_loss = np.append(False, flags[:-1] & LOSS_AFTER != 0) & (steps > (index_steps + 0.6) * median_step)
        follows_gap[indices] = is_discontinuity | follows_loss
        discontinuities = ((end_ticks + segment_shifts)[:-1] / TICKS_PER_SECOND).tolist()
        self.timing = PictureTiming(times, follows_gap, discontinuities, median_step / TICKS_PER_SECOND)

    def get_arrival_times(self, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the decode time of the last picture that starts before each of the file `offsets`."""
        return self._decode_times.take(np.maximum(self._offsets.searchsorted(offsets) - 1, 0))

    def map_timestamps(self, offsets: NDArray[np.int64], timestamps: Timestamps) -> NDArray[np.float64]:
        """Map the `timestamps` of another stream's packets, located at `offsets`, onto the timeline.

        A timestamp that is -1, or out of range of the adjacent pictures, falls back to the packet's arrival time.
        """
        last_index = len(self._offsets) - 1
        following = np.minimum(self._offsets.searchsorted(offsets), last_index)
        preceding = np.maximum(following - 1, 0)
        # Streams are multiplexed with skew, so a packet near a discontinuity may use the adjacent segment's time base.
        segments = self._segment_starts.searchsorted(preceding, side="right") - 1
        previous_segment_end = self._segment_starts[segments] - 1
        next_segment_start = np.append(self._segment_starts[1:], last_index)[segments]
        neighbours = np.stack([preceding, following, np.maximum(previous_segment_end, 0), next_segment_start])
        neighbours = np.where(np.abs(neighbours - preceding) <= _MAX_NEIGHBOUR_DISTANCE, neighbours, preceding)
        skews = _unwrap_difference(timestamps - self._dts[neighbours]) / TICKS_PER_SECOND
        nearest = np.abs(skews).argmin(axis=0), np.arange(len(offsets))
        times = self._decode_times[neighbours[nearest]] + skews[nearest]

        # Captions may continue during a gap in the video, before its first picture or after its last.
        max_gap = _MAX_GAP_TICKS / TICKS_PER_SECOND
        min_times = np.where(
            offsets < self._offsets[0], -max_gap, self._decode_times[preceding] - _MAX_CAPTION_SKEW_SECONDS
        )
        max_times = self._decode_times[following] + np.where(
            offsets > self._offsets[-1], max_gap, _MAX_CAPTION_SKEW_SECONDS
        )
        in_range = (timestamps >= 0) & (min_times <= times) & (times <= max_times)
        return np.maximum.accumulate(np.where(in_range, times, self.get_arrival_times(offsets)))


def _compute_presentation_delays(pts: Timestamps, dts: Timestamps) -> Timestamps:
    return np.clip(_unwrap_difference(pts - dts), -_MAX_PRESENTATION_DELAY_TICKS, _MAX_PRESENTATION_DELAY_TICKS)


def _find_valid_timestamps(pts: Timestamps, dts: Timestamps) -> NDArray[np.bool_]:
    """Return a validity mask. An outlier between two consistent neighbours is a bit error, not a discontinuity."""
    is_jump = np.abs(_unwrap_difference(np.diff(dts))) > _MAX_REORDER_TICKS
    neighbour_steps = _unwrap_difference(dts[2:] - dts[:-2])
    is_valid = np.abs(_compute_presentation_delays(pts, dts)) < _MAX_PRESENTATION_DELAY_TICKS
    is_valid[1:-1] &= ~(is_jump[:-1] & is_jump[1:] & (np.abs(neighbour_steps) <= _MAX_REORDER_TICKS))
    return is_valid if is_valid.any() else ~is_valid
