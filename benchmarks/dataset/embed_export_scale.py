"""Measures the time and memory of `rensou embed` and `rensou export` on a recording, and on one ten times as long.

python -m benchmarks.dataset.embed_export_scale [--turns N]

The encoder is tiny and pool5 is a sample of pixels, so that Rensou's own work dominates.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from unittest import mock

import apache_beam as beam

from benchmarks.dataset.embed import measure_command
from rensou.pipelines import ExtractFeatures, MatchRecordings, ReadTurns, WriteDataset
from rensou.pipelines.beam_internals import create_local_runner
from rensou.transforms.features.models import Vgg16Spec
from tests.support.media.media_recordings import write_media_recording
from tests.support.models.fake_models import FakeModelSpec
from tests.support.models.tiny_encoders import save_siglip

EXPORT_OPTIONS = {"parquet": [], "chat": ["--image-size=160"], "webdataset": ["--image-size=160", "--audio"]}


def write_dataset(directory: Path, turn_count: int) -> str:
    recording = write_media_recording(directory / "recording.ts", 0, "AB" * (turn_count // 2))
    with (
        mock.patch.object(Vgg16Spec, "load_model", FakeModelSpec().load_model),
        beam.Pipeline(create_local_runner()) as pipeline,
    ):
        recordings = pipeline | MatchRecordings(str(recording)) | ReadTurns()
        _ = recordings | ExtractFeatures(device="cpu") | WriteDataset(f"{directory}/dataset")
    return f"{directory}/dataset"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=150, help="of the shorter recording; a turn lasts a second")
    turn_count = parser.parse_args().turns
    for size in (turn_count, 10 * turn_count):
        with tempfile.TemporaryDirectory() as directory:
            dataset, command = write_dataset(Path(directory), size), [sys.executable, "-m", "rensou"]
            encoder = str(save_siglip(Path(directory, "encoder")))
            measure_command(f"{size} turns, embed", [*command, "embed", dataset, "--encoder", encoder])
            for name, options in EXPORT_OPTIONS.items():
                arguments = ["export", dataset, "-o", f"{directory}/{name}", "--format", name, *options]
                measure_command(f"{size} turns, export {name}", [*command, *arguments])


if __name__ == "__main__":
    main()
