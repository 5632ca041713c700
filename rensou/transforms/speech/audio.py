"""Audio decoding to mono at SAMPLE_RATE: a time range of a recording, or a whole utterance file.

A recording's audio is returned on its video timeline. Stream timestamps may wrap or be discontinuous, so each audio
chunk is timed relative to an adjacent picture in the file, whose time is in the video index.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from rensou.schemas.errors import InputError, format_os_error
from rensou.schemas.video import DemuxResult, VideoIndex
from rensou.storage.io.files import open_input
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.demux.container.input import has_mpeg_clock, open_buffered_input, open_container, read_packets
from rensou.transforms.demux.errors import wrap_read_errors
from rensou.transforms.demux.mpegts.clock import TICKS_PER_SECOND
from rensou.transforms.demux.mpegts.packets import TS_PACKET_SIZE, PacketBlock, PacketSynchroniser, read_blocks
from rensou.transforms.demux.mpegts.payload_units import PayloadUnitReader, parse_pes_header
from rensou.transforms.demux.mpegts.psi import (
    PAT_PID,
    PAT_TABLE_ID,
    PMT_TABLE_ID,
    SectionReader,
    is_current_section,
    iter_loop_entries,
    parse_pat,
    read_uint12,
)
from rensou.transforms.speech.whisper import SAMPLE_RATE, Samples

MAX_UTTERANCE_SECONDS = 30  # Whisper's input window

_MAX_INTERLEAVE_SECONDS = 2.0  # maximum time difference between adjacent audio and video packets
_PTS_WRAP_SECONDS = (1 << 33) / TICKS_PER_SECOND
_CONTIGUITY_TOLERANCE = SAMPLE_RATE // 20  # samples; timestamps are rounded, so chunks this close are contiguous
_NULL_PID = 0x1FFF
_ADTS_SYNC_WORD = 0xFFF
_AAC_OPTIONS = {"dual_mono_mode": "main"}
_SECONDARY_DISPOSITIONS = Disposition.visual_impaired | Disposition.comment

_PictureTimestamps = dict[int, float]  # a picture's file offset -> its stream timestamp in seconds


class _AudioChunk(NamedTuple):
    offset: int
    timestamp: float
    samples: Samples


def read_utterance(path: str) -> Samples:
    """Decode the first audio stream of `path`. Raise InputError if it is unreadable or over MAX_UTTERANCE_SECONDS."""
    try:
        with open_input(path) as file, av.open(file, "r") as container:
            if not container.streams.audio:
                raise InputError("The file has no audio stream: provide an audio file, such as WAV, FLAC or MP3.")
            return _decode_utterance(container)
    except av.FFmpegError as error:
        raise InputError(
            f"The file is corrupt or not audio ({error.strerror}): provide an audio file, such as WAV, FLAC or MP3."
        ) from None
    except OSError as error:
        raise InputError(f"The file cannot be read ({format_os_error(error)}): check the path.") from None


def _decode_utterance(container: InputContainer) -> Samples:
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    frames, sample_count = [], 0
    for frame in container.decode(audio=0):
        frames += resampler.resample(frame)
        sample_count += frame.samples
        if sample_count > MAX_UTTERANCE_SECONDS * frame.sample_rate:
            raise InputError(
                f"The audio is longer than {MAX_UTTERANCE_SECONDS} seconds: split it into one utterance per file."
            )
    arrays = [np.empty(0, np.float32), *(frame.to_ndarray()[0] for frame in [*frames, *resampler.resample(None)])]
    return np.nan_to_num(np.concatenate(arrays, dtype=np.float32), posinf=0, neginf=0)


def read_audio(path: str, demuxed: DemuxResult, language: str | None, start: float, end: float) -> Samples:
    """Decode the selected service's audio from `start` to `end` seconds, preferring a stream in `language`.

    Missing or undecodable audio is filled with zeros.
    """
    index = demuxed.index
    max_times = np.fmax.accumulate(np.nan_to_num(index.time, nan=-np.inf))
    time_range = [start - _MAX_INTERLEAVE_SECONDS, end + _MAX_INTERLEAVE_SECONDS]
    first_picture, end_picture = max_times.searchsorted(time_range).tolist()
    first_picture = max(first_picture - 1, 0)
    # An offset is 0 if FFmpeg reported no packet position.
    end_offset = next((int(offset) for offset in index.offset[end_picture + 1 :] if offset), None)
    with wrap_read_errors():
        if index.configs[0].packet_size is None:
            timestamps, chunks = _read_container_audio(path, index, first_picture, end_offset, language)
        else:
            start_offset = int(index.offset[first_picture]) if first_picture else 0
            timestamps, chunks = _read_mpegts_audio(path, demuxed, start_offset, end_offset, language)
    return _assemble_chunks(chunks, _build_time_mapper(index, timestamps), start, end)


def _read_container_audio(
    path: str, index: VideoIndex, first_picture: int, end_offset: int | None, language: str | None
) -> tuple[_PictureTimestamps, list[_AudioChunk]]:
    timestamps: _PictureTimestamps = {}

    def iter_packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
        video = container.streams[index.configs[0].stream_id]
        keyframe_index = max(int(index.keyframe_index[first_picture]), 0)
        with suppress(av.FFmpegError):  # if seeking fails, read from the start of the file
            if keyframe_index and has_mpeg_clock(container):
                container.seek(int(index.offset[keyframe_index]), unsupported_byte_offset=True)
            elif keyframe_index:
                container.seek(int(index.timestamp[keyframe_index]), stream=video)
        for packet in read_packets(container):
            if packet.stream_index == video.index and packet.pos is not None:
                if end_offset is not None and packet.pos >= end_offset:
                    return
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    timestamps[packet.pos] = float(timestamp * packet.time_base)
            yield packet

    with open_buffered_input(path) as file, open_container(file) as container:
        return timestamps, list(_decode_chunks(container, iter_packets(container), language))


def _read_mpegts_audio(
    path: str, demuxed: DemuxResult, start_offset: int, end_offset: int | None, language: str | None
) -> tuple[_PictureTimestamps, list[_AudioChunk]]:
    """Pass FFmpeg only the service's valid non-video packets in the byte range, including the PSI in that range."""
    video_readers = [PayloadUnitReader(pid, 2) for pid in {config.stream_id for config in demuxed.index.configs}]
    pid_filter = _ServicePidFilter(demuxed.service)
    timestamps: _PictureTimestamps = {}
    filtered_stream, file_offsets = io.BytesIO(), []
    with open_input(path) as file:
        for block in _read_block_range(file, start_offset, end_offset):
            for unit in (unit for reader in video_readers for unit in reader.read_block(block)):
                if (header := parse_pes_header(unit.data)) and header[0] is not None:
                    timestamps[unit.offset] = header[0] / TICKS_PER_SECOND
            video_pids = (reader.pid for reader in video_readers)
            excluded_pids = [-1, _NULL_PID, *video_pids, *pid_filter.find_excluded_pids(block)]
            packet_offsets = block.packet_offsets[~np.isin(block.pids, excluded_pids)]
            filtered_stream.write(block.data[packet_offsets[:, None] + np.arange(TS_PACKET_SIZE)].tobytes())
            file_offsets += (block.file_offset + packet_offsets).tolist()
    try:
        with open_container(filtered_stream) as container:
            chunks = list(_decode_chunks(container, read_packets(container), language))
    except av.FFmpegError:
        return timestamps, []
    return timestamps, [chunk._replace(offset=file_offsets[chunk.offset // TS_PACKET_SIZE]) for chunk in chunks]


def _read_block_range(file: IO[bytes], start_offset: int, end_offset: int | None) -> Iterator[PacketBlock]:
    for block in read_blocks(file, PacketSynchroniser(start_offset), 2 << 20):
        if end_offset is not None:
            if block.file_offset >= end_offset:
                return
            block.pids[block.file_offset + block.packet_offsets >= end_offset] = -1
        yield block


class _ServicePidFilter:
    def __init__(self, service: int | None) -> None:
        self._service = service
        self._pat_reader = SectionReader(PAT_PID)
        self._pmt_readers: dict[int, SectionReader] = {}
        self._pids_by_service: dict[int, set[int]] = {}

    def find_excluded_pids(self, block: PacketBlock) -> set[int]:
        """Parse the PAT and PMT sections in `block`, and return all PIDs seen so far that only other services use."""
        for _, section in self._pat_reader.read_block(block):
            if section[0] == PAT_TABLE_ID and is_current_section(section):
                for pid in parse_pat(section).values():
                    self._pmt_readers.setdefault(pid, SectionReader(pid))
        for pid, reader in self._pmt_readers.items():
            for section in {section for _, section in reader.read_block(block)}:
                if section[0] == PMT_TABLE_ID and is_current_section(section):
                    streams = iter_loop_entries(section, 12 + read_uint12(section, 10), 5)
                    service_pids = self._pids_by_service.setdefault(int.from_bytes(section[3:5]), {pid})
                    service_pids.update(int.from_bytes(header[1:3]) & _NULL_PID for header, _ in streams)
        selected_pids = (pids for service, pids in self._pids_by_service.items() if service == self._service)
        return set[int]().union(*self._pids_by_service.values()).difference(*selected_pids)


def _decode_chunks(
    container: InputContainer, packets: Iterable["av.Packet[Any]"], language: str | None
) -> Iterator[_AudioChunk]:
    stream = _select_audio_stream(container, language)
    if stream is None:
        return
    decoder = _AudioDecoder(stream)
    resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}  # broadcasts switch between stereo and 5.1
    offset, timestamp = 0, None
    for packet in packets:
        if packet.stream_index != stream.index:
            continue
        offset = offset if packet.pos is None else packet.pos
        # If FFmpeg could not probe the sample rate, only the first frame of each PES packet has a timestamp.
        timestamp = timestamp if packet.pts is None else float(packet.pts * packet.time_base)
        if timestamp is None:
            continue
        with suppress(av.FFmpegError):  # skip only the corrupt packet
            for frame in decoder.decode_packet(packet):
                audio_format = frame.format.name, frame.layout.name, frame.sample_rate
                if audio_format not in resamplers:
                    resamplers[audio_format] = av.AudioResampler("flt", "mono", SAMPLE_RATE)
                for mono_frame in resamplers[audio_format].resample(frame):
                    yield _AudioChunk(offset, timestamp, cast(Samples, mono_frame.to_ndarray()[0]))
                timestamp += frame.samples / frame.sample_rate


class _AudioDecoder:
    """Decodes `stream`. Of Japanese dual-mono AAC, whose right channel has a second language, only the left is used."""

    def __init__(self, stream: av.AudioStream) -> None:
        self._context = stream.codec_context
        self._is_aac = self._context.name == "aac"
        self._channel_configuration: int | None = None
        if self._is_aac:
            self._context.options = dict(_AAC_OPTIONS)

    def decode_packet(self, packet: "av.Packet[Any]") -> list[av.AudioFrame]:
        header = int.from_bytes(memoryview(packet)[:4])
        if self._is_aac and header >> 20 == _ADTS_SYNC_WORD:
            configuration = header >> 6 & 7
            # Configuration 0 without a program config element means dual mono, which only a new decoder assumes.
            if configuration == 0 and self._channel_configuration != 0:
                self._context = av.CodecContext.create("aac", "r")
                self._context.options = dict(_AAC_OPTIONS)
            self._channel_configuration = configuration
        return self._context.decode(packet)


def _select_audio_stream(container: InputContainer, language: str | None) -> av.AudioStream | None:
    """Prefer main programme audio, then `language`, then the default flag. Ties go to the first stream."""
    return max(
        (stream for stream in container.streams.audio if _is_decodable(stream)),
        key=lambda stream: (
            not stream.disposition & _SECONDARY_DISPOSITIONS,
            language is not None and normalise_language(stream.language) == language,
            bool(stream.disposition & Disposition.default),
        ),
        default=None,
    )


def _is_decodable(stream: av.AudioStream) -> bool:
    """Return False for a declared stream without packets. Dual-mono AAC has packets, but no probed sample rate."""
    return bool(stream.codec_context and (stream.codec_context.sample_rate or stream.start_time is not None))


def _build_time_mapper(index: VideoIndex, timestamps: _PictureTimestamps) -> Callable[[_AudioChunk], float | None]:
    timed_pictures = np.flatnonzero(np.isin(index.offset, list(timestamps)) & ~np.isnan(index.time))
    offsets = index.offset[timed_pictures]

    def get_chunk_time(chunk: _AudioChunk) -> float | None:
        """Time `chunk` from the preceding or following picture, whichever has the nearer stream timestamp."""
        insertion_index, half_period = offsets.searchsorted(chunk.offset), _PTS_WRAP_SECONDS / 2
        deltas = {}
        for picture in timed_pictures[max(insertion_index - 1, 0) : insertion_index + 1]:
            delta = chunk.timestamp - timestamps[int(index.offset[picture])]
            deltas[picture] = (delta + half_period) % _PTS_WRAP_SECONDS - half_period
        nearest = min(deltas, key=lambda picture: abs(deltas[picture]), default=None)
        return None if nearest is None else float(index.time[nearest]) + deltas[nearest]

    return get_chunk_time


def _assemble_chunks(
    chunks: Iterable[_AudioChunk], get_chunk_time: Callable[[_AudioChunk], float | None], start: float, end: float
) -> Samples:
    output = np.zeros(round((end - start) * SAMPLE_RATE), np.float32)
    end_sample = None
    for chunk in chunks:
        if (time := get_chunk_time(chunk)) is None:
            continue
        start_sample = round((time - start) * SAMPLE_RATE)
        if end_sample is not None and abs(start_sample - end_sample) < _CONTIGUITY_TOLERANCE:
            start_sample = end_sample
        end_sample = start_sample + len(chunk.samples)
        if end_sample > 0 and start_sample < len(output):
            output[max(start_sample, 0) : end_sample] = chunk.samples[
                max(-start_sample, 0) : len(output) - start_sample
            ]
    return np.nan_to_num(output)
