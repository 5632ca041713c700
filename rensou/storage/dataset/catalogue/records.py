"""The records of manifests, of the journal and of _catalogue.json. Field names are JSON keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from rensou.schemas.errors import UsageError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.sources import RecordingSource
from rensou.schemas.tables import FORMAT_VERSION, SIGNATURE_TABLE
from rensou.storage.dataset.description import DatasetDescription
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.io import files

SkipReason = Literal["failed", "no_captions", "copy"]

INITIAL_COMMIT_ID = "initial"  # the head of a dataset that has no journal


class Shard(msgspec.Struct, frozen=True, omit_defaults=True):
    """The row count, size in bytes and checksum of one Parquet file."""

    rows: int
    size: int
    checksum: str
    parameters: dict[str, Any] | None = None  # how a derived table was computed


class CatalogueEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One committed recording."""

    recording_id: str
    source: RecordingSource
    video_checksum: str | None  # of the entire file; None on object stores, where any overwrite counts as a change
    sidecar_checksums: tuple[str, ...]
    metadata: RecordingMetadata = msgspec.field(name="facts")
    split: str
    given_genre: str | None = None
    duplicate_of: str | None = None
    precision: str | None = None
    dropped: dict[str, int] = msgspec.field(default_factory=dict)
    shards: dict[str, Shard] = msgspec.field(default_factory=dict)  # by table
    pairs_by_genre: dict[str, int] = msgspec.field(default_factory=dict)  # empty if every pair has `genre`
    series: str | None = None
    format_version: int = 1  # 1 until the recording has a manifest
    rules_version: int = 1
    rensou_version: str | None = None

    first_run_id: str = ""  # the run that added it; only that run can reassign its split or passages
    last_run_id: str = ""  # the run that last built it
    priority: str = ""  # the run that first added it to any dataset; it orders recordings under `reuse`
    is_split_fixed: bool = True  # False if `split` was assigned by the split policy

    build_digest: str = ""  # of everything that the commit received except frames; it identifies a retry
    frames_digest: str = ""  # of the stored frames' indices and times; embeddings are valid while it is equal
    turns_digest: str = ""  # of the turns' text and windows; relevance is valid while it is equal
    first_turn_digest: str = ""  # finds partial recordings that are too short for a signature
    text_size: int = 0  # bytes of normalised text

    superseded_ids: tuple[str, ...] = ()
    repeated_from: tuple[str, ...] = ()  # the recordings that hold its repeated passages
    ignored_tombstone_ids: tuple[str, ...] = ()  # removed recordings whose text it stores, as after a restore
    has_repeated_pairs: bool = False  # True if migration kept pairs that the passage rule excludes
    is_stale: bool = False  # True if `duplicate_of` or `repeated_from` may lack the text; it is then rebuilt

    @property
    def genre(self) -> str | None:
        return self.metadata.programme.genre or self.given_genre

    def get_row_count(self, table: str) -> int:
        return self.shards[table].rows if table in self.shards else 0

    def has_deleted_sidecar(self, current_checksums: Sequence[str]) -> bool:
        """Return True if its screens came from a sidecar, and sidecars were deleted but none was added or edited."""
        has_sidecar_screens = self.metadata.caption_source == "sidecar" and "screens" in self.shards
        return has_sidecar_screens and set(current_checksums) < set(self.sidecar_checksums)


class Tombstone(msgspec.Struct, frozen=True, omit_defaults=True):
    """A removed recording. Its signature, which has hashes and no text, keeps its rebroadcasts out as well."""

    recording_id: str
    source: RecordingSource
    split: str | None = None
    sidecar_checksums: tuple[str, ...] = ()
    shards: dict[str, Shard] = msgspec.field(default_factory=dict)  # at most the signature
    duplicate_of: str | None = None
    last_run_id: str = ""  # set if a build created it, for a rebroadcast of a removed recording


@dataclass(frozen=True, slots=True)
class SkippedInput:
    """An input file that produced no recording. Unless `is_transient`, it is not processed again until it changes."""

    source: RecordingSource
    recording_id: str | None
    reason: SkipReason
    cause: str
    service: int | None = None
    is_transient: bool = False


class Manifest(msgspec.Struct, omit_defaults=True):
    """_manifests/<recording_id>.json. Exactly one of `entry` and `tombstone` is set."""

    description: DatasetDescription
    entry: CatalogueEntry | None = None
    tombstone: Tombstone | None = None


