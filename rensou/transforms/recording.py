"""Reads one recording: demuxes it, decodes its captions and determines their delay relative to the video."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from rensou.schemas.captions import CaptionTrack, Screen
from rensou.schemas.errors import InputError, RensouError, TransientInputError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import RecordingSource
from rensou.schemas.video import DemuxResult
from rensou.transforms.captions.subtitles.cues import shift_screens
from rensou.transforms.captions.subtitles.webvtt_reader import MPEG_CLOCK_PERIOD
from rensou.transforms.captions.track_selection import select_caption_track
from rensou.transforms.demux import demux_recording
from rensou.transforms.demux.programmes import list_management_changes, split_at_management_changes
from rensou.transforms.turns import is_live_captioned

_BLOCK_SCREENS = 40
_MIN_LIVE_RATIO = 0.2  # of the blocks; prepared captions have an occasional block that looks live


@dataclass(frozen=True)
class CaptionedRecording:
    demuxed: DemuxResult
    metadata: RecordingMetadata
    screens: list[Screen]  # broadcast times, not yet corrected for the delays in `metadata`


def read_recording(
    source: RecordingSource,
    settings: DatasetSettings,
    service: int | None,
    on_progress: Callable[[int], None] = lambda _: None,
) -> CaptionedRecording:
    """Read `source`. `on_progress` receives the number of bytes read, often enough to serve as a heartbeat."""
    demuxed = demux_recording(source.path, service, on_progress)
    damage = Counter(demuxed.damage)
    if demuxed.truncated:
        # Recorders may end a transport stream at any byte. In other containers, truncation means a failed copy.
        if demuxed.service is None:
            raise InputError("The file is truncated; copy or download it again.")
        damage["cut_short"] = 1
    sidecar_paths = [sidecar.path for sidecar in source.sidecars]
    caption_source, track = select_caption_track(
        source.path, sidecar_paths, demuxed.captions, demuxed.duration, settings
    )
    screens = _align_with_stream_clock(track, demuxed)
    management_changes, programmes = list_management_changes(demuxed.captions), demuxed.programmes
    if not programmes and demuxed.programme.title is None:
        programmes = split_at_management_changes(demuxed.programme, management_changes, screens, demuxed.duration)
    metadata = RecordingMetadata(
        duration=demuxed.duration,
        caption_source=caption_source,
        language=track.language,
        service=demuxed.service,
        programme=demuxed.programme,
        breaks=demuxed.breaks,
        damage=dict(damage),
        dropped=dict(track.dropped),
        programmes=programmes,
        management_changes=tuple(management_changes),
    )
    recording = CaptionedRecording(demuxed, metadata, screens)
    return replace(
        recording, metadata=_resolve_caption_delay(source, recording, settings, lambda: on_progress(source.video.size))
    )


def _align_with_stream_clock(track: CaptionTrack, demuxed: DemuxResult) -> list[Screen]:
    """Return the screens of `track`, shifted from the MPEG clock that they declare to a transport stream's timeline.

    If fewer screens would then be inside the recording, it was remuxed with another clock, and they are not shifted.
    """
    if track.clock_start is None or demuxed.clock_start is None:
        return track.screens
    shifted = shift_screens(track.screens, math.remainder(track.clock_start - demuxed.clock_start, MPEG_CLOCK_PERIOD))
    return max(
        shifted,
        track.screens,
        key=lambda screens: sum(screen.end > 0 and screen.start < demuxed.duration for screen in screens),
    )


def _resolve_caption_delay(
    source: RecordingSource, recording: CaptionedRecording, settings: DatasetSettings, on_progress: Callable[[], None]
) -> RecordingMetadata:
    """Return the recording's metadata with its caption delays, measured if `settings.caption_delay` requires that."""
    metadata = recording.metadata
    if not isinstance(settings.caption_delay, str):
        return replace(metadata, caption_delay=settings.caption_delay, caption_delay_status="given")
    boundaries = [programme.start for programme in metadata.programmes[1:]]
    groups = groupby(recording.screens, lambda screen: bisect_right(boundaries, screen.start))
    programme_screens = [list(screens) for _, screens in groups]
    time_ranges = [
        (screens[0].start, screens[-1].start)
        for screens in programme_screens
        if settings.caption_delay == "auto" or _has_live_captions(screens)
    ]
    if not time_ranges:
        return metadata

    # Imported lazily: most recordings need neither FFmpeg nor Whisper.
    from rensou.transforms.speech.audio import read_audio
    from rensou.transforms.speech.caption_delay import measure_delay

    read_samples = partial(read_audio, source.path, recording.demuxed, metadata.language)
    try:
        delay = measure_delay(recording.screens, metadata.language, read_samples, on_progress, time_ranges=time_ranges)
    except RensouError as error:
        raise TransientInputError(str(error)) from error
    return replace(
        metadata, caption_delay=delay.seconds, caption_delay_status=delay.status, caption_delays=delay.intervals
    )


def _has_live_captions(screens: list[Screen]) -> bool:
    """Return True if a programme's `screens` are live as a whole, or in a large enough part."""
    if is_live_captioned(screens):
        return True
    block_starts = range(0, len(screens) - _BLOCK_SCREENS + 1, _BLOCK_SCREENS)
    live_count = sum(is_live_captioned(screens[start : start + _BLOCK_SCREENS]) for start in block_starts)
    return live_count >= max(_MIN_LIVE_RATIO * len(block_starts), 1)
