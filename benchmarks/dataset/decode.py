"""Decoding throughput of Rensou and of ffmpeg's fps and scale filters, each in one single-threaded process.

    python benchmarks/dataset/decode.py RECORDING [--fps 2] [--check]

Times are CPU seconds of the whole process, start-up and Rensou's demux pass included. --check compares pool5 with
that of a full decode by ffmpeg at the selected frame times, for a recording without timestamp discontinuities.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import decode_span, plan_span, select_candidates

FRAMES_PER_SPAN = 300
CHECKED_FRAME_COUNT = 150


def decode_frames(path, fps, limit=None):
    index = demux_recording(path).index
    candidates = select_candidates(index, fps)
    frame_indices = range(len(candidates.times))[:limit]
    for start in range(0, len(frame_indices), FRAMES_PER_SPAN):
        span = plan_span(index, candidates, frame_indices[start : start + FRAMES_PER_SPAN])
        yield from decode_span(path, span)


def measure_command(command):
    """Run `command`. Return its CPU seconds and the number of 224x224 RGB frames that it wrote to stdout."""
    usage_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        frame_count = sum(1 for _ in iter(lambda: process.stdout.read(224 * 224 * 3), b""))
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime, frame_count


def compare_speed(path, fps):
    duration = demux_recording(path).duration  # also warms the page cache for both commands
    ffmpeg_command = ["ffmpeg", "-v", "error", "-threads", "1", "-filter_threads", "1", "-i", path, "-an", "-sn"]
    ffmpeg_command += ["-vf", f"fps={fps},scale=224:224", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    rates = {}
    for name, command in {
        "rensou": [sys.executable, __file__, path, f"--fps={fps}", "--write"],
        "ffmpeg": ffmpeg_command,
    }.items():
        seconds, frame_count = measure_command(command)
        rates[name] = frame_count / seconds
        print(f"{name}: {frame_count} frames, {rates[name]:.1f} frames/s, {duration / seconds:.1f}x real time")
    print(f"rensou / ffmpeg: {rates['rensou'] / rates['ffmpeg']:.1f}")


def build_select_expression(times):
    """Return a select filter expression for `times` as a balanced tree, because ffmpeg limits the nesting depth."""
    midpoint = len(times) // 2
    return (
        f"({build_select_expression(times[:midpoint])}+{build_select_expression(times[midpoint:])})"
        if midpoint
        else f"lt(abs(t-{times[0]:.4f}),0.002)"
    )


def decode_with_ffmpeg(path, times):
    """Decode every frame with ffmpeg, convert those at `times` at full resolution, and resize them with OpenCV."""
    import cv2
    import ffmpeg

    videos = ffmpeg.probe(path, select_streams="v")["streams"]
    stream = max(videos, key=lambda video: video["width"] * video["height"])
    field_filter = "" if stream.get("field_order", "progressive") == "progressive" else ",field=top"
    with tempfile.TemporaryDirectory() as directory:
        command = ["ffmpeg", "-v", "error", "-i", path, "-map", f"0:{stream['index']}", "-frames:v", str(len(times))]
        filters = f"setpts=PTS-STARTPTS,select='{build_select_expression(times)}'{field_filter}"
        command += ["-vf", filters, "-fps_mode", "passthrough"]
        subprocess.run([*command, f"{directory}/%04d.ppm"], check=True)
        images = (cv2.imread(str(file))[..., ::-1] for file in sorted(Path(directory).iterdir()))
        return np.stack([cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA) for image in images])


def compare_features(path, fps):
    from rensou.transforms.features.extractor import FeatureExtractor
    from rensou.transforms.features.weights import locate_weights

    frames = list(decode_frames(path, fps, CHECKED_FRAME_COUNT))
    extract_features = FeatureExtractor(locate_weights(None), "cpu")
    pixel_batches = (
        np.stack([frame.pixels for frame in frames]),
        decode_with_ffmpeg(path, [frame.time for frame in frames]),
    )
    actual_features, reference_features = (extract_features(pixels).astype(np.float32) for pixels in pixel_batches)
    cosines = (
        (actual_features * reference_features).sum(1)
        / np.linalg.norm(actual_features, axis=1)
        / np.linalg.norm(reference_features, axis=1)
    )
    print(f"pool5 cosine over {len(frames)} frames: min {cosines.min():.4f}, mean {cosines.mean():.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording")
    parser.add_argument("--fps", type=float, default=2)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write:
        sys.stdout.buffer.writelines(frame.pixels.data for frame in decode_frames(args.recording, args.fps))
    else:
        (compare_features if args.check else compare_speed)(args.recording, args.fps)


if __name__ == "__main__":
    main()
