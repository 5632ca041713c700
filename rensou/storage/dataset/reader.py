"""The Python API for reading a dataset."""

import bisect
import contextlib
import functools
import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rensou.schemas.errors import DatasetChangedError, RensouError, UsageError
from rensou.schemas.tables import FORMAT_VERSION, TABLES
from rensou.storage.dataset import rows
from rensou.storage.dataset.catalogue import Catalogue, SkippedInput, find_recording, read_catalogue
from rensou.storage.dataset.catalogue.loading import read_head
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.identity import is_unmodified
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.shards import read_verified_shard
from rensou.storage.io import files

_SHARD_CACHE_SIZE = 64


@dataclass(frozen=True)
class FrameWindow:
    """The frames displayed during one turn.

    Attributes:
        times: Each frame's time, in seconds from the recording's first frame.
        features: VGG16 pool5 features, of shape (frames, 25088).
        thumbnails: Each frame's JPEG, or None if the dataset was built without thumbnails.
    """

    times: NDArray[np.float64]
    features: NDArray[np.float16] = field(repr=False)
    thumbnails: list[bytes | None] = field(repr=False)


@dataclass(frozen=True)
class Example:
    """An utterance-response pair with the frames of both turns.

    Attributes:
        utterance: The text of the first turn.
        response: The text of the second turn.
        row: All columns of the pair's row in the `pairs` table.
        window: The utterance's frames.
        response_window: The response's frames.
    """

    utterance: str
    response: str
    row: dict[str, Any] = field(repr=False)
    window: FrameWindow = field(repr=False)
    response_window: FrameWindow = field(repr=False)

    @property
    def features(self) -> NDArray[np.float16]:
        """The utterance's pool5 features, of shape (frames, 25088)."""
        return self.window.features

    @property
    def response_features(self) -> NDArray[np.float16]:
        """The response's pool5 features, of shape (frames, 25088)."""
        return self.response_window.features


