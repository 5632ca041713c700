"""Parses the headers of MPEG-2, H.264 and HEVC coded pictures without decoding them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

START_CODE = b"\0\0\1"
_SLICE_HEADER_BYTES = 16
_MAX_PARAMETER_SET_BYTES = 4096
_ATSC_CAPTION_IDENTIFIER = b"GA94\x03"
_SEI_REGISTERED_USER_DATA, _SEI_RECOVERY_POINT = 4, 6


@dataclass(slots=True)
class PictureHeader:
    is_key: bool = False  # a random access point: decoding can start here
    is_closed_gop: bool = False  # the pictures that precede this one in presentation order are decodable too
    is_gradual_refresh: bool = False  # output is complete only from the next key picture
    is_intra: bool = False
    is_reference: bool = True
    is_field: bool = False
    frame_number: int = 0  # equal in both fields of a frame
    has_sequence_header: bool = False
    cc_data: bytes = b""  # closed caption triplets


class HeaderParser(ABC):
    """Parses one stream's picture headers in decoding order, and tracks its parameter sets."""

    access_unit_pattern: ClassVar[re.Pattern[bytes]]  # matches the first bytes of an access unit
    picture_pattern: ClassVar[re.Pattern[bytes]]  # matches exactly once per picture or field
    _slice_pattern: ClassVar[re.Pattern[bytes]]

    def __init__(self) -> None:
        self.sequence_header = b""
        self._parameter_sets: dict[tuple[int, int], bytes] = {}
        self._parameters_changed = False

    @property
    def parameter_sets(self) -> bytes:
        """The active parameter sets, delimited by start codes."""
        return b"".join(START_CODE + unit for _, unit in sorted(self._parameter_sets.items()))

    def contains_slice_header(self, data: bytes, start: int) -> bool:
        """Return True if `data[start:]`, a prefix of a picture, contains every byte that `parse_header` reads."""
        match = self._slice_pattern.search(data, start)
        return match is not None and match.end() + _SLICE_HEADER_BYTES <= len(data)

    def parse_header(self, units: Iterable[bytes]) -> PictureHeader | None:
        """Return the header of the first picture in the NAL `units`, or None if they end before its first slice."""
        header = PictureHeader()
        for unit in units:
            if len(unit) > 1 and self._parse_unit(unit, header):
                # A picture that carries new parameter sets must not be skipped.
                header.is_reference |= self._parameters_changed
                self._parameters_changed = False
                return header
        return None

    @abstractmethod
    def _parse_unit(self, unit: bytes, header: PictureHeader) -> bool:
        """Update `header` from `unit`. Return True once `header` is complete."""

    def _store_parameter_set(self, unit_type: int, parameter_set_id: int, unit: bytes) -> None:
        unit = unit[:_MAX_PARAMETER_SET_BYTES]
        self._parameters_changed |= self._parameter_sets.get((unit_type, parameter_set_id)) != unit
        self._parameter_sets[unit_type, parameter_set_id] = unit


class Mpeg2HeaderParser(HeaderParser):
    """ISO/IEC 13818-2, 6.2."""

    access_unit_pattern = re.compile(rb"\0\0\x01[\0\xb3\xb8]")
    picture_pattern = re.compile(rb"\0\0\x01\0")
    _slice_pattern = re.compile(rb"\0\0\x01[\x01-\xaf]")

    def _parse_unit(self, unit: bytes, header: PictureHeader) -> bool:
        start_code = unit[0]
        if start_code == 0x00 and len(unit) > 2:  # picture header
            picture_coding_type = unit[2] >> 3 & 7
            header.is_key = header.is_intra = picture_coding_type == 1 and bool(self.sequence_header)
            header.is_reference, header.frame_number = picture_coding_type != 3, unit[1] << 2 | unit[2] >> 6
        elif start_code == 0xB5:
            extension_id = unit[1] >> 4
            if extension_id == 8 and len(unit) > 3:  # picture coding extension
                header.is_field = unit[3] & 3 != 3
            elif extension_id in (1, 2) and self.sequence_header:  # sequence and sequence display extensions
                self._store_parameter_set(1, extension_id, unit)
                self.sequence_header += unit if len(self.sequence_header) < 64 else b""
            elif extension_id == 3:  # new quantiser matrices, which also apply to later pictures
                self._parameters_changed = True
        elif start_code == 0xB2:  # user data
            header.cc_data += _parse_cc_data(unit[1:])
        elif start_code == 0xB3:  # sequence header
            self._parameter_sets.clear()
            self._store_parameter_set(0, 0, unit)
            self.sequence_header, header.has_sequence_header = unit[:5], True
        elif start_code == 0xB8 and len(unit) > 4:  # GOP header
            header.is_closed_gop = bool(unit[4] & 0x40)
        return 0x01 <= start_code <= 0xAF


