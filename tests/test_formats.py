"""Backward compatibility: every release must read all earlier formats. Never modify the samples in formats/."""

import shutil
from pathlib import Path

import pytest

import rensou
from tests.support.media.recordings import generate_lines
from tests.support.pipelines.text_builds import build_text_dataset, write_text_video

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


def parametrise_samples(name):
    """Run a test on a copy of each format's sample `name`. A format has no sample of what it did not change."""
    paths = sorted(path.parent for path in FORMATS_DIRECTORY.glob(f"*/{name}"))
    return pytest.mark.parametrize("sample_directory", paths, ids=lambda path: f"format {path.name}", indirect=True)


@pytest.fixture
def sample_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


@parametrise_samples("dataset")
def test_stored_dataset_verifies_and_loads(sample_directory, cli):
    cli("verify", sample_directory / "dataset")
    dataset = rensou.open_dataset(sample_directory / "dataset")
    assert [(pair.row["speaker"], pair.response) for pair in dataset] == [
        ("島田", "雪が降っています。"),
        ("森", "寒くなりそうですね。"),
    ]
    assert all(pair.features.shape == (1, 25088) and pair.features.any() for pair in dataset)
    assert dataset.recordings.to_table()["title"].to_pylist() == ["朝のニュース"]


@pytest.mark.parametrize("has_catalogue", [True, False])
def test_stored_format_2_dataset_keeps_version_derived_tables_and_removals(tmp_path, has_catalogue):
    path = shutil.copytree(FORMATS_DIRECTORY / "2" / "dataset", tmp_path / "dataset")
    if not has_catalogue:
        (path / "_catalogue.json").unlink()
    dataset = rensou.open_dataset(path)
    assert (dataset.version, dataset.removed_paths) == ("cd59d963cd270147", ["/example/removed.ts"])
    assert dataset.read_embeddings("sample", next(iter(dataset.entries)))[1].shape == (3, 2)

    # The stored passage hashes must match those that this release computes.
    write_text_video(tmp_path / "in" / "rebroadcast.ts", generate_lines(0))
    assert build_text_dataset([tmp_path / "in"], path)["rebroadcast.ts"].status == "removed"


@parametrise_samples("run")
def test_stored_run_generates_expected_replies(sample_directory):
    run = rensou.open_run(sample_directory / "run")
    assert run.models == ["seq2seq", "step1", "step3", "smt", "retrieval"]
    for model in ("seq2seq", "step3", "smt", "retrieval"):
        assert run.reply("雪が降っています。", model).text == "寒くなりそうですね。"
    assert run.reply("雪が降っています。", "step3", associations=1).associations[0].frames


@parametrise_samples("ratings.csv")
def test_stored_ratings_produce_expected_scores(sample_directory, cli):
    table = [line.split()[:3] for line in cli("score", sample_directory / "ratings.csv").out.splitlines()[1:3]]
    assert table == [["seq2seq", "0.000", "0.500"], ["step3", "0.500", "1.000"]]
