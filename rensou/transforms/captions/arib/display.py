"""Converts character cells to timed screens: row grouping, reading order, ruby removal and incremental updates."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rensou.schemas.captions import UNKNOWN_GLYPH, CaptionRow, Screen, TextRun
from rensou.transforms.captions.arib.cursor import CaptionPlane, CharacterCell

Line = list[CharacterCell]

_POSITION_TOLERANCE = 2  # pixels; the bottom coordinate is 0-based or 1-based depending on the broadcaster
_MAX_APPEND_DELAY = 2.0  # seconds within which text appended to a row belongs to the same screen
_KANA_ONLY = re.compile(r"[ぁ-ヿｦ-ﾟ\s]*")
_SENTENCE_TERMINATORS = tuple("。｡！？!?.")


@dataclass(slots=True)
class _PendingScreen:
    start: float
    last_write_time: float
    lines: list[Line]
    plane: CaptionPlane


class CaptionDisplay:
    """Tracks the visible cells and appends completed screens to `screens`."""

    def __init__(self, duration: float, dropped: Counter[str]) -> None:
        self.screens: list[Screen] = []
        self._duration, self._dropped = duration, dropped
        self._visible_text: dict[tuple[float, float], str] = {}  # by (x, y)
        self._pending: _PendingScreen | None = None

    def add_cells(self, time: float, cells: list[CharacterCell], plane: CaptionPlane, has_ruby: bool) -> None:
        """Display `cells` at `time`. Text not already visible extends the pending screen or starts a new one."""
        lines = _group_into_lines(self._remove_ruby(cells) if has_ruby else cells)
        new_lines = [suffix for line in lines if _join_text(suffix := self._strip_visible_prefix(line)).strip()]
        self._visible_text.update(((cell.x, cell.y), cell.text) for line in lines for cell in line)
        if not new_lines:
            return
        if self._pending and _is_continuation(self._pending, time, new_lines[0][0]):
            self._pending.lines[-1] += new_lines[0]
            self._pending.lines += new_lines[1:]
            self._pending.last_write_time = time
        else:
            self._flush_screen(time)
            self._pending = _PendingScreen(time, time, new_lines, plane)

    def clear_screen(self, time: float) -> None:
        self._flush_screen(time)
        self._visible_text.clear()

    def _flush_screen(self, end_time: float) -> None:
        pending, self._pending = self._pending, None
        if pending is None:
            return
        if pending.start >= self._duration or end_time < 0:
            self._dropped["outside_recording"] += 1
            return
        start = max(pending.start, self.screens[-1].start if self.screens else 0.0)
        rows = tuple(_build_row(line, pending.plane) for line in pending.lines)
        self.screens.append(Screen(start, max(start, min(end_time, self._duration)), rows))
        if unknown_count := sum(row.text.count(UNKNOWN_GLYPH) for row in rows):
            self._dropped["unknown_glyph"] += unknown_count

    def _remove_ruby(self, cells: list[CharacterCell]) -> list[CharacterCell]:
        small_cells = [cell for cell in cells if cell.is_small]
        base_cells = [cell for cell in cells if not cell.is_small]
        if not (self._visible_text or _join_text(base_cells).strip() or _KANA_ONLY.fullmatch(_join_text(small_cells))):
            return cells  # small text without base text is not ruby
        if ruby_count := sum(bool(_join_text(line).strip()) for line in _split_at_gaps(small_cells)):
            self._dropped["ruby"] += ruby_count
        return base_cells

    def _strip_visible_prefix(self, line: Line) -> Line:
        """Return `line` without the prefix that redraws visible text, or all of it if it overwrites other text."""
        for index, cell in enumerate(line):
            visible_text = self._visible_text.get((cell.x, cell.y))
            if visible_text != cell.text:
                return line if visible_text and visible_text.strip() else line[index:]
        return []


def _join_text(cells: Iterable[CharacterCell]) -> str:
    return "".join(cell.text for cell in cells)


def _measure_gap(previous: CharacterCell, cell: CharacterCell) -> float | None:
    """Return the gap in pixels, or None unless `cell` follows `previous` in the same row."""
    gap = cell.x - previous.x - previous.width
    return gap if abs(cell.y - previous.y) <= _POSITION_TOLERANCE and gap > -previous.width / 2 else None


def _is_continuation(pending: _PendingScreen, time: float, cell: CharacterCell) -> bool:
    last_cell = pending.lines[-1][-1]
    gap = _measure_gap(last_cell, cell)
    is_adjacent = gap is not None and gap <= _POSITION_TOLERANCE
    is_same_sentence = last_cell.colour == cell.colour and not last_cell.text.endswith(_SENTENCE_TERMINATORS)
    return is_adjacent and is_same_sentence and time - pending.last_write_time <= _MAX_APPEND_DELAY


def _split_at_gaps(cells: Iterable[CharacterCell]) -> list[Line]:
    """Split `cells` into lines of consecutive cells in one row. A gap of up to one cell becomes a space."""
    lines: list[Line] = []
    for cell in cells:
        previous = lines[-1][-1] if lines else cell
        gap = _measure_gap(previous, cell)
        if gap is None or gap > max(previous.width, cell.width, previous.height * 2 / 3) + _POSITION_TOLERANCE:
            lines.append([])
        elif gap >= previous.height / 4 and previous.text.strip() and cell.text.strip():
            lines[-1].append(previous._replace(text=" ", x=previous.x + previous.width, width=gap))
        lines[-1].append(cell)
    return lines


def _group_into_lines(cells: list[CharacterCell]) -> list[Line]:
    """Return lines in reading order: top to bottom, and block by block where blocks are side by side."""
    cell_by_position = {(cell.y, cell.x): cell for cell in cells}  # the last write wins
    sorted_cells = (cell_by_position[position] for position in sorted(cell_by_position))
    lines = [line for line in _split_at_gaps(sorted_cells) if _join_text(line).strip()]
    if len({line[0].y for line in lines}) == len(lines):
        return lines
    blocks: list[list[Line]] = []
    for line in lines:
        blocks_above = [block for block in blocks if _is_directly_above(block[-1], line)]
        if len(blocks_above) == 1:
            blocks_above[0].append(line)
        else:
            blocks.append([line])
    return [line for block in blocks for line in block]


def _is_directly_above(upper: Line, lower: Line) -> bool:
    overlaps = lower[0].x < upper[-1].x + upper[-1].width and upper[0].x < lower[-1].x + lower[-1].width
    return overlaps and _POSITION_TOLERANCE < lower[0].y - upper[0].y < 2 * lower[0].height


def _build_row(line: Line, plane: CaptionPlane) -> CaptionRow:
    non_blank_indices = [index for index, cell in enumerate(line) if cell.text.strip()]
    line = line[non_blank_indices[0] : non_blank_indices[-1] + 1]
    runs = tuple(
        TextRun(_join_text(cells), colour) for colour, cells in itertools.groupby(line, lambda cell: cell.colour)
    )
    left, right, bottom = line[0].x, line[-1].x + line[-1].width, line[0].y
    if plane.is_vertical:
        left, right, bottom = plane.width - bottom, plane.width - bottom + line[0].height, right
    return CaptionRow(
        runs,
        _normalise_coordinate(left, plane.width),
        _normalise_coordinate(right, plane.width),
        _normalise_coordinate(bottom, plane.height),
    )


def _normalise_coordinate(coordinate: float, extent: int) -> float:
    return min(max(coordinate / extent, 0.0), 1.0)
