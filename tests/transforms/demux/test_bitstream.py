import io
from fractions import Fraction

import av
import pytest

from rensou.transforms.demux import demux_recording
from rensou.transforms.demux.bitstream import HEADER_PARSERS, iter_start_code_units
from tests.support.media.videos import (
    build_pes_packet,
    encode_video,
    mux_pes_packets,
    parse_pts,
    split_pes_packets,
    write_file,
)

STREAM_TYPES = {"mpeg2video": 2, "h264": 0x1B, "hevc": 0x24}
ENCODERS = {"mpeg2video": "mpeg2video", "h264": "libx264", "hevc": "libx265"}


def mux_units(codec, units):
    return mux_pes_packets([(unit, b"") for unit in units], STREAM_TYPES[codec])


def mux_with_cc_data(codec, get_cc_data):
    pes_units, units = split_pes_packets(encode_video(ENCODERS[codec])), []
    for header, payload in pes_units:
        data = get_cc_data((parse_pts(header) - parse_pts(pes_units[0][0])) // 3000)
        user_data = b"GA94\3" + bytes([0x40 | len(data) // 3, 0xFF]) + data + b"\xff"
        sei_message = bytes([4, len(user_data) + 3]) + b"\xb5\0\x31" + user_data + b"\x80"
        sei_header = b"\x06" if codec == "h264" else b"\x4e\x01"
        unit = b"\xb2" + user_data if codec == "mpeg2video" else sei_header + sei_message
        offset = (
            payload.find(b"\0\0\1\1")
            if codec == "mpeg2video"
            else HEADER_PARSERS[codec].picture_pattern.search(payload).start()
        )
        units.append(header + payload[:offset] + b"\0\0\1" + unit + payload[offset:])
    return mux_units(codec, units)


def remux_to_mp4(data):
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", "mp4") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.time_base = Fraction(1, 90_000)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("codec", STREAM_TYPES)
@pytest.mark.parametrize("convert_container", [bytes, remux_to_mp4])
def test_cea608_packets_are_in_presentation_order(tmp_path, codec, convert_container):
    data = convert_container(
        mux_with_cc_data(codec, lambda frame_number: bytes([0xFC, 0x41, frame_number]) + b"\xfa\0\0\xfe\x11\x22")
    )
    (stream,) = demux_recording(write_file(tmp_path, data)).captions
    assert stream.format == "cea608"
    assert [(round(packet.time * 30), packet.data) for packet in stream.packets] == [
        (n, bytes([0xFC, 0x41, n])) for n in range(180)
    ]


def test_padding_only_cc_data_yields_no_caption_stream(tmp_path):
    assert demux_recording(write_file(tmp_path, mux_with_cc_data("h264", lambda _: b"\xfc\x80\x80"))).captions == []


@pytest.mark.parametrize("codec", STREAM_TYPES)
def test_key_and_reference_flags_match_ffmpeg(codec):
    data, parser = encode_video(ENCODERS[codec]), HEADER_PARSERS[codec]()
    headers = {
        parse_pts(pes_header): parser.parse_header(iter_start_code_units(payload))
        for pes_header, payload in split_pes_packets(data)
    }

    def decode_timestamps(skip_mode):
        with av.open(io.BytesIO(data)) as container:
            container.streams.video[0].codec_context.skip_frame = skip_mode
            return {frame.pts for frame in container.decode(video=0)}

    assert {pts for pts, header in headers.items() if header.is_key} == decode_timestamps("NONKEY")
    assert (
        {pts for pts, header in headers.items() if header.is_reference} == decode_timestamps("NONREF") != set(headers)
    )


def build_nal_unit(nal_header, *fields):
    """Encode integer `fields` as Exp-Golomb codes, and string `fields` as literal bits."""
    bits = (
        "".join(
            field if isinstance(field, str) else f"{field + 1:b}".zfill(2 * (field + 1).bit_length() - 1)
            for field in fields
        )
        + "1"
    )
    return b"\0\0\1" + bytes([nal_header]) + int(bits.ljust(160, "1"), 2).to_bytes(20)


@pytest.mark.parametrize("first_field", [0, 1])
def test_fields_in_separate_pes_packets_form_one_picture(tmp_path, first_field):
    scaling_fields = ("1", "1", 16, "0000000")  # one scaling list, terminated by its first delta
    sps = build_nal_unit(
        0x67, f"{100:08b}", "0" * 8, f"{40:08b}", 0, 1, 0, 0, "0", *scaling_fields, 2, 0, 3, 4, "0", 119, 33, "0"
    )
    units = []
    for field in range(first_field, 40):
        frame, bottom_field_flag = divmod(field, 2)
        is_key = field % 10 == 0
        unit = sps * is_key + build_nal_unit(
            0x61, 0, 7 if is_key else 5, 0, f"{frame:06b}", "1", str(bottom_field_flag)
        )
        units.append(build_pes_packet(1800 * field, unit))
    demuxed = demux_recording(write_file(tmp_path, mux_units("h264", units)))
    times = [time for time in demuxed.index.time if time >= 0]
    assert times == pytest.approx([0.04 * n for n in range(20 - 5 * first_field)])
