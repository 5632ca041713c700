"""Builds a recording's dialogue from its caption screens: on the video timeline, one programme at a time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from rensou.schemas.captions import Dialogue, Screen
from rensou.schemas.recording import DelayInterval, RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.turns import build_dialogue

# Seconds by which the delay of a live caption may differ from its neighbour's. A larger step starts another stretch.
_MAX_DELAY_JITTER = 4.0
_MAX_DELAY_ERROR = 2.0  # seconds by which a corrected screen may precede the start of its programme
_MIN_SCREEN_STEP = 0.01  # seconds; keeps corrected screens distinct and in order


class _CorrectedScreen(NamedTuple):
    screen: Screen
    delay: float


def build_recording_dialogue(
    screens: Sequence[Screen], metadata: RecordingMetadata, settings: DatasetSettings
) -> Dialogue:
    """Correct `screens` for the caption delays in `metadata`, and build the turns and pairs of each programme."""
    boundaries = [programme.start for programme in metadata.programmes[1:]]
    breaks = sorted({*metadata.breaks, *metadata.management_changes, *boundaries})
    dialogue = Dialogue([], [], Counter())
    programme_screens: list[list[_CorrectedScreen]] = [[] for _ in range(len(boundaries) + 1)]
    for corrected in _correct_screens(screens, metadata):
        if corrected.screen.end > 0 and corrected.screen.start < metadata.duration:
            tolerance = min(max(corrected.delay, 0), _MAX_DELAY_ERROR)
            programme_screens[bisect_right(boundaries, corrected.screen.start + tolerance)].append(corrected)
        else:
            dialogue.dropped["outside_the_video"] += 1
    for programme, (start, end) in enumerate(pairwise([0.0, *boundaries, metadata.duration])):
        corrected_screens = sorted(programme_screens[programme], key=lambda corrected: corrected.screen.start)
        clipped_screens = [_clip_screen(screen, start, end) for screen, _ in corrected_screens]
        part = build_dialogue(clipped_screens, breaks, settings)
        offset, screen_starts = len(dialogue.turns), [screen.start for screen in clipped_screens]
        for turn in part.turns:
            delay = corrected_screens[max(bisect_right(screen_starts, turn.start) - 1, 0)].delay
            dialogue.turns.append(
                replace(turn, programme=programme, caption_delay=delay) if programme or delay else turn
            )
        dialogue.pairs += (
            replace(pair, utterance=pair.utterance + offset, response=pair.response + offset) if offset else pair
            for pair in part.pairs
        )
        dialogue.dropped += part.dropped
    return dialogue


def _correct_screens(screens: Sequence[Screen], metadata: RecordingMetadata) -> Iterator[_CorrectedScreen]:
    """Subtract its delay from each screen. Within a stretch, screens keep their order and stay contiguous."""
    has_intervals = metadata.caption_delays and metadata.caption_delay_status != "given"
    intervals = metadata.caption_delays if has_intervals else (DelayInterval(0.0, metadata.caption_delay),)
    if len(intervals) == 1 and not intervals[0].delay:
        yield from (_CorrectedScreen(screen, 0.0) for screen in screens)
        return
    change_times = [interval.start for interval in intervals[1:]]
    previous_start = corrected_start = float("-inf")
    for screen in sorted(screens, key=lambda screen: screen.start):
        delay, end_delay = (intervals[bisect_right(change_times, time)].delay for time in (screen.start, screen.end))
        if screen.start > previous_start:
            earliest_start = corrected_start + min(_MIN_SCREEN_STEP, screen.start - previous_start)
            previous_start, corrected_start = screen.start, screen.start - delay
            if 0 < earliest_start - corrected_start <= _MAX_DELAY_JITTER:
                corrected_start = earliest_start
        end = screen.end - (end_delay if abs(end_delay - delay) <= _MAX_DELAY_JITTER else delay)
        yield _CorrectedScreen(Screen(corrected_start, max(end, corrected_start), screen.rows), delay)


def _clip_screen(screen: Screen, start: float, end: float) -> Screen:
    if start <= screen.start and screen.end <= end:
        return screen
    return Screen(max(screen.start, start), max(min(screen.end, end), start), screen.rows)
