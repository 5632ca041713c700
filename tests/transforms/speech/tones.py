"""Audio file generation for the speech tests."""

import wave

import numpy as np


def write_tone(path, seconds, rate=44_100):
    tone = (10_000 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate) / rate)).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes(tone.repeat(2).tobytes())
    return str(path)
