"""Expands input files, directories and glob patterns into recording sources."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from rensou.schemas.errors import format_os_error
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.io import files
from rensou.transforms.captions.sidecars import SUBTITLE_SUFFIXES, match_sidecars

VIDEO_SUFFIXES = (
    *(".ts", ".m2ts", ".m2t", ".mts", ".trp", ".tp"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".avi"),
)
# AppleDouble files, hidden directories, and the trash and thumbnail directories of NAS devices and Windows.
_IGNORED_PATTERN = re.compile(
    r"(^|/)(\._|\.[^/]*/|@eaDir/|@Recycle|#recycle|\$RECYCLE\.BIN|lost\+found|System Volume Information)"
)
_WILDCARD_PATTERN = re.compile(r"[*?[]")
_NOT_UTF8_MESSAGE = (
    "The file name is neither UTF-8 nor Shift_JIS; rename it, for example with `convmv -f euc-jp -t utf8`."
)


@dataclass
class DiscoveryResult:
    sources: list[RecordingSource] = field(default_factory=list)
    unmatched_inputs: list[str] = field(default_factory=list)
    empty_inputs: list[str] = field(default_factory=list)  # directories, globs and bucket prefixes without a video
    errors: dict[str, str] = field(default_factory=dict)  # error message by path


def discover_sources(inputs: Sequence[str]) -> DiscoveryResult:
    result = DiscoveryResult()
    explicit_files: dict[str, FileStat] = {}
    videos: dict[str, FileStat] = {}
    for path in map(_resolve_input, inputs):
        if not files.is_utf8(path):
            result.errors[path] = _NOT_UTF8_MESSAGE
            continue
        try:
            file, is_directory = files.stat_file(path), files.is_directory(path)
        except OSError as error:
            result.errors[path] = f"The path cannot be accessed ({format_os_error(error)}); check its permissions."
            continue
        if file:  # literal paths take precedence: recorders put [字] in file names
            explicit_files[path] = file
            continue
        matches = _walk_directory(path, result) if is_directory else _expand_glob(path, result)
        found = {file.path: file for file in matches if file.path.lower().endswith(VIDEO_SUFFIXES)}
        videos |= found
        if not found:
            can_be_empty = is_directory or files.is_remote(path) or _has_glob_directory(path)
            (result.empty_inputs if can_be_empty else result.unmatched_inputs).append(path)

    videos |= explicit_files
    subtitles = _find_sibling_subtitles(list(videos), result)
    sidecars = match_sidecars([path for path in videos if path not in subtitles], subtitles)
    sidecar_paths = {path for paths in sidecars.values() for path in paths}
    for path, video in sorted(videos.items()):
        if path not in subtitles:
            result.sources.append(
                RecordingSource(video, tuple(subtitles[name] for name in sorted(sidecars.get(path, ()))))
            )
        elif path not in sidecar_paths:
            result.errors[path] = "The file is a subtitle file, not a video; specify its video file."
    return result


def matches_inputs(path: str, inputs: Sequence[str]) -> bool:
    """Return True if a file, directory or glob in `inputs` matches `path`, which need not exist."""
    path = files.normalise_path(path)
    return any(
        path == pattern or path.startswith(f"{pattern}/") or _matches_glob(path, pattern)
        for pattern in (files.normalise_path(files.make_absolute(pattern)) for pattern in inputs)
    )


def _resolve_input(path: str) -> str:
    """Return the absolute path of an input as a directory listing gives it, however its name was typed."""
    return files.decode_path(files.get_os_path(files.make_absolute(path)))


def _has_glob_directory(pattern: str) -> bool:
    """Return True if `pattern` has a wildcard that is not a tag such as [字], and the directory before it exists."""
    wildcard = re.search(r"[*?]", pattern)
    return wildcard is not None and files.is_directory(pattern[: wildcard.start()].rpartition("/")[0] or "/")


def _find_sibling_subtitles(video_paths: list[str], result: DiscoveryResult) -> dict[str, FileStat]:
    directories = {path.rpartition("/")[0] or "/" for path in video_paths}
    siblings = [
        file for directory in directories for file in _list_directory(directory, tuple(SUBTITLE_SUFFIXES), result)[0]
    ]
    return {file.path: file for file in siblings}


def _walk_directory(root: str, result: DiscoveryResult) -> Iterator[FileStat]:
    if files.is_remote(root):
        listing = files.list_files(root, recursive=True)
        yield from (file for file in listing if not _IGNORED_PATTERN.search(file.path[len(root) :]))
        return
    pending_directories, visited_paths = [root], set()
    while pending_directories:
        directory = pending_directories.pop()
        if (
            real_path := os.path.realpath(files.get_os_path(directory))
        ) not in visited_paths:  # symlinks can form cycles
            visited_paths.add(real_path)
            videos, directories = _list_directory(directory, VIDEO_SUFFIXES, result)
            pending_directories += sorted(directories, reverse=True)
            yield from videos


def _list_directory(
    directory: str, suffixes: tuple[str, ...], result: DiscoveryResult
) -> tuple[list[FileStat], list[str]]:
    """Return the files in `directory` that end in one of `suffixes`, and its subdirectories.

    Local directories use os.scandir, because pyarrow's listing aborts at the first unreadable entry.
    """
    if files.is_remote(directory):
        return [file for file in files.list_files(directory) if file.path.lower().endswith(suffixes)], []
    try:
        entries = list(os.scandir(files.get_os_path(directory)))
    except OSError as error:
        result.errors[directory] = f"The directory cannot be listed ({error.strerror}); check its permissions."
        return [], []
    matching_files, directories = [], []
    for entry in entries:
        path = files.decode_path(entry.path)
        try:
            if entry.is_dir():
                directories += [] if _IGNORED_PATTERN.match(f"{entry.name}/") else [path]
            elif not path.lower().endswith(suffixes) or _IGNORED_PATTERN.match(entry.name):
                continue
            elif not files.is_utf8(path):
                result.errors[path] = _NOT_UTF8_MESSAGE
            else:
                stat_result = entry.stat()
                matching_files.append(FileStat(path, stat_result.st_size, stat_result.st_mtime_ns))
        except OSError as error:
            result.errors[path] = f"The file cannot be read ({error.strerror}); check the link or its permissions."
    return matching_files, directories


def _expand_glob(pattern: str, result: DiscoveryResult) -> Iterator[FileStat]:
    if not (wildcard := _WILDCARD_PATTERN.search(pattern)):
        return
    if files.is_remote(pattern):
        candidates = _walk_directory(pattern[: wildcard.start()].rpartition("/")[0], result)
        yield from (file for file in candidates if _matches_glob(file.path, pattern))
        return
    os_pattern = files.get_os_path(pattern[: wildcard.start()].rpartition("/")[0])
    root = files.decode_path(os_pattern)
    os_pattern += pattern[pattern.rfind("/", 0, wildcard.start()) :]
    for path in map(files.decode_path, glob.iglob(os_pattern, recursive=True, include_hidden=True)):  # noqa: PTH207
        is_directory = files.is_directory(path)
        if _IGNORED_PATTERN.search(path[len(root) :] + "/" * is_directory):
            continue
        if not files.is_utf8(path):
            result.errors[path] = _NOT_UTF8_MESSAGE
        elif is_directory:
            yield from _walk_directory(path, result)
        elif file := files.stat_file(path):
            yield file
        elif path.lower().endswith(VIDEO_SUFFIXES):
            result.errors[path] = "The file cannot be read; check the link."


def _matches_glob(path: str, pattern: str) -> bool:
    """Return True if the shell glob `pattern` matches `path` or one of its parent directories."""
    if not _WILDCARD_PATTERN.search(pattern):
        return False
    prefix, recursive_wildcard, suffix = pattern.partition("/**/")
    if recursive_wildcard:
        return _matches_glob(path, f"{prefix}/*") and PurePosixPath(path).match(suffix)
    return any(part.match(pattern) for part in [PurePosixPath(path), *PurePosixPath(path).parents])
