"""Packet sources: each reads a chain's coded pictures from the file, and provides their decoder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, Protocol, cast

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard
from av.video.codeccontext import VideoCodecContext

from rensou.schemas.video import CodecConfig, CodedPicture, DecodeChain
from rensou.storage.io.files import is_remote, open_input
from rensou.transforms.demux.bitstream import HEADER_PARSERS
from rensou.transforms.demux.container.input import (
    MAX_PIXELS,
    has_mpeg_clock,
    open_buffered_input,
    open_container,
    read_packets,
)
from rensou.transforms.demux.mpegts.packets import LOOKAHEAD_BYTES, PacketSynchroniser
from rensou.transforms.demux.mpegts.payload_units import PayloadUnitReader, parse_pes_header

# Up to these sizes, reading the gap between two pictures is cheaper than issuing another request.
_MAX_REMOTE_GAP_BYTES, _MAX_LOCAL_GAP_BYTES = 1 << 20, 1 << 15
_MAX_READ_BYTES = 8 << 20
_MAX_SKIPPED_PACKETS = 8  # beyond this distance, seek instead of reading ahead
_SEEK_MARGINS = (0, 1, 10, 100)  # in seconds, or in units of 100 kB when seeking by byte offset


class PacketSource(Protocol):
    def get_decoder(self, chain: DecodeChain) -> VideoCodecContext: ...

    def read_chain(self, chain: DecodeChain) -> Iterator[tuple[CodedPicture, list["av.Packet[Any]"]]]:
        """Yield each picture of `chain` with its packets, which are empty if the picture cannot be read."""
        ...

    def get_pixel_aspect(self) -> float: ...


def open_packet_source(
    path: str, chains: Sequence[DecodeChain], hwaccel: HWAccel | None, stack: ExitStack
) -> PacketSource:
    """Open a source for `chains`, which is closed when `stack` exits."""
    if chains[0].config.packet_size is None:
        return ContainerSource(stack.enter_context(open_buffered_input(path)), chains[0].config, hwaccel, stack)
    max_gap_bytes = _MAX_REMOTE_GAP_BYTES if is_remote(path) else _MAX_LOCAL_GAP_BYTES
    return TransportStreamSource(stack.enter_context(open_input(path)), chains, max_gap_bytes, hwaccel)


def _configure_decoder(decoder: VideoCodecContext) -> VideoCodecContext:
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    if decoder.name == "h264":
        # By default the decoder estimates the reorder depth, dropping frames until the estimate converges, and
        # suppresses the frames that follow an unsignalled key picture.
        decoder.options |= {"strict": "strict", "flags2": "+showall"}
    return decoder


class TransportStreamSource:
    """Reads pictures by byte range, because a transport stream has no seek index and its timestamps are unreliable."""

    def __init__(
        self, file: IO[bytes], chains: Sequence[DecodeChain], max_gap_bytes: int, hwaccel: HWAccel | None
    ) -> None:
        self._file, self._hwaccel = file, hwaccel
        self._read_ends = _coalesce_reads([picture for chain in chains for picture in chain.pictures], max_gap_bytes)
        self._buffer_offset, self._buffer = 0, b""
        self._decoder: VideoCodecContext | None = None
        self._decoder_key: tuple[str, bytes] | None = None

    def get_decoder(self, chain: DecodeChain) -> VideoCodecContext:
        # A reused decoder would retain the colour and aspect parameters that a new sequence header omits.
        config = chain.config
        if self._decoder is None or self._decoder_key != (config.codec, config.sequence_header):
            decoder = cast(VideoCodecContext, av.CodecContext.create(config.codec, "r", self._hwaccel))
            self._decoder, self._decoder_key = _configure_decoder(decoder), (config.codec, config.sequence_header)
        return self._decoder

    def get_pixel_aspect(self) -> float:
        return float((self._decoder and self._decoder.sample_aspect_ratio) or 1)

    def read_chain(self, chain: DecodeChain) -> Iterator[tuple[CodedPicture, list["av.Packet[Any]"]]]:
        config, parameter_sets = chain.config, chain.config.headers
        for picture in chain.pictures:
            data = self._read_elementary_stream(picture, config)
            if config.is_aligned:
                yield picture, [av.Packet(parameter_sets + data)] if data else []
            else:
                parser = av.CodecContext.create(config.codec, "r")
                yield picture, [*parser.parse(parameter_sets + data), *parser.parse(None)] if data else []
            parameter_sets = b""

    def _read_elementary_stream(self, picture: CodedPicture, config: CodecConfig) -> bytes:
        reader = PayloadUnitReader(config.stream_id)
        synchroniser = PacketSynchroniser(picture.offset, config.packet_size)
        block = synchroniser.split_packets(np.frombuffer(self._read_byte_range(picture), np.uint8), is_final=True)
        block.pids[block.packet_offsets >= picture.size] = -1
        pes_packets = [unit.data for unit in (*reader.read_block(block), *reader.flush())]
        payloads = [(header[0], packet[header[2] :]) for packet in pes_packets if (header := parse_pes_header(packet))]
        data = b"".join([payload for _, payload in payloads])
        return data if config.is_aligned else _trim_to_access_units(data, payloads, config)

    def _read_byte_range(self, picture: CodedPicture) -> memoryview:
        """Return the bytes of `picture`, plus LOOKAHEAD_BYTES for resynchronising after junk bytes."""
        start, end = picture.offset, picture.offset + picture.size + LOOKAHEAD_BYTES
        if start < self._buffer_offset or end > self._buffer_offset + len(self._buffer):
            self._file.seek(start)
            read_size = self._read_ends[picture.picture_index] + LOOKAHEAD_BYTES - start
            self._buffer_offset, self._buffer = start, self._file.read(read_size)
        return memoryview(self._buffer)[start - self._buffer_offset : end - self._buffer_offset]


def _trim_to_access_units(data: bytes, payloads: list[tuple[int | None, bytes]], config: CodecConfig) -> bytes:
    """Return `data` from one timestamped access unit up to the next.

    `payloads` holds the (PTS, payload) pairs that make up `data`. A PTS applies to the first access unit that starts
    in its PES packet.
    """
    pattern, unit_offsets, offset = HEADER_PARSERS[config.codec].access_unit_pattern, [], 0
    for pts, payload in payloads:
        if pts is not None and (match := pattern.search(payload)):
            unit_offsets.append(offset + match.start())
        offset += len(payload)
    return data[unit_offsets[0] : unit_offsets[-1] if unit_offsets[1:] else None] if unit_offsets else b""


def _coalesce_reads(pictures: list[CodedPicture], max_gap_bytes: int) -> dict[int, int]:
    """Merge pictures at most `max_gap_bytes` apart into one read. Return each picture index's read end offset."""
    groups: list[list[CodedPicture]] = []
    for picture in pictures:
        last_group = groups[-1] if groups else None
        if (
            last_group
            and picture.offset - last_group[-1].offset - last_group[-1].size <= max_gap_bytes
            and picture.offset - last_group[0].offset < _MAX_READ_BYTES
        ):
            last_group.append(picture)
        else:
            groups.append([picture])
    end_offsets = [max(picture.offset + picture.size for picture in group) for group in groups]
    return {picture.picture_index: end for group, end in zip(groups, end_offsets, strict=True) for picture in group}


