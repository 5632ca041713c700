"""Selects one caption track among a recording's sidecar files and embedded streams, and decodes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from rensou.schemas.captions import CaptionStream, CaptionTrack
from rensou.schemas.errors import InputError, NoCaptionsError, TransientInputError, format_os_error
from rensou.schemas.settings import DatasetSettings
from rensou.storage.io import files
from rensou.transforms.captions.arib import decode_arib
from rensou.transforms.captions.broadcast.cea608 import decode_cea608
from rensou.transforms.captions.broadcast.teletext import decode_teletext
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.captions.sidecars import parse_sidecar_tags
from rensou.transforms.captions.subtitles.bilingual import OTHER_LANGUAGE
from rensou.transforms.captions.subtitles.cues import MAX_FILE_BYTES
from rensou.transforms.captions.subtitles.reader import decode_text_track, read_subtitles
from rensou.transforms.text import detect_language

SIDECAR_SOURCE = "sidecar"
_EMBEDDED_SOURCE = "embedded"
_TEXT_SOURCES = (SIDECAR_SOURCE, _EMBEDDED_SOURCE)
_DEFAULT_LANGUAGE = "ja"
_DEFAULT_SETTINGS = DatasetSettings()
_SIDECAR_HINT = "add a .vtt, .srt, .ass or .ttml sidecar file with the same base name"


@dataclass(frozen=True)
class _TrackCandidate:
    source: str
    language: str | None
    decode_track: Callable[[], CaptionTrack]
    is_forced: bool = False
    is_default: bool = False

    @cached_property
    def track(self) -> CaptionTrack | None:
        """The decoded track with its language, or None if it has no text."""
        try:
            track = self.decode_track()
        except NoCaptionsError:
            return None
        text = "".join(screen.text for screen in track.screens)
        # A sidecar's name outranks its header, but names only one of the languages of a bilingual file.
        if self.source == SIDECAR_SOURCE and not track.dropped[OTHER_LANGUAGE]:
            track.language = self.language or track.language
        track.language = track.language or self.language or detect_language(text)
        return track if text.strip() else None


def select_caption_track(
    video_path: str,
    sidecar_paths: Sequence[str],
    streams: Sequence[CaptionStream],
    duration: float,
    settings: DatasetSettings,
) -> tuple[str, CaptionTrack]:
    """Return the source name and content of the highest-priority non-empty track that matches `settings.language`.

    Language outranks source. If `settings.language` is unset, Japanese is preferred, then the language of the broadcast
    captions, which is that of the speech.

    Raises:
        NoCaptionsError: No track has text in that language.
        InputError: A subtitle file or track is unreadable.
    """
    candidates = [_build_sidecar_candidate(video_path, path, settings) for path in sidecar_paths]
    candidates += [
        _build_stream_candidate(stream, duration, settings) for stream in streams if stream.format != "bitmap"
    ]
    if not candidates:
        reason = "only bitmap subtitles, which contain images and no text" if streams else "no captions"
        raise NoCaptionsError(f"The file has {reason}; {_SIDECAR_HINT}.")
    preferred_language = settings.language or _DEFAULT_LANGUAGE
    candidates.sort(key=partial(_get_priority_key, preferred_language=preferred_language))
    selected = _find_complete_track(candidates, preferred_language)
    if selected is None and settings.language is None and (broadcast_language := _get_broadcast_language(candidates)):
        selected = _find_complete_track(candidates, broadcast_language)
    if selected is not None:
        return selected
    other_languages: list[str | None] = []
    for candidate in candidates:
        if settings.language and _is_labelled_otherwise(candidate, settings.language):
            other_languages.append(candidate.language)
        elif track := candidate.track:
            if _matches_language(track.language, settings.language):
                return candidate.source, track
            other_languages.append(track.language)
    if other_languages:
        available = ", ".join(dict.fromkeys(language or "an unlabelled language" for language in other_languages))
        raise NoCaptionsError(
            f"The file has captions in {available}, but none in {settings.language}; change the `language` setting."
        )
    raise NoCaptionsError(f"The file has only an empty caption track; {_SIDECAR_HINT}.")


def read_subtitle_file(path: str, settings: DatasetSettings = _DEFAULT_SETTINGS) -> CaptionTrack:
    return read_subtitles(read_subtitle_bytes(path), settings)


def read_subtitle_bytes(path: str) -> bytes:
    try:
        with files.open_input(path) as file:
            return file.read(MAX_FILE_BYTES + 1)  # one extra byte triggers the size check
    except OSError as error:
        raise TransientInputError(
            f"The file cannot be read ({format_os_error(error)}); check the path and its permissions."
        ) from None


def _find_complete_track(candidates: Sequence[_TrackCandidate], language: str) -> tuple[str, CaptionTrack] | None:
    """Return the source and content of the first of `candidates` that matches `language` and is not forced."""
    for candidate in candidates:
        if candidate.is_forced or _is_labelled_otherwise(candidate, language):
            continue
        if (track := candidate.track) and _matches_language(track.language, language):
            return candidate.source, track
    return None


def _get_broadcast_language(candidates: Sequence[_TrackCandidate]) -> str | None:
    broadcasts = (candidate for candidate in candidates if candidate.source not in _TEXT_SOURCES)
    return next((candidate.track.language for candidate in broadcasts if candidate.track), None)


def _is_labelled_otherwise(candidate: _TrackCandidate, language: str) -> bool:
    """Broadcast captions are never rejected before decoding: they can contain languages that their metadata omits."""
    return candidate.source in _TEXT_SOURCES and candidate.language not in (None, language)


def _get_priority_key(candidate: _TrackCandidate, preferred_language: str) -> tuple[bool, ...]:
    """Return the sort key, lowest first. Forced subtitles translate only signs, and one-seg captions are abridged."""
    return (
        candidate.is_forced,
        candidate.source != SIDECAR_SOURCE,
        candidate.language != preferred_language,
        not candidate.is_default,
        candidate.language is not None,
        candidate.language != "en",
        candidate.source == "arib-oneseg",
    )


def _matches_language(track_language: str | None, required_language: str | None) -> bool:
    """Japanese is always detected from its kana, so a `track_language` of None matches every language except "ja"."""
    return required_language in (None, track_language) or (track_language is None and required_language != "ja")


def _build_sidecar_candidate(video_path: str, sidecar_path: str, settings: DatasetSettings) -> _TrackCandidate:
    def decode_track() -> CaptionTrack:
        try:
            return read_subtitle_file(sidecar_path, settings)
        except InputError as error:
            raise type(error)(f"{sidecar_path.rpartition('/')[2]}: {error}") from None

    tags = parse_sidecar_tags(video_path, sidecar_path)
    return _TrackCandidate(SIDECAR_SOURCE, tags.language, decode_track, tags.forced)


def _build_stream_candidate(stream: CaptionStream, duration: float, settings: DatasetSettings) -> _TrackCandidate:
    source = _EMBEDDED_SOURCE if stream.format in ("ass", "webvtt", "ttml") else stream.format
    decode_track = partial(_decode_stream, stream, duration, settings)
    return _TrackCandidate(source, normalise_language(stream.language), decode_track, stream.forced, stream.default)


def _decode_stream(stream: CaptionStream, duration: float, settings: DatasetSettings) -> CaptionTrack:
    match stream.format:
        case "arib" | "arib-oneseg":
            return decode_arib(stream, duration, settings.language, settings.drcs)
        case "cea608":
            return decode_cea608(stream, duration, settings.language)
        case "teletext":
            return decode_teletext(stream, duration, settings.language)
        case _:
            return decode_text_track(stream, settings)
