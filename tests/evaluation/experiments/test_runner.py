import csv
import json
import shutil

import pytest

from benchmarks.models import visual_effect
from rensou import open_run, run_experiment
from rensou.evaluation.experiments import runner
from rensou.evaluation.experiments.layout import list_runs
from rensou.schemas.errors import UsageError
from tests.support.datasets.written_datasets import write_dataset
from tests.support.models.pair_files import GUIDANCE_PAIRS, RecordingReporter, write_jsonl, write_tsv
from tests.support.models.tiny_models import CrashingReporter, SimulatedCrash

CONFIG = {"hidden_size": 8, "max_updates": 3, "frame_grid": 1, "checkpoint_seconds": 0}
UNSAFE_GENRE = "../=a|b"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    recordings = [
        {"texts": [f"{word}{index}" for word in ("雪", "傘", "駅", "海")], "genre": genre, "split": split}
        for index, (genre, split) in enumerate(
            [("news", "train"), ("news", "test"), ("news", "test"), (UNSAFE_GENRE, "train"), (UNSAFE_GENRE, "test")]
        )
    ]
    recordings.append({"texts": ["あ", "い"], "genre": "drama"})
    return write_dataset(tmp_path_factory.mktemp("experiment") / "dataset", recordings)[0].root


@pytest.fixture(scope="module")
def news_experiment(dataset, tmp_path_factory):
    """The directory and the results. Tests must not modify the directory."""
    directory = tmp_path_factory.mktemp("news")
    return directory, run_experiment(dataset, directory, seeds=2, config=CONFIG, genres="news", device="cpu")


@pytest.fixture
def directory(news_experiment, tmp_path):
    return shutil.copytree(news_experiment[0], tmp_path / "experiment")


def run_with_reporter(*arguments, **options):
    results = run_experiment(*arguments, progress=(reporter := RecordingReporter()), device="cpu", **options)
    return results, reporter.trained_stages


def test_every_seed_has_three_arms_and_only_control_shuffles_frames(news_experiment):
    runs = list_runs(news_experiment[0])
    assert [(run.seed, run.arm.name) for run in runs] == [
        (seed, arm) for seed in (0, 1) for arm in ("seq2seq", "step3", "control")
    ]
    for run in runs:
        record = open_run(run.path).read_stage_record("step1")
        assert (record.seed, record.settings["control"]) == (run.seed, run.arm.name == "control")


def test_results_are_means_over_seeds_and_match_tables(news_experiment):
    directory, results = news_experiment
    group = results.groups["news"]
    by_seed = [
        open_run(run.path).evaluate(["step3"], output=directory.parent / "evaluation").models["step3"]["cross_entropy"]
        for run in list_runs(directory)
        if run.arm.name == "step3"
    ]
    assert group.values_by_seed["step3"]["cross_entropy"] == pytest.approx([value.value for value in by_seed])
    assert group.arms["step3"]["cross_entropy"].value == pytest.approx(sum(value.value for value in by_seed) / 2)
    assert [name for name, values in group.differences.items() if values["bleu"].p] == ["step3 - control"]
    with (directory / "tables" / "metrics-news.csv").open(encoding="utf-8-sig") as file:
        assert {row["model"]: float(row["perplexity high"]) for row in csv.DictReader(file)} == {
            arm: values["perplexity"].high for arm, values in group.arms.items()
        }
    assert "figures/figure3-news.pdf" in results.files and all((directory / name).exists() for name in results.files)


def test_rerun_inherits_options_and_repeats_no_work(dataset, directory, news_experiment, monkeypatch):
    monkeypatch.delattr(runner, "generate_output")
    assert run_with_reporter(dataset, directory) == (news_experiment[1], [])


def test_interrupted_experiment_resumes_to_identical_results(dataset, news_experiment, tmp_path):
    with pytest.raises(SimulatedCrash):
        run_experiment(dataset, tmp_path, seeds=2, config=CONFIG, genres="news", progress=CrashingReporter(45))
    results, trained_stages = run_with_reporter(dataset, tmp_path)
    assert results == news_experiment[1] and 0 < len(trained_stages) < 14


def test_changed_setting_retrains_only_dependent_stages(dataset, directory, news_experiment):
    results, trained_stages = run_with_reporter(dataset, directory, seeds=1, config={"step3": {"max_updates": 9}})
    assert trained_stages == ["news seed 0 main step3", "news seed 0 control step3"]
    old_values, new_values = (value.groups["news"].values_by_seed for value in (news_experiment[1], results))
    assert new_values["step3"]["cross_entropy"] != old_values["step3"]["cross_entropy"][:1]
    assert results.groups["news"].differences["step3 - control"]["cross_entropy"].p is None


