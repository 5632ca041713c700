"""DRCS: characters that are transmitted as bitmaps. A glyph is identified by the MD5 hash of its pattern data."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources

from rensou.schemas.captions import UNKNOWN_GLYPH
from rensou.transforms.captions.arib.charsets import DRCS
from rensou.transforms.captions.arib.codes import DrcsCode
from rensou.transforms.captions.arib.groups import ByteReader
from rensou.transforms.captions.arib.shapes import recognise_shape


@dataclass(frozen=True, slots=True)
class UnknownGlyph:
    """A glyph with no table entry: its hash, its occurrence count, and its bitmap rendered as block characters."""

    hash: str
    count: int
    bitmap: str


@dataclass(frozen=True, slots=True)
class GlyphBitmap:
    width: int
    height: int
    level_count: int  # grey levels
    pattern: bytes

    @property
    def hash(self) -> str:
        return hashlib.md5(self.pattern, usedforsecurity=False).hexdigest()

    def decode_pixels(self) -> list[list[float]]:
        """Return the pixel rows, from 0 for the background to 1 for the foreground."""
        depth = (self.level_count - 1).bit_length()
        bits = "".join(f"{byte:08b}" for byte in self.pattern)
        levels = (int(bits[offset : offset + depth], 2) for offset in range(0, len(bits), depth))
        pixels = [min(level / (self.level_count - 1), 1.0) for level in levels]
        return [pixels[row * self.width : (row + 1) * self.width] for row in range(self.height)]

    def binarise_pixels(self) -> list[list[bool]]:
        return [[pixel > 0.5 for pixel in row] for row in self.decode_pixels()]

    def render_text(self) -> str:
        """Render two pixel rows per text line, so that pixels are approximately square in a terminal."""
        rows = [*self.binarise_pixels(), [False] * self.width]
        return "\n".join(
            "".join(" ▀▄█"[upper + 2 * lower] for upper, lower in zip(rows[y], rows[y + 1], strict=True))
            for y in range(0, self.height, 2)
        )


@functools.cache
def load_built_in_table() -> dict[str, str]:
    """Return the text by lower-case glyph hash."""
    hashes_by_text = json.loads(resources.files(__package__).joinpath("glyphs.json").read_bytes())
    return {digest: text for text, hashes in hashes_by_text.items() for digest in hashes}


def _read_glyph_definitions(unit: bytes, is_two_byte: bool) -> Iterator[tuple[DrcsCode, GlyphBitmap | None]]:
    """Yield each code that `unit` defines, with its bitmap, or None if it has only a geometric definition."""
    reader = ByteReader(unit)
    for _ in range(reader.read_uint()):
        code = reader.read_uint(2) & 0x7F7F
        bitmaps = [_read_bitmap(reader) for _ in range(reader.read_uint())]
        drcs_code = (
            DrcsCode(DRCS[0].final_byte, code) if is_two_byte else DrcsCode(0x40 | code >> 8 & 0x0F, code & 0x7F)
        )
        yield drcs_code, next(filter(None, bitmaps), None)


def _read_bitmap(reader: ByteReader) -> GlyphBitmap | None:
    if reader.read_uint() & 0x0F > 1:
        reader.read_bytes(2)
        reader.read_bytes(reader.read_uint(2))
        return None
    extra_levels, width, height = reader.read_bytes(3)
    bit_count = width * height * (extra_levels + 1).bit_length()
    return GlyphBitmap(width, height, extra_levels + 2, reader.read_bytes((bit_count + 7) // 8))


class DrcsFont:
    """The currently defined DRCS glyphs and their text. Entries of `user_table` override the built-in table."""

    def __init__(self, user_table: Mapping[str, str]) -> None:
        self._text_by_hash = load_built_in_table() | {digest.lower(): text for digest, text in user_table.items()}
        self._glyphs: dict[DrcsCode, tuple[GlyphBitmap | None, str | None]] = {}
        self._unknown_counts: Counter[GlyphBitmap] = Counter()

    def define_glyphs(self, unit: bytes, is_two_byte: bool) -> None:
        for drcs_code, bitmap in _read_glyph_definitions(unit, is_two_byte):
            self._glyphs[drcs_code] = bitmap, self._resolve_text(bitmap) if bitmap else None

    def get_text(self, drcs_code: DrcsCode) -> str:
        """Return the text for `drcs_code`. An unmapped glyph is counted and returned as `UNKNOWN_GLYPH`."""
        bitmap, text = self._glyphs.get(drcs_code, (None, None))
        if text is None and bitmap:
            self._unknown_counts[bitmap] += 1
        return UNKNOWN_GLYPH if text is None else text

    def list_unknown_glyphs(self) -> list[UnknownGlyph]:
        return [
            UnknownGlyph(bitmap.hash, count, bitmap.render_text())
            for bitmap, count in self._unknown_counts.most_common()
        ]

    def _resolve_text(self, bitmap: GlyphBitmap) -> str | None:
        text = self._text_by_hash.get(bitmap.hash)
        return _recognise_bitmap(bitmap) if text is None else text


@functools.lru_cache(maxsize=256)  # a glyph is retransmitted with every statement that uses it
def _recognise_bitmap(bitmap: GlyphBitmap) -> str | None:
    if not any(bitmap.pattern):
        return " "
    if shape := recognise_shape(bitmap.binarise_pixels()):
        return shape
    # Imported lazily: most streams have no glyph outside the table.
    from rensou.transforms.captions.arib.kanji import recognise_kanji

    return recognise_kanji(bitmap.decode_pixels())
