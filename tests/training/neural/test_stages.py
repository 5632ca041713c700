import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.dataset.reader import Dataset
from rensou.training.data.corpus import Corpus
from rensou.training.interfaces import Prompt, ReplyOptions
from rensou.training.neural.checkpoints import WEIGHTS_FILE, read_tensors
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.inference.responder import NeuralResponder
from rensou.training.neural.settings import Step1Settings, Step3Settings
from tests.support.datasets.planted_datasets import RESPONSES, TOPICS, generate_exchanges
from tests.support.models.tiny_models import train_stage


def build_test_pairs(mention_topic):
    turns = generate_exchanges(40, seed=99, mention_topic=mention_topic)
    return [Prompt([text.split()], frames) for text, frames in turns[::2]], [text for text, _ in turns[1::2]]


def compute_accuracy(model_directory, prompts, responses):
    results = NeuralResponder(model_directory, "cpu").generate_replies(prompts, ReplyOptions())
    return np.mean(
        [" ".join(replies[0].tokens) == response for replies, response in zip(results, responses, strict=True)]
    )


def test_step1_outperforms_seq2seq_when_only_frames_determine_response(visual_only_corpus, tmp_path):
    for name in ("seq2seq", "step1"):
        train_stage(name, visual_only_corpus, tmp_path, hidden_size=32, epochs=30)
    assert compute_accuracy(tmp_path / "step1", *build_test_pairs(mention_topic=False)) >= 0.9
    assert compute_accuracy(tmp_path / "seq2seq", *build_test_pairs(mention_topic=False)) <= 0.45


def test_step3_replies_from_text_and_retrieves_matching_frames(three_step_run, topic_corpus):
    prompts, responses = build_test_pairs(mention_topic=True)
    prompts = [replace(prompt, frames=None) for prompt in prompts]
    assert compute_accuracy(three_step_run[0] / "step3", prompts, responses) >= 0.9
    rows = topic_corpus.dataset.pairs.to_table().to_pylist()
    responses_by_frame = {
        (row["recording_id"], row["first_frame"] + offset): row["response"]
        for row in rows
        for offset in range(row["frame_count"])
        if row["split"] == "train"
    }
    results = NeuralResponder(three_step_run[0] / "step3", "cpu").generate_replies(
        prompts, ReplyOptions(k=2, associations=3)
    )
    assert all(
        tuple(association.word for association in reply.associations) == reply.tokens
        for replies in results
        for reply in replies
    )
    matches = [
        responses_by_frame[frame.recording_id, frame.frame] == response
        for replies, response in zip(results, responses, strict=True)
        for association in replies[0].associations
        for frame in association.frames
    ]
    assert len(matches) > 300 and np.mean(matches) >= 0.9


def test_step2_reports_error_and_mean_baseline(three_step_run):
    run_path, metrics = three_step_run

    def load_visual_sequences(split):
        offsets = np.load(run_path / "step1" / f"contexts-{split}-offsets.npy")
        return np.split(np.load(run_path / "step1" / f"contexts-{split}.npy")[:, 1].astype(float), offsets[1:-1])

    mean = np.mean([visual.mean(0) for visual in load_visual_sequences("train")], 0)
    expected = np.mean([((visual - mean) ** 2).sum(1).mean() for visual in load_visual_sequences("dev")])
    assert metrics["step2"]["dev_error_of_the_mean"] == pytest.approx(expected, rel=1e-3)
    assert metrics["step2"]["dev_error"] < expected / 2


def test_step3_reproduces_step1_textual_contexts(three_step_run, topic_corpus):
    responder, pairs = NeuralResponder(three_step_run[0] / "step3", "cpu"), topic_corpus.train
    batch = Batch.from_sentences(*map(responder.vocabulary.map_corpus_ids, (pairs.utterances, pairs.responses)))
    textual = [
        sequence[:length]
        for sequence, length in zip(responder.model(batch).textual, batch.response_lengths, strict=True)
    ]
    extracted = np.load(three_step_run[0] / "step1" / "contexts-train.npy")[:, 0]
    np.testing.assert_allclose(torch.cat(textual), extracted, atol=3e-3)


