import io
from fractions import Fraction

import av
import pytest

from rensou.transforms.captions.subtitles.reader import decode_text_track
from rensou.transforms.demux import demux_recording
from tests.support.media.videos import encode_video, write_file


def build_box(box_type, body=b""):
    return (len(body) + 8).to_bytes(4) + box_type + body


def build_cue_box(text):
    return build_box(b"vttc", build_box(b"sttg", b"line:0") + build_box(b"payl", text.encode()))


def build_ttml_sample(content):
    return f'<tt xmlns="http://www.w3.org/ns/ttml"><body><div>{content}</div></body></tt>'.encode()


def demux_samples(tmp_path, sample_entry, samples):
    """Demux an MP4 whose text track has one of `samples` per second. FFmpeg muxes it as tx3g, which is then renamed."""
    buffer = io.BytesIO()
    with av.open(io.BytesIO(encode_video())) as source, av.open(buffer, "w", "mp4") as output:
        video = output.add_stream_from_template(source.streams.video[0])
        text = output.add_mux_stream("mov_text", time_base=Fraction(1, 1000))
        packets = [packet for packet in source.demux(video=0) if packet.size]
        first_pts = packets[0].pts
        for packet in packets:
            packet.stream, packet.pts, packet.dts = video, packet.pts - first_pts, packet.dts - first_pts
            output.mux(packet)
        for index, sample in enumerate(samples):
            packet = av.Packet(sample)
            packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = (
                text,
                Fraction(1),
                index,
                index,
                1,
            )
            output.mux(packet)
    return demux_recording(write_file(tmp_path, buffer.getvalue().replace(b"tx3g", sample_entry), "a.mp4")).captions


def list_cues(streams):
    (stream,) = streams
    return [(screen.start, screen.end, screen.text) for screen in decode_text_track(stream).screens]


def test_webvtt_cue_that_spans_samples_is_read_once(tmp_path):
    first, second = build_cue_box("<v 母>お茶をどうぞ。"), build_cue_box("いただきます。")
    samples = [build_box(b"vtte"), first, first + second, build_box(b"vtte"), second]
    assert list_cues(demux_samples(tmp_path, b"wvtt", samples)) == [
        (1, 3, "お茶をどうぞ。"),
        (2, 3, "いただきます。"),
        (4, 5, "いただきます。"),
    ]


def test_ttml_times_are_relative_to_the_track(tmp_path):
    first, second = '<p begin="0.5s" end="1.5s">お茶をどうぞ。</p>', '<p begin="1.5s" end="2s">いただきます。</p>'
    samples = [build_ttml_sample(first), build_ttml_sample(first + second)]
    assert list_cues(demux_samples(tmp_path, b"stpp", samples)) == [
        (0.5, 1.5, "お茶をどうぞ。"),
        (1.5, 2, "いただきます。"),
    ]


@pytest.mark.parametrize("sample", [b"DEVC\0\0\0\0", b"\0"])
def test_other_data_tracks_are_not_captions(tmp_path, sample):
    assert demux_samples(tmp_path, b"abcd", [sample]) == []
