"""The context of one neural stage's training: its resolved settings, device, splits and loaders."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rensou.schemas.errors import UsageError
from rensou.training.data.corpus import Corpus
from rensou.training.distributed import DistributedContext
from rensou.training.interfaces import TrainingJob
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.frames import WindowReader
from rensou.training.neural.data.loader import BatchLoader, SplitView
from rensou.training.neural.data.vocabulary import Vocabulary
from rensou.training.neural.devices import seed_generators, select_device
from rensou.training.neural.modules.model import ConversationModel
from rensou.training.neural.settings import Step1Settings, TrainerSettings, require_value, resolve_defaults
from rensou.training.neural.train.trainer import CHECKPOINT_FILE, Trainer, TrainingTask, evaluate_task
from rensou.training.run_directory import write_json

MIN_DEV_PAIRS = 10
MIN_PAIRS_TO_HOLD_OUT = 2000

StageMetrics = dict[str, Any]


def select_splits(corpus: Corpus) -> tuple[SplitView, SplitView | None]:
    """Return the train and dev splits. If dev is too small and train is large enough, hold out the end of train."""
    pair_count = len(corpus.train)
    train_split = SplitView("train", corpus.train, range(pair_count))
    if len(corpus.dev) >= MIN_DEV_PAIRS:
        return train_split, SplitView("dev", corpus.dev, range(len(corpus.dev)))
    if pair_count < MIN_PAIRS_TO_HOLD_OUT:
        return train_split, None
    train_count = pair_count - min(pair_count // 20, MIN_PAIRS_TO_HOLD_OUT)
    return replace(train_split, rows=range(train_count)), SplitView("dev", corpus.train, range(train_count, pair_count))


class TrainingSession[S: TrainerSettings]:
    def __init__(self, name: str, job: TrainingJob[S]) -> None:
        self.name, self.job = name, job
        self.settings: S = resolve_defaults(job.settings, len(job.corpus.train))
        self.device = select_device(job.device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self.distributed = DistributedContext(job.rank, job.world_size, self.device)
        self.train_split, self.dev_split = select_splits(job.corpus)
        seed_generators(job.seed % 2**63, self.device)

    def create_window_reader(self, split: SplitView) -> WindowReader | None:
        """Return None except for step1, the only stage that reads frames."""
        if not isinstance(self.settings, Step1Settings):
            return None
        corpus = self.job.corpus
        if corpus.dataset is None or split.pairs.windows is None:
            raise UsageError(f"{self.name} requires frames: train on a dataset created by `rensou build`.")
        return WindowReader(corpus.dataset, corpus.recording_ids, split.pairs.windows, self.settings, self.job.seed)

    def create_loader(self, split: SplitView, vocabulary: Vocabulary, sharded: bool = True) -> BatchLoader:
        """If `sharded`, the loader yields only this rank's shard of `split`."""
        return BatchLoader(
            split,
            vocabulary,
            require_value(self.settings.batch_size),
            self.create_window_reader(split),
            seed=self.job.seed,
            rank=self.distributed.rank if sharded else 0,
            world_size=self.distributed.world_size if sharded else 1,
            prefetch=self.device.type == "cuda",
        )

    def fit_task(self, task: TrainingTask, vocabulary: Vocabulary) -> tuple[StageMetrics, float | None]:
        """Train `task`. Return the metrics common to all stages, and the dev loss of the saved weights."""
        dev_loader = None
        if self.dev_split:
            dev_loader = self.create_loader(_subsample_split(self.dev_split, self.settings.dev_pairs), vocabulary)
        train_loader = self.create_loader(self.train_split, vocabulary)
        trainer = Trainer(task, self.settings, train_loader, dev_loader, self.device, self.distributed, self.job.seed)
        self._log_dev_fallback(trainer.schedule.max_epochs)
        if self.distributed.is_main_process:
            resolved_values = {
                "epochs": trainer.schedule.max_epochs,
                "check_every": trainer.schedule.validation_interval,
                "precision": str(trainer.precision).removeprefix("torch."),
            }
            write_json(self.job.output_directory / "settings.json", vars(self.settings) | resolved_values)
        state = trainer.fit_model(self.job.output_directory, self.job.progress)
        self.job.timer.resumed_seconds = trainer.resumed_seconds
        best_point = next(point for point in state.history if point.update == state.best_update)
        metrics = {
            "epochs": round(state.pair_count / len(self.train_split), 2),
            "updates": state.update_count,
            "kept_update": best_point.update,
            "stopped_by": state.stop_reason,
        }
        return metrics, best_point.dev_loss

    def fit_reply_model(
        self, model: ConversationModel, vocabulary: Vocabulary, has_warm_start: bool = False
    ) -> StageMetrics:
        responses = self.train_split.pairs.responses
        tokens_per_pair = len(responses.ids) / len(responses) + 1
        task = TrainingTask(
            self.name,
            model,
            model.compute_loss,
            _count_tokens,
            tokens_per_pair,
            score_responses=model.score_responses,
            has_warm_start=has_warm_start,
        )
        metrics, dev_loss = self.fit_task(task, vocabulary)
        metrics["vocabulary"] = len(vocabulary.words)
        if dev_loss is not None:
            return metrics | {"dev_perplexity": _compute_perplexity(dev_loss)}
        train_loader = self.create_loader(self.train_split, vocabulary)
        train_loss = evaluate_task(task, train_loader, self.device, self.distributed).loss
        return metrics | {"train_perplexity": _compute_perplexity(train_loss)}

    def sample_frame_features(self, max_pairs: int = 256) -> torch.Tensor:
        """Return the pooled frame features of up to `max_pairs` evenly spaced training pairs."""
        split = _subsample_split(self.train_split, max_pairs)
        reader = require_value(self.create_window_reader(split))
        return reader.read_windows(split.get_rows(np.arange(len(split)))).features

    def delete_checkpoint(self) -> None:
        """Wait for all ranks, then delete the checkpoint."""
        self.distributed.barrier()
        if self.distributed.is_main_process:
            (self.job.output_directory / CHECKPOINT_FILE).unlink()

    def _log_dev_fallback(self, max_epochs: int) -> None:
        dev_count = len(self.job.corpus.dev)
        if dev_count >= MIN_DEV_PAIRS:
            return
        cause = f"the dev split has too few pairs ({dev_count})" if dev_count else "there is no dev split"
        if self.dev_split:
            fallback = f"the last {len(self.dev_split):,} training pairs are held out instead"
        else:
            fallback = f"it trains for up to {max_epochs:,} epochs without early stopping, and keeps the last weights"
        self.job.progress.log_message(f"{self.name}: {cause}, so {fallback}.")


def _subsample_split(split: SplitView, max_pairs: int) -> SplitView:
    """Return up to `max_pairs` evenly spaced pairs. Their rows are unchanged, so they still index a `ContextStore`."""
    return replace(split, rows=split.rows[:: math.ceil(len(split) / max_pairs)])


def _count_tokens(batch: Batch) -> int:
    return int(batch.response_lengths.sum())


def _compute_perplexity(loss: float) -> float:
    return round(math.exp(min(loss, 700)), 3)
