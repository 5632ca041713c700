"""Multiplexing of video, captions and PSI/SI sections into ISDB-style transport stream packets."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from rensou.demo import tables
from rensou.demo.encoder import build_caption_packets
from rensou.demo.model import Broadcast
from rensou.schemas.captions import CaptionPacket

_PAYLOAD_BYTES, _TICKS_PER_SECOND, _TIMESTAMP_MODULUS = 184, 90_000, 1 << 33
_DECODER_DELAY = 0.3  # seconds between a packet's PCR and its DTS
# STD-B24's PES private data for captions, followed by one stuffing byte.
_CAPTION_PES_EXTENSION = b"\x8eCCIS\x01\x3f".ljust(18, b"\xff")


@dataclass(frozen=True, slots=True)
class EncodedPicture:
    data: bytes
    presentation_time: float
    decode_time: float
    is_keyframe: bool


def mux_broadcast(broadcast: Broadcast, pictures: Iterable[EncodedPicture]) -> Iterator[bytes]:
    """Yield 188-byte packets. All sections precede each keyframe; a caption is sent shortly before its display time."""
    packetizer, static_sections = _Packetizer(broadcast.clock_start), tables.build_static_sections(broadcast)
    caption_queue: deque[CaptionPacket] = deque()
    if broadcast.captions:
        caption_queue += build_caption_packets(
            broadcast.captions, broadcast.duration, broadcast.profile, broadcast.language
        )
    for picture in pictures:
        if picture.is_keyframe:
            tot_section = tables.build_tot_section(broadcast.start_time + timedelta(seconds=picture.presentation_time))
            for pid, section in (*static_sections, (tables.TOT_PID, tot_section)):
                yield from packetizer.packetize_section(pid, section)
        yield from packetizer.packetize_picture(picture)
        while caption_queue and caption_queue[0].time <= min(picture.decode_time + _DECODER_DELAY, broadcast.duration):
            yield from packetizer.packetize_caption(caption_queue.popleft())


class _Packetizer:
    def __init__(self, clock_start: float) -> None:
        self._start_ticks = round(clock_start * _TICKS_PER_SECOND)
        self._continuity_counters: Counter[int] = Counter()

    def packetize_section(self, pid: int, section: bytes) -> Iterator[bytes]:
        data = b"\x00" + section
        return self._split_payload(pid, data + b"\xff" * (-len(data) % _PAYLOAD_BYTES))

    def packetize_picture(self, picture: EncodedPicture) -> Iterator[bytes]:
        pts, dts = self._encode_timestamp(3, picture.presentation_time), self._encode_timestamp(1, picture.decode_time)
        pcr = self._convert_to_ticks(picture.decode_time - _DECODER_DELAY) << 15 | 0x7E00
        adaptation = bytes([0x10 | picture.is_keyframe << 6]) + pcr.to_bytes(6)
        pes_header = b"\x00\x00\x01\xe0\x00\x00\x84\xc0\x0a" + pts + dts
        return self._split_payload(tables.VIDEO_PID, pes_header + picture.data, adaptation)

    def packetize_caption(self, packet: CaptionPacket) -> Iterator[bytes]:
        header = self._encode_timestamp(2, packet.time) + _CAPTION_PES_EXTENSION
        body = bytes([0x80, 0x81, len(header)]) + header + packet.data
        return self._split_payload(tables.CAPTION_PID, b"\x00\x00\x01\xbd" + len(body).to_bytes(2) + body)

    def _convert_to_ticks(self, time: float) -> int:
        return (self._start_ticks + round(time * _TICKS_PER_SECOND)) % _TIMESTAMP_MODULUS

    def _encode_timestamp(self, prefix: int, time: float) -> bytes:
        ticks = self._convert_to_ticks(time)
        bit_fields = (ticks >> 30) << 33 | (ticks >> 15 & 0x7FFF) << 17 | (ticks & 0x7FFF) << 1
        return (prefix << 36 | bit_fields | 0x1_0001_0001).to_bytes(5)

    def _split_payload(self, pid: int, data: bytes, adaptation: bytes = b"") -> Iterator[bytes]:
        """Split `data` into packets. `adaptation` is the content of the first packet's adaptation field."""
        offset = 0
        while offset < len(data):
            chunk = data[offset : offset + _PAYLOAD_BYTES - (len(adaptation) + 1 if adaptation else 0)]
            adaptation_field = b""
            if field_size := _PAYLOAD_BYTES - len(chunk):
                field_content = bytes([field_size - 1]) + (adaptation or b"\x00")
                adaptation_field = field_content.ljust(field_size, b"\xff")[:field_size]
            control_bits = (0x30 if field_size else 0x10) | self._continuity_counters[pid] % 16
            header = 0x47 << 24 | (offset == 0) << 22 | pid << 8 | control_bits
            yield header.to_bytes(4) + adaptation_field + chunk
            self._continuity_counters[pid] += 1
            offset, adaptation = offset + len(chunk), b""
