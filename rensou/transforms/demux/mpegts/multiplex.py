"""Routes transport stream packets by the PAT and PMTs. All services are read, so selection can be deferred."""

from bisect import bisect_right
from collections import defaultdict
from itertools import chain

from rensou.schemas.captions import CaptionFormat
from rensou.schemas.video import CodecConfig
from rensou.transforms.demux.mpegts.packets import PacketBlock
from rensou.transforms.demux.mpegts.psi import (
    PAT_PID,
    PAT_TABLE_ID,
    PMT_TABLE_ID,
    ProgramMapTable,
    SectionReader,
    is_current_section,
    parse_pat,
    parse_pmt,
)
from rensou.transforms.demux.mpegts.service_information import SI_PIDS, ServiceInformation
from rensou.transforms.demux.mpegts.streams import CaptionStreamReader, VideoStreamReader
from rensou.transforms.demux.picture_index import PictureTable

_ONE_SEG_PMT_PID = 0x1FC8


class Multiplex:
    """Demuxing state of a transport stream. If `requested_service_id` is set, only its elementary streams are read."""

    def __init__(self, requested_service_id: int | None) -> None:
        self.service_information = ServiceInformation()
        self.pmt_pids: dict[int, int] = {}  # service ID -> PMT PID, in PAT order
        # service ID -> (file offset, PMT) for each version
        self.pmt_history: defaultdict[int, list[tuple[int, ProgramMapTable]]] = defaultdict(list)
        self.video_readers: dict[int, VideoStreamReader] = {}
        self.caption_readers: dict[tuple[int, CaptionFormat], CaptionStreamReader] = {}
        self.config_indices: dict[CodecConfig, int] = {}
        self.cc_buffer = bytearray()
        self._requested_service_id = requested_service_id
        self._pat_reader = SectionReader(PAT_PID)
        # One-seg recordings have no PAT, because the PMT PID is fixed.
        self._pmt_readers = {_ONE_SEG_PMT_PID: SectionReader(_ONE_SEG_PMT_PID)}
        self._si_readers = [SectionReader(pid) for pid in SI_PIDS]
        self._last_sections: dict[bytes, bytes] = {}
        self._packet_sizes: list[tuple[int, int]] = []

    def read_block(self, block: PacketBlock) -> None:
        for offset, packet_size in block.packet_sizes:
            if not self._packet_sizes or self._packet_sizes[-1][1] != packet_size:
                self._packet_sizes.append((offset, packet_size))
        # PSI is read first, so that packets which precede their PMT in the block are not dropped.
        self._read_psi(block)
        for si_reader in self._si_readers:
            for offset, section in si_reader.read_block(block):
                self.service_information.read_section(offset, section)
        for reader in self._get_stream_readers():
            reader.read_block(block)

    def flush(self) -> None:
        for reader in self._get_stream_readers():
            reader.flush()

    def _get_stream_readers(self) -> list[VideoStreamReader | CaptionStreamReader]:
        return list(chain(self.video_readers.values(), self.caption_readers.values()))

    def _read_psi(self, block: PacketBlock) -> None:
        for _, section in self._pat_reader.read_block(block):
            if section[0] == PAT_TABLE_ID and self._register_section(section):
                for service_id, pid in parse_pat(section).items():
                    self.pmt_pids[service_id] = pid
                    self._pmt_readers.setdefault(pid, SectionReader(pid))
        pmt_sections = [
            (offset, section, pid)
            for pid, reader in self._pmt_readers.items()
            for offset, section in reader.read_block(block)
        ]
        for offset, section, pid in sorted(pmt_sections):
            service_id = int.from_bytes(section[3:5])
            is_stale = service_id in self.pmt_history and offset < self.pmt_history[service_id][-1][0]
            if section[0] == PMT_TABLE_ID and not is_stale and self._register_section(section):
                self.pmt_pids.setdefault(service_id, pid)
                self._apply_pmt(service_id, offset, parse_pmt(section, pid))

    def _register_section(self, section: bytes) -> bool:
        """Store `section` and return True if it is current and differs from the last one of its sub-table.

        Content is compared instead of version_number, because concatenated recordings reuse version numbers.
        """
        key = section[:1] + section[3:5]
        if self._last_sections.get(key) == section or not is_current_section(section):
            return False
        self._last_sections[key] = section
        return True

    def _apply_pmt(self, service_id: int, offset: int, pmt: ProgramMapTable) -> None:
        self.pmt_history[service_id].append((offset, pmt))
        if self._requested_service_id not in (None, service_id):
            return
        if pmt.video:
            pid, codec = pmt.video
            if pid not in self.video_readers:
                pictures = PictureTable(self.config_indices, self.cc_buffer)
                self.video_readers[pid] = VideoStreamReader(pid, codec, pictures, self._get_packet_size)
            self.video_readers[pid].queue_codec_change(offset, codec)
        for component in pmt.captions:
            if component.format != "bitmap" and (component.pid, component.format) not in self.caption_readers:
                self.caption_readers[component.pid, component.format] = CaptionStreamReader(component)

    def _get_packet_size(self, offset: int) -> int:
        return self._packet_sizes[bisect_right(self._packet_sizes, offset, key=lambda run: run[0]) - 1][1]
