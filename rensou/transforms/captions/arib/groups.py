"""Caption stream framing: data groups, management data and data units (STD-B24 volume 1, part 3)."""

import binascii
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rensou.schemas.captions import CaptionPacket

TEXT_UNIT, DRCS_UNIT, TWO_BYTE_DRCS_UNIT = 0x20, 0x30, 0x31
UNIT_SEPARATOR = 0x1F

DataUnit = tuple[int, bytes]  # unit type, payload


class DataGroupError(ValueError):
    """A data group is truncated or does not conform to STD-B24."""


class ByteReader:
    """Reads big-endian fields sequentially. It is truthy while unread bytes remain."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def __bool__(self) -> bool:
        return self._offset < len(self._data)

    def read_bytes(self, size: int) -> bytes:
        self._offset += size
        if self._offset > len(self._data):
            raise DataGroupError
        return self._data[self._offset - size : self._offset]

    def read_uint(self, size: int = 1) -> int:
        return int.from_bytes(self.read_bytes(size))


@dataclass(frozen=True, slots=True)
class LanguageInfo:
    code: str  # ISO 639-2
    display_format: int
    is_utf8: bool


@dataclass(frozen=True, slots=True)
class ManagementGroup:
    time: float
    group_set: int  # set A (0) or B (1): toggles when the management data is updated, not when it is retransmitted
    languages: dict[int, LanguageInfo]  # by language ID
    units: list[DataUnit]


@dataclass(frozen=True, slots=True)
class StatementGroup:
    time: float
    language_id: int  # 1-based
    units: list[DataUnit]


@dataclass(frozen=True, slots=True)
class CorruptGroup:
    time: float
    language_id: int  # from the header, which may itself be corrupt; 0 for management data


DataGroup = ManagementGroup | StatementGroup | CorruptGroup


def read_groups(packets: Iterable[CaptionPacket]) -> Iterator[DataGroup]:
    fragments: list[bytes] = []
    for packet, _ in itertools.groupby(packets):  # consecutive packets with equal time and data are duplicates
        language_id = 0
        try:
            reader = ByteReader(packet.data)
            data_identifier, _, header_size = reader.read_bytes(3)
            if data_identifier not in (0x80, 0x81):
                raise DataGroupError
            reader.read_bytes(header_size & 0x0F)
            header = reader.read_bytes(5)
            language_id, link_number, last_link_number = header[0] >> 2 & 0x0F, header[1], header[2]
            fragments = [*fragments[:link_number], _read_verified_body(header, reader)]
            if len(fragments) != link_number + 1:
                raise DataGroupError
            if link_number >= last_link_number and (body := b"".join(fragments)):
                fragments = []
                if language_id:
                    yield _parse_statement(packet.time, language_id, body)
                else:
                    yield _parse_management(packet.time, header[0] >> 7, body)
        except DataGroupError:
            fragments = []
            yield CorruptGroup(packet.time, language_id)


def find_set_changes(packets: Iterable[CaptionPacket]) -> list[float]:
    """Return the times at which the management data toggles between sets A and B."""
    times, current_set, last_payload = [], None, b""
    for packet in packets:
        data = packet.data
        # Statements and retransmissions are skipped by their header, without parsing their data units.
        header = data[3 + (data[2] & 0x0F) :][:1] if len(data) > 2 else b""
        if not header or header[0] >> 2 & 0x0F or data == last_payload:
            continue
        last_payload = data
        if isinstance(group := next(read_groups([packet]), None), ManagementGroup):
            if current_set not in (None, group.group_set):
                times.append(packet.time)
            current_set = group.group_set
    return times


def _read_verified_body(header: bytes, reader: ByteReader) -> bytes:
    body = reader.read_bytes(int.from_bytes(header[3:]))
    # CRC verification is optional for receivers, so a tool that rewrites captions may leave the CRC at 0.
    if reader.read_uint(2) not in (binascii.crc_hqx(header + body, 0), 0):
        raise DataGroupError
    return body


def _parse_management(time: float, group_set: int, body: bytes) -> ManagementGroup:
    reader, languages = ByteReader(body), {}
    if reader.read_uint() >> 6 == 2:
        reader.read_bytes(5)  # offset time
    for _ in range(reader.read_uint()):
        tag = reader.read_uint()
        if 0x0C <= tag & 0x0F <= 0x0E:
            reader.read_bytes(1)  # display condition
        code, format_byte = reader.read_bytes(3).decode("latin-1").lower(), reader.read_uint()
        languages[(tag >> 5) + 1] = LanguageInfo(code, format_byte >> 4, is_utf8=format_byte >> 2 & 3 == 1)
    return ManagementGroup(time, group_set, languages, _read_data_units(reader))


def _parse_statement(time: float, language_id: int, body: bytes) -> StatementGroup:
    reader = ByteReader(body)
    if reader.read_uint() >> 6 in (1, 2):
        reader.read_bytes(5)  # start time; the packet's timestamp takes precedence
    return StatementGroup(time, language_id, _read_data_units(reader))


def _read_data_units(group_reader: ByteReader) -> list[DataUnit]:
    reader, units = ByteReader(group_reader.read_bytes(group_reader.read_uint(3))), []
    while reader:
        if reader.read_uint() != UNIT_SEPARATOR:
            raise DataGroupError
        units.append((reader.read_uint(), reader.read_bytes(reader.read_uint(3))))
    return units
