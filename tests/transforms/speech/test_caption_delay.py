from bisect import bisect_right
from unittest.mock import ANY

import numpy as np
import pytest

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.transforms.speech import caption_delay
from rensou.transforms.speech.caption_delay import WINDOW_SECONDS, CaptionDelay, measure_delay
from rensou.transforms.speech.whisper import SAMPLE_RATE, TimedToken

KANA = "あいうえおかきくけこさしすせそたちつてとなにぬねのはひふへほまみむめもやゆよらりるれろわん"
CHARACTER_SECONDS = 0.15


def generate_script(seconds=600, seed=0, alphabet=KANA, suffix="ということです", character_seconds=CHARACTER_SECONDS):
    """Return (start time, text) per sentence. All sentences end in `suffix`, as is common in news broadcasts."""
    rng, script, start = np.random.default_rng(seed), [], 1.0
    while start < seconds:
        script.append((start, "".join(rng.choice(list(alphabet), rng.integers(10, 25))) + suffix))
        start += len(script[-1][1]) * character_seconds + rng.uniform(0.3, 2)
    return script


def make_screen(start, *rows, duration=3.0):
    return Screen(start, start + duration, tuple(CaptionRow((TextRun(row),)) for row in rows))


def make_captions(script, delay):
    return [make_screen(start + delay, text) for start, text in script]


class FakeSpeech:
    """A fake audio source and transcriber. It makes substitution, deletion and insertion errors at `error_rate`."""

    def __init__(self, script, error_rate=0.2, character_seconds=CHARACTER_SECONDS):
        rng = np.random.default_rng(1)
        self.tokens = [
            TimedToken(
                rng.choice(["誤", "", character + "余"]) if rng.random() < error_rate else character,
                start + index * character_seconds,
            )
            for start, text in script
            for index, character in enumerate(text, 1)
        ]
        self.window_starts = []

    def read_audio(self, start, end):
        self.window_starts.append(start)
        return np.sin(np.arange(SAMPLE_RATE, dtype=np.float32))

    def transcribe_with_timestamps(self, samples, language):
        shifted_tokens = (TimedToken(token.text, token.end - self.window_starts[-1]) for token in self.tokens)
        return [token for token in shifted_tokens if 0 < token.end <= WINDOW_SECONDS]

    def measure_screens(self, screens, **options):
        return measure_delay(screens, "ja", self.read_audio, transcriber=self, **options)


def make_expected_delay(seconds, tolerance=0.3):
    return CaptionDelay(pytest.approx(seconds, abs=tolerance), "measured", ANY)


def get_screen_delays(delay, screens):
    starts = [interval.start for interval in delay.intervals]
    return [delay.intervals[bisect_right(starts, screen.start) - 1].delay for screen in screens]


