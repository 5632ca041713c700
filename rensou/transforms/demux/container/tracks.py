"""Reads the subtitle tracks of MP4, Matroska and other containers."""

from collections import Counter
from dataclasses import replace
from typing import Any

import av
from av.stream import Disposition, Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from rensou.schemas.captions import CaptionFormat, CaptionPacket, CaptionStream
from rensou.transforms.demux.container.wvtt import extract_cues, is_webvtt_sample

_CAPTION_FORMATS: dict[str, CaptionFormat] = {
    "ass": "ass",
    "ssa": "ass",
    "mov_text": "ass",
    "subrip": "webvtt",
    "srt": "webvtt",
    "text": "webvtt",
    "webvtt": "webvtt",
    "eia_608": "cea608",
    "arib_caption": "arib",
    "dvb_subtitle": "bitmap",
    "dvd_subtitle": "bitmap",
    "hdmv_pgs_subtitle": "bitmap",
    "xsub": "bitmap",
}


def get_caption_format(stream: Stream) -> CaptionFormat | None:
    """Return the format of the captions that `stream` may contain. For a data stream, only its packets can tell."""
    if stream.type == "data":
        return "webvtt" if stream.container.format.name.startswith("mov") else None
    if not isinstance(stream, SubtitleStream):
        return None
    if stream.name == "ttml":
        return "ttml"
    if stream.codec_context is None:
        # The FFmpeg in PyAV's wheels demuxes ARIB captions in Matroska, but has no decoder to report the codec name.
        return "arib" if stream.container.format.name.startswith(("matroska", "mpegts")) else None
    return _CAPTION_FORMATS.get(stream.codec_context.codec.canonical_name)


class SubtitleTrackReader:
    """Collects the caption packets of `stream`."""

    def __init__(self, stream: Stream, caption_format: CaptionFormat) -> None:
        self.damage: Counter[str] = Counter()
        self._stream, self._format = stream, caption_format
        self._packets: list[CaptionPacket] = []

    def read_packet(self, packet: "av.Packet[Any]") -> None:
        if packet.pts is None or self._format == "bitmap":
            return
        start = float(packet.pts * packet.time_base)
        end = start + float((packet.duration or 0) * packet.time_base) if self._format in ("ass", "webvtt") else None
        self._packets += [CaptionPacket(start, data, end) for data in self._extract_payloads(packet)]

    def _extract_payloads(self, packet: "av.Packet[Any]") -> list[bytes]:
        if self._format != "ass" or not isinstance(self._stream, SubtitleStream):
            data = bytes(packet)
            if self._stream.type == "data":
                return [data] if is_webvtt_sample(data) else []
            return [data] if self._format != "arib" or data.startswith(b"\x80\xff") else []
        try:
            return [event.ass for event in self._stream.decode(packet) if isinstance(event, AssSubtitle)]
        except av.FFmpegError:
            self.damage["damaged_captions"] += 1
            return []

    def build_streams(self, origin: float) -> list[CaptionStream]:
        """Return the track as one stream with times relative to `origin`, or none if it has no captions."""
        stream = self._stream
        if (self._format == "arib" or stream.type == "data") and not self._packets:
            return []
        packets = sorted(self._packets, key=lambda packet: packet.time)
        if stream.type == "data":
            packets = extract_cues(packets)

        def shift_time(time: float) -> float:
            return max(0.0, round(time - origin, 6))

        packets = [
            # The times in a TTML sample are relative to the start of the track (ISO/IEC 14496-30).
            replace(packet, time=-origin)
            if self._format == "ttml"
            else replace(
                packet, time=shift_time(packet.time), end=None if packet.end is None else shift_time(packet.end)
            )
            for packet in packets
            if packet.end is None or packet.end > origin
        ]
        header = b""
        if self._format == "ass" and isinstance(stream, SubtitleStream):
            header = stream.codec_context.subtitle_header or b""
        is_default, is_forced = (bool(stream.disposition & flag) for flag in (Disposition.default, Disposition.forced))
        language = None if stream.language == "und" else stream.language
        return [CaptionStream(self._format, packets, language, header, is_default, is_forced)]
