"""Unwraps ARIB captions from ID3v2 timed metadata, as tsreadex and other HLS converters write them for aribb24.js."""

import base64
import binascii
from collections.abc import Iterator
from contextlib import suppress

_OWNER = b"aribb24.js\0"
_HEADER_SIZE = 10  # of a tag, and of a frame
_MAX_TAG_OFFSET = 5  # a metadata access unit header may precede the tag


def iter_arib_payloads(data: bytes) -> Iterator[bytes]:
    """Yield the caption PES payload in each PRIV or TXXX frame of the tag in `data`."""
    tag_start = data.find(b"ID3", 0, _MAX_TAG_OFFSET + 3)
    if tag_start < 0 or len(data) < tag_start + _HEADER_SIZE:
        return
    bits_per_size_byte = 7 if data[tag_start + 3] >= 4 else 8  # frame sizes are synchsafe since ID3v2.4
    offset = tag_start + _HEADER_SIZE
    while offset + _HEADER_SIZE <= len(data):
        size = sum(byte << bits_per_size_byte * (3 - index) for index, byte in enumerate(data[offset + 4 : offset + 8]))
        frame_id, body = data[offset : offset + 4], data[offset + _HEADER_SIZE : offset + _HEADER_SIZE + size]
        offset += _HEADER_SIZE + size
        if frame_id == b"PRIV" and body.startswith(_OWNER):
            yield body[len(_OWNER) :]
        elif frame_id == b"TXXX" and body.startswith(_OWNER, 1):  # the first byte is the text encoding
            with suppress(binascii.Error):
                yield base64.b64decode(body[1 + len(_OWNER) :])
