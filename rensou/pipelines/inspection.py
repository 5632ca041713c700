"""Reads the captions or turns of one file with the same logic as a build, without writing a dataset."""

import math
from collections import Counter
from typing import TYPE_CHECKING

from rensou.pipelines.planning.discovery import VIDEO_SUFFIXES, discover_sources
from rensou.schemas.captions import Screen
from rensou.schemas.errors import InputError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import RecordingSource
from rensou.storage.dataset.identity import compute_recording_id
from rensou.storage.dataset.rows import TableRows, build_turn_rows
from rensou.storage.io import files
from rensou.storage.io.text import detect_encoding
from rensou.transforms.captions.sidecars import SUBTITLE_SUFFIXES
from rensou.transforms.captions.subtitles.reader import read_arib_stream
from rensou.transforms.captions.subtitles.webvtt_writer import format_webvtt
from rensou.transforms.captions.track_selection import SIDECAR_SOURCE, read_subtitle_bytes, read_subtitle_file
from rensou.transforms.dialogue import build_recording_dialogue

if TYPE_CHECKING:
    from rensou.transforms.captions.arib import UnknownGlyph


def read_captions(path: str, settings: DatasetSettings, service: int | None) -> str:
    """Return the captions of the recording or subtitle file at `path` as WebVTT."""
    if _is_subtitle_file(path):
        return format_webvtt(read_subtitle_file(path, settings).screens)
    from rensou.transforms.recording import read_recording

    return format_webvtt(read_recording(_resolve_source(path), settings, service).screens)


def read_unknown_glyphs(path: str, settings: DatasetSettings, service: int | None) -> list["UnknownGlyph"]:
    """Return the DRCS glyphs in the ARIB captions of `path` that have no text mapping."""
    from rensou.transforms.captions.arib import find_unknown_glyphs
    from rensou.transforms.demux import demux_recording

    if _is_subtitle_file(path):
        streams = [read_arib_stream(read_subtitle_bytes(path))]
    else:
        source = _resolve_source(path)
        streams = [read_arib_stream(read_subtitle_bytes(sidecar.path)) for sidecar in source.sidecars]
        streams += demux_recording(source.path, service).captions
    arib_streams = [stream for stream in streams if stream and stream.format.startswith("arib")]
    return [glyph for stream in arib_streams for glyph in find_unknown_glyphs(stream, settings.drcs)]


def read_turns(
    path: str, settings: DatasetSettings, service: int | None
) -> tuple[TableRows, RecordingMetadata, Counter[str]]:
    """Return the `turns` rows of `path` with their `genre`, its metadata, and the count of dropped items by reason."""
    if _is_subtitle_file(path):
        screens, metadata = _read_standalone_subtitles(path, settings)
        dialogue = build_recording_dialogue(screens, metadata, settings)
        rows = _add_genres(build_turn_rows(None, dialogue.turns, dialogue.pairs), metadata)
        return rows, metadata, dialogue.dropped + Counter(metadata.dropped)

    import numpy as np

    from rensou.transforms.frames import select_candidates
    from rensou.transforms.recording import read_recording
    from rensou.transforms.windows import compute_frame_windows

    source = _resolve_source(path)
    recording = read_recording(source, settings, service)
    dialogue = build_recording_dialogue(recording.screens, recording.metadata, settings)
    times = select_candidates(recording.demuxed.index, settings.fps).times
    windows = compute_frame_windows(dialogue.turns, np.arange(len(times)), times) if len(times) else None
    rows = build_turn_rows(
        compute_recording_id(source.path, source.video.size), dialogue.turns, dialogue.pairs, windows
    )
    metadata = recording.metadata
    return _add_genres(rows, metadata), metadata, dialogue.dropped + Counter(metadata.dropped)


def _add_genres(rows: TableRows, metadata: RecordingMetadata) -> TableRows:
    programmes = metadata.programmes or (metadata.programme,)
    for row in rows:
        row["genre"] = programmes[row["programme"]].genre
    return rows


def _read_standalone_subtitles(path: str, settings: DatasetSettings) -> tuple[list[Screen], RecordingMetadata]:
    if settings.caption_delay == "auto":
        raise InputError("A subtitle file has no audio to measure the caption delay from; specify its video file.")
    track = read_subtitle_file(path, settings)
    delay, status = (
        (0.0, "not_measured") if isinstance(settings.caption_delay, str) else (settings.caption_delay, "given")
    )
    metadata = RecordingMetadata(
        math.inf, SIDECAR_SOURCE, caption_delay=delay, caption_delay_status=status, dropped=dict(track.dropped)
    )
    return track.screens, metadata


def _is_subtitle_file(path: str) -> bool:
    """Classify `path` by its extension or, if that is unknown, by whether its first 4096 bytes decode as text."""
    if files.stat_file(path) is None:
        if files.is_directory(path):
            raise InputError("The path is a directory; specify a file.")
        raise InputError("The file does not exist; check the path.")
    if path.lower().endswith((*SUBTITLE_SUFFIXES, *VIDEO_SUFFIXES)):
        return path.lower().endswith(SUBTITLE_SUFFIXES)
    with files.open_input(path) as file:
        return detect_encoding(file.read(4096)) is not None


def _resolve_source(path: str) -> RecordingSource:
    discovery = discover_sources([path])
    if not discovery.sources:
        raise InputError(next(iter(discovery.errors.values())))
    return discovery.sources[0]
