"""Measures how the cost of keeping a dataset grows with its size.

    python benchmarks/dataset/rerun.py [--recordings 1000 10000] [--commits 100 1000]

Reruns: one sample broadcast is built, then hard-linked under new IDs, each with the passage index rows of a 30-minute
programme. The baseline is `find`, which only lists the same files. Each time is the best of three.
Commits: recordings of 40 turns and one frame go through the writer, and the bytes that it writes are counted (Linux).
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pyarrow as pa

from rensou.demo.broadcasts import Broadcast, Caption, Scene, write_broadcast
from rensou.schemas.captions import Pair, Turn
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import FRAMES, POOL5_SIZE, SIGNATURE_TABLE
from rensou.storage.dataset.catalogue import read_catalogue
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.index import PassageIndex
from rensou.storage.dataset.passages.text import Signature
from rensou.storage.dataset.shards import build_pool5_column, stage_shard
from rensou.storage.dataset.writing import RecordingDraft, create_run_id, get_writer, prepare_dataset
from rensou.storage.io import files

SIGNATURE_ROWS = 800
RENSOU = [sys.executable, "-m", "rensou"]


def generate_lines(count):
    return ["".join(chr(random.randrange(0x3042, 0x3093)) for _ in range(14)) + "。" for _ in range(count)]


def write_recording(directory):
    speakers = ["（佐藤）", "（鈴木）"]
    captions = [Caption(index, index + 1, speakers[index % 2] + line) for index, line in enumerate(generate_lines(4))]
    path = write_broadcast(directory / f"{random.getrandbits(64):x}.ts", Broadcast(5, captions, [Scene(0, "snow")]))
    os.utime(path, (time.time() - 60,) * 2)


def measure_command(command, prepare=lambda: None):
    """Return the least CPU seconds and the least wall seconds of three runs, as text, and the last run's output."""
    runs = []
    for _ in range(3):
        prepare()
        start_usage, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        runs.append((sum(usage[:2]) - sum(start_usage[:2]), time.perf_counter() - start_time))
    return "{:.2f} s CPU, {:.2f} s wall".format(*map(min, zip(*runs, strict=True))), output


def expand_dataset(layout, recording_count):
    catalogue, rng = read_catalogue(layout), np.random.default_rng()
    template = next(iter(catalogue.recordings.values()))
    for index in range(len(catalogue.recordings), recording_count):
        recording_id, path = f"{index:016x}", Path(template.source.path).with_name(f"番組{index}.ts")
        os.link(template.source.path, path)
        os.link(layout.get_manifest_path(template.recording_id), layout.get_manifest_path(recording_id))
        for table in template.shards:
            os.link(layout.get_shard_path(table, template.recording_id), layout.get_shard_path(table, recording_id))
        catalogue.recordings[recording_id] = msgspec.structs.replace(
            template, recording_id=recording_id, source=RecordingSource(files.stat_file(str(path)))
        )
    layout.write_file(layout.catalogue_path, msgspec.json.encode(catalogue))
    index = PassageIndex.load(layout)
    index.synchronise(
        {key: entry.shards[SIGNATURE_TABLE].checksum for key, entry in catalogue.recordings.items()},
        lambda _: Signature(
            np.sort(rng.integers(2**64, size=SIGNATURE_ROWS, dtype=np.uint64)), np.ones(SIGNATURE_ROWS)
        ),
    )
    index.save(layout)


def measure_reruns(root, recording_counts):
    input_directory, layout = root / "recordings", DatasetLayout.from_path(root / "dataset")
    input_directory.mkdir()
    write_recording(input_directory)
    build_command = [*RENSOU, "build", input_directory, "-o", layout.root, "--json"]
    subprocess.check_output(build_command)
    for recording_count in recording_counts:
        expand_dataset(layout, recording_count)
        rerun_time, summary = measure_command(build_command)
        assert json.loads(summary)["skipped_because"] == {"unchanged": recording_count}
        addition_time, summary = measure_command(build_command, lambda: write_recording(input_directory))
        assert json.loads(summary)["done"] == 1
        first_pair_script = f"import rensou; rensou.open_dataset({layout.root!r})[-1]"
        print(f"{recording_count:,} recordings\n  rerun:      {rerun_time}\n  adding one: {addition_time}")
        print("  find:      ", measure_command(["find", root, "-printf", "%s %T@ %p\n"])[0])
        print("  info:      ", measure_command([*RENSOU, "info", layout.root])[0])
        print("  first pair:", measure_command([sys.executable, "-c", first_pair_script])[0])


def measure_commits(root, recording_count):
    layout, process = DatasetLayout.from_path(root), psutil.Process()
    start_bytes, start_time = process.io_counters().write_chars, time.process_time()
    prepare_dataset(layout, DatasetSettings())
    writer, pairs = get_writer(layout, create_run_id()), [Pair(index, index + 1, True) for index in range(39)]
    for _ in range(recording_count):
        recording_id = f"{random.getrandbits(64):016x}"
        turns = [Turn(0, 0, 1, None, "dialogue", line, tuple(line)) for line in generate_lines(40)]
        source = RecordingSource(FileStat(f"/recordings/{recording_id}.ts", 1, 1))
        draft = RecordingDraft(recording_id, source, RecordingMetadata(1, "arib"), [], turns, pairs, {}, 2)
        columns = [[recording_id], [0], [0.0], build_pool5_column(np.zeros(POOL5_SIZE, np.float16)), [None]]
        frames = stage_shard(layout, recording_id, "frames", [pa.table(columns, schema=FRAMES)])
        writer.commit_recording(draft, frames, [range(1)] * len(turns), "float32")
    writer.finish_run(delete_work_directory=True)
    written_size, seconds = process.io_counters().write_chars - start_bytes, time.process_time() - start_time
    size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    print(
        f"{recording_count:,} commits: {written_size / 1e6:.1f} MB written for a dataset of {size / 1e6:.1f} MB, "
        f"{1000 * seconds / recording_count:.0f} ms CPU each"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recordings", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--commits", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for recording_count in options.commits:
            measure_commits(Path(root, f"commits-{recording_count}"), recording_count)
        if options.recordings:
            measure_reruns(Path(root), options.recordings)


if __name__ == "__main__":
    main()