class Transaction(msgspec.Struct, omit_defaults=True):
    """One atomic change. `entries` are applied last and in order, so a passage is released before it is taken."""

    entries: list[CatalogueEntry] = msgspec.field(default_factory=list)
    tombstones: list[Tombstone] = msgspec.field(default_factory=list)
    deleted_ids: list[str] = msgspec.field(default_factory=list)  # deleted without a tombstone
    skipped: dict[str, SkippedInput | None] = msgspec.field(default_factory=dict)  # by path; None deletes the record
    description: DatasetDescription | None = None
    obsolete_tables: dict[str, list[str]] = msgspec.field(default_factory=dict)  # shards to delete, by recording id
    commit_id: str = ""

    @property
    def records(self) -> list[CatalogueEntry | Tombstone]:
        return [*self.tombstones, *self.entries]

    @property
    def recording_ids(self) -> set[str]:
        return {record.recording_id for record in self.records} | set(self.deleted_ids)


class Catalogue(msgspec.Struct, omit_defaults=True):
    """The state after the transaction `commit_id`."""

    commit_id: str
    recordings: dict[str, CatalogueEntry] = msgspec.field(default_factory=dict)  # by recording id
    skipped: dict[str, SkippedInput] = msgspec.field(default_factory=dict)  # by path
    removed: dict[str, Tombstone] = msgspec.field(default_factory=dict)  # by recording id
    pending_ids: set[str] = msgspec.field(default_factory=set)  # recordings whose shards may still be staged

    @property
    def published(self) -> list[CatalogueEntry]:
        """The entries, sorted by recording id."""
        return [self.recordings[recording_id] for recording_id in sorted(self.recordings)]

    def get_record(self, recording_id: str) -> CatalogueEntry | Tombstone | None:
        return self.recordings.get(recording_id) or self.removed.get(recording_id)

    def is_original(self, recording_id: str) -> bool:
        """Return True if the recording exists and is not a duplicate."""
        entry = self.recordings.get(recording_id)
        return entry is not None and entry.duplicate_of is None

    def apply_transaction(self, transaction: Transaction) -> None:
        for recording_id in transaction.deleted_ids:
            self.recordings.pop(recording_id, None)
        for tombstone in transaction.tombstones:
            self.recordings.pop(tombstone.recording_id, None)
            self.removed[tombstone.recording_id] = tombstone
        for entry in transaction.entries:
            self.removed.pop(entry.recording_id, None)
            self.recordings[entry.recording_id] = entry
        for path, skipped in transaction.skipped.items():
            if skipped is None:
                self.skipped.pop(path, None)
            else:
                self.skipped[path] = skipped
        self.commit_id = transaction.commit_id

    def locate_shard(self, layout: DatasetLayout, table: str, record: CatalogueEntry | Tombstone) -> str:
        """Return the path of a shard, which is in the staging directory if a killed commit did not install it."""
        if record.recording_id in self.pending_ids:
            staged_path = layout.get_staged_path(record.recording_id, record.shards[table].checksum)
            if files.stat_file(staged_path):
                return staged_path
        return layout.get_shard_path(table, record.recording_id)

    def compute_version(self) -> str:
        """Return a hash of the committed rows. It does not depend on source paths or on the order of commits."""
        content = {
            entry.recording_id: (
                entry.split,
                entry.duplicate_of,
                {table: shard.checksum for table, shard in entry.shards.items() if table not in _UNVERSIONED_TABLES},
            )
            for entry in self.recordings.values()
        }
        return files.compute_digest(content)[:16]

    def list_derived_tables(self) -> dict[str, dict[str, Any]]:
        """Return the parameters of each derived table, sorted by table name."""
        shards = {table: shard for entry in self.recordings.values() for table, shard in entry.shards.items()}
        return {table: shards[table].parameters or {} for table in sorted(shards) if "/" in table}

    def get_format_version(self) -> int:
        return min((entry.format_version for entry in self.recordings.values()), default=FORMAT_VERSION)


_UNVERSIONED_TABLES = ("recordings", SIGNATURE_TABLE)


def find_recording(entries: Sequence[CatalogueEntry], name: str) -> CatalogueEntry:
    """Return the entry whose id, source path or path suffix is `name`. Raises UsageError unless exactly one matches."""
    path, suffix = files.normalise_path(files.make_absolute(name)), files.normalise_path(f"/{name}")
    entry_paths = [(entry, files.normalise_path(entry.source.path)) for entry in entries]
    matches = [entry for entry, entry_path in entry_paths if name == entry.recording_id or path == entry_path] or [
        entry for entry, entry_path in entry_paths if entry_path.endswith(suffix)
    ]
    if len(matches) != 1:
        subject = f"{len(matches)} recordings match" if matches else "No recording matches"
        raise UsageError(f"{subject} {name}: specify an id or a full path, as listed by `rensou info --recordings`.")
    return matches[0]
