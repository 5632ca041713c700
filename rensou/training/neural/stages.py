"""The seq2seq baseline and the three training steps of the Associative Conversation Model."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import torch
from torch import Tensor

from rensou.training.interfaces import Stage, TrainingJob
from rensou.training.neural.checkpoints import (
    WEIGHTS_FILE,
    ModelConfig,
    read_model_config,
    read_tensors,
    write_model_config,
)
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.contexts import ContextStore, compute_squared_error
from rensou.training.neural.data.vocabulary import Vocabulary
from rensou.training.neural.inference.associations import link_frame_index
from rensou.training.neural.inference.responder import NeuralResponder
from rensou.training.neural.modules.encoders import AssociativeEncoder
from rensou.training.neural.modules.model import ConversationModel, ModelDimensions
from rensou.training.neural.settings import Seq2SeqSettings, Step1Settings, Step2Settings, Step3Settings, require_value
from rensou.training.neural.train.extraction import extract_contexts_and_frame_index
from rensou.training.neural.train.session import StageMetrics, TrainingSession
from rensou.training.neural.train.trainer import TrainingTask, evaluate_task


def train_seq2seq(session: TrainingSession[Seq2SeqSettings]) -> StageMetrics:
    config, vocabulary = build_model_config(session)
    return session.fit_reply_model(create_model(session, config, vocabulary), vocabulary)


def train_step1(session: TrainingSession[Step1Settings]) -> StageMetrics:
    settings = session.settings
    config, vocabulary = build_model_config(session)
    sample_features = session.sample_frame_features()
    embedding_size = sample_features.shape[1] if settings.embeddings else None
    dimensions = msgspec.structs.replace(
        config.dimensions, frame_grid=settings.pooling_grid, embedding_size=embedding_size
    )
    config = msgspec.structs.replace(config, dimensions=dimensions, max_frames=settings.max_frames)
    model = create_model(session, config, vocabulary, settings.video_dropout)
    model.video_encoder.fit_normalisation(sample_features)
    metrics = session.fit_reply_model(model, vocabulary)
    if session.distributed.is_main_process:
        extract_contexts_and_frame_index(session, model, vocabulary)
    return metrics


def train_step2(session: TrainingSession[Step2Settings]) -> StageMetrics:
    settings, step1_directory = session.settings, session.job.input_directories["step1"]
    config, vocabulary = read_model_config(step1_directory)
    stores = {
        split.name: ContextStore(step1_directory, split) for split in (session.train_split, session.dev_split) if split
    }
    encoder = AssociativeEncoder(
        config.dimensions.hidden_size, require_value(settings.hidden_size), require_value(settings.dropout)
    )
    encoder.set_normalisation(*stores["train"].compute_moments())

    def compute_loss(predict_visual: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
        textual, visual = stores[batch.split].read_batch(batch)
        return compute_squared_error(predict_visual(textual), visual, batch.response_lengths).sum()

    variance = max(float(encoder.visual_deviation.square().sum()), 1e-6)
    encoder_loss = functools.partial(compute_loss, lambda textual: encoder(textual)[0])
    task = TrainingTask("step2", encoder, encoder_loss, len, loss_magnitude=variance, has_warm_start=True)
    metrics, _ = session.fit_task(task, vocabulary)
    baseline_task = replace(task, compute_loss=functools.partial(compute_loss, lambda _: encoder.visual_mean))
    split = session.dev_split or session.train_split
    for name, evaluated_task in (("error", task), ("error_of_the_mean", baseline_task)):
        loader = session.create_loader(split, vocabulary)
        loss = evaluate_task(evaluated_task, loader, session.device, session.distributed).loss
        metrics[f"{split.name}_{name}"] = float(f"{loss:.5g}")
    return metrics


def train_step3(session: TrainingSession[Step3Settings]) -> StageMetrics:
    job = session.job
    config, vocabulary = read_model_config(job.input_directories["step1"])
    step1_weights, step2_weights = (
        read_tensors(job.input_directories[name] / WEIGHTS_FILE)[0] for name in ("step1", "step2")
    )
    associative_size = step2_weights["output.weight"].shape[1]
    dimensions = msgspec.structs.replace(
        config.dimensions, frame_grid=None, embedding_size=None, associative_size=associative_size
    )
    model = ConversationModel(dimensions, require_value(session.settings.dropout))
    weights = {name: tensor for name, tensor in step1_weights.items() if not name.startswith("video_")}
    model.load_state_dict(weights | {f"associative_encoder.{name}": tensor for name, tensor in step2_weights.items()})
    model.freeze_modules(session.settings.frozen)
    if session.distributed.is_main_process:
        config = msgspec.structs.replace(config, dimensions=dimensions, max_frames=None)
        write_model_config(job.output_directory, config, vocabulary)
        link_frame_index(job.input_directories["step1"], job.output_directory)
    return session.fit_reply_model(model, vocabulary, has_warm_start=True)


def build_model_config(session: TrainingSession[Any]) -> tuple[ModelConfig, Vocabulary]:
    settings: Seq2SeqSettings = session.settings
    vocabulary = Vocabulary.from_corpus(session.job.corpus, require_value(settings.min_count), settings.vocabulary_size)
    max_reply_length = int(session.train_split.pairs.responses.lengths.max())
    dimensions = ModelDimensions(len(vocabulary), require_value(settings.hidden_size), settings.softmax_cutoffs)
    return ModelConfig(dimensions, max_reply_length, settings.beam, settings.length_penalty), vocabulary


def create_model(
    session: TrainingSession[Any], config: ModelConfig, vocabulary: Vocabulary, video_dropout: float = 0.0
) -> ConversationModel:
    """Initialise a model, and write its config and vocabulary to the output directory."""
    model = ConversationModel(config.dimensions, require_value(session.settings.dropout), video_dropout)
    unigram = vocabulary.compute_unigram_log_probabilities(session.train_split.pairs.responses)
    model.decoder.softmax.initialise_biases(torch.from_numpy(unigram))
    if session.distributed.is_main_process:
        write_model_config(session.job.output_directory, config, vocabulary)
    return model


def _run_session(
    name: str, train_stage: Callable[[TrainingSession[Any]], StageMetrics], job: TrainingJob[Any]
) -> StageMetrics:
    # Preserves the caller's RNG state, and enables gradients even if the caller has disabled them.
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        session = TrainingSession(name, job)
        metrics = train_stage(session)
        session.delete_checkpoint()
    return metrics


seq2seq = Stage(Seq2SeqSettings, functools.partial(_run_session, "seq2seq", train_seq2seq), NeuralResponder)
step1 = Stage(Step1Settings, functools.partial(_run_session, "step1", train_step1), NeuralResponder)
step2 = Stage(Step2Settings, functools.partial(_run_session, "step2", train_step2))
step3 = Stage(Step3Settings, functools.partial(_run_session, "step3", train_step3), NeuralResponder)
