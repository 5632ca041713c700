"""The settings of the neural stages. None selects a default that depends on the number of training pairs."""

import bisect
import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from rensou.schemas.errors import UsageError
from rensou.schemas.tables import POOL5_SHAPE
from rensou.training.frames import WindowSource

Precision = Literal["auto", "float32", "bfloat16", "float16"]
ModuleName = Literal["embedding", "text_encoder", "query", "text_attention", "associative_encoder", "fusion", "decoder"]
# The modules that C^txt depends on.
TEXT_MODULES: tuple[ModuleName, ...] = ("embedding", "text_encoder", "query", "text_attention")

_PAIR_COUNT_THRESHOLDS = (2_000, 20_000, 1_000_000)  # between tiny, small, medium and large corpora
_DEFAULTS_BY_CORPUS_SIZE: dict[str, tuple[float, ...]] = {
    "batch_size": (16, 32, 64, 128),
    "learning_rate": (3e-3, 3e-3, 2e-3, 1e-3),
    "dropout": (0.2, 0.2, 0.1, 0.1),
    "hidden_size": (128, 128, 256, 512),
    "min_count": (1, 1, 3, 5),
}
_COUNT_SETTINGS = (
    *("epochs", "max_updates", "batch_size", "check_every", "patience", "dev_pairs"),
    *("hidden_size", "min_count", "vocabulary_size", "beam", "frame_grid", "max_frames", "shuffle_frames"),
)
_POSITIVE_SETTINGS = ("max_minutes", "learning_rate", "clip_norm")
_NON_NEGATIVE_SETTINGS = ("weight_decay", "checkpoint_seconds", "length_penalty")
_PROBABILITY_SETTINGS = ("dropout", "video_dropout")
_MAXIMUM_VALUES = {"hidden_size": 8192, "beam": 1000, "frame_grid": POOL5_SHAPE[1], "length_penalty": 2}


@dataclass(frozen=True)
class TrainerSettings:
    epochs: int | None = None
    max_updates: int | None = None
    max_minutes: float | None = None
    batch_size: int | None = None  # pairs per process
    learning_rate: float | None = None
    weight_decay: float = 0.01
    clip_norm: float = 2.0
    dropout: float | None = None
    early_stopping: bool = True
    check_every: int | None = None  # updates between validations
    patience: int = 4  # validations without improvement before early stopping
    dev_pairs: int = 2000  # maximum number of pairs per validation
    precision: Precision = "auto"
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (constraint := _find_violated_constraint(name, value)):
                raise UsageError(f"The setting {name} must be {constraint}, got {value}.")


@dataclass(frozen=True)
class Seq2SeqSettings(TrainerSettings):
    hidden_size: int | None = None
    min_count: int | None = None
    vocabulary_size: int = 50_000
    beam: int = 5
    length_penalty: float = 0.6
    softmax_cutoffs: tuple[int, ...] = (2000, 6000, 18_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(lower >= upper for lower, upper in itertools.pairwise((2, *self.softmax_cutoffs))):
            raise UsageError(
                "The setting softmax_cutoffs must be strictly increasing and start at 3 or more, "
                f"got {list(self.softmax_cutoffs)}."
            )


@dataclass(frozen=True)
class Step1Settings(Seq2SeqSettings):
    window: WindowSource = "utterance"
    frame_grid: int = 3
    max_frames: int = 64
    video_dropout: float = 0.25
    shuffle_frames: int = 8192
    embeddings: str | None = None  # read the table embeddings/NAME instead of pool5
    control: bool = False  # shuffle the frames across pairs

    @property
    def pooling_grid(self) -> int | None:
        """None for embeddings, which have no spatial dimensions."""
        return None if self.embeddings else self.frame_grid


@dataclass(frozen=True)
class Step2Settings(TrainerSettings):
    hidden_size: int | None = None


@dataclass(frozen=True)
class Step3Settings(TrainerSettings):
    frozen: tuple[ModuleName, ...] = (*TEXT_MODULES, "associative_encoder")

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.frozen) == set(get_args(ModuleName)):
            raise UsageError("The setting frozen lists every module of step3: at least one must remain trainable.")


def resolve_defaults[S: TrainerSettings](settings: S, pair_count: int) -> S:
    """Replace each None whose default depends on `pair_count`, the number of training pairs."""
    size_index, values = bisect.bisect_right(_PAIR_COUNT_THRESHOLDS, pair_count), vars(settings)
    defaults = {
        name: defaults_by_size[size_index]
        for name, defaults_by_size in _DEFAULTS_BY_CORPUS_SIZE.items()
        if name in values and values[name] is None
    }
    return replace(settings, **defaults)  # type: ignore[arg-type]


def require_value[T](value: T | None) -> T:
    """Narrow an optional value that must already be set, such as a setting after `resolve_defaults`."""
    if value is None:
        raise ValueError("Expected a value, got None.")
    return value


def _find_violated_constraint(name: str, value: float) -> str | None:
    if name in _COUNT_SETTINGS and value < 1:
        return "at least 1"
    if name in _POSITIVE_SETTINGS and not 0 < value < math.inf:
        return "finite and above 0"
    if name in _NON_NEGATIVE_SETTINGS and not 0 <= value < math.inf:
        return "finite and at least 0"
    if name in _PROBABILITY_SETTINGS and not 0 <= value < 1:
        return "at least 0 and below 1"
    if name in _MAXIMUM_VALUES and value > _MAXIMUM_VALUES[name]:
        return f"at most {_MAXIMUM_VALUES[name]}"
    if name == "hidden_size" and value % 2:
        return "even, because each direction of an encoder uses half"
    return None
