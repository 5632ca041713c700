import csv
import dataclasses
import itertools
import json
import math
import os
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rensou import train
from rensou.schemas.errors import RensouError, UsageError
from rensou.training.data.corpus import Corpus
from rensou.training.interfaces import Prompt, ReplyOptions
from rensou.training.neural.checkpoints import WEIGHTS_FILE
from rensou.training.neural.devices import cpu_supports_bfloat16
from rensou.training.neural.inference.responder import NeuralResponder
from rensou.training.neural.settings import TrainerSettings
from rensou.training.neural.train import trainer
from rensou.training.neural.train.schedule import TrainerState, TrainingSchedule, ValidationResult
from rensou.training.neural.train.trainer import CHECKPOINT_FILE
from tests.support.commands import COMMAND
from tests.support.datasets.planted_datasets import RESPONSES, TOPICS
from tests.support.models.pair_files import write_tsv
from tests.support.models.tiny_models import CrashingReporter, SimulatedCrash, train_stage

SINGLE_THREAD_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}


def generate_random_corpus(train_count, dev_count):
    """Responses are independent of utterances, so a model can only memorise the training pairs."""
    words = np.random.default_rng(0).integers(0, 30, (train_count + dev_count, 2, 4)).astype(str).tolist()
    rows = [([utterance], response) for utterance, response in words]
    return Corpus.from_tokens(rows[:train_count], rows[train_count:])


