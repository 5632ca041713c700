import csv
import json

import numpy as np
import pytest
from scipy import stats

from rensou.evaluation.experiments.layout import VISUAL_ARMS, ExperimentDescription, build_nbest_arms, list_runs
from rensou.evaluation.ratings.forms import APPROPRIATE_FORM, CRITERIA_FORM, Rating
from rensou.evaluation.ratings.sheets import format_ratings
from rensou.evaluation.studies.judging import JudgingService
from rensou.evaluation.studies.model_registry import format_experiment_label, open_registry
from rensou.evaluation.studies.plan import plan_study
from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.training.run_directory import write_json
from rensou.web.chat import list_chat_models
from tests.support.models.trained_runs import copy_run

L0, L1, L2 = (0, 0, 0, 0), (1, 1, 1, 1), (2, 2, 2, 2)


def write_experiment(path, genres=(), seeds=(0,), arms=VISUAL_ARMS):
    write_json(path / "experiment.json", ExperimentDescription("data", PairSelection(genres=genres), {}, seeds, arms))
    return list_runs(path)


def score_experiment(cli, path, form, ratings):
    (path / "r.csv").write_bytes(format_ratings(form, ratings, include_rank=False))
    return cli("score", path, path / "r.csv", "--json")


def read_table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_tables_average_over_seeds_by_genre(tmp_path, cli):
    def get_values(run, item):
        l2_count = 2 + 4 * run.seed if (run.group, run.arm.name) == ("news", "step3") else 0
        return L2 if item < l2_count else L1 if item < (8 if run.group == "news" else 3) else L0

    runs = write_experiment(tmp_path, ("drama", "news"), (0, 1))
    ratings = [
        Rating(format_experiment_label(run), str(item), "a", 1, get_values(run, item))
        for run in runs
        for item in range(10)
    ]
    result = score_experiment(cli, tmp_path, CRITERIA_FORM, [*ratings, Rating("news/seed-0/step3", "10", "a", 1, L2)])
    assert "news: 1 of 11 items are omitted" in result.err
    for genre, expected in {"news": [0, 0.8, 0.4, 0.8, 0, 0.8], "drama": [0, 0.3] * 3}.items():
        rows = read_table(tmp_path / f"tables/ratings-{genre}.csv")
        assert [row["model"] for row in rows] == ["seq2seq", "step3", "control"]
        assert [float(row[name]) for row in rows for name in ("Acc L2@1", "Acc L1,L2@1")] == pytest.approx(expected)
        assert float(rows[0]["Acc L2@1 low"]) == 0 < 0.2 < float(rows[0]["Acc L2@1 high"])
    differences = result.json["groups"]["news"]["differences"]
    assert list(differences) == ["step3 - seq2seq", "step3 - control"]
    assert differences["step3 - control"]["Acc L2@1"]["value"] == pytest.approx(0.4)
    assert differences["step3 - control"]["Acc L2@1"]["p"] > 0.1  # the two seeds give 0.2 and 0.6


def test_one_seed_gives_paired_t_test_and_second_papers_grid(tmp_path, cli):
    runs = write_experiment(tmp_path, arms=build_nbest_arms([1, 10, 50]))
    votes = np.random.default_rng(0).integers(2, size=(len(runs), 30, 3))  # (arms, items, judges)
    ratings = [
        Rating(format_experiment_label(runs[arm]), str(item), str(judge), 1, (int(vote), 1))
        for (arm, item, judge), vote in np.ndenumerate(votes)
    ]
    group = score_experiment(cli, tmp_path, APPROPRIATE_FORM, ratings).json["groups"]["all"]
    difference = group["differences"]["smt train 50 input 50 - smt train 1 input 1"]["appropriate"]
    assert difference["p"] == pytest.approx(stats.ttest_rel(votes[8].mean(1), votes[0].mean(1)).pvalue)
    rows = read_table(tmp_path / "tables/ratings-appropriate-all.csv")
    grid = [float(row[f"{count}-best input"]) for row in rows for count in (1, 10, 50)]
    assert grid == pytest.approx(votes[:9].mean((1, 2)))


def test_experiment_is_served_and_scored(trained_run, tmp_path, cli):
    runs = write_experiment(tmp_path, ("drama", "news"), (0, 1))
    with pytest.raises(UsageError, match="drama/seed-0/seq2seq is missing"):
        open_registry([tmp_path])
    for path in {run.path for run in runs}:
        copy_run(trained_run, path)
        if path.parts[-3] == "drama":
            (path / "test.jsonl").write_text('{"utterance": "寒いね", "response": "電車が来た"}\n')
    assert "has no ratings" in cli("score", tmp_path, status=2).err
    registry = open_registry([tmp_path], device="cpu")
    assert [model.chat_label for model in list_chat_models(registry)][2:4] == ["drama/control", "news/seq2seq"]
    judging = JudgingService(plan_study(registry))
    for _ in range(judging.get_view("a").question_count):
        view = judging.get_view("a")
        judging.save_rating(view.study_token, "a", view.position, L2 if view.utterance == "寒いね" else L1)
    groups = cli("score", tmp_path, "--json").json["groups"]
    summary = {name: (group["items"], group["arms"]["control"]["Acc L2@1"]["value"]) for name, group in groups.items()}
    assert summary == {"drama": (1, 1), "news": (3, 0)} and groups["news"]["seeds"] == [0, 1]
    assert "Human evaluation (news)" in cli("score", tmp_path).out

    record_path = runs[0].path / "seq2seq/stage.json"
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"key": "retrained"}))
    assert "rates another drama/seed-0/seq2seq" in cli("score", tmp_path, status=2).err
