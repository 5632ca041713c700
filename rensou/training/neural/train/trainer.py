"""The training loop of all four neural stages."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from torch import Tensor, nn

from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.io.files import compute_digest
from rensou.training.distributed import DistributedContext
from rensou.training.interfaces import ProgressReporter
from rensou.training.neural.checkpoints import WEIGHTS_FILE, load_weights, read_tensors, write_tensors
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.loader import BatchLoader
from rensou.training.neural.devices import seed_generators, select_precision
from rensou.training.neural.settings import TrainerSettings
from rensou.training.neural.train.curves import CurvePoint, CurveWriter
from rensou.training.neural.train.schedule import TrainerState, TrainingSchedule, ValidationResult

CHECKPOINT_FILE = "checkpoint.safetensors"
_CURVE_POINT_INTERVAL = 25  # updates


@dataclass(frozen=True)
class TrainingTask:
    """A model and its objective."""

    name: str
    model: nn.Module
    compute_loss: Callable[[Batch], Tensor]  # summed over the batch
    count_targets: Callable[[Batch], int]  # the denominator of the reported loss: tokens or pairs
    targets_per_pair: float = 1.0  # mean
    loss_magnitude: float = 1.0  # the order of magnitude of the reported loss
    score_responses: Callable[[Batch], tuple[Tensor, Tensor]] | None = None  # see `ConversationModel.score_responses`
    has_warm_start: bool = False  # the initial weights are a usable model, so early stopping may keep them


class _LossModule(nn.Module):
    """Exposes a task's loss as `forward`, the only method for which DistributedDataParallel reduces gradients."""

    def __init__(self, task: TrainingTask) -> None:
        super().__init__()
        self.model, self._compute_loss = task.model, task.compute_loss

    def forward(self, batch: Batch | None) -> Tensor:
        if batch is not None:
            return self._compute_loss(batch)
        # A rank without a batch must still take part in the reduction, so it backpropagates a zero loss.
        return torch.stack([parameter.sum() for parameter in self.parameters()]).sum() * 0


def evaluate_task(
    task: TrainingTask, loader: BatchLoader, device: torch.device, distributed: DistributedContext
) -> ValidationResult:
    task.model.eval()
    loss_sum = target_count = exact_match_count = 0.0
    with torch.no_grad():
        for batch in loader:
            batch = batch.to(device)
            if task.score_responses:
                log_likelihoods, is_exact_match = task.score_responses(batch)
                loss_sum -= float(log_likelihoods.sum())
                exact_match_count += int(is_exact_match.sum())
            else:
                loss_sum += float(task.compute_loss(batch))
            target_count += task.count_targets(batch)
    loss_sum, target_count, exact_match_count = distributed.all_reduce_sum(loss_sum, target_count, exact_match_count)
    return ValidationResult(loss_sum / target_count, round(exact_match_count), len(loader.split))


