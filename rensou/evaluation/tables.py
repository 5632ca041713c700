"""Result tables as Markdown, CSV and LaTeX. Each format escapes text, so that it is never interpreted as markup."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rensou.evaluation.significance import MetricValue
from rensou.storage.io.atomic import atomic_write
from rensou.storage.io.tabular import escape_formula

Cell = str | int | float | MetricValue | None

_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)|(?<=www)\.")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # each would be an argument of a preceding \\ or rule
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True)
class Column:
    heading: str
    decimals: int | None = None  # None for a text column


@dataclass(frozen=True)
class ResultTable:
    """A `MetricValue` cell is shown with its interval, but without its p-value, which needs its own column."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def format_cells(self) -> list[list[str]]:
        """Return the heading row and the data rows as plain text."""
        rows = [
            [format_cell(cell, column.decimals) for cell, column in zip(row, self.columns, strict=True)]
            for row in self.rows
        ]
        return [[column.heading for column in self.columns], *rows]


def format_cell(cell: Cell, decimals: int | None) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        return cell
    number_format = f"z,.{decimals or 0}f"
    if isinstance(cell, MetricValue):
        interval = "" if cell.low is None else f" [{cell.low:{number_format}}, {cell.high:{number_format}}]"
        return f"{cell.value:{number_format}}{interval}"
    resolution = 10.0 ** -(decimals or 0)  # a small p-value must not be shown as 0
    return f"<{resolution:{number_format}}" if 0 < cell < resolution / 2 else f"{cell:{number_format}}"


def format_markdown(table: ResultTable) -> str:
    def escape_text(text: str) -> str:
        return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))

    def format_row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    heading_row, *rows = table.format_cells()
    text = f"**{escape_text(table.title)}**\n\n{format_row([escape_text(heading) for heading in heading_row])}"
    text += format_row(["---" if column.decimals is None else "---:" for column in table.columns])
    for row, cells in zip(rows, table.rows, strict=True):
        text += format_row(
            [escape_text(text) if isinstance(cell, str) else text for text, cell in zip(row, cells, strict=True)]
        )
    return text + (f"\n{escape_text(table.note)}\n" if table.note else "")


def format_latex(table: ResultTable) -> str:
    """Return a `table` environment, which requires the booktabs package."""

    def escape_text(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX_ESCAPES)

    def format_number(text: str) -> str:
        return re.sub(r"[-<](?=\d)", r"$\g<0>$", text)

    heading_row, *rows = table.format_cells()
    body = [
        " & ".join(
            escape_text(text) if isinstance(cell, str) else format_number(text)
            for text, cell in zip(row, cells, strict=True)
        )
        for row, cells in zip(rows, table.rows, strict=True)
    ]
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        f"\\caption{{{escape_text(f'{table.title}. {table.note}')}}}",
        f"\\begin{{tabular}}{{{''.join('l' if column.decimals is None else 'r' for column in table.columns)}}}",
        r"\toprule",
        " & ".join(map(escape_text, heading_row)) + r" \\",
        r"\midrule",
        *(rf"{row} \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def format_csv(table: ResultTable) -> str:
    """Numbers are not rounded. A column with `MetricValue` cells becomes three: value, low and high."""
    has_interval = [
        any(isinstance(row[index], MetricValue) for row in table.rows) for index in range(len(table.columns))
    ]

    def expand_cell(cell: Cell, is_expanded: bool) -> list[str | float | None]:
        if isinstance(cell, MetricValue):
            return [cell.value, cell.low, cell.high]
        return [escape_formula(cell) if isinstance(cell, str) else cell, *[None, None] * is_expanded]

    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(
        escape_formula(column.heading + suffix)
        for column, is_expanded in zip(table.columns, has_interval, strict=True)
        for suffix in (("", " low", " high") if is_expanded else ("",))
    )
    for row in table.rows:
        writer.writerow(value for cells in map(expand_cell, row, has_interval) for value in cells)
    return output.getvalue()


def write_table(table: ResultTable, output_directory: Path, name: str) -> list[Path]:
    """Write NAME.md, NAME.csv and NAME.tex, and return their paths. The CSV has a byte order mark, for Excel."""
    contents = {
        "md": format_markdown(table).encode(),
        "csv": format_csv(table).encode("utf-8-sig"),
        "tex": format_latex(table).encode(),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = [output_directory / f"{name}.{suffix}" for suffix in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        with atomic_write(path) as temp_path:
            temp_path.write_bytes(content)
    return paths
