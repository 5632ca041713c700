"""CPU time per stored frame of a build whose model costs nothing. This time limits the rate at which a GPU is fed.

    python benchmarks/dataset/host.py RECORDING.ts [--rounds 3]

The PTransforms run in this process, which therefore owns the model. The model returns real VGG16 features of the
recording, computed beforehand, so that compression takes its usual time. Decoding is the time that this build spends
in `decode_span`, with scaling and thumbnails. Start-up is excluded by subtracting a build of the first 5% of the file.
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import apache_beam as beam
import numpy as np
import psutil
import pyarrow.parquet as pq
from host_timing import decode_with_timer

from rensou.pipelines import ExtractFeatures, MatchRecordings, ReadTurns, WriteDataset
from rensou.pipelines.workers import span_tasks
from rensou.transforms.demux import demux_recording
from rensou.transforms.features.models import Vgg16Spec
from rensou.transforms.frames import decode_span, plan_span, select_candidates

GPU_BATCH_SIZE, SAMPLE_FRAME_COUNT = 512, 24


class ZeroCostModel:
    precision, batch_size, concurrency = "float16", GPU_BATCH_SIZE, 2

    def __init__(self, path):
        index = demux_recording(path).index
        candidates = select_candidates(index, 2)
        frame_indices = np.linspace(0, len(candidates.times) - 1, SAMPLE_FRAME_COUNT).astype(int).tolist()
        frames = decode_span(path, plan_span(index, candidates, frame_indices))
        features = Vgg16Spec().load_model("cpu")(np.stack([frame.pixels for frame in frames]))
        self.feature_size = features.shape[1]
        self._features = np.resize(features, (self.batch_size, self.feature_size))

    def __call__(self, pixels):
        return self._features[: len(pixels)]


def get_cpu_seconds():
    """Return the CPU time of this process, and that of its decoder subprocesses."""
    children = psutil.Process().children(recursive=True)
    return np.array([time.process_time(), sum(sum(child.cpu_times()[:2]) for child in children)])


def measure_build(path):
    """Return the stored frame count, and the CPU seconds of decoding, of this process and of its subprocesses."""
    with tempfile.TemporaryDirectory() as directory, tempfile.NamedTemporaryFile() as times_file:
        start_seconds = get_cpu_seconds()
        with (
            mock.patch.object(span_tasks, "decode_to_memory", partial(decode_with_timer, times_file.name)),
            beam.Pipeline("FnApiRunner") as pipeline,
        ):
            _ = pipeline | MatchRecordings(path) | ReadTurns() | ExtractFeatures("cpu") | WriteDataset(directory)
        seconds = get_cpu_seconds() - start_seconds
        frame_count = len(pq.read_table(Path(directory, "frames"), columns=["frame"]))
        return np.array([frame_count, sum(map(float, times_file)), *seconds])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="medians are reported")
    arguments = parser.parse_args()
    path = str(arguments.recording)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for decoders to import host_timing
    model, results = ZeroCostModel(path), []
    with (
        mock.patch.object(Vgg16Spec, "load_model", return_value=model),
        tempfile.NamedTemporaryFile(suffix=".ts") as prefix_file,
        arguments.recording.open("rb") as recording_file,
    ):
        prefix_file.write(recording_file.read(arguments.recording.stat().st_size // 20))
        prefix_file.flush()
        measure_build(path)  # starts the decoders
        for _ in range(arguments.rounds):
            frame_count, *seconds = measure_build(path) - measure_build(prefix_file.name)
            decoding, owner, decoders = 1000 * np.array(seconds) / frame_count
            results.append((decoding, owner + decoders - decoding, owner))
    decoding, other, owner = np.median(results, axis=0)
    print(f"decoding:                        {decoding:5.2f} ms per frame ({frame_count:.0f} frames)")
    print(f"all other host work:             {other:5.2f} ms, {other / decoding:.0%} of decoding")
    print(f"the process that owns the model: {owner:5.2f} ms, {owner / decoding:.0%} of decoding")
    print(f"upper bound for 16 such cores:   {1000 / max((decoding + other) / 16, owner):.0f} frames/s")


if __name__ == "__main__":
    main()
