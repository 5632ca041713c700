"""Small neural models with random weights, inputs for them, and stage training without a run directory."""

from dataclasses import dataclass, field

import numpy as np
import torch

from rensou.training.data.corpus import Sentences, compute_offsets
from rensou.training.interfaces import ProgressReporter, TrainingJob
from rensou.training.neural.data.batches import Batch, FrameBatch
from rensou.training.neural.modules.model import ConversationModel, ModelDimensions
from rensou.training.stage_registry import STAGES, import_stage

ARCHITECTURES = {"seq2seq": {}, "step1": {"frame_grid": 1}, "step3": {"associative_size": 6}}


def create_random_model(architecture, vocabulary_size=12, cutoffs=(5, 8), seed=0):
    torch.manual_seed(seed)
    dimensions = ModelDimensions(vocabulary_size, 8, cutoffs, **ARCHITECTURES[architecture])
    model = ConversationModel(dimensions).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(std=0.5)
    return model


def generate_random_pairs(count, vocabulary_size=12):
    """Return (utterance, response, window) tuples, each element with a random length."""
    rng = np.random.default_rng(1)

    def generate_sentence():
        return rng.integers(2, vocabulary_size, rng.integers(1, 9)).tolist()

    return [
        (generate_sentence(), generate_sentence(), rng.normal(0, 0.05, (rng.integers(1, 6), 1024)))
        for _ in range(count)
    ]


def build_batch(pairs):
    def pack_sentences(rows):
        ids = np.array([token_id for row in rows for token_id in row], np.int32)
        return Sentences(ids, compute_offsets(np.array([len(row) for row in rows])))

    utterances, responses, windows = zip(*pairs, strict=True)
    frames = FrameBatch(torch.tensor(np.concatenate(windows)).half(), torch.tensor([len(window) for window in windows]))
    return Batch.from_sentences(pack_sentences(utterances), pack_sentences(responses), frames)


class SimulatedCrash(Exception):
    pass


@dataclass
class CrashingReporter(ProgressReporter):
    """Records log messages, and raises SimulatedCrash after `remaining_updates` updates unless that is None."""

    remaining_updates: int | None = None
    messages: list = field(default_factory=list)

    def report_progress(self, stage, completed, total, detail):
        if self.remaining_updates is not None:
            self.remaining_updates -= 1
            if not self.remaining_updates:
                raise SimulatedCrash

    def log_message(self, message):
        self.messages.append(message)


def train_stage(name, corpus, run_path, *, input_run_path=None, seed=0, progress=None, device="cpu", **settings):
    stage, output_directory = import_stage(name), run_path / name
    output_directory.mkdir(parents=True, exist_ok=True)
    input_directories = {other: (input_run_path or run_path) / other for other in STAGES[name].prerequisites}
    progress = progress or ProgressReporter()
    return stage.train(
        TrainingJob(corpus, stage.settings(**settings), output_directory, seed, input_directories, progress, device)
    )
