"""Programme metadata from a broadcast's service information or a container's tags."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Programme:
    title: str | None = None
    channel: str | None = None
    genre: str | None = None
    broadcast_at: datetime | None = None
    series: str | None = None  # the series name that the broadcast declares, if any
    start: float = 0.0  # seconds on the recording's timeline
    end: float | None = None  # None means the end of the recording
