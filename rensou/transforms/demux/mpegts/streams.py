"""Readers for one elementary stream of a transport stream: video pictures or caption packets."""

from collections import Counter
from collections.abc import Callable

from rensou.schemas.video import CodecConfig
from rensou.transforms.demux.bitstream import HEADER_PARSERS, PictureHeader, iter_start_code_units
from rensou.transforms.demux.mpegts.id3 import iter_arib_payloads
from rensou.transforms.demux.mpegts.packets import PacketBlock
from rensou.transforms.demux.mpegts.payload_units import PayloadUnit, PayloadUnitReader, parse_pes_header
from rensou.transforms.demux.mpegts.psi import BIT_REVERSAL_TABLE, CaptionComponent
from rensou.transforms.demux.picture_index import DAMAGED, DISCARDED, LOSS_AFTER, REFERENCE, PictureTable

_ARIB_CAPTION_PREFIX = b"\x80\xff"  # superimposed alerts start with 0x81
_PREFIX_PACKETS = 2  # enough for the headers of most pictures
_PROBE_UNIT_COUNT = 32  # the first units are read in full, to detect several pictures per PES packet


class VideoStreamReader:
    """Appends a record to `pictures` for each coded picture on `pid`."""

    def __init__(self, pid: int, codec: str, pictures: PictureTable, get_packet_size: Callable[[int], int]) -> None:
        self.pictures = pictures
        self.is_aligned = True  # each PES packet contains exactly one picture
        self._unit_reader = PayloadUnitReader(pid, _PREFIX_PACKETS)
        self._get_packet_size = get_packet_size
        self._codec, self._parser = codec, HEADER_PARSERS[codec]()
        self._codec_changes: list[tuple[int, str]] = []
        self._unit_count = 0
        self._first_field: PictureHeader | None = None

    @property
    def damage(self) -> Counter[str]:
        return self._unit_reader.damage

    def queue_codec_change(self, offset: int, codec: str) -> None:
        """Parse the units from file `offset` onwards as `codec`."""
        self._codec_changes.append((offset, codec))

    def read_block(self, block: PacketBlock) -> None:
        for unit in self._unit_reader.read_block(block):
            self._read_unit(unit, DAMAGED)

    def flush(self) -> None:
        # A recording normally ends inside a picture, so truncation of the last one is not counted as damage.
        for unit in self._unit_reader.flush():
            self._read_unit(unit, DISCARDED)
        if self._first_field or not self.is_aligned:
            self.pictures.extend_last_picture(0, DISCARDED)

    def _read_unit(self, unit: PayloadUnit, truncation_flag: int) -> None:
        while self._codec_changes and self._codec_changes[0][0] <= unit.offset:
            if (codec := self._codec_changes.pop(0)[1]) != self._codec:
                self._codec, self._parser = codec, HEADER_PARSERS[codec]()
        pes_header = parse_pes_header(unit.data) or parse_pes_header(unit.read_all())
        if pes_header is None:
            self.damage["corrupt_packets"] += 1
            self.pictures.extend_last_picture(0, LOSS_AFTER)
            return
        pts, dts, payload_start, payload_end = pes_header
        flags = LOSS_AFTER if unit.has_internal_loss or unit.has_loss_after else 0
        if unit.has_internal_loss:
            flags |= DAMAGED
        elif unit.has_loss_after:
            is_complete = len(unit.read_all()) >= payload_end if payload_end else unit.ends_with_stuffing
            if not is_complete:
                flags |= truncation_flag

        header, picture_count = self._parse_picture_header(unit, payload_start)
        if header and self._is_second_field(header):
            self._first_field = None
            self.pictures.extend_last_picture(unit.end_offset, flags | REFERENCE * header.is_reference, header.cc_data)
        elif pts is None or dts is None or (picture_count == 0 and not unit.has_internal_loss):
            # A continuation of the previous picture, or pictures that have no timestamp to be addressed by.
            self.is_aligned &= header is None
            self.pictures.extend_last_picture(unit.end_offset, flags, header.cc_data if header else b"")
        else:
            header = header or PictureHeader()
            self._first_field = header if header.is_field and picture_count == 1 else None
            if header.is_key:
                parser, pid, packet_size = self._parser, self._unit_reader.pid, self._get_packet_size(unit.offset)
                config = CodecConfig(self._codec, pid, packet_size, parser.parameter_sets, parser.sequence_header)
                self.pictures.set_config(config)
            self.pictures.append_picture(unit.offset, unit.end_offset - unit.offset, pts, dts, header, flags)

    def _is_second_field(self, header: PictureHeader) -> bool:
        return (
            self._first_field is not None
            and header.is_field
            and header.frame_number == self._first_field.frame_number
            and not (header.has_sequence_header or header.is_closed_gop)
        )

    def _parse_picture_header(self, unit: PayloadUnit, payload_start: int) -> tuple[PictureHeader | None, int]:
        """Return the header of the first picture that starts in `unit`, and the number of pictures or fields that do.

        The count is a lower bound unless the unit was read in full.
        """
        parser, data = self._parser, unit.data
        self._unit_count += 1
        is_probing = self._unit_count <= _PROBE_UNIT_COUNT
        if is_probing or not self.is_aligned or not parser.contains_slice_header(data, payload_start):
            data = unit.read_all()
        match = parser.access_unit_pattern.search(data, payload_start)
        if match is None:
            return None, 0
        picture_start = match.start()
        header = parser.parse_header(iter_start_code_units(data, picture_start))
        if header is None:
            return None, 1
        picture_count = 1
        if header.is_field or is_probing:
            picture_count = len(parser.picture_pattern.findall(unit.read_all(), payload_start))
        # Slice data before the access unit belongs to the previous picture, which therefore spans two PES packets.
        has_leading_data = picture_start > payload_start + 1 and (
            data[payload_start:picture_start].lstrip(b"\0")[:1] not in (b"", b"\1")
        )
        if (has_leading_data or picture_count > 1 + header.is_field) and not unit.has_internal_loss:
            self.is_aligned = False
        return header, picture_count


