import random
import tracemalloc

import numpy as np
import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording
from rensou.transforms.demux.mpegts import packets
from tests.support.media.videos import (
    PMT_PID,
    VIDEO_PID,
    TsMuxer,
    build_arib_descriptors,
    build_descriptor,
    build_pat,
    build_pes_packet,
    build_pmt,
    decode_frames,
    encode_video,
    find_unit_starts,
    get_pid,
    mux_broadcast,
    mux_captioned_broadcast,
    mux_pes_packets,
    parse_pts,
    read_caption_numbers,
    read_frame_numbers,
    split_pes_packets,
    split_ts_packets,
    write_file,
)

KEY_FRAMES = [(n, n) for n in range(0, 180, 15)]


def drop_trailing_frames(frames):
    """Remove the frames that are selected in the last half second of each 180-frame segment."""
    return [pair for pair in frames if pair[1] % 180 < 170]


def test_captions_and_frames_share_timeline_starting_at_first_frame(tmp_path):
    path = write_file(tmp_path, mux_captioned_broadcast(encode_video(start=500)))
    demuxed = demux_recording(path)
    assert (
        drop_trailing_frames(read_caption_numbers(demuxed))
        == drop_trailing_frames(read_frame_numbers(path))
        == KEY_FRAMES
    )
    assert (demuxed.duration, demuxed.service, demuxed.breaks) == (6, 1, ())
    assert not demuxed.damage and not demuxed.truncated


def generate_junk(length):
    return random.Random(length).randbytes(length)


EQUIVALENT_STREAMS = {
    "timestamp wraparound": lambda: mux_captioned_broadcast(encode_video(start=95441)),
    "leading junk": lambda: generate_junk(1001) + mux_captioned_broadcast(),
    "leading sync bytes": lambda: b"\x47" * 5000 + mux_captioned_broadcast(),
    "9 MiB of leading zeros": lambda: bytes(9 << 20) + mux_captioned_broadcast(),
    "starts inside a packet": lambda: mux_captioned_broadcast()[-100:] + mux_captioned_broadcast(),
    "junk between packets": lambda: (
        mux_captioned_broadcast()[: 188 * 700] + generate_junk(333) + mux_captioned_broadcast()[188 * 700 :]
    ),
    "trailing junk": lambda: mux_captioned_broadcast() + bytes(3000),
    "192 bytes": lambda: b"".join(
        index.to_bytes(4) + packet for index, packet in enumerate(split_ts_packets(mux_captioned_broadcast()))
    ),
    "192 bytes, timecodes equal to sync byte": lambda: b"".join(
        b"\x47\x47\0\x10" + packet for packet in split_ts_packets(mux_captioned_broadcast())
    ),
    "204 bytes": lambda: b"".join(packet + generate_junk(16) for packet in split_ts_packets(mux_captioned_broadcast())),
    "duplicate packets": lambda: b"".join(
        packet * (1 + (index % 7 == 0)) for index, packet in enumerate(split_ts_packets(mux_captioned_broadcast()))
    ),
    "constant continuity counter": lambda: b"".join(
        packet[:3] + bytes([packet[3] & 0xF0]) + packet[4:] for packet in split_ts_packets(mux_captioned_broadcast())
    ),
    "late PAT and PMT": lambda: (
        mux_captioned_broadcast()[376 : 188 * 90]
        + mux_captioned_broadcast()[:376]
        + mux_captioned_broadcast()[188 * 90 :]
    ),
}


@pytest.mark.parametrize("variant", EQUIVALENT_STREAMS)
def test_equivalent_streams_yield_identical_captions_and_frames(tmp_path, variant):
    reference_path = write_file(tmp_path, mux_captioned_broadcast(), "plain.ts")
    variant_path = write_file(tmp_path, EQUIVALENT_STREAMS[variant]())
    expected, actual = demux_recording(reference_path), demux_recording(variant_path)
    assert (actual.captions, actual.duration, actual.breaks) == (expected.captions, expected.duration, ())
    assert not actual.truncated and set(actual.damage) <= {"junk_bytes"}
    for expected_frame, actual_frame in zip(
        decode_frames(reference_path, 3), decode_frames(variant_path, 3), strict=True
    ):
        assert expected_frame.time == actual_frame.time and np.array_equal(expected_frame.pixels, actual_frame.pixels)