class Dataset:
    """A snapshot of the recordings that were committed when the dataset was opened, and a sequence of their pairs.

    The properties `recordings`, `programmes`, `screens`, `turns`, `pairs` and `frames` return the tables, as
    `get_table` does. Reading a recording that was rebuilt or removed since raises DatasetChangedError.

    Attributes:
        layout: The paths of the dataset's files.
        description: The content of dataset.json.
        settings: The settings that the dataset was built with.
        format_version: 1 for a dataset that no writing command has migrated, otherwise 2.
        entries: The catalogue entries by recording id, in ascending order.
        removed_paths: The paths of the removed recordings.
    """

    def __init__(self, path: str | os.PathLike[str], catalogue: Catalogue | None = None) -> None:
        self.layout = DatasetLayout.from_path(path)
        self.description = read_description(self.layout)
        self.settings = self.description.settings
        self._catalogue = catalogue or read_catalogue(self.layout)
        self.format_version = min(self.description.format_version, self._catalogue.get_format_version())
        self.entries = {entry.recording_id: entry for entry in self._catalogue.published}
        self.removed_paths = sorted(tombstone.source.path for tombstone in self._catalogue.removed.values())
        self._recording_ids = list(self.entries)
        pair_counts = (entry.get_row_count("pairs") for entry in self.entries.values())
        self._pair_offsets = [0, *itertools.accumulate(pair_counts)]

    @functools.cached_property
    def version(self) -> str:
        """A hash of the snapshot's rows and splits. Source paths do not affect it."""
        return self._catalogue.compute_version()

    @functools.cached_property
    def skipped_inputs(self) -> list[SkippedInput]:
        """The input files that produced no recording, by path, except local ones since deleted or replaced."""
        return [skipped for _, skipped in sorted(self._catalogue.skipped.items()) if not _is_obsolete(skipped)]

    @functools.cached_property
    def derived_tables(self) -> dict[str, dict[str, Any]]:
        """The parameters of each table named "embeddings/NAME" or "relevance/NAME"."""
        return self._catalogue.list_derived_tables()

    def get_table(self, name: str) -> pyarrow.dataset.Dataset:
        """Return one table without reading its rows.

        Args:
            name: "recordings", "programmes", "screens", "turns", "pairs", "frames" or one of `derived_tables`.

        Returns:
            An Arrow dataset over the table's shards.

        Raises:
            KeyError: `name` is not a table name.
            DatasetChangedError: One of the shards was replaced or deleted after the dataset was opened.
        """
        if name not in TABLES and name not in self.derived_tables:
            raise KeyError(f"Unknown table {name!r}: expected one of {', '.join([*TABLES, *self.derived_tables])}.")
        if name in ("recordings", "programmes"):
            table_rows = [row for key in self.entries for row in self._build_metadata_rows(name, key)]
            return pyarrow.dataset.dataset(pa.Table.from_pylist(table_rows, TABLES[name]))
        entries = [entry for entry in self.entries.values() if name in entry.shards]
        if read_head(self.layout) != self._catalogue.commit_id:
            self._check_unchanged(name, [entry.recording_id for entry in entries])
        filesystem, root = files.resolve_filesystem(self.layout.root)
        paths = [root + self.get_shard_path(name, entry.recording_id)[len(self.layout.root) :] for entry in entries]
        schema = TABLES[name] if name in TABLES else pq.read_schema(paths[0], filesystem=filesystem)
        # A partition expression supplies the value of a column that a format 1 shard lacks.
        constants = (rows.get_format_1_constants(entry).items() for entry in entries)
        expressions = (
            functools.reduce(operator.and_, (pyarrow.dataset.field(column) == value for column, value in items))
            for items in constants
        )
        return pyarrow.dataset.FileSystemDataset.from_paths(
            paths,
            schema=schema,
            format=pyarrow.dataset.ParquetFileFormat(page_checksum_verification=True),
            filesystem=filesystem,
            partitions=list(expressions) if self.format_version == 1 and name in ("turns", "pairs") else None,
        )

    recordings = property(lambda self: self.get_table("recordings"))
    programmes = property(lambda self: self.get_table("programmes"))
    screens = property(lambda self: self.get_table("screens"))
    turns = property(lambda self: self.get_table("turns"))
    pairs = property(lambda self: self.get_table("pairs"))
    frames = property(lambda self: self.get_table("frames"))

    def get_shard_path(self, table: str, recording_id: str) -> str:
        """Return the path of one recording's Parquet file. Raises KeyError if it has no rows in `table`."""
        return self._catalogue.locate_shard(self.layout, table, self.entries[recording_id])

    def read_shard(self, table: str, recording_id: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all of one recording's rows in `table`, with the columns of format 2.

        Raises:
            KeyError: The recording is not in the dataset, or lacks the derived table `table`.
            RensouError: The shard is missing or corrupt, or has changed since the dataset was opened.
        """
        entry = self.entries[recording_id]
        needs_upgrade = entry.format_version < FORMAT_VERSION and table in ("turns", "pairs")
        if table in ("recordings", "programmes") or (table in TABLES and table not in entry.shards):
            result = pa.Table.from_pylist(self._build_metadata_rows(table, recording_id), TABLES[table])
        else:
            with self._convert_read_errors(table, recording_id):
                path = self.get_shard_path(table, recording_id)
                result = read_verified_shard(path, entry.shards[table], None if needs_upgrade else columns)
            if needs_upgrade and not set(columns or TABLES[table].names) <= set(result.column_names):
                if table == "pairs":
                    result = rows.upgrade_pairs(entry, result)
                else:
                    result = rows.upgrade_turns(entry, result, self.read_shard("pairs", recording_id))
        return result if columns is None else result.select(columns)

    def open_frames(self, recording_id: str) -> FrameFile:
        """Return a reader of one recording's `frames` shard.

        Raises:
            KeyError: The dataset has no frames for `recording_id`.
            RensouError: The shard is missing or corrupt, or has changed since the dataset was opened.
        """
        shard, path = self.entries[recording_id].shards["frames"], self.get_shard_path("frames", recording_id)
        with self._convert_read_errors("frames", recording_id):
            if (file_stat := files.stat_file(path)) is None or file_stat.size != shard.size:
                raise OSError(f"{path} does not have its recorded size")
            return _open_frame_file(path, shard.checksum)

    def read_embeddings(self, name: str, recording_id: str) -> tuple[NDArray[np.int32], NDArray[np.float16]]:
        """Return one recording's frame indices, and their (frames, width) rows of the table `embeddings/NAME`.

        Raises:
            UsageError: The recording has no such embeddings.
        """
        entry = self.entries[recording_id]
        if f"embeddings/{name}" not in entry.shards:
            raise UsageError(f"{entry.source.path or recording_id} has no embeddings named {name}: run `rensou embed`.")
        table = self.read_shard(f"embeddings/{name}", recording_id, ["frame", "embedding"])
        values = np.asarray(table["embedding"].combine_chunks().flatten(), np.float16)
        return np.array(table["frame"].to_pylist(), np.int32), values.reshape(len(table), -1)

    def read_window(self, recording_id: str, first_frame: int, frame_count: int) -> FrameWindow:
        """Read a range of frames.

        Args:
            recording_id: The recording to read.
            first_frame: The index of the first frame.
            frame_count: The number of consecutive frames.

        Returns:
            The stored frames in that range.

        Raises:
            KeyError: The dataset has no frames for `recording_id`.
        """
        frame_file, frame_indices = self.open_frames(recording_id), np.arange(first_frame, first_frame + frame_count)
        with self._convert_read_errors("frames", recording_id):
            frames = frame_file.read_frames(frame_indices, ["time", "thumbnail"])
            features = frame_file.read_pool5(frame_indices)
        return FrameWindow(np.array(frames["time"].to_pylist()), features, frames["thumbnail"].to_pylist())

    def example(self, row: dict[str, Any]) -> Example:
        """Read the frames of a pair that the caller selected.

        Args:
            row: A row of the `pairs` table.

        Returns:
            The pair with the frames of both turns.

        Raises:
            KeyError: `row` lacks a required column, or its recording is not in the dataset.
        """
        return Example(
            row["utterance"],
            row["response"],
            row,
            self.read_window(row["recording_id"], row["first_frame"], row["frame_count"]),
            self.read_window(row["recording_id"], row["response_first_frame"], row["response_frame_count"]),
        )

    def pair(self, index: int) -> Example:
        """Read one pair. Equivalent to `dataset[index]`.

        Args:
            index: A row index in the `pairs` table. Negative values count from the end.

        Returns:
            The pair with the frames of both turns.

        Raises:
            IndexError: `index` is out of range.
        """
        recording_id, row_index = self._locate_pair(range(len(self))[operator.index(index)])
        pairs = _read_pair_shard(self, recording_id)
        return self.example(pairs.slice(row_index, 1).to_pylist()[0])

    __getitem__ = pair

    def find_pair_row(
        self, index: int | None = None, *, recording: str | None = None, turn: int | None = None
    ) -> dict[str, Any]:
        """Look up a pair by index, or by recording and turn, without reading its frames.

        Args:
            index: The pair's index within `recording` if that is set, otherwise within the dataset. Defaults to 0.
            recording: A recording id, source path or file name.
            turn: The utterance's turn index. Requires `recording` and excludes `index`.

        Returns:
            The pair's row in the `pairs` table.

        Raises:
            UsageError: The arguments are incompatible, or do not select exactly one pair.
            RensouError: The pair's shard is missing or corrupt.
        """
        if turn is not None and (recording is None or index is not None):
            raise UsageError("`turn` requires `recording`, and cannot be combined with a pair index.")
        entry = None if recording is None else find_recording(list(self.entries.values()), recording)
        pair_count, index = len(self) if entry is None else entry.get_row_count("pairs"), index or 0
        if not 0 <= index < pair_count:
            hint = f"specify an index from 0 to {pair_count - 1}"
            if not pair_count:
                hint = "`rensou info --recordings` lists the pair count of each recording"
            raise UsageError(f"{recording or self.layout.root} has {pair_count:,} pairs: {hint}.")
        recording_id, row_index = self._locate_pair(index) if entry is None else (entry.recording_id, index)
        pair_rows: rows.TableRows = self.read_shard("pairs", recording_id).to_pylist()
        if turn is None:
            return pair_rows[row_index]
        nearest_row = min(pair_rows, key=lambda row: abs(row["turn"] - turn))
        if nearest_row["turn"] != turn:
            raise UsageError(
                f"No pair of {recording} starts at turn {turn}: the nearest is at `turn={nearest_row['turn']}`."
            )
        return nearest_row

    def __len__(self) -> int:
        return self._pair_offsets[-1]

    def __iter__(self) -> Iterator[Example]:
        return map(self.pair, range(len(self)))

    def __repr__(self) -> str:
        return f"<Dataset {self.layout.root}: {len(self.entries):,} recordings, {len(self):,} pairs>"

    def _locate_pair(self, index: int) -> tuple[str, int]:
        """Convert a dataset-wide pair index to a recording id and a row index in that recording's shard."""
        recording_index = bisect.bisect_right(self._pair_offsets, index) - 1
        return self._recording_ids[recording_index], index - self._pair_offsets[recording_index]

    def _build_metadata_rows(self, table: str, recording_id: str) -> rows.TableRows:
        """Return the rows of `recordings` or `programmes` from the snapshot, so that a moved file does not break it."""
        entry = self.entries[recording_id]
        if table == "recordings":
            return [rows.build_recording_row(entry)]
        return rows.build_programme_rows(entry) if table == "programmes" and not entry.duplicate_of else []

    def _check_unchanged(self, table: str, recording_ids: Sequence[str]) -> None:
        current = read_catalogue(self.layout).recordings
        for entry in map(self.entries.__getitem__, recording_ids):
            current_entry = current.get(entry.recording_id)
            if current_entry is None or current_entry.shards.get(table) != entry.shards[table]:
                raise DatasetChangedError(
                    f"{entry.source.path} was rebuilt or removed after {self.layout.root} was opened: open it again."
                )

    @contextlib.contextmanager
    def _convert_read_errors(self, table: str, recording_id: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            self._check_unchanged(table, [recording_id])
            path = self.layout.get_shard_path(table, recording_id)
            raise RensouError(f"{path} is missing or corrupt: run `rensou verify` for repair instructions.") from error


def _is_obsolete(skipped: SkippedInput) -> bool:
    """A file counts as unchanged if it could not be listed, or if this machine does not have its directory."""
    video = skipped.source.video
    is_checkable = video.mtime_ns > 0 and not files.is_remote(video.path)
    return is_checkable and not is_unmodified(video) and files.is_directory(video.path.rpartition("/")[0])


# `checksum` is used only as part of the cache key, so that rebuilding a recording invalidates its cache entries.
@functools.lru_cache(_SHARD_CACHE_SIZE)
def _open_frame_file(path: str, checksum: str) -> FrameFile:
    return FrameFile(path)


@functools.lru_cache(_SHARD_CACHE_SIZE)
def _read_pair_shard(dataset: Dataset, recording_id: str) -> pa.Table:
    return dataset.read_shard("pairs", recording_id)
