"""Serialises screens as WebVTT. Parsing the output gives the same turns."""

import html
import re
from collections.abc import Iterable, Sequence

from rensou.schemas.captions import WHITE, CaptionRow, Screen, TextRun

# Row positions distinguish speakers, but WebVTT cannot position the rows of a cue separately, so a NOTE stores them.
POSITIONS_NOTE = "rows (left,right,bottom):"

_BUILT_IN_CLASSES = {name: name for name in ("red", "yellow", "blue", "magenta", "cyan")} | {"green": "lime"}


def format_webvtt(screens: Iterable[Screen]) -> str:
    cues = [(screen, rows) for screen in screens if (rows := [row for row in screen.rows if row.text.strip()])]
    colours = {run.colour for _, rows in cues for row in rows for run in row.runs}
    rules = [
        f"::cue(.{_get_class_name(name)}) {{ color: {name}; }}"
        for name in sorted(colours - {WHITE, *_BUILT_IN_CLASSES})
    ]
    blocks = ["WEBVTT", *(["\n".join(["STYLE", *rules])] if rules else [])]
    for screen, rows in cues:
        if len(rows) > 1 and all(row.left is not None and row.bottom is not None for row in rows):
            blocks.append(_format_positions_note(rows))
        start = max(round(screen.start * 1000), 0)
        end = max(round(screen.end * 1000), start + 1)
        blocks.append("\n".join([f"{_format_timestamp(start)} --> {_format_timestamp(end)}", *map(_format_row, rows)]))
    return "\n\n".join(blocks) + "\n"


def _format_positions_note(rows: Sequence[CaptionRow]) -> str:
    positions = (
        ",".join("" if value is None else f"{value:.4f}" for value in (row.left, row.right, row.bottom)) for row in rows
    )
    return " ".join(["NOTE", POSITIONS_NOTE, *positions])


def _format_timestamp(milliseconds: int) -> str:
    seconds, milliseconds = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{milliseconds:03}"


def _format_row(row: CaptionRow) -> str:
    text = "".join(map(_format_run, row.runs))
    return f"<v {_escape_text(row.voice)}>{text}</v>" if row.voice else text


def _format_run(run: TextRun) -> str:
    return (
        _escape_text(run.text)
        if run.colour == WHITE
        else f"<c.{_get_class_name(run.colour)}>{_escape_text(run.text)}</c>"
    )


def _get_class_name(colour: str) -> str:
    return _BUILT_IN_CLASSES.get(colour) or "color" + colour.removeprefix("#")


def _escape_text(text: str) -> str:
    # Escape backslashes: the cue parser strips the ASS override tags that occur in SubRip text.
    return re.sub(r"[\r\n]", " ", html.escape(text, quote=False)).replace("\\", "&#92;")
