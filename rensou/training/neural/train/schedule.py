"""Training limits, the learning rate schedule and early stopping. Intervals count updates, to suit any corpus size."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from rensou.training.neural.settings import TrainerSettings, require_value
from rensou.training.neural.train.curves import CurvePoint

_WARMUP_UPDATES = 20
# Validation cannot lower the learning rate or stop training during these updates: a model first learns the unigram
# distribution, and may plateau there before it learns to use its input.
_GRACE_UPDATES = 500
_MIN_VALIDATION_INTERVAL = 25  # updates
_MIN_LOSS_IMPROVEMENT = 0.002  # for a loss of magnitude 1
_MIN_EXACT_MATCH_DIFFERENCE = 0.05  # fraction of the dev pairs
_MIN_EXACT_MATCH_Z_SCORE = 3.0
_DECAY_FRACTION = 0.3  # the learning rate decays linearly over this final fraction of training
# Default limits as (epochs, updates). The longer of the two applies.
_LIMITS_WITH_EARLY_STOPPING = 40, 1500
_LIMITS_WITHOUT_EARLY_STOPPING = 12, 600
# A tiny corpus is fitted in fewer updates. Its grace period, and its update limit without early stopping, are capped
# at the longer of these (epochs, updates).
_TINY_CORPUS_LIMITS = 40, 100


class ValidationResult(NamedTuple):
    loss: float
    exact_match_count: int  # responses in which every token is the argmax
    pair_count: int


class TrainerState(msgspec.Struct):
    """The contents of a checkpoint other than its tensors."""

    update_count: int = msgspec.field(default=0, name="updates")
    epoch: int = 0
    epoch_batch_count: int = msgspec.field(default=0, name="batches")  # completed in the current epoch
    pair_count: int = msgspec.field(default=0, name="pairs")
    elapsed_seconds: float = msgspec.field(default=0.0, name="seconds")
    loss_sum: float = 0.0  # since the last curve point
    loss_count: float = 0.0
    best_result: ValidationResult | None = msgspec.field(default=None, name="best")
    best_update: int = 0
    initial_loss: float | None = None  # of a warm start: on dev, or on train if there is no dev split
    validations_without_improvement: int = msgspec.field(default=0, name="checks_without_gain")
    lr_scale: float = msgspec.field(default=1.0, name="slowdown")
    stop_reason: str | None = msgspec.field(default=None, name="stopped_by")
    history: list[CurvePoint] = msgspec.field(default_factory=list)
    scaler_state: dict[str, float | int] = msgspec.field(default_factory=dict, name="scaler")
    world_size: int = msgspec.field(default=1, name="processes")


@dataclass(frozen=True)
class TrainingSchedule:
    settings: TrainerSettings
    pairs_per_epoch: int
    max_epochs: int
    validation_interval: int  # updates
    grace_updates: int

    @classmethod
    def from_settings(cls, settings: TrainerSettings, pair_count: int, world_size: int, early_stopping: bool) -> Self:
        updates_per_epoch = math.ceil(pair_count / (require_value(settings.batch_size) * world_size))
        epochs, updates = _LIMITS_WITH_EARLY_STOPPING if early_stopping else _LIMITS_WITHOUT_EARLY_STOPPING
        tiny_corpus_updates = max(_TINY_CORPUS_LIMITS[0] * updates_per_epoch, _TINY_CORPUS_LIMITS[1])
        if not early_stopping:
            updates = min(updates, tiny_corpus_updates)
        epochs = max(epochs, math.ceil((settings.max_updates or updates) / updates_per_epoch))
        interval = settings.check_every or max(
            _MIN_VALIDATION_INTERVAL, min(updates_per_epoch, math.isqrt(500 * updates_per_epoch))
        )
        grace_updates = min(_GRACE_UPDATES, _GRACE_UPDATES * interval // _MIN_VALIDATION_INTERVAL, tiny_corpus_updates)
        return cls(settings, pair_count, settings.epochs or epochs, interval, grace_updates)

    def compute_limit_fractions(self, state: TrainerState) -> dict[str, float]:
        """Return the consumed fraction of each limit, by setting name."""
        return {
            "epochs": state.pair_count / (self.pairs_per_epoch * self.max_epochs),
            "max_updates": state.update_count / (self.settings.max_updates or math.inf),
            "max_minutes": state.elapsed_seconds / 60 / (self.settings.max_minutes or math.inf),
        }

    def compute_completed_fraction(self, state: TrainerState) -> float:
        return max(self.compute_limit_fractions(state).values())

    def find_reached_limit(self, state: TrainerState) -> str | None:
        return next((limit for limit, fraction in self.compute_limit_fractions(state).items() if fraction >= 1), None)

    def compute_learning_rate(self, state: TrainerState) -> float:
        warmup = min(1, (state.update_count + 1) / _WARMUP_UPDATES)
        decay = min(1, (1 - self.compute_completed_fraction(state)) / _DECAY_FRACTION)
        return require_value(self.settings.learning_rate) * warmup * min(decay, state.lr_scale)

    def update_early_stopping(self, state: TrainerState, result: ValidationResult, loss_magnitude: float) -> bool:
        """Record `result` in `state`, and return True if it is the best so far."""
        improvement = math.inf if state.best_result is None else _compute_improvement(state.best_result, result)
        if state.initial_loss is not None and result.loss > state.initial_loss:
            improvement = -math.inf  # no number of exact matches justifies a loss above that of the warm start
        if improvement > 0:
            state.best_result, state.best_update = result, state.update_count
        if improvement > _MIN_LOSS_IMPROVEMENT * loss_magnitude:
            state.validations_without_improvement = 0
        elif state.update_count > self.grace_updates:
            state.validations_without_improvement += 1
            state.lr_scale *= 0.5
            if state.validations_without_improvement >= self.settings.patience:
                state.stop_reason = "early stopping"
        return improvement > 0


def _compute_improvement(best: ValidationResult, result: ValidationResult) -> float:
    """Return the decrease in loss, or ±inf if the exact match counts differ clearly.

    On a small corpus the dev loss rises early, as the model becomes overconfident on unpredictable responses, while
    it is still learning the predictable ones. A difference within sampling noise must not count, or it would select
    an overfitted model.
    """
    difference = result.exact_match_count - best.exact_match_count
    match_count = result.exact_match_count + best.exact_match_count
    standard_error = math.sqrt(match_count * (1 - match_count / (2 * result.pair_count)))
    if abs(difference) > max(
        _MIN_EXACT_MATCH_Z_SCORE * standard_error, _MIN_EXACT_MATCH_DIFFERENCE * result.pair_count
    ):
        return math.copysign(math.inf, difference)
    return best.loss - result.loss
