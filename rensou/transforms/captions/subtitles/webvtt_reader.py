"""Reads WebVTT and SubRip files, using webvtt-py to parse their blocks."""

import html
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import webvtt

from rensou.schemas.captions import CaptionRow, CaptionTrack, Screen
from rensou.schemas.errors import InputError
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.captions.subtitles.cue_markup import parse_class_colours, parse_cue_text
from rensou.transforms.captions.subtitles.cues import (
    MAX_CUE_MARKUP,
    MAX_LINES,
    TimedText,
    check_cue_count,
    check_cue_length,
    remove_segment_copies,
    shift_screens,
)
from rensou.transforms.captions.subtitles.webvtt_writer import POSITIONS_NOTE

# Lenient, for hand-edited and generated files: hours and the fraction are optional, and the arrow may be shortened.
_TIME = r"(-?)(?:(\d{1,4}):)?(\d{1,2}):(\d{1,3})(?:[,.:](\d{1,9}))?"
SUBRIP_TIMINGS = re.compile(rf"^[ \t]*{_TIME}[ \t]*(?:-{{1,3}}|[–—]) ?>[ \t]*{_TIME}(?![\d:]).*$", re.MULTILINE)
_CUE_NUMBER_WITHOUT_TIMINGS = re.compile(r"(?<=\n\n)[ \t]*\d+[ \t]*(?:\n(?!\n?\d+:.*-->)|\Z)")
_INVALID_TIMINGS = "0\n0: -->\n"
_TAG_LIKE_NARRATION = re.compile(r"<(?=[ibuIBU] +\w)")  # <I was young then>
_ARROW = re.compile(r"[-–—] ?>")
_COMMA_TIMINGS = re.compile(r"^([\d:]+),(\d+ *--> *[\d:]+),", re.MULTILINE)
_POSITION = re.compile(r"(-?\d\.\d+),(-?\d\.\d+|),(-?\d\.\d+)")
# The start of a segment in concatenated HLS segments. The previous one may lack its final newline.
_SEGMENT_START = re.compile(r"(?=^WEBVTT(?:[ \t].*)?\n(?!.*-->)|WEBVTT\nX-TIMESTAMP-MAP)", re.MULTILINE)
_TIMESTAMP_MAP = re.compile(r"^X-TIMESTAMP-MAP=(.{0,100})", re.MULTILINE)
_MAP_TICKS = re.compile(r"MPEGTS: ?(\d{1,19})")
_MAP_LOCAL_TIME = re.compile(r"LOCAL: ?(?:(\d{1,6}):)?(\d\d?):(\d\d?(?:\.\d+)?)")
_MAX_SEGMENT_LEAD = 3600.0  # seconds by which a cue may precede the first segment; more means that the clock wrapped
_TICKS_PER_SECOND = 90_000
MPEG_CLOCK_PERIOD = (1 << 33) / _TICKS_PER_SECOND  # seconds


def read_webvtt(text: str) -> CaptionTrack:
    """Parse a WebVTT file, or concatenated HLS segments. Time 0 is that of the first `X-TIMESTAMP-MAP`, if any."""
    _check_size_limits(text, text.count("-->") + text.count("WEBVTT") - 1)
    track = CaptionTrack([])
    segments, class_colours, offset = [], dict[str, str](), 0.0
    for segment in filter(None, _SEGMENT_START.split(text)):
        document = _parse_webvtt(segment)
        class_colours.update(_parse_document_colours(document))
        part = _build_track(document, [caption.raw_text for caption in document.captions], class_colours)
        track.dropped.update(part.dropped)
        track.language = track.language or _get_language(document)
        if (timestamp_map := _parse_timestamp_map(segment)) is not None:
            offset = _compute_segment_offset(track, part.screens, *timestamp_map)
        segments.append(shift_screens(part.screens, offset))
    track.screens = list(remove_segment_copies(segments)) if len(segments) > 1 else segments[0]
    return track


def read_webvtt_cues(text: str) -> list[TimedText]:
    _check_size_limits(text, text.count("-->"))
    return [
        TimedText(caption.start_in_milliseconds / 1000, caption.end_in_milliseconds / 1000, caption.raw_text)
        for caption in _parse_webvtt(text).captions
    ]


def _parse_webvtt(text: str) -> webvtt.WebVTT:
    try:
        return webvtt.from_string(_COMMA_TIMINGS.sub(r"\1.\2.", text))
    except webvtt.errors.MalformedFileError:
        raise InputError("The WebVTT header is invalid; the first line must be WEBVTT.") from None


def _get_language(document: webvtt.WebVTT) -> str | None:
    fields = (line.partition(":") for line in document.metadata)
    return next((normalise_language(value) for key, _, value in fields if key.lower() == "language"), None)


