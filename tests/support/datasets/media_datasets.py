"""A dataset built from two media recordings, once per test process."""

import contextlib
import functools
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.commands import run_rensou
from tests.support.media.media_recordings import write_media_recording


class MediaFixture(NamedTuple):
    dataset: Path  # a copy that the test may modify
    recordings: list[Path]  # shared and read-only; the index is the seed of its pictures and lines


@functools.cache
def _build_once(directory):
    recordings = [
        write_media_recording(directory / "secret-recordings" / "private-news.ts", 0, "ABABAB"),
        write_media_recording(directory / "secret-recordings" / "private-drama.mkv", 1, "ABAB"),
    ]
    for path, split, genre in zip(recordings, ("train", "test"), ("news", "drama"), strict=True):
        run_rensou("build", path, "-o", directory / "dataset", "--split", split, "--genre", genre, "--image-size=96")
    return MediaFixture(directory / "dataset", recordings)


@pytest.fixture
def media(tmp_path_factory, tmp_path):
    built = _build_once(tmp_path_factory.getbasetemp() / "media")
    return built._replace(dataset=shutil.copytree(built.dataset, tmp_path / "dataset"))


@contextlib.contextmanager
def hide_file(path):
    hidden_path = path.rename(path.with_name(".hidden"))
    try:
        yield
    finally:
        hidden_path.replace(path)
