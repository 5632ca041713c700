"""A trained step1 must receive at inference exactly the frames that it received in training."""

import dataclasses
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rensou import open_dataset, open_run, train
from rensou.schemas.errors import InputError, UsageError
from rensou.storage.dataset.shards import stage_derived_shard
from rensou.storage.dataset.writing import create_run_id, get_writer
from rensou.training.data.items import PairItem
from rensou.training.frames import draw_derangement
from rensou.training.neural.settings import Step1Settings, TrainerSettings
from tests.support.datasets.planted_datasets import generate_exchanges, generate_features, write_dataset

# A value other than the default for each setting that changes the model's input or its computation at inference.
INFERENCE_SETTINGS = {
    "window": ["response", "both"],
    "frame_grid": [2],
    "max_frames": [2],
    "min_count": [9],
    "vocabulary_size": [10],
    "softmax_cutoffs": [[6, 12]],
    "video_dropout": [0.9],
    "hidden_size": [6],
    "shuffle_frames": [20],
}
SEPARATELY_TESTED_SETTINGS = {"beam", "length_penalty", "embeddings", "control"}


def generate_response_only_exchanges(count, seed):
    """Only the response's frames show the topic that determines the response."""
    rng = np.random.default_rng(seed)
    turns = generate_exchanges(count, seed, mention_topic=False)
    turns[::2] = [(text, generate_features(rng.integers(4), rng, len(features))) for text, features in turns[::2]]
    return turns


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    sizes = {"train": 48, "dev": 12, "test": 20}
    recordings = [(split, generate_response_only_exchanges(size, size)) for split, size in sizes.items()]
    return write_dataset(tmp_path_factory.mktemp("response-only"), recordings)


def train_step1(dataset, path, **settings):
    config = {"hidden_size": 16, "frame_grid": 1, "max_updates": 4} | settings
    return train("step1", dataset, path, config=config, device="cpu")


def assert_perplexity_matches_training(run):
    perplexity = run.evaluate(split="dev", beam=1).models["step1"]["perplexity"].value
    assert perplexity == pytest.approx(run.read_stage_record("step1").metrics["dev_perplexity"], abs=1e-3)


def test_every_step1_setting_is_tested():
    names, trainer_names = (
        {field.name for field in dataclasses.fields(cls)} for cls in (Step1Settings, TrainerSettings)
    )
    assert names - trainer_names == INFERENCE_SETTINGS.keys() | SEPARATELY_TESTED_SETTINGS


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in INFERENCE_SETTINGS.items() for value in values], ids=str
)
def test_evaluation_reproduces_training_dev_perplexity(dataset, tmp_path, name, value):
    assert_perplexity_matches_training(train_step1(dataset, tmp_path, **{"window": "both", name: value}))


def test_search_settings_reach_step1_and_step3(dataset, tmp_path):
    train_step1(dataset, tmp_path, beam=2, length_penalty=1.5)
    for stage in ("step2", "step3"):
        run = train(stage, dataset, tmp_path, config={"max_updates": 1})
    for model in ("step1", "step3"):
        config = run.get_responder(model).config
        assert (config.beam_width, config.length_penalty) == (2, 1.5)


@pytest.mark.parametrize("window", ["response", "both"])
def test_replies_use_training_window_also_in_format_1_run(dataset, tmp_path, window):
    run = train_step1(dataset, tmp_path, window=window, hidden_size=32, max_updates=120, learning_rate=0.01)
    assert (exact_match_rate := run.evaluate().models["step1"]["exact"].value) >= 90  # 25 without those frames
    format_1_keys = ("utterance", "response", "candidates", "recording_id", "turn", "first_frame", "frame_count")
    rows = [json.loads(line) for line in run.directory.test_file.read_text().splitlines()]
    run.directory.test_file.write_text("\n".join(json.dumps({key: row[key] for key in format_1_keys}) for row in rows))
    run = open_run(tmp_path)
    assert run.evaluate().models["step1"]["exact"].value == exact_match_rate
    item = dataclasses.replace(run.read_test_items()[3], turn=None)
    assert run.reply(item).text == item.response
    with pytest.raises(InputError, match="lacks the requested frames"):
        run.reply(PairItem("look", recording_id=item.recording_id, first_frame=item.first_frame, frame_count=99))


def test_filtered_parquet_of_pairs_keeps_frames_and_its_own_splits(dataset, tmp_path):
    pairs = open_dataset(shutil.copytree(dataset, tmp_path / "dataset")).pairs.to_table().slice(0, 40)
    splits = pa.array(["train"] * 22 + ["dev"] * 12 + ["test"] * 6)  # all in one recording
    pq.write_table(pairs.drop_columns("split").append_column("split", splits), tmp_path / "subset.parquet")
    run = train_step1(tmp_path / "subset.parquet", tmp_path / "run", window="both")
    assert run.evaluate(["step1"]).pair_count == 6
    assert_perplexity_matches_training(run)


def add_embeddings(path, width, revision="1", recording_count=None):
    """Add embeddings/tiny, a random projection of the pool5 channel means."""
    dataset, projection = open_dataset(path), np.random.default_rng(0).normal(0, 0.1, (512, width))
    writer = get_writer(dataset.layout, create_run_id())
    for recording_id, entry in list(dataset.entries.items())[:recording_count]:
        features = dataset.read_window(recording_id, 0, entry.get_row_count("frames")).features
        values = (features.reshape(-1, 512, 49).mean(2) @ projection).astype(np.float16)
        table = pa.table(
            {
                "recording_id": [recording_id] * len(values),
                "frame": np.arange(len(values), dtype=np.int32),
                "embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), width),
            }
        )
        shard = stage_derived_shard(dataset.layout, recording_id, [table])
        writer.commit_derived(entry, {"embeddings/tiny": shard}, {"revision": revision})
    writer.finish_run(delete_work_directory=True)
    return path


def test_all_steps_train_and_reply_on_embeddings_of_any_width(dataset, tmp_path, cli):
    data = add_embeddings(shutil.copytree(dataset, tmp_path / "dataset"), width=37)
    (config := tmp_path / "config.yaml").write_text("{hidden_size: 32, window: response, learning_rate: 0.01}")
    for stage, epochs in {"step1": 30, "step2": 1, "step3": 1}.items():
        cli("train", stage, data, "-o", tmp_path / "run", "--config", config, "--epochs", epochs, "--embeddings=tiny")
    run = open_run(tmp_path / "run")
    assert run.get_responder("step1").model.video_encoder.projection.in_features == 37
    assert run.evaluate(["step1"]).models["step1"]["exact"].value >= 90
    assert run.reply("look", "step3", associations=1).associations[0].frames
    assert_perplexity_matches_training(run)
    other_data = add_embeddings(shutil.copytree(dataset, tmp_path / "other"), width=37, revision="2")
    with pytest.raises(InputError, match="lacks the embeddings that step1 was trained on"):
        run.evaluate(["step1"], data=other_data)


def test_missing_embeddings_are_reported_before_training(dataset, tmp_path):
    data = add_embeddings(shutil.copytree(dataset, tmp_path / "dataset"), width=4, recording_count=2)
    for name, message in {"tiny": "missing for 1 of 3 recordings", "tinny": "choose from tiny"}.items():
        with pytest.raises(UsageError, match=message):
            train("all", data, tmp_path / "run", embeddings=name)
    assert not (tmp_path / "run").exists()


def test_derangement_maps_no_index_to_itself():
    for count in (2, 3, 50):
        permutation = draw_derangement(count, seed=count)
        assert sorted(permutation) == list(range(count)) and (permutation != np.arange(count)).all()
