"""An ARIB STD-B24 caption encoder: the inverse of `transforms.captions.arib`."""

import binascii
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from rensou.demo.model import Caption, CaptionProfile
from rensou.schemas.captions import CaptionPacket
from rensou.transforms.captions.arib import charsets, groups
from rensou.transforms.captions.arib.charsets import ALPHANUMERIC, DRCS, KANJI, CodeSet
from rensou.transforms.captions.arib.codes import ControlCode, TextCoding

# Characters that are in no code set are transmitted as 36 × 36 DRCS bitmaps. Each cell below is 3 × 3 pixels.
DRCS_BITMAPS = {
    "📱": (
        "........#...",
        "........#...",
        "...######...",
        "...#....#...",
        "...#....#...",
        "...#....#...",
        "...######...",
        "...#.##.#...",
        "...######...",
        "...#.##.#...",
        "...######...",
        "............",
    )
}

_MARKUP = re.compile(r"\{(\w+)\}|\{([^{}|]+)\|([^{}|]+)\}|([^{]+|\{)")
_LEFT_MARGIN, _LAST_ROW_BOTTOM, _ROW_HEIGHT, _CELL_WIDTH = 80, 509, 90, 40  # pixels; _ROW_HEIGHT includes the ruby line
_MANAGEMENT_INTERVAL = 1.0  # seconds


def build_caption_packets(
    captions: Sequence[Caption], duration: float, profile: CaptionProfile = "A", language: str = "jpn"
) -> list[CaptionPacket]:
    """Return PES payloads sorted by time: each caption, a clear statement at its end, and periodic management data."""
    packets = [
        CaptionPacket(index * _MANAGEMENT_INTERVAL, encode_management([language], profile))
        for index in range(int(duration / _MANAGEMENT_INTERVAL) + 1)
    ]
    profile_coding = TextCoding.PROFILE_C if profile == "C" else TextCoding.PROFILE_A
    coding = TextCoding.LATIN if language == "por" else profile_coding
    sorted_captions = sorted(captions, key=lambda caption: caption.start)
    for caption, next_caption in itertools.zip_longest(sorted_captions, sorted_captions[1:]):
        packets.append(CaptionPacket(caption.start, encode_caption(caption, coding)))
        if next_caption is None or caption.end < next_caption.start:
            packets.append(CaptionPacket(caption.end, encode_statement(bytes([ControlCode.CLEAR_SCREEN]))))
    return sorted(packets, key=lambda packet: packet.time)


def encode_caption(caption: Caption, coding: TextCoding = TextCoding.PROFILE_A) -> bytes:
    """Encode one statement that clears the screen and displays `caption`."""
    writer, rows = _CodeWriter(coding), caption.text.split("\n")
    is_positioned = coding is not TextCoding.PROFILE_C  # one-seg has receiver-side layout, and no ruby
    writer.write_control(ControlCode.CLEAR_SCREEN)
    if is_positioned:
        writer.write_csi("S", 7)
    writer.set_colour(caption.colour)
    for row_index, row in enumerate(rows):
        bottom = _LAST_ROW_BOTTOM - _ROW_HEIGHT * (len(rows) - 1 - row_index)
        if is_positioned:
            _write_ruby(writer, row, bottom)
            writer.write_csi("a", _LEFT_MARGIN, bottom)
        elif row_index:
            writer.write_control(ControlCode.NEW_ROW)
        for colour, ruby_base, _, plain_text in _MARKUP.findall(row):
            if colour:
                writer.set_colour(colour)
            writer.write_text(ruby_base or plain_text)
    drcs_units = [(groups.DRCS_UNIT, _encode_drcs_unit(writer.drcs_characters))] if writer.drcs_characters else []
    return encode_statement(bytes(writer.data), drcs_units)


def encode_text(text: str) -> bytes:
    """Encode a string for a service information table."""
    writer = _CodeWriter(TextCoding.SERVICE_INFORMATION)
    writer.write_text(text)
    return bytes(writer.data)


def encode_statement(
    text: bytes, preceding_units: Sequence[groups.DataUnit] = (), language: int = 1, group_set: int = 0
) -> bytes:
    """Encode a caption statement data group. `group_set` is 0 for set A and 1 for set B."""
    units = _encode_data_units([*preceding_units, (groups.TEXT_UNIT, text)])
    return encode_data_group(group_set << 5 | language, b"\x3f" + units)


def encode_management(
    languages: Sequence[str], profile: CaptionProfile = "A", utf8: bool = False, group_set: int = 0
) -> bytes:
    """Encode a caption management data group that declares `languages`, as ISO 639-2 codes."""
    format_byte = (0xF0 if profile == "C" else 0x80) | utf8 << 2
    entries = (bytes([tag << 5 | 0x1A]) + code.encode() + bytes([format_byte]) for tag, code in enumerate(languages))
    return encode_data_group(group_set << 5, bytes([0x3F, len(languages)]) + b"".join(entries) + _encode_data_units([]))


def encode_data_group(group_id: int, body: bytes) -> bytes:
    group = bytes([group_id << 2, 0, 0]) + len(body).to_bytes(2) + body
    return b"\x80\xff\xf0" + group + binascii.crc_hqx(group, 0).to_bytes(2)


def _encode_data_units(units: Sequence[groups.DataUnit]) -> bytes:
    data = b"".join(
        bytes([groups.UNIT_SEPARATOR, unit_type]) + len(payload).to_bytes(3) + payload for unit_type, payload in units
    )
    return len(data).to_bytes(3) + data