def make_mixed_captions(script, stretch_delays, jitter=0.0):
    """Return screens and their delays. A stretch is 100 s long; a line that the next one would overtake is omitted."""
    rng, screens, delays = np.random.default_rng(0), [], []
    for start, text in script:
        delay = stretch_delays[int(start // 100)]
        delay += rng.normal(0, jitter) if delay else 0
        while screens and screens[-1].start >= start + delay:
            del screens[-1], delays[-1]
        screens.append(make_screen(start + delay, text))
        delays.append(delay)
    return screens, delays


@pytest.mark.parametrize("delay", [-4, 1.5, 6, 20, 33])
def test_constant_delay_is_measured_from_a_quarter_of_the_windows(delay):
    speech = FakeSpeech(script := generate_script())
    assert speech.measure_screens(make_captions(script, delay)) == make_expected_delay(delay)
    assert len(speech.window_starts) <= 600 / WINDOW_SECONDS / 4 + 1
    assert np.ptp(speech.window_starts) > 200


def test_jittered_delay_is_measured():
    rng, script = np.random.default_rng(0), generate_script()
    screens = [make_screen(start + 8 + rng.normal(0, 1.2), text) for start, text in script]
    assert FakeSpeech(script).measure_screens(screens) == make_expected_delay(8, tolerance=1)


@pytest.mark.parametrize("duration", [0.5, 30])
def test_synchronised_captions_are_in_time_for_any_duration(duration):
    script = generate_script()
    screens = [make_screen(start - 0.3, text, duration=duration) for start, text in script]
    assert FakeSpeech(script).measure_screens(screens) == CaptionDelay(0, "in_time")


def test_speaker_names_punctuation_and_kana_type_are_ignored():
    script = generate_script()
    katakana = {ord(character): ord(character) + 0x60 for character in KANA}
    screens = [make_screen(start, "（現場の佐藤記者）", f"≫{text.translate(katakana)}。") for start, text in script]
    assert FakeSpeech(script).measure_screens(screens) == CaptionDelay(0, "in_time")


def test_roll_up_rows_use_first_display_time():
    script = generate_script()
    screens = [
        make_screen(script[index][0] + 5, *(text for _, text in script[index - 2 : index + 1]))
        for index in range(2, len(script))
    ]
    assert FakeSpeech(script).measure_screens(screens) == make_expected_delay(5)


def test_delay_is_measured_for_space_separated_language():
    words = [
        "".join(characters) + " " for characters in np.random.default_rng(0).choice(list("etaoinshrdlu"), (200, 2))
    ]
    script = generate_script(alphabet=words, suffix="he said", character_seconds=0.06)
    screens = [make_screen(start + 7, text.upper()) for start, text in script]
    assert FakeSpeech(script, error_rate=0.05, character_seconds=0.06).measure_screens(screens) == make_expected_delay(
        7, tolerance=0.5
    )


def test_delay_is_measured_for_short_clip():
    script = generate_script(seconds=12)
    assert FakeSpeech(script).measure_screens(make_captions(script, 4)) == make_expected_delay(4)


@pytest.mark.parametrize("seed", range(1, 21))
def test_unrelated_captions_are_unconvincing(seed):
    speech = FakeSpeech(generate_script(), error_rate=0)
    assert speech.measure_screens(make_captions(generate_script(seed=seed), 5)) == CaptionDelay(0, "unconvincing")
    assert len(speech.window_starts) == 5


def test_periodic_text_is_unconvincing():
    script = [(index * 8.0, KANA[index % 2 * 20 :][:20]) for index in range(70)]
    assert FakeSpeech(script, error_rate=0).measure_screens(make_captions(script, 3)) == CaptionDelay(0, "unconvincing")


@pytest.mark.parametrize("stretch_delays", [(0, 8, 0, 0, 4, 0), (12, 12, 12, 0, 12, 12), (5, 5, 9, 9, -3, -3)])
def test_each_stretch_has_its_own_delay(stretch_delays):
    screens, expected = make_mixed_captions(script := generate_script(), stretch_delays)
    delays = get_screen_delays(FakeSpeech(script).measure_screens(screens), screens)
    assert delays == pytest.approx(expected, abs=0.5)
    assert [delay == 0 for delay in delays] == [delay == 0 for delay in expected]


def test_live_jitter_is_corrected_line_by_line():
    screens, expected = make_mixed_captions(script := generate_script(), (0, 8, 8, 0, 6, 6), jitter=1.2)
    delays = get_screen_delays(FakeSpeech(script).measure_screens(screens), screens)
    assert np.mean(np.abs(np.subtract(delays, expected)) <= 0.5) > 0.95


def test_unrecognised_lines_change_stretch_at_the_pause():
    screens, expected = make_mixed_captions(script := generate_script(), (0, 0, 9, 9, 9, 9))
    speech = FakeSpeech([(start, text) for start, text in script if not 185 < start < 215])
    assert get_screen_delays(speech.measure_screens(screens), screens) == pytest.approx(expected, abs=0.5)


def test_programmes_outside_the_time_ranges_are_not_measured():
    speech, screens = FakeSpeech(script := generate_script()), make_captions(script, 6)
    delay = speech.measure_screens(screens, time_ranges=[(300, 700)])
    assert get_screen_delays(delay, screens) == pytest.approx(
        [6 * (screen.start >= 300) for screen in screens], abs=0.3
    )
    assert min(speech.window_starts) >= 300 - WINDOW_SECONDS


def test_progress_is_reported_for_each_window():
    speech, progress_calls = FakeSpeech(script := generate_script()), []
    speech.measure_screens(
        make_captions(script, 5), on_progress=lambda: progress_calls.append(len(speech.window_starts))
    )
    assert set(progress_calls) == set(range(1, len(speech.window_starts) + 1))


def test_silent_audio_does_not_load_model(monkeypatch):
    monkeypatch.setattr(caption_delay, "locate_model", lambda *_: pytest.fail("locate_model was called"))
    silence = np.zeros(SAMPLE_RATE, np.float32)
    assert measure_delay(make_captions(generate_script(), 5), "ja", lambda *_: silence) == CaptionDelay(0, "no_audio")


def test_captions_without_speech_text_skip_audio_decoding():
    speech = FakeSpeech(generate_script())
    assert speech.measure_screens([make_screen(3, "♬～"), make_screen(9, "（拍手）")]) == CaptionDelay(
        0, "unconvincing"
    )
    assert not speech.window_starts
