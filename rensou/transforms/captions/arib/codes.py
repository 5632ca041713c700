"""Tokenises ARIB text into characters and control codes: 8-bit code (shifts, designations, macros) and UTF-8."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple

from rensou.schemas.captions import UNKNOWN_GLYPH
from rensou.transforms.captions.arib import charsets
from rensou.transforms.captions.arib.charsets import ALPHANUMERIC, DRCS, HIRAGANA, KANJI, KATAKANA, MACRO, CodeSet


class ControlCode(IntEnum):
    """The control codes that affect the text or its position."""

    CURSOR_BACK = 0x08
    CURSOR_FORWARD = 0x09
    CURSOR_DOWN = 0x0A
    CURSOR_UP = 0x0B
    CLEAR_SCREEN = 0x0C
    NEW_ROW = 0x0D
    LOCKING_SHIFT_G1 = 0x0E
    LOCKING_SHIFT_G0 = 0x0F
    CURSOR_FORWARD_BY = 0x16
    SINGLE_SHIFT_G2 = 0x19
    ESCAPE = 0x1B
    SET_POSITION = 0x1C
    SINGLE_SHIFT_G3 = 0x1D
    SPACE = 0x20
    DELETE = 0x7F
    BLACK = 0x80
    WHITE = 0x87
    SMALL_SIZE = 0x88
    MIDDLE_SIZE = 0x89
    NORMAL_SIZE = 0x8A
    EXTENDED_SIZE = 0x8B
    COLOUR = 0x90
    MACRO = 0x95
    REPEAT = 0x98
    CSI = 0x9B
    TIME = 0x9D


class TextCoding(Enum):
    """A character coding. The value is the initial designation of G0 to G3."""

    PROFILE_A = (KANJI, ALPHANUMERIC, HIRAGANA, MACRO)
    PROFILE_C = (DRCS[1], ALPHANUMERIC, KANJI, MACRO)
    SERVICE_INFORMATION = (KANJI, ALPHANUMERIC, HIRAGANA, KATAKANA)
    LATIN = (ALPHANUMERIC, ALPHANUMERIC, charsets.LATIN_EXTENSION, charsets.LATIN_SPECIAL)
    UTF8 = ()


class ControlToken(NamedTuple):
    code: int
    parameters: bytes


class CharacterToken(NamedTuple):
    characters: Sequence[str]  # one element per cell
    is_full_width: bool = False  # rendered as full-width forms at normal size


class DrcsCode(NamedTuple):
    """The address of a DRCS glyph: the final byte of its code set, and its character code."""

    final_byte: int
    code: int


Token = ControlToken | CharacterToken | DrcsCode

ALTERNATIVE_START, ALTERNATIVE_END = ControlToken(ControlCode.CSI, b"0 f"), ControlToken(ControlCode.CSI, b"1 f")
SPACE_TOKEN = CharacterToken(" ", is_full_width=True)

# A control code with its parameters, which may be truncated at the end of the data.
_C0 = rb"\x1b[\x20-\x2f]*[\x30-\x7e]? | \x16.? | \x1c.{0,2} | [\x00-\x20\x7f]"
_C1 = rb"""[\x8b\x91\x93\x94\x97\x98].? | [\x90\x92]\x20?.? | \x9b[0-9;:]*\x20?[\x40-\x7e]?
    | \x9d\x29[0-9;]*\x20?.? | \x9d.{0,2} | \x95[\x40\x41].*?(?:\x95\x4f|\Z) | \x95.? | [\x80-\x9f]"""
_EIGHT_BIT = re.compile(rb"([\x21-\x7e]+) | ([\xa1-\xfe]+) | (%b|%b|.)" % (_C0, _C1), re.DOTALL | re.VERBOSE)
_UTF8 = re.compile(
    rb"(%b) | \xc2(%b) | ((?:[^\x00-\x20\x7f\xc2]|\xc2(?![\x80-\x9f]))+)" % (_C0, _C1), re.DOTALL | re.VERBOSE
)
_DESIGNATION = re.compile(rb"(\$?)([(-+]?)( ?)([\x30-\x7e])")
_SEVEN_BITS = bytes(byte & 0x7F for byte in range(256))
_UTF8_DRCS = re.compile("([\uec00-\uf8ff])")
_MAX_MACRO_DEPTH = 4
_MAX_MACRO_EXPANSION = 16  # expanded bytes per input byte; bounds the running time on any input
_INITIAL_MACRO_BUDGET = 1024  # bytes


class CodeTokenizer:
    """Tokenises one statement or string. `macros` maps codes to bodies and is shared across the whole stream."""

    def __init__(self, coding: TextCoding, macros: dict[int, bytes]) -> None:
        self._coding = coding
        self._macros = macros
        self._macro_budget = _INITIAL_MACRO_BUDGET
        self._reset_code_sets(coding.value)

    def read_tokens(self, data: bytes) -> Iterator[Token]:
        self._macro_budget += _MAX_MACRO_EXPANSION * len(data)
        return _read_utf8(data) if self._coding is TextCoding.UTF8 else self._read_eight_bit(data, depth=0)

    def _reset_code_sets(self, code_sets: Sequence[CodeSet]) -> None:
        self._code_sets = list(code_sets)
        self._gl_index, self._gr_index = 0, 2
        self._single_shift: int | None = None

    def _read_eight_bit(self, data: bytes, depth: int) -> Iterator[Token]:
        for match in _EIGHT_BIT.finditer(data):
            gl_codes, gr_codes, control = match.groups()
            if not control:
                yield from self._read_graphic_codes(
                    (gl_codes or gr_codes).translate(_SEVEN_BITS), bool(gl_codes), depth
                )
            elif control[0] == ControlCode.MACRO:
                yield from self._define_macro(control[1:], depth)
            elif not self._update_code_sets(control[0], control[1:]):
                yield ControlToken(control[0], control[1:])

    def _read_graphic_codes(self, codes: bytes, is_gl: bool, depth: int) -> Iterator[Token]:
        offset = 0
        while offset < len(codes):
            single_shift, self._single_shift = self._single_shift, None
            code_set = self._code_sets[single_shift or (self._gl_index if is_gl else self._gr_index)]
            # After a single-shifted character or a macro, the remaining codes use a different code set.
            end = offset + code_set.byte_count if single_shift or code_set == MACRO else len(codes)
            if code_set == MACRO:
                yield from self._expand_macro(codes[offset], depth)
            else:
                yield from self._decode_characters(code_set, codes[offset:end])
            offset = end

    def _decode_characters(self, code_set: CodeSet, codes: bytes) -> Iterator[Token]:
        if code_set.is_downloadable:
            for offset in range(0, len(codes), code_set.byte_count):
                yield DrcsCode(code_set.final_byte, int.from_bytes(codes[offset : offset + code_set.byte_count]))
        elif code_set.byte_count == 2:
            pairs = zip(codes[::2], codes[1::2], strict=False)
            yield CharacterToken([charsets.decode_two_byte_character(code_set, *pair) for pair in pairs])
        elif code_set in charsets.MOSAICS:
            yield CharacterToken(" " * len(codes))  # block graphics, not text
        elif code_set in (ALPHANUMERIC, charsets.PROPORTIONAL_ALPHANUMERIC) and self._coding is TextCoding.LATIN:
            yield CharacterToken(codes.decode("ascii"))
        else:
            table = charsets.ONE_BYTE_SETS.get(code_set, "")
            characters = [charsets.look_up_character(table, code) for code in codes]
            yield CharacterToken(characters, is_full_width=code_set == ALPHANUMERIC)

    def _update_code_sets(self, code: int, parameters: bytes) -> bool:
        """Apply control `code` to the code set state. Return True if it has no other effect."""
        if code == ControlCode.ESCAPE:
            self._apply_escape_sequence(parameters)
        elif code in (ControlCode.LOCKING_SHIFT_G0, ControlCode.LOCKING_SHIFT_G1):
            self._gl_index = ControlCode.LOCKING_SHIFT_G0 - code
        elif code in (ControlCode.SINGLE_SHIFT_G2, ControlCode.SINGLE_SHIFT_G3):
            self._single_shift = 2 if code == ControlCode.SINGLE_SHIFT_G2 else 3
        else:
            if code == ControlCode.CLEAR_SCREEN:
                self._reset_code_sets(self._coding.value)
            return False
        return True

    def _apply_escape_sequence(self, sequence: bytes) -> None:
        if sequence in (b"n", b"o"):
            self._gl_index = 2 + b"no".index(sequence)
        elif sequence in (b"~", b"}", b"|"):
            self._gr_index = 1 + b"~}|".index(sequence)
        elif (match := _DESIGNATION.fullmatch(sequence)) and (match[1] or match[2]):
            two_byte_flag, target, downloadable_flag, final_byte = match.groups()
            code_set = CodeSet(final_byte[0], 2 if two_byte_flag else 1, bool(downloadable_flag))
            self._code_sets[b"()*+".index(target)] = code_set

    def _define_macro(self, definition: bytes, depth: int) -> Iterator[Token]:
        if len(definition) >= 2:
            code = definition[1] & 0x7F
            self._macros[code] = definition[2:].removesuffix(b"\x95\x4f")
            if definition[0] == 0x41:
                yield from self._expand_macro(code, depth)

    def _expand_macro(self, code: int, depth: int) -> Iterator[Token]:
        body = self._macros.get(code)
        if body is None:
            if code in charsets.DEFAULT_MACROS:
                self._reset_code_sets((*charsets.DEFAULT_MACROS[code], MACRO))
        elif depth < _MAX_MACRO_DEPTH and len(body) <= self._macro_budget:
            self._macro_budget -= len(body)
            yield from self._read_eight_bit(body, depth + 1)


def _read_utf8(data: bytes) -> Iterator[Token]:
    for match in _UTF8.finditer(data):
        if control := match[1] or match[2]:
            yield ControlToken(control[0], control[1:])
            continue
        text = match[3].decode("utf-8-sig", "replace").replace("\ufffd", UNKNOWN_GLYPH)
        for index, part in enumerate(_UTF8_DRCS.split(text)):
            if part:
                yield DrcsCode(DRCS[0].final_byte, ord(part) & 0x7F7F) if index % 2 else CharacterToken(part)


def convert_width(token: CharacterToken, is_narrow: bool) -> Sequence[str]:
    """Return the characters of `token`, as full-width forms if it has them and `is_narrow` is False."""
    if is_narrow or not token.is_full_width:
        return token.characters
    return [charsets.FULL_WIDTH[character] for character in token.characters]


def decode_arib_string(data: bytes) -> str:
    """Decode a service information (EIT, SDT) string, such as a programme title."""
    characters: list[str] = []
    is_narrow = is_skipping = False
    for token in CodeTokenizer(TextCoding.SERVICE_INFORMATION, {}).read_tokens(data):
        if token in (ALTERNATIVE_START, ALTERNATIVE_END):
            # These delimit a fallback for the preceding character, for receivers that do not support it.
            is_skipping = token == ALTERNATIVE_START and characters[-1:] != [UNKNOWN_GLYPH]
            if token == ALTERNATIVE_START and not is_skipping:
                characters.pop()
        elif is_skipping:
            continue
        elif isinstance(token, CharacterToken):
            characters += convert_width(token, is_narrow)
        elif isinstance(token, DrcsCode):
            characters.append(UNKNOWN_GLYPH)
        elif token.code == ControlCode.SPACE:
            characters += convert_width(SPACE_TOKEN, is_narrow)
        elif token.code == ControlCode.NEW_ROW:
            characters.append("\n")
        elif ControlCode.SMALL_SIZE <= token.code <= ControlCode.NORMAL_SIZE:
            is_narrow = token.code != ControlCode.NORMAL_SIZE
    return "".join(characters)
