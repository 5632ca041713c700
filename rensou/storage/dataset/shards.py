"""Writing and reading shards. A shard is the Parquet file of one recording in one table."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rensou.schemas.tables import POOL5_SIZE, SIGNATURE_TABLE, SIGNATURES, TABLES
from rensou.storage.dataset.catalogue.records import Shard
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.io import files

# Small, because a turn's window is a few frames and a read decompresses entire row groups.
FRAMES_PER_ROW_GROUP = 16
_WRITER_OPTIONS: dict[str, Any] = {"compression": "zstd", "write_page_checksum": True}
# Statistics, like dictionary encoding, cost time on pool5 with no benefit.
FRAME_WRITER_OPTIONS = _WRITER_OPTIONS | {"write_statistics": ["recording_id", "frame", "time"]}
_SCHEMAS = {**TABLES, SIGNATURE_TABLE: SIGNATURES}


def write_temp_shard(layout: DatasetLayout, table: str, batches: Iterable[pa.Table]) -> tuple[str, int]:
    """Write `batches` to a temporary Parquet file, and return its path and row count."""
    if table == "frames":
        options = FRAME_WRITER_OPTIONS | {"use_dictionary": False}
        return _write_temp_file(layout, TABLES[table], batches, FRAMES_PER_ROW_GROUP, **options)
    return _write_temp_file(layout, _SCHEMAS[table], batches)


def _write_temp_file(
    layout: DatasetLayout,
    schema: pa.Schema,
    batches: Iterable[pa.Table],
    row_group_size: int | None = None,
    **options: Any,
) -> tuple[str, int]:
    temp_path, row_count = files.make_temp_path(layout.temp_directory), 0
    with (
        files.open_output(temp_path) as file,
        pq.ParquetWriter(file, schema, **(_WRITER_OPTIONS | options)) as writer,
    ):
        for batch in batches:
            writer.write_table(batch, row_group_size=row_group_size)
            row_count += len(batch)
    return temp_path, row_count


def stage_file(layout: DatasetLayout, recording_id: str, path: str, row_count: int, keep_source: bool = False) -> Shard:
    """Move the Parquet file `path` to the recording's staging directory, from which a commit installs it.

    The file is copied instead if `keep_source` is true or if it is outside the dataset.
    """
    if keep_source or not path.startswith(f"{layout.root}/"):
        source_path, path = path, files.make_temp_path(layout.temp_directory)
        files.copy_file(source_path, path)
    shard = describe_shard(path, row_count)
    files.move_file(path, layout.get_staged_path(recording_id, shard.checksum))
    return shard


def describe_shard(path: str, row_count: int) -> Shard:
    if (file_stat := files.stat_file(path)) is None:
        raise FileNotFoundError(path)
    return Shard(row_count, file_stat.size, files.compute_checksum(path))


def stage_shard(layout: DatasetLayout, recording_id: str, table: str, batches: Iterable[pa.Table]) -> Shard:
    return stage_file(layout, recording_id, *write_temp_shard(layout, table, batches))


def stage_rows(layout: DatasetLayout, recording_id: str, table: str, rows: Sequence[dict[str, Any]]) -> Shard:
    return stage_shard(layout, recording_id, table, [pa.Table.from_pylist(rows, TABLES[table])])


def stage_derived_shard(layout: DatasetLayout, recording_id: str, batches: Iterable[pa.Table]) -> Shard:
    """Stage a shard of a derived table. `batches` must not be empty: its first table defines the schema."""
    iterator = iter(batches)
    first_batch = next(iterator)
    all_batches = itertools.chain([first_batch], iterator)
    temp_file = _write_temp_file(layout, first_batch.schema, all_batches, use_dictionary=["recording_id"])
    return stage_file(layout, recording_id, *temp_file)


@contextlib.contextmanager
def open_shard(path: str, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    with files.open_input(path) as file:
        # pre_buffer reduces object store requests, but triples the latency of small local reads.
        yield pq.ParquetFile(file, metadata=metadata, pre_buffer=files.is_remote(path), page_checksum_verification=True)


def read_shard(path: str, columns: Sequence[str] | None = None) -> pa.Table:
    with open_shard(path) as parquet_file:
        return parquet_file.read(columns, use_threads=False)


def read_verified_shard(path: str, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
    """Read the whole file at `path`. Raises OSError unless it has the checksum of `shard`."""
    data = files.read_bytes(path)
    if files.compute_data_checksum(data) != shard.checksum:
        raise OSError(f"{path} does not match its checksum")
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def build_pool5_column(features: NDArray[np.float16]) -> pa.Array:
    """Wrap a (frames, 25088) array as an Arrow fixed-size list array."""
    values = pa.Array.from_buffers(pa.float16(), features.size, [None, pa.py_buffer(np.ascontiguousarray(features))])
    return pa.FixedSizeListArray.from_arrays(values, POOL5_SIZE)


def extract_pool5_array(frames: pa.Table) -> NDArray[np.float16]:
    """Copy the `pool5` column of `frames` into a new (frames, 25088) array."""
    chunks = [np.asarray(chunk.flatten()) for chunk in frames["pool5"].chunks]
    return np.concatenate([np.empty(0, np.float16), *chunks]).reshape(-1, POOL5_SIZE)
