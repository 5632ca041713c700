"""Test videos whose frames encode their frame number, and helpers to split, modify and remux transport streams."""

import functools
import io
import zlib
from fractions import Fraction

import av
import numpy as np

from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import decode_span, plan_span, select_candidates

FRAME_RATE = 30
VIDEO_PID, PMT_PID = 0x100, 0x1000
_NUMBER_BITS = 12
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def draw_numbered_frame(frame_number, size=(192, 96)):
    """Draw `frame_number` in binary above a moving texture, which makes each picture depend on its references."""
    width, height = size
    texture = np.random.default_rng(0).integers(60, 200, (height // 4, width // 4), np.uint8).repeat(4, 0).repeat(4, 1)
    image = np.roll(texture, frame_number, axis=1)
    image[: height // 3] = 255 * (frame_number >> np.arange(width) * _NUMBER_BITS // width & 1)
    return np.dstack([image] * 3)


def read_frame_number(pixels):
    centres = ((np.arange(_NUMBER_BITS) + 0.5) * 224 / _NUMBER_BITS).astype(int)
    return sum(int(value > 128) << bit for bit, value in enumerate(pixels[30, centres, 1]))


def _get_encoder_options(codec, gop_size, encoder_params):
    if codec == "libx264":
        return {"preset": "veryfast", "x264-params": f"keyint={gop_size}:scenecut=0:b-adapt=0:{encoder_params}"}
    if codec == "libx265":
        base_params = "log-level=none:pools=none:frame-threads=1"
        return {"preset": "ultrafast", "x265-params": f"keyint={gop_size}:scenecut=0:{base_params}:{encoder_params}"}
    if codec == "libvpx-vp9":
        return {"g": str(gop_size), "deadline": "realtime"}
    return {"g": str(gop_size), "bf": "2", "sc_threshold": "1000000000", "b": "600k"}


@functools.cache
def encode_video(
    codec="mpeg2video",
    container="mpegts",
    frames=range(180),
    gop_size=15,
    start=0,
    encoder_params="",
    size=(192, 96),
    **muxer_options,
):
    """Return the bytes of a video file in which frame n has the timestamp `start` + n / FRAME_RATE seconds."""
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=muxer_options) as output:
        stream = output.add_stream(codec, FRAME_RATE, _get_encoder_options(codec, gop_size, encoder_params))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.thread_count = *size, "yuv420p", 1
        for frame_number in frames:
            frame = av.VideoFrame.from_ndarray(draw_numbered_frame(frame_number, size))
            frame.pts, frame.time_base = frame_number + start * FRAME_RATE, Fraction(1, FRAME_RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def write_file(directory, data, name="recording.ts"):
    (directory / name).write_bytes(data)
    return str(directory / name)


def build_span(path, fps, frame_indices=None, service=None):
    """Return the span of `frame_indices`, or of all candidate frames."""
    index = demux_recording(str(path), service).index
    candidates = select_candidates(index, fps)
    return plan_span(index, candidates, range(len(candidates.times)) if frame_indices is None else frame_indices)


def decode_frames(path, fps=2.0, service=None, thumbnail_size=None):
    return list(decode_span(str(path), build_span(path, fps, service=service), thumbnail_size))


def read_frame_numbers(path, fps=2.0, service=None):
    """Return (time in frame periods, frame number read from the pixels) for each decoded frame."""
    return [
        (round(frame.time * FRAME_RATE), read_frame_number(frame.pixels)) for frame in decode_frames(path, fps, service)
    ]


def split_ts_packets(data):
    return [data[offset : offset + 188] for offset in range(0, len(data), 188)]


def get_pid(packet):
    return int.from_bytes(packet[1:3]) & 0x1FFF


def find_unit_starts(packets, pid=VIDEO_PID):
    return [index for index, packet in enumerate(packets) if get_pid(packet) == pid and packet[1] & 0x40]


def split_pes_packets(data):
    """Return (header, payload) for each PES packet on VIDEO_PID."""
    units = []
    for packet in split_ts_packets(data):
        if get_pid(packet) == VIDEO_PID:
            units += [b""] * bool(packet[1] & 0x40)
            units[-1] += packet[5 + packet[4] if packet[3] & 0x20 else 4 :]
    return [(unit[:4] + b"\0\0" + unit[6 : 9 + unit[8]], unit[9 + unit[8] :]) for unit in units]


def parse_pts(header):
    bits = int.from_bytes(header[9:14])
    return (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF


def build_pes_packet(pts, payload):
    pts %= 1 << 33
    pts_field = 0x21_0001_0001 | (pts >> 30) << 33 | (pts >> 15 & 0x7FFF) << 17 | (pts & 0x7FFF) << 1
    return b"\0\0\1\xbd" + (len(payload) + 8).to_bytes(2) + b"\x80\x80\x05" + pts_field.to_bytes(5) + payload


def build_short_section(table_id, body):
    """Add table_id, section_length and CRC_32 to `body`, without the long-form header fields."""
    data = bytes([table_id]) + (0xB000 | len(body) + 4).to_bytes(2) + body
    reversed_crc = zlib.crc32(data.translate(_BIT_REVERSAL_TABLE)) ^ 0xFFFFFFFF
    return data + reversed_crc.to_bytes(4, "little").translate(_BIT_REVERSAL_TABLE)


def build_section(table_id, table_id_extension, body, section_number=0):
    return build_short_section(table_id, table_id_extension.to_bytes(2) + bytes([0xC1, section_number, 1]) + body)


def build_descriptor(tag, body):
    return bytes([tag, len(body)]) + body


def build_descriptor_loop(descriptors):
    return (0xF000 | len(descriptors)).to_bytes(2) + descriptors


def build_pat(pmt_pids):
    return build_section(
        0, 1, b"".join(service_id.to_bytes(2) + (0xE000 | pid).to_bytes(2) for service_id, pid in pmt_pids.items())
    )


def build_pmt(service_id, *streams):
    """Each of `streams` is (stream_type, PID, descriptors)."""
    entries = b"".join(
        bytes([stream_type]) + (0xE000 | pid).to_bytes(2) + build_descriptor_loop(descriptors)
        for stream_type, pid, descriptors in streams
    )
    return build_section(2, service_id, b"\xff\xff" + build_descriptor_loop(b"") + entries)


def build_arib_descriptors(component_tag=0x30, data_component_id=0x08):
    return build_descriptor(0x52, bytes([component_tag])) + build_descriptor(0xFD, bytes([0, data_component_id, 0x3D]))


class TsMuxer:
    def __init__(self):
        self.packets, self._counters = [], {}

    def write_unit(self, pid, unit, scrambled=False):
        for offset in range(0, len(unit), 184):
            chunk, counter = unit[offset : offset + 184], self._counters.get(pid, 0)
            stuffing_size = 184 - len(chunk)
            stuffing = (
                bytes([stuffing_size - 1, 0]).ljust(stuffing_size, b"\xff")[:stuffing_size] if stuffing_size else b""
            )
            control_byte = 0x80 * scrambled | (0x30 if stuffing_size else 0x10) | counter % 16
            self.packets.append(
                b"\x47" + ((offset == 0) << 14 | pid).to_bytes(2) + bytes([control_byte]) + stuffing + chunk
            )
            self._counters[pid] = counter + 1

    def write_sections(self, pid, *sections):
        self.write_unit(pid, b"\0" + b"".join(sections))

    @property
    def data(self):
        return b"".join(self.packets)


def mux_broadcast(source=None, streams=(), before_picture=lambda muxer, decode_index, pts: None, stream_type=2):
    """Remux `source` as service 1, calling `before_picture(muxer, decode_index, pts)` before writing each picture."""
    muxer = TsMuxer()
    muxer.write_sections(0, build_pat({1: PMT_PID}))
    muxer.write_sections(PMT_PID, build_pmt(1, (stream_type, VIDEO_PID, b""), *streams))
    for decode_index, (header, payload) in enumerate(split_pes_packets(source or encode_video())):
        before_picture(muxer, decode_index, parse_pts(header))
        muxer.write_unit(VIDEO_PID, header + payload)
    return muxer.data


def mux_pes_packets(pes_units, stream_type=2):
    muxer = TsMuxer()
    muxer.write_sections(0, build_pat({1: PMT_PID}))
    muxer.write_sections(PMT_PID, build_pmt(1, (stream_type, VIDEO_PID, b"")))
    for header, payload in pes_units:
        muxer.write_unit(VIDEO_PID, header + payload)
    return muxer.data


def mux_captioned_broadcast(source=None, pid=0x130):
    """Remux `source` with an ARIB packet before each key picture, carrying that picture's PTS and frame number."""

    def write_caption(muxer, decode_index, pts):
        if decode_index == 0 or decode_index in range(13, 170, 15):
            frame_number = decode_index and decode_index + 2
            muxer.write_unit(pid, build_pes_packet(pts, b"\x80\xff\xf0" + frame_number.to_bytes(2) + bytes(200)))

    return mux_broadcast(source, [(6, pid, build_arib_descriptors())], write_caption)


def read_caption_numbers(demuxed):
    """Return (time in frame periods, frame number) for each caption packet from `mux_captioned_broadcast`."""
    return [
        (round(packet.time * FRAME_RATE), int.from_bytes(packet.data[3:5])) for packet in demuxed.captions[0].packets
    ]
