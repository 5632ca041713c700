"""Single-pass demuxing of a recording into captions, programme metadata and a picture index on one timeline."""

import io
from collections.abc import Callable

from rensou.schemas.errors import InputError
from rensou.schemas.video import DemuxResult
from rensou.storage.io.files import open_input
from rensou.transforms.demux import errors
from rensou.transforms.demux.mpegts.demuxer import demux_transport_stream
from rensou.transforms.demux.mpegts.packets import is_transport_stream

__all__ = ["demux_recording"]


def demux_recording(
    path: str, service: int | None = None, on_progress: Callable[[int], None] = lambda _: None
) -> DemuxResult:
    """Demux a recording without decoding its pictures.

    Args:
        path: Local path or URL of the recording.
        service: Service ID to read, or None to select one. Ignored if the format has no services.
        on_progress: Called with the number of bytes read so far.

    Returns:
        The caption streams, programme metadata, damage counts and picture index.

    Raises:
        InputError: The file is unreadable, exceeds a limit, has no decodable video or lacks `service`.
    """
    with errors.wrap_read_errors(), open_input(path) as file:
        file_size = file.seek(0, io.SEEK_END)
        if file_size == 0:
            raise InputError(errors.EMPTY_FILE)
        if file_size > errors.MAX_FILE_BYTES:
            raise InputError(errors.FILE_TOO_LARGE)
        if is_transport_stream(file) and (demuxed := demux_transport_stream(file, file_size, service, on_progress)):
            return demuxed

        # Imported lazily, so that demuxing a transport stream does not load FFmpeg.
        from rensou.transforms.demux.container.demuxer import demux_container

        return demux_container(path, file_size, on_progress)
