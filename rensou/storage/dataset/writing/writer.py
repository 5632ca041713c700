"""The commit API of one run. Any number of threads, processes and hosts can commit to a dataset at once."""

import functools
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from rensou.schemas.errors import TransientInputError, UsageError
from rensou.schemas.sources import RecordingSource
from rensou.schemas.tables import FORMAT_VERSION
from rensou.storage.dataset.catalogue.records import CatalogueEntry, Shard, SkippedInput, Tombstone, Transaction
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.identity import has_changed, is_stale_sidecar, is_unmodified
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.text import PassageText
from rensou.storage.dataset.rows import build_screen_rows, build_turn_rows
from rensou.storage.dataset.shards import read_shard
from rensou.storage.dataset.writing.deduplication import DraftComparison
from rensou.storage.dataset.writing.drafts import CommitResult, RecordingDraft, describe_record
from rensou.storage.dataset.writing.splits import assign_new_splits
from rensou.storage.dataset.writing.staging import stage_signature, stage_split, stage_table
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.storage.io import files


def create_run_id() -> str:
    """Return a unique id that sorts after those of earlier runs."""
    return f"{time.time_ns():x}-{os.urandom(4).hex()}"


@functools.lru_cache(4)
def get_store(layout: DatasetLayout) -> DatasetStore:
    """Return this process's store for `layout`, so that the catalogue and the passage index are loaded once."""
    return DatasetStore(layout)


def get_writer(layout: DatasetLayout, run_id: str) -> "DatasetWriter":
    """Return a thread-safe writer. `prepare_dataset` must have been called for `layout`, by any process."""
    return DatasetWriter(get_store(layout), run_id)


