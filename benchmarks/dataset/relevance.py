"""Measures how well `visual_relevance` separates captions that are about a photograph from captions that are not.

python benchmarks/dataset/relevance.py [--split dev|test] [--encoder MODEL]

The photographs are the samples of scikit-image, scikit-learn and matplotlib, which must be installed. The captions in
data/photograph_captions.tsv are model-written. The score's form was chosen on `dev`.
"""

import argparse
import csv
import itertools
import subprocess
import sys
import tempfile
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

import rensou
from rensou.demo.broadcasts import Broadcast, Caption, Scene, write_broadcast

SAMPLE_DIRECTORIES = {"skimage": "data", "sklearn": "datasets/images", "matplotlib": "mpl-data/sample_data"}
SIZE = 1280, 720
TURN_SECONDS = 1.0
PHOTOGRAPHS_PER_RECORDING = 6


def load_photograph(name: str) -> np.ndarray:
    directories = (Path(find_spec(package).origin).parent / path for package, path in SAMPLE_DIRECTORIES.items())
    path = next(directory / name for directory in directories if (directory / name).exists())
    return np.asarray(ImageOps.pad(Image.open(path).convert("RGB"), SIZE))


def write_recording(path: Path, rows: list[dict[str, str]]) -> None:
    """Write a broadcast in which each caption is a turn, shown over its photograph."""
    captions, scenes = [], []
    for index, row in enumerate(rows):
        start, pixels = index * TURN_SECONDS, load_photograph(row["photograph"])
        captions.append(Caption(start, start + TURN_SECONDS, ("（佐藤）", "（鈴木）")[index % 2] + row["caption"]))
        scenes.append(Scene(start, lambda _, pixels=pixels: pixels))
    write_broadcast(path, Broadcast(len(rows) * TURN_SECONDS, captions, scenes, size=SIZE, frame_rate=Fraction(10)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--encoder", default="google/siglip2-base-patch16-224")
    arguments = parser.parse_args()
    with (Path(__file__).parent / "data/photograph_captions.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == arguments.split]
    photographs = list(dict.fromkeys(row["photograph"] for row in rows))
    with tempfile.TemporaryDirectory() as directory:
        for index, names in enumerate(itertools.batched(photographs, PHOTOGRAPHS_PER_RECORDING)):
            write_recording(Path(directory, f"{index}.ts"), [row for row in rows if row["photograph"] in names])
        command, dataset_path = [sys.executable, "-m", "rensou"], f"{directory}/dataset"
        subprocess.run([*command, "build", f"{directory}/*.ts", "-o", dataset_path], check=True)
        subprocess.run([*command, "embed", dataset_path, "--encoder", arguments.encoder, "--name=model"], check=True)
        dataset = rensou.open_dataset(dataset_path)
        turns = dataset.turns.to_table(columns=["recording_id", "turn", "text"])
        turns = turns.join(dataset.get_table("relevance/model").to_table(), ["recording_id", "turn"]).to_pydict()
    score_by_text = dict(zip(turns["text"], turns["visual_relevance"], strict=True))
    scores = np.array([score_by_text[row["caption"]] for row in rows])
    is_related = np.array([row["is_related"] == "1" for row in rows])
    print(f"{len(photographs)} photographs, {len(rows)} turns: AUC {roc_auc_score(is_related, scores):.3f}")
    for threshold in (0.5, 0.8, 0.9):
        related, unrelated = ((scores[mask] >= threshold).mean() for mask in (is_related, ~is_related))
        print(f"--min-relevance {threshold} keeps {related:.0%} of related turns and {unrelated:.0%} of the others")


if __name__ == "__main__":
    main()
