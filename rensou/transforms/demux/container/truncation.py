"""Detects a container whose declared size exceeds its file size."""

from typing import IO

from rensou.transforms.demux.mpegts.packets import LOOKAHEAD_BYTES, SYNC_BYTE, TS_PACKET_SIZE

_HEADER_BYTES = 256
_EBML_ID, _SEGMENT_ID = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_MP4_BOX_TYPES = (b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"free", b"skip", b"wide", b"sidx", b"uuid")
_MAX_BOX_COUNT = 64  # a fragmented MP4 has thousands of boxes, and its sample index also reveals truncation


def is_container_truncated(file: IO[bytes], file_size: int) -> bool:
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    if header.startswith(_EBML_ID):
        return _parse_matroska_size(header) > file_size
    if header.startswith(b"RIFF"):
        return file_size < 8 + int.from_bytes(header[4:8], "little") < 0xFFFFFFFF
    if header[0] == SYNC_BYTE and header[TS_PACKET_SIZE : TS_PACKET_SIZE + 1] == header[:1]:
        return file_size < LOOKAHEAD_BYTES  # a transport stream with too few packets to acquire sync
    return header[4:8] in _MP4_BOX_TYPES and _is_mp4_truncated(file, file_size)


def _parse_matroska_size(header: bytes) -> int:
    """Return the minimum file size that `header` implies, or 0 if it is unknown."""
    offset = header.find(_SEGMENT_ID) + len(_SEGMENT_ID)
    if not len(_SEGMENT_ID) <= offset < len(header):
        return 0 if len(header) == _HEADER_BYTES else _HEADER_BYTES
    field_width = 9 - header[offset].bit_length()
    unknown_size = (1 << 7 * field_width) - 1  # written by live recorders
    segment_size = int.from_bytes(header[offset : offset + field_width]) & unknown_size
    return 0 if segment_size == unknown_size else offset + field_width + segment_size


def _is_mp4_truncated(file: IO[bytes], file_size: int) -> bool:
    """Return True if a box extends past `file_size`, or if the moov box, which recorders write last, is missing."""
    offset, has_moov = 0, False
    for _ in range(_MAX_BOX_COUNT):
        if offset >= file_size:
            return offset > file_size or not has_moov
        file.seek(offset)
        box_header = file.read(16)
        if box_header[4:8] not in _MP4_BOX_TYPES:
            return len(box_header) < 8 and not has_moov
        box_size = int.from_bytes(box_header[:4])
        offset += max(8, int.from_bytes(box_header[8:]) if box_size == 1 else box_size or file_size - offset)
        has_moov |= box_header[4:8] == b"moov"
    return False
