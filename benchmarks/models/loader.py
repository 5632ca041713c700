"""The training loader on one core: shuffled frames per second, and peak memory on a dataset ten times as large.

    python benchmarks/models/loader.py [--recordings 5] [--control]

The baseline reads each pair's window separately in shuffled order, as a plain PyTorch dataset would. Each recording is
30 minutes of features that are 88% zeros, in turns of 2 to 10 frames. All recordings are hard links to one file, so
disk I/O is not measured.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.shards import build_pool5_column, describe_shard, extract_pool5_array, write_temp_shard
from rensou.storage.dataset.writing import create_run_id, get_writer, prepare_dataset

FRAMES_PER_RECORDING, FRAMES_PER_TABLE = 3600, 240


def write_frames(root, recording_count):
    layout, rng = DatasetLayout.from_path(root), np.random.default_rng(0)
    prepare_dataset(layout, DatasetSettings())
    noise = rng.standard_normal((FRAMES_PER_TABLE, POOL5_SIZE), np.float32)
    features = np.maximum(0, 12 * (noise - 1.175)).astype(np.float16)
    frame_indices = np.arange(FRAMES_PER_RECORDING, dtype=np.int32).reshape(-1, FRAMES_PER_TABLE)
    tables = (
        pa.table(
            [["0"] * FRAMES_PER_TABLE, indices, indices / 2, build_pool5_column(features), [None] * FRAMES_PER_TABLE],
            schema=FRAMES,
        )
        for indices in frame_indices
    )
    temp_path, row_count = write_temp_shard(layout, "frames", tables)
    shard, entries = describe_shard(temp_path, row_count), []
    metadata = RecordingMetadata(FRAMES_PER_RECORDING / 2, "vtt", "en")
    for recording_id in map(str, range(recording_count)):
        staged_path = Path(layout.get_staged_path(recording_id, shard.checksum))
        staged_path.parent.mkdir(parents=True)
        staged_path.hardlink_to(temp_path)
        source = RecordingSource(FileStat(f"/recordings/{recording_id}.ts", 0, 0))
        entries.append(CatalogueEntry(recording_id, source, None, (), metadata, "train", shards={"frames": shard}))
    writer = get_writer(layout, create_run_id())
    writer.commit_entries(entries)
    writer.finish_run()


def generate_windows(recording_count):
    """Return the recording index, the first frame and the frame count of each pair."""
    boundaries = np.cumsum([0, *np.random.default_rng(0).integers(2, 11, FRAMES_PER_RECORDING)])
    boundaries = boundaries[boundaries <= FRAMES_PER_RECORDING]
    recording_indices = np.repeat(np.arange(recording_count), len(boundaries) - 1)
    return recording_indices, np.tile(boundaries[:-1], recording_count), np.tile(np.diff(boundaries), recording_count)


def measure_loader(root, recording_count, control):
    import torch

    from rensou.training.data.corpus import Corpus, FrameWindows
    from rensou.training.neural.data.frames import WindowReader
    from rensou.training.neural.data.loader import BatchLoader, SplitView
    from rensou.training.neural.data.vocabulary import Vocabulary
    from rensou.training.neural.settings import Step1Settings

    torch.set_num_threads(1)
    recording_indices, first_frames, frame_counts = generate_windows(recording_count)
    corpus = Corpus.from_tokens(
        ([["a"] * 2 * n], ["b"] * 2 * m) for n, m in zip(frame_counts, frame_counts[::-1], strict=True)
    )
    pairs = replace(
        corpus.train, windows=FrameWindows(recording_indices, first_frames, frame_counts, first_frames, frame_counts)
    )
    reader = WindowReader(
        Dataset(root), [str(index) for index in range(recording_count)], pairs.windows, Step1Settings(control=control)
    )
    start_time = time.process_time()
    loader = BatchLoader(SplitView("train", pairs, range(len(pairs))), Vocabulary(corpus.words), 64, reader)
    frame_count = sum(len(batch.frames.features) for batch in loader.iter_epoch(0))
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return frame_count, frame_count / (time.process_time() - start_time), peak_mib


def measure_per_pair_reads(root, recording_count):
    frame_files = [Dataset(root).open_frames(str(index)) for index in range(recording_count)]
    sampled_windows = np.random.default_rng(0).permutation(np.stack(generate_windows(recording_count), 1))[:1000]
    start_time = time.process_time()
    frame_count = sum(
        len(extract_pool5_array(frame_files[index].read_frames(range(first_frame, first_frame + count), ["pool5"])))
        for index, first_frame, count in sampled_windows
    )
    return frame_count / (time.process_time() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recordings", type=int, default=5, help="in the smaller dataset")
    parser.add_argument("--control", action="store_true", help="shuffle the frames across pairs")
    options = parser.parse_args()
    recording_count = options.recordings
    with tempfile.TemporaryDirectory() as root:
        write_frames(root, 10 * recording_count)
        baseline_speed = measure_per_pair_reads(root, recording_count)
        print(f"pair by pair: {baseline_speed:,.0f} frames/s")
        for count in (recording_count, 10 * recording_count):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                frame_count, speed, peak_mib = executor.submit(measure_loader, root, count, options.control).result()
            throughput = f"{speed:,.0f} frames/s ({speed / baseline_speed:.1f}x)"
            print(f"Rensou, {frame_count:,} frames: {throughput}, peak memory {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