@pytest.mark.parametrize("block_bytes", [2000, 5003, 40_000])
def test_result_is_independent_of_block_size(tmp_path, monkeypatch, block_bytes):
    data = mux_captioned_broadcast()
    path = write_file(
        tmp_path, generate_junk(2500) + data[:60_000] + data[61_000:150_000] + generate_junk(77) + data[150_000:]
    )
    expected = demux_recording(path)
    monkeypatch.setattr(packets, "BLOCK_BYTES", block_bytes)
    actual = demux_recording(path)
    assert (actual.captions, actual.damage) == (expected.captions, expected.damage)
    np.testing.assert_array_equal(actual.index.time, expected.index.time)
    np.testing.assert_array_equal(actual.index.size, expected.index.size)


def test_gap_preserves_duration_and_is_reported_as_discontinuity(tmp_path):
    ts_packets = split_ts_packets(mux_captioned_broadcast())
    unit_starts = find_unit_starts(ts_packets)
    path = write_file(tmp_path, b"".join(ts_packets[: unit_starts[52] + 1] + ts_packets[unit_starts[110] :]))
    demuxed = demux_recording(path)
    assert demuxed.duration == 6
    assert demuxed.breaks == pytest.approx((1.8,), abs=0.1)
    assert all(
        time == frame_number for time, frame_number in read_caption_numbers(demuxed) + read_frame_numbers(path, 30)
    )
    assert {45, 120} <= {frame_number for _, frame_number in read_frame_numbers(path)}


@pytest.mark.parametrize("start", [0, 499, 40_000, 90_000])
def test_new_time_base_continues_from_end_of_previous_segment(tmp_path, start):
    path = write_file(
        tmp_path, mux_captioned_broadcast(encode_video(start=500)) + mux_captioned_broadcast(encode_video(start=start))
    )
    demuxed = demux_recording(path)
    assert (demuxed.duration, demuxed.breaks) == (12, (6,))
    assert (
        drop_trailing_frames(read_caption_numbers(demuxed))
        == drop_trailing_frames(read_frame_numbers(path))
        == KEY_FRAMES + [(180 + n, n) for n, _ in KEY_FRAMES]
    )


def test_single_corrupt_timestamp_is_not_discontinuity(tmp_path):
    pes_units = split_pes_packets(encode_video())
    header, payload = pes_units[50]
    pes_units[50] = header[:10] + bytes([header[10] ^ 0x10]) + header[11:], payload
    demuxed = demux_recording(write_file(tmp_path, mux_pes_packets(pes_units)))
    assert (demuxed.duration, demuxed.breaks, demuxed.damage) == (6, (), {"bad_timestamps": 1})


@pytest.mark.parametrize(
    ("codec", "encoder_params"),
    [("mpeg2video", ""), ("libx264", ""), ("libx264", "open-gop=1"), ("libx265", "open-gop=1")],
)
def test_stream_starting_mid_gop_begins_at_first_decodable_picture(tmp_path, codec, encoder_params):
    data = encode_video(codec, encoder_params=encoder_params)
    path = write_file(tmp_path, data[find_unit_starts(split_ts_packets(data))[5] * 188 + 77 :])
    assert read_frame_numbers(path, 30) == [(n - 15, n) for n in range(15, 180)]
    assert demux_recording(path).damage["pictures_before_first_key"] >= 9


def set_transport_error(packet):
    return packet[:1] + bytes([packet[1] | 0x80]) + generate_junk(186)


