"""DVB teletext subtitles (ETSI EN 300 472 and EN 300 706)."""

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from rensou.schemas.captions import UNKNOWN_GLYPH, WHITE, CaptionRow, CaptionStream, CaptionTrack, Screen, TextRun
from rensou.transforms.captions.broadcast import teletext_charsets as charsets
from rensou.transforms.captions.broadcast.grid import GridPosition, build_clipped_track, convert_grid_to_rows
from rensou.transforms.captions.languages import normalise_language

ROW_COUNT, COLUMN_COUNT = 23, 40
# Hamming 8/4: the code word for each value from 0 to 15.
HAMMING_CODES = bytes.fromhex("15 02 49 5e 64 73 38 2f d0 c7 8c 9b a1 b6 fd ea")

_INVALID = 0xFF
_NIBBLES = bytes(
    next((value for value, code in enumerate(HAMMING_CODES) if (code ^ byte).bit_count() <= 1), _INVALID)
    for byte in range(256)
)
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", WHITE)
_END_BOX, _START_BOX, _DOUBLE_HEIGHT = 0x0A, 0x0B, 0x0D
_ENHANCEMENT_ROW, _PAGE_SETTINGS_ROW, _MAGAZINE_SETTINGS_ROW = 26, 28, 29
_SUBTITLE_TYPES = (2, 5)  # standard, hearing-impaired


@dataclass(slots=True)
class _Page:
    """One transmission of a page."""

    time: float
    has_erase_flag: bool
    is_boxed: bool  # a subtitle or newsflash page: only boxed text is displayed
    national_option: int
    region: int | None
    rows: dict[int, bytes] = field(default_factory=dict)
    enhancements: dict[int, bytes] = field(default_factory=dict)


def decode_teletext(stream: CaptionStream, duration: float, language: str | None) -> CaptionTrack:
    """Decode the subtitle page in `language` if there is one, otherwise the first non-empty page."""
    declared_pages = _parse_descriptor(stream.header)
    stream_dropped: Counter[str] = Counter()
    pages = _read_pages(stream, declared_pages, stream_dropped)
    requested_code = normalise_language(language)
    default_language = None if declared_pages else normalise_language(stream.language)
    undeclared_pages = {
        page_number: default_language for page_number in sorted(pages) if page_number not in declared_pages
    }
    languages = declared_pages | undeclared_pages
    for page_number in sorted(languages, key=lambda key: requested_code is None or languages[key] != requested_code):
        dropped = stream_dropped.copy()
        screens = _build_screens(pages[page_number], languages[page_number], dropped)
        if screens:
            return build_clipped_track(screens, duration, languages[page_number], dropped)
    return CaptionTrack([], next(iter(languages.values()), default_language), stream_dropped)


def _parse_descriptor(descriptor: bytes) -> dict[int, str | None]:
    """Return the language of each subtitle page by page number. Magazine 8 is encoded as 0, so page 888 is 0x088."""
    entries = (descriptor[offset : offset + 5] for offset in range(0, len(descriptor) - 4, 5))
    return {
        (entry[3] & 7) << 8 | entry[4]: normalise_language(entry[:3].decode("latin-1"))
        for entry in entries
        if entry[3] >> 3 in _SUBTITLE_TYPES
    }


def _iter_lines(stream: CaptionStream, dropped: Counter[str]) -> Iterator[tuple[float, int, int, bytes]]:
    """Yield the time, magazine, row and 40-byte payload of each teletext line."""
    for packet in stream.packets:
        data, offset = packet.data, 1
        while offset + 2 <= len(data):
            unit_id, size = data[offset], data[offset + 1]
            if unit_id in (2, 3) and size == COLUMN_COUNT + 4:
                line = data[offset + 4 : offset + 2 + size].translate(_REVERSED_BITS)
                address = line[:2].translate(_NIBBLES)
                if len(line) < COLUMN_COUNT + 2 or _INVALID in address:
                    dropped["damaged_caption"] += 1
                else:
                    yield packet.time, address[0] & 7, address[1] << 1 | address[0] >> 3, line[2:]
            offset += 2 + size


def _read_pages(
    stream: CaptionStream, declared_pages: dict[int, str | None], dropped: Counter[str]
) -> defaultdict[int, list[_Page]]:
    pages: defaultdict[int, list[_Page]] = defaultdict(list)
    active_pages: dict[int, _Page] = {}  # by magazine, because magazines may be interleaved
    regions: dict[int, int | None] = {}
    for time, magazine, row, line in _iter_lines(stream, dropped):
        if row == 0:
            active_pages.pop(magazine, None)
            header = line[:8].translate(_NIBBLES)
            if _INVALID in header:
                dropped["damaged_caption"] += 1
                continue
            page_number = magazine << 8 | header[1] << 4 | header[0]
            if page_number in declared_pages or (header[5] & 8 and page_number & 0xFF != 0xFF):
                national_option = _REVERSED_BITS[header[7] >> 1] >> 5
                active_pages[magazine] = _Page(
                    time, bool(header[3] & 8), header[5] >= 4, national_option, regions.get(magazine)
                )
                pages[page_number].append(active_pages[magazine])
        elif row == _MAGAZINE_SETTINGS_ROW:
            regions[magazine] = _parse_region(line, regions.get(magazine))
        elif page := active_pages.get(magazine):
            if row <= ROW_COUNT:
                page.rows[row] = line
            elif row == _ENHANCEMENT_ROW:
                page.enhancements[_NIBBLES[line[0]]] = line
            elif row == _PAGE_SETTINGS_ROW:
                page.region = _parse_region(line, page.region)
    return pages


