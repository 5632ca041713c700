"""rensou info"""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from rensou.cli.console import print_fields, print_json, sanitise_text
from rensou.cli.flags import substitute_flags
from rensou.cli.formatting import format_counts, format_duration, format_totals
from rensou.cli.options import DatasetPath, JsonFlag
from rensou.schemas.settings import format_setting

if TYPE_CHECKING:
    from rensou.storage.dataset.catalogue import SkippedInput
    from rensou.storage.dataset.reader import Dataset


def info(
    dataset: DatasetPath,
    recordings: Annotated[bool, typer.Option("--recordings", help="List every recording and unused file.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Summarise a dataset."""
    from rensou.storage.dataset.reader import Dataset
    from rensou.storage.dataset.rows import build_recording_row
    from rensou.storage.dataset.totals import compute_totals

    snapshot = Dataset(dataset)
    entries, settings, policy = list(snapshot.entries.values()), snapshot.settings, snapshot.description.split_policy
    totals = compute_totals(entries)
    skip_counts = Counter[str](skipped.reason for skipped in snapshot.skipped_inputs)
    skip_counts += Counter(removed=len(snapshot.removed_paths))
    if as_json:
        summary = {"format_version": snapshot.format_version, "dataset_version": snapshot.version, "settings": settings}
        summary |= {"split_policy": policy, **vars(totals), "unused": skip_counts}
        summary |= {"derived_tables": snapshot.derived_tables, "export": snapshot.description.export}
        if recordings:
            rows = [{**build_recording_row(entry), "damage": entry.metadata.damage} for entry in entries]
            skipped_inputs = [replace(skipped, cause=_format_cause(skipped)) for skipped in snapshot.skipped_inputs]
            summary |= {"recording_rows": rows, "unused_files": skipped_inputs}
        print_json(summary)
        return
    rebroadcasts = f", and {totals.rebroadcasts:,} rebroadcast" if totals.rebroadcasts else ""
    print_fields(
        [
            ("Dataset", snapshot.layout.root),
            ("Version", f"{snapshot.version}, in format {snapshot.format_version}"),
            ("Recordings", f"{totals.recordings:,}{rebroadcasts}"),
            *format_totals(totals),
            ("Split", f"by {policy.by}, {':'.join(f'{weight:g}' for weight in policy.ratio)}"),
            ("Derived", ", ".join(snapshot.derived_tables)),
            ("Unused", format_counts(skip_counts)),
            ("Settings", ", ".join(f"{name} {format_setting(value)}" for name, value in vars(settings).items())),
        ]
    )
    if recordings:
        _print_recordings(snapshot)


def _print_recordings(snapshot: "Dataset") -> None:
    print()
    for entry in sorted(snapshot.entries.values(), key=lambda entry: entry.source.path):
        content = "rebroadcast" if entry.duplicate_of else f"{entry.get_row_count('pairs'):,} pairs"
        columns = (
            f"{entry.split:<5}  {format_duration(entry.metadata.duration)}  {content:>11}  {entry.genre or '-':<11}"
        )
        print(sanitise_text(f"{entry.recording_id}  {columns}  {entry.source.path}"))
    for skipped in snapshot.skipped_inputs:
        print(sanitise_text(f"{skipped.reason.replace('_', ' '):<16}  {skipped.source.path}: {_format_cause(skipped)}"))
    for path in snapshot.removed_paths:
        print(sanitise_text(f"{'removed':<16}  {path}"))


def _format_cause(skipped: "SkippedInput") -> str:
    """The stored cause is a build's error message, so its parameters are the options of `rensou build`."""
    return substitute_flags(skipped.cause, "build")