class ContainerSource:
    """Seeks to a chain's key picture with FFmpeg, identifies it by offset and size, and counts packets from there."""

    def __init__(self, file: IO[bytes], config: CodecConfig, hwaccel: HWAccel | None, stack: ExitStack) -> None:
        self._file, self._config, self._hwaccel = file, config, hwaccel
        self._exit_stack = stack.enter_context(ExitStack())
        self._container = self._open_container()
        self._stream = cast(av.VideoStream, self._container.streams[config.stream_id])
        self._decoder = _configure_decoder(self._stream.codec_context)
        self._container_pixel_aspect = self._stream.sample_aspect_ratio
        self._packets = self._iter_video_packets(self._container)
        self._next_index: int | None = 0  # picture index of the next packet, or None if unknown

    def _open_container(self) -> InputContainer:
        container = self._exit_stack.enter_context(open_container(self._file, self._hwaccel))
        for stream in container.streams:
            if stream.index != self._config.stream_id:
                stream.discard = Discard.all
        return container

    def get_decoder(self, chain: DecodeChain) -> VideoCodecContext:
        return self._decoder

    def get_pixel_aspect(self) -> float:
        return float(self._container_pixel_aspect or self._decoder.sample_aspect_ratio or 1)

    def read_chain(self, chain: DecodeChain) -> Iterator[tuple[CodedPicture, list["av.Packet[Any]"]]]:
        key_picture, *remaining_pictures = chain.pictures
        can_read_ahead = (
            self._next_index is not None and 0 <= key_picture.picture_index - self._next_index <= _MAX_SKIPPED_PACKETS
        )
        packet = self._advance_to_picture(key_picture) if can_read_ahead else None
        packet = packet or self._seek_to_picture(key_picture, chain.timestamp)
        yield key_picture, [packet] if packet else []
        for picture in remaining_pictures:
            packet = self._advance_to_picture(picture)
            yield picture, [packet] if packet else []

    def _advance_to_picture(self, picture: CodedPicture) -> "av.Packet[Any] | None":
        if self._next_index is not None:
            for picture_index, packet in enumerate(self._packets, self._next_index):
                if picture_index == picture.picture_index:
                    self._next_index = picture_index + 1
                    return packet if packet.size == picture.size else None
        self._next_index = None
        return None

    def _seek_to_picture(self, key_picture: CodedPicture, timestamp: int) -> "av.Packet[Any] | None":
        """Return the packet of `key_picture`.

        Seek accuracy depends on the container's index, so each retry seeks earlier and the last reopens the file.
        """
        for margin in _SEEK_MARGINS:
            with suppress(av.FFmpegError):
                if has_mpeg_clock(self._container):
                    self._container.seek(max(0, key_picture.offset - margin * 100_000), unsupported_byte_offset=True)
                else:
                    self._container.seek(timestamp - int(margin / self._stream.time_base), stream=self._stream)
                self._packets = self._iter_video_packets(self._container)
                for packet in self._packets:
                    if (packet.pos, packet.size) == (key_picture.offset, key_picture.size):
                        self._next_index = key_picture.picture_index + 1
                        return packet
                    if (packet.pos or 0) > key_picture.offset:
                        break
        self._packets, self._next_index = self._iter_video_packets(self._open_container()), 0
        return self._advance_to_picture(key_picture)

    def _iter_video_packets(self, container: InputContainer) -> Iterator["av.Packet[Any]"]:
        return (packet for packet in read_packets(container) if packet.stream_index == self._config.stream_id)