def _decode_triplet(data: bytes) -> int | None:
    """Decode Hamming 24/18. Return the 18 data bits, correcting a single-bit error, or None if uncorrectable."""
    bits = int.from_bytes(data, "little")
    syndrome = functools.reduce(operator.xor, (position for position in range(1, 24) if bits >> position - 1 & 1), 0x1F)
    if syndrome:
        if bits.bit_count() & 1 or syndrome > 23:
            return None
        bits ^= 1 << syndrome - 1
    return bits >> 2 & 1 | bits >> 3 & 0xE | bits >> 4 & 0x7F0 | bits >> 5 & 0x3F800


def _parse_region(line: bytes, default: int | None) -> int | None:
    triplet = _decode_triplet(line[1:4])
    is_text_page = triplet is not None and _NIBBLES[line[0]] in (0, 4) and triplet & 0x0F == 0
    return triplet >> 10 & 0x0F if triplet is not None and is_text_page else default


def _iter_character_overrides(page: _Page) -> Iterator[tuple[GridPosition, str]]:
    """Yield the enhancement data's overrides: accented letters and symbols that the national subset lacks."""
    row = 0
    for _, line in sorted(page.enhancements.items()):
        triplets = (_decode_triplet(line[offset : offset + 3]) for offset in range(1, COLUMN_COUNT, 3))
        for triplet in filter(None, triplets):
            address, mode, code = triplet & 0x3F, triplet >> 6 & 0x1F, triplet >> 11
            if address >= COLUMN_COUNT:
                if mode == 0x1F:
                    return
                row = address - COLUMN_COUNT if mode in (1, 4) else row
            elif code >= 0x20 and mode == 0x0F:
                yield (row, address), charsets.SUPPLEMENTARY[code]
            elif code >= 0x20 and mode >= 0x10:
                yield (row, address), charsets.compose_accented_character(code, mode - 0x10)


def _render_page(page: _Page, language: str | None) -> tuple[CaptionRow, ...]:
    character_set = charsets.get_character_set(page.national_option, page.region, language)
    overrides = dict(_iter_character_overrides(page))
    cells: dict[GridPosition, TextRun] = {}
    occluded_row = None  # the row below double-height text
    for row, line in sorted(page.rows.items()):
        if row == occluded_row:
            continue
        colour, is_mosaic, is_visible = WHITE, False, not page.is_boxed
        for column, byte in enumerate(line):
            code = byte & 0x7F
            if not byte.bit_count() & 1:
                character = UNKNOWN_GLYPH
            elif code >= 0x20:
                character = " " if is_mosaic and code & 0x20 else character_set[code]
            else:
                character = " "
                if code & 0x0F < len(_COLOURS):
                    colour, is_mosaic = _COLOURS[code & 7], code >= 0x10
                elif code in (_START_BOX, _END_BOX) and page.is_boxed:
                    is_visible = code == _START_BOX
                elif code == _DOUBLE_HEIGHT:
                    occluded_row = row + 1
            if is_visible:
                cells[row, column] = TextRun(overrides.get((row, column), character), colour)
    return convert_grid_to_rows(cells, ROW_COUNT, COLUMN_COUNT)


def _build_screens(transmissions: list[_Page], language: str | None, dropped: Counter[str]) -> list[Screen]:
    """Emit each row once, although pages are retransmitted and live subtitles append words and scroll."""
    screens: list[Screen] = []
    previous_rows: tuple[CaptionRow, ...] = ()
    previous_page = None
    for page in transmissions:
        if previous_page and not page.has_erase_flag:
            page.rows = previous_page.rows | page.rows
            page.enhancements = page.enhancements or previous_page.enhancements
        rows, previous_page = _render_page(page, language), page
        overlap = _count_overlapping_rows(previous_rows, rows)
        if overlap:
            screens[-1] = replace(screens[-1], rows=(*screens[-1].rows[:-1], rows[overlap - 1]))
        if previous_rows and (not rows or rows[overlap:]):
            screens[-1] = replace(screens[-1], end=page.time)
        if rows[overlap:]:
            screens.append(Screen(page.time, math.inf, rows[overlap:]))
        previous_rows = rows
    if unknown_count := sum(screen.text.count(UNKNOWN_GLYPH) for screen in screens):
        dropped["unknown_glyph"] += unknown_count
    return screens


def _count_overlapping_rows(previous_rows: tuple[CaptionRow, ...], rows: tuple[CaptionRow, ...]) -> int:
    """Count the leading `rows` that repeat the trailing `previous_rows`. The last one may have appended words."""
    previous_texts, texts = [row.text for row in previous_rows], [row.text for row in rows]
    for count in range(min(len(previous_texts), len(texts)), 0, -1):
        is_same_speaker = previous_rows[-1].runs[0].colour == rows[count - 1].runs[0].colour
        has_prefix = (texts[count - 1] + " ").startswith(previous_texts[-1] + " ")
        if is_same_speaker and has_prefix and previous_texts[-count:-1] == texts[: count - 1]:
            return count
    return 0