def test_command_prints_json_and_replaces_only_its_own_files(dataset, directory, cli):
    (ratings_path := directory / "tables" / "ratings-news.md").write_text("kept")
    output = cli("experiment", dataset, "-o", directory, "--seeds", 1, "--genre", UNSAFE_GENRE, "--json")
    group = json.loads(output.out)["groups"][UNSAFE_GENRE]
    assert (group["visual_effect"], group["arms"]["step3"]["bleu"]["low"]) == ("not_supported", None)
    assert "at least 2 seeds and 2 test recordings" in output.err
    assert {path.name for path in directory.glob("tables/*.md")} == {
        ratings_path.name,
        *(f"{kind}-%2E%2E%2F%3Da%7Cb.md" for kind in ("data", "metrics", "effect")),
    }
    assert f"Visual effect ({UNSAFE_GENRE}): not supported" in cli("experiment", dataset, "-o", directory).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genres": ["news", "drama"]}, "genre drama .* has no selected test pairs"),
        ({"seeds": 0}, "`seeds` must be between 1"),
        ({"nbest": [5]}, "`nbest` applies only to a pair file"),
        ({"config": {"control": True}}, "setting control: remove it"),
        ({"examples": [" "]}, "at least one word"),
    ],
    ids=str,
)
def test_invalid_experiment_is_rejected_before_any_write(dataset, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run_experiment(dataset, tmp_path / "experiment", **options)
    assert not (tmp_path / "experiment").exists()


def test_other_data_selection_or_directory_is_not_overwritten(dataset, directory, tmp_path):
    recordings = [{"texts": "あいう"}, {"texts": "かきく", "split": "test"}]
    for data, options in [(dataset, {"min_words": 2}), (write_dataset(tmp_path / "other", recordings)[0].root, {})]:
        with pytest.raises(UsageError, match=r"contains an experiment on .*`overwrite=True`"):
            run_experiment(data, directory, **options)
    assert (directory / "results.json").exists()
    with pytest.raises(UsageError, match=r"already contains dataset\.json"):
        run_experiment(dataset, dataset)


def test_constant_frames_make_control_identical_to_step3(tmp_path, monkeypatch):
    monkeypatch.setattr(visual_effect, "SPLITS", ["train", "test", "test"])
    data = visual_effect.write_corpus(tmp_path / "dataset", "constant", 0)
    group = run_experiment(data, tmp_path / "experiment", seeds=2, config=CONFIG, device="cpu").groups["all"]
    assert group.values_by_seed["step3"] == group.values_by_seed["control"] != group.values_by_seed["seq2seq"]
    assert group.visual_effect == "not_supported"


def test_effect_is_supported_where_rare_words_share_pictures_with_common_words(tmp_path):
    data = visual_effect.write_corpus(tmp_path / "dataset", "related", 100)
    config = visual_effect.SMALL_MODEL_CONFIG | {"epochs": 5, "seq2seq": {"epochs": 1}, "step2": {"epochs": 15}}
    group = run_experiment(data, tmp_path / "experiment", seeds=5, config=config, device="cpu").groups["all"]
    assert group.visual_effect == "supported"


def test_pair_file_compares_training_and_input_candidate_counts(tmp_path):
    rows = [
        {"candidates": [utterance, f"noise{index}"], "response": response, "split": "train"}
        for index, (utterance, response) in enumerate(GUIDANCE_PAIRS)
    ]
    test_rows = [row | {"candidates": row["candidates"][1:], "split": "test"} for row in rows]
    data = write_jsonl(tmp_path / "pairs.jsonl", rows + test_rows)
    results = run_experiment(data, tmp_path / "experiment", seeds=1, nbest=[1, 2], config={"tune": False})
    group = results.groups["all"]
    assert (group.visual_effect, group.splits["train"].expanded_pair_counts) == (None, {1: 3, 2: 6})
    with (tmp_path / "experiment" / "tables" / "candidates-all.csv").open(encoding="utf-8-sig") as file:
        rates = {row["training"]: float(row["1-best input"]) for row in csv.DictReader(file)}
    assert rates["1-best"] == 0 < rates["2-best"] and group.arms["retrieval"]["exact"].value == 100


def test_pair_file_without_candidates_is_rejected(tmp_path):
    data = write_tsv(tmp_path / "pairs.tsv", [(f"question {index}", "answer") for index in range(200)])
    with pytest.raises(UsageError, match="neither frames nor several recognition candidates"):
        run_experiment(data, tmp_path / "experiment")
