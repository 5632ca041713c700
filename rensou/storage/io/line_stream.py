"""Line framing for interactive byte streams such as stdin."""

import io
from collections.abc import Iterator

from rensou.schemas.errors import InputError

_READ_BYTES = 1 << 16
_MAX_LINE_BYTES = 1 << 22


def read_line_batches(stream: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Yield the complete lines of each read from `stream`, without blocking for more input.

    A file yields large batches, whereas a user or program that waits for each response yields one line at a time.
    A line over _MAX_LINE_BYTES is truncated to a length that still exceeds the limit, so `decode_line` rejects it.
    """
    partial_line = b""
    while block := stream.read1(_READ_BYTES):
        *lines, remainder = block.split(b"\n")
        if lines:
            yield [partial_line + lines[0], *lines[1:]]
            partial_line = b""
        if len(partial_line) <= _MAX_LINE_BYTES:
            partial_line += remainder
    if partial_line:
        yield [partial_line]


def decode_line(line: bytes) -> str:
    """Decode `line` as UTF-8. Raise InputError if it is too long, is invalid, or contains NUL (as UTF-16 does)."""
    if len(line) > _MAX_LINE_BYTES:
        raise InputError(f"The line exceeds {_MAX_LINE_BYTES >> 20} MiB: put one utterance on each line.")
    try:
        if b"\0" not in line:
            return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise InputError("The line is not UTF-8: convert the input, for example with iconv.")
