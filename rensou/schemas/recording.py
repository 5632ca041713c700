"""Recording metadata that is available after caption decoding."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rensou.schemas.programme import Programme


class DelayInterval(NamedTuple):
    """The caption delay of the screens from `start` (uncorrected caption time) to the start of the next interval."""

    start: float
    delay: float


@dataclass(frozen=True, slots=True)
class RecordingMetadata:
    """Stored in the catalogue: the field names are JSON keys."""

    duration: float
    caption_source: str
    language: str | None = None
    service: int | None = None
    caption_delay: float = 0.0
    caption_delay_status: str = "not_measured"
    programme: Programme = field(default_factory=Programme)
    breaks: tuple[float, ...] = ()  # times of stream clock discontinuities
    damage: dict[str, int] = field(default_factory=dict)  # stream error counts by type
    dropped: dict[str, int] = field(default_factory=dict)  # items discarded by the caption decoder, by reason
    programmes: tuple[Programme, ...] = ()  # in order, covering the recording; empty if `programme` covers all of it
    caption_delays: tuple[DelayInterval, ...] = ()  # in order; empty if `caption_delay` applies to every screen
    management_changes: tuple[float, ...] = ()  # times of ARIB caption management updates, as around commercials
