"""Decodes subtitle files, and the text tracks of MP4 and MKV containers, into screens."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rensou.schemas.captions import CaptionStream, CaptionTrack, Screen
from rensou.schemas.errors import InputError, NoCaptionsError
from rensou.schemas.settings import DatasetSettings
from rensou.storage.io.text import detect_encoding
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.captions.rolling import remove_repeated_rows
from rensou.transforms.captions.subtitles.ass import decode_ass_packets, read_ass
from rensou.transforms.captions.subtitles.b24 import B24_VOICE, restore_arib_stream
from rensou.transforms.captions.subtitles.bilingual import select_language_rows
from rensou.transforms.captions.subtitles.cue_markup import parse_class_colours, parse_cue_text
from rensou.transforms.captions.subtitles.cues import (
    DEFAULT_CUE_SECONDS,
    MAX_FILE_BYTES,
    TimedText,
    check_cue_count,
    remove_segment_copies,
    shift_screens,
)
from rensou.transforms.captions.subtitles.webvtt_reader import (
    SUBRIP_TIMINGS,
    read_subrip,
    read_webvtt,
    read_webvtt_cues,
)

_LINE_END = re.compile(r"\r{1,2}\n|\r")
# Byte order marks in concatenated files, NUL padding, the DOS end-of-file marker, and ANSI colour codes.
_IGNORED_SEQUENCES = re.compile(r"[\ufeff\x00\x1a]+|\x1b\[[\d;]{0,20}m")
_ASS_SIGNATURE = re.compile(
    r"^[ \t]*(?:\[(?:Script Info|V4\+? Styles|Events)\]|Dialogue:.*,\d+:\d\d:\d\d)", re.I | re.MULTILINE
)
_TTML_SIGNATURE = re.compile(r"<(?:\w+:)?tt[\s>]")
_DEFAULT_SETTINGS = DatasetSettings()


def read_subtitles(data: bytes, settings: DatasetSettings = _DEFAULT_SETTINGS) -> CaptionTrack:
    """Parse `data` as WebVTT, SubRip, ASS, SSA or TTML. The format and encoding are detected from the content.

    `settings.language` selects one language of a bilingual file, and `settings.drcs` maps the glyphs of ARIB captions.
    """
    text = _read_text(data)
    if (stream := _find_arib_stream(text)) is not None:
        return _decode_arib_stream(stream, settings)
    if text.startswith("WEBVTT"):
        track = read_webvtt(text)
    elif text.startswith("<") and _TTML_SIGNATURE.search(text):
        track = _read_ttml(text)
    elif _ASS_SIGNATURE.search(text):
        track = read_ass(text, settings.language)
    elif SUBRIP_TIMINGS.search(text):
        track = read_subrip(text)
    else:
        raise InputError("The file is not WebVTT, SRT, ASS or TTML subtitles; convert it to one of those.")
    return _finalise_track(track, settings.language)


def read_arib_stream(data: bytes) -> CaptionStream | None:
    """Return the undecoded ARIB captions in the subtitle file `data`, or None unless b24tovtt wrote it."""
    return _find_arib_stream(_read_text(data))


def decode_text_track(stream: CaptionStream, settings: DatasetSettings = _DEFAULT_SETTINGS) -> CaptionTrack:
    check_cue_count(len(stream.packets))
    header, cues = _normalise_lines(stream.header.decode(errors="replace")), list(_iter_timed_texts(stream))
    if stream.format == "ass":
        track = decode_ass_packets(header, cues, settings.language)
    elif stream.format == "ttml":
        track = _decode_ttml_samples(cues)
    elif cues and B24_VOICE.match(cues[0].text):
        return _decode_arib_stream(restore_arib_stream(cues), settings)
    else:
        class_colours = parse_class_colours([header])
        track = CaptionTrack([Screen(start, end, parse_cue_text(text, class_colours)) for start, end, text in cues])
    track.language = track.language or normalise_language(stream.language)
    return _finalise_track(track, settings.language)


def _read_text(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"The file is larger than the {MAX_FILE_BYTES >> 20} MiB limit for subtitles; split it.")
    text = _normalise_lines(_decode_file(data)).lstrip()
    if not text:
        raise NoCaptionsError("The subtitle file is empty; fetch or export it again.")
    return text


def _find_arib_stream(text: str) -> CaptionStream | None:
    return restore_arib_stream(read_webvtt_cues(text)) if text.startswith("WEBVTT") and B24_VOICE.search(text) else None


def _decode_arib_stream(stream: CaptionStream, settings: DatasetSettings) -> CaptionTrack:
    from rensou.transforms.captions.arib import decode_arib  # deferred: other subtitles need no ARIB tables

    track = decode_arib(stream, math.inf, settings.language, settings.drcs)
    if not track.screens and track.dropped["damaged_caption"]:
        raise InputError("The ARIB captions in the WebVTT cues are corrupt; convert the recording again.")
    _check_has_screens(track.screens)
    return track


def _read_ttml(text: str) -> CaptionTrack:
    from rensou.transforms.captions.subtitles.ttml import read_ttml  # deferred: other subtitles need no XML parser

    return read_ttml(text)


def _decode_ttml_samples(samples: Iterable[TimedText]) -> CaptionTrack:
    track, segments = CaptionTrack([]), []
    for sample in (sample for sample in samples if sample.text.strip()):
        part = _read_ttml(sample.text)
        track.dropped.update(part.dropped)
        segments.append(shift_screens(part.screens, sample.start))
    return replace(track, screens=list(remove_segment_copies(segments)))


def _decode_file(data: bytes) -> str:
    try:
        return data.decode(detect_encoding(data) or "utf-8")
    except UnicodeError:
        raise InputError(
            "The file is truncated, corrupt or not text in a known encoding; "
            "if it contains subtitles, save it as UTF-8."
        ) from None


def _normalise_lines(text: str) -> str:
    return _LINE_END.sub("\n", _IGNORED_SEQUENCES.sub("", text))


def _iter_timed_texts(stream: CaptionStream) -> Iterator[TimedText]:
    next_times = [*(packet.time for packet in stream.packets[1:]), float("inf")]
    for packet, next_time in zip(stream.packets, next_times, strict=False):
        end = packet.end
        if end is None or end <= packet.time:
            end = min(next_time if next_time > packet.time else float("inf"), packet.time + DEFAULT_CUE_SECONDS)
        yield TimedText(packet.time, end, _normalise_lines(packet.data.decode(errors="replace")))


def _finalise_track(track: CaptionTrack, language: str | None) -> CaptionTrack:
    valid_screens = []
    for screen in track.screens:
        if not screen.rows:
            track.dropped["empty_cue"] += 1
        elif screen.end <= screen.start:
            track.dropped["cue_without_duration"] += 1
        else:
            valid_screens.append(screen)
    invalid_count = track.dropped["unreadable_cue"] + track.dropped["cue_without_duration"]
    if not valid_screens and invalid_count:
        raise InputError("No subtitle cue has valid timings; each cue requires a start time and a later end time.")
    _check_has_screens(valid_screens)
    track = select_language_rows(
        replace(track, screens=sorted(valid_screens, key=lambda screen: screen.start)), language
    )
    return replace(track, screens=remove_repeated_rows(track.screens))


def _check_has_screens(screens: list[Screen]) -> None:
    if not screens:
        raise NoCaptionsError("The subtitle track is empty; choose another, or supply a subtitle file with text.")
