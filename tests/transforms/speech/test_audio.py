import subprocess

import numpy as np
import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording
from rensou.transforms.speech.audio import read_audio, read_utterance
from rensou.transforms.speech.whisper import SAMPLE_RATE
from tests.support.media.videos import build_pes_packet, mux_broadcast, write_file
from tests.transforms.speech.tones import write_tone

DURATION_SECONDS = 16
VIDEO_SOURCE = f"testsrc=size=64x48:rate=25:duration={DURATION_SECONDS}"


def build_tone_source(base_frequency):
    """Return a lavfi source whose frequency rises by 100 Hz per second, so that frequency encodes time."""
    return f"aevalsrc='0.3*sin(2*PI*({base_frequency}+100*floor(t))*t)':s=48000:d={DURATION_SECONDS}"


DEFAULT_INPUTS = (VIDEO_SOURCE, build_tone_source(300))


def encode_recording(path, options="", inputs=DEFAULT_INPUTS):
    input_arguments = [argument for source in inputs for argument in ("-f", "lavfi", "-i", source)]
    subprocess.run(["ffmpeg", "-v", "error", *input_arguments, *options.split(), path], check=True)
    return path


def measure_frequencies(path, start, seconds, service=None, language=None):
    """Return each second's peak frequency, or 0 for silence. Assert that it is constant within the second."""
    samples = read_audio(str(path), demux_recording(str(path), service), language, start, start + seconds)
    assert (samples.dtype, len(samples)) == (np.float32, seconds * SAMPLE_RATE)
    windows = samples.reshape(seconds, 10, -1)[:, [1, 8]]
    frequencies = np.abs(np.fft.rfft(windows)).argmax(axis=2) * 10 * (windows.std(axis=2) > 0.01)
    assert frequencies[:, 0].tolist() == frequencies[:, 1].tolist()
    return frequencies[:, 0].tolist()


@pytest.fixture(scope="module")
def mpegts_bytes(tmp_path_factory):
    return encode_recording(tmp_path_factory.mktemp("audio") / "plain.ts", "-c:a aac -bf 2").read_bytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mp2.ts", ""),
        ("ac3.m2ts", "-c:a ac3 -ac 6 -c:v mpeg2video"),
        ("wraps.ts", "-c:a aac -output_ts_offset 95434"),
        ("low-frame-rate.ts", "-c:v libx264 -r 1/2"),
        ("rare-codec.ts", "-c:v mpeg4"),
        ("plain.mp4", "-g 50"),
        ("late.mkv", "-c:a flac -g 50 -output_ts_offset 30"),
        ("programme-stream.mpg", "-c:v mpeg2video"),
    ],
)
def test_audio_range_follows_video_timeline(name, options, tmp_path):
    path = encode_recording(tmp_path / name, options)
    assert measure_frequencies(path, 0, 2) == [300, 400]
    assert measure_frequencies(path, 7, 4) == [1000, 1100, 1200, 1300]


def test_range_after_end_of_file_is_zero_filled(mpegts_bytes, tmp_path):
    (path := tmp_path / "a.ts").write_bytes(mpegts_bytes)
    assert measure_frequencies(path, 14, 4) == [1700, 1800, 0, 0]
    assert measure_frequencies(path, 100, 1) == [0]


def test_timestamp_discontinuity_and_leading_garbage_preserve_timing(mpegts_bytes, tmp_path):
    (path := tmp_path / "a.ts").write_bytes(np.random.default_rng(0).bytes(100_001) + mpegts_bytes * 2)
    assert measure_frequencies(path, 0, 1) == [300]
    assert measure_frequencies(path, 14, 4) == [1700, 1800, 300, 400]
    assert measure_frequencies(path, 26, 2) == [1300, 1400]


def test_corrupt_packets_do_not_affect_surrounding_audio(mpegts_bytes, tmp_path):
    middle = len(mpegts_bytes) // 2
    (path := tmp_path / "a.ts").write_bytes(mpegts_bytes[:middle] + bytes(3000) + mpegts_bytes[middle + 5000 :])
    samples = read_audio(str(path), demux_recording(str(path)), None, 4, 13).reshape(9, -1)
    assert np.abs(np.fft.rfft(samples[[0, -1]])).argmax(axis=1).tolist() == [700, 1500]


def test_audio_is_decoded_after_pid_and_format_change(mpegts_bytes, tmp_path):
    second_path = encode_recording(
        tmp_path / "later.ts", "-c:a ac3 -ac 6 -streamid 1:400", (VIDEO_SOURCE, build_tone_source(2000))
    )
    (path := tmp_path / "a.ts").write_bytes(mpegts_bytes + second_path.read_bytes())
    assert measure_frequencies(path, 24, 2) == [2800, 2900]