def read_curves(model_directory):
    with (model_directory / "curves.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_outputs(actual_directory, expected_directory):
    for name in (WEIGHTS_FILE, "curves.csv"):
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes()


def run_two_processes(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", "-m", "rensou", *arguments, "--device=cpu"]
    subprocess.run(command, env=SINGLE_THREAD_ENVIRONMENT, check=True)


def generate_topic_replies(model_directory, device="cpu"):
    prompts = [Prompt([["look", "what", "about", topic]]) for topic in TOPICS]
    return [
        " ".join(replies[0].tokens)
        for replies in NeuralResponder(model_directory, device).generate_replies(prompts, ReplyOptions())
    ]


@pytest.mark.parametrize("name", ["seq2seq", "step1", "step2", "step3"])
def test_repeatedly_interrupted_run_equals_uninterrupted_run(name, topic_corpus, three_step_run, tmp_path):
    settings = {"input_run_path": three_step_run[0], "epochs": 4, "check_every": 3, "checkpoint_seconds": 0}
    settings |= {"hidden_size": 16} if name != "step3" else {}
    settings |= {"shuffle_frames": 50} if name == "step1" else {}
    expected_metrics = train_stage(name, topic_corpus, tmp_path / "uninterrupted", **settings)
    for update_count in (3, 3, 7):  # within an epoch, at its end, and just after a validation
        with pytest.raises(SimulatedCrash):
            train_stage(
                name, topic_corpus, tmp_path / "interrupted", progress=CrashingReporter(update_count), **settings
            )
    reporter = CrashingReporter()
    assert train_stage(name, topic_corpus, tmp_path / "interrupted", progress=reporter, **settings) == expected_metrics
    assert reporter.messages == [f"{name}: resuming after update 10."]
    assert_same_outputs(tmp_path / "interrupted" / name, tmp_path / "uninterrupted" / name)
    events = EventAccumulator(str(tmp_path / "interrupted" / name / "tensorboard")).Reload()
    points = read_curves(tmp_path / "uninterrupted" / name)
    assert [event.step for event in events.Scalars("loss/dev")] == [int(point["update"]) for point in points]


def test_killed_process_resumes_to_identical_files(topic_corpus, cli, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("{hidden_size: 16, epochs: 25, checkpoint_seconds: 0.05}")
    arguments = ["train", "step1", topic_corpus.dataset.layout.root, "--config", config, "--device", "cpu", "-o"]
    with subprocess.Popen([*COMMAND, *arguments, tmp_path / "interrupted"], env=SINGLE_THREAD_ENVIRONMENT) as process:
        while process.poll() is None and not any(tmp_path.glob(f"interrupted/_work/*/{CHECKPOINT_FILE}")):
            time.sleep(0.005)
        process.kill()
    assert "resuming" in cli(*arguments, tmp_path / "interrupted").err
    cli(*arguments, tmp_path / "uninterrupted")
    assert_same_outputs(tmp_path / "interrupted" / "step1", tmp_path / "uninterrupted" / "step1")


def test_two_processes_train_all_four_stages(topic_corpus, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("{hidden_size: 32, batch_size: 8, epochs: 30, step3: {epochs: 2}, smt: {tune: false}}")
    run_two_processes("train", "all", topic_corpus.dataset.layout.root, "-o", tmp_path / "run", "--config", config)
    for name in ("seq2seq", "step3"):
        assert generate_topic_replies(tmp_path / "run" / name) == RESPONSES
    # Each process takes 8 of the 64 pairs at a time.
    assert json.loads((tmp_path / "run" / "seq2seq" / "stage.json").read_text())["figures"]["updates"] == 30 * 4


def test_rank_without_batch_contributes_zero_gradient(tmp_path):
    data = write_tsv(tmp_path / "pairs.tsv", [("look what about snow", RESPONSES[0])])
    config = tmp_path / "config.yaml"
    config.write_text("{hidden_size: 16, epochs: 80}")
    run_two_processes("train", "seq2seq", data, "-o", tmp_path / "run", "--config", config)
    assert generate_topic_replies(tmp_path / "run" / "seq2seq")[0] == RESPONSES[0]


def test_different_seeds_produce_different_weights(tmp_path):
    for seed in (1, 2):
        train_stage("seq2seq", generate_random_corpus(8, 0), tmp_path / str(seed), seed=seed, hidden_size=8, epochs=1)
    assert len({path.read_bytes() for path in tmp_path.glob(f"*/seq2seq/{WEIGHTS_FILE}")}) == 2


def test_early_stopping_keeps_best_weights(tmp_path):
    corpus = generate_random_corpus(32, 20)
    metrics = train_stage("seq2seq", corpus, tmp_path, hidden_size=32, check_every=4, learning_rate=0.02)
    best_loss = min(float(point["dev_loss"]) for point in read_curves(tmp_path / "seq2seq") if point["dev_loss"])
    assert metrics["stopped_by"] == "early stopping" and metrics["kept_update"] < metrics["updates"] < 200
    prompts = [Prompt([words]) for words in corpus.dev.utterances.to_tokens(corpus.words)]
    log_likelihoods = NeuralResponder(tmp_path / "seq2seq", "cpu").compute_log_likelihoods(
        prompts, corpus.dev.responses.to_tokens(corpus.words)
    )
    assert -sum(log_likelihoods) / (20 * 5) == pytest.approx(best_loss, rel=1e-5)
    assert metrics["dev_perplexity"] == pytest.approx(math.exp(best_loss), abs=1e-3)


def test_only_significant_exact_match_difference_takes_precedence_over_loss():
    schedule, state = TrainingSchedule.from_settings(TrainerSettings(batch_size=8), 100, 1, True), TrainerState()
    results = [(1.0, 10), (0.9, 9), (1.0, 19), (1.2, 50), (0.5, 20), (1.1, 49)]
    assert [schedule.update_early_stopping(state, ValidationResult(*result, 100), 1) for result in results] == [
        True,
        True,
        False,
        True,
        False,
        True,
    ]


def test_exact_matches_cannot_select_loss_above_warm_start():
    schedule = TrainingSchedule.from_settings(TrainerSettings(batch_size=8), 100, 1, True)
    state = TrainerState(initial_loss=1.0, best_result=ValidationResult(1.0, 10, 100))
    assert not schedule.update_early_stopping(state, ValidationResult(1.1, 90, 100), 1)


@pytest.mark.parametrize("name", ["step2", "step3"])
def test_starting_weights_are_kept_if_training_only_harms(name, topic_corpus, three_step_run, tmp_path):
    options = {"input_run_path": three_step_run[0], "max_updates": 25, "learning_rate": 30.0}
    metrics = train_stage(name, topic_corpus, tmp_path, **options)
    initial_loss, *_, final_loss = (float(point["dev_loss"]) for point in read_curves(tmp_path / name))
    assert metrics["kept_update"] == 0 and initial_loss < final_loss
    if name == "step2":
        assert metrics["dev_error"] == metrics["dev_error_of_the_mean"]
    else:
        assert generate_topic_replies(tmp_path / name) == RESPONSES


@pytest.mark.parametrize(("learning_rate", "kept_update"), [(30.0, 0), (0.003, 25)])
def test_starting_weights_compete_by_training_loss_without_dev_split(
    topic_corpus, three_step_run, tmp_path, learning_rate, kept_update
):
    corpus = dataclasses.replace(topic_corpus, dev=topic_corpus.test)
    options = {"input_run_path": three_step_run[0], "max_updates": 25, "learning_rate": learning_rate}
    assert train_stage("step3", corpus, tmp_path, **options)["kept_update"] == kept_update
    assert generate_topic_replies(tmp_path / "step3") == RESPONSES


@pytest.mark.parametrize(("pair_count", "updates"), [(4, 100), (96, 240), (400, 600), (16_000, 12_000)])
def test_update_limit_without_dev_split_shrinks_for_tiny_corpus(pair_count, updates):
    schedule = TrainingSchedule.from_settings(TrainerSettings(batch_size=16), pair_count, 1, False)
    assert schedule.max_epochs * math.ceil(pair_count / 16) == updates


def test_resumed_stage_reports_time_of_all_attempts(topic_corpus, tmp_path, monkeypatch):
    clock = itertools.count(step=1000)
    arguments = "seq2seq", topic_corpus.dataset.layout.root, tmp_path
    config = {"hidden_size": 8, "max_updates": 9, "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
        patch.setattr(trainer, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
        train(*arguments, config=config, progress=CrashingReporter(9))
    assert train(*arguments, config=config).read_stage_record("seq2seq").seconds > 1000


@pytest.mark.parametrize(
    ("train_count", "dev_count", "message", "metric"),
    [
        (50, 0, "there is no dev split, so it trains for up to 40 epochs", "train_perplexity"),
        (50, 3, "the dev split has too few pairs (3)", "train_perplexity"),
        (2000, 0, "the last 100 training pairs are held out", "dev_perplexity"),
    ],
)
def test_fallback_without_dev_split_is_logged(tmp_path, train_count, dev_count, message, metric):
    reporter = CrashingReporter()
    with pytest.raises(SimulatedCrash):
        train_stage(
            "seq2seq",
            generate_random_corpus(train_count, dev_count),
            tmp_path / "interrupted",
            hidden_size=8,
            progress=CrashingReporter(1, reporter.messages),
        )
    assert message in reporter.messages[0]
    metrics = train_stage(
        "seq2seq", generate_random_corpus(train_count, dev_count), tmp_path, hidden_size=8, max_updates=3
    )
    assert (metrics["stopped_by"], metrics["kept_update"]) == ("max_updates", 3) and metrics[metric] > 1


def test_divergence_is_reported(tmp_path):
    with pytest.raises(RensouError, match="lower the setting learning_rate"):
        train_stage("seq2seq", generate_random_corpus(8, 0), tmp_path, hidden_size=8, learning_rate=1e30)


def test_float16_is_rejected_on_cpu(tmp_path):
    with pytest.raises(UsageError, match="requires a GPU"):
        train_stage("seq2seq", generate_random_corpus(8, 0), tmp_path, precision="float16")


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        pytest.param(
            "cpu", "bfloat16", marks=pytest.mark.skipif(not cpu_supports_bfloat16(), reason="needs AVX-512 BF16")
        ),
        pytest.param("cuda", "auto", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    ],
)
def test_mixed_precision_training_converges(topic_corpus, tmp_path, device, precision):
    common_options = {"device": device, "precision": precision}
    train_stage("step1", topic_corpus, tmp_path, hidden_size=32, epochs=30, softmax_cutoffs=(6, 12), **common_options)
    train_stage("step2", topic_corpus, tmp_path, epochs=20, **common_options)
    train_stage("step3", topic_corpus, tmp_path, epochs=5, frozen=("associative_encoder",), **common_options)
    assert generate_topic_replies(tmp_path / "step3", device) == RESPONSES


def test_training_imports_neither_beam_nor_pyav():
    code = "import sys, rensou.training.neural.stages; sys.exit(bool({'apache_beam', 'av'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
