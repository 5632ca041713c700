"""The specification of a synthetic broadcast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

JST = timezone(timedelta(hours=9))

RgbImage = NDArray[np.uint8]  # (height, width, 3)
CaptionProfile = Literal["A", "C"]


@dataclass(frozen=True)
class Caption:
    """One caption screen.

    Attributes:
        start: Display time, in seconds from the first video frame.
        end: Clear time, in seconds from the first video frame.
        text: A newline starts a row, `{cyan}` changes the colour, and `{島田|しまだ}` adds ruby.
        colour: The initial text colour.
    """

    start: float
    end: float
    text: str
    colour: str = "white"


@dataclass(frozen=True)
class Scene:
    """The video content from `start` until the next scene.

    Attributes:
        start: Seconds from the first video frame.
        picture: A key of `pictures.PICTURES`, or a function from the broadcast time to an RGB image.
    """

    start: float
    picture: str | Callable[[float], RgbImage]


@dataclass(frozen=True)
class Broadcast:
    """The content and encoding parameters of a transport stream. Times are seconds from the first video frame."""

    duration: float
    captions: Sequence[Caption] = ()  # if empty, the PMT lists no caption stream
    scenes: Sequence[Scene] = (Scene(0, "studio"),)
    title: str = "試験放送"
    channel: str = "連想テレビ"
    genre: str = "news"  # a key of `tables.GENRES`
    start_time: datetime = datetime(2024, 1, 15, 19, tzinfo=JST)
    size: tuple[int, int] = (320, 180)  # width and height, both even
    frame_rate: Fraction = Fraction(30000, 1001)
    clock_start: float = 1000.0  # PTS of the first frame in seconds; wraps at 95,443.7 s
    interlaced: bool = False
    profile: CaptionProfile = "A"  # "C" is one-seg
    language: str = "jpn"  # ISO 639-2; "por" selects the Brazilian Latin code sets
    service: int = 1024
