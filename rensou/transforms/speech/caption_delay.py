"""Caption delay estimation: selects the audio windows to transcribe, and combines the delays of the programmes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median
from typing import Literal, Protocol

from rensou.schemas.captions import Screen
from rensou.schemas.recording import DelayInterval
from rensou.transforms.speech.anchors import Anchor, CaptionLine, LineMatcher, extract_speech_lines
from rensou.transforms.speech.delay_fitting import Stretch, assign_line_delays, find_stretches, has_uniform_delay
from rensou.transforms.speech.whisper import DEFAULT_MODEL, Samples, TimedToken, WhisperTranscriber, locate_model

# Maps (start, end) on the recording's timeline to audio samples. Missing audio may be filled with zeros.
AudioSource = Callable[[float, float], Samples]

WINDOW_SECONDS = 20.0

_WINDOWS_PER_PROBE, _MIN_PROBE_COUNT = 4, 6
_MAX_UNMATCHED_WINDOWS = 5  # stop if none of this many windows matches
_MAX_WINDOWS_WITH_ONE_MATCH = 3  # a short clip may have only one full window; otherwise two must match
_SILENCE_RMS = 10 ** (-60 / 20)  # -60 dBFS
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True, slots=True)
class CaptionDelay:
    seconds: float  # the median of the shifted lines; 0 unless `status` is "measured"
    status: Literal["measured", "in_time", "unconvincing", "no_audio"]
    intervals: tuple[DelayInterval, ...] = ()  # empty if `seconds` applies to every screen


class Transcriber(Protocol):
    def transcribe_with_timestamps(self, samples: Samples, language: str | None) -> list[TimedToken]: ...


def measure_delay(
    screens: Sequence[Screen],
    language: str | None,
    read_audio: AudioSource,
    on_progress: Callable[[], None] = lambda: None,
    transcriber: Transcriber | None = None,
    time_ranges: Sequence[tuple[float, float]] = ((-math.inf, math.inf),),
) -> CaptionDelay:
    """Estimate the delays of `screens` relative to the speech. Whisper is loaded at the first non-silent window.

    Each of `time_ranges` is the first and last screen start of a programme, which is measured on its own. Screens
    outside all of them are not shifted.
    """
    lines = extract_speech_lines(screens)
    reader = _WindowReader(read_audio, language, transcriber, on_progress)
    delays: dict[CaptionLine, float] = {}
    for first_start, last_start in time_ranges:
        programme_lines = [line for line in lines if first_start <= line.start <= last_start]
        if stretches := _measure_stretches(programme_lines, reader):
            delays.update(zip(programme_lines, assign_line_delays(programme_lines, stretches), strict=True))
    if not delays:
        return CaptionDelay(0.0, "no_audio" if reader.is_silent else "unconvincing")
    if not any(delays.values()):
        return CaptionDelay(0.0, "in_time")
    groups = groupby(lines, lambda line: delays.get(line, 0.0))
    intervals = tuple(DelayInterval(next(group).start, delay) for delay, group in groups)
    seconds = round(median(filter(None, delays.values())), 2)
    return CaptionDelay(seconds, "measured", intervals if len(intervals) > 1 else ())


class _WindowReader:
    def __init__(
        self,
        read_audio: AudioSource,
        language: str | None,
        transcriber: Transcriber | None,
        on_progress: Callable[[], None],
    ) -> None:
        self._read_audio, self._language = read_audio, language
        self._transcriber, self._on_progress = transcriber, on_progress
        self._window_count = self._silent_count = 0

    @property
    def is_silent(self) -> bool:
        return 0 < self._silent_count == self._window_count

    def transcribe_window(self, start: float) -> list[TimedToken] | None:
        """Return the transcript of the window at `start`, or None if it is silent."""
        samples = self._read_audio(start, start + WINDOW_SECONDS)
        self._on_progress()
        self._window_count += 1
        if not len(samples) or samples.std() < _SILENCE_RMS:
            self._silent_count += 1
            return None
        self._transcriber = self._transcriber or WhisperTranscriber(locate_model(DEFAULT_MODEL, self._on_progress))
        self._on_progress()
        return self._transcriber.transcribe_with_timestamps(samples, self._language)


def _measure_stretches(lines: Sequence[CaptionLine], reader: _WindowReader) -> list[Stretch]:
    """Transcribe evenly spaced probe windows of one programme and, if its delay is not uniform, all the others."""
    matcher, window_starts = LineMatcher(lines), _list_window_starts(lines)
    window_anchors: list[list[Anchor]] = []  # for each non-silent window

    def match_window(start: float) -> None:
        if (tokens := reader.transcribe_window(start)) is not None:
            window_anchors.append(matcher.find_anchors(tokens, start, start + WINDOW_SECONDS))

    def fit_stretches() -> list[Stretch]:
        return find_stretches([anchor for anchors in window_anchors for anchor in anchors])

    probe_starts = _select_probes(window_starts)
    for start in probe_starts:
        match_window(start)
        if len(window_anchors) == _MAX_UNMATCHED_WINDOWS and not any(window_anchors):
            return []
    if sum(map(bool, window_anchors)) < (2 if len(window_anchors) > _MAX_WINDOWS_WITH_ONE_MATCH else 1):
        return []
    stretches = fit_stretches()
    if has_uniform_delay(stretches):
        return stretches
    for start in sorted(set(window_starts) - set(probe_starts)):
        match_window(start)
    return fit_stretches()


def _list_window_starts(lines: Sequence[CaptionLine]) -> list[float]:
    """Return the windows in which a line starts, and those before them, in which a delayed line is spoken."""
    indices = {max(int(line.start // WINDOW_SECONDS) - offset, 0) for line in lines for offset in (0, 1)}
    return [index * WINDOW_SECONDS for index in sorted(indices)]


def _select_probes(window_starts: Sequence[float]) -> list[float]:
    """Return evenly spaced windows, ordered so that the first few are far apart."""
    count = min(max(len(window_starts) // _WINDOWS_PER_PROBE, _MIN_PROBE_COUNT), len(window_starts))
    order = sorted(range(count), key=lambda index: index * _GOLDEN_RATIO % 1)
    return [window_starts[int((index + 0.5) * len(window_starts) / count)] for index in order]
