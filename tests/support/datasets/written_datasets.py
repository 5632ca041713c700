"""Datasets that are written directly through the storage layer, for tests that need no video."""

import cv2
import numpy as np
import pyarrow as pa

from rensou.schemas.captions import Pair, Turn
from rensou.schemas.programme import Programme
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset.catalogue import CatalogueEntry, read_catalogue
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.rows import build_pair_rows, build_turn_rows
from rensou.storage.dataset.shards import build_pool5_column, stage_rows, stage_shard
from rensou.storage.dataset.writing import create_run_id, get_writer, prepare_dataset
from rensou.storage.io import files

INJECTION_PAYLOAD = '</script><img src=x onerror=alert(1)><b>"=1+1'


def encode_grey_jpeg(level):
    return cv2.imencode(".jpg", np.full((108, 192, 3), level, np.uint8))[1].tobytes()


def write_dataset(path, recordings, settings=None, skipped=()):
    """Write a dataset. Each item of `recordings` is a dict of keyword arguments for `_stage_recording`.

    Turn n lasts 2 s and has one frame, with grey level 10 × n.
    """
    layout, settings = DatasetLayout.from_path(path), settings or DatasetSettings()
    prepare_dataset(layout, settings)
    writer = get_writer(layout, create_run_id())
    for skipped_input in skipped:
        writer.record_skipped(skipped_input)
    writer.commit_entries(
        _stage_recording(layout, settings, index, **options) for index, options in enumerate(recordings)
    )
    writer.finish_run(delete_work_directory=True)
    return layout, read_description(layout), read_catalogue(layout)


def _stage_recording(
    layout, settings, recording_index, texts, title=None, genre="news", split="train", speaker=None, **metadata_fields
):
    recording_id, turn_count = f"{recording_index:016x}", len(texts)
    indices = range(turn_count)
    turns = [
        Turn(0, 2.0 * index, 2.0 * index + 2, speaker, "dialogue", text, tuple(text))
        for index, text in enumerate(texts)
    ]
    pairs = [Pair(index, index + 1, None) for index in indices[:-1]]
    turn_rows = build_turn_rows(recording_id, turns, pairs, [range(index, index + 1) for index in indices], split)
    frame_columns = [
        [recording_id] * turn_count,
        list(indices),
        [2.0 * index + 1 for index in indices],
        build_pool5_column(np.eye(turn_count, POOL5_SIZE, dtype=np.float16)),
        [encode_grey_jpeg(10 * index % 256) if settings.thumbnails else None for index in indices],
    ]
    shards = {"frames": stage_shard(layout, recording_id, "frames", [pa.table(frame_columns, schema=FRAMES)])}
    metadata = RecordingMetadata(
        **{"duration": 2.0 * turn_count, "language": "ja", **metadata_fields},
        caption_source="arib",
        programme=Programme(title, None, genre),
    )
    source = RecordingSource(FileStat(files.make_absolute(f"/recordings/{recording_index}.ts"), 0, 0))
    entry = CatalogueEntry(recording_id, source, None, (), metadata, split, shards=shards)
    for table, rows in [("turns", turn_rows), ("pairs", build_pair_rows(entry, turn_rows))]:
        if rows:
            shards[table] = stage_rows(layout, recording_id, table, rows)
    return entry
