"""Changes that a user requests: removing recordings, and reassigning splits."""

import contextlib
import dataclasses
import errno
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rensou.schemas.errors import RensouError
from rensou.schemas.settings import SplitUnit
from rensou.schemas.tables import SIGNATURE_TABLE
from rensou.storage.dataset.catalogue import read_catalogue
from rensou.storage.dataset.catalogue.records import CatalogueEntry, Tombstone, Transaction, find_recording
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing.preparation import check_not_frozen, lock_dataset, prepare_dataset
from rensou.storage.dataset.writing.splits import partition_recordings
from rensou.storage.dataset.writing.staging import stage_split
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.storage.dataset.writing.writer import get_store
from rensou.storage.io import files


def remove_recordings(layout: DatasetLayout, names: Sequence[str]) -> list[CatalogueEntry]:
    """Replace the recordings whose ids or paths are `names`, and their duplicates, with tombstones. Return them."""
    read_description(layout)
    entries = read_catalogue(layout).published
    selected_ids = {find_recording(entries, name).recording_id for name in names}
    with _open_store(layout) as store:
        removed = [
            entry
            for entry in store.catalogue.published
            if entry.recording_id in selected_ids or entry.duplicate_of in selected_ids
        ]
        store.commit_transaction(Transaction(tombstones=[_build_tombstone(entry) for entry in removed]))
        for entry in removed:
            files.delete_directory(layout.get_staging_directory(entry.recording_id))
    return removed


def reassign_splits(layout: DatasetLayout, by: SplitUnit, ratio: tuple[float, float, float]) -> list[CatalogueEntry]:
    """Partition the recordings by `by` in the proportions `ratio`, and return those whose split changed.

    Later recordings are assigned by the same policy.
    """
    with _open_store(layout) as store:
        entries = store.catalogue.published
        policy, splits = partition_recordings(by, ratio, entries)
        new_entries = []
        for entry in entries:
            try:
                new_entry = stage_split(store, entry, splits.get(entry.duplicate_of or entry.recording_id, entry.split))
            except OSError as error:
                if error.errno not in (None, errno.ENOENT):  # a write error, not a missing shard or a checksum mismatch
                    raise
                raise RensouError(
                    f"A shard of {entry.source.path} is missing or corrupt: run `rensou verify`."
                ) from error
            new_entries.append(replace(new_entry, is_split_fixed=True))
        description = dataclasses.replace(read_description(layout), split_policy=policy)
        tombstones = list(store.catalogue.removed.values())
        if by != "recording":  # a restored recording must join its series or date, not return to its previous split
            tombstones = [replace(tombstone, split=None) for tombstone in tombstones]
        store.commit_transaction(Transaction(new_entries, tombstones, description=description))
    return [new for old, new in zip(entries, new_entries, strict=True) if old.split != new.split]


@contextlib.contextmanager
def _open_store(layout: DatasetLayout) -> Iterator[DatasetStore]:
    """Lock and migrate the dataset, and write a checkpoint on exit."""
    description = read_description(layout)
    check_not_frozen(layout, description)
    with lock_dataset(layout):
        prepare_dataset(layout, description.settings)
        with (store := get_store(layout)).lock():
            yield store
            store.write_checkpoint()


def _build_tombstone(entry: CatalogueEntry) -> Tombstone:
    shards = {table: shard for table, shard in entry.shards.items() if table == SIGNATURE_TABLE}
    return Tombstone(entry.recording_id, entry.source, entry.split, entry.sidecar_checksums, shards, entry.duplicate_of)
