"""Reassembles one PID's packets into payload units: PES packets, or sequences of PSI/SI sections."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rensou.transforms.demux.mpegts.packets import (
    HAS_ADAPTATION_FIELD,
    HAS_PAYLOAD,
    PAYLOAD_UNIT_START,
    SCRAMBLED,
    TS_PACKET_SIZE,
    Offsets,
    PacketBlock,
)

_MAX_UNIT_BYTES = 32 << 20  # larger than any coded picture
_HEADER_SIZE = 4
_BODY_SIZE = TS_PACKET_SIZE - _HEADER_SIZE
_MAX_UNVECTORISED_PACKETS = 12


class PacketPayloads:
    """The payloads of the packets at `packet_offsets` in `data`."""

    def __init__(self, data: NDArray[np.uint8], packet_offsets: Offsets, adaptation_sizes: Offsets) -> None:
        self._data, self._view = data, data.data
        self._packet_offsets, self._adaptation_sizes = packet_offsets, adaptation_sizes

    def join_range(self, start: int, stop: int) -> bytes:
        """Concatenate the payloads of the packets with indices in [start, stop)."""
        offsets, adaptation_sizes = self._packet_offsets[start:stop], self._adaptation_sizes[start:stop]
        if stop - start <= _MAX_UNVECTORISED_PACKETS:
            view, packets = self._view, zip(offsets.tolist(), adaptation_sizes.tolist(), strict=True)
            return b"".join([view[offset + _HEADER_SIZE + size : offset + TS_PACKET_SIZE] for offset, size in packets])
        body_by_offset = np.ndarray(
            len(self._data) - TS_PACKET_SIZE + 1, f"V{_BODY_SIZE}", self._data, _HEADER_SIZE, (1,)
        )
        bodies = body_by_offset[offsets].view(np.uint8).data
        adaptation_indices = np.flatnonzero(adaptation_sizes)
        slice_starts = [0, *(adaptation_indices * _BODY_SIZE + adaptation_sizes[adaptation_indices]).tolist()]
        slice_ends = [*(adaptation_indices * _BODY_SIZE).tolist(), len(bodies)]
        return b"".join([bodies[begin:end] for begin, end in zip(slice_starts, slice_ends, strict=True)])


@dataclass(slots=True)
class PayloadUnit:
    offset: int
    end_offset: int
    data: bytes  # may be only a prefix until `read_all` is called
    has_internal_loss: bool  # packets are missing within the unit
    ends_with_stuffing: bool  # the last packet is not full, so the end of the unit was received
    has_loss_after: bool = False  # packets are missing between this unit and the next
    unread_range: tuple[PacketPayloads, int, int] | None = None

    def read_all(self) -> bytes:
        """Return the complete payload. Must be called before the next block is read."""
        if self.unread_range:
            payloads, start, stop = self.unread_range
            self.data, self.unread_range = self.data + payloads.join_range(start, stop), None
        return self.data


class PayloadUnitReader:
    """Reads the units on `pid`. If `prefix_packets` is set, later packets of a unit are copied only by `read_all`."""

    def __init__(self, pid: int, prefix_packets: int | None = None) -> None:
        self.pid = pid
        self.damage: Counter[str] = Counter()
        self._prefix_packets = prefix_packets
        self.pending_unit: PayloadUnit | None = None
        self._continuity_counter: int | None = None
        self._last_packet_tail = b""
        self._last_packet_scrambled = False

    def read_block(self, block: PacketBlock) -> Iterator[PayloadUnit]:
        """Yield the units that `block` terminates. The last unit that it starts remains in `pending_unit`."""
        indices = np.flatnonzero(block.pids == self.pid)
        if not len(indices):
            return
        offsets, headers, follows_loss = self._filter_packets(
            block.data, block.packet_offsets[indices], block.headers[indices]
        )
        if not len(offsets):
            return
        adaptation_sizes = np.zeros(len(offsets), np.int64)
        adaptation_indices = np.flatnonzero(headers & HAS_ADAPTATION_FIELD != 0)
        adaptation_lengths = block.data[offsets[adaptation_indices] + _HEADER_SIZE].astype(np.int64)
        adaptation_sizes[adaptation_indices] = np.minimum(adaptation_lengths + 1, _BODY_SIZE)
        payloads = PacketPayloads(block.data, offsets, adaptation_sizes)

        is_unit_start = headers & PAYLOAD_UNIT_START != 0
        starts = np.flatnonzero(is_unit_start) if is_unit_start[0] else np.append(0, np.flatnonzero(is_unit_start))
        stops = np.append(starts[1:], len(offsets))
        columns = (
            starts,
            stops,
            offsets[starts] + block.file_offset,
            offsets[stops - 1] + block.file_offset + TS_PACKET_SIZE,
            is_unit_start[starts],
            follows_loss[starts],
            np.logical_or.reduceat(follows_loss & ~is_unit_start, starts),
            adaptation_sizes[stops - 1] > 0,
        )
        for start, stop, offset, end_offset, is_new_unit, has_loss_before, has_internal_loss, has_stuffing in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            if is_new_unit:
                if self.pending_unit:
                    self.pending_unit.has_loss_after = has_loss_before
                    yield self.pending_unit
                prefix_stop = min(stop, start + self._prefix_packets) if self._prefix_packets else stop
                unread_range = (payloads, prefix_stop, stop) if prefix_stop < stop else None
                prefix = payloads.join_range(start, prefix_stop)
                self.pending_unit = PayloadUnit(
                    offset, end_offset, prefix, has_internal_loss, has_stuffing, False, unread_range
                )
            elif unit := self.pending_unit:
                unit.end_offset, unit.ends_with_stuffing = end_offset, has_stuffing
                unit.has_internal_loss |= has_internal_loss
                if len(unit.data) < _MAX_UNIT_BYTES:
                    unit.data += payloads.join_range(start, stop)
        if self.pending_unit:
            self.pending_unit.read_all()

    def flush(self) -> Iterator[PayloadUnit]:
        if unit := self.pending_unit:
            self.pending_unit, unit.has_loss_after = None, True
            yield unit

    def _filter_packets(
        self, data: NDArray[np.uint8], offsets: Offsets, headers: NDArray[np.uint32]
    ) -> tuple[Offsets, NDArray[np.uint32], NDArray[np.bool_]]:
        """Drop scrambled, duplicate and payload-less packets. Also return a mask of those that follow a loss."""
        if not (has_payload := headers & HAS_PAYLOAD != 0).all():
            offsets, headers = offsets[has_payload], headers[has_payload]
        if not len(offsets):
            return offsets, headers, np.empty(0, np.bool_)
        counters = headers.astype(np.uint8) & 0x0F
        last_counter = (int(counters[0]) - 1) & 0x0F if self._continuity_counter is None else self._continuity_counter
        counter_steps = np.diff(counters, prepend=np.uint8(last_counter)) & np.uint8(0x0F)
        follows_loss = counter_steps > 1
        self._count_lost_packets(data, offsets[follows_loss], headers[follows_loss], counter_steps[follows_loss])

        is_scrambled = headers & SCRAMBLED != 0
        self.damage["scrambled_packets"] += int(np.count_nonzero(is_scrambled))
        follows_loss[0] |= self._last_packet_scrambled
        follows_loss[1:] |= is_scrambled[:-1]
        keep_mask = ~is_scrambled
        # A duplicate packet repeats continuity_counter. Some muxers never increment it, so payloads are compared too.
        for index in np.flatnonzero(counter_steps == 0).tolist():
            previous_tail = _get_packet_tail(data, offsets[index - 1]) if index else self._last_packet_tail
            keep_mask[index] &= _get_packet_tail(data, offsets[index]) != previous_tail
        self._continuity_counter, self._last_packet_tail = int(counters[-1]), _get_packet_tail(data, offsets[-1])
        self._last_packet_scrambled = bool(is_scrambled[-1])
        if keep_mask.all():
            return offsets, headers, follows_loss
        return offsets[keep_mask], headers[keep_mask], follows_loss[keep_mask]

    def _count_lost_packets(
        self, data: NDArray[np.uint8], offsets: Offsets, headers: NDArray[np.uint32], counter_steps: NDArray[np.integer]
    ) -> None:
        if len(offsets):
            has_discontinuity_indicator = (
                (headers & HAS_ADAPTATION_FIELD != 0) & (data[offsets + 4] > 0) & (data[offsets + 5] >= 0x80)
            )
            self.damage["lost_packets"] += int((counter_steps[~has_discontinuity_indicator] - 1).sum())


def _get_packet_tail(data: NDArray[np.uint8], offset: int) -> bytes:
    """Return the packet's bytes after the PCR, the only field that may differ in a duplicate packet."""
    return data[offset + 12 : offset + TS_PACKET_SIZE].tobytes()


def parse_pes_header(data: bytes) -> tuple[int | None, int | None, int, int | None] | None:
    """Return (PTS, DTS, payload start, payload end), or None if `data` is not a PES packet.

    The payload end is None if PES_packet_length is 0 (unbounded).
    """
    if len(data) < 9 or data[:3] != b"\0\0\1" or data[6] & 0xC0 != 0x80:
        return None
    packet_length, flags, payload_start = data[4] << 8 | data[5], data[7], 9 + data[8]
    if payload_start > len(data):
        return None
    pts = _parse_timestamp(data[9:14]) if flags & 0x80 and payload_start >= 14 else None
    dts = _parse_timestamp(data[14:19]) if flags & 0x40 and payload_start >= 19 else pts
    return pts, dts, payload_start, 6 + packet_length if packet_length else None


def _parse_timestamp(field: bytes) -> int:
    bits = int.from_bytes(field)
    return (bits >> 3 & 0x1_C000_0000) | (bits >> 2 & 0x3FFF_8000) | (bits >> 1 & 0x7FFF)
