"""Transactions: the commit lock, the journal, and the installation of staged shards and manifests."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from rensou.schemas.tables import SIGNATURE_TABLE, TABLES
from rensou.storage.dataset.card import write_card
from rensou.storage.dataset.catalogue import loading
from rensou.storage.dataset.catalogue.records import (
    INITIAL_COMMIT_ID,
    Catalogue,
    CatalogueEntry,
    Manifest,
    Tombstone,
    Transaction,
)
from rensou.storage.dataset.description import DatasetDescription, read_description, write_description
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.index import PassageIndex
from rensou.storage.dataset.passages.text import PassageText, Signature
from rensou.storage.dataset.rows import build_programme_rows, build_recording_row
from rensou.storage.dataset.shards import read_verified_shard, stage_rows
from rensou.storage.io import files
from rensou.storage.io.locks import lock_directory

_TABLE_ORDER = {table: index for index, table in enumerate(TABLES)}


class DatasetStore:
    """One process's view of a dataset. Every method except `lock` requires the lock, which updates `catalogue`."""

    def __init__(self, layout: DatasetLayout) -> None:
        self.layout = layout
        self.catalogue = Catalogue(INITIAL_COMMIT_ID)
        self._index: PassageIndex | None = None
        self._thread_lock = threading.Lock()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Wait for the commit lock, read other writers' commits, and complete the one that a kill interrupted."""
        with self._thread_lock, lock_directory(f"{self.layout.lock_directory}/commit", self.layout.root, blocking=True):
            if self.catalogue.commit_id == INITIAL_COMMIT_ID or not loading.replay_journal(self.layout, self.catalogue):
                self.catalogue = loading.load_applied_state(self.layout)
            if transaction := loading.read_transaction(self.layout, self.catalogue.commit_id):
                self._apply_transaction(transaction)
            yield

    def commit_transaction(self, transaction: Transaction) -> None:
        """Commit `transaction`, whose new shards must be staged. The `recordings` and `programmes` shards are added."""
        transaction.entries = [self._stage_metadata_tables(entry) for entry in transaction.entries]
        records = {record.recording_id: record for record in transaction.records}
        for recording_id in transaction.recording_ids:
            old_record = self.catalogue.get_record(recording_id)
            old_shards = old_record.shards if old_record else {}
            new_shards = records[recording_id].shards if recording_id in records else {}
            staged_paths = self._list_staged_paths(recording_id)
            for table, shard in new_shards.items():
                path = self.layout.get_staged_path(recording_id, shard.checksum)
                if path not in staged_paths and (
                    table not in old_shards or old_shards[table].checksum != shard.checksum
                ):
                    raise FileNotFoundError(path)
            # Without a record, the recording may still have shards from an interrupted format 1 commit.
            old_tables = old_shards if old_record or self.catalogue.commit_id != INITIAL_COMMIT_ID else TABLES
            if obsolete_tables := [table for table in old_tables if table not in new_shards]:
                transaction.obsolete_tables[recording_id] = obsolete_tables
        transaction.commit_id = os.urandom(12).hex()
        path = self.layout.get_transaction_path(self.catalogue.commit_id)
        self.layout.write_file(path, msgspec.json.encode(transaction))
        self._apply_transaction(transaction)

    def write_checkpoint(self, include_card: bool = True) -> None:
        """Write the passage index, the catalogue and the card if they are out of date, and truncate the journal."""
        description = read_description(self.layout)
        write_description(self.layout, description)
        manifest_sizes = files.list_file_sizes(self.layout.manifest_directory)
        for recording_id in (*self.catalogue.recordings, *self.catalogue.removed):
            if not manifest_sizes.get(f"{recording_id}.json") and (record := self.catalogue.get_record(recording_id)):
                self._write_manifest(description, record)
        journal_paths = [file.path for file in files.list_files(self.layout.journal_directory)]
        header = loading.read_record(self.layout.catalogue_path, _CatalogueHeader)
        is_outdated = header is None or header.commit_id != self.catalogue.commit_id
        # The catalogue is written last, so that it is current only if the index and the card are.
        if include_card and (is_outdated or files.stat_file(self.layout.card_path) is None):
            write_card(self.layout, description, self.catalogue)
        if is_outdated:
            self.get_index().save(self.layout)
            self.layout.write_file(self.layout.catalogue_path, msgspec.json.encode(self.catalogue))
        for path in journal_paths:
            if path != self.layout.head_path:
                files.delete_file(path)

    def get_index(self) -> PassageIndex:
        """Return the index of the signatures of all recordings and tombstones."""
        self._index = self._index or PassageIndex.load(self.layout)
        checksums = {
            record.recording_id: record.shards[SIGNATURE_TABLE].checksum
            for records in (self.catalogue.recordings, self.catalogue.removed)
            for record in records.values()
            if SIGNATURE_TABLE in record.shards
        }
        self._index.synchronise(checksums, self._read_signature)
        return self._index

    def read_shard(
        self, table: str, record: CatalogueEntry | Tombstone, columns: Sequence[str] | None = None
    ) -> pa.Table:
        path = self.catalogue.locate_shard(self.layout, table, record)
        return read_verified_shard(path, record.shards[table], columns)

    def _read_signature(self, recording_id: str) -> Signature | None:
        """Read a signature. If its shard is corrupt, recompute it from the turns, or else return None."""
        record = self.catalogue.recordings.get(recording_id) or self.catalogue.removed[recording_id]
        with contextlib.suppress(OSError):
            table = self.read_shard(SIGNATURE_TABLE, record)
            return Signature(np.array(table["hash"].to_pylist(), np.uint64), np.array(table["held"].to_pylist(), bool))
        with contextlib.suppress(OSError, KeyError):
            turns = self.read_shard("turns", record, ["text", "repeated"]).to_pydict()
            return PassageText(turns["text"]).compute_signature(np.array(turns["repeated"], bool))
        return None

    def _stage_metadata_tables(self, entry: CatalogueEntry) -> CatalogueEntry:
        shards, row = dict(entry.shards), build_recording_row(entry)
        old_entry = self.catalogue.recordings.get(entry.recording_id)
        if "recordings" not in shards or old_entry is None or build_recording_row(old_entry) != row:
            shards["recordings"] = stage_rows(self.layout, entry.recording_id, "recordings", [row])
        if "programmes" not in shards and entry.duplicate_of is None:
            shards["programmes"] = stage_rows(
                self.layout, entry.recording_id, "programmes", build_programme_rows(entry)
            )
        return replace(entry, shards=shards)

    def _apply_transaction(self, transaction: Transaction) -> None:
        """Update the tables and the manifests, and then the head. Idempotent."""
        description = transaction.description or read_description(self.layout)
        if transaction.description:
            write_description(self.layout, description)
        for recording_id in transaction.deleted_ids:
            self._delete_obsolete_shards(transaction, recording_id)
            files.delete_file(self.layout.get_manifest_path(recording_id))
        for record in transaction.records:
            self._delete_obsolete_shards(transaction, record.recording_id)
            staged_paths = self._list_staged_paths(record.recording_id)
            for table in sorted(record.shards, key=_get_table_order):
                path = self.layout.get_staged_path(record.recording_id, record.shards[table].checksum)
                if path in staged_paths:
                    files.move_file(path, self.layout.get_shard_path(table, record.recording_id))
                    staged_paths.remove(path)
            self._write_manifest(description, record)
        self.layout.write_file(self.layout.head_path, transaction.commit_id.encode())
        self.catalogue.apply_transaction(transaction)
        self.catalogue.pending_ids.clear()

    def _delete_obsolete_shards(self, transaction: Transaction, recording_id: str) -> None:
        for table in sorted(transaction.obsolete_tables.get(recording_id, ()), key=_get_table_order, reverse=True):
            files.delete_file(self.layout.get_shard_path(table, recording_id))

    def _list_staged_paths(self, recording_id: str) -> set[str]:
        directory = self.layout.get_staging_directory(recording_id)
        return {f"{directory}/{name}" for name in files.list_file_sizes(directory)}

    def _write_manifest(self, description: DatasetDescription, record: CatalogueEntry | Tombstone) -> None:
        manifest = (
            Manifest(description, None, record) if isinstance(record, Tombstone) else Manifest(description, record)
        )
        self.layout.write_file(self.layout.get_manifest_path(record.recording_id), msgspec.json.encode(manifest))


class _CatalogueHeader(msgspec.Struct):
    commit_id: str


def _get_table_order(table: str) -> int:
    """Sort key under which a table references only earlier tables. Derived tables and the signature come last."""
    return _TABLE_ORDER.get(table, len(_TABLE_ORDER))