def _parse_timestamp_map(segment: str) -> tuple[float, float] | None:
    """Return the MPEG clock's value and the cue time that are simultaneous, in seconds (RFC 8216, 3.5)."""
    header = _TIMESTAMP_MAP.search(segment.partition("-->")[0])
    if not header or not (ticks := _MAP_TICKS.search(header[1])) or not (local := _MAP_LOCAL_TIME.search(header[1])):
        return None
    return int(ticks[1]) / _TICKS_PER_SECOND, int(local[1] or 0) * 3600 + int(local[2]) * 60 + float(local[3])


def _compute_segment_offset(
    track: CaptionTrack, screens: Sequence[Screen], clock_time: float, local_time: float
) -> float:
    """Return the seconds to add to a segment's cue times. The first segment sets `track.clock_start`."""
    first_start = min((screen.start for screen in screens), default=local_time)
    if track.clock_start is None:
        # If a cue precedes the mapped time, that is only a reference point, and not the start of the stream.
        track.clock_start = clock_time - (local_time if first_start < local_time else 0)
    offset = clock_time - local_time - track.clock_start
    return offset - MPEG_CLOCK_PERIOD * ((first_start + offset + _MAX_SEGMENT_LEAD) // MPEG_CLOCK_PERIOD)


def read_subrip(text: str) -> CaptionTrack:
    """Parse SubRip `text`. The format has no standard, so timings are first normalised to the form webvtt-py reads."""
    _check_size_limits(text, len(_ARROW.findall(text)))
    first_timings = SUBRIP_TIMINGS.search(text)
    body = SUBRIP_TIMINGS.sub(_normalise_timings, "1\n" + text[first_timings.start() if first_timings else 0 :])
    # Without a placeholder, a cue with no timings would be appended to the text of the previous cue.
    body = _CUE_NUMBER_WITHOUT_TIMINGS.sub(_INVALID_TIMINGS, re.sub(r"(?m)^[ \t\u3000]+$", "", body))
    document = webvtt.from_string(_TAG_LIKE_NARRATION.sub("&lt;", body), format="srt")
    # webvtt-py escapes the tags and entities that SubRip does not define, but real files use them.
    texts = [html.unescape(caption.raw_text) for caption in document.captions]
    return _build_track(document, texts, _parse_document_colours(document))


def _check_size_limits(text: str, cue_count: int) -> None:
    """Reject oversized `text` before parsing, which would be slow and end in the same rejection."""
    check_cue_count(cue_count)
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The subtitles have more than the limit of {MAX_LINES:,} lines; split them by programme.")
    check_cue_length(max(map(len, _ARROW.split(text))), MAX_CUE_MARKUP)


def _normalise_timings(match: re.Match[str]) -> str:
    return f"{_format_timestamp(*match.groups('')[:5])} --> {_format_timestamp(*match.groups('')[5:])}"


def _format_timestamp(sign: str, hours: str, minutes: str, seconds: str, fraction: str) -> str:
    return "0:0:0,0" if sign else f"{hours or 0}:{minutes}:{int(seconds)},{fraction[:3]:0<3}"


def _parse_document_colours(document: webvtt.WebVTT) -> dict[str, str]:
    return parse_class_colours([*(style.text for style in document.styles), *document.metadata])


def _build_track(document: webvtt.WebVTT, texts: Sequence[str], class_colours: Mapping[str, str]) -> CaptionTrack:
    if document.captions:  # webvtt-py assigns a comment before the first cue to the header
        document.captions[0].comments.extend(document.header_comments)
    screens = [
        Screen(
            caption.start_in_milliseconds / 1000,
            caption.end_in_milliseconds / 1000,
            _restore_positions(parse_cue_text(text, class_colours), caption.comments),
        )
        for caption, text in zip(document.captions, texts, strict=True)
    ]
    drop_reasons = (
        "empty_cue" if "without text" in issue.message else "unreadable_cue" for issue in document.parse_issues
    )
    return CaptionTrack(screens, dropped=Counter(drop_reasons))


def _restore_positions(rows: tuple[CaptionRow, ...], comments: Sequence[str]) -> tuple[CaptionRow, ...]:
    """Apply the row positions that `format_webvtt` wrote to `comments`. Cue settings cannot position single rows."""
    note = next((comment for comment in comments if comment.startswith(POSITIONS_NOTE)), "")
    positions = _POSITION.findall(note)
    if len(positions) != len(rows):
        return rows
    return tuple(
        replace(row, left=float(left), right=float(right) if right else None, bottom=float(bottom))
        for row, (left, right, bottom) in zip(rows, positions, strict=True)
    )
