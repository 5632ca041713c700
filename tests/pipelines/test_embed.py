import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import rensou
from rensou.pipelines.embedding import worker
from rensou.pipelines.planning import incremental, refresh
from rensou.schemas.captions import Dialogue
from rensou.schemas.errors import RensouError
from rensou.transforms.embeddings.encoder import TransformersEncoder
from tests.support.datasets.media_datasets import hide_file, media  # noqa: F401
from tests.support.media.media_recordings import draw_picture, write_media_recording
from tests.support.media.recordings import write_recording
from tests.support.models.tiny_encoders import save_dinov2, save_siglip

# ruff: noqa: F811


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return save_dinov2(tmp_path_factory.mktemp("models") / "tiny-dino")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return save_siglip(tmp_path_factory.mktemp("models") / "tiny-siglip")


@pytest.fixture
def encoded_batch_sizes(monkeypatch):
    """A list that receives the frame count of each encoder call, except for the square image that probes a model."""
    batch_sizes, encode = [], TransformersEncoder.__call__

    def record_batch_size(self, pixels):
        batch_sizes.extend([len(pixels)] if pixels.shape[1] != pixels.shape[2] else [])
        return encode(self, pixels)

    monkeypatch.setattr(TransformersEncoder, "__call__", record_batch_size)
    return batch_sizes


def read_rows(dataset_path, table):
    return rensou.open_dataset(dataset_path).get_table(table).to_table().to_pylist()


def assert_embeddings_match_pipeline(dataset_path, model_directory):
    """Compare with transformers' pipeline on the pictures that were drawn, before any encoding or decoding."""
    pipeline = transformers.pipeline("image-feature-extraction", str(model_directory), device="cpu")
    for pair in rensou.open_dataset(dataset_path):
        seed, second = int(pair.row["genre"] == "drama"), int(pair.row["start"])
        pictures = [Image.fromarray(draw_picture(seed, second + offset)) for offset in (0, 1)]
        expected = torch.tensor(np.concatenate(pipeline(pictures, pool=True)))
        actual = torch.tensor(pair.read_embeddings(model_directory.name))
        cosines = torch.cosine_similarity(actual[:, None], expected, dim=-1)
        assert len(actual) == len(pair.features)
        assert cosines[:, 0].min() > 0.99 > cosines[:, 1].max()


def test_embeddings_match_transformers_and_a_rerun_computes_nothing(cli, media, dinov2, encoded_batch_sizes):
    version = rensou.open_dataset(media.dataset).version
    summary = cli("embed", media.dataset, "--encoder", dinov2, "--json").json
    dataset = rensou.open_dataset(media.dataset)
    assert (summary["done"], summary["frames"]) == (2, dataset.frames.count_rows())
    assert dataset.derived_tables == {"embeddings/tiny-dino": {"model": "tiny-dino", "revision": summary["revision"]}}
    assert dataset.version != version
    assert_embeddings_match_pipeline(media.dataset, dinov2)
    cli("verify", media.dataset)

    assert "0 done, 2 up to date" in cli("embed", media.dataset, "--encoder", dinov2).out
    assert sum(encoded_batch_sizes) == summary["frames"]
    assert not (media.dataset / "_work").exists()


def test_image_text_model_scores_each_turn_against_its_own_frames(cli, media, siglip, monkeypatch):
    dataset = rensou.open_dataset(media.dataset)
    pictures = {  # every other turn describes its own picture, and the rest describe the first turn's
        turn["text"]: draw_picture(int(turn["split"] == "test"), 1 if turn["turn"] % 2 else int(turn["start"]))
        for turn in dataset.turns.to_table().to_pylist()
    }
    monkeypatch.setattr(
        TransformersEncoder, "encode_texts", lambda self, texts: self(np.stack([pictures[text] for text in texts]))
    )
    cli("embed", media.dataset, "--encoder", siglip)
    rows = read_rows(media.dataset, "relevance/tiny-siglip")
    related, unrelated = ([row["visual_relevance"] for row in rows if row["turn"] % 2 == rest] for rest in (0, 1))
    assert len(related) == len(unrelated) == 5
    assert min(related) > max(0.5, *unrelated)