def test_step2_and_step3_read_no_frames(three_step_run, topic_corpus, tmp_path):
    dataset_copy = shutil.copytree(topic_corpus.dataset.layout.root, tmp_path / "dataset")
    shutil.rmtree(dataset_copy / "frames")
    corpus = replace(topic_corpus, dataset=Dataset(dataset_copy))
    for name in ("step2", "step3"):
        train_stage(name, corpus, tmp_path, input_run_path=three_step_run[0], epochs=1)
    shutil.rmtree(dataset_copy)
    reply = NeuralResponder(tmp_path / "step3", "cpu").generate_replies(
        [Prompt([["cat"]])], ReplyOptions(associations=1)
    )[0][0]
    assert reply.associations[0].frames
    with pytest.raises(RensouError, match="was rebuilt or removed"):
        train_stage("step1", corpus, tmp_path)


@pytest.mark.parametrize(
    ("settings", "trainable_modules"),
    [
        ({}, {"fusion", "decoder"}),
        (
            {"frozen": ("embedding", "decoder")},
            {"text_encoder", "query", "text_attention", "associative_encoder", "fusion"},
        ),
    ],
)
def test_only_unfrozen_modules_are_updated(three_step_run, topic_corpus, tmp_path, settings, trainable_modules):
    train_stage("step3", topic_corpus, tmp_path, input_run_path=three_step_run[0], epochs=1, **settings)
    step1_weights, step2_weights = (
        read_tensors(three_step_run[0] / name / WEIGHTS_FILE)[0] for name in ("step1", "step2")
    )
    before = step1_weights | {f"associative_encoder.{name}": weights for name, weights in step2_weights.items()}
    after = read_tensors(tmp_path / "step3" / WEIGHTS_FILE)[0]
    assert {name.split(".")[0] for name in after if not torch.equal(after[name], before[name])} == trainable_modules
    assert not any("video" in name for name in after)


def test_replies_merge_over_candidates_and_match_log_likelihoods(three_step_run):
    responder = NeuralResponder(three_step_run[0] / "step3", "cpu")
    prompt = Prompt([["look", "what", "about", topic] for topic in TOPICS[:2]])
    replies = responder.generate_replies([prompt], ReplyOptions(k=4))[0]
    assert {(" ".join(reply.tokens), reply.candidate) for reply in replies[:2]} == {
        (RESPONSES[0], 0),
        (RESPONSES[1], 1),
    }
    assert len({reply.tokens for reply in replies}) == 4
    scored_prompts = [Prompt([prompt.candidates[reply.candidate]]) for reply in replies]
    log_likelihoods = responder.compute_log_likelihoods(scored_prompts, [reply.tokens for reply in replies])
    expected = [
        log_likelihood / (len(reply.tokens) + 1) ** 0.6
        for log_likelihood, reply in zip(log_likelihoods, replies, strict=True)
    ]
    assert [reply.score for reply in replies] == pytest.approx(expected, abs=1e-4)


def test_step1_rejects_prompt_without_frames(three_step_run):
    with pytest.raises(UsageError, match="use step3"):
        NeuralResponder(three_step_run[0] / "step1", "cpu").generate_replies([Prompt([["cat"]])], ReplyOptions())


def test_training_on_single_pair_succeeds(tmp_path):
    train_stage("seq2seq", Corpus.from_tokens([([["hi"]], ["good", "day"])]), tmp_path, hidden_size=16, epochs=80)
    assert compute_accuracy(tmp_path / "seq2seq", [Prompt([["unheard"] * 1000])], ["good day"]) == 1


@pytest.mark.parametrize("name", [WEIGHTS_FILE, "vocabulary.json", "frames/states.npy", "frames/lists.safetensors"])
def test_load_error_names_damaged_file(three_step_run, tmp_path, name):
    path = shutil.copytree(three_step_run[0] / "step3", tmp_path / "step3") / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(RensouError, match=f"{name} is damaged"):
        NeuralResponder(tmp_path / "step3", "cpu")


def test_run_contains_only_non_executable_formats(three_step_run):
    files = [path for path in three_step_run[0].rglob("*") if path.is_file() and "tfevents" not in path.name]
    assert {path.suffix for path in files} == {".safetensors", ".json", ".npy", ".csv"}


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 0},
        {"dropout": 1.0},
        {"hidden_size": 33},
        {"frame_grid": 8},
        {"learning_rate": -1.0},
        {"softmax_cutoffs": (9, 5)},
    ],
    ids=str,
)
def test_out_of_range_setting_error_names_setting(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        Step1Settings(**settings)


def test_freezing_all_step3_modules_is_rejected():
    with pytest.raises(UsageError, match="every module"):
        Step3Settings(frozen=(*Step3Settings().frozen, "fusion", "decoder"))
