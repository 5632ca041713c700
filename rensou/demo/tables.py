"""PSI/SI section encoding: PAT and PMT (ISO 13818-1), and SDT, EIT and TOT (ARIB STD-B10)."""

import math
import zlib
from datetime import date, datetime, timedelta

from rensou.demo.encoder import encode_text
from rensou.demo.model import JST, Broadcast

PAT_PID, SDT_PID, EIT_PID, TOT_PID = 0x00, 0x11, 0x12, 0x14
PMT_PID, VIDEO_PID, CAPTION_PID = 0x1F0, 0x100, 0x130
GENRES = {
    "news": 0,
    "sport": 1,
    "information": 2,
    "drama": 3,
    "music": 4,
    "variety": 5,
    "film": 6,
    "anime": 7,
    "documentary": 8,
}

_NETWORK_ID = (0x7FE0).to_bytes(2)  # also the transport_stream_id: a terrestrial network has one stream
_MJD_EPOCH = date(1858, 11, 17)
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def build_static_sections(broadcast: Broadcast) -> list[tuple[int, bytes]]:
    """Return (PID, section) for each section that is constant throughout `broadcast`."""
    service_id = broadcast.service.to_bytes(2)
    pmt_body = _encode_pid(VIDEO_PID) + _encode_descriptor_loop(b"") + _encode_stream_entries(broadcast)
    sdt_body = _NETWORK_ID + b"\xff" + service_id + b"\xf1" + _encode_service_descriptors(broadcast)
    eit_header = _NETWORK_ID * 2 + b"\x01\x4e"
    return [
        (PAT_PID, _build_section(0x00, _NETWORK_ID, service_id + _encode_pid(PMT_PID))),
        (PMT_PID, _build_section(0x02, service_id, pmt_body)),
        (SDT_PID, _build_section(0x42, _NETWORK_ID, sdt_body)),
        (EIT_PID, _build_section(0x4E, service_id, eit_header + _encode_event(broadcast), last_section_number=1)),
        # Section 1 describes the following event, and is empty.
        (EIT_PID, _build_section(0x4E, service_id, eit_header, section_number=1, last_section_number=1)),
    ]


def build_tot_section(current_time: datetime) -> bytes:
    return _frame_section(0x73, 0x7000, _encode_datetime(current_time) + _encode_descriptor_loop(b""))


def _encode_stream_entries(broadcast: Broadcast) -> bytes:
    video_entry = b"\x02" + _encode_pid(VIDEO_PID) + _encode_descriptor_loop(_encode_descriptor(0x52, b"\x00"))
    tag, component = (b"\x87", b"\x00\x12\xad") if broadcast.profile == "C" else (b"\x30", b"\x00\x08\x3d")
    caption_descriptors = _encode_descriptor(0x52, tag) + _encode_descriptor(0xFD, component)
    caption_entry = b"\x06" + _encode_pid(CAPTION_PID) + _encode_descriptor_loop(caption_descriptors)
    return video_entry + caption_entry if broadcast.captions else video_entry


def _encode_service_descriptors(broadcast: Broadcast) -> bytes:
    descriptor = _encode_descriptor(0x48, b"\x01" + _encode_string("") + _encode_string(broadcast.channel))
    return _encode_descriptor_loop(descriptor, flags=0)


def _encode_event(broadcast: Broadcast) -> bytes:
    duration = datetime.min + timedelta(seconds=math.ceil(broadcast.duration))
    title = _encode_descriptor(0x4D, b"jpn" + _encode_string(broadcast.title) + _encode_string(""))
    genre = _encode_descriptor(0x54, bytes([GENRES[broadcast.genre] << 4, 0xFF]))
    schedule = _encode_datetime(broadcast.start_time) + _encode_bcd_time(duration)
    return b"\x00\x01" + schedule + _encode_descriptor_loop(title + genre, flags=0)


def _encode_datetime(timestamp: datetime) -> bytes:
    timestamp = timestamp.astimezone(JST)
    return (timestamp.date() - _MJD_EPOCH).days.to_bytes(2) + _encode_bcd_time(timestamp)


def _encode_bcd_time(timestamp: datetime) -> bytes:
    return bytes.fromhex(f"{timestamp:%H%M%S}")


def _encode_pid(pid: int) -> bytes:
    return (0xE000 | pid).to_bytes(2)


def _encode_string(text: str) -> bytes:
    data = encode_text(text)
    return bytes([len(data)]) + data


def _encode_descriptor(tag: int, body: bytes) -> bytes:
    return bytes([tag, len(body)]) + body


def _encode_descriptor_loop(descriptors: bytes, flags: int = 0xF000) -> bytes:
    return (flags | len(descriptors)).to_bytes(2) + descriptors


def _build_section(
    table_id: int, extension: bytes, body: bytes, section_number: int = 0, last_section_number: int = 0
) -> bytes:
    extended_header = extension + bytes([0xC1, section_number, last_section_number])
    return _frame_section(table_id, 0xB000 if table_id < 0x40 else 0xF000, extended_header + body)


def _frame_section(table_id: int, flags: int, body: bytes) -> bytes:
    """Prepend the section header to `body`, and append the CRC-32."""
    section = bytes([table_id]) + (flags | len(body) + 4).to_bytes(2) + body
    # CRC-32/MPEG-2 equals zlib's CRC-32 with reflected input and output, and without the final XOR.
    crc = zlib.crc32(section.translate(_BIT_REVERSAL_TABLE)) ^ 0xFFFFFFFF
    return section + crc.to_bytes(4, "little").translate(_BIT_REVERSAL_TABLE)
