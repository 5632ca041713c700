"""Entries of recordings that have no manifest: from a format 1 catalogue, or from the tables alone."""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection
from typing import Any

import msgspec
import pyarrow as pa

from rensou.schemas.programme import Programme
from rensou.schemas.recording import DelayInterval, RecordingMetadata
from rensou.schemas.series import derive_recording_series
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import TABLES
from rensou.storage.dataset.catalogue.records import (
    INITIAL_COMMIT_ID,
    Catalogue,
    CatalogueEntry,
    SkippedInput,
    Tombstone,
)
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.shards import describe_shard, open_shard, read_shard
from rensou.storage.io import files


class _Format1Entry(CatalogueEntry, frozen=True):
    signature: dict[str, Any] = msgspec.field(default_factory=dict)  # "passages" is the length of its text
    state: str = "published"  # or "publishing" or "removing", after a kill


class Format1Catalogue(msgspec.Struct):
    recordings: dict[str, _Format1Entry]  # in order of arrival
    unused: dict[str, SkippedInput]
    removed: dict[str, str]  # recording id to path


def convert_catalogue(old: Format1Catalogue) -> Catalogue:
    catalogue = Catalogue(INITIAL_COMMIT_ID)
    for recording_id, path in old.removed.items():
        catalogue.removed[recording_id] = Tombstone(recording_id, RecordingSource(FileStat(path, 0, 0)))
    for arrival_index, (recording_id, old_entry) in enumerate(old.recordings.items()):
        fields = msgspec.structs.asdict(old_entry)
        # Format 1 took a recording for a rebroadcast of its own first 70% or more, so such a one is read again.
        text_size, original = (
            fields.pop("signature").get("passages", 0),
            old.recordings.get(old_entry.duplicate_of or ""),
        )
        fields["is_stale"] = original is not None and text_size > original.signature.get("passages", 0)
        if (state := fields.pop("state")) != "published":
            catalogue.pending_ids.add(recording_id)
        if state != "removing":
            fields["series"] = derive_recording_series(old_entry.metadata.programme, old_entry.source.path)
            fields["priority"] = f"0-{arrival_index:09}"  # sorts before every run id
            catalogue.recordings[recording_id] = CatalogueEntry(**fields)
    # Format 1 also recorded transient failures, and supported fewer caption formats, so each file is retried once.
    for path, skipped in old.unused.items():
        catalogue.skipped[path] = dataclasses.replace(skipped, is_transient=skipped.reason != "copy")
    return catalogue


def recover_entries(layout: DatasetLayout, known_ids: Collection[str]) -> dict[str, CatalogueEntry]:
    """Return an entry for each readable shard of `recordings` whose id is not in `known_ids`.

    The size and mtime of its source are 0, which the planner treats as unknown.
    """
    entries = {}
    for name in sorted(files.list_file_sizes(layout.get_table_directory("recordings"))):
        recording_id = name.removesuffix(".parquet")
        if recording_id != name and recording_id not in known_ids:
            with contextlib.suppress(OSError, pa.ArrowInvalid, KeyError, IndexError):
                entries[recording_id] = _recover_entry(layout, recording_id)
    return entries


def _recover_entry(layout: DatasetLayout, recording_id: str) -> CatalogueEntry:
    shards = {}
    for table in TABLES:
        if files.stat_file(path := layout.get_shard_path(table, recording_id)):
            with open_shard(path) as parquet_file:
                shards[table] = describe_shard(path, parquet_file.metadata.num_rows)

    def read_rows(table: str) -> list[dict[str, Any]]:
        return read_shard(layout.get_shard_path(table, recording_id)).to_pylist() if table in shards else []

    row, turns = read_rows("recordings")[0], read_rows("turns")
    # The times of clock breaks and of delay changes are not in the tables, so each is put midway between two turns.
    boundaries = [((first["end"] + second["start"]) / 2, first, second) for first, second in itertools.pairwise(turns)]
    delay_changes = [
        DelayInterval(time + second["caption_delay"], second["caption_delay"])
        for time, first, second in boundaries
        if first.get("caption_delay") != second.get("caption_delay")
    ]
    metadata = dataclasses.replace(
        msgspec.convert({**row, "programme": row}, RecordingMetadata),
        programmes=msgspec.convert(read_rows("programmes"), tuple[Programme, ...]),
        breaks=tuple(time for time, first, second in boundaries if first["segment"] != second["segment"]),
        caption_delays=(DelayInterval(0.0, turns[0]["caption_delay"]), *delay_changes) if delay_changes else (),
    )
    return CatalogueEntry(
        recording_id,
        RecordingSource(FileStat(row["path"], 0, 0)),
        video_checksum=None,
        sidecar_checksums=(),
        metadata=metadata,
        split=row["split"],
        duplicate_of=row["duplicate_of"],
        precision=row["precision"],
        shards=shards,
        series=derive_recording_series(metadata.programme, row["path"]),
    )
