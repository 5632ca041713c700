"""Locates programme boundaries on a recording's timeline.

The EIT says which programmes were on air, but only to within seconds when. The caption management data changes at the
exact time, but also around commercials. So a management change refines an EIT boundary and does not create one, unless
the recording has no EIT.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from rensou.schemas.captions import CaptionStream, Screen
from rensou.schemas.programme import Programme

MAX_EIT_LAG = 10.0  # seconds between a programme's start and the EIT update that announces it
MAX_SCHEDULE_ERROR = 60.0  # seconds; a scheduled start further from the EIT update is nominal

_MAX_VIDEO_LATENCY = 3.0  # seconds between the broadcast's wall clock and its pictures
_MIN_PROGRAMME_SECONDS = 1.0
_SPOT_SECONDS = 15.0  # the length of a commercial is a multiple of this
_SPOT_TOLERANCE = 1.0  # seconds; management data is sent about once a second
_MAX_COMMERCIAL_SECONDS = 300.0


def list_management_changes(streams: Iterable[CaptionStream]) -> list[float]:
    """Return the times at which the management data of the first non-empty ARIB stream in `streams` changes."""
    stream = next((stream for stream in streams if stream.format.startswith("arib") and stream.packets), None)
    if stream is None:
        return []
    # Imported lazily: other standards do not need the ARIB character tables.
    from rensou.transforms.captions.arib.groups import find_set_changes

    return find_set_changes(stream.packets)


def find_nearest_time(times: Iterable[float], target: float, earliest: float, latest: float) -> float | None:
    """Return the element of `times` in [`earliest`, `latest`] that is nearest to `target`."""
    return min(
        (time for time in times if earliest <= time <= latest), key=lambda time: abs(time - target), default=None
    )


def locate_boundary(update_time: float, scheduled_time: float | None, management_changes: Sequence[float]) -> float:
    """Return the start of a programme that became the EIT's present event at `update_time`."""
    if scheduled_time is None or abs(scheduled_time - update_time) > MAX_SCHEDULE_ERROR:
        estimate, earliest, latest = update_time, update_time - MAX_EIT_LAG, update_time + MAX_EIT_LAG
    else:
        estimate = scheduled_time if abs(scheduled_time - update_time) <= MAX_EIT_LAG else update_time
        earliest = min(update_time, scheduled_time) - _MAX_VIDEO_LATENCY
        latest = max(update_time, scheduled_time) + _MAX_VIDEO_LATENCY
    change_time = find_nearest_time(management_changes, estimate, earliest, latest)
    return estimate if change_time is None else change_time


def partition_timeline(programmes: Iterable[Programme], duration: float) -> tuple[Programme, ...]:
    """Extend each of `programmes` from its `start` to the next one's, so that they cover [0, `duration`].

    A programme that would be shorter than _MIN_PROGRAMME_SECONDS is omitted, unless all are.
    """
    ordered = sorted(programmes, key=lambda programme: programme.start)
    ends = [*(programme.start for programme in ordered[1:]), duration]
    kept = [
        programme
        for programme, end in zip(ordered, ends, strict=True)
        if min(end, duration) - max(programme.start, 0) >= _MIN_PROGRAMME_SECONDS
    ] or ordered[-1:]
    boundaries = [0.0, *(round(programme.start, 6) for programme in kept[1:]), duration]
    return tuple(
        replace(programme, start=start, end=end)
        for programme, (start, end) in zip(kept, pairwise(boundaries), strict=True)
    )


def select_longest_programme(programmes: Sequence[Programme]) -> Programme:
    return max(programmes, key=lambda programme: (programme.end or 0) - programme.start)


def split_at_management_changes(
    programme: Programme, changes: Sequence[float], screens: Sequence[Screen], duration: float
) -> tuple[Programme, ...]:
    """Split an untitled `programme` at the `changes` that do not delimit a commercial. Return () if there are none."""
    screen_starts = [screen.start for screen in screens]

    def is_commercial(start: float, end: float) -> bool:
        has_captions = bisect_left(screen_starts, start) < bisect_left(screen_starts, end)
        spot_count = max(round((end - start) / _SPOT_SECONDS), 1)
        has_spot_length = abs(end - start - spot_count * _SPOT_SECONDS) <= _SPOT_TOLERANCE
        return end - start <= _MAX_COMMERCIAL_SECONDS and (has_spot_length or not has_captions)

    commercial_edges = {time for interval in pairwise(changes) if is_commercial(*interval) for time in interval}
    later_programmes = [
        replace(programme, start=time, broadcast_at=None) for time in changes if time not in commercial_edges
    ]
    programmes = partition_timeline([programme, *later_programmes], duration)
    return programmes if len(programmes) > 1 else ()
