"""Program-specific information: section reassembly, the PAT and the PMT (ISO/IEC 13818-1, 2.4.4)."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from rensou.schemas.captions import CaptionFormat
from rensou.transforms.demux.mpegts.packets import PacketBlock
from rensou.transforms.demux.mpegts.payload_units import PayloadUnit, PayloadUnitReader

BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
PAT_PID = 0x0000
PAT_TABLE_ID, PMT_TABLE_ID = 0x00, 0x02

# Values of stream_type.
_VIDEO_CODECS = {0x01: "mpeg1video", 0x02: "mpeg2video", 0x1B: "h264", 0x24: "hevc"}
# MPEG-4, JPEG 2000, VVC, AVS, Dirac, VC-1
_UNSUPPORTED_VIDEO_TYPES = {0x10, 0x21, 0x33, 0x42, 0xD1, 0xD2, 0xD4, 0xEA}
_PRIVATE_PES_TYPE, _METADATA_PES_TYPE, _BLU_RAY_SUBTITLE_TYPE = 0x06, 0x15, 0x90
# Values of descriptor_tag.
_LANGUAGE_TAG, _STREAM_IDENTIFIER_TAG, _DATA_COMPONENT_TAG = 0x0A, 0x52, 0xFD
_VBI_TELETEXT_TAG, _TELETEXT_TAG, _SUBTITLING_TAG = 0x46, 0x56, 0x59

_MAX_UNIT_BYTES = 4096 + 184  # every section of a payload unit starts in its first packet
_ONE_SEG_PMT_PIDS = range(0x1FC8, 0x1FD0)

Descriptors = dict[int, bytes]  # descriptor_tag -> body


class SectionReader:
    """Reassembles the sections on `pid`."""

    def __init__(self, pid: int) -> None:
        self._unit_reader = PayloadUnitReader(pid)
        self._partial_section = b""

    def read_block(self, block: PacketBlock) -> Iterator[tuple[int, bytes]]:
        """Yield (file offset, section) for each complete section."""
        for unit in self._unit_reader.read_block(block):
            yield from self._split_sections(unit, self._partial_section, keep_remainder=True)
        # The next unit may start several blocks later. Waiting for it would drop packets on the PIDs in this table.
        if pending_unit := self._unit_reader.pending_unit:
            yield from self._split_sections(pending_unit, self._partial_section, keep_remainder=False)

    def _split_sections(
        self, unit: PayloadUnit, partial_section: bytes, keep_remainder: bool
    ) -> Iterator[tuple[int, bytes]]:
        data = unit.data[:_MAX_UNIT_BYTES]
        start = 1 + data[0] if data else 0  # pointer_field
        if partial_section:
            section = partial_section + data[1:start]
            if len(section) >= (size := _read_section_size(section, 0)):
                yield unit.offset, section[:size]
        while (
            start < len(data) and data[start] != 0xFF and (end := start + _read_section_size(data, start)) <= len(data)
        ):
            yield unit.offset, data[start:end]
            start = end
        if keep_remainder:
            self._partial_section = data[start:] if data[start : start + 1] != b"\xff" else b""


def _read_section_size(data: bytes, offset: int) -> int:
    return 3 + read_uint12(data, offset + 1)


def read_uint12(data: bytes, offset: int) -> int:
    """Return the low 12 bits of the big-endian 16-bit field at `offset`."""
    return int.from_bytes(data[offset : offset + 2]) & 0x0FFF


def has_valid_crc(section: bytes) -> bool:
    """Check CRC_32. MPEG's CRC equals zlib's with the bit order of each byte reversed."""
    return len(section) >= 12 and zlib.crc32(section.translate(BIT_REVERSAL_TABLE)) == 0xFFFFFFFF


def is_current_section(section: bytes) -> bool:
    """Return True if `section` has a valid CRC and its current_next_indicator is set."""
    return has_valid_crc(section) and bool(section[5] & 1)


def _parse_descriptors(data: bytes) -> Descriptors:
    """Return the first descriptor for each tag."""
    descriptors: Descriptors = {}
    offset = 0
    while offset + 2 <= len(data):
        descriptors.setdefault(data[offset], data[offset + 2 : offset + 2 + data[offset + 1]])
        offset += 2 + data[offset + 1]
    return descriptors


def iter_loop_entries(section: bytes, offset: int, header_size: int) -> Iterator[tuple[bytes, Descriptors]]:
    """Yield (header, descriptors) for each entry of the loop at `offset`.

    Each header has `header_size` bytes, and ends with the length of the descriptors that follow it.
    """
    body = section[:-4]
    while offset + header_size <= len(body):
        end = offset + header_size + read_uint12(body, offset + header_size - 2)
        yield body[offset : offset + header_size], _parse_descriptors(body[offset + header_size : end])
        offset = end


def parse_pat(section: bytes) -> dict[int, int]:
    """Return the PMT PID for each service ID (program_number)."""
    entries = (
        (section[offset : offset + 2], section[offset + 2 : offset + 4]) for offset in range(8, len(section) - 7, 4)
    )
    return {int.from_bytes(service_id): int.from_bytes(pid) & 0x1FFF for service_id, pid in entries if any(service_id)}


@dataclass(frozen=True, slots=True)
class CaptionComponent:
    """A PMT entry for an elementary stream that may carry captions."""

    pid: int
    format: CaptionFormat
    language: str | None = None
    teletext_descriptor: bytes = b""
    is_declared: bool = True  # False if a remuxer dropped the descriptors, so only the payload identifies the stream


@dataclass(frozen=True, slots=True)
class ProgramMapTable:
    video: tuple[int, str] | None  # PID and codec
    has_unsupported_video: bool  # a video stream whose codec has no header parser
    captions: tuple[CaptionComponent, ...]
    is_one_seg: bool


def parse_pmt(section: bytes, pmt_pid: int) -> ProgramMapTable:
    videos, has_unsupported_video, captions = [], False, []
    for header, descriptors in iter_loop_entries(section, 12 + read_uint12(section, 10), 5):
        stream_type, pid = header[0], int.from_bytes(header[1:3]) & 0x1FFF
        if stream_type in _VIDEO_CODECS:
            videos.append((pid, _VIDEO_CODECS[stream_type]))
        elif stream_type == _PRIVATE_PES_TYPE and (component := _parse_caption_component(pid, descriptors)):
            captions.append(component)
        elif stream_type == _METADATA_PES_TYPE:  # timed ID3, which may wrap ARIB captions
            captions.append(CaptionComponent(pid, "arib", is_declared=False))
        elif stream_type == _BLU_RAY_SUBTITLE_TYPE and b"HDMV" in section:
            captions.append(CaptionComponent(pid, "bitmap", _parse_language(descriptors.get(_LANGUAGE_TAG))))
        has_unsupported_video |= stream_type in _UNSUPPORTED_VIDEO_TYPES
    is_one_seg = pmt_pid in _ONE_SEG_PMT_PIDS or any(component.format == "arib-oneseg" for component in captions)
    return ProgramMapTable(videos[0] if videos else None, has_unsupported_video, tuple(captions), is_one_seg)


def _parse_caption_component(pid: int, descriptors: Descriptors) -> CaptionComponent | None:
    if (teletext := descriptors.get(_TELETEXT_TAG, descriptors.get(_VBI_TELETEXT_TAG))) is not None:
        subtitle_languages = [
            teletext[offset : offset + 3]
            for offset in range(0, len(teletext) - 4, 5)
            if teletext[offset + 3] >> 3 in (2, 5)
        ]
        language = _parse_language(subtitle_languages[0] if subtitle_languages else teletext)
        return CaptionComponent(pid, "teletext", language, teletext, bool(subtitle_languages))
    if _SUBTITLING_TAG in descriptors:
        return CaptionComponent(pid, "bitmap", _parse_language(descriptors[_SUBTITLING_TAG]))
    component_tag = descriptors[_STREAM_IDENTIFIER_TAG][0] if descriptors.get(_STREAM_IDENTIFIER_TAG) else None
    if component_tag is not None and component_tag != 0x87 and not 0x30 <= component_tag <= 0x37:
        return None  # not a caption component: superimposed text, for example
    data_component_id = descriptors.get(_DATA_COMPONENT_TAG, b"")[:2]
    is_declared = data_component_id in (b"\x00\x08", b"\x00\x12")
    if not is_declared and descriptors.keys() - {_STREAM_IDENTIFIER_TAG, _LANGUAGE_TAG}:
        return None
    is_one_seg = data_component_id == b"\x00\x12" or component_tag == 0x87
    language = _parse_language(descriptors.get(_LANGUAGE_TAG))
    return CaptionComponent(pid, "arib-oneseg" if is_one_seg else "arib", language, is_declared=is_declared)


def _parse_language(descriptor: bytes | None) -> str | None:
    language_code = (descriptor or b"")[:3]
    return language_code.decode() if len(language_code) == 3 and language_code.isalpha() else None
