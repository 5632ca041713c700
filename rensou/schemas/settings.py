"""Settings that determine a dataset's content. They are stored in dataset.json and apply to every recording."""

import math
import zlib
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from rensou.schemas.errors import UsageError

IMAGENET_WEIGHTS = "timm/vgg16.tv_in1k"
IMAGENET_CHECKSUM = "02f0a64f0161a9b6c572ac9a28c6ec79"  # of its model.safetensors; identifies a user's local copy
MAX_FPS = 60
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 32, 4096

# "auto" measures the delay of every recording; "live" only of those whose captions are classified as live.
CaptionDelay = float | Literal["auto", "live"]


@dataclass(frozen=True)
class DatasetSettings:
    fps: float = 2.0
    thumbnails: bool = True
    weights: str = IMAGENET_WEIGHTS  # or the checksum of a custom weights file
    language: str | None = None
    caption_delay: CaptionDelay = "live"
    max_silence: float = 5.0  # seconds of silence that end a turn
    max_turn: float = 30.0  # maximum turn duration in seconds
    max_gap: float = 5.0  # maximum seconds between a turn and its response
    drcs: dict[str, str] = field(default_factory=dict)  # user-defined glyphs: bitmap hash to replacement text
    image_size: int = 192  # the longer side of stored JPEGs, in pixels

    def __post_init__(self) -> None:
        if not 0 < self.fps <= MAX_FPS:
            raise UsageError(f"`fps` must be above 0 and at most {MAX_FPS}, got {self.fps:g}.")
        if not MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE:
            raise UsageError(f"`image_size` must be {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, got {self.image_size}.")
        for name in ("max_silence", "max_turn", "max_gap"):
            if not 0 < (seconds := getattr(self, name)) < math.inf:
                raise UsageError(f"`{name}` must be a finite number of seconds above 0, got {seconds:g}.")


SplitUnit = Literal["recording", "series", "date"]


@dataclass(frozen=True)
class SplitPolicy:
    """How new recordings are assigned to splits. `rensou split` sets it."""

    by: SplitUnit = "recording"
    ratio: tuple[float, float, float] = (90.0, 5.0, 5.0)  # train, dev, test
    first_dates: dict[str, date] = field(default_factory=dict)  # by "date": the earliest date of each split

    def __post_init__(self) -> None:
        if not all(0 <= weight < math.inf for weight in self.ratio) or not self.ratio[0]:
            raise UsageError("`ratio` needs three finite numbers, none negative and the first above 0, as in 90:5:5.")


@dataclass(frozen=True)
class ExportRecord:
    """The provenance of a frozen subset."""

    source_version: str
    selection: dict[str, Any] = field(default_factory=dict)
    features_only: bool = False


def format_setting(value: object) -> str:
    """Format a setting's value for display. A glyph table is abbreviated to its size and CRC-32."""
    if isinstance(value, dict) and value:
        return f"{len(value)} glyphs ({zlib.crc32(ascii(sorted(value.items())).encode()):08x})"
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value or "unset")
