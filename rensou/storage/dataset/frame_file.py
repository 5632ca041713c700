"""Random access to a `frames` shard, with pool5 decoded directly from its Parquet pages.

A column chunk that is not a single valid page of the kind that `rensou build` writes is read by pyarrow, which
handles other writers' files, and raises OSError for a corrupt page.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset.shards import extract_pool5_array, open_shard
from rensou.storage.io import files
from rensou.storage.io.parquet_pages import DataPage, decode_page, parse_page

RowIndices = NDArray[np.int64]

_ROW_GROUPS_PER_READ = 16


class FrameFile:
    """Reader of one `frames` shard. `frame_indices` and `times` have one element per row."""

    def __init__(self, path: str) -> None:
        self._path = path
        with open_shard(path) as parquet_file:
            index = parquet_file.read(["frame", "time"], use_threads=False)
            metadata = parquet_file.metadata
        self.frame_indices: NDArray[np.int32] = np.array(index["frame"].to_pylist(), np.int32)
        self.times: NDArray[np.float64] = np.array(index["time"].to_pylist(), np.float64)
        row_counts = [metadata.row_group(group_index).num_rows for group_index in range(metadata.num_row_groups)]
        self._row_offsets = np.cumsum([0, *row_counts])

    # Both properties are lazy: training reads no thumbnails, and the web pages read no features.
    @functools.cached_property
    def _metadata(self) -> pq.FileMetaData:
        with open_shard(self._path) as parquet_file:
            return parquet_file.metadata

    @functools.cached_property
    def _pool5_ranges(self) -> NDArray[np.int64]:
        """The start and end offset of each row group's pool5 chunk. A range is empty if its codec is not zstd."""
        with open_shard(self._path) as parquet_file:
            metadata = parquet_file.metadata
        column_index = [leaf.path.partition(".")[0] for leaf in metadata.schema].index("pool5")
        chunks = [metadata.row_group(index).column(column_index) for index in range(metadata.num_row_groups)]
        starts = [chunk.data_page_offset for chunk in chunks]
        sizes = [chunk.total_compressed_size if chunk.compression == "ZSTD" else 0 for chunk in chunks]
        return np.cumsum([starts, sizes], axis=0, dtype=np.int64).T

    def find_rows(self, frame_indices: Sequence[int] | NDArray[np.integer]) -> RowIndices:
        """Return the row indices of `frame_indices` in ascending order. Frames that are not stored are omitted."""
        return np.flatnonzero(np.isin(self.frame_indices, frame_indices))

    def get_row_groups(self, row_indices: RowIndices) -> NDArray[np.int64]:
        return np.searchsorted(self._row_offsets, row_indices, "right") - 1

    def read_frames(
        self, frame_indices: Sequence[int] | NDArray[np.integer], columns: Sequence[str] = FRAMES.names
    ) -> pa.Table:
        """Return the rows that `find_rows` selects."""
        row_indices = self.find_rows(frame_indices)
        if not len(row_indices):
            return FRAMES.empty_table().select(columns)
        row_groups, group_positions = np.unique(self.get_row_groups(row_indices), return_inverse=True)
        with open_shard(self._path, self._metadata) as parquet_file:
            table = parquet_file.read_row_groups(row_groups.tolist(), list(columns), use_threads=False)
        group_ends = self._row_offsets[row_groups + 1]
        table_ends = np.cumsum(group_ends - self._row_offsets[row_groups])
        table_indices = row_indices + (table_ends - group_ends)[group_positions]
        contiguous_runs = np.split(table_indices, np.flatnonzero(np.diff(table_indices) > 1) + 1)
        return pa.concat_tables([table.slice(run[0], len(run)) for run in contiguous_runs])

    def read_pool5(self, frame_indices: Sequence[int] | NDArray[np.integer]) -> NDArray[np.float16]:
        """Return the features of the rows that `find_rows` selects, as a new (frames, 25088) array."""
        row_indices = self.find_rows(frame_indices)
        chunks = [features for _, features in self.iter_pool5_groups(row_indices)] if len(row_indices) else []
        return np.concatenate([np.empty((0, POOL5_SIZE), np.float16), *chunks])

    def iter_pool5_groups(self, row_indices: RowIndices) -> Iterator[tuple[RowIndices, NDArray[np.float16]]]:
        """For each row group, yield indices into `row_indices` and the (frames, 25088) features of those rows."""
        row_groups = self.get_row_groups(row_indices)
        group_indices = np.unique(row_groups)
        for group_index, page in zip(group_indices.tolist(), self.read_pool5_pages(group_indices), strict=True):
            start, end = self._row_offsets[group_index : group_index + 2]
            features = decode_page(page, (end - start, POOL5_SIZE)) if page else None
            if features is None:
                with open_shard(self._path, self._metadata) as parquet_file:
                    table = parquet_file.read_row_group(group_index, ["pool5"], use_threads=False)
                features = extract_pool5_array(table)
            positions = np.flatnonzero(row_groups == group_index)
            yield positions, features[row_indices[positions] - start]

    def read_pool5_pages(self, group_indices: NDArray[np.int64]) -> Iterator[DataPage | None]:
        """Yield the result of `parse_page` for each of the ascending `group_indices`."""
        # Reads of adjacent row groups are coalesced, because each read from an object store is one request.
        is_run_start = (np.diff(group_indices) > 1) | (group_indices[1:] % _ROW_GROUPS_PER_READ == 0)
        with files.open_input(self._path) as file:
            for ranges in np.split(self._pool5_ranges[group_indices], np.flatnonzero(is_run_start) + 1):
                run_offset = file.seek(int(ranges[0, 0]))
                data = memoryview(file.read(int(ranges[-1, 1]) - run_offset))
                for start, end in (ranges - run_offset).tolist():
                    yield parse_page(data[start:end])