def _encode_drcs_unit(characters: Sequence[str]) -> bytes:
    unit = bytearray([len(characters)])
    for code, character in enumerate(characters, start=0x21):
        bits = "".join("".join("111" if cell == "#" else "000" for cell in row) * 3 for row in DRCS_BITMAPS[character])
        unit += bytes([DRCS[1].final_byte, code, 1, 0, 0, 36, 36]) + int(bits, 2).to_bytes(len(bits) // 8)
    return bytes(unit)


def _is_half_width(character: str) -> bool:
    return character < "\u0180" or "｡" <= character <= "ﾟ"


@functools.cache
def _build_encoding_table(is_latin: bool) -> dict[str, tuple[CodeSet, bytes]]:
    """Map each character to its code set and code. If several sets contain it, the first takes precedence."""

    def iter_one_byte_entries(*code_sets: CodeSet) -> Iterator[tuple[str, tuple[CodeSet, bytes]]]:
        for code_set in code_sets:
            table = charsets.ASCII if is_latin and code_set == ALPHANUMERIC else charsets.ONE_BYTE_SETS[code_set]
            yield from ((character, (code_set, bytes([code]))) for code, character in enumerate(table, start=0x21))

    def get_priority_key(entry: tuple[str, tuple[CodeSet, bytes]]) -> int:
        """Sort JIS X 0208 (rows 1-8 and 16-84), which every receiver supports, before ARIB's additional symbols."""
        character, (_, code) = entry
        return 0 if character.encode("euc_jp", "ignore") == _set_high_bits(code) else 256 - code[0]

    if is_latin:
        return dict(reversed([*iter_one_byte_entries(ALPHANUMERIC, charsets.LATIN_EXTENSION, charsets.LATIN_SPECIAL)]))
    two_byte_codes = itertools.product(range(0x21, 0x7F), repeat=2)
    kanji = [(charsets.decode_two_byte_character(KANJI, *code), (KANJI, bytes(code))) for code in two_byte_codes]
    kanji.sort(key=get_priority_key)
    kana = iter_one_byte_entries(ALPHANUMERIC, charsets.HIRAGANA, charsets.KATAKANA, charsets.HALF_KATAKANA)
    return dict(reversed([*kana, *kanji]))


def _set_high_bits(code: bytes) -> bytes:
    return bytes(byte | 0x80 for byte in code)


class _CodeWriter:
    """Encodes text in the ARIB 8-bit code. A code set that is in neither G0 nor G2 is designated to G1 on demand."""

    def __init__(self, coding: TextCoding) -> None:
        self.data = bytearray()
        self.drcs_characters: list[str] = []
        self._is_latin = coding is TextCoding.LATIN
        self._designations: list[CodeSet] = list(coding.value)
        self._gl_index = 0  # index of the designation that is invoked into GL
        self._size = ControlCode.MIDDLE_SIZE if self._is_latin else ControlCode.NORMAL_SIZE

    def write_control(self, *codes: int) -> None:
        self.data += bytes(codes)

    def write_csi(self, final_character: str, *parameters: int) -> None:
        self.data += bytes([ControlCode.CSI]) + f"{';'.join(map(str, parameters))} {final_character}".encode()

    def set_colour(self, name: str) -> None:
        self.write_control(ControlCode.BLACK + charsets.COLOUR_NAMES.index(name))

    def write_text(self, text: str, is_small: bool = False) -> None:
        for character in text:
            if is_small:
                size = ControlCode.SMALL_SIZE
            else:
                is_half_width = self._is_latin or _is_half_width(character)
                size = ControlCode.MIDDLE_SIZE if is_half_width else ControlCode.NORMAL_SIZE
            if size != self._size:
                self._size = size
                self.write_control(size)
            if character == " ":
                self.write_control(ControlCode.SPACE)
            else:
                self._write_graphic_code(*self._resolve_character(character))

    def _resolve_character(self, character: str) -> tuple[CodeSet, bytes]:
        """Return the code set and code of `character`, allocating a DRCS code if it needs one."""
        if character in DRCS_BITMAPS:
            if character not in self.drcs_characters:
                self.drcs_characters.append(character)
            return DRCS[1], bytes([0x21 + self.drcs_characters.index(character)])
        encoding_table = _build_encoding_table(self._is_latin)
        if character not in encoding_table:
            raise ValueError(f"Character {character!r} is not in any ARIB code set.")
        return encoding_table[character]

    def _write_graphic_code(self, code_set: CodeSet, code: bytes) -> None:
        if code_set == self._designations[2]:
            self.data += _set_high_bits(code)
            return
        if code_set not in self._designations[:2]:
            self._designations[1] = code_set
            self.data += b"\x1b" + b"$" * (code_set.byte_count - 1) + b")" + b" " * code_set.is_downloadable
            self.write_control(code_set.final_byte)
        if self._designations[self._gl_index] != code_set:
            self._gl_index = 1 - self._gl_index
            self.write_control(ControlCode.LOCKING_SHIFT_G0 - self._gl_index)
        self.data += code


def _write_ruby(writer: _CodeWriter, row: str, bottom: int) -> None:
    left = _LEFT_MARGIN
    for _, ruby_base, ruby, plain_text in _MARKUP.findall(row):
        if ruby:
            writer.write_csi("a", left, bottom - _ROW_HEIGHT * 2 // 3)
            writer.write_text(ruby, is_small=True)
        left += sum(_CELL_WIDTH // (1 + _is_half_width(character)) for character in ruby_base or plain_text)
