"""rensou verify"""

import typer

from rensou.cli.console import sanitise_text
from rensou.cli.options import DatasetPath
from rensou.cli.progress import ProgressDisplay


def verify(dataset: DatasetPath) -> None:
    """Check a dataset's checksums, columns and references.

    The next build rebuilds the recordings that are reported.
    """
    from rensou.storage.dataset.layout import DatasetLayout
    from rensou.storage.dataset.verify import verify_dataset

    layout = DatasetLayout.from_path(dataset)
    with ProgressDisplay() as display:
        problems = verify_dataset(
            layout,
            lambda completed, total: display.report_progress("Checking", completed, total, f"{completed}/{total}"),
        )
    for problem in problems:
        print(sanitise_text(f"{problem.path} {problem.description}: {problem.hint}."))
    if problems:
        raise typer.Exit(1)
    print(sanitise_text(f"{layout.root} is valid."))
