"""Matches sidecar subtitle files to videos by file name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rensou.transforms.captions.languages import normalise_language

SUBTITLE_SUFFIXES = (".vtt", ".srt", ".ass", ".ssa", ".ttml", ".ttml2", ".dfxp")

_FORCED_TAGS = frozenset({"forced", "foreign", "signs"})
_FLAG_TAGS = _FORCED_TAGS | {
    "sdh",
    "cc",
    "default",
    "full",
    "orig",
    "auto",
    "und",
    "sub",
    "subs",
    "caption",
    "captions",
    "字幕",
}
_HEARING_IMPAIRED_TAG = "hi"  # means Hindi if the name has no other language tag
_MAX_TAGS = 4
_TRACK_NUMBER = re.compile(r"\d{1,2}")


@dataclass(frozen=True, slots=True)
class SidecarTags:
    language: str | None = None
    forced: bool = False


def match_sidecars(video_paths: Iterable[str], candidate_paths: Iterable[str]) -> dict[str, list[str]]:
    """Map each video path to its sidecars among `candidate_paths`, sorted by name. The list may be empty."""
    sidecars_by_video: dict[str, list[str]] = {video_path: [] for video_path in video_paths}
    videos_by_stem: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for video_path in sidecars_by_video:
        directory, name = _split_path(video_path)
        for stem in {name, _strip_suffix(name)}:
            videos_by_stem[directory, stem].append(video_path)
    for path in sorted({path for path in candidate_paths if path.lower().endswith(SUBTITLE_SUFFIXES)}):
        directory, name = _split_path(path)
        matched_stem = next((stem for stem in _iter_candidate_stems(name) if (directory, stem) in videos_by_stem), None)
        if matched_stem is not None:
            for video_path in _prefer_exact_case(videos_by_stem[directory, matched_stem], path):
                sidecars_by_video[video_path].append(path)
    return sidecars_by_video


def parse_sidecar_tags(video_path: str, sidecar_path: str) -> SidecarTags:
    """Parse the tags that follow the video's name in `sidecar_path`. The video's name is never parsed as a language."""
    video_name, name = _split_path(video_path)[1], _strip_suffix(_split_path(sidecar_path)[1])
    stem = next((stem for stem in (video_name, _strip_suffix(video_name)) if f"{name}.".startswith(f"{stem}.")), name)
    tags = [tag for tag in name[len(stem) :].split(".") if tag]
    language_tags = [tag for tag in tags if tag not in _FLAG_TAGS and normalise_language(tag)]
    language_tags.sort(key=lambda tag: tag == _HEARING_IMPAIRED_TAG)
    is_forced = any(not _FORCED_TAGS.isdisjoint(re.findall(r"[a-z]+", tag)) for tag in tags)
    return SidecarTags(normalise_language(language_tags[0]) if language_tags else None, is_forced)


def _split_path(path: str) -> tuple[str, str]:
    """Return the directory, and the file name in case-folded NFC form."""
    name_start = max(path.rfind("/"), path.rfind(os.sep)) + 1
    return path[:name_start], unicodedata.normalize("NFC", path[name_start:]).casefold()


def _strip_suffix(name: str) -> str:
    return name.rpartition(".")[0] or name


def _iter_candidate_stems(sidecar_name: str) -> Iterator[str]:
    """Yield the video names that `sidecar_name` can match, longest first."""
    stem = _strip_suffix(sidecar_name)
    yield stem
    for _ in range(_MAX_TAGS):
        stem, separator, tag = stem.rpartition(".")
        if not separator:
            return
        # A track number must follow another tag: ep1.ja.2.srt matches ep1, but ep1.5.srt does not.
        if not (_is_tag(tag) or (_TRACK_NUMBER.fullmatch(tag) and "." in stem and _is_tag(stem.rpartition(".")[2]))):
            return
        yield stem


def _is_tag(component: str) -> bool:
    return component in _FLAG_TAGS or normalise_language(component) is not None


def _prefer_exact_case(video_paths: list[str], sidecar_path: str) -> list[str]:
    if len(video_paths) == 1:
        return video_paths
    return [path for path in video_paths if sidecar_path.startswith(_strip_suffix(path) + ".")] or video_paths
