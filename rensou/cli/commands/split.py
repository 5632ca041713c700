"""rensou split"""

from typing import Annotated, Literal

import typer

from rensou.cli.console import print_fields, print_json
from rensou.cli.formatting import format_counts
from rensou.cli.options import DatasetPath, JsonFlag
from rensou.schemas.errors import UsageError


def split(
    dataset: DatasetPath,
    by: Annotated[
        Literal["recording", "series", "date"],
        typer.Option(help="What stays within one split. By date, the latest broadcasts are held out."),
    ] = "recording",
    ratio: Annotated[str, typer.Option(metavar="TRAIN:DEV:TEST", help="The proportions of pairs.")] = "90:5:5",
    as_json: JsonFlag = False,
) -> None:
    """Reassign the train, dev and test splits, without touching features.

    Later builds assign new recordings by the same rule. Train again afterwards: earlier runs used the old splits.
    """
    from rensou.storage.dataset.layout import DatasetLayout
    from rensou.storage.dataset.reader import Dataset
    from rensou.storage.dataset.totals import compute_totals
    from rensou.storage.dataset.writing import reassign_splits

    try:
        train, dev, test = map(float, ratio.split(":"))
    except ValueError:
        raise UsageError(f"`ratio` must be three numbers, as in 90:5:5, got {ratio}.") from None
    changed_count = len(reassign_splits(DatasetLayout.from_path(dataset), by, (train, dev, test)))
    snapshot = Dataset(dataset)
    pair_counts = compute_totals(list(snapshot.entries.values())).pairs_by_split
    if as_json:
        print_json({"dataset_version": snapshot.version, "reassigned": changed_count, "pairs_by_split": pair_counts})
    else:
        reassigned = f"{changed_count:,} of {len(snapshot.entries):,} recordings"
        print_fields([("Reassigned", reassigned), ("Pairs", format_counts(pair_counts)), ("Version", snapshot.version)])
