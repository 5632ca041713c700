"""What an export contains."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.schemas.settings import DatasetSettings

ExportFormat = Literal["parquet", "chat", "webdataset"]

SPLITS = ("train", "dev", "test")
DEFAULT_CONTEXT = 4
_MAX_CONTEXT = 100


@dataclass(frozen=True)
class ExportSettings:
    """The format and the content of an export.

    Attributes:
        format: "parquet" for a Rensou dataset, "chat" for multi-turn messages, or "webdataset" for tar shards.
        selection: The filters on pairs, as in training.
        splits: The splits to export. Empty means all.
        context: The maximum number of turns before each utterance. None means DEFAULT_CONTEXT.
        image_size: The maximum longer side of images that are decoded from the recordings. None keeps the stored ones.
        audio: Whether to add each turn's sound.
        features_only: Whether to leave out text, pictures, titles and paths.
    """

    format: ExportFormat = "parquet"
    selection: PairSelection = field(default_factory=PairSelection)
    splits: tuple[str, ...] = ()
    context: int | None = None
    image_size: int | None = None
    audio: bool = False
    features_only: bool = False

    def __post_init__(self) -> None:
        if self.format not in get_args(ExportFormat):
            raise UsageError(f"`format` must be parquet, chat or webdataset, not {self.format}.")
        if unknown_splits := [split for split in self.splits if split not in SPLITS]:
            raise UsageError(f"`splits={unknown_splits[0]}` is not a split: choose from {', '.join(SPLITS)}.")
        if self.context is not None and not 0 <= self.context <= _MAX_CONTEXT:
            raise UsageError(f"`context` must be between 0 and {_MAX_CONTEXT}, got {self.context}.")
        if self.image_size is not None:
            DatasetSettings(image_size=self.image_size)  # validates the range
        if self.audio and self.format != "webdataset":
            raise UsageError("`audio` requires `format=webdataset`.")
        if self.context is not None and self.format == "parquet":
            raise UsageError("`context` requires `format=chat` or `format=webdataset`.")
        if self.features_only and (self.format == "chat" or self.audio or self.image_size or self.context):
            raise UsageError(
                "`features_only` leaves out text, pictures and sound, so it cannot be combined with `format=chat`, "
                "`audio`, `image_size` or `context`."
            )

    @property
    def context_turn_count(self) -> int:
        if self.context is not None:
            return self.context
        return 0 if self.features_only or self.format == "parquet" else DEFAULT_CONTEXT
