"""What a writer does before its first commit: lock the dataset, check the settings, and create or migrate it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rensou.schemas.errors import RensouError, UsageError, format_write_error
from rensou.schemas.settings import DatasetSettings, ExportRecord, format_setting
from rensou.schemas.tables import FORMAT_VERSION, TABLES
from rensou.storage.dataset.catalogue import read_catalogue
from rensou.storage.dataset.catalogue.records import INITIAL_COMMIT_ID, Transaction
from rensou.storage.dataset.description import DatasetDescription, find_description, read_description, write_description
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing.writer import get_store
from rensou.storage.io import files
from rensou.storage.io.locks import lock_directory


@contextlib.contextmanager
def lock_dataset(layout: DatasetLayout) -> Iterator[None]:
    """Hold the lock that excludes other commands, but not this command's workers. Converts OSError to RensouError."""
    try:
        with lock_directory(layout.lock_directory, layout.root):
            yield
    except OSError as error:
        raise RensouError(format_write_error(layout.root, error)) from error


def resolve_settings(
    layout: DatasetLayout, overrides: Mapping[str, Any] | None = None, reuse: Sequence[DatasetLayout] = ()
) -> DatasetSettings:
    """Return the settings of a build. Omitted values come from the dataset, or else from the first of `reuse`.

    Raises:
        UsageError: `layout` is neither empty nor a writable dataset, or the settings conflict with stored ones.
    """
    overrides, description = dict(overrides or {}), find_description(layout)
    reused_settings = {other: _read_unfrozen_description(other).settings for other in reuse}
    if description is None:
        _check_directory_is_empty(layout)
    else:
        check_not_frozen(layout, description)
    if description and _has_recordings(layout):
        settings = dataclasses.replace(description.settings, **overrides)
        if settings.caption_delay != description.settings.caption_delay and _accepts_caption_delay(layout, description):
            del overrides["caption_delay"]
        hint = f"omit that setting, or build a new dataset (with `reuse={layout.root}` if only text settings change)"
        _check_settings_match(layout, description.settings, settings, list(overrides), hint)
    else:
        settings = dataclasses.replace(next(iter(reused_settings.values()), DatasetSettings()), **overrides)
    names = ["fps", "weights", *(["thumbnails", "image_size"] if settings.thumbnails else [])]
    for other, stored in reused_settings.items():
        _check_settings_match(other, stored, settings, names, "its features are incompatible, so omit `reuse`")
    return settings


def prepare_dataset(layout: DatasetLayout, settings: DatasetSettings, export: ExportRecord | None = None) -> None:
    """Create, migrate or recover the dataset. `settings` and `export` are stored only if it has no recordings."""
    store = get_store(layout)
    with store.lock():
        catalogue, stored = store.catalogue, find_description(layout)
        description = dataclasses.replace(stored or DatasetDescription(0, settings), format_version=FORMAT_VERSION)
        transaction = Transaction()
        if not catalogue.recordings:
            description = dataclasses.replace(description, settings=settings, export=export)
            if stored and stored.settings != settings:  # the previous settings may have caused these failures
                transaction.skipped = dict.fromkeys(catalogue.skipped)
        write_description(layout, description)
        is_initial = catalogue.commit_id == INITIAL_COMMIT_ID
        if catalogue.get_format_version() < FORMAT_VERSION or (is_initial and catalogue.removed):
            from rensou.storage.dataset.writing.migration import stage_migration  # deferred: it imports the reader

            transaction.entries, transaction.tombstones = stage_migration(store), list(catalogue.removed.values())
        if is_initial:
            transaction.skipped = {**catalogue.skipped, **transaction.skipped}
            transaction.deleted_ids = sorted(catalogue.pending_ids - catalogue.recordings.keys())
        if is_initial or transaction.entries or transaction.skipped:
            store.commit_transaction(transaction)
            store.write_checkpoint(include_card=bool(catalogue.recordings))


def check_not_frozen(layout: DatasetLayout, description: DatasetDescription) -> None:
    if description.export:
        raise UsageError(f"{layout.root} is a frozen export: use the dataset that it was exported from.")


def _read_unfrozen_description(layout: DatasetLayout) -> DatasetDescription:
    check_not_frozen(layout, description := read_description(layout))
    return description


def _has_recordings(layout: DatasetLayout) -> bool:
    return bool(files.list_file_sizes(layout.get_table_directory("recordings")) or read_catalogue(layout).recordings)


def _accepts_caption_delay(layout: DatasetLayout, description: DatasetDescription) -> bool:
    """Return True if a failed measurement may be pending. Its message advises a `caption_delay` for one run."""
    is_measured = isinstance(description.settings.caption_delay, str)
    return is_measured and any(skipped.is_transient for skipped in read_catalogue(layout).skipped.values())


def _check_directory_is_empty(layout: DatasetLayout) -> None:
    if (
        files.stat_file(layout.root)
        or any(not name.startswith(".") for name in files.list_file_sizes(layout.root))
        or any(files.list_file_sizes(layout.get_table_directory(table)) for table in TABLES)
    ):
        raise UsageError(
            f"{layout.root} contains files but is not a dataset: set `output` to a new or empty directory."
        )


def _check_settings_match(
    layout: DatasetLayout, stored: DatasetSettings, requested: DatasetSettings, names: Sequence[str], hint: str
) -> None:
    differences = [
        f"`{name}` {format_setting(getattr(stored, name))}, not {format_setting(getattr(requested, name))}"
        for name in names
        if getattr(requested, name) != getattr(stored, name)
    ]
    if differences:
        raise UsageError(f"{layout.root} was built with {'; '.join(differences)}: {hint}.")
