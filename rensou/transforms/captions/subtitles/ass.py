"""Parses ASS and SSA subtitles, from a file or from the packets of a container track.

pysubs2 provides the field lists and the time and colour conversions. Its file reader ignores `Format:` lines and aborts
at the first invalid line, and its tag parser does not support colours or positions, so both are implemented here.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

from pysubs2.formats.substation import EVENT_FIELDS, STYLE_FIELDS, rgba_to_color
from pysubs2.time import timestamp_to_ms

from rensou.schemas.captions import WHITE, CaptionRow, CaptionTrack, Screen
from rensou.transforms.captions.colours import normalise_rgb_colour
from rensou.transforms.captions.subtitles.bilingual import OTHER_LANGUAGE, select_language_styles
from rensou.transforms.captions.subtitles.cues import (
    MAX_CUE_CHARACTERS,
    MAX_CUE_MARKUP,
    RowBuilder,
    TimedText,
    check_cue_count,
    check_cue_length,
)

_PACKET_FIELDS = ["readorder", "layer", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]
_DEFAULT_RESOLUTION = {"playresx": 384.0, "playresy": 288.0}
_MAX_RUBY_SCALE = 60  # percent

_LINE = re.compile(r"^[ \t]*(format|style|dialogue|playres[xy])[ \t]*:(.*)$", re.IGNORECASE | re.MULTILINE)
_TIME = re.compile(r"(-?)(\d{1,3}):(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,3})\d*)?")
_OVERRIDES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_TAG = re.compile(r"\\(1?c(?![a-z])|fsc[xy]|pos|move|an|p(?![a-z])|[kK][fo]?|r|t(?=\())(\([^()]*\)?|[^\\]*)")
_NUMBER = re.compile(r"-?\d{1,9}(?:\.\d+)?")
_ESCAPES = {"\\N": "\n", "\\n": "\n", "\\h": " ", "\\{": "{", "\\}": "}"}
_ESCAPE = re.compile(r"\\[Nnh{}]")
# Conventional names of non-speech styles, by drop reason.
_NON_SPEECH_STYLES = {
    "ruby": re.compile(r"rub[iy]|furigana|ルビ", re.IGNORECASE),
    "lyrics": re.compile(
        r"(?<![a-z])(?:op|ed|songs?|lyrics?|karaoke|romaji|bgm)(?![a-z])|歌詞"
        r"|^(?:op|ed)(?:jp|cn|en|[jcn]$)|^in(?:sert)?[-_ ]?(?:jp|cn|ch[st]?)\d*$",
        re.IGNORECASE,
    ),
    "sign": re.compile(
        r"(?<![a-z])(?:signs?|typeset|staff|credits?)(?![a-z])|^(?:scr|screen|title|disclaimer)\d*$", re.IGNORECASE
    ),
}

_Fields = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class _Style:
    colour: str = WHITE
    font_size: float = 20
    scale_x: float = 100  # percent
    scale_y: float = 100
    alignment: int = 2  # numeric keypad layout
    is_drawing: bool = False


@dataclass(slots=True)
class _Script:
    styles: dict[str, _Style] = field(default_factory=dict)
    resolution: dict[str, float] = field(default_factory=_DEFAULT_RESOLUTION.copy)
    events: list[_Fields] = field(default_factory=list)


def read_ass(text: str, language: str | None) -> CaptionTrack:
    script = _parse_script(text)
    events = ((_parse_time(event, "start"), _parse_time(event, "end"), event) for event in script.events)
    return _build_track(script, events, language)


def decode_ass_packets(header: str, packets: Iterable[TimedText], language: str | None) -> CaptionTrack:
    events = ((start, end, _split_fields(_PACKET_FIELDS, line)) for start, end, line in packets)
    return _build_track(_parse_script(header), events, language)


def _parse_script(text: str) -> _Script:
    script = _Script()
    lines = _LINE.findall(text)
    check_cue_count(len(lines))
    style_fields, event_fields = ["name", *STYLE_FIELDS["ass"]], EVENT_FIELDS["ass"]
    for key, value in ((key.lower(), value.strip()) for key, value in lines):
        if key == "format":
            names = [name.strip().lower().replace("colour", "color") for name in value.split(",")]
            style_fields, event_fields = (style_fields, names) if "text" in names else (names, event_fields)
        elif key == "style":
            fields = _split_fields(style_fields, value)
            script.styles[_normalise_style_name(fields.get("name", ""))] = _parse_style(fields)
        elif key == "dialogue":
            script.events.append(_split_fields(event_fields, value))
        else:
            script.resolution[key] = max(_parse_number(value, 0), 0) or _DEFAULT_RESOLUTION[key]
    return script


def _split_fields(names: list[str], line: str) -> _Fields:
    return dict(zip(names, (value.strip() for value in line.split(",", len(names) - 1)), strict=False))


def _normalise_style_name(name: str) -> str:
    return name.strip().lstrip("*").lower()


def _parse_style(fields: _Fields) -> _Style:
    alignment = int(_parse_number(fields.get("alignment", ""), 2))
    if "alphalevel" in fields:  # SSA alignments start at 5 for the top row and at 9 for the middle row
        alignment += 2 if 5 <= alignment <= 7 else -5 if alignment >= 9 else 0
    return _Style(
        colour=_parse_colour(fields.get("primarycolor", ""), WHITE),
        font_size=_parse_number(fields.get("fontsize", ""), 20),
        scale_x=_parse_number(fields.get("scalex", ""), 100),
        scale_y=_parse_number(fields.get("scaley", ""), 100),
        alignment=alignment,
    )


def _parse_number(text: str, default: float) -> float:
    match = _NUMBER.match(text.strip())
    return float(match[0]) if match else default


def _parse_colour(text: str, default: str) -> str:
    try:
        colour = rgba_to_color(text.strip().rstrip("&"))
    except (ValueError, IndexError):
        return default
    return normalise_rgb_colour(colour.r, colour.g, colour.b)


def _parse_time(event: _Fields, field_name: str) -> float | None:
    match = _TIME.fullmatch(event.get(field_name, ""))
    if match is None:
        return None
    return 0.0 if match[1] else timestamp_to_ms(match.groups("0")[1:]) / 1000


def _build_track(
    script: _Script, events: Iterable[tuple[float | None, float | None, _Fields]], language: str | None
) -> CaptionTrack:
    screens: list[Screen] = []
    styles: list[str] = []
    layers: list[str] = []
    dropped: Counter[str] = Counter()
    for start, end, event in events:
        if start is None or end is None or "text" not in event:
            dropped["unreadable_cue"] += 1
            continue
        rows, drop_reason = _parse_event(event, script)
        if drop_reason is None:
            screens.append(Screen(start, end, rows))
            styles.append(event.get("style", ""))
            layers.append(event.get("layer", ""))
        elif drop_reason != "ruby":
            dropped[drop_reason] += 1
    selection = select_language_styles(screens, styles, language)
    kept_screens = []
    layer_by_cue: dict[tuple[float, float, str], str] = {}
    for screen, style, layer in zip(screens, styles, layers, strict=True):
        if style not in selection.styles:
            dropped[OTHER_LANGUAGE] += 1
        elif screen.rows and layer_by_cue.setdefault((screen.start, screen.end, screen.text), layer) != layer:
            dropped["repeated_cue"] += 1  # outline and shadow effects duplicate the same text on several layers
        else:
            kept_screens.append(screen)
    return CaptionTrack(_merge_positioned_rows(kept_screens), selection.language, dropped)


def _parse_event(event: _Fields, script: _Script) -> tuple[tuple[CaptionRow, ...], str | None]:
    """Return the rows of `event`, and a drop reason if they are not speech."""
    check_cue_length(len(event["text"]), MAX_CUE_MARKUP)
    style_name = _normalise_style_name(event.get("style", ""))
    drop_reason = next((reason for reason, pattern in _NON_SPEECH_STYLES.items() if pattern.search(style_name)), None)
    base_style = style = script.styles.get(style_name) or script.styles.get("default", _Style())
    builder, position, skip_reason, width = RowBuilder(), None, None, 0.0
    for index, segment in enumerate(_OVERRIDES.split(event["text"])):
        if index % 2:
            for tag, value in _TAG.findall(segment):
                style = _apply_override_tag(tag, value, style, base_style, script)
                if tag in ("pos", "move") and position is None and len(coordinates := _NUMBER.findall(value)) >= 2:
                    position = float(coordinates[0]), float(coordinates[1])
                elif tag[0] in "kK":
                    drop_reason = drop_reason or "lyrics"
        elif segment and (style.is_drawing or max(style.scale_x, style.scale_y) <= _MAX_RUBY_SCALE):
            skip_reason = "drawing" if style.is_drawing else "ruby"
        elif segment:
            text = _ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], segment)
            builder.add_text(text, style.colour, event.get("name") or None)
            width += _measure_em_width(text) * style.font_size * style.scale_x / 100
    rows = builder.build_rows()
    if position is not None and len(rows) == 1:
        rows = (_position_row(rows[0], position, width, style, script),)
    return rows, drop_reason or (None if rows else skip_reason)


def _apply_override_tag(tag: str, value: str, style: _Style, base_style: _Style, script: _Script) -> _Style:
    if tag in ("c", "1c"):
        return replace(style, colour=_parse_colour("&H" + value.strip().lstrip("&Hh"), base_style.colour))
    if tag == "fscx":
        return replace(style, scale_x=_parse_number(value, base_style.scale_x))
    if tag == "fscy":
        return replace(style, scale_y=_parse_number(value, base_style.scale_y))
    if tag == "an":
        return replace(style, alignment=int(_parse_number(value, base_style.alignment)))
    if tag == "p":
        return replace(style, is_drawing=_parse_number(value, 0) > 0)
    if tag == "r":
        return replace(script.styles.get(_normalise_style_name(value), base_style), alignment=style.alignment)
    return style


def _measure_em_width(text: str) -> float:
    return sum(
        1 if unicodedata.east_asian_width(character) in "WFA" else 0.5 for character in text if character != "\n"
    )


def _position_row(
    row: CaptionRow, anchor: tuple[float, float], width: float, style: _Style, script: _Script
) -> CaptionRow:
    vertical_alignment, horizontal_alignment = divmod((style.alignment - 1) % 9, 3)
    left = anchor[0] - width * horizontal_alignment / 2
    bottom = anchor[1] + style.font_size * vertical_alignment / 2
    frame_width, frame_height = script.resolution["playresx"], script.resolution["playresy"]
    return replace(row, left=left / frame_width, right=(left + width) / frame_width, bottom=bottom / frame_height)


def _merge_positioned_rows(screens: list[Screen]) -> list[Screen]:
    """Merge positioned events with equal times. Broadcast caption converters write one such event per row."""
    merged: list[Screen] = []
    sorted_screens = sorted(screens, key=lambda screen: (screen.start, screen.end))
    groups = groupby(sorted_screens, lambda screen: (screen.start, screen.end, _is_positioned(screen)))
    for (start, end, is_positioned), group in groups:
        if is_positioned:
            rows = sorted((screen.rows[0] for screen in group), key=lambda row: (round(row.bottom or 0, 2), row.left))
            check_cue_length(sum(len(row.text) for row in rows), MAX_CUE_CHARACTERS)
            merged.append(Screen(start, end, tuple(rows)))
        else:
            merged.extend(group)
    return merged


def _is_positioned(screen: Screen) -> bool:
    return len(screen.rows) == 1 and screen.rows[0].left is not None
