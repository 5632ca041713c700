import webvtt

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.transforms.captions.subtitles.reader import read_subtitles
from rensou.transforms.captions.subtitles.webvtt_writer import format_webvtt


def test_output_is_valid_and_round_trips_text_colours_voices_and_positions():
    rows = (
        CaptionRow((TextRun("<i> --> &amp; {\\an8}", "green"), TextRun("♪→", "#ff8800")), 0.25, 0.5, 0.75),
        CaptionRow((TextRun("Hello."),), 0.5, None, 0.875, voice="Q & <A>"),
    )
    screens = [Screen(1.5, 3661.25, rows), Screen(3662, 3663, (CaptionRow((TextRun("はい", "orange"),)),))]
    text = format_webvtt(screens)
    assert webvtt.from_string(text, strict=True).validate() == []
    assert read_subtitles(text.encode()).screens == screens


def test_blank_screens_produce_no_cue():
    assert format_webvtt([Screen(0, 1, ()), Screen(1, 2, (CaptionRow((TextRun(" "),)),))]) == "WEBVTT\n"
