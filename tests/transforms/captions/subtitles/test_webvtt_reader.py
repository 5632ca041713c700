import pytest

from rensou.transforms.captions.subtitles.reader import read_subtitles


def build_segment(ticks, local_time, *cues):
    header = f"WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:{ticks},LOCAL:{local_time}\n"
    return "\n".join([header, *(f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n" for start, end, text in cues)])


def read_cues(text):
    track = read_subtitles(text.encode())
    assert not track.dropped
    return [(screen.start, screen.end, screen.text) for screen in track.screens]


@pytest.mark.parametrize("separator", ["\n\n", "\n", "", "\n\ufeff"])
def test_concatenated_segments_are_one_track(separator):
    cues = [(1, 3, "お茶をどうぞ。"), (4, 6, "いただきます。"), (7, 9, "おいしい。")]
    assert read_cues(separator.join(build_segment(0, "00:00:00.000", cue).rstrip() for cue in cues)) == cues


def test_segments_without_a_map_or_cues_are_read():
    text = "WEBVTT\n\nWEBVTT\n\n00:01.000 --> 00:02.000\na\n\nWEBVTT - 2\n\n00:03.000 --> 00:04.000\nb\n"
    assert read_cues(text) == [(1, 2, "a"), (3, 4, "b")]


def test_cue_that_spans_segments_is_read_once():
    text = build_segment(900000, "00:00.000", (1, 8, "a")) + build_segment(
        900000, "00:00.000", (1, 8, "a"), (9, 10, "a")
    )
    assert read_cues(text) == [(1, 8, "a"), (9, 10, "a")]


@pytest.mark.parametrize("first_ticks", [0, 900000, 2**33 - 90000])
def test_each_segment_is_placed_by_its_own_map(first_ticks):
    segments = (
        build_segment((first_ticks + index * 540000) % 2**33, "00:00:00.000", (1, 2, text))
        for index, text in enumerate("abc")
    )
    assert read_cues("\n".join(segments)) == [(1, 2, "a"), (7, 8, "b"), (13, 14, "c")]


@pytest.mark.parametrize(
    ("local_time", "timings", "expected_start"),
    [
        ("10:00:00.000", "10:00:01.000 --> 10:00:02.000", 1),
        ("00:00:10.000", "00:00:01.000 --> 00:00:02.000", 1),
        ("00:00:00.000", "26:30:44.718 --> 26:30:45.718", 1),  # one period of the MPEG clock later
    ],
)
def test_times_are_relative_to_the_start_of_the_stream(local_time, timings, expected_start):
    ((start, _, _),) = read_cues(f"WEBVTT\nX-TIMESTAMP-MAP=LOCAL:{local_time},MPEGTS:900000\n\n{timings}\na\n")
    assert start == pytest.approx(expected_start, abs=0.001)