class CaptionStreamReader:
    """Collects (file offset, PTS or -1, payload) in `packets` for each caption PES packet of `component`."""

    def __init__(self, component: CaptionComponent) -> None:
        self.packets: list[tuple[int, int, bytes]] = []
        self._unit_reader = PayloadUnitReader(component.pid)
        self._extract_payloads = (
            _TeletextSubtitleFilter(component.teletext_descriptor).extract_payloads
            if component.format == "teletext"
            else _extract_arib_payloads
        )

    @property
    def damage(self) -> Counter[str]:
        return self._unit_reader.damage

    def read_block(self, block: PacketBlock) -> None:
        for unit in self._unit_reader.read_block(block):
            self._read_unit(unit, is_last=False)

    def flush(self) -> None:
        for unit in self._unit_reader.flush():
            self._read_unit(unit, is_last=True)

    def _read_unit(self, unit: PayloadUnit, is_last: bool) -> None:
        pes_header = parse_pes_header(unit.data)
        if pes_header is None:
            return
        pts, _, payload_start, payload_end = pes_header
        # Losing the start of the next unit also sets `has_internal_loss`, so PES_packet_length takes precedence.
        if len(unit.data) < payload_end if payload_end else unit.has_internal_loss:
            self.damage["damaged_captions"] += not is_last
        else:
            payloads = self._extract_payloads(unit.data[payload_start:payload_end])
            self.packets += [(unit.offset, -1 if pts is None else pts, payload) for payload in payloads]


def _extract_arib_payloads(payload: bytes) -> list[bytes]:
    if payload.startswith(_ARIB_CAPTION_PREFIX):
        return [payload]
    return [unwrapped for unwrapped in iter_arib_payloads(payload) if unwrapped.startswith(_ARIB_CAPTION_PREFIX)]


class _TeletextSubtitleFilter:
    """Selects the PES packets of subtitle pages. Other teletext is about 100 MB/hour (ETSI EN 300 472, 300 706)."""

    _DATA_UNIT_SIZE = 46
    _HAMMING_DATA_BITS = bytes(
        sum((BIT_REVERSAL_TABLE[byte] >> 2 * bit + 1 & 1) << bit for bit in range(4)) for byte in range(256)
    )

    def __init__(self, descriptor: bytes) -> None:
        entries = (descriptor[offset + 3 : offset + 5] for offset in range(0, len(descriptor) - 4, 5))
        self._subtitle_pages = {
            (type_and_magazine & 7, page) for type_and_magazine, page in entries if type_and_magazine >> 3 in (2, 5)
        }
        self._active_magazines: set[int] = set()  # magazines that are transmitting a subtitle page

    def extract_payloads(self, payload: bytes) -> list[bytes]:
        """Update the page state from `payload`, and return it if it affects a subtitle page."""
        nibbles, is_match = payload.translate(self._HAMMING_DATA_BITS), False
        for offset in range(1, len(payload) - self._DATA_UNIT_SIZE + 1, self._DATA_UNIT_SIZE):
            if payload[offset] not in (2, 3):
                continue
            magazine, row = nibbles[offset + 4] & 7, nibbles[offset + 4] >> 3 | nibbles[offset + 5] << 1
            is_match |= magazine in self._active_magazines or row == 29  # packet 29 sets a magazine's character set
            if row == 0:  # a page header starts one page and terminates the previous one
                page, subtitle_flag = nibbles[offset + 6] | nibbles[offset + 7] << 4, nibbles[offset + 11] & 8
                if (magazine, page) in self._subtitle_pages or (subtitle_flag and page != 0xFF):
                    self._active_magazines.add(magazine)
                    is_match = True
                else:
                    self._active_magazines.discard(magazine)
        return [payload] if is_match else []
