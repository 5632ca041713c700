"""Shared by CEA-608 and teletext: converts a character grid to rows, and clips open-ended screens to the recording."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rensou.schemas.captions import WHITE, CaptionRow, CaptionTrack, Screen, TextRun

GridPosition = tuple[int, int]  # 1-based row, 0-based column

_MARGIN = 0.1  # both grids span the safe area of the frame
_BLANK_CELL = TextRun(" ", WHITE)
_TEXT_SPAN = re.compile(r"[^ ]+(?: {1,3}[^ ]+)*")  # a gap of 4 or more cells separates two speakers


def convert_grid_to_rows(
    cells: Mapping[GridPosition, TextRun], row_count: int, column_count: int
) -> tuple[CaptionRow, ...]:
    """Return the rows of `cells`, top to bottom. Each cell contains one character."""
    rows = []
    for row_number, positions in itertools.groupby(sorted(cells), lambda position: position[0]):
        line = [cells.get((row_number, column), _BLANK_CELL) for column in range(max(positions)[1] + 1)]
        for match in _TEXT_SPAN.finditer("".join(cell.text[0] for cell in line)):
            start, end = match.span()
            left, right = _normalise_coordinate(start, column_count), _normalise_coordinate(end, column_count)
            bottom = _normalise_coordinate(row_number, row_count)
            rows.append(CaptionRow(_merge_cells(line[start:end]), left, right, bottom))
    return tuple(rows)


def _merge_cells(cells: Iterable[TextRun]) -> tuple[TextRun, ...]:
    """Merge `cells` into runs. A colour code occupies a cell, so spaces are collapsed and their colour is ignored."""
    runs: list[TextRun] = []
    for cell in cells:
        if not runs or (cell.text != " " and cell.colour != runs[-1].colour):
            runs.append(cell)
        elif cell.text != " " or not runs[-1].text.endswith(" "):
            runs[-1] = TextRun(runs[-1].text + cell.text, runs[-1].colour)
    return tuple(runs)


def _normalise_coordinate(index: int, cell_count: int) -> float:
    return min(_MARGIN + (1 - 2 * _MARGIN) * index / cell_count, 1.0)


def build_clipped_track(
    screens: list[Screen], duration: float, language: str | None, dropped: Counter[str]
) -> CaptionTrack:
    """Return a track of `screens` clipped to [0, `duration`]. Screens outside that range are counted in `dropped`."""
    clipped: list[Screen] = []
    for screen in screens:
        if screen.start >= duration or screen.end < 0:
            dropped["outside_recording"] += 1
        else:
            start = max(screen.start, clipped[-1].start if clipped else 0.0)
            clipped.append(replace(screen, start=start, end=max(start, min(screen.end, duration))))
    return CaptionTrack(clipped, language, dropped)
