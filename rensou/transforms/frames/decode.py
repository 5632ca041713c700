"""Decodes chains of coded pictures, and drops the frames that a decoding error affects."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

from rensou.schemas.errors import InputError
from rensou.schemas.video import CodedPicture, DecodeChain, DecodedFrame
from rensou.transforms.demux.errors import FILE_CHANGED, wrap_read_errors
from rensou.transforms.frames import nvdec
from rensou.transforms.frames.pixels import FrameConverter
from rensou.transforms.frames.sources import PacketSource, open_packet_source


def decode_chains(
    path: str, chains: Sequence[DecodeChain], converter: FrameConverter, device: str
) -> Iterator[DecodedFrame]:
    if not chains:
        return
    decode = partial(_decode_with_accelerator, path, converter)
    with wrap_read_errors():
        try:
            if hwaccel := nvdec.select_hwaccel(chains, device):
                yield from nvdec.decode_with_fallback(chains, decode, hwaccel)
            else:
                yield from decode(chains, None)
        except av.FFmpegError as error:  # FFmpeg opened the same path successfully during demuxing
            raise InputError(FILE_CHANGED) from error


def _decode_with_accelerator(
    path: str, converter: FrameConverter, chains: Sequence[DecodeChain], hwaccel: HWAccel | None
) -> Iterator[DecodedFrame]:
    with ExitStack() as stack:
        source = open_packet_source(path, chains, hwaccel, stack)
        for chain in chains:
            yield from _ChainDecoder(source, chain, converter).decode_frames()


class _ChainDecoder:
    def __init__(self, source: PacketSource, chain: DecodeChain, converter: FrameConverter) -> None:
        self._source, self._chain, self._converter = source, chain, converter
        self._decoder: VideoCodecContext = source.get_decoder(chain)
        self._pending_pictures: dict[int, CodedPicture] = {}  # sent to the decoder, and not yet output
        self._failed_pictures: list[CodedPicture] = []
        self._output_heap: list[tuple[int, CodedPicture, DecodedFrame]] = []

    def decode_frames(self) -> Iterator[DecodedFrame]:
        for picture, packets in self._source.read_chain(self._chain):
            self._pending_pictures[picture.picture_index] = picture
            if not packets:
                self._failed_pictures.append(picture)
            for packet_index, packet in enumerate(packets):
                # The stream's timestamps may be duplicated or missing, so the picture index is passed as the PTS.
                packet.pts, packet.dts = None if packet_index else picture.picture_index, None
                if not self._decode_packet(packet):
                    self._failed_pictures.append(picture)
            yield from self._pop_verified_frames()
        self._decode_packet(None)
        self._decoder.flush_buffers()
        self._pending_pictures.clear()
        yield from self._pop_verified_frames()

    def _decode_packet(self, packet: "av.Packet[Any] | None") -> bool:
        """Decode `packet`, or drain the decoder if it is None. Return False on a decoder error."""
        try:
            for frame in self._decoder.decode(packet):
                if frame.pts is not None and (picture := self._pending_pictures.pop(frame.pts, None)):
                    self._process_frame(picture, frame)
        except av.FFmpegError:
            return False
        return True

    def _process_frame(self, picture: CodedPicture, frame: av.VideoFrame) -> None:
        # The H.264 decoder also sets `is_corrupt` on intact frames that follow an unsignalled key picture.
        if frame.decode_error_flags or (frame.is_corrupt and self._chain.config.codec != "h264"):
            self._failed_pictures.append(picture)
        elif picture.frame_index is not None:
            pixels, thumbnail = self._converter.convert_frame(frame, self._source.get_pixel_aspect())
            decoded_frame = DecodedFrame(picture.frame_index, picture.time, pixels, thumbnail)
            heapq.heappush(self._output_heap, (picture.frame_index, picture, decoded_frame))

    def _pop_verified_frames(self) -> Iterator[DecodedFrame]:
        """Yield the buffered frames whose references have all been output without errors.

        The decoder can output a frame before one of its references, whose errors are reported only on output.
        """
        while self._output_heap and not any(
            _depends_on(self._output_heap[0][1], pending_picture) for pending_picture in self._pending_pictures.values()
        ):
            _, picture, decoded_frame = heapq.heappop(self._output_heap)
            if not any(_depends_on(picture, failed_picture) for failed_picture in self._failed_pictures):
                yield decoded_frame


def _depends_on(picture: CodedPicture, other: CodedPicture) -> bool:
    """Return True if `picture` is `other` or may reference it.

    Pictures with an earlier `keyframe_index` are expected to fail in this chain, and `picture` never references them.
    """
    return other is picture or (
        other.is_reference
        and other.picture_index < picture.picture_index
        and other.keyframe_index >= picture.keyframe_index
    )
