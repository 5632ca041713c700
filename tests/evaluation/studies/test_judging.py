import json
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rensou
from rensou.evaluation.ratings.forms import APPROPRIATE_FORM, CRITERIA_FORM
from rensou.evaluation.ratings.sheets import read_ratings
from rensou.evaluation.studies.judging import JudgingService
from rensou.evaluation.studies.model_registry import open_registry
from rensou.evaluation.studies.plan import NothingToJudgeError, StudyPlan, plan_study
from rensou.evaluation.studies.study import Study, StudyQuestion
from rensou.schemas.errors import RensouError, UsageError
from rensou.training.data.items import PairItem
from tests.support.models.pair_files import GUIDANCE_PAIRS, write_jsonl, write_tsv
from tests.support.models.trained_runs import copy_run

PROMPTS = [PairItem("雪が降る"), PairItem("電車が来た"), PairItem("乗ろう")]


@pytest.fixture
def create_plan(trained_run, tmp_path):
    def build_plan(models=("retrieval",), prompts=PROMPTS, form=APPROPRIATE_FORM, k=1, ratings=tmp_path / "r.csv"):
        return StudyPlan(open_registry([trained_run.path], models), {"": prompts}, form, k, ratings)

    return build_plan


def start_judging(run_path, models=(), input_nbest=(), **options):
    return JudgingService(plan_study(open_registry([run_path], models, input_nbest), **options))


def rate_next_reply(judging, judge, values=(1, 0)):
    view = judging.get_view(judge)
    return judging.save_rating(view.study_token, judge, view.position, values)


def rate_all_replies(judging, judge, values=(1, 0)):
    view = judging.get_view(judge)
    for _ in range(view.question_count - view.rated_count):
        rate_next_reply(judging, judge, values)
    return read_ratings([judging.plan.ratings_path]).ratings


def make_stale(run_path, stage):
    path = run_path / stage / "stage.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": "older data"}))


def test_question_order_is_uniform_and_specific_to_judge():
    questions = tuple(StudyQuestion(item, "", reply, ((reply, 1),)) for item in "12" for reply in "abc")
    study = Study("", "secret", questions)
    first_question_counts = Counter(study.shuffle_questions(f"judge {index}")[0] for index in range(600))
    assert all(70 < first_question_counts[question] < 130 for question in questions)
    assert (
        study.shuffle_questions("Ｍori ")
        == study.shuffle_questions("mori")
        != Study("", "other", questions).shuffle_questions("mori")
    )


def test_ranks_are_recorded_and_frame_model_is_excluded(create_plan, trained_run):
    ratings = rate_all_replies(JudgingService(create_plan(["step1", "seq2seq"], k=2)), "a")
    rated_keys = {(rating.model, rating.item, rating.rank) for rating in ratings}
    assert rated_keys == {("seq2seq", item, rank) for item in "123" for rank in (1, 2)}


def test_concurrent_judges_on_two_servers_lose_no_ratings(create_plan):
    servers = [JudgingService(create_plan()), JudgingService(create_plan())]
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda judge: [rate_next_reply(servers[(judge + index) % 2], str(judge)) for index in range(3)],
                range(6),
            )
        )
    assert len(read_ratings([create_plan().ratings_path]).ratings) == 18


def test_outdated_spreadsheet_save_loses_no_rating(create_plan, tmp_path, cli):
    judging, path = JudgingService(create_plan()), tmp_path / "r.csv"
    rate_next_reply(judging, "髙橋")
    text = path.read_text("utf-8-sig").replace(",", ";").replace("natural", "natural;note").replace("1;0", "1;0;良い")
    rate_next_reply(judging, "髙橋", (0, 1))
    path.write_bytes(text.encode("cp932"))
    result = cli("score", path, "--json")
    assert result.json["models"][0]["ratings"] == 2 and "differs from r.csv.sqlite" in result.err
    assert rate_next_reply(judging, "髙橋", (1, 1)).rated_count == 3
    assert [rating.values for rating in read_ratings([path]).ratings] == [(1, 0), (0, 1), (1, 1)]
    assert [backup.read_bytes() for backup in tmp_path.glob("r.csv.edited-*")] == [text.encode("cp932")]
    assert not cli("score", path).err


@pytest.mark.parametrize("deleted_name", ["r.csv", "r.csv.sqlite"])
def test_deleted_csv_or_store_is_restored_from_the_other(create_plan, tmp_path, deleted_name):
    ratings = rate_all_replies(JudgingService(create_plan()), "a")
    (tmp_path / deleted_name).unlink()
    assert JudgingService(create_plan()).get_view("a").rated_count == 3
    assert read_ratings([tmp_path / "r.csv"]).ratings == ratings


def test_unwritable_csv_does_not_lose_rating(create_plan, tmp_path):
    warnings = []
    (tmp_path / ".r.csv.tmp").mkdir()
    assert rate_next_reply(JudgingService(create_plan(), warnings.append), "a").rated_count == 1
    assert "has every rating" in warnings[0]
    (tmp_path / ".r.csv.tmp").rmdir()
    JudgingService(create_plan())
    assert len(read_ratings([tmp_path / "r.csv"]).ratings) == 1


def test_store_of_newer_release_is_refused(create_plan, tmp_path):
    rate_next_reply(JudgingService(create_plan()), "a")
    connection = sqlite3.connect(tmp_path / "r.csv.sqlite")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(UsageError, match="upgrade Rensou"):
        JudgingService(create_plan())


