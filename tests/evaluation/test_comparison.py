import json

import numpy as np
import pytest

from rensou.evaluation.api import open_run, train
from rensou.schemas.errors import UsageError
from tests.support.datasets import written_datasets
from tests.support.datasets.format_1_datasets import convert_to_format_1
from tests.support.datasets.planted_datasets import generate_exchanges, write_dataset
from tests.support.models.pair_files import GUIDANCE_PAIRS, write_jsonl, write_tsv

TRAIN_ROWS = [
    {"utterance": utterance, "response": response, "split": "train"} for utterance, response in GUIDANCE_PAIRS
]
TEST_ROWS = [
    {"candidates": ["駅", "トイレはどこですか"], "response": "階段の左です", "split": "test"},
    {"utterance": "さよなら", "response": "またどうぞ。", "split": "test"},
]


def evaluate_exact_match(run, **options):
    evaluation = run.evaluate(samples=100, **options)
    return evaluation.pair_count, evaluation.models["retrieval"]["exact"].value


def test_stored_test_split_is_evaluated_and_saved_without_source_data(tmp_path):
    run = train("retrieval", data := write_jsonl(tmp_path / "pairs.jsonl", TRAIN_ROWS + TEST_ROWS), tmp_path / "run")
    assert evaluate_exact_match(run, data=data) == (2, 100)
    data.unlink()
    assert (
        evaluate_exact_match(run),
        evaluate_exact_match(run, limit=1),
        evaluate_exact_match(run, input_nbest=1),
    ) == ((2, 100), (1, 100), (2, 50))
    rows = [json.loads(line) for line in (run.path / "evaluation" / "replies.jsonl").read_bytes().splitlines()]
    assert [row["replies"] for row in rows] == [{"retrieval": "歩いて十分です。"}, {"retrieval": "またどうぞ。"}]
    saved_evaluation = json.loads((run.path / "evaluation" / "figures.json").read_bytes())
    assert (saved_evaluation["models"]["retrieval"]["exact"]["value"], saved_evaluation["settings"]["input_nbest"]) == (
        50,
        1,
    )


def test_run_without_test_split_accepts_new_data_but_not_its_training_data(tmp_path):
    run = train("retrieval", data := write_tsv(tmp_path / "pairs.tsv", GUIDANCE_PAIRS), tmp_path / "run")
    for options in ({}, {"data": data}):
        with pytest.raises(UsageError, match="no test pairs: set `data`"):
            run.evaluate(**options)
    assert evaluate_exact_match(run, split="train") == (3, 100)
    assert evaluate_exact_match(
        run, data=write_tsv(tmp_path / "new.tsv", [("駅は", "歩いて十分です"), ("駅へ", "右")])
    ) == (2, 50)


def test_intervals_resample_groups_and_not_pairs(tmp_path):
    def evaluate_rows(name, get_group):
        rows = [
            {"utterance": "さようなら", "response": "またどうぞ。" if index < 20 else "右", "group": get_group(index)}
            for index in range(40)
        ]
        evaluation = run.evaluate(data=write_jsonl(tmp_path / name, rows))
        return evaluation.cluster_count, evaluation.models["retrieval"]["exact"].low

    run = train("retrieval", write_tsv(tmp_path / "pairs.tsv", GUIDANCE_PAIRS), tmp_path / "run")
    assert evaluate_rows("independent.jsonl", str) == (40, pytest.approx(33.8, abs=0.1))
    assert evaluate_rows("grouped.jsonl", lambda index: f"dialogue {index // 10}") == (4, 0)
    assert evaluate_rows("constant.jsonl", lambda index: f"dialogue {index % 4}") == (4, None)


@pytest.fixture(scope="module")
def visual_run(tmp_path_factory):
    """Only the frames determine the response."""
    directory = tmp_path_factory.mktemp("visual")
    sizes = [("train", 48), ("dev", 12), ("test", 8), ("test", 12), ("test", 16), ("test", 20)]
    recordings = [(split, generate_exchanges(size, seed, False)) for seed, (split, size) in enumerate(sizes)]
    data = write_dataset(directory / "dataset", recordings)
    step1_settings = {"hidden_size": 32, "max_updates": 100, "learning_rate": 0.01, "frame_grid": 1}
    config = {"hidden_size": 8, "max_updates": 3, "step1": step1_settings}
    for stage in ("seq2seq", "step1", "step2", "step3", "retrieval"):
        run = train(stage, data, directory / "run", config=config, device="cpu")
    return run


