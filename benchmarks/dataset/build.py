"""Compares end-to-end `rensou build` throughput with the fastest CPU pipeline assembled from other tools.

    pip install openvino
    python benchmarks/dataset/build.py RECORDING [--no-peer]

The peer is ffmpeg decoding key frames only, VGG16 in OpenVINO's throughput mode at its default precision (bfloat16
where the CPU has it), and pyarrow. Each side is timed as a whole process on every core, and is credited with the frames
that it stores. A broadcast has two key frames per second, which is Rensou's default sampling rate.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FRAME_SHAPE = (1, 224, 224, 3)
ROW_GROUP_SIZE = 64


def compile_openvino_model():
    """Return VGG16 up to pool5 as an OpenVINO model that takes uint8 RGB pixels."""
    import numpy as np
    import openvino
    from openvino import opset13 as ops

    from rensou.transforms.features.vgg16 import MEAN, STD
    from rensou.transforms.features.weights import load_layers, locate_weights

    pixels = ops.parameter(FRAME_SHAPE, np.uint8)
    node = ops.transpose((ops.convert(pixels, np.float32) - MEAN) / STD, [0, 3, 1, 2])
    for layer in load_layers(locate_weights(None)):
        node = ops.convolution(node, layer.weight, [1, 1], [1, 1], [1, 1], [1, 1])
        node = ops.relu(node + layer.bias.reshape(1, -1, 1, 1))
        if layer.has_pooling:
            node = ops.max_pool(node, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]).output(0)
    return openvino.compile_model(openvino.Model([node], [pixels]), "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})


def run_baseline(recording: str, output_directory: str) -> None:
    import ffmpeg
    import numpy as np
    import openvino
    import pyarrow as pa
    import pyarrow.parquet as pq

    frames = ffmpeg.input(recording, skip_frame="nokey").filter("scale", 224, 224)
    output = frames.output("pipe:", format="rawvideo", pix_fmt="rgb24", fps_mode="passthrough", loglevel="error")
    decoder = output.run_async(pipe_stdout=True)
    features = {}
    queue = openvino.AsyncInferQueue(compile_openvino_model())
    queue.set_callback(lambda request, index: features.update({index: request.get_output_tensor().data.astype("f2")}))
    schema = pa.schema([("pool5", pa.list_(pa.float16(), 25088))])
    Path(output_directory, "frames").mkdir()
    path = f"{output_directory}/frames/0.parquet"
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, write_statistics=False) as writer:

        def write_features(indices):
            values = np.concatenate([features.pop(index).ravel() for index in indices])
            writer.write_table(pa.table([pa.FixedSizeListArray.from_arrays(values, 25088)], schema=schema))

        frame_count = written_count = 0
        while data := decoder.stdout.read(np.prod(FRAME_SHAPE)):
            queue.start_async(np.frombuffer(data, np.uint8).reshape(FRAME_SHAPE), frame_count)
            frame_count += 1
            if all(index in features for index in range(written_count, written_count + ROW_GROUP_SIZE)):
                write_features(range(written_count, written_count + ROW_GROUP_SIZE))
                written_count += ROW_GROUP_SIZE
        queue.wait_all()
        if features:
            write_features(sorted(features))
    decoder.wait()


def measure_frame_rate(name: str, command: list[str]) -> float:
    """Run `command` with a temporary output directory as its last argument, and return the stored frames per second."""
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as output_directory:
        start_time, peak_rss = time.perf_counter(), 0
        process = psutil.Popen([*command, output_directory], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                peak_rss = max(peak_rss, sum(member.memory_info().rss for member in process_tree))
                process.wait(0.25)
        elapsed_seconds = time.perf_counter() - start_time
        if process.returncode:
            sys.exit(f"{name} failed")
        frame_count = sum(pq.read_metadata(path).num_rows for path in Path(output_directory, "frames").iterdir())
    rate, peak_gb = frame_count / elapsed_seconds, peak_rss / 1e9
    print(f"{name}: {frame_count} frames in {elapsed_seconds:.1f} s, {rate:.1f} frames/s; peak RSS {peak_gb:.2f} GB")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording")
    parser.add_argument("--no-peer", action="store_true", help="skip the baseline, for example to measure only memory")
    parser.add_argument("--baseline", metavar="DIRECTORY", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.baseline:
        return run_baseline(arguments.recording, arguments.baseline)
    rensou_rate = measure_frame_rate(
        "rensou build", [sys.executable, "-m", "rensou", "build", arguments.recording, "-o"]
    )
    if not arguments.no_peer:
        baseline_rate = measure_frame_rate("baseline", [sys.executable, __file__, arguments.recording, "--baseline"])
        print(f"ratio: {rensou_rate / baseline_rate:.2f}")
    return None


if __name__ == "__main__":
    main()
