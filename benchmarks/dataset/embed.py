"""Compares `rensou embed` with transformers' own pipeline on a plain PyAV decode: time, and cosine per frame.

python benchmarks/dataset/embed.py DATASET [--encoder MODEL]

DATASET is copied, and must have been built from one recording that still exists. Both sides run on the CPU, as
processes of their own, so start-up is included.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

BATCH_SIZE = 8


def iter_images(recording: str, times: list[float]) -> Iterator[Any]:
    """Decode every picture, and yield those at `times` as full-size PIL images with square pixels."""
    import av
    from PIL import Image

    with av.open(recording) as container:
        stream, pending_times, origin = container.streams.video[0], times[::-1], None
        stream.cctx.thread_type = "AUTO"
        for frame in container.decode(stream):
            origin = frame.time if origin is None else origin
            if pending_times and frame.time - origin > pending_times[-1] - 0.005:
                pending_times.pop()
                width = round(frame.width * (stream.cctx.sample_aspect_ratio or 1))
                graph = av.filter.Graph()
                graph.link_nodes(
                    graph.add_buffer(template=stream),
                    *([graph.add("field", "top")] if frame.interlaced_frame else []),
                    graph.add("scale", f"{width}:{frame.height}:flags=bicubic+accurate_rnd+full_chroma_int"),
                    graph.add("format", "rgb24"),
                    graph.add("buffersink"),
                ).configure()
                graph.push(frame)
                yield Image.fromarray(graph.pull().to_ndarray())


def run_peer(encoder: str, recording: str, times: list[float], texts: list[str], output: str) -> None:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(encoder)
    image_model = getattr(model, "vision_model", model)
    pipeline = transformers.pipeline("image-feature-extraction", image_model, image_processor=encoder, device="cpu")
    np.save(output, np.concatenate(list(pipeline(iter_images(recording, times), pool=True, batch_size=BATCH_SIZE))))
    if image_model is not model:  # `rensou embed` also encodes every turn
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        for start in range(0, len(texts), BATCH_SIZE):
            batch = texts[start : start + BATCH_SIZE]
            inputs = tokenizer(batch, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
            with torch.inference_mode():
                model.get_text_features(**inputs)


def measure_command(name: str, command: list[str]) -> np.ndarray:
    """Return the wall-clock seconds, CPU seconds and peak resident gigabytes of the process tree of `command`."""
    start_time, cpu_seconds, peak_bytes = time.perf_counter(), {}, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:  # sampled, because getrusage omits subprocesses that outlive their parent
        with contextlib.suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            cpu_seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{name} failed")
    usage = np.array([time.perf_counter() - start_time, sum(cpu_seconds.values()), peak_bytes / 1e9])
    print("{}: {:.1f} s, {:.1f} CPU s, {:.2f} GB".format(name, *usage), flush=True)
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        return run_peer(arguments.encoder, **json.loads(Path(arguments.dataset).read_text()))

    import rensou

    with tempfile.TemporaryDirectory() as directory:
        dataset = rensou.open_dataset(shutil.copytree(arguments.dataset, f"{directory}/dataset"))
        [entry] = dataset.entries.values()
        peer_input = {
            "recording": entry.source.path,
            "times": dataset.frames.to_table(columns=["time"])["time"].to_pylist(),
            "texts": dataset.turns.to_table(columns=["text"])["text"].to_pylist(),
            "output": f"{directory}/peer.npy",
        }
        Path(directory, "peer.json").write_text(json.dumps(peer_input))
        options = ["--encoder", arguments.encoder]
        command = [sys.executable, "-m", "rensou", "embed", dataset.layout.root, "--name=timed", "--device=cpu"]
        usage = measure_command("rensou embed", [*command, *options])
        peer_usage = measure_command("peer", [sys.executable, __file__, f"{directory}/peer.json", "--peer", *options])
        embeddings = rensou.open_dataset(dataset.layout.root).read_embeddings("timed", entry.recording_id)[1]
        actual, expected = embeddings.astype(np.float64), np.load(peer_input["output"])
    cosines = (actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)
    print("speed-up: {:.2f} in wall-clock time, {:.2f} in CPU time".format(*peer_usage / usage))
    print(f"cosine over {len(cosines)} frames: minimum {cosines.min():.4f}, median {np.median(cosines):.4f}")
    return None


if __name__ == "__main__":
    main()
