"""CEA-608 closed captions: pop-on, roll-up and paint-on, on channels CC1 to CC4."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, IntEnum, auto

import numpy as np

from rensou.schemas.captions import UNKNOWN_GLYPH, WHITE, CaptionStream, CaptionTrack, Screen, TextRun
from rensou.transforms.captions.broadcast.grid import GridPosition, build_clipped_track, convert_grid_to_rows
from rensou.transforms.captions.languages import normalise_language

ROW_COUNT, COLUMN_COUNT = 15, 32
CHANNEL_NAMES = ("cc1", "cc2", "cc3", "cc4")

_BASIC_CHARACTERS = dict(zip(b"*\\^_`{|}~\x7f", "áéíóúç÷Ññ█", strict=True))
_SPECIAL_CHARACTERS = "®°½¿™¢£♪à èâêîôû"
_EXTENDED_CHARACTERS = {0x12: "ÁÉÓÚÜü‘¡*’—©℠•“”ÀÂÇÈÊËëÎÏïÔÙùÛ«»", 0x13: "ÃãÍÌìÒòÕõ{}\\^_|~ÄäÖöß¥¤¦ÅåØø┌┐└┘"}
_COLOURS = (WHITE, "green", "blue", "cyan", "red", "yellow", "magenta")
_ITALICS = len(_COLOURS)
_PREAMBLE_ROWS = (11, 1, 3, 12, 14, 5, 7, 9)  # indexed by the low 3 bits of the preamble's first byte
_MAX_COLUMN = 2 * COLUMN_COUNT - 1  # captions converted from subtitle files overflow the grid; their text is retained
_PAINT_ON_TIMEOUT = 1.0  # seconds after which paint-on text at a new position starts a new screen

# CEA-608 has no language codes, so the three North American languages are detected by stop word frequency.
_STOP_WORDS = {
    "en": {"the", "and", "you", "is", "to", "of", "that", "it", "what", "this", "we", "are", "have"},
    "es": {"el", "los", "las", "y", "por", "una", "qué", "está", "para", "pero", "con", "del", "muy"},
    "fr": {"les", "et", "est", "vous", "je", "pas", "une", "des", "pour", "dans", "nous", "qui", "ce"},
}


class _Mode(Enum):
    UNKNOWN = auto()  # the recording starts mid-caption, before any mode command
    POP_ON = auto()
    ROLL_UP = auto()
    PAINT_ON = auto()


class _Command(IntEnum):
    POP_ON = 0x20
    BACKSPACE = 0x21
    DELETE_TO_END = 0x24
    ROLL_UP_2 = 0x25
    ROLL_UP_4 = 0x27
    PAINT_ON = 0x29
    TEXT_RESTART = 0x2A
    TEXT_RESUME = 0x2B
    ERASE_DISPLAYED = 0x2C
    CARRIAGE_RETURN = 0x2D
    ERASE_NON_DISPLAYED = 0x2E
    END_OF_CAPTION = 0x2F


def decode_cea608(stream: CaptionStream, duration: float, language: str | None) -> CaptionTrack:
    """Decode the channel that matches `language` (a language, or a name such as "cc3"), or the first non-empty one."""
    channels = [_ChannelDecoder() for _ in CHANNEL_NAMES]
    for field in (0, 1):
        _decode_field(_iter_byte_pairs(stream, field), channels[2 * field : 2 * field + 2], has_xds=field == 1)
    tracks = {
        name: build_clipped_track(channel.screens, duration, _detect_language(channel.screens), channel.dropped)
        for name, channel in zip(CHANNEL_NAMES, channels, strict=True)
    }
    default_track = next((track for track in tracks.values() if track.screens), tracks["cc1"])
    default_track.language = default_track.language or normalise_language(stream.language)
    requested_code = normalise_language(language)
    matching_tracks = (
        track
        for name, track in tracks.items()
        if track.screens and (name == (language or "").lower() or (requested_code and track.language == requested_code))
    )
    return next(matching_tracks, default_track)


def _detect_language(screens: list[Screen]) -> str | None:
    word_counts = Counter(word for screen in screens for word in re.findall(r"\w+", screen.text.lower()))
    scores = Counter({code: sum(word_counts[word] for word in words) for code, words in _STOP_WORDS.items()})
    (code, best_score), (_, second_score) = scores.most_common(2)
    return code if best_score >= max(3, 2 * second_score, word_counts.total() / 20) else None


def _iter_byte_pairs(stream: CaptionStream, field: int) -> Iterator[tuple[float, int, int]]:
    """Yield (time, first byte, second byte) for `field`, skipping padding and CEA-708 data (most of a stream)."""
    triplet_counts = [len(packet.data) // 3 for packet in stream.packets]
    data = b"".join(packet.data[: 3 * count] for packet, count in zip(stream.packets, triplet_counts, strict=True))
    headers, first_bytes, second_bytes = np.frombuffer(data, np.uint8).reshape(-1, 3).T
    indices = np.flatnonzero((headers & 7 == 4 + field) & ((first_bytes | second_bytes) & 0x7F != 0))
    packet_indices = np.searchsorted(np.cumsum(triplet_counts), indices, side="right").tolist()
    times = (stream.packets[index].time for index in packet_indices)
    return zip(times, first_bytes[indices].tolist(), second_bytes[indices].tolist(), strict=True)


def _decode_field(
    byte_pairs: Iterator[tuple[float, int, int]], channels: list["_ChannelDecoder"], has_xds: bool
) -> None:
    active_channel = None if has_xds else channels[0]
    last_control = None
    for time, first_byte, second_byte in byte_pairs:
        code = first_byte & 0x7F
        if code >= 0x20 or code == 0:
            last_control = None
            if active_channel:
                active_channel.decode_characters(time, first_byte, second_byte)
        elif not (first_byte.bit_count() & second_byte.bit_count() & 1):
            (active_channel or channels[0]).dropped["damaged_caption"] += 1
        elif code < 0x10:
            # XDS programme data: its payload continues until the next caption control code.
            active_channel, last_control = None if has_xds else active_channel, None
        elif (first_byte, second_byte) == last_control:
            last_control = None  # control codes are transmitted twice for redundancy
        else:
            active_channel, last_control = channels[code >> 3 & 1], (first_byte, second_byte)
            active_channel.apply_control(time, code & 0x17, second_byte & 0x7F)
    for channel in channels:
        channel.flush_screen(math.inf)


class _ChannelDecoder:
    def __init__(self) -> None:
        self.screens: list[Screen] = []
        self.dropped: Counter[str] = Counter()
        self._mode = _Mode.UNKNOWN
        self._in_text_mode = False  # the text service is multiplexed with the captions on the same channel
        self._non_displayed: dict[GridPosition, TextRun] = {}
        self._displayed: dict[GridPosition, TextRun] = {}  # excludes cells already emitted in an earlier screen
        self._displays_pop_on = False
        self._start_time = self._last_write_time = 0.0
        self._row, self._column, self._colour = ROW_COUNT, 0, WHITE
        self._cursor_moved = False

    def decode_characters(self, time: float, *codes: int) -> None:
        for byte in codes:
            if (code := byte & 0x7F) < 0x20 or self._in_text_mode:
                continue
            if byte.bit_count() & 1:
                self._write_character(time, _BASIC_CHARACTERS.get(code, chr(code)))
            else:
                self.dropped["damaged_caption"] += 1
                self._write_character(time, UNKNOWN_GLYPH)

    def apply_control(self, time: float, first_byte: int, second_byte: int) -> None:
        if first_byte in (0x14, 0x15) and 0x20 <= second_byte <= 0x2F:
            self._apply_command(time, second_byte)
        elif self._in_text_mode or second_byte < 0x20:
            return
        elif second_byte >= 0x40:
            self._apply_preamble(first_byte, second_byte)
        elif first_byte == 0x11 and second_byte >= 0x30:
            self._write_character(time, _SPECIAL_CHARACTERS[second_byte - 0x30])
        elif first_byte == 0x11:
            self._write_character(time, " ")
            style = second_byte >> 1 & 7
            self._colour = self._colour if style == _ITALICS else _COLOURS[style]
        elif first_byte in _EXTENDED_CHARACTERS:
            self._delete_previous_character()  # the fallback character that is transmitted for older receivers
            self._write_character(time, _EXTENDED_CHARACTERS[first_byte][second_byte - 0x20])
        elif first_byte == 0x17 and 0x21 <= second_byte <= 0x23:
            self._column = min(self._column + second_byte - 0x20, _MAX_COLUMN)

    def flush_screen(self, end_time: float) -> None:
        if rows := convert_grid_to_rows(self._displayed, ROW_COUNT, COLUMN_COUNT):
            self.screens.append(Screen(self._start_time, end_time, rows))
        self._displayed, self._displays_pop_on = {}, False

    @property
    def _active_memory(self) -> dict[GridPosition, TextRun]:
        return self._displayed if self._mode in (_Mode.ROLL_UP, _Mode.PAINT_ON) else self._non_displayed

    def _apply_command(self, time: float, command: int) -> None:
        if command in (_Command.TEXT_RESTART, _Command.TEXT_RESUME):
            self._in_text_mode = True
        elif command == _Command.POP_ON:
            self._set_mode(time, _Mode.POP_ON)
        elif command == _Command.PAINT_ON:
            self._set_mode(time, _Mode.PAINT_ON)
        elif _Command.ROLL_UP_2 <= command <= _Command.ROLL_UP_4:
            self._set_mode(time, _Mode.ROLL_UP)
        elif command == _Command.ERASE_DISPLAYED:
            self.flush_screen(time)
        elif command == _Command.ERASE_NON_DISPLAYED:
            self._non_displayed = {}
        elif command == _Command.END_OF_CAPTION:
            self._set_mode(time, _Mode.POP_ON)
            self.flush_screen(time)
            self._displayed, self._non_displayed = self._non_displayed, {}
            self._start_time, self._displays_pop_on = time, True
        elif not self._in_text_mode:
            self._apply_edit_command(time, command)

    def _apply_edit_command(self, time: float, command: int) -> None:
        if command == _Command.BACKSPACE:
            self._delete_previous_character()
        elif command == _Command.DELETE_TO_END:
            if self._mode is _Mode.PAINT_ON and time - self._last_write_time > _PAINT_ON_TIMEOUT:
                self.flush_screen(time)  # the text was displayed long enough to be read, so this is not a correction
            for column in range(self._column, _MAX_COLUMN + 1):
                self._active_memory.pop((self._row, column), None)
        elif command == _Command.CARRIAGE_RETURN and self._mode in (_Mode.ROLL_UP, _Mode.UNKNOWN):
            self._set_mode(time, _Mode.ROLL_UP)
            self.flush_screen(time)
            self._column, self._colour = 0, WHITE

    def _set_mode(self, time: float, mode: _Mode) -> None:
        if self._mode is _Mode.UNKNOWN and mode is not _Mode.POP_ON:
            self._displayed, self._non_displayed = self._non_displayed, {}
        elif mode is _Mode.ROLL_UP and self._mode is not mode:
            self.flush_screen(time)
            self._non_displayed, self._row, self._column = {}, ROW_COUNT, 0
        self._mode, self._in_text_mode = mode, False

    def _apply_preamble(self, first_byte: int, second_byte: int) -> None:
        row, style = _PREAMBLE_ROWS[first_byte & 7] + (second_byte >> 5 & 1), second_byte >> 1 & 7
        if self._mode is _Mode.ROLL_UP:  # move the roll-up window and its content to `row`
            self._displayed = {(row, column): cell for (_, column), cell in self._displayed.items()}
        is_indent = bool(second_byte & 0x10)
        self._row, self._column, self._cursor_moved = row, 4 * style if is_indent else 0, True
        self._colour = WHITE if is_indent or style == _ITALICS else _COLOURS[style]

    def _delete_previous_character(self) -> None:
        self._column = max(self._column - 1, 0)
        self._active_memory.pop((self._row, self._column), None)

    def _write_character(self, time: float, character: str) -> None:
        position = self._row, self._column
        if self._active_memory is self._displayed:
            timed_out = self._mode is _Mode.PAINT_ON and time - self._last_write_time > _PAINT_ON_TIMEOUT
            if self._displays_pop_on or (self._cursor_moved and (timed_out or position in self._displayed)):
                self.flush_screen(time)
        if self._mode is not _Mode.POP_ON and not self._active_memory:
            self._start_time = time
        self._active_memory[position] = TextRun(character, self._colour)
        self._column, self._last_write_time, self._cursor_moved = min(self._column + 1, _MAX_COLUMN), time, False