class Trainer:
    def __init__(
        self,
        task: TrainingTask,
        settings: TrainerSettings,
        train_loader: BatchLoader,
        dev_loader: BatchLoader | None,
        device: torch.device,
        distributed: DistributedContext,
        seed: int,
    ) -> None:
        self.task, self.settings = task, settings
        self._train_loader, self._dev_loader = train_loader, dev_loader
        self._device, self._distributed, self._seed = device, distributed, seed
        self._early_stopping = dev_loader is not None and settings.early_stopping
        self.schedule = TrainingSchedule.from_settings(
            settings, len(train_loader.split), distributed.world_size, self._early_stopping
        )
        self.state = TrainerState(world_size=distributed.world_size)
        self.resumed_seconds = 0.0  # training time before the checkpoint that was loaded
        self._loss_module = distributed.wrap_module(_LossModule(task).to(device))
        self._parameters = [tensor for tensor in task.model.parameters() if tensor.requires_grad and tensor.numel()]
        parameter_count = sum(parameter.numel() for parameter in task.model.parameters())
        self.precision = select_precision(settings.precision, device, parameter_count)
        self._optimiser = torch.optim.AdamW(
            self._parameters, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        # Also for bfloat16, because autocast may run cuDNN's LSTM in float16 regardless of the requested dtype.
        use_loss_scaling = device.type == "cuda" and self.precision != torch.float32
        self._scaler = torch.amp.GradScaler(device.type, enabled=use_loss_scaling)

    def fit_model(self, output_directory: Path, progress: ProgressReporter) -> TrainerState:
        """Train, resuming from a checkpoint in `output_directory`. The best weights are saved there and reloaded."""
        if (output_directory / CHECKPOINT_FILE).exists():
            self._load_checkpoint(output_directory / CHECKPOINT_FILE)
            self.resumed_seconds = self.state.elapsed_seconds
            progress.log_message(f"{self.task.name}: resuming after update {self.state.update_count:,}.")
        elif self.task.has_warm_start and self.settings.early_stopping:
            self._save_warm_start(output_directory)
        self._distributed.barrier()
        with contextlib.ExitStack() as stack:
            curves = CurveWriter(output_directory, self.state.history) if self._distributed.is_main_process else None
            if curves:
                stack.callback(curves.close)
            self._last_checkpoint_time = self._last_update_time = time.monotonic()
            while not self.state.stop_reason:
                self._run_epoch(output_directory, curves, progress)
        self._distributed.barrier()
        load_weights(self.task.model, output_directory / WEIGHTS_FILE)
        self.task.model.eval()
        return self.state

    def _run_epoch(self, output_directory: Path, curves: CurveWriter | None, progress: ProgressReporter) -> None:
        state, schedule = self.state, self.schedule
        for batch in self._train_loader.iter_epoch(state.epoch, state.epoch_batch_count):
            learning_rate = schedule.compute_learning_rate(state)
            self._record_update(batch, self.run_update(batch, learning_rate))
            state.stop_reason = schedule.find_reached_limit(state)
            train_loss = state.loss_sum / state.loss_count
            self._report_progress(progress, train_loss)
            should_validate = bool(state.stop_reason) or state.update_count % schedule.validation_interval == 0
            if should_validate or state.update_count % _CURVE_POINT_INTERVAL == 0:
                dev_loss = self._validate_model(output_directory) if should_validate else None
                epoch = state.pair_count / schedule.pairs_per_epoch
                state.history.append(CurvePoint(state.update_count, epoch, train_loss, learning_rate, dev_loss))
                state.loss_sum = state.loss_count = 0.0
                if curves:
                    curves.append_points(state.history[-1:])
            if state.stop_reason or time.monotonic() - self._last_checkpoint_time >= self._get_checkpoint_interval():
                self._save_checkpoint(output_directory / CHECKPOINT_FILE)
            if state.stop_reason:
                return
        state.epoch, state.epoch_batch_count = state.epoch + 1, 0

    def run_update(self, batch: Batch | None, learning_rate: float) -> float:
        """Run one optimiser step, and return this rank's summed loss."""
        # The dropout seed is derived from the update count, so a checkpoint needs no RNG state.
        digest = compute_digest(self._seed, self.state.update_count, self._distributed.rank)
        seed_generators(int(digest[:15], 16), self._device)
        if not self.task.model.training:  # `train` visits every submodule, which is slow next to a small update
            self.task.model.train()
        self._optimiser.zero_grad()
        with torch.autocast(self._device.type, self.precision, enabled=self.precision != torch.float32):
            loss: Tensor = self._loss_module(None if batch is None else batch.to(self._device))
        # Normalise by the expected target count. Batches are bucketed by length, so dividing by the actual count
        # would give the tokens of short responses more weight.
        normaliser = self._train_loader.batch_size * self.task.targets_per_pair * self.task.loss_magnitude
        self._scaler.scale(loss / normaliser).backward()  # type: ignore[no-untyped-call]
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, self.settings.clip_norm, foreach=True)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return float(loss.detach())

    def _record_update(self, batch: Batch | None, loss: float) -> None:
        state, now = self.state, time.monotonic()
        local_counts = (0, 0) if batch is None else (self.task.count_targets(batch), len(batch))
        loss, target_count, pair_count, seconds = self._distributed.all_reduce_sum(
            loss, *local_counts, now - self._last_update_time
        )
        if not math.isfinite(loss):
            raise RensouError(
                f"{self.task.name} diverged at update {state.update_count + 1:,}: "
                "lower the setting learning_rate, or set precision to float32."
            )
        self._last_update_time = now
        state.update_count += 1
        state.epoch_batch_count += 1
        state.pair_count += round(pair_count)
        state.elapsed_seconds += seconds / self._distributed.world_size
        state.loss_sum += loss
        state.loss_count += target_count

    def _report_progress(self, progress: ProgressReporter, train_loss: float) -> None:
        state = self.state
        epoch_text = f"epoch {state.epoch + 1} of {'at most ' * self._early_stopping}{self.schedule.max_epochs}"
        dev_text = "" if state.best_result is None else f", on dev {state.best_result.loss:.3f}"
        detail = f"{epoch_text}, loss {train_loss:.3f}{dev_text}"
        progress.report_progress(self.task.name, self.schedule.compute_completed_fraction(state), 1, detail)

    def _save_warm_start(self, output_directory: Path) -> None:
        """Make the initial weights the first candidate. Without a dev split, they compete by their training loss."""
        result = self._evaluate_model(self._dev_loader or self._train_loader)
        self.state.initial_loss = result.loss
        self.state.best_result = result if self._dev_loader else None
        self.state.history.append(CurvePoint(0, 0.0, None, 0.0, result.loss if self._dev_loader else None))
        self._save_weights(output_directory)

    def _validate_model(self, output_directory: Path) -> float | None:
        """Return the dev loss. Save the weights if they are the best so far or, without early stopping, the last."""
        state, result = self.state, self._evaluate_model(self._dev_loader) if self._dev_loader else None
        if result and self._early_stopping:
            should_save = self.schedule.update_early_stopping(state, result, self.task.loss_magnitude)
        elif should_save := bool(state.stop_reason) and (
            state.initial_loss is None or self._evaluate_model(self._train_loader).loss <= state.initial_loss
        ):
            state.best_update = state.update_count
        if should_save:
            self._save_weights(output_directory)
        return result.loss if result else None

    def _evaluate_model(self, loader: BatchLoader) -> ValidationResult:
        return evaluate_task(self.task, loader, self._device, self._distributed)

    def _save_weights(self, output_directory: Path) -> None:
        if self._distributed.is_main_process:
            write_tensors(output_directory / WEIGHTS_FILE, self.task.model.state_dict())

    def _get_checkpoint_interval(self) -> float:
        """Return seconds. The interval is shorter early on, so that a kill loses only a small fraction of the run."""
        return min(self.settings.checkpoint_seconds, max(2.0, self.state.elapsed_seconds / 5))

    def _save_checkpoint(self, path: Path) -> None:
        if self._distributed.is_main_process:
            tensors = {f"model/{name}": tensor for name, tensor in self.task.model.state_dict().items()}
            for parameter_index, parameter_state in self._optimiser.state_dict()["state"].items():
                tensors |= {f"{parameter_index}/{name}": tensor for name, tensor in parameter_state.items()}
            self.state.scaler_state = self._scaler.state_dict()
            write_tensors(path, tensors, msgspec.json.encode(self.state).decode())
        self._last_checkpoint_time = time.monotonic()

    def _load_checkpoint(self, path: Path) -> None:
        tensors, metadata = read_tensors(path)
        self.state = msgspec.json.decode(metadata, type=TrainerState)
        if self.state.world_size != self._distributed.world_size and not self.state.stop_reason:
            raise UsageError(
                f"The checkpoint of {self.task.name} was written by {self.state.world_size} processes, "
                f"not {self._distributed.world_size}: resume with the same number, or delete {path.parent} to restart."
            )
        tensors_by_prefix: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            prefix, _, name = key.partition("/")
            tensors_by_prefix.setdefault(prefix, {})[name] = tensor
        self.task.model.load_state_dict(tensors_by_prefix.pop("model"))
        optimiser_state = {int(index): parameter_state for index, parameter_state in tensors_by_prefix.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": optimiser_state})
        if self.state.scaler_state:
            self._scaler.load_state_dict(self.state.scaler_state)
