"""Reads TTML 1 and 2, which includes IMSC, EBU-TT and DFXP.

pysubs2's reader has no frame or tick times, colours or ruby, and ttconv's has no speakers.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, ParseError, fromstring

from rensou.schemas.captions import WHITE, CaptionTrack, Screen
from rensou.schemas.errors import InputError
from rensou.transforms.captions.colours import normalise_css_colour
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.captions.subtitles.cues import (
    DEFAULT_CUE_SECONDS,
    MAX_CUE_MARKUP,
    RowBuilder,
    check_cue_count,
    check_cue_length,
    remove_segment_copies,
)
from rensou.transforms.text import has_unspaced_script

_DOCUMENT_END = re.compile(r"</(?:\w+:)?tt\s*>")
_PARAGRAPH_START = re.compile(r"<(?:\w+:)?p[\s>]")
_CLOCK_TIME = re.compile(r"(\d{1,4}):(\d\d?):(\d\d?(?:[.,]\d{1,9})?)(?:[:;](\d{1,3})(?:\.\d+)?)?")
_OFFSET_TIME = re.compile(r"(\d{1,19}(?:\.\d{1,19})?)(h|ms|m|s|f|t|)")
_POSITIVE_INTEGER = re.compile(r"0*[1-9]\d{0,11}")
_INDENTATION = re.compile(r"(?<![ \t\n])[ \t]*\n[ \t\n]*")
_RUBY_ANNOTATIONS = ("text", "textContainer", "delimiter")
_MAX_DEPTH = 64  # of elements, and of style references

_Attributes = dict[str, str]  # by local name: DFXP has the same names in other namespaces


@dataclass(frozen=True, slots=True)
class _Context:
    """The properties that an element inherits or specifies."""

    start: float = 0.0
    end: float = math.inf
    is_timed: bool = False
    colour: str = WHITE
    voice: str | None = None
    preserves_space: bool = False
    depth: int = 0


def read_ttml(text: str) -> CaptionTrack:
    """Parse `text`, which is one TTML document or the concatenated segments of a stream."""
    check_cue_count(len(_PARAGRAPH_START.findall(text)))
    ends = [match.end() for match in _DOCUMENT_END.finditer(text)] or [len(text)]
    check_cue_count(len(ends))
    if _PARAGRAPH_START.search(text, ends[-1]):  # a truncated last segment
        ends.append(len(text))
    track = CaptionTrack([])
    segments = [_Document(text[start:end], track).read_screens() for start, end in zip([0, *ends], ends, strict=False)]
    screens = sorted(remove_segment_copies(segments), key=lambda screen: screen.start)
    next_start = math.inf
    for index in reversed(range(len(screens))):
        screen = screens[index]
        if index + 1 < len(screens) and screens[index + 1].start > screen.start:
            next_start = screens[index + 1].start
        if screen.end == math.inf:
            screens[index] = replace(screen, end=min(next_start, screen.start + DEFAULT_CUE_SECONDS))
    return replace(track, screens=screens)


def _get_name(qualified_name: str) -> str:
    return qualified_name.rpartition("}")[2]


def _get_attributes(element: Element) -> _Attributes:
    return {_get_name(name): value.strip() for name, value in element.attrib.items()}


def _parse_integers(text: str, default: tuple[int, ...]) -> tuple[int, ...]:
    fields = text.split()
    is_valid = len(fields) == len(default) and all(map(_POSITIVE_INTEGER.fullmatch, fields))
    return tuple(map(int, fields)) if is_valid else default


class _TimeParser:
    """Parses time expressions according to `parameters`, the attributes of the root element."""

    def __init__(self, parameters: _Attributes) -> None:
        (self._nominal_rate,) = _parse_integers(parameters.get("frameRate", ""), (30,))
        numerator, denominator = _parse_integers(parameters.get("frameRateMultiplier", ""), (1, 1))
        frame_rate = self._nominal_rate * numerator / denominator
        (tick_rate,) = _parse_integers(parameters.get("tickRate", ""), (0,))
        tick_seconds = 1 / (tick_rate or (frame_rate if "frameRate" in parameters else 1))
        self._units = {"h": 3600, "m": 60, "s": 1, "": 1, "ms": 0.001, "f": 1 / frame_rate, "t": tick_seconds}
        self._is_timecode = parameters.get("timeBase") == "smpte"
        self._drops_frames = parameters.get("dropMode") == "dropNTSC"

    def parse_time(self, text: str) -> float:
        """Return `text` in seconds, or raise ValueError."""
        if match := _OFFSET_TIME.fullmatch(text):
            return float(match[1]) * self._units[match[2]]
        if not (match := _CLOCK_TIME.fullmatch(text)):
            raise ValueError(f"invalid time expression {text!r}")
        minutes, frames = int(match[1]) * 60 + int(match[2]), int(match[4] or 0)
        seconds = minutes * 60 + float(match[3].replace(",", "."))
        if not self._is_timecode:
            return seconds + frames * self._units["f"]
        dropped_frames = 2 * (minutes - minutes // 10) if self._drops_frames else 0
        return (seconds * self._nominal_rate + frames - dropped_frames) * self._units["f"]


class _Document:
    """One TTML document. Its language and drop counts are stored in `track`."""

    def __init__(self, text: str, track: CaptionTrack) -> None:
        try:
            self._root = fromstring(text.lstrip())  # Expat limits entity expansion, and loads no external entity
        except ParseError as error:
            raise InputError(f"The TTML is not well-formed XML ({error}); fetch or export it again.") from None
        self._dropped = track.dropped
        parameters = _get_attributes(self._root)
        track.language = track.language or normalise_language(parameters.get("lang"))
        self._time_parser = _TimeParser(parameters)
        self._definitions = {
            identifier: element
            for element in self._root.iterfind("{*}head//*")
            if (identifier := _get_attributes(element).get("id"))
        }
        self._resolved_styles: dict[str, _Attributes] = {}

    def read_screens(self) -> list[Screen]:
        programme_start = self._root.findtext("{*}head//{*}documentStartOfProgramme", "").strip()  # EBU-TT
        context = _Context(
            start=-self._time_parser.parse_time(programme_start) if _CLOCK_TIME.fullmatch(programme_start) else 0.0,
            preserves_space=_get_attributes(self._root).get("space") == "preserve",
        )
        return list(self._read_container(self._root, context))

    def _read_container(self, container: Element, context: _Context) -> Iterator[Screen]:
        """Yield a screen for each timed paragraph in `container`, and for each timed span of an untimed paragraph."""
        is_sequence, sync_time = container.get("timeContainer") == "seq", context.start
        for element in container:
            name = _get_name(element.tag)
            if name not in ("body", "div", "p", "span"):
                continue
            try:
                child_context = self._apply_timing(element, self._apply_style(element, context), sync_time)
            except ValueError:
                self._dropped["unreadable_cue"] += 1
                continue
            if name in ("body", "div") or (not child_context.is_timed and element.find(".//*[@begin]") is not None):
                screens = list(self._read_container(element, child_context))
            elif context.is_timed or child_context.is_timed:
                screens = [self._read_screen(element, child_context)]
            else:
                self._dropped["unreadable_cue"] += 1
                continue
            yield from screens
            if is_sequence and screens:
                end = child_context.end if child_context.is_timed else max(screen.end for screen in screens)
                sync_time = end if end < math.inf else sync_time

    def _apply_timing(self, element: Element, context: _Context, sync_time: float) -> _Context:
        begin, end, duration = (element.get(name, "").strip() for name in ("begin", "end", "dur"))
        parse_time = self._time_parser.parse_time
        start_time = sync_time + (parse_time(begin) if begin else 0)
        end_time = min(
            context.end,
            sync_time + parse_time(end) if end else math.inf,
            start_time + parse_time(duration) if duration else math.inf,
        )
        return replace(context, start=start_time, end=end_time, is_timed=bool(begin or end or duration))

    def _apply_style(self, element: Element, context: _Context) -> _Context:
        if context.depth >= _MAX_DEPTH:
            raise InputError(f"The TTML has elements nested deeper than the limit of {_MAX_DEPTH}; export it again.")
        style = self._compute_style(element)
        colour = style.get("color")
        if colour is None and context.colour == WHITE and "region" in style:
            colour = self._resolve_style(style["region"]).get("color")
        return replace(
            context,
            colour=context.colour if colour is None else normalise_css_colour(colour),
            voice=self._get_agent_name(style["agent"]) if style.get("agent") else context.voice,
            preserves_space=style["space"] == "preserve" if "space" in style else context.preserves_space,
            depth=context.depth + 1,
        )

    def _compute_style(self, element: Element, depth: int = 0) -> _Attributes:
        """Merge the styles that `element` references, its nested style elements and its attributes, in that order."""
        style: _Attributes = {}
        for identifier in element.get("style", "").split():
            style |= self._resolve_style(identifier, depth)
        for child in element:
            if _get_name(child.tag) == "style":
                style |= _get_attributes(child)
        return style | _get_attributes(element)

    def _resolve_style(self, identifier: str, depth: int = 0) -> _Attributes:
        if identifier not in self._resolved_styles:
            self._resolved_styles[identifier] = {}  # terminates a cycle of references
            if identifier in self._definitions and depth < _MAX_DEPTH:
                self._resolved_styles[identifier] = self._compute_style(self._definitions[identifier], depth + 1)
        return self._resolved_styles[identifier]

    def _get_agent_name(self, identifiers: str) -> str | None:
        agent = self._definitions.get(identifiers.split()[0])
        return None if agent is None else " ".join(agent.findtext("{*}name", "").split()) or None

    def _read_screen(self, paragraph: Element, context: _Context) -> Screen:
        text = "".join(paragraph.itertext())
        check_cue_length(len(text), MAX_CUE_MARKUP)
        builder = RowBuilder()
        # A line break in the source is a space, except in Japanese and Chinese, where it only indents the markup.
        self._add_content(builder, paragraph, context, "" if has_unspaced_script(text) else " ")
        return Screen(round(max(context.start, 0), 6), round(context.end, 6), builder.build_rows())

    def _add_content(self, builder: RowBuilder, element: Element, context: _Context, separator: str) -> None:
        def add_text(text: str | None) -> None:
            if text:
                text = text if context.preserves_space else _INDENTATION.sub(separator, text)
                builder.add_text(text, context.colour, context.voice)

        add_text(element.text)
        for child in element:
            name = _get_name(child.tag)
            if name == "br":
                builder.add_text("\n", context.colour, context.voice)
            elif name == "span" and self._compute_style(child).get("ruby") not in _RUBY_ANNOTATIONS:
                self._add_content(builder, child, self._apply_style(child, context), separator)
            add_text(child.tail)
