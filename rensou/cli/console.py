"""Terminal output: messages go to stderr and results to stdout."""

import functools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rensou.cli.flags import substitute_flags

if TYPE_CHECKING:
    from rich.console import Console

_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@functools.cache
def get_stderr_console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def sanitise_text(text: str) -> str:
    """Replace control characters and surrogates, so that file names and titles cannot inject escape sequences."""
    return _UNPRINTABLE_PATTERN.sub("\ufffd", text)


def log_message(message: str, style: str | None = None) -> None:
    """Write `message` to stderr, with Python parameter names replaced by the running command's flags."""
    text = sanitise_text(substitute_flags(message))
    if sys.stderr.isatty():
        get_stderr_console().print(text, style=style, soft_wrap=True)
    else:
        print(text, file=sys.stderr, flush=True)


def print_fields(fields: Iterable[tuple[str, str]]) -> None:
    """Print one line per (label, value) pair, omitting empty values."""
    for label, value in fields:
        if value:
            print(f"{label:<12}{sanitise_text(value)}")


def print_table(rows: Sequence[Sequence[str]], *, align_right: bool = False, column_gap: int = 2) -> None:
    """Print `rows` in aligned columns, one line per row regardless of the terminal's width.

    `align_right` applies to every column except the first.
    """
    from rich.cells import cell_len

    rows = [[sanitise_text(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(column_index: int, cell: str) -> str:
        padding = " " * (widths[column_index] - cell_len(cell))
        return padding + cell if align_right and column_index else cell + padding

    for row in rows:
        print((" " * column_gap).join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip())


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())
