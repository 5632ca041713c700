import io
import socket
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording, errors
from tests.support.media.videos import decode_frames, encode_video, read_frame_numbers, write_file

SUBRIP = "1\n00:00:03,000 --> 00:00:04,500\n<i>こんにちは</i>\n二行目\n"
ASS = """[Script Info]
[V4+ Styles]
Format: Name, Fontsize
Style: Rubi,10
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:03.00,0:00:04.50,Rubi,,0,0,0,,こんにちは
"""


def remux_video(source, container, shift_seconds=0, add_streams=lambda output: [], **options):
    """`add_streams(output)` may add streams to the output, and returns their packets."""
    file = io.BytesIO()
    with av.open(io.BytesIO(source)) as original, av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream_from_template(original.streams.video[0])
        extra_packets = add_streams(output)
        for packet in original.demux(video=0):
            if packet.size:
                ticks = round(shift_seconds / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + ticks, packet.dts + ticks, stream
                output.mux(packet)
        output.mux(extra_packets)
    return file.getvalue()


def encode_h264():
    return encode_video("libx264", "mp4")


@pytest.mark.parametrize(
    ("text", "caption_format", "data"),
    [(SUBRIP, "webvtt", "<i>こんにちは</i>\n二行目"), (ASS, "ass", "0,0,Rubi,,0,0,0,,こんにちは")],
)
def test_matroska_subtitle_times_are_relative_to_first_frame(tmp_path, text, caption_format, data):
    def add_streams(output):
        output.metadata.update(title="港の朝", genre="Drama")
        stream = output.add_stream_from_template(subtitles.streams[0])
        stream.metadata["language"], stream.disposition = "jpn", Disposition.forced
        packets = [packet for packet in subtitles.demux() if packet.size]
        packets[0].stream = stream
        return packets

    with av.open(io.BytesIO(text.encode())) as subtitles:
        demuxed = demux_recording(write_file(tmp_path, remux_video(encode_h264(), "matroska", 2, add_streams)))
    (stream,) = demuxed.captions
    assert (stream.format, stream.language, stream.default, stream.forced) == (caption_format, "jpn", False, True)
    assert [(packet.time, packet.end, packet.data.decode()) for packet in stream.packets] == [(1, 2.5, data)]
    assert (b"Style: Rubi" in stream.header) == (caption_format == "ass")
    assert (demuxed.programme.title, demuxed.programme.genre, demuxed.service) == ("港の朝", "drama", None)


def test_mov_text_is_converted_to_ass_events(tmp_path):
    def add_streams(output):
        stream = output.add_stream("mov_text")
        stream.codec_context.subtitle_header, stream.time_base = ASS.encode(), Fraction(1, 1000)
        packet = av.Packet(b"\0\5Hello")
        packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = (
            stream,
            Fraction(1, 1000),
            1000,
            1000,
            500,
        )
        return [packet]

    (stream,) = demux_recording(write_file(tmp_path, remux_video(encode_h264(), "mp4", 0, add_streams))).captions
    assert [(packet.time, packet.end, packet.data.split(b",", 8)[8]) for packet in stream.packets] == [
        (1, 1.5, b"Hello")
    ]
    assert stream.format == "ass" and b"[Events]" in stream.header


def test_frames_before_edit_list_start_are_discarded(tmp_path):
    path = write_file(tmp_path, remux_video(encode_h264(), "mp4", Fraction(-20, 30)))
    assert read_frame_numbers(path, 30) == [(n - 20, n) for n in range(20, 180)]
    assert not demux_recording(path).damage


def test_variable_frame_rate_has_no_discontinuities(tmp_path):
    frame_numbers = (*range(20), 90, 91, 150, *range(200, 230, 3))
    path = write_file(tmp_path, encode_video("libx264", "mp4", frame_numbers))
    assert read_frame_numbers(path, 30) == [(n, n) for n in frame_numbers]
    assert demux_recording(path).breaks == ()
    assert {0, 150} < {frame_number for _, frame_number in read_frame_numbers(path)}


@pytest.mark.parametrize(
    ("container", "options"), [("matroska", {}), ("mp4", {"movflags": "frag_keyframe+empty_moov"})]
)
def test_truncated_file_is_detected_and_remaining_frames_decode(tmp_path, container, options):
    data = remux_video(encode_h264(), container, **options)
    assert not demux_recording(write_file(tmp_path, data)).truncated
    path = write_file(tmp_path, data[: len(data) * 6 // 10])
    assert demux_recording(path).truncated
    assert [(n, n) for n in range(60)] == read_frame_numbers(path, 30)[:60]


def encode_silent_wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(16000))
    return file.getvalue()


def encode_audio_only_ts():
    file = io.BytesIO()
    with av.open(file, "w", "mpegts") as output:
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.int16), "s16", "mono")
        frame.sample_rate = 48000
        output.mux(output.add_stream("mp2", 48000).encode(frame))
    return file.getvalue()


def encode_encrypted_mp4():
    key = "00112233445566778899aabbccddeeff"
    return remux_video(encode_h264(), "mp4", encryption_scheme="cenc-aes-ctr", encryption_key=key, encryption_kid=key)


@pytest.mark.parametrize(
    ("generate_data", "message"),
    [
        (lambda: b"", errors.EMPTY_FILE),
        (lambda: b"Recording started.\n" * 500, errors.NOT_VIDEO),
        (lambda: bytes(100_000), errors.NOT_VIDEO),
        (lambda: SUBRIP.encode(), errors.NOT_VIDEO),
        (lambda: encode_h264()[:5000], errors.TRUNCATED_FILE),
        (lambda: encode_video("libx264", "matroska")[:300], errors.TRUNCATED_FILE),
        (lambda: encode_video()[:1500], errors.TRUNCATED_FILE),
        (lambda: encode_video()[:400], errors.TRUNCATED_FILE),
        (lambda: encode_video()[: 188 * 8], errors.NO_DECODABLE_PICTURES),
        (encode_silent_wav, errors.AUDIO_ONLY),
        (encode_audio_only_ts, errors.AUDIO_ONLY),
        (encode_encrypted_mp4, errors.SCRAMBLED_VIDEO),
    ],
)
def test_unusable_file_raises_specific_error_message(tmp_path, generate_data, message):
    with pytest.raises(InputError) as error_info:
        demux_recording(write_file(tmp_path, generate_data(), "recording.mp4"))
    assert str(error_info.value) == message


def test_read_error_states_cause_without_path(tmp_path):
    with pytest.raises(InputError, match=r"cannot be read \(No such file") as error_info:
        demux_recording(str(tmp_path / "missing.ts"))
    assert "missing" not in str(error_info.value)
    with pytest.raises(InputError, match="cannot be read"):
        demux_recording(str(tmp_path))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILE_BYTES", "larger than the limit"), ("MAX_PICTURE_COUNT", "more than")]
)
def test_exceeding_input_limit_raises_error(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(errors, limit, 100)
    with pytest.raises(InputError, match=message):
        demux_recording(write_file(tmp_path, encode_video()))


def test_playlist_does_not_open_other_files_or_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video_path = write_file(tmp_path, encode_video())
    assert decode_frames(video_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{}\n#EXT-X-ENDLIST\n"
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for text in (playlist.format(video_path), playlist.format(url), "ffconcat version 1.0\nfile recording.ts\n"):
            with pytest.raises(InputError, match="not a video"):
                demux_recording(write_file(tmp_path, text.encode(), "list.mp4"))
        with pytest.raises(BlockingIOError):
            server.accept()