class H264HeaderParser(HeaderParser):
    """ITU-T H.264, 7.3."""

    _FIRST_SLICE = rb"[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]"
    access_unit_pattern = re.compile(rb"\0\0\x01(?:[\x06\x09\x27\x47\x67\x28\x48\x68]|%b)" % _FIRST_SLICE)
    picture_pattern = _slice_pattern = re.compile(rb"\0\0\x01" + _FIRST_SLICE)

    def __init__(self) -> None:
        super().__init__()
        self._field_flag_offset: int | None = None  # None if frame_mbs_only_flag is set

    def _parse_unit(self, unit: bytes, header: PictureHeader) -> bool:
        unit_type = unit[0] & 0x1F
        if unit_type in (1, 2, 5):
            self._parse_slice_header(unit, header)
            return True
        if unit_type == 6:
            for payload_type, payload in _iter_sei_messages(unit[1:]):
                if payload_type == _SEI_RECOVERY_POINT:
                    header.is_key = True
                elif payload_type == _SEI_REGISTERED_USER_DATA:
                    header.cc_data += _parse_cc_data(payload[3:])
        elif unit_type == 7:  # SPS
            header.has_sequence_header = True
            self._store_parameter_set(unit_type, _BitReader(unit[4:8]).read_golomb() & 0x1F, unit)
            if unit != self.sequence_header:
                self.sequence_header, self._field_flag_offset = unit, _parse_field_flag_offset(unit)
        elif unit_type == 8:  # PPS
            self._store_parameter_set(unit_type, _BitReader(unit[1:5]).read_golomb() & 0xFF, unit)
        return False

    def _parse_slice_header(self, unit: bytes, header: PictureHeader) -> None:
        reader = _BitReader(unit[1:_SLICE_HEADER_BYTES])
        reader.read_golomb()  # first_mb_in_slice
        header.is_intra = reader.read_golomb() % 5 in (2, 4)
        is_idr = unit[0] & 0x1F == 5
        # Some broadcasters signal a random access point only by parameter sets before an intra picture.
        header.is_key = bool(self.sequence_header) and (
            is_idr or header.is_key or (header.is_intra and header.has_sequence_header)
        )
        header.is_gradual_refresh = header.is_key and not header.is_intra
        header.is_closed_gop = is_idr
        header.is_reference = unit[0] & 0x60 != 0
        if self._field_flag_offset is not None:
            reader.read_golomb()  # pic_parameter_set_id
            header.frame_number = reader.read_bits(self._field_flag_offset)
            header.is_field = bool(reader.read_bits(1))


class HevcHeaderParser(HeaderParser):
    """ITU-T H.265, 7.3."""

    _FIRST_SLICE = rb"[\0-\x2a][\x01-\x07][\x80-\xff]"
    access_unit_pattern = re.compile(rb"\0\0\x01(?:[\x40\x42\x44\x46\x4e]|%b)" % _FIRST_SLICE)
    picture_pattern = _slice_pattern = re.compile(rb"\0\0\x01" + _FIRST_SLICE)

    def _parse_unit(self, unit: bytes, header: PictureHeader) -> bool:
        unit_type = unit[0] >> 1 & 0x3F
        if unit[0] & 1 or unit[1] >> 3 or len(unit) < 3:  # only the base layer is decoded
            return False
        if unit_type < 32:  # slice
            header.is_key = header.is_intra = 16 <= unit_type <= 21 and bool(self.sequence_header)
            header.is_closed_gop = 17 <= unit_type <= 20
            # A sub-layer non-reference picture can still be referenced from a higher temporal sub-layer.
            is_top_layer = bool(self.sequence_header) and (unit[1] & 7) - 1 >= self.sequence_header[2] >> 1 & 7
            header.is_reference = not (unit_type <= 14 and unit_type % 2 == 0 and is_top_layer)
            return True
        if unit_type in (32, 33):  # VPS, SPS
            self._store_parameter_set(unit_type, 0, unit)
            self.sequence_header = unit if unit_type == 33 else self.sequence_header
        elif unit_type == 34:  # PPS
            self._store_parameter_set(unit_type, _BitReader(unit[2:6]).read_golomb() & 0x3F, unit)
        elif unit_type == 39 and _ATSC_CAPTION_IDENTIFIER in unit:  # prefix SEI
            header.cc_data += b"".join(
                _parse_cc_data(payload[3:])
                for payload_type, payload in _iter_sei_messages(unit[2:])
                if payload_type == _SEI_REGISTERED_USER_DATA
            )
        return False


HEADER_PARSERS: dict[str, type[HeaderParser]] = {
    "mpeg1video": Mpeg2HeaderParser,
    "mpeg2video": Mpeg2HeaderParser,
    "h264": H264HeaderParser,
    "hevc": HevcHeaderParser,
}