def test_build_and_remove_keep_the_tables_consistent(cli, media, siglip, tmp_path, encoded_batch_sizes):
    cli("embed", media.dataset, "--encoder", siglip)
    cli("remove", media.dataset, media.recordings[1])
    added_path = write_media_recording(tmp_path / "added.ts", 2, "ABA")
    cli("build", added_path, "-o", media.dataset)
    summary = cli("embed", media.dataset, "--encoder", siglip, "--json").json
    assert (summary["done"], summary["up_to_date"], summary["turns"]) == (1, 1, 3)

    sidecar, scores = added_path.with_suffix(".vtt"), read_rows(media.dataset, "relevance/tiny-siglip")
    sidecar.write_text(sidecar.read_text().replace("）", "）ああ"))
    cli("build", added_path, "-o", media.dataset)
    encoded_batch_sizes.clear()
    summary = cli("embed", media.dataset, "--encoder", siglip, "--json").json
    assert (summary["frames"], summary["turns"], encoded_batch_sizes) == (0, 3, [])
    assert read_rows(media.dataset, "relevance/tiny-siglip") != scores
    for derived, table, key in (("embeddings", "frames", "frame"), ("relevance", "turns", "turn")):
        actual, expected = (
            [(row["recording_id"], row[key]) for row in read_rows(media.dataset, name)]
            for name in (f"{derived}/tiny-siglip", table)
        )
        assert actual == expected
        assert len(list((media.dataset / derived / "tiny-siglip").iterdir())) == 2
    cli("verify", media.dataset)


def test_interrupted_run_keeps_its_finished_spans(cli, media, dinov2, monkeypatch, encoded_batch_sizes):
    def fail(*_):
        raise RensouError("Stopped before the commit.")

    monkeypatch.setattr(worker, "FRAMES_PER_SPAN", 5)
    with monkeypatch.context() as patch:
        patch.setattr(worker, "stage_derived_shard", fail)
        cli("embed", media.dataset, "--encoder", dinov2, "--direct_num_workers=1", status=1)
    assert encoded_batch_sizes
    assert not rensou.open_dataset(media.dataset).derived_tables
    summary = cli("embed", media.dataset, "--encoder", dinov2, "--json").json
    assert sum(encoded_batch_sizes) == summary["frames"]
    assert_embeddings_match_pipeline(media.dataset, dinov2)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_stored_images_replace_a_missing_or_different_recording(cli, media, dinov2, is_replaced):
    with hide_file(media.recordings[0]):
        if is_replaced:
            shutil.copy(media.recordings[1], media.recordings[0])
        result = cli("embed", media.dataset, "--encoder", dinov2)
    assert "private-news.ts: The " in result.err
    assert "stored images were used" in result.err
    assert_embeddings_match_pipeline(media.dataset, dinov2)


def test_recording_with_small_stored_images_is_named_and_embedded_once_it_is_back(cli, media, tmp_path):
    model = save_dinov2(tmp_path / "larger")
    transformers.BitImageProcessor(size={"shortest_edge": 64}, crop_size=32).save_pretrained(model)
    with hide_file(media.recordings[0]):
        result = cli("embed", media.dataset, "--encoder", model, "--json")
    assert (result.json["done"], result.json["skipped"]) == (1, 1)
    assert "private-news.ts: The recording does not exist" in result.err
    assert "--image-size 106" in result.err
    assert cli("embed", media.dataset, "--encoder", model, "--json").json["done"] == 1


def test_one_table_never_mixes_models(cli, media, dinov2, siglip, tmp_path):
    cli("embed", media.dataset, "--encoder", siglip, "--name", "tiny-dino")
    version = rensou.open_dataset(media.dataset).version
    assert "--overwrite" in cli("embed", media.dataset, "--encoder", dinov2, status=2).err
    corrupt_model = shutil.copytree(dinov2, tmp_path / "tiny-dino")
    (corrupt_model / "model.safetensors").write_bytes(b"truncated")
    assert "cannot be used" in cli("embed", media.dataset, "--encoder", corrupt_model, "--overwrite", status=2).err
    assert rensou.open_dataset(media.dataset).version == version

    cli("embed", media.dataset, "--encoder", dinov2, "--overwrite")
    assert list(rensou.open_dataset(media.dataset).derived_tables) == ["embeddings/tiny-dino"]
    assert_embeddings_match_pipeline(media.dataset, dinov2)


def test_name_cannot_leave_the_table_directory(cli, media, dinov2):
    assert "--name" in cli("embed", media.dataset, "--encoder", dinov2, "--name", "../pairs", status=2).err


def test_recording_without_turns_has_no_relevance_rows(cli, fake_vgg16, siglip, tmp_path, monkeypatch):
    path, dataset_path = write_recording(tmp_path / "a.ts"), tmp_path / "out"
    cli("build", path, "-o", dataset_path)
    with monkeypatch.context() as patch:  # newer turn rules find no speech in the stored screens
        patch.setattr(incremental, "TURN_RULES_VERSION", incremental.TURN_RULES_VERSION + 1)
        patch.setattr(refresh, "build_recording_dialogue", lambda *_: Dialogue([], [], Counter()))
        cli("build", path, "-o", dataset_path)
    summary = cli("embed", dataset_path, "--encoder", siglip, "--json").json
    assert (summary["done"], summary["turns"]) == (1, 0)
    assert read_rows(dataset_path, "relevance/tiny-siglip") == []
    cli("verify", dataset_path)
