"""The graphic sets of the 8-bit code, the default macros that designate them, and the colour map."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rensou.schemas.captions import UNKNOWN_GLYPH
from rensou.transforms.captions.arib.symbols import ADDITIONAL_ROWS


class CodeSet(NamedTuple):
    """A graphic set, identified by the fields of its designation escape sequence."""

    final_byte: int
    byte_count: int = 1  # per character
    is_downloadable: bool = False  # DRCS and macros


KANJI, JIS_PLANE_1, JIS_PLANE_2, SYMBOLS = (CodeSet(final_byte, 2) for final_byte in (0x42, 0x39, 0x3A, 0x3B))
HIRAGANA, KATAKANA, ALPHANUMERIC, HALF_KATAKANA = (CodeSet(final_byte) for final_byte in (0x30, 0x31, 0x4A, 0x49))
MOSAIC_A, MOSAIC_B, MOSAIC_C, MOSAIC_D = MOSAICS = tuple(CodeSet(final_byte) for final_byte in range(0x32, 0x36))
PROPORTIONAL_ALPHANUMERIC, PROPORTIONAL_HIRAGANA, PROPORTIONAL_KATAKANA = (
    CodeSet(final_byte) for final_byte in (0x36, 0x37, 0x38)
)
LATIN_EXTENSION, LATIN_SPECIAL = CodeSet(0x4B), CodeSet(0x4C)  # ABNT NBR 15606-1
DRCS = (CodeSet(0x40, 2, True), *(CodeSet(final_byte, 1, True) for final_byte in range(0x41, 0x50)))
MACRO = CodeSet(0x70, 1, True)

# The sets that macros 0x60 to 0x6F designate to G0, G1 and G2.
# Each macro also designates the macro set to G3, and invokes G0 into GL and G2 into GR.
DEFAULT_MACROS = dict(
    enumerate(
        [
            (KANJI, ALPHANUMERIC, HIRAGANA),
            (KANJI, KATAKANA, HIRAGANA),
            (KANJI, DRCS[1], HIRAGANA),
            (MOSAIC_A, MOSAIC_C, MOSAIC_D),
            (MOSAIC_A, MOSAIC_B, MOSAIC_D),
            (MOSAIC_A, DRCS[1], MOSAIC_D),
            *(DRCS[first : first + 3] for first in range(1, 16, 3)),
            *((KANJI, DRCS[index], HIRAGANA) for index in (2, 3, 4)),
            (KATAKANA, HIRAGANA, ALPHANUMERIC),
            (ALPHANUMERIC, MOSAIC_A, DRCS[1]),
        ],
        start=0x60,
    )
)


def _expand_range(first: str, last: str) -> str:
    return "".join(map(chr, range(ord(first), ord(last) + 1)))


ASCII = _expand_range("!", "~")
_HIRAGANA = _expand_range("ぁ", "ん") + UNKNOWN_GLYPH * 3 + "ゝゞー。「」、・"
_KATAKANA = _expand_range("ァ", "ヶ") + "ヽヾー。「」、・"
_ALPHANUMERIC = ASCII.replace("\\", "¥").replace("~", "‾")

# Each table starts at code 0x21.
ONE_BYTE_SETS = {
    HIRAGANA: _HIRAGANA,
    PROPORTIONAL_HIRAGANA: _HIRAGANA,
    KATAKANA: _KATAKANA,
    PROPORTIONAL_KATAKANA: _KATAKANA,
    ALPHANUMERIC: _ALPHANUMERIC,
    PROPORTIONAL_ALPHANUMERIC: _ALPHANUMERIC,
    HALF_KATAKANA: _expand_range("｡", "ﾟ"),
    LATIN_EXTENSION: bytes(range(0xA1, 0xFF)).decode("iso8859_15").replace("\xad", "ÿ"),
    LATIN_SPECIAL: "♪".rjust(17, UNKNOWN_GLYPH)
    + "¤¦¨´¸¼½¾".rjust(22, UNKNOWN_GLYPH)
    + "…█‘’“”•™⅛⅜⅝⅞".rjust(20, UNKNOWN_GLYPH),
}

# At normal size, the alphanumeric set is rendered full-width.
FULL_WIDTH = dict(
    zip(" " + _ALPHANUMERIC, "　" + _expand_range("！", "～").replace("＼", "￥").replace("～", "￣"), strict=True)
)


def look_up_character(table: Sequence[str], code: int) -> str:
    return table[code - 0x21] if code - 0x21 < len(table) else UNKNOWN_GLYPH


@functools.cache
def decode_two_byte_character(code_set: CodeSet, first_byte: int, second_byte: int) -> str:
    row = first_byte - 0x20
    if code_set == SYMBOLS or (code_set == KANJI and row >= 85):
        return look_up_character(ADDITIONAL_ROWS.get(row, ""), second_byte)
    if code_set not in (KANJI, JIS_PLANE_1, JIS_PLANE_2):
        return UNKNOWN_GLYPH
    plane_prefix = b"\x8f" if code_set == JIS_PLANE_2 else b""
    try:
        return (plane_prefix + bytes([first_byte | 0x80, second_byte | 0x80])).decode("euc_jis_2004")
    except UnicodeDecodeError:
        return UNKNOWN_GLYPH


COLOUR_NAMES = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def _build_colour_map() -> tuple[str, ...]:
    """Return the 128 fixed receiver colours. The second half repeats the first at 50% opacity."""

    def list_primaries(level: str) -> list[str]:
        return ["#" + "".join(level if index & bit else "00" for bit in (1, 2, 4)) for index in range(8)]

    half_intensity = list_primaries("aa")[1:]
    all_colours = ("#" + "".join(levels) for levels in itertools.product(("00", "55", "aa", "ff"), repeat=3))
    mixed = [colour for colour in all_colours if colour not in list_primaries("ff") + half_intensity]
    return (*COLOUR_NAMES, "transparent", *half_intensity, *mixed, *COLOUR_NAMES, *half_intensity, *mixed)[:128]


COLOURS = _build_colour_map()