PACKET_CORRUPTIONS = {
    "lost_packets": lambda packet: b"",
    "corrupt_packets": set_transport_error,
    "junk_bytes": lambda packet: packet[:100],
    "scrambled_packets": lambda packet: packet[:3] + bytes([packet[3] | 0x80]) + generate_junk(184),
}


@pytest.mark.parametrize("damage_key", PACKET_CORRUPTIONS)
@pytest.mark.parametrize("packet_offset", [0, 1])
def test_damaged_key_picture_drops_only_its_gop(tmp_path, damage_key, packet_offset):
    ts_packets = split_ts_packets(mux_captioned_broadcast())
    packet_index = find_unit_starts(ts_packets)[58] + packet_offset  # frame 60, which frames 58 and 59 also reference
    ts_packets[packet_index] = PACKET_CORRUPTIONS[damage_key](ts_packets[packet_index])
    path = write_file(tmp_path, b"".join(ts_packets))
    demuxed, actual = demux_recording(path), read_frame_numbers(path, 30)
    assert demuxed.damage[damage_key] and demuxed.damage["damaged_pictures"] and not demuxed.breaks
    assert all(time == frame_number for time, frame_number in actual)
    assert set(range(58, 75)) <= set(range(180)) - {frame_number for _, frame_number in actual} <= set(range(56, 75))
    assert drop_trailing_frames(read_caption_numbers(demuxed)) == KEY_FRAMES


def test_damaged_non_reference_picture_drops_only_that_picture(tmp_path):
    ts_packets = split_ts_packets(mux_captioned_broadcast(encode_video(size=(384, 192))))
    unit_starts = find_unit_starts(ts_packets)
    assert unit_starts[63] - unit_starts[62] >= 2
    del ts_packets[unit_starts[62] + 1]
    path = write_file(tmp_path, b"".join(ts_packets))
    assert [frame_number for _, frame_number in read_frame_numbers(path, 30)] == [n for n in range(180) if n != 61]


def test_incomplete_caption_packet_is_dropped_and_counted(tmp_path):
    ts_packets = split_ts_packets(mux_captioned_broadcast())
    del ts_packets[find_unit_starts(ts_packets, 0x130)[3] + 1]
    demuxed = demux_recording(write_file(tmp_path, b"".join(ts_packets)))
    assert drop_trailing_frames(read_caption_numbers(demuxed)) == KEY_FRAMES[:3] + KEY_FRAMES[4:]
    assert demuxed.damage == {"damaged_captions": 1, "lost_packets": 1}


def test_truncated_packet_is_reported_and_earlier_frames_decode(tmp_path):
    ts_packets = split_ts_packets(mux_captioned_broadcast())
    path = write_file(tmp_path, b"".join(ts_packets)[: (find_unit_starts(ts_packets)[88] + 2) * 188 + 50])
    assert demux_recording(path).truncated
    assert read_frame_numbers(path, 30) == [(n, n) for n in range(88)]


def test_pid_codec_and_resolution_may_change_mid_stream(tmp_path):
    h264_segment = encode_video("libx264", frames=range(180, 270), size=(384, 192), mpegts_start_pid="0x200")
    hevc_segment = encode_video("libx265", frames=range(270, 330), mpegts_start_pid="0x200")
    actual = read_frame_numbers(write_file(tmp_path, encode_video() + h264_segment + hevc_segment), 30)
    assert [frame_number for _, frame_number in actual] == list(range(330))
    assert all(abs(time - frame_number) <= 2 for time, frame_number in actual)


def test_caption_pid_change_yields_single_stream(tmp_path):
    demuxed = demux_recording(
        write_file(tmp_path, mux_broadcast() + mux_captioned_broadcast() + mux_captioned_broadcast(pid=0x131))
    )
    assert len(demuxed.captions) == 1
    assert drop_trailing_frames(read_caption_numbers(demuxed)) == [
        (start + n, n) for start in (180, 360) for n, _ in KEY_FRAMES
    ]


