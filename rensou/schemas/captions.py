"""The common representation of decoded captions, and the dialogue turns derived from it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

WHITE = "white"
UNKNOWN_GLYPH = "〓"

TurnKind = Literal["dialogue", "narration", "thought"]
CaptionFormat = Literal["arib", "arib-oneseg", "cea608", "teletext", "ass", "webvtt", "ttml", "bitmap"]


@dataclass(frozen=True, slots=True)
class CaptionPacket:
    """An undecoded caption payload. Times are seconds on the recording's timeline.

    A TTML document contains its own times, which are relative to `time`.
    """

    time: float
    data: bytes
    end: float | None = None  # set only for text tracks in MP4 and MKV


@dataclass(slots=True)
class CaptionStream:
    """One undecoded caption stream, as extracted by the demuxer."""

    format: CaptionFormat
    packets: list[CaptionPacket] = field(default_factory=list)
    language: str | None = None
    header: bytes = b""  # an ASS track's styles, or a teletext descriptor's body
    default: bool = False
    forced: bool = False


@dataclass(frozen=True, slots=True)
class TextRun:
    """A run of text in one colour. `colour` is a name such as "yellow", or "#rrggbb"."""

    text: str
    colour: str = WHITE


@dataclass(frozen=True, slots=True)
class CaptionRow:
    """One row of a screen, without ruby. Coordinates are fractions of the frame size, with the origin at top left."""

    runs: tuple[TextRun, ...]
    left: float | None = None
    right: float | None = None
    bottom: float | None = None
    voice: str | None = None  # speaker name from the format's markup, such as WebVTT's <v> tag

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)


@dataclass(frozen=True, slots=True)
class Screen:
    """Caption rows that are displayed simultaneously, in reading order."""

    start: float
    end: float
    rows: tuple[CaptionRow, ...]

    @property
    def text(self) -> str:
        return "\n".join(row.text for row in self.rows)


@dataclass(slots=True)
class CaptionTrack:
    """The decoded screens of one language, sorted by start time."""

    screens: list[Screen]
    language: str | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    clock_start: float | None = None  # the MPEG clock's value in seconds at time 0, if the subtitles declare it


@dataclass(frozen=True, slots=True)
class Turn:
    """One speaker's utterance."""

    segment: int
    start: float
    end: float
    speaker: str | None
    kind: TurnKind
    text: str
    tokens: tuple[str, ...]
    programme: int = 0  # index into the recording's programmes
    caption_delay: float = 0.0  # seconds that were subtracted from the caption times


@dataclass(frozen=True, slots=True)
class Pair:
    """An utterance and its response, as indices into the recording's turns."""

    utterance: int
    response: int
    speaker_changed: bool | None
    speaker_change_probability: float | None = None


@dataclass(slots=True)
class Dialogue:
    """The turns and pairs of one recording. `dropped` counts discarded items by reason."""

    turns: list[Turn]
    pairs: list[Pair]
    dropped: Counter[str]
