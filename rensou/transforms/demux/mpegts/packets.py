"""Locates transport stream packets and parses their headers, vectorised per block (ISO/IEC 13818-1, 2.4.3)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

TS_PACKET_SIZE = 188
PACKET_SIZES = (188, 192, 204)  # plain, with a 4-byte timecode prefix, with a 16-byte parity suffix
SYNC_BYTE = 0x47
BLOCK_BYTES = 8 << 20
MAX_LEADING_JUNK_BYTES = 64 << 20
_SYNC_PACKET_COUNT = 5  # consecutive packets required to acquire sync
LOOKAHEAD_BYTES = (_SYNC_PACKET_COUNT + 1) * max(PACKET_SIZES)

# Masks for the 32-bit packet header.
_TRANSPORT_ERROR, PAYLOAD_UNIT_START = 0x80_0000, 0x40_0000
SCRAMBLED, HAS_ADAPTATION_FIELD, HAS_PAYLOAD = 0x80, 0x20, 0x10

Offsets = NDArray[np.int64]
_PacketRun = tuple[int, int, int]  # offset, packet count, packet size


@dataclass(slots=True)
class PacketBlock:
    """The packets in a contiguous byte range of a file."""

    data: NDArray[np.uint8]
    file_offset: int  # of `data`
    packet_offsets: Offsets  # relative to `data`
    headers: NDArray[np.uint32]
    pids: NDArray[np.int16]  # -1 if transport_error_indicator is set
    packet_sizes: list[tuple[int, int]]  # (file offset, packet size) for each run of packets


class PacketSynchroniser:
    """Tracks the sync bytes through a file, and resynchronises after junk bytes."""

    def __init__(self, position: int = 0, packet_size: int | None = None) -> None:
        self.position = position
        self.damage: Counter[str] = Counter()
        self.is_truncated = False  # the file ends inside a packet
        self._packet_size = packet_size  # None while out of sync

    def split_packets(self, data: NDArray[np.uint8], is_final: bool) -> PacketBlock:
        """Locate the packets in `data`, which starts at file offset `position`, and advance `position`.

        Unless `is_final`, packets that start in the last LOOKAHEAD_BYTES are deferred to the next call.
        """
        file_offset, offset = self.position, 0
        limit = len(data) if is_final else len(data) - LOOKAHEAD_BYTES
        runs: list[_PacketRun] = []
        scanner = _SyncScanner(data)
        while offset < limit:
            if self._packet_size is None:
                sync_offset, self._packet_size = scanner.find_sync(offset, limit)
                self._count_junk(sync_offset - offset, file_offset + offset)
                offset = sync_offset
            else:
                offset = self._read_run(data, offset, limit, self._packet_size, scanner, runs)
        self.position = file_offset + offset
        return _build_block(data, file_offset, runs, self.damage)

    def _read_run(
        self,
        data: NDArray[np.uint8],
        offset: int,
        limit: int,
        packet_size: int,
        scanner: "_SyncScanner",
        runs: list[_PacketRun],
    ) -> int:
        """Append the run of synchronised packets at `offset` to `runs`, and return the offset to continue from."""
        packet_count = _count_leading_sync_bytes(data[offset:limit:packet_size])
        end = offset + packet_count * packet_size
        if packet_count and end - packet_size + TS_PACKET_SIZE > len(data):
            self.is_truncated = True
            packet_count -= 1
        elif end < len(data) and data[end] != SYNC_BYTE:
            self._packet_size = None
            # If the last packet lost bytes, the next sync point lies inside its nominal extent.
            last_offset = end - packet_size
            if packet_count and (sync_offset := scanner.find_sync(last_offset + 1, end)[0]) < end:
                is_incomplete = sync_offset < last_offset + TS_PACKET_SIZE
                packet_count, end = packet_count - is_incomplete, sync_offset
                self._count_junk(sync_offset - last_offset if is_incomplete else 0, self.position + last_offset)
        runs.append((offset, packet_count, packet_size))
        return end

    def _count_junk(self, length: int, offset: int) -> None:
        # The timecode prefix of a file's first packet is not junk.
        if length and (offset, length, self._packet_size) != (0, 4, 192):
            self.damage["junk_bytes"] += length


def _count_leading_sync_bytes(first_bytes: NDArray[np.uint8]) -> int:
    """Return the length of the prefix of `first_bytes` that equals SYNC_BYTE.

    The chunk size grows geometrically, so that a heavily damaged block is not scanned in full for each sync loss.
    """
    start, chunk_size = 0, 256
    while start < len(first_bytes):
        is_mismatch = first_bytes[start : start + chunk_size] != SYNC_BYTE
        if is_mismatch.any():
            return start + int(is_mismatch.argmax())
        start, chunk_size = start + chunk_size, chunk_size * 4
    return len(first_bytes)


class _SyncScanner:
    """Finds sync points, the offsets of _SYNC_PACKET_COUNT consecutive packets, scanning one window at a time."""

    _WINDOW_BYTES = 1 << 16

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._data = data
        self._scanned_range = range(0)
        self._sync_offsets: dict[int, Offsets] = {}  # by packet size

    def find_sync(self, start: int, limit: int) -> tuple[int, int | None]:
        """Return the first sync point in [start, limit) and its packet size, or (limit, None)."""
        while start < limit:
            if start not in self._scanned_range:
                self._scan_window(start)
            candidates = [
                (int(offsets[index]), packet_size)
                for packet_size, offsets in self._sync_offsets.items()
                if (index := offsets.searchsorted(start)) < len(offsets)
            ]
            if candidates:
                offset, packet_size = min(candidates)
                return (offset, packet_size) if offset < limit else (limit, None)
            start = self._scanned_range.stop
        return limit, None

    def _scan_window(self, start: int) -> None:
        window = self._data[start : start + self._WINDOW_BYTES + LOOKAHEAD_BYTES]
        # adaptation_field_control 00, neither payload nor adaptation field, is reserved.
        is_header = (window[:-3] == SYNC_BYTE) & (window[3:] & (HAS_ADAPTATION_FIELD | HAS_PAYLOAD) != 0)
        for packet_size in PACKET_SIZES:
            offsets = np.flatnonzero(is_header[: max(0, len(is_header) - (_SYNC_PACKET_COUNT - 1) * packet_size)])
            for packet_index in range(1, _SYNC_PACKET_COUNT):
                offsets = offsets[is_header[offsets + packet_index * packet_size]]
            if packet_size == 192:  # the high-order timecode bytes change slowly and can equal the sync byte
                offsets = offsets[~(np.isin(offsets + 4, offsets) | np.isin(offsets + 3, offsets))]
            self._sync_offsets[packet_size] = offsets[offsets < self._WINDOW_BYTES] + start
        self._scanned_range = range(start, start + self._WINDOW_BYTES)


def _build_block(
    data: NDArray[np.uint8], file_offset: int, runs: list[_PacketRun], damage: Counter[str]
) -> PacketBlock:
    runs = [run for run in runs if run[1]]
    run_offsets = [np.arange(offset, offset + count * size, size) for offset, count, size in runs]
    run_headers = [np.ndarray(count, ">u4", data, offset, (size,)) for offset, count, size in runs]
    headers = np.concatenate([np.empty(0, np.uint32), *run_headers], dtype=np.uint32)
    pids = (headers >> 8 & 0x1FFF).astype(np.int16)
    is_corrupt = headers & _TRANSPORT_ERROR != 0
    pids[is_corrupt] = -1
    damage["corrupt_packets"] += int(np.count_nonzero(is_corrupt))
    packet_sizes = [(file_offset + offset, size) for offset, _, size in runs]
    packet_offsets = np.concatenate([np.empty(0, np.int64), *run_offsets])
    return PacketBlock(data, file_offset, packet_offsets, headers, pids, packet_sizes)


def read_blocks(
    file: IO[bytes], synchroniser: PacketSynchroniser, block_bytes: int | None = None
) -> Iterator[PacketBlock]:
    """Yield blocks from `synchroniser.position`. They share one buffer, so the next read invalidates each."""
    buffer = np.empty(block_bytes or BLOCK_BYTES, np.uint8)
    is_final = False
    while not is_final:
        file.seek(synchroniser.position)
        length = cast(BufferedIOBase, file).readinto(buffer.data)
        is_final = length < len(buffer)
        yield synchroniser.split_packets(buffer[:length], is_final)


def is_transport_stream(file: IO[bytes]) -> bool:
    file.seek(0)
    magic = file.read(8)
    if magic[4:] in (b"ftyp", b"moov") or magic[:4] in (b"\x1a\x45\xdf\xa3", b"RIFF"):  # MP4, Matroska and AVI
        return False
    for block in read_blocks(file, PacketSynchroniser(), 1 << 20):
        if len(block.packet_offsets) or block.file_offset > MAX_LEADING_JUNK_BYTES:
            return bool(len(block.packet_offsets))
    return False
