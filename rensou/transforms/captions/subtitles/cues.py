"""Shared by the subtitle parsers: input size limits, and a builder for the rows of a cue."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.errors import InputError

MAX_FILE_BYTES = 64 * 2**20  # an ASS file with embedded fonts can be tens of megabytes
MAX_CUES = 200_000  # 24 hours of rolling captions are about 90,000 cues
MAX_LINES = 2_000_000  # per WebVTT or SubRip file
MAX_CUE_CHARACTERS = 5_000  # excluding markup; a full screen has a few hundred
MAX_CUE_MARKUP = 200_000  # characters, including tags and ASS drawing commands
DEFAULT_CUE_SECONDS = 5.0  # for a cue that has no end time


class TimedText(NamedTuple):
    """A cue whose markup is not yet parsed."""

    start: float
    end: float
    text: str


def check_cue_count(count: int) -> None:
    if count > MAX_CUES:
        raise InputError(
            f"The subtitles have {count:,} cues, above the limit of {MAX_CUES:,}; split them by programme."
        )


def check_cue_length(length: int, limit: int) -> None:
    if length > limit:
        raise InputError(
            f"A subtitle cue has {length:,} characters, above the limit of {limit:,}; "
            "check the file for missing line breaks or timings."
        )


def shift_screens(screens: list[Screen], seconds: float) -> list[Screen]:
    if not seconds:
        return screens
    return [Screen(round(screen.start + seconds, 6), round(screen.end + seconds, 6), screen.rows) for screen in screens]


def remove_segment_copies(segments: Iterable[list[Screen]]) -> Iterator[Screen]:
    """Yield the screens of a stream's `segments`. A cue that spans several segments is repeated in each of them."""
    earlier_cues: set[tuple[float, float, str]] = set()
    for screens in segments:
        keys = [(round(screen.start, 3), round(screen.end, 3), screen.text) for screen in screens]
        yield from (screen for screen, key in zip(screens, keys, strict=True) if key not in earlier_cues)
        earlier_cues.update(keys)


class RowBuilder:
    """Accumulates styled text into rows. A row has one voice, so a change of `voice` starts a new row."""

    def __init__(self) -> None:
        self._rows: list[CaptionRow] = []
        self._runs: list[TextRun] = []
        self._voice: str | None = None

    def add_text(self, text: str, colour: str, voice: str | None) -> None:
        for line_index, line in enumerate(text.split("\n")):
            if line_index or (voice != self._voice and line.strip()):
                self._flush_row()
                self._voice = voice
            if line:
                self._runs.append(TextRun(line, colour))

    def build_rows(self) -> tuple[CaptionRow, ...]:
        self._flush_row()
        check_cue_length(sum(len(row.text) for row in self._rows), MAX_CUE_CHARACTERS)
        return tuple(self._rows)

    def _flush_row(self) -> None:
        groups = groupby(self._runs, lambda run: run.colour)
        runs = [TextRun("".join(run.text for run in group), colour) for colour, group in groups]
        non_blank_indices = [index for index, run in enumerate(runs) if run.text.strip()]
        if non_blank_indices:
            runs = runs[non_blank_indices[0] : non_blank_indices[-1] + 1]
            runs[0] = TextRun(runs[0].text.lstrip(), runs[0].colour)
            runs[-1] = TextRun(runs[-1].text.rstrip(), runs[-1].colour)
            self._rows.append(CaptionRow(tuple(runs), voice=self._voice))
        self._runs = []