class DatasetWriter:
    """Commits the results of the run `run_id`. Every method is idempotent, and holds the commit lock briefly."""

    def __init__(self, store: DatasetStore, run_id: str) -> None:
        self.layout, self.run_id, self._store = store.layout, run_id, store

    def commit_without_frames(self, draft: RecordingDraft) -> CommitResult | None:
        """Commit `draft` if it needs no features, as a rebroadcast does. Return None if it needs them."""
        text = PassageText([turn.text for turn in draft.turns])
        with self._store.lock():
            result = self._resolve_draft(draft, text)
            return result if isinstance(result, CommitResult) else None

    def commit_recording(
        self, draft: RecordingDraft, frames: Shard, windows: Sequence[range], precision: str | None
    ) -> CommitResult:
        """Deduplicate `draft`, assign its split and commit it.

        Args:
            draft: The recording's text.
            frames: Its staged `frames` shard, or the one that is already installed.
            windows: The frame indices of each turn.
            precision: The arithmetic that computed the features.
        """
        recording_id, text = draft.recording_id, PassageText([turn.text for turn in draft.turns])
        turn_rows = build_turn_rows(recording_id, draft.turns, draft.pairs, windows)
        screen_rows = build_screen_rows(recording_id, draft.screens)
        frames_digest = files.compute_digest(
            draft.video_checksum, draft.metadata.service, sorted(set().union(*windows))
        )
        with self._store.lock():
            result = self._resolve_draft(draft, text)
            if isinstance(result, DraftComparison):
                entry = replace(
                    result.entry, shards={"frames": frames}, precision=precision, frames_digest=frames_digest
                )
                entry = stage_table(self.layout, entry, "screens", screen_rows)
                result = self._commit_draft(draft, result.build_transaction(entry, turn_rows))
            files.delete_directory(self.layout.get_staging_directory(recording_id))
        return result

    def record_skipped(self, skipped: SkippedInput) -> None:
        self.commit_transaction(Transaction(skipped={skipped.source.path: skipped}))

    def commit_transaction(self, transaction: Transaction) -> None:
        """Commit `transaction` as it is, without deduplication."""
        with self._store.lock():
            self._store.commit_transaction(transaction)

    def commit_sources(self, sources: Mapping[str, RecordingSource]) -> None:
        """Record the new paths or mtimes of recordings, given by id."""
        with self._store.lock():
            recordings = self._store.catalogue.recordings
            entries = [replace(recordings[key], source=source) for key, source in sources.items() if key in recordings]
            self._store.commit_transaction(Transaction(entries))

    def commit_entries(self, entries: Iterable[CatalogueEntry]) -> None:
        """Commit entries whose shards are staged, in their own splits and without deduplication."""
        signed_entries = []
        for entry in entries:
            turns: dict[str, list[Any]] = {"text": [], "repeated": []}
            if shard := entry.shards.get("turns"):
                turns = read_shard(
                    self.layout.get_staged_path(entry.recording_id, shard.checksum), [*turns]
                ).to_pydict()
            signed = stage_signature(self.layout, entry, PassageText(turns["text"]), np.array(turns["repeated"], bool))
            signed_entries.append(replace(signed, format_version=FORMAT_VERSION, is_split_fixed=True))
        self.commit_transaction(Transaction(signed_entries))

    def commit_derived(self, entry: CatalogueEntry, shards: Mapping[str, Shard], parameters: dict[str, Any]) -> bool:
        """Add staged shards of derived tables, which were computed from `entry` with `parameters`.

        Returns:
            False, and stores nothing, if the recording was removed or rebuilt after `entry` was read.

        Raises:
            UsageError: One of the tables has shards that were computed with other `parameters`.
        """
        with self._store.lock():
            recordings = self._store.catalogue.recordings
            current = recordings.get(entry.recording_id)
            if current is None or current.shards.get("frames") != entry.shards["frames"]:
                return False
            if entry.turns_digest not in ("", current.turns_digest):  # empty if `entry` was read before migration
                return False
            for table in shards:
                stored = next((other.shards[table] for other in recordings.values() if table in other.shards), None)
                if stored and stored.parameters != parameters:
                    raise UsageError(f"{table} was computed with {stored.parameters}, not {parameters}.")
            new_shards = {table: replace(shard, parameters=parameters) for table, shard in shards.items()}
            self._store.commit_transaction(Transaction([replace(current, shards=current.shards | new_shards)]))
        return True

    def delete_derived(self, tables: Collection[str]) -> None:
        """Delete the derived `tables` of every recording."""
        with self._store.lock():
            entries = [
                replace(entry, shards={table: shard for table, shard in entry.shards.items() if table not in tables})
                for entry in self._store.catalogue.recordings.values()
                if not entry.shards.keys().isdisjoint(tables)
            ]
            if entries:
                self._store.commit_transaction(Transaction(entries))

    def list_results(self) -> list[CommitResult]:
        """Return the current result of each recording that this run has built, sorted by path."""
        with self._store.lock():
            catalogue = self._store.catalogue
            results = [
                describe_record(catalogue, record)
                for records in (catalogue.recordings, catalogue.removed)
                for record in records.values()
                if record.last_run_id == self.run_id
            ]
        return sorted(results, key=lambda result: result.path)

    def finish_run(self, delete_work_directory: bool = False) -> list[CommitResult]:
        """Finalise the splits of this run's recordings, write the catalogue and the card, and return `list_results`."""
        with self._store.lock():
            transaction = self._build_final_transaction()
            if transaction.recording_ids:
                self._store.commit_transaction(transaction)
            self._store.write_checkpoint()
            if delete_work_directory:
                files.delete_directory(self.layout.work_directory)
        return self.list_results()

    def _resolve_draft(self, draft: RecordingDraft, text: PassageText) -> CommitResult | DraftComparison:
        """Return the result of a draft that needs no frames, committing it if it is new, or else its comparison."""
        catalogue, recording_id, path = self._store.catalogue, draft.recording_id, draft.source.path
        if (tombstone := catalogue.removed.get(recording_id)) and not draft.restore:
            is_retry = tombstone.last_run_id == self.run_id
            return describe_record(catalogue, tombstone) if is_retry else CommitResult(recording_id, path, "removed")
        existing = catalogue.recordings.get(recording_id)
        if existing and self._is_copy(draft.source, existing):
            return CommitResult(recording_id, path, "copy", f"The file is a copy of {existing.source.path}.")
        if existing and (
            existing.build_digest == draft.compute_digest() or existing.has_deleted_sidecar(draft.sidecar_checksums)
        ):
            is_retry = existing.last_run_id == self.run_id
            if not existing.is_stale and (is_retry or not draft.force):
                if existing.source != draft.source:
                    self._store.commit_transaction(Transaction([replace(existing, source=draft.source)]))
                    existing = catalogue.recordings[recording_id]
                unchanged = CommitResult(recording_id, path, "unchanged", entry=existing)
                return describe_record(catalogue, existing) if is_retry else unchanged
        if not draft.is_refresh and has_changed(draft.source):
            return CommitResult(
                recording_id, path, "growing", "The file changed while it was read; deferred to the next run."
            )
        # Only the planner sets `priority`, after it has checked the sidecars against the reused datasets too.
        if draft.priority is None and draft.metadata.caption_source == "sidecar":
            self._check_sidecars(draft)
        comparison = DraftComparison(self._store, draft, text, self.run_id)
        if comparison.original:
            return self._commit_draft(draft, comparison.build_rebroadcast_transaction(comparison.original))
        return comparison

    def _check_sidecars(self, draft: RecordingDraft) -> None:
        """Raise TransientInputError if a sidecar belongs to an earlier recording. The planner detaches those."""
        catalogue = self._store.catalogue
        records: list[CatalogueEntry | Tombstone] = [*catalogue.recordings.values()]
        records += [] if draft.restore else catalogue.removed.values()
        for sidecar, checksum in zip(draft.source.sidecars, draft.sidecar_checksums, strict=False):
            owners = [record for record in records if checksum in record.sidecar_checksums]
            if is_stale_sidecar(draft.source.video, draft.recording_id, owners):
                raise TransientInputError(
                    f"{sidecar.path} belongs to an earlier recording of the same name: delete or replace it, or run "
                    "`rensou build`, which ignores it."
                )

    def _is_copy(self, source: RecordingSource, existing: CatalogueEntry) -> bool:
        """Among identical files of one run, the first path with sidecars, or else the first path, is not a copy."""
        if source.path == existing.source.path or not is_unmodified(existing.source.video):
            return False
        new_key, old_key = ((not other.sidecars, other.path) for other in (source, existing.source))
        return existing.first_run_id != self.run_id or old_key < new_key

    def _commit_draft(self, draft: RecordingDraft, transaction: Transaction) -> CommitResult:
        catalogue = self._store.catalogue
        if not draft.is_refresh and draft.source.path in catalogue.skipped:
            transaction.skipped[draft.source.path] = None
        self._store.commit_transaction(transaction)
        files.delete_file(f"{self.layout.rebuild_marker_directory}/{draft.recording_id}")
        record = catalogue.recordings.get(draft.recording_id) or catalogue.removed[draft.recording_id]
        return describe_record(catalogue, record)

    def _build_final_transaction(self) -> Transaction:
        """Fill empty splits from this run's recordings, and delete the duplicates whose original was not built."""
        catalogue = self._store.catalogue
        entries = list(catalogue.recordings.values())
        movable_ids = {
            entry.recording_id
            for entry in entries
            if entry.first_run_id == self.run_id and not entry.is_split_fixed and entry.get_row_count("pairs")
        }
        other_entries = [entry for entry in entries if entry.recording_id not in movable_ids]
        splits = assign_new_splits(read_description(self.layout).split_policy, other_entries, movable_ids)
        splits = {entry.recording_id: entry.split for entry in entries if not entry.duplicate_of} | splits
        return Transaction(
            [
                stage_split(self._store, entry, split)
                for entry in entries
                if (split := splits.get(entry.duplicate_of or entry.recording_id, entry.split)) != entry.split
            ],
            deleted_ids=[
                entry.recording_id
                for entry in entries
                if entry.duplicate_of and not catalogue.is_original(entry.duplicate_of)
            ],
        )
