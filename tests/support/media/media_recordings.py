"""Recordings whose pictures and sound identify their time, for tests of embedding and export."""

import functools
from fractions import Fraction

import av
import cv2
import numpy as np

from tests.support.media.recordings import backdate_file, generate_lines

SIZE = 160, 96
FRAME_RATE, SAMPLE_RATE = 25, 48_000
FIRST_TURN_START, TURN_SECONDS = 1.0, 1.0
BEEP_OFFSET, BEEP_SECONDS = 0.3, 0.2  # within each turn
SPEAKERS = {"A": "佐藤", "B": "鈴木"}


@functools.cache
def draw_picture(seed, second):
    """Return a smooth random picture. A recording shows one for each second."""
    colours = np.random.default_rng([seed, second]).integers(30, 226, (3, 5, 3), np.uint8)
    return cv2.resize(colours, SIZE, interpolation=cv2.INTER_LINEAR)


def get_beep_frequency(turn):
    return 500 + 100 * turn


def write_media_recording(path, seed, speakers="ABABAB", has_audio=True):
    """Write a video and its sidecar. Turn n is spoken by `speakers[n]`, and has a beep of its own frequency."""
    duration = int(FIRST_TURN_START + len(speakers) * TURN_SECONDS + 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg2video", FRAME_RATE, {"qmin": "2", "qmax": "2", "g": "12", "bf": "2"})
        video.cctx.width, video.cctx.height = SIZE
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono") if has_audio else None
        for second in range(duration):
            for frame_index in range(second * FRAME_RATE, (second + 1) * FRAME_RATE):
                frame = av.VideoFrame.from_ndarray(draw_picture(seed, second))
                frame.pts, frame.time_base = frame_index, Fraction(1, FRAME_RATE)
                container.mux(video.encode(frame))
            if audio:
                container.mux(audio.encode(_synthesise_second(second)))
        for stream in container.streams:
            container.mux(stream.encode(None))
    cues = [
        f"{_format_time(turn)} --> {_format_time(turn + 1)}\n（{SPEAKERS[speaker]}）{text}\n"
        for turn, (speaker, text) in enumerate(zip(speakers, generate_lines(seed, len(speakers)), strict=True))
    ]
    path.with_suffix(".vtt").write_text("WEBVTT\n\n" + "\n".join(cues), encoding="utf-8")
    backdate_file(path.with_suffix(".vtt"))
    return backdate_file(path)


def measure_beep(samples, sample_rate=16_000):
    """Return the onset in seconds, and the frequency."""
    onset = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 2)[0] / sample_rate
    return onset, np.abs(np.fft.rfft(samples)).argmax() * sample_rate / len(samples)


def assert_picture_matches(pixels, seed, time):
    expected = cv2.resize(draw_picture(seed, int(time)), pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(pixels.astype(int) - expected).mean() < 6


def _synthesise_second(second):
    times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    tone = 0.5 * np.sin(2 * np.pi * get_beep_frequency(second - int(FIRST_TURN_START)) * times)
    samples = tone * ((times >= BEEP_OFFSET) & (times < BEEP_OFFSET + BEEP_SECONDS))
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, second * SAMPLE_RATE
    return frame


def _format_time(turn):
    minutes, seconds = divmod(FIRST_TURN_START + turn * TURN_SECONDS, 60)
    return f"{minutes:02.0f}:{seconds:06.3f}"