def test_models_trained_with_frames_get_no_p_value(visual_run):
    evaluation = visual_run.evaluate()
    tested_models = {model for model, values in evaluation.models.items() for value in values.values() if value.p}
    assert tested_models == {"retrieval"}
    assert (evaluation.cluster_unit, evaluation.cluster_count) == ("recordings", 4)
    with pytest.raises(UsageError, match="run `rensou experiment`"):
        visual_run.evaluate(baseline="step3")


def test_step1_is_tested_against_shuffled_frames(visual_run, cli):
    evaluation = visual_run.evaluate(["step1"])
    own_rate, test = evaluation.models["step1"]["exact"].value, evaluation.step1_frames
    assert own_rate > 90 and test.shuffled["exact"].value < 45
    assert test.difference["cross_entropy"].high < 0 and test.difference["cross_entropy"].p < 0.05
    lines = cli("evaluate", visual_run.path).out.splitlines()
    assert {line.split()[0] for line in lines if " p=" in line} == {"retrieval", "difference"}


def test_step2_errors_match_those_of_training(visual_run):
    errors, metrics = visual_run.evaluate(["step1"], split="dev").step2, visual_run.read_stage_record("step2").metrics
    assert (errors.error.value, errors.error_of_the_mean.value) == pytest.approx(
        (metrics["dev_error"], metrics["dev_error_of_the_mean"]), rel=1e-3
    )


def test_other_dataset_is_evaluated_with_its_own_frames_and_without_trained_recordings(visual_run, tmp_path):
    # The first two recordings have the ids of the run's train and dev recordings.
    recordings = [("test", generate_exchanges(size, 10 + size, False)) for size in (8, 8, 12)]
    evaluation = visual_run.evaluate(["step1"], data=write_dataset(tmp_path / "other", recordings))
    assert evaluation.pair_count == 12 and evaluation.models["step1"]["exact"].value > 90
    with pytest.raises(UsageError, match="was trained on all test pairs"):
        visual_run.evaluate(data=write_dataset(tmp_path / "seen", recordings[:2]))


def generate_sentences(count, seed):
    return ["".join(map(chr, row)) for row in np.random.default_rng(seed).integers(0x4E00, 0x5E00, (count, 12))]


PASSAGE = generate_sentences(20, seed=0)
RECAP_RECORDINGS = [
    {"texts": generate_sentences(30, seed=1) + PASSAGE},
    {"texts": PASSAGE + generate_sentences(30, seed=2), "split": "test"},
]


def assert_recap_is_left_out(run, **options):
    assert evaluate_exact_match(run, **options) in {(29, 0), (30, 0)}  # one pair spans the end of the passage


def test_trained_passage_in_other_dataset_is_left_out(tmp_path):
    data = written_datasets.write_dataset(tmp_path / "dataset", RECAP_RECORDINGS[:1])[0].root
    other_recordings = [{"texts": "あい"}, RECAP_RECORDINGS[1]]
    other_data = written_datasets.write_dataset(tmp_path / "other", other_recordings)[0].root
    assert_recap_is_left_out(train("retrieval", data, tmp_path / "run"), data=other_data)


def test_format_1_run_leaves_out_repeated_passage_of_its_stored_test_split(tmp_path):
    written_datasets.write_dataset(tmp_path / "dataset", RECAP_RECORDINGS)
    run = train("retrieval", tmp_path / "dataset", tmp_path / "run")  # without deduplication, as in format 1
    description = json.loads((run.path / "run.json").read_bytes())
    assert description.pop("dataset_version") == run.dataset.version and len(run.read_test_items()) == 49
    (run.path / "run.json").write_text(json.dumps(description))
    convert_to_format_1(tmp_path / "dataset")
    assert_recap_is_left_out(open_run(run.path))