def test_study_of_release_0_1_resumes(tmp_path, cli):
    directory = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "study")
    path, run_path = directory / "ratings.csv", Path(__file__).parents[2] / "formats/1/run"
    stored_ratings = read_ratings([path]).ratings
    assert cli("score", path, "--json").json["agreement"][0]["replies"] == 2  # each is shared by four models
    judging = start_judging(run_path, prompts=str(directory / "prompts.txt"), ratings=path)
    assert [judging.get_view(judge).position for judge in ("森", "Zoé")] == [2, 4]
    ratings = rate_all_replies(judging, "森", (1, 1, 1, 1))
    assert [rating[:5] for rating in ratings[:20]] == [rating[:5] for rating in stored_ratings] and len(ratings) == 24
    assert not list(directory.glob("*.edited-*"))


def test_agreement_counts_a_shared_reply_once(trained_run, tmp_path, cli):
    plan = plan_study(
        open_registry([trained_run.path], ["smt", "retrieval"]), "appropriate", ratings=tmp_path / "r.csv"
    )
    votes = {"shared": (1, 1), "only smt": (1, 0), "only retrieval": (0, 1), "also shared": (0, 0)}
    plan._generate_questions = lambda: (
        StudyQuestion("1", "u", "shared", (("smt", 1), ("retrieval", 1))),
        StudyQuestion("2", "v", "only smt", (("smt", 1),)),
        StudyQuestion("2", "v", "only retrieval", (("retrieval", 1),)),
        StudyQuestion("3", "w", "also shared", (("smt", 1), ("retrieval", 1))),
    )
    judging = JudgingService(plan)
    for judge_index, judge in enumerate("ab"):
        for _ in votes:
            rate_next_reply(judging, judge, (votes[judging.get_view(judge).reply][judge_index], 1))
    for path in (plan.ratings_path, shutil.copy(plan.ratings_path, tmp_path / "copy without study file.csv")):
        agreement = cli("score", path, "--json").json["agreement"][0]
        assert (agreement["replies"], agreement["observed"], agreement["kappa"]) == (4, 0.5, 0)  # by row: 1/3


@pytest.mark.parametrize("is_available_at_start", [True, False])
def test_study_resumes_when_dataset_availability_changes(trained_run, tmp_path, is_available_at_start):
    run_path = copy_run(trained_run, tmp_path / "run", tmp_path / "dataset")

    def start_with_dataset(is_available):
        (tmp_path / "dataset").unlink(missing_ok=True)
        if is_available:
            (tmp_path / "dataset").symlink_to(trained_run.description.data)
        return start_judging(run_path, ["step1", "retrieval"], form="appropriate")

    expected_view = rate_next_reply(start_with_dataset(is_available_at_start), "a")
    judging = start_with_dataset(not is_available_at_start)
    assert judging.get_view("a") == expected_view and expected_view.rated_count == 1
    assert ("step1" in {rating.model for rating in rate_all_replies(judging, "a")}) == is_available_at_start


@pytest.mark.parametrize("is_stale_at_start", [True, False])
def test_stale_model_is_never_judged(trained_run, tmp_path, is_stale_at_start):
    run_path = copy_run(trained_run, tmp_path / "run")
    if is_stale_at_start:
        make_stale(run_path, "smt")
    rate_next_reply(start_judging(run_path, ["smt", "retrieval"], form="appropriate"), "a")
    make_stale(run_path, "smt")
    ratings = rate_all_replies(start_judging(run_path, ["smt", "retrieval"], form="appropriate"), "b")
    assert {rating.judge for rating in ratings} == {"a", "b"}
    assert {rating.model for rating in ratings if rating.judge == "b"} == {"retrieval"}
    with pytest.raises(NothingToJudgeError, match="stale"):
        start_judging(run_path, ["smt"])


def test_model_that_becomes_stale_before_first_judge_is_not_judged(trained_run, tmp_path):
    judging = start_judging(run_path := copy_run(trained_run, tmp_path / "run"), ["retrieval"])
    make_stale(run_path, "retrieval")
    with pytest.raises(RensouError, match="restart the server"):
        judging.get_view("a")


def test_study_compares_input_candidate_counts(tmp_path):
    run = rensou.train("retrieval", write_tsv(tmp_path / "pairs.tsv", GUIDANCE_PAIRS), tmp_path / "run")
    candidates = [f"トイレ {index}" for index in range(9)] + ["駅まで何分"] * 40 + ["さようなら"]
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"utterance": "さようなら", "candidates": candidates}])
    judging = start_judging(run.path, input_nbest=[50, 1, 10], prompts=str(prompts))
    assert judging.plan.form is APPROPRIATE_FORM
    judging.prepare_study()
    replies = {question.model_ranks[0][0]: question.reply for question in judging.plan.load_study().questions}
    assert replies == {
        "retrieval input 1": "階段の左です!",
        "retrieval input 10": "歩いて十分です。",
        "retrieval input 50": "またどうぞ。",
    }
    with pytest.raises(UsageError, match="same condition"):
        start_judging(run.path, input_nbest=[1, 10], prompts=str(tmp_path / "pairs.tsv"))


def test_different_studies_never_share_a_ratings_file(create_plan, tmp_path):
    rate_next_reply(JudgingService(create_plan()), "a")
    variants = [{"prompts": PROMPTS[:2]}, {"form": CRITERIA_FORM}, {"k": 2}, {"models": ["smt"]}]
    for overrides in variants:
        with pytest.raises(UsageError, match="different prompts"):
            create_plan(**overrides)
    assert len({create_plan(**overrides, ratings=None).ratings_path for overrides in [{}, {}, *variants]}) == 5
    (tmp_path / "r.study.json").unlink()
    with pytest.raises(UsageError, match="lists the rated replies"):
        create_plan()