@pytest.mark.parametrize(("codec", "stream_type"), [("mpeg2video", 2), ("libx264", 0x1B)])
def test_pes_packets_unaligned_with_access_units_decode_correctly(tmp_path, codec, stream_type):
    pes_units = split_pes_packets(encode_video(codec))
    tails = [b""] + [payload[-5:] for _, payload in pes_units]
    shifted = [(header, tail + payload[:-5]) for (header, payload), tail in zip(pes_units, tails, strict=False)]
    reference_path = write_file(tmp_path, encode_video(codec), "plain.ts")
    expected = {frame.time: frame.pixels for frame in decode_frames(reference_path, 30)}
    actual = decode_frames(write_file(tmp_path, mux_pes_packets(shifted, stream_type)), 30)
    assert len(actual) == 179
    assert all(np.array_equal(frame.pixels, expected[frame.time]) for frame in actual)


def test_pes_packet_may_contain_several_pictures_or_partial_picture(tmp_path):
    pes_units = split_pes_packets(encode_video("libx264", encoder_params="bframes=0"))
    grouped = [
        (pes_units[index][0], b"".join(payload for _, payload in pes_units[index : index + 3]))
        for index in range(0, 180, 3)
    ]
    assert read_frame_numbers(write_file(tmp_path, mux_pes_packets(grouped, 0x1B)), 30) == [
        (n, n) for n in range(0, 177, 3)
    ]
    header_without_pts = b"\0\0\1\xe0\0\0\x80\0\0"
    halves = [half for header, data in pes_units for half in ((header, data[:-9]), (header_without_pts, data[-9:]))]
    assert read_frame_numbers(write_file(tmp_path, mux_pes_packets(halves, 0x1B)), 30) == [(n, n) for n in range(180)]


def mux_services(*descriptions):
    """Mux one service per description. The frame numbers of service n start at 200 * n."""
    muxer = TsMuxer()
    services = dict(enumerate(descriptions, 1))
    pmt_pids = {
        service_id: 0x1FC8 if "one-seg" in description else PMT_PID + service_id
        for service_id, description in services.items()
    }
    muxer.write_sections(0, build_pat(pmt_pids))
    for service_id, description in services.items():
        streams = [(0x0F if "radio" in description else 2, VIDEO_PID + service_id, b"")]
        if "captions" in description:
            streams.append((6, 0x130 + service_id, build_arib_descriptors()))
        muxer.write_sections(pmt_pids[service_id], build_pmt(service_id, *streams))
    videos = [encode_video(frames=range(200 * service_id, 200 * service_id + 30)) for service_id in services]
    for pictures in zip(*map(split_pes_packets, videos), strict=True):
        for (service_id, description), (header, payload) in zip(services.items(), pictures, strict=True):
            muxer.write_unit(VIDEO_PID + service_id, header + payload, "scrambled" in description)
            muxer.write_unit(
                0x130 + service_id, build_pes_packet(parse_pts(header), b"\x80\xff\xf0" + bytes([service_id]))
            )
    return muxer.data


def test_default_service_is_full_seg_unscrambled_and_captioned(tmp_path):
    data = mux_services("one-seg captions", "scrambled captions", "radio", "plain", "captions", "captions")
    path = write_file(tmp_path, data)
    demuxed = demux_recording(path)
    assert demuxed.service == 5 and not demuxed.damage
    assert {packet.data[3] for packet in demuxed.captions[0].packets} == {5}
    assert read_frame_numbers(path)[0] == (0, 1000)
    assert read_frame_numbers(path, service=4)[0] == (0, 800)
    for service, message in [(2, "scrambled"), (3, "audio only"), (9, "no service 9.*1, 2, 3, 4, 5, 6")]:
        with pytest.raises(InputError, match=message):
            demux_recording(path, service)


def test_pictures_of_other_service_are_counted_after_channel_change(tmp_path):
    previous_channel = encode_video(frames=range(30), mpegts_service_id="7", mpegts_start_pid="0x200")
    demuxed = demux_recording(write_file(tmp_path, previous_channel + encode_video()))
    assert (demuxed.service, demuxed.damage["pictures_of_another_service"]) == (1, 30)


