"""Input limits, and the error messages for unusable recordings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rensou.schemas.errors import TransientInputError

MAX_FILE_BYTES = 2 * 10**12  # twice the size of 24 hours of 8K broadcast
MAX_PICTURE_COUNT = 20_000_000  # over 90 hours at 60 fps

EMPTY_FILE = "The file is empty: record or copy it again."
FILE_TOO_LARGE = f"The file is larger than the limit of {MAX_FILE_BYTES // 10**12} TB: split it into programmes."
TOO_MANY_PICTURES = f"The video has more than the limit of {MAX_PICTURE_COUNT:,} pictures: split it into programmes."
NOT_VIDEO = "The file is not a video in a supported format: use a recording such as MPEG-TS, MP4 or Matroska."
TRUNCATED_FILE = "The file is truncated and contains no decodable picture: record or copy it again."
AUDIO_ONLY = "The file has audio only: use a recording with a video stream."
SCRAMBLED_VIDEO = "The video is scrambled: record it again with a tuner or program that descrambles it."
NO_DECODABLE_PICTURES = "The video is too damaged or too short to contain a complete picture: record or copy it again."
FILE_CHANGED = "The file changed while it was being read: run again once it is complete."
UNSUPPORTED_CODEC = "The installed FFmpeg has no decoder for the video codec: convert it to H.264, HEVC or MPEG-2."


@contextmanager
def wrap_read_errors() -> Iterator[None]:
    """Re-raise an OSError as a TransientInputError that states the cause without the path."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        message = f"The file cannot be read ({cause}): check its path, permissions and disk."
        raise TransientInputError(message) from error