def iter_start_code_units(data: bytes, start: int = 0) -> Iterator[bytes]:
    """Yield the units delimited by start codes in `data[start:]`. The last unit may be truncated."""
    offset = data.find(START_CODE, start)
    while offset >= 0:
        next_offset = data.find(START_CODE, offset + 3)
        yield data[offset + 3 : next_offset] if next_offset >= 0 else data[offset + 3 :]
        offset = next_offset


def iter_length_prefixed_units(data: memoryview, length_size: int) -> Iterator[bytes]:
    """Yield the NAL units of an MP4 or Matroska sample. Long units are truncated, since only headers are parsed."""
    offset = 0
    while offset + length_size < len(data):
        length = int.from_bytes(data[offset : offset + length_size])
        offset += length_size
        yield bytes(data[offset : offset + min(length, _MAX_PARAMETER_SET_BYTES)])
        offset += length


class _BitReader:
    """Returns zeros past the end of the data, so a corrupt header yields wrong values instead of an exception."""

    def __init__(self, escaped_data: bytes) -> None:
        data = _remove_emulation_prevention(escaped_data)
        self._value, self._remaining_bits = int.from_bytes(data), 8 * len(data)

    def read_bits(self, bit_count: int) -> int:
        self._remaining_bits = max(0, self._remaining_bits - bit_count)
        bits = self._value >> self._remaining_bits
        self._value -= bits << self._remaining_bits
        return bits

    def read_golomb(self) -> int:
        """Read an unsigned Exp-Golomb code, ue(v)."""
        leading_zeros = min(self._remaining_bits - self._value.bit_length(), 32)
        return max(0, self.read_bits(2 * leading_zeros + 1) - 1)


def _remove_emulation_prevention(data: bytes) -> bytes:
    return data.replace(b"\0\0\3", b"\0\0")


def _parse_field_flag_offset(sps: bytes) -> int | None:
    """Return the bit count between a slice's pic_parameter_set_id and field_pic_flag, or None if it has no such flag.

    See H.264, 7.3.2.1.1 and 7.3.3.
    """
    reader, colour_plane_bits = _BitReader(sps[4:_MAX_PARAMETER_SET_BYTES]), 0
    reader.read_golomb()
    if sps[1] not in (66, 77, 88):  # the Baseline, Main and Extended profiles lack these fields
        chroma_format = reader.read_golomb()
        colour_plane_bits = 2 * reader.read_bits(1) if chroma_format == 3 else 0
        reader.read_golomb(), reader.read_golomb(), reader.read_bits(1)
        if reader.read_bits(1):
            for list_index in range(12 if chroma_format == 3 else 8):
                _skip_scaling_list(reader, 16 if list_index < 6 else 64)
    frame_number_bits = min(reader.read_golomb(), 12) + 4
    picture_order_count_type = reader.read_golomb()
    if picture_order_count_type == 0:
        reader.read_golomb()
    elif picture_order_count_type == 1:
        reader.read_bits(1), reader.read_golomb(), reader.read_golomb()
        for _ in range(min(reader.read_golomb(), 255)):
            reader.read_golomb()
    reader.read_golomb(), reader.read_bits(1), reader.read_golomb(), reader.read_golomb()
    return None if reader.read_bits(1) else colour_plane_bits + frame_number_bits


def _skip_scaling_list(reader: _BitReader, length: int) -> None:
    scale = 8
    for _ in range(length if reader.read_bits(1) else 0):
        code = reader.read_golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -(code // 2))) % 256
        if scale == 0:
            return


def _iter_sei_messages(escaped_data: bytes) -> Iterator[tuple[int, bytes]]:
    data, offset = _remove_emulation_prevention(escaped_data), 0
    while offset + 2 < len(data):
        payload_type, offset = _read_sei_integer(data, offset)
        payload_size, offset = _read_sei_integer(data, offset)
        yield payload_type, data[offset : offset + payload_size]
        offset += payload_size


def _read_sei_integer(data: bytes, offset: int) -> tuple[int, int]:
    """Return the 0xFF-extended integer at `offset`, and the offset after it."""
    start = offset
    while offset < len(data) and data[offset] == 0xFF:
        offset += 1
    return 255 * (offset - start) + (data[offset] if offset < len(data) else 0), offset + 1


def _parse_cc_data(user_data: bytes) -> bytes:
    """Return the valid CEA-608 triplets in ATSC A/53 `user_data`, dropping those of unsupported CEA-708."""
    if len(user_data) < 10 or not user_data.startswith(_ATSC_CAPTION_IDENTIFIER) or not user_data[5] & 0x40:
        return b""
    triplets = user_data[7 : 7 + 3 * (user_data[5] & 0x1F)]
    return b"".join(
        [triplets[offset : offset + 3] for offset in range(0, len(triplets) - 2, 3) if triplets[offset] & 6 == 4]
    )