def test_caption_streams_are_listed_excluding_superimposed_text(tmp_path):
    streams = [
        (6, 0x130, build_arib_descriptors()),
        (6, 0x131, build_arib_descriptors(0x38)),
        (6, 0x132, build_arib_descriptors(0x87, 0x12)),
        (6, 0x133, build_descriptor(0x59, b"deu\x10\0\1\0\1")),
        (6, 0x134, build_descriptor(0x56, b"swe\x11\x99")),
        (6, 0x135, build_descriptor(0x52, b"\x30") + build_descriptor(0x6A, b"\0")),  # AC-3
        (6, 0x136, b""),
    ]
    actual = demux_recording(write_file(tmp_path, mux_broadcast(streams=streams))).captions
    assert [(stream.format, stream.language, stream.header) for stream in actual] == [
        ("arib", None, b""),
        ("arib-oneseg", None, b""),
        ("bitmap", "deu", b""),
        ("teletext", "swe", b"swe\x11\x99"),
    ]


def test_arib_captions_are_detected_without_descriptors(tmp_path):
    data = mux_broadcast(
        None, [(6, 0x130, b"")], lambda muxer, _, pts: muxer.write_unit(0x130, build_pes_packet(pts, b"\x80\xff\xf0"))
    )
    assert [
        (stream.format, len(stream.packets)) for stream in demux_recording(write_file(tmp_path, data)).captions
    ] == [("arib", 180)]


def build_teletext_payload(magazine, row, page=0):
    hamming = bytes.fromhex("15 02 49 5e 64 73 38 2f d0 c7 8c 9b a1 b6 fd ea")
    nibbles = [magazine | (row & 1) << 3, row >> 1, page & 15, page >> 4, 0, 0, 0, 0, 0, 0]
    return b"\x10\x02\x2c\0\xe4" + bytes(int(f"{hamming[n]:08b}"[::-1], 2) for n in nibbles).ljust(42, b"\x04")


def test_teletext_is_filtered_to_subtitle_pages_and_out_of_range_pts_falls_back_to_arrival_time(tmp_path):
    lines = {30: (1, 0, 0x00), 31: (1, 5), 60: (1, 0, 0x99), 61: (2, 3), 62: (1, 20), 63: (1, 0, 0x01), 64: (1, 4)}

    def write_teletext(muxer, decode_index, pts):
        if decode_index in lines:
            muxer.write_unit(0x134, build_pes_packet(pts + 10**9, build_teletext_payload(*lines[decode_index])))

    (stream,) = demux_recording(
        write_file(tmp_path, mux_broadcast(None, [(6, 0x134, build_descriptor(0x56, b"swe\x11\x99"))], write_teletext))
    ).captions
    assert [packet.data for packet in stream.packets] == [
        build_teletext_payload(*lines[decode_index]) for decode_index in (60, 62, 63)
    ]
    assert [packet.time for packet in stream.packets] == pytest.approx([2, 2, 2], abs=0.15)


def test_stream_without_psi_falls_back_to_ffmpeg(tmp_path):
    data = b"".join(packet for packet in split_ts_packets(encode_video()) if get_pid(packet) == VIDEO_PID)
    assert drop_trailing_frames(read_frame_numbers(write_file(tmp_path, data))) == KEY_FRAMES


def test_peak_memory_is_bounded_and_progress_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(packets, "BLOCK_BYTES", 1 << 20)
    padded = mux_captioned_broadcast() + (b"\x47\x1f\xff\x10" + bytes(184)) * 10_000

    def measure_peak_memory(copy_count):
        path, progress = write_file(tmp_path, padded * copy_count), []
        tracemalloc.start()
        demux_recording(path, on_progress=progress.append)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert progress[-1] == len(padded) * copy_count and max(np.diff(progress)) <= 1 << 20
        return peak_bytes

    assert measure_peak_memory(10) - measure_peak_memory(2) < len(padded) / 2
