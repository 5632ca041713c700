"""Run time of `rensou report` on a million pairs, compared with reading those pairs with pyarrow.

    python benchmarks/web/report.py [--recordings 2000] [--pairs 1000000] [--footage VIDEO]

The dataset replicates one synthetic recording: text shards are copied and frame shards hard-linked. The
thumbnails come from the footage, or else from textured noise, which is harder to compress than television.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pyarrow as pa

from rensou import open_dataset
from rensou.schemas.captions import Pair, Turn
from rensou.schemas.programme import Programme
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset.card import write_card
from rensou.storage.dataset.catalogue import CatalogueEntry, read_catalogue
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.rows import build_pair_rows, build_turn_rows
from rensou.storage.dataset.shards import build_pool5_column, stage_rows, stage_shard
from rensou.storage.dataset.writing import prepare_dataset
from rensou.storage.io import files
from rensou.transforms.frames.pixels import encode_jpeg

FRAMES_PER_TURN, IMAGE_COUNT = 7, 64
GENRES = ("news", "drama", "anime", "variety", "documentary")


def generate_thumbnails(footage_path, rng):
    if footage_path is None:
        noise = [rng.integers(0, 256, (24, 24, 3), np.uint8) for _ in range(IMAGE_COUNT)]
        images = [cv2.resize(image, (224, 224), interpolation=cv2.INTER_CUBIC) for image in noise]
    else:
        capture = cv2.VideoCapture(footage_path)
        frames = [frame for succeeded, frame in (capture.read() for _ in range(IMAGE_COUNT)) if succeeded]
        images = [cv2.resize(frame, (224, 224), interpolation=cv2.INTER_AREA)[..., ::-1] for frame in frames]
    return [encode_jpeg(cv2.resize(image, (192, 108), interpolation=cv2.INTER_AREA), 70) for image in images]


def stage_recording(layout, recording_id, pair_count, footage_path):
    rng = np.random.default_rng(0)
    words = ["".join(map(chr, rng.integers(0x3042, 0x3093, size))) for size in rng.integers(1, 4, 20_000)]
    turns = []
    for index in range(pair_count + 1):
        tokens = tuple(words[rank % len(words)] for rank in rng.zipf(1.2, 2 + rng.poisson(9)))
        turns.append(Turn(0, 4.0 * index, 4.0 * index + len(tokens) / 4, None, "dialogue", "".join(tokens), tokens))
    windows = [range(index * FRAMES_PER_TURN, (index + 1) * FRAMES_PER_TURN) for index in range(len(turns))]
    pairs = [Pair(index, index + 1, None) for index in range(pair_count)]
    turn_rows = build_turn_rows(recording_id, turns, pairs, windows, "train")
    thumbnails = generate_thumbnails(footage_path, rng)
    features = rng.random((IMAGE_COUNT, POOL5_SIZE))
    features = build_pool5_column((features * (features < 0.12) * 50).astype(np.float16))

    def generate_frame_tables():
        for start in range(0, len(turn_rows) * FRAMES_PER_TURN, IMAGE_COUNT):
            indices = np.arange(start, start + IMAGE_COUNT, dtype=np.int32)
            jpegs = [thumbnails[index % len(thumbnails)] for index in indices]
            columns = [[recording_id] * IMAGE_COUNT, indices, indices * 4 / FRAMES_PER_TURN, features, jpegs]
            yield pa.table(columns, schema=FRAMES)

    metadata = RecordingMetadata(0.0, "arib", programme=Programme(genre="news"))
    entry = CatalogueEntry(recording_id, RecordingSource(FileStat("", 0, 0)), None, (), metadata, "train")
    return {
        "frames": stage_shard(layout, recording_id, "frames", generate_frame_tables()),
        "turns": stage_rows(layout, recording_id, "turns", turn_rows),
        "pairs": stage_rows(layout, recording_id, "pairs", build_pair_rows(entry, turn_rows)),
    }


def write_synthetic_dataset(path, recording_count, pairs_per_recording, footage_path=None):
    layout, template_id = DatasetLayout.from_path(path), "0" * 16
    prepare_dataset(layout, DatasetSettings())
    catalogue = read_catalogue(layout)
    shards = stage_recording(layout, template_id, pairs_per_recording, footage_path)
    template_metadata = RecordingMetadata(4.0 * pairs_per_recording, "arib", "ja", dropped={"ruby": 40})
    for index in range(recording_count):
        recording_id, title = files.compute_digest(index)[:16], f"連想テレビ特集 第{index}回「春の旅」"
        for table, shard in shards.items():
            files.make_directory(layout.get_table_directory(table))
            copy_shard = os.link if table == "frames" else shutil.copyfile
            copy_shard(layout.get_staged_path(template_id, shard.checksum), layout.get_shard_path(table, recording_id))
        metadata = replace(template_metadata, programme=Programme(title, "連想テレビ", GENRES[index % len(GENRES)]))
        metadata = replace(metadata, damage={"lost_packets": index}) if index % 10 == 9 else metadata
        source = RecordingSource(FileStat(f"/recordings/{title}.ts", 0, 0))
        catalogue.recordings[recording_id] = CatalogueEntry(
            recording_id, source, None, (), metadata, "train", shards=shards, format_version=2
        )
    layout.write_file(layout.catalogue_path, msgspec.json.encode(catalogue))
    return layout, catalogue


def measure_seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recordings", type=int, default=2000)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--footage")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        layout, catalogue = write_synthetic_dataset(
            directory, options.recordings, options.pairs // options.recordings, options.footage
        )
        command = [sys.executable, "-m", "rensou", "report", directory]
        report_seconds = measure_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
        report_bytes, dataset = Path(directory, "report.html").stat().st_size, open_dataset(directory)
        read_seconds = measure_seconds(dataset.pairs.to_table)
        write_card(layout, dataset.description, catalogue)
        card_seconds = measure_seconds(lambda: write_card(layout, dataset.description, catalogue))
    print(f"{len(dataset):,} pairs in {len(dataset.entries):,} recordings")
    print(f"pyarrow, reading the pairs: {read_seconds:5.1f} s")
    print(
        f"rensou report:              {report_seconds:5.1f} s, {report_seconds / read_seconds:.1f} times that; "
        f"{report_bytes / 1e6:.1f} MB"
    )
    print(f"rewriting the card:         {card_seconds:5.2f} s")
    if report_seconds >= 20 or report_bytes >= 10e6:
        sys.exit("The report exceeded its target of 20 s and 10 MB.")


if __name__ == "__main__":
    main()
