"""rensou report"""

from pathlib import Path
from typing import Annotated

import typer

from rensou.cli.console import sanitise_text
from rensou.cli.flags import substitute_flags
from rensou.cli.options import DatasetPath, validate_output_path

_MAX_SAMPLE_SIZE = 10_000  # about 250 MB, which is close to a browser's maximum string length


def report(
    dataset: DatasetPath,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", dir_okay=False, help="[default: DATASET/report.html]")
    ] = None,
    pairs: Annotated[
        int | None,
        typer.Option(min=0, max=_MAX_SAMPLE_SIZE, help="The number of pairs to show. [default: 300, within 10 MB]"),
    ] = None,
) -> None:
    """Write an HTML report on a dataset: totals, charts, each recording's health and a sample of pairs."""
    from rensou import open_dataset
    from rensou.web.report import write_report

    validate_output_path(output, ".html", ".htm")
    path = write_report(open_dataset(dataset), output, pairs, lambda cause: substitute_flags(cause, "build"))
    print(sanitise_text(str(path)))
