"""The interfaces between training stages, trained models and their callers."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from rensou.schemas.selection import MAX_TURN_WORDS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from rensou.training.data.corpus import Corpus


MAX_INPUT_WORDS = MAX_TURN_WORDS


@dataclass(frozen=True)
class Prompt:
    """One model input: one or more distinct candidates, best first, each of 1 to MAX_INPUT_WORDS tokens."""

    candidates: Sequence[Sequence[str]]
    frames: "NDArray[np.float16] | None" = None  # (frames, width) of pool5 or embeddings; only for step1


@dataclass(frozen=True)
class ReplyOptions:
    k: int = 1  # maximum number of replies per prompt
    beam: int | None = None  # beam width; None selects the model's default, and 1 is greedy search
    associations: int = 0  # nearest frames per word; ignored by models without a frame index
    explain: bool = False  # ignored by models that produce no explanation


@dataclass(frozen=True)
class NearestFrame:
    """A training frame, its time in seconds, and its cosine similarity to an induced visual context vector."""

    recording_id: str
    frame: int
    time: float
    cosine: float


@dataclass(frozen=True)
class WordAssociation:
    """One word of a reply, and the training frames nearest to its induced vector, nearest first."""

    word: str
    frames: tuple[NearestFrame, ...]


@dataclass(frozen=True)
class ExplainedPhrase:
    source: tuple[str, ...]
    target: tuple[str, ...]
    start: int  # index of the first source token in the candidate


@dataclass(frozen=True)
class FeatureScore:
    name: str
    value: float
    weight: float


@dataclass(frozen=True)
class Explanation:
    """The phrases in reply order. The reply's score is the sum of `value * weight` over `features`."""

    phrases: tuple[ExplainedPhrase, ...]
    features: tuple[FeatureScore, ...]


@dataclass(frozen=True)
class Reply:
    """One generated reply."""

    tokens: tuple[str, ...]
    score: float  # higher is better; comparable only within one model
    candidate: int = 0  # index of the prompt candidate that produced this reply
    associations: tuple[WordAssociation, ...] = ()
    explanation: Explanation | None = None
    text: str = ""  # if the model leaves this empty, `TrainedRun` fills it by joining `tokens`


class Responder(Protocol):
    def generate_replies(self, prompts: Sequence[Prompt], options: ReplyOptions) -> list[list[Reply]]:
        """Return 1 to `options.k` distinct replies per prompt, merged over its candidates, best first.

        `prompts` may hold a thousand prompts of any length. The model batches them, and batching must not change
        any reply.
        """


@runtime_checkable
class Scorer(Protocol):
    """A responder whose perplexity can be computed."""

    def compute_log_likelihoods(self, prompts: Sequence[Prompt], responses: Sequence[Sequence[str]]) -> list[float]:
        """Return the natural log probability of each response, end token included, given its best candidate."""


@runtime_checkable
class AssociationScorer(Protocol):
    """A step1 responder, whose visual context vectors are the targets of step2."""

    def compute_association_errors(
        self, step2_directory: Path, prompts: Sequence[Prompt], responses: Sequence[Sequence[str]]
    ) -> list[tuple[float, float]]:
        """Return each pair's squared error of step2, and that of predicting the training mean."""


@runtime_checkable
class Exporter(Protocol):
    """A responder that can be written in the formats of other tools."""

    def export_model(self, output_directory: Path) -> list[Path]:
        """Write the model into the existing `output_directory`, and return the paths written."""


class ProgressReporter:
    """Receives progress events. This base class discards them."""

    def report_progress(self, stage: str, completed: float, total: float, detail: str) -> None:
        """Update the progress bar; cheap enough to call per batch. Example: `("seq2seq", 40, 200, "loss 3.21")`."""

    def log_message(self, message: str) -> None:
        """Log a message that, unlike the progress bar, is not overwritten."""

    def report_stage_result(self, stage: str, seconds: float, metrics: Mapping[str, Any]) -> None:
        """Report that the model of `stage` has been committed to the run directory."""


@dataclass
class StageTimer:
    """Measures a stage's training time. A stage that resumes sets `resumed_seconds` to the time of earlier attempts."""

    resumed_seconds: float = 0.0
    start_time: float = field(default_factory=time.monotonic)

    def get_elapsed_seconds(self) -> float:
        return self.resumed_seconds + time.monotonic() - self.start_time


@dataclass(frozen=True)
class TrainingJob[S]:
    """The inputs of one stage's training.

    `output_directory` exists. It is empty, or holds the files of an interrupted job with the same data, settings and
    seed, from which the stage should resume. It is renamed to RUN/STAGE when `train` returns, so a stage must not
    store paths into it or into `input_directories`.

    Under torchrun, a stage with `is_distributed` is called on every rank with the default process group initialised.
    All ranks share `output_directory`. Only rank 0 may write to it, and `progress` discards events on other ranks.
    """

    corpus: "Corpus"
    settings: S
    output_directory: Path
    seed: int = 0
    input_directories: Mapping[str, Path] = field(default_factory=dict)  # model directories by prerequisite stage
    progress: ProgressReporter = field(default_factory=ProgressReporter)
    device: str = "auto"  # auto, cpu, cuda or cuda:N
    rank: int = 0
    world_size: int = 1
    timer: StageTimer = field(default_factory=StageTimer)


@dataclass(frozen=True)
class Stage[S]:
    """The implementation of a training stage.

    `settings` is a frozen dataclass with a default for every field, of types that msgspec can convert. It is filled
    from the config file; the `epochs` and `tune` options override the fields of those names, where they exist. Its
    `__post_init__` raises UsageError for a value out of range.

    `train` returns a few metrics (numbers or strings by name), which are printed and stored. `load` takes the model
    directory and a device. The directory must be self-contained, and loading it must not execute code from it. The
    file name stage.json is reserved.
    """

    settings: type[S]
    train: Callable[[TrainingJob[S]], Mapping[str, Any]]
    load: Callable[[Path, str], Responder] | None = None
