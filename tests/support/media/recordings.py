"""Helpers that write small recordings, and read a dataset's rows as Python values."""

import os
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from rensou.demo.broadcasts import Broadcast, Caption, Scene, write_broadcast
from rensou.schemas.tables import TABLES

KANA = "あいうえおかきくけこさしすせそたちつてとなにぬねのはひふへほまみむめもやゆよらりるれろわ"


def generate_lines(seed, count=4):
    """Return `count` sentences of random kana."""
    rng = random.Random(seed)
    return ["".join(rng.choices(KANA, k=14)) + "。" for _ in range(count)]


def backdate_file(path, seconds=3600):
    """Decrease the mtime of `path`, so that a build does not wait for it to stabilise."""
    file_stat = path.stat()
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns - seconds * 10**9))
    return path


def write_recording(path, seed=0, texts=None, caption_duration=0.5, **overrides):
    """Write a broadcast with two alternating speakers. A frame's grey level is 10 × its time + `seed`."""
    texts = generate_lines(seed) if texts is None else texts
    speaker_labels = ["（佐藤）", "（鈴木）"]
    captions = [
        Caption(
            0.25 + index * caption_duration, 0.25 + (index + 1) * caption_duration, speaker_labels[index % 2] + text
        )
        for index, text in enumerate(texts)
    ]
    scene = Scene(0, lambda time: np.full((36, 64, 3), (int(time * 10) + seed) % 256, np.uint8))
    path.parent.mkdir(parents=True, exist_ok=True)
    broadcast = Broadcast(max(len(texts), 2) * caption_duration + 1, captions, [scene], size=(64, 48), **overrides)
    return backdate_file(write_broadcast(path, broadcast))


def write_subtitles(path, texts, caption_duration=0.5):
    cues = [
        f"00:{index * caption_duration:06.3f} --> 00:{(index + 1) * caption_duration:06.3f}\n{text}\n"
        for index, text in enumerate(texts)
    ]
    path.write_text("WEBVTT\n\n" + "\n".join(cues), encoding="utf-8")
    return backdate_file(path)


def read_table_rows(dataset, table):
    """Read every file in the table's directory, ignoring the catalogue, as a third-party Parquet reader does."""
    rows = []
    for path in sorted(Path(dataset, table).glob("*")):
        shard = pq.read_table(path)
        if table == "frames":
            pool5 = np.asarray(shard["pool5"].combine_chunks().flatten()).reshape(len(shard), -1)
            shard = shard.drop_columns("pool5").append_column("pool5", [[row.tobytes() for row in pool5]])
        rows += shard.to_pylist()
    return rows


def read_all_tables(dataset):
    return {table: read_table_rows(dataset, table) for table in TABLES}


def assert_referential_integrity(dataset):
    """Assert that every row that is referenced by a row on disk is also on disk."""
    tables = read_all_tables(dataset)
    frame_keys = {(row["recording_id"], row["frame"]) for row in tables["frames"]}
    turn_texts = {(row["recording_id"], row["turn"]): row["text"] for row in tables["turns"]}
    for turn in tables["turns"]:
        window = range(turn["first_frame"], turn["first_frame"] + turn["frame_count"])
        assert frame_keys >= {(turn["recording_id"], frame_index) for frame_index in window}
    for pair in tables["pairs"]:
        assert turn_texts[pair["recording_id"], pair["turn"]] == pair["utterance"]
        assert turn_texts[pair["recording_id"], pair["response_turn"]] == pair["response"]
    ids_with_pairs = {pair["recording_id"] for pair in tables["pairs"]}
    assert ids_with_pairs >= {row["recording_id"] for row in tables["recordings"] if not row["duplicate_of"]}
