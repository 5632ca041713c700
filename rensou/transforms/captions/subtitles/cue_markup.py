"""Parses the markup inside a WebVTT or SubRip cue.

webvtt-py's plain-text output discards colours, and parses narration such as `<春が来た>` as a tag.
This parser recognises only known tag names.
"""

import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rensou.schemas.captions import WHITE, CaptionRow
from rensou.transforms.captions.colours import NAMED_COLOURS, normalise_css_colour
from rensou.transforms.captions.subtitles.cues import MAX_CUE_MARKUP, RowBuilder, check_cue_length

_TAG = re.compile(
    r"<(?P<end>/ ?)?(?:"
    r"(?P<name>c|i|b|u|s|v|lang|ruby|rt|rp|rb|font|span|em|strong|br)(?P<classes>\.[^\s<>]*)?"
    r"(?:(?:(?<=v)|(?<=lang)|(?<=font)|(?<=span)|(?(classes)|(?!)))[ \t](?P<annotation>[^<>\n]*)| ?/?)"
    r"|\d[\d:]*\.\d+)>"
    r"|\{\\[^{}\n]*\}",
    re.IGNORECASE,
)
_COLOUR_ATTRIBUTE = re.compile(r"(?<![\w-])color\s*[=:]\s*[\"']?(rgba?\([^)]{0,40}\)|#?\w+)", re.IGNORECASE)
_CLASS_SELECTOR = re.compile(r"::cue\(\s*\w*\.([\w-]+)\s*\)")
_HEX_CLASS = re.compile(r"color-?([0-9a-fA-F]{6})")
_BUILT_IN_CLASSES = {WHITE, "black", "lime", *NAMED_COLOURS.values()}
# The semicolon is required, so that "&copy" in "cut&copy" is not decoded.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,32});")
_MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class _Span:
    name: str
    colour: str = WHITE
    voice: str | None = None
    is_ruby: bool = False


def parse_class_colours(style_sheets: Iterable[str]) -> dict[str, str]:
    """Return the colour of each class that has a `::cue(.name)` rule in `style_sheets`."""
    colours: dict[str, str] = {}
    for rule in "\n".join(style_sheets).split("}"):
        selectors, _, body = rule.partition("{")
        if colour := _COLOUR_ATTRIBUTE.search(body):
            colours |= dict.fromkeys(_CLASS_SELECTOR.findall(selectors), normalise_css_colour(colour[1]))
    return colours


def parse_cue_text(text: str, class_colours: Mapping[str, str]) -> tuple[CaptionRow, ...]:
    check_cue_length(len(text), MAX_CUE_MARKUP)
    builder, spans, offset = RowBuilder(), [_Span("")], 0
    for tag in _TAG.finditer(text):
        _add_text(builder, text[offset : tag.start()], spans[-1])
        offset = tag.end()
        name = (tag["name"] or "").lower()
        if name == "br":
            _add_text(builder, "\n", spans[-1])
        elif name and tag["end"]:
            depth = max((depth for depth, span in enumerate(spans) if span.name == name), default=len(spans))
            del spans[depth:]
        elif name:
            spans[_MAX_DEPTH:] = []
            spans.append(_open_span(name, tag, spans[-1], class_colours))
    _add_text(builder, text[offset:], spans[-1])
    return builder.build_rows()


def _add_text(builder: RowBuilder, text: str, span: _Span) -> None:
    if not span.is_ruby:
        builder.add_text(_decode_entities(text.replace("\\N", "\n").replace("\\h", " ")), span.colour, span.voice)


def _open_span(name: str, tag: re.Match[str], parent: _Span, class_colours: Mapping[str, str]) -> _Span:
    colour, annotation = parent.colour, tag["annotation"] or ""
    for class_name in (tag["classes"] or "").split("."):
        colour = class_colours.get(class_name) or _get_built_in_colour(class_name) or colour
    if name in ("font", "span") and (attribute := _COLOUR_ATTRIBUTE.search(annotation)):
        colour = normalise_css_colour(attribute[1])
    voice = (" ".join(_decode_entities(annotation).split()) or None) if name == "v" else parent.voice
    return _Span(name, colour, voice, parent.is_ruby or name in ("rt", "rp"))


def _get_built_in_colour(class_name: str) -> str | None:
    if match := _HEX_CLASS.fullmatch(class_name):
        return normalise_css_colour(match[1])
    return normalise_css_colour(class_name) if class_name in _BUILT_IN_CLASSES else None


def _decode_entities(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
