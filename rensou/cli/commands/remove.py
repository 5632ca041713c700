"""rensou remove"""

from typing import Annotated

import typer

from rensou.cli.console import sanitise_text
from rensou.cli.options import DatasetPath


def remove(
    dataset: DatasetPath,
    recordings: Annotated[list[str], typer.Argument(metavar="RECORDING...", help="Ids, paths or file names.")],
) -> None:
    """Remove recordings from a dataset, and exclude them from later builds.

    Their rebroadcasts are excluded too. The video files are not modified.
    `rensou build --restore` adds them again.
    """
    from rensou.storage.dataset.layout import DatasetLayout
    from rensou.storage.dataset.writing import remove_recordings

    for entry in remove_recordings(DatasetLayout.from_path(dataset), recordings):
        suffix = f" (a rebroadcast of {entry.duplicate_of})" if entry.duplicate_of else ""
        print(sanitise_text(f"Removed {entry.recording_id} {entry.source.path}{suffix}"))
