"""SMT hyperparameters. The defaults are Moses's, except where docs/smt.md states otherwise."""

from dataclasses import dataclass
from typing import Literal

from rensou.schemas.errors import UsageError

MAX_PHRASE_LENGTH = 7  # words, on each side of a phrase pair

_VALID_RANGES = {
    "ibm1_iterations": (1, 100),
    "hmm_iterations": (1, 100),
    "ibm4_iterations": (0, 100),
    "lm_order": (1, 9),
    "distortion_limit": (0, 50),  # coverage after the first uncovered word is a 63-bit mask
    "table_limit": (1, 1000),
    "beam": (1, 10_000),
    "tuning_pairs": (1, 100_000),
    "tuning_rounds": (1, 100),
    "restarts": (0, 1000),
}


@dataclass(frozen=True)
class SmtSettings:
    ibm1_iterations: int = 5
    hmm_iterations: int = 5
    ibm4_iterations: int = 3
    # "agreed": the two directions share their word pair counts. "auto": "both", or "agreed" on a large corpus.
    alignment: Literal["auto", "plain", "agreed", "both"] = "auto"
    smoothing: bool = True  # Kneser-Ney discounting of phrase pair counts instead of relative frequencies
    lm_order: int = 3
    lexical_reordering: bool = True
    distortion_limit: int = 6  # 0 is monotone decoding
    table_limit: int = 20  # translation options per source phrase
    beam: int = 200  # hypotheses per stack
    copy_guard: bool | Literal["auto"] = "auto"  # "auto": enabled if source and target unigrams mostly overlap
    closed_set: bool | Literal["auto"] = "auto"  # reply only with training responses; "auto": if they nearly all recur
    tune: bool = True
    tuning_pairs: int = 1000
    tuning_rounds: int = 10
    restarts: int = 20

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _VALID_RANGES.items():
            if not minimum <= (value := getattr(self, name)) <= maximum:
                raise UsageError(f"The SMT setting {name} must be from {minimum} to {maximum}, got {value}.")
