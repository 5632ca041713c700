"""The filters by which `train`, `experiment` and `export` select pairs."""

from dataclasses import dataclass
from typing import Any

from rensou.schemas.errors import UsageError

TURN_KINDS = ("dialogue", "narration", "thought")
MAX_TURN_WORDS = 1000


@dataclass(frozen=True)
class PairSelection:
    """The filters that select pairs, and their tokenisation. An empty tuple or None disables a filter."""

    pretokenized: bool = False
    genres: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    speaker_changed: bool | None = None
    min_words: int = 1
    max_words: int = 100
    min_speaker_change: float | None = None  # inclusive bound on `speaker_change_probability`
    min_relevance: float | None = None  # inclusive bound on the utterance's `visual_relevance`
    relevance_encoder: str | None = None  # NAME of the table relevance/NAME; required only if there are several

    def __post_init__(self) -> None:
        if unknown_kinds := [kind for kind in self.kinds if kind not in TURN_KINDS]:
            raise UsageError(f"`kinds={unknown_kinds[0]}` is not a turn kind: choose from {', '.join(TURN_KINDS)}.")
        if not 1 <= self.min_words <= self.max_words <= MAX_TURN_WORDS:
            raise UsageError(
                f"`min_words` and `max_words` must be in ascending order between 1 and {MAX_TURN_WORDS:,}, "
                f"got {self.min_words} and {self.max_words}."
            )
        for name in ("min_speaker_change", "min_relevance"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise UsageError(f"`{name}` must be between 0 and 1, got {value}.")

    @property
    def minimum_scores(self) -> dict[str, float]:
        """The lower bounds that are set, by column name."""
        bounds = {"speaker_change_probability": self.min_speaker_change, "visual_relevance": self.min_relevance}
        return {column: bound for column, bound in bounds.items() if bound is not None}

    @staticmethod
    def normalize_overrides(**fields: Any) -> dict[str, Any]:
        """Return the `fields` that are not None, with `genres` and `kinds` as sorted tuples of case-folded labels."""
        overrides = {name: value for name, value in fields.items() if value is not None}
        for name in overrides.keys() & {"genres", "kinds"}:
            labels = overrides[name] if isinstance(overrides[name], str) else ",".join(overrides[name])
            overrides[name] = tuple(sorted({label.strip().casefold() for label in labels.split(",")} - {""}))
        return overrides

    def format_parameters(self) -> str:
        """Return the non-default fields as `name=value`, for messages."""
        defaults = vars(PairSelection())
        parameters = [
            f"`{name}={','.join(value) if isinstance(value, tuple) else value}`"
            for name, default in defaults.items()
            if (value := getattr(self, name)) != default
        ]
        return " ".join(parameters) or "the default selection"
