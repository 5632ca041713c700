"""A minimally trained run, shared by the web and study tests."""

import functools
import json
import shutil

import rensou
from tests.support.datasets.written_datasets import INJECTION_PAYLOAD, write_dataset


@functools.cache
def train_minimal_run(base_directory):
    """Train every stage for a few updates on synthetic turns that contain markup. Tests must not modify the run."""
    directory = base_directory / "minimal_run"
    train_texts = ["雪が降る", "寒いね", "電車が来た", "乗ろう", "<b>=1", "それは何"] * 4
    test_recording = {"texts": ["雪が来た", "寒い", INJECTION_PAYLOAD, "何"], "split": "test"}
    write_dataset(directory / "dataset", [{"texts": train_texts, "title": INJECTION_PAYLOAD}, test_recording])
    settings = {"max_updates": 12, "hidden_size": 16}
    config = {"seq2seq": settings, "step1": settings, "step2": settings, "step3": {"max_updates": 12}}
    return rensou.train("all", directory / "dataset", directory / "run", config=config, tune=False, device="cpu")


def copy_run(run, path, dataset_path=None):
    """Copy `run` to `path`, optionally replacing the path of its dataset, and return `path`."""
    description_path = shutil.copytree(run.path, path) / "run.json"
    description = json.loads(description_path.read_text())
    description_path.write_text(json.dumps(description | {"data": str(dataset_path or description["data"])}))
    return path
