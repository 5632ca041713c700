"""The input files of a recording."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class FileStat:
    path: str
    size: int
    mtime_ns: int


@dataclass(frozen=True, slots=True)
class RecordingSource:
    """A video file and its subtitle sidecar files, with the sizes and mtimes from a directory listing."""

    video: FileStat
    sidecars: tuple[FileStat, ...] = ()

    @property
    def path(self) -> str:
        return self.video.path
