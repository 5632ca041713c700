"""Verification of the committed shards against their manifests, and of the references between tables."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from rensou.schemas.errors import RensouError
from rensou.schemas.tables import DERIVED_KINDS, FORMAT_VERSION, TABLES, TURN_SPAN_COLUMNS
from rensou.storage.dataset.catalogue import Catalogue, CatalogueEntry, read_catalogue
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.rows import TableRows, build_recording_row
from rensou.storage.dataset.shards import open_shard, read_shard
from rensou.storage.io import files


@dataclass(frozen=True)
class VerificationProblem:
    """One failed check, displayed as "{path} {description}: {hint}."."""

    path: str
    description: str
    hint: str


def verify_dataset(
    layout: DatasetLayout, on_progress: Callable[[int, int], None] = lambda checked_count, total_count: None
) -> list[VerificationProblem]:
    """Return the dataset's problems, and mark the affected recordings so that the next build rebuilds them.

    It takes no lock. The recordings that a concurrent build adds or changes meanwhile are not reported.
    """
    dataset, failures = Dataset(layout.root), []
    entries = list(dataset.entries.values())
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda entry: _check_entry(dataset, entry), entries)
        for checked_count, (entry, errors) in enumerate(zip(entries, results, strict=True), 1):
            failures += [(entry, errors)] if errors else []
            on_progress(checked_count, len(entries))
    table_files = [
        file.path
        for table in (*TABLES, *DERIVED_KINDS)
        for file in files.list_files(layout.get_table_directory(table), recursive=True)
    ]
    current, problems = read_catalogue(layout), []
    for entry, errors in failures:
        if current.recordings.get(entry.recording_id) == entry:
            hint = _mark_for_rebuild(layout, entry)
            problems += [
                VerificationProblem(layout.get_shard_path(table, entry.recording_id), description, hint)
                for table, description in errors
            ]
    _delete_corrupt_index_files(layout)
    return [*problems, *_find_untracked_files(dataset, current, table_files)]


def _mark_for_rebuild(layout: DatasetLayout, entry: CatalogueEntry) -> str:
    """Write a rebuild marker, and return the repair hint."""
    with contextlib.suppress(OSError):  # a read-only dataset can still be verified
        layout.write_file(f"{layout.rebuild_marker_directory}/{entry.recording_id}", b"")
    if files.stat_file(entry.source.path):
        return f"run `rensou build` again to rebuild it from {entry.source.path}"
    return f"restore {entry.source.path} and build again, or delete the recording with `rensou remove`"


def _find_untracked_files(dataset: Dataset, current: Catalogue, paths: list[str]) -> Iterator[VerificationProblem]:
    tracked_paths = {
        dataset.layout.get_shard_path(table, entry.recording_id)
        for entry in (*dataset.entries.values(), *current.recordings.values())
        for table in entry.shards
    }
    for path in paths:
        is_pending = path.rpartition("/")[2].removesuffix(".parquet") in current.pending_ids
        if path not in tracked_paths and not is_pending and files.stat_file(path):
            hint = "move it out of the table directory, or other Parquet readers will load it"
            yield VerificationProblem(path, "is not in the catalogue", hint)


def _delete_corrupt_index_files(layout: DatasetLayout) -> None:
    """The passage index is a cache, so the next commit recomputes what is deleted here."""
    for file in files.list_files(layout.index_directory):
        with contextlib.suppress(OSError):  # merged by a concurrent build, or read-only
            if files.compute_checksum(file.path) != file.path.rpartition("/")[2]:
                files.delete_file(file.path)


def _check_entry(dataset: Dataset, entry: CatalogueEntry) -> list[tuple[str, str]]:
    """Return (table, error description) pairs. References are checked only if all shards are valid."""
    errors = [(table, error) for table in entry.shards if (error := _check_shard(dataset, entry, table))]
    try:
        return errors or list(_check_references(dataset, entry))
    except (RensouError, OSError, pa.ArrowInvalid):
        return [("recordings", "has shards that cannot be read")]


def _check_shard(dataset: Dataset, entry: CatalogueEntry, table: str) -> str | None:
    """Return an error description, or None if the shard matches its manifest and its table's schema."""
    path, shard = dataset.get_shard_path(table, entry.recording_id), entry.shards[table]
    try:
        if files.compute_checksum(path) != shard.checksum:
            return "does not match its checksum"
        with open_shard(path) as parquet_file:
            schema, row_count = parquet_file.schema_arrow, parquet_file.metadata.num_rows
    except FileNotFoundError:
        return "is missing"
    expected = TABLES.get(table, schema)
    if entry.format_version < FORMAT_VERSION:  # format 2 only appended columns
        expected = pa.schema(list(expected)[: len(schema)])
    if not schema.equals(expected):
        return f"does not match the schema of `{table}`"
    if row_count != shard.rows:
        return f"has {row_count} rows, expected {shard.rows}"
    return None


def _check_references(dataset: Dataset, entry: CatalogueEntry) -> Iterator[tuple[str, str]]:
    def read_rows(table: str, columns: list[str] | None = None) -> TableRows:
        if not entry.get_row_count(table):
            return []
        rows: TableRows = read_shard(dataset.get_shard_path(table, entry.recording_id), columns).to_pylist()
        return rows

    frame_indices = {row["frame"] for row in read_rows("frames", ["frame"])}
    turns = {row["turn"]: row for row in read_rows("turns")}
    if [row.items() <= build_recording_row(entry).items() for row in read_rows("recordings")] != [True]:
        yield "recordings", "does not match the catalogue"
    if entry.duplicate_of and entry.duplicate_of not in dataset.entries:
        yield "recordings", f"is a rebroadcast of {entry.duplicate_of}, which is not in the dataset"
    for turn_index, turn in turns.items():
        window = range(turn["first_frame"], turn["first_frame"] + turn["frame_count"])
        if not window or not frame_indices.issuperset(window):
            yield "turns", f"references missing frames in turn {turn_index}"
            break
    if any(turn.get("split", entry.split) != entry.split for turn in turns.values()):
        yield "turns", "does not match the split of its recording"
    for pair in read_rows("pairs"):
        if pair["split"] != entry.split or not all(
            (turn := turns.get(pair[f"{prefix}turn"], {}))
            and turn["text"] == pair[text_column]
            and all(pair[prefix + column] == turn[column] for column in TURN_SPAN_COLUMNS)
            for prefix, text_column in (("", "utterance"), ("response_", "response"))
        ):
            yield "pairs", f"has a pair at turn {pair['turn']} that does not match its turns or its recording"
            break
    for table in entry.shards:
        if "/" in table:
            column, keys = ("frame", frame_indices) if table.startswith("embeddings/") else ("turn", set(turns))
            if not keys.issuperset(row[column] for row in read_rows(table, [column])):
                yield table, f"references a missing {column}"