def test_audio_is_read_from_selected_service(tmp_path):
    options = "-map 0 -map 1 -map 0 -map 2 -program program_num=1:st=0:st=1 -program program_num=2:st=2:st=3"
    path = encode_recording(tmp_path / "a.ts", options, (VIDEO_SOURCE, build_tone_source(300), build_tone_source(3000)))
    assert measure_frequencies(path, 6, 1, service=1) == [900]
    assert measure_frequencies(path, 6, 1, service=2) == [3600]


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_stream_in_requested_language_is_preferred(name, tmp_path):
    options = "-map 0 -map 1 -map 2 -c:a mp2 -metadata:s:a:0 language=eng -metadata:s:a:1 language=jpn"
    path = encode_recording(tmp_path / name, options, (VIDEO_SOURCE, build_tone_source(300), build_tone_source(3000)))
    frequencies = [measure_frequencies(path, 6, 1, language=language) for language in ("ja", "en", "fr", None)]
    assert frequencies == [[3600], *[[900]] * 3]


@pytest.mark.parametrize("name", ["a.ts", "a.mp4"])
def test_recording_without_audio_stream_is_zero_filled(name, tmp_path):
    assert measure_frequencies(encode_recording(tmp_path / name, inputs=[VIDEO_SOURCE]), 3, 2) == [0, 0]


def test_utterance_is_resampled_to_16_khz_mono(tmp_path):
    samples = read_utterance(write_tone(tmp_path / "a.wav", 1))
    assert (len(samples), abs(np.fft.rfft(samples)).argmax()) == (16_000, 440)


def test_invalid_utterance_error_states_the_cause(tmp_path):
    (tmp_path / "corrupt.wav").write_bytes(bytes(range(256)))
    write_tone(tmp_path / "long.wav", 31, rate=8000)
    for name, message in {
        "corrupt": "not audio",
        "long": "longer than 30 seconds",
        "missing": "cannot be read",
    }.items():
        with pytest.raises(InputError, match=message):
            read_utterance(str(tmp_path / f"{name}.wav"))


def encode_adts_frames(frequency, channel_count):
    source = ["-f", "lavfi", "-i", f"sine={frequency}:r=48000:d=6", "-ac", str(channel_count)]
    data = subprocess.check_output(["ffmpeg", "-v", "error", *source, "-bitexact", "-f", "adts", "-"])
    while data:
        size = int.from_bytes(data[3:6]) >> 5 & 0x1FFF
        yield data[:size]
        data = data[size:]


def merge_as_dual_mono(main_frame, second_frame):
    """Return an ADTS frame with channel configuration 0 and the single channel elements of both mono frames."""
    main, second = ("".join(f"{byte:08b}" for byte in frame[7:]).rstrip("0") for frame in (main_frame, second_frame))
    bits = main.removesuffix("111") + "0000001" + second[7:]  # 111 ends a frame; the second element has tag 1
    payload = int(bits + "0" * (-len(bits) % 8), 2).to_bytes((len(bits) + 7) // 8)
    header = int.from_bytes(main_frame[:7]) & ~(7 << 30 | 0x1FFF << 13) | (len(payload) + 7) << 13
    return header.to_bytes(7) + payload


@pytest.mark.parametrize(("stereo_seconds", "expected"), [(0, [440, 440, 440, 440]), (2, [300, 300, 440, 440])])
def test_dual_mono_without_program_config_gives_the_main_channel(tmp_path, stereo_seconds, expected):
    frames = list(map(merge_as_dual_mono, encode_adts_frames(440, 1), encode_adts_frames(880, 1)))
    stereo_count = stereo_seconds * 48_000 // 1024
    frames[:stereo_count] = list(encode_adts_frames(300, 2))[:stereo_count]
    first_timestamps = []

    def write_audio(muxer, decode_index, pts):
        """Write three frames per PES packet, each packet before every second picture."""
        first_timestamps.append(pts)
        if decode_index % 2 == 0 and (payload := b"".join(frames[decode_index * 3 // 2 :][:3])):
            packet = build_pes_packet(first_timestamps[0] + decode_index * 2880, payload)
            muxer.write_unit(0x110, b"\0\0\1\xc0" + packet[4:])

    path = write_file(tmp_path, mux_broadcast(None, [(0x0F, 0x110, b"")], write_audio))
    assert measure_frequencies(path, 0, 4) == expected


def test_dual_mono_sample_gives_the_main_channel(shared_data_directory):
    assert measure_frequencies(shared_data_directory / "recordings/dual-mono-no-pce.ts", 2, 2) == [440, 440]
