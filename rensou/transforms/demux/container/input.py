"""Opens a container with FFmpeg, restricted to one file object so that it cannot open other files or URLs."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from rensou.storage.io.files import is_remote, open_input

# Playlists, scripts and image sequences are deliberately excluded. Audio formats are included so that they are
# reported as audio-only.
_ALLOWED_FORMATS = "mov,matroska,mpegts,mpeg,avi,flv,asf,ogg,wtv,mxf,nut,rm,dv,ivf,mp3,aac,ac3,eac3,flac,wav,aiff"
_REMOTE_BUFFER_BYTES, _LOCAL_BUFFER_BYTES = 4 << 20, 1 << 16
_MAX_CONSECUTIVE_ERRORS = 100
MAX_PIXELS = 8192 * 8192


class _UnnamedReader:
    """File wrapper without `name`, so FFmpeg probes the content only. An invalid seek returns -1, as FFmpeg expects."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._position = file, file.seek(0, io.SEEK_END), 0

    def read(self, size: int) -> bytes:
        if self._position >= self._size:
            return b""
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._size)[whence]
        if target < 0:
            return -1
        self._position = target
        return target

    def tell(self) -> int:
        return self._position


def open_buffered_input(path: str) -> IO[bytes]:
    buffer_size = _REMOTE_BUFFER_BYTES if is_remote(path) else _LOCAL_BUFFER_BYTES
    return io.BufferedReader(cast(io.RawIOBase, open_input(path)), buffer_size)


@contextmanager
def open_container(file: IO[bytes], hwaccel: HWAccel | None = None) -> Iterator[InputContainer]:
    whitelists = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "none"}
    probe_options = {"threads": "1", "max_pixels": str(MAX_PIXELS)}
    with av.open(
        _UnnamedReader(file), "r", options=probe_options, container_options=whitelists, hwaccel=hwaccel
    ) as container:
        yield container


def read_packets(container: InputContainer, damage: Counter[str] | None = None) -> Iterator["av.Packet[Any]"]:
    """Yield packets from the current position, skipping unreadable ones. Each run of errors is counted in `damage`."""
    error_count = 0
    while error_count < _MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux():
                if packet.size:
                    error_count = 0
                    yield packet
        except av.FFmpegError:
            if damage is not None and error_count == 0:
                damage["corrupt_packets"] += 1
            error_count += 1
        else:
            return


def has_mpeg_clock(container: InputContainer) -> bool:
    """Return True for MPEG-PS and MPEG-TS, whose timestamps may be discontinuous and are unusable for seeking."""
    return container.format.name in ("mpeg", "mpegts")
