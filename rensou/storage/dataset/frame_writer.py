"""Writes `frames` files. Features are compressed once, into a span's file, and their pages are copied to the shard."""

from collections.abc import Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rensou.schemas.tables import FRAMES
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.shards import FRAME_WRITER_OPTIONS, FRAMES_PER_ROW_GROUP
from rensou.storage.io.parquet_pages import DataPage, PageSplicingWriter, encode_page

_SCHEMA_WITHOUT_POOL5 = FRAMES.remove(FRAMES.get_field_index("pool5"))
_ROW_GROUPS_PER_COPY = 16  # bounds the memory that merging uses


def write_frame_file(
    file: IO[bytes],
    frame_indices: Sequence[int],
    times: Sequence[float],
    features: NDArray[np.float16],
    thumbnails: Sequence[bytes | None],
) -> None:
    """Write the frames of a span, in ascending order. `recording_id` is null until `merge_frame_files` sets it."""
    writer = PageSplicingWriter(file, FRAMES, "pool5", FRAME_WRITER_OPTIONS)
    table = pa.table([[None] * len(times), frame_indices, times, thumbnails], _SCHEMA_WITHOUT_POOL5)
    if starts := range(0, len(table), FRAMES_PER_ROW_GROUP):
        writer.write_row_groups(
            [table.slice(start, FRAMES_PER_ROW_GROUP) for start in starts],
            [encode_page(features[start : start + FRAMES_PER_ROW_GROUP]) for start in starts],
        )
    writer.write_footer()


def merge_frame_files(
    file: IO[bytes],
    recording_id: str,
    sources: Sequence[tuple[FrameFile, NDArray[np.integer]]],
    required_indices: Sequence[int],
    thumbnails: bool = True,
) -> int:
    """Write a recording's `frames` shard, in frame order, and return its row count.

    Args:
        file: The output.
        recording_id: The value of the `recording_id` column.
        sources: Each input, with the frame indices to take from it. No index is taken from two inputs.
        required_indices: The frame indices to keep.
        thumbnails: If False, the `thumbnail` column is null.
    """
    writer = PageSplicingWriter(file, FRAMES, "pool5", FRAME_WRITER_OPTIONS)
    for source, rows in _plan_copies(sources, required_indices):
        group_rows = np.split(rows, np.flatnonzero(np.diff(source.get_row_groups(rows))) + 1)
        for start in range(0, len(group_rows), _ROW_GROUPS_PER_COPY):
            groups = group_rows[start : start + _ROW_GROUPS_PER_COPY]
            frame_indices = source.frame_indices[np.concatenate(groups)]
            stored = source.read_frames(frame_indices, ["frame", "time", "thumbnail"])
            images = stored["thumbnail"] if thumbnails else [None] * len(stored)
            columns = [[recording_id] * len(stored), stored["frame"], stored["time"], images]
            table = pa.table(columns, _SCHEMA_WITHOUT_POOL5)
            ends = np.cumsum([len(group) for group in groups])
            tables = [table.slice(end - len(group), len(group)) for end, group in zip(ends, groups, strict=True)]
            writer.write_row_groups(tables, _get_pages(source, groups))
    writer.write_footer()
    return writer.row_count


def _plan_copies(
    sources: Sequence[tuple[FrameFile, NDArray[np.integer]]], required_indices: Sequence[int]
) -> list[tuple[FrameFile, NDArray[np.int64]]]:
    """Return each run of consecutive output rows that has one source, as that source and its row indices."""
    source_rows = [source.find_rows(indices) for source, indices in sources]
    rows = np.concatenate(source_rows)
    source_indices = np.repeat(np.arange(len(sources)), [len(rows) for rows in source_rows])
    frame_indices = np.concatenate(
        [source.frame_indices[rows] for (source, _), rows in zip(sources, source_rows, strict=True)]
    )
    order = np.argsort(frame_indices)
    order = order[np.isin(frame_indices[order], required_indices)]
    runs = np.split(order, np.flatnonzero(np.diff(source_indices[order])) + 1)
    return [(sources[source_indices[run[0]]][0], rows[run]) for run in runs if len(run)]


def _get_pages(source: FrameFile, groups: list[NDArray[np.int64]]) -> list[DataPage]:
    """Return a page for the row indices of each of `groups`, encoded again only if the stored one cannot be copied."""
    stored_pages = source.read_pool5_pages(source.get_row_groups(np.array([rows[0] for rows in groups])))
    list_size = FRAMES.field("pool5").type.list_size
    return [
        page
        if page and page.has_checksum and page.value_count == len(rows) * list_size
        else encode_page(source.read_pool5(source.frame_indices[rows]))
        for rows, page in zip(groups, stored_pages, strict=True)
    ]
