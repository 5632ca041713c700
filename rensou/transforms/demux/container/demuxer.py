"""Demuxes MP4, Matroska and the other containers that FFmpeg supports."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from rensou.schemas.errors import InputError
from rensou.schemas.programme import Programme
from rensou.schemas.video import CodecConfig, DemuxResult
from rensou.transforms.demux import errors
from rensou.transforms.demux.bitstream import (
    HEADER_PARSERS,
    PictureHeader,
    iter_length_prefixed_units,
    iter_start_code_units,
)
from rensou.transforms.demux.container.input import has_mpeg_clock, open_buffered_input, open_container, read_packets
from rensou.transforms.demux.container.tracks import SubtitleTrackReader, get_caption_format
from rensou.transforms.demux.container.truncation import is_container_truncated
from rensou.transforms.demux.mpegts.clock import StreamClock
from rensou.transforms.demux.picture_index import (
    DAMAGED,
    DISCARDED,
    NO_TIMESTAMP,
    PictureRecords,
    PictureTable,
    PictureTiming,
    extract_cea608_streams,
    index_pictures,
)

_PROGRESS_INTERVAL_BYTES = 16 << 20
_STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails


def demux_container(path: str, file_size: int, on_progress: Callable[[int], None]) -> DemuxResult:
    with open_buffered_input(path) as file:
        is_truncated = is_container_truncated(file, file_size)
        try:
            with open_container(file) as container:
                return _demux_streams(container, file_size, is_truncated, on_progress)
        except av.FFmpegError as error:
            raise InputError(errors.TRUNCATED_FILE if is_truncated else errors.NOT_VIDEO) from error


def _demux_streams(
    container: InputContainer, file_size: int, is_truncated: bool, on_progress: Callable[[int], None]
) -> DemuxResult:
    video_stream = _select_video_stream(container, is_truncated)
    video_reader = _VideoTrackReader(video_stream)
    subtitle_readers = {
        stream.index: SubtitleTrackReader(stream, caption_format)
        for stream in container.streams
        if (caption_format := get_caption_format(stream))
    }
    for stream in container.streams:
        if stream.index != video_stream.index and stream.index not in subtitle_readers:
            stream.discard = Discard.all

    damage: Counter[str] = Counter()
    reported_offset = 0
    for packet in read_packets(container, damage):
        if (packet.pos or 0) >= reported_offset + _PROGRESS_INTERVAL_BYTES:
            on_progress(reported_offset := packet.pos or 0)
        if packet.stream_index == video_stream.index:
            video_reader.read_packet(packet)
        elif packet.stream_index in subtitle_readers:
            subtitle_readers[packet.stream_index].read_packet(packet)
    on_progress(file_size)
    is_truncated = is_truncated or any(entry.pos + entry.size > file_size for entry in video_stream.index_entries[-1:])

    records = video_reader.pictures.get_records()
    timing = video_reader.compute_timing(records, has_mpeg_clock(container))
    video = timing and index_pictures(records, timing, (video_reader.config,))
    if not timing or not video:
        raise InputError(errors.TRUNCATED_FILE if is_truncated else errors.NO_DECODABLE_PICTURES)
    origin = video.origin + video_reader.time_offset
    captions = [stream for reader in subtitle_readers.values() for stream in reader.build_streams(origin)]
    captions += extract_cea608_streams(records, timing.times - video.origin, video_reader.cc_buffer)
    damage = sum((reader.damage for reader in subtitle_readers.values()), damage + video.damage)
    programme = _read_programme(container)
    return DemuxResult(
        video.duration, None, programme, video.discontinuities, captions, damage, is_truncated, video.index
    )


def _select_video_stream(container: InputContainer, is_truncated: bool) -> VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & _STILL_IMAGE_DISPOSITIONS]
    if not streams:
        message = errors.AUDIO_ONLY if container.streams.audio else errors.NOT_VIDEO
        raise InputError(errors.TRUNCATED_FILE if is_truncated else message)
    decodable_streams = [stream for stream in streams if stream.codec_context is not None]
    if not decodable_streams:
        raise InputError(errors.TRUNCATED_FILE if is_truncated else errors.UNSUPPORTED_CODEC)
    return max(
        decodable_streams,
        key=lambda stream: (
            stream.frames != 1,
            bool(stream.disposition & Disposition.default),
            stream.codec_context.width * stream.codec_context.height,
        ),
    )


class _VideoTrackReader:
    """Appends a record to `pictures` for each packet of `stream`."""

    def __init__(self, stream: VideoStream) -> None:
        codec = stream.codec_context.codec.canonical_name
        self.config = CodecConfig(codec, stream.index)
        self.cc_buffer = bytearray()
        self.pictures = PictureTable({self.config: 0}, self.cc_buffer)
        self.time_offset = 0.0  # container time, in seconds, at time 0 of the PictureTiming
        self._time_base = float(stream.time_base)
        self._last_packet_duration = 0
        self._parser = HEADER_PARSERS[codec]() if codec in HEADER_PARSERS else None
        self._nal_length_size: int | None = None
        if self._parser:
            self._nal_length_size, units = _parse_configuration_record(codec, stream.codec_context.extradata or b"")
            self._parser.parse_header(units)

    def read_packet(self, packet: "av.Packet[Any]") -> None:
        if packet.is_keyframe and packet.has_sidedata("encryption_info"):
            raise InputError(errors.SCRAMBLED_VIDEO)
        header = self._parse_picture_header(packet)
        header.is_key &= packet.pos is not None  # after a seek, a key picture is identified by its file offset
        pts = packet.dts if packet.pts is None else packet.pts
        dts = pts if packet.dts is None else packet.dts
        flags = DAMAGED * packet.is_corrupt | DISCARDED * packet.is_discard | NO_TIMESTAMP * (pts is None)
        self.pictures.append_picture(packet.pos or 0, packet.size, pts or 0, dts or 0, header, flags)
        self._last_packet_duration = packet.duration or 0

    def _parse_picture_header(self, packet: "av.Packet[Any]") -> PictureHeader:
        if self._parser:
            data, length_size = memoryview(packet), self._nal_length_size
            units = iter_length_prefixed_units(data, length_size) if length_size else iter_start_code_units(bytes(data))
            if header := self._parser.parse_header(units):
                header.is_key |= packet.is_keyframe and header.is_intra
                return header
        return PictureHeader(is_key=packet.is_keyframe, is_reference=not packet.is_disposable)

    def compute_timing(self, records: PictureRecords, uses_mpeg_clock: bool) -> PictureTiming | None:
        """Return the timing of `records`, or None if none has a timestamp."""
        has_timestamp = records["flags"] & NO_TIMESTAMP == 0
        if not has_timestamp.any():
            return None
        if uses_mpeg_clock:
            self.time_offset = float(records["dts"][has_timestamp][0]) * self._time_base
            return StreamClock(records).timing
        times = np.where(has_timestamp, records["pts"] * self._time_base, np.nan)
        steps = np.diff(np.sort(times[has_timestamp]))
        median_step = float(np.median(steps)) if len(steps) else 0.0
        last_duration = max(self._last_packet_duration * self._time_base, median_step)
        return PictureTiming(times, np.zeros(len(records), np.bool_), [], last_duration)


def _parse_configuration_record(codec: str, record: bytes) -> tuple[int | None, list[bytes]]:
    """Return the NAL length field size (None if start codes are used) and the parameter sets (ISO/IEC 14496-15)."""
    if codec == "h264" and len(record) > 6 and record[0] == 1:
        return (record[4] & 3) + 1, list(iter_length_prefixed_units(memoryview(record)[6:], 2))[: record[5] & 0x1F]
    if codec != "hevc" or len(record) < 23 or record[:3] in (b"\0\0\0", b"\0\0\1"):
        return None, list(iter_start_code_units(record))
    units, offset = [], 23
    for _ in range(record[22]):
        unit_count, offset = int.from_bytes(record[offset + 1 : offset + 3]), offset + 3
        for _ in range(min(unit_count, len(record))):
            end = offset + 2 + int.from_bytes(record[offset : offset + 2])
            units.append(record[offset + 2 : end])
            offset = end
    return (record[21] & 3) + 1, units


def _read_programme(container: InputContainer) -> Programme:
    tags = {name.lower(): _sanitise_tag(value) for name, value in container.metadata.items()}
    genre = tags.get("genre")
    return Programme(
        title=tags.get("title") or None,
        channel=tags.get("network") or tags.get("service_name") or None,
        genre=genre.lower() if genre else None,
        broadcast_at=_parse_datetime(tags.get("date_broadcasted", "")),
    )


def _sanitise_tag(value: str) -> str:
    return value.encode("utf-8", "surrogateescape").decode("utf-8", "replace").strip()


def _parse_datetime(text: str) -> datetime | None:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
