from dataclasses import replace

import pytest

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.transforms.turns import is_live_captioned
from tests.support.media.screens import build_screen, build_screens, extract_dialogue, format_turns


def build_cues(*specs, offset=0.0):
    return [build_screen(markup, start + offset, end + offset) for start, end, markup in specs]


def test_cues_with_equal_times_are_rows_of_one_screen():
    cues = build_cues(
        (1, 4, "(千夏)あしたの遠足は"),
        (1, 4, "雨でも行くって➡"),
        (4, 7, "先生が朝の会で"),
        (4, 7, "言ってたよ。"),
        (8, 11, "(父)それなら長靴を"),
        (8, 11, "出しておこう。"),
    )
    expected = ["千夏: あしたの遠足は雨でも行くって先生が朝の会で言ってたよ。", "父: それなら長靴を出しておこう。"]
    assert format_turns(cues) == expected


def test_row_per_cue_subtitles_are_not_detected_as_live():
    rows = ["あしたの", "遠足は", "雨でも", "行くよ。"]
    assert not is_live_captioned([build_screen(row, 3 * time, 3 * time + 3) for time in range(4) for row in rows])


def test_simultaneous_cues_stay_apart_in_a_file_with_multi_row_cues():
    cues = build_cues((1, 3, "塩を/取って"), (1, 3, "暑いなあ"), (4, 6, "どうぞ"), (4, 6, "どうぞ"))
    assert format_turns(cues) == ["塩を取って", "暑いなあ", "どうぞ"]


@pytest.mark.parametrize("offset", [0.0, 1.7])
def test_copies_cut_at_segment_edges_are_merged(offset):
    cues = build_cues(
        (28.5, 30, "（客）この傘の色違いはありますか？"),
        (30, 31.4, "（客）この傘の色違いはありますか？"),
        (32, 34, "（店員）紺と緑がございます。"),
        (58, 60, "（客）それじゃ 紺のほうを➡"),
        (60, 61, "（客）それじゃ 紺のほうを➡"),
        (61, 63, "包んでください。"),
        (89, 90, "はい。"),
        (90, 91, "はい。"),
        (100, 101, "どうも。"),
        (101, 102, "どうも。"),
        offset=offset,
    )
    assert [(turn.text, turn.start - offset, turn.end - offset) for turn in extract_dialogue(cues).turns] == [
        (text, pytest.approx(start), pytest.approx(end))
        for text, start, end in [
            ("この傘の色違いはありますか?", 28.5, 31.4),
            ("紺と緑がございます。", 32, 34),
            ("それじゃ 紺のほうを包んでください。", 58, 63),
            ("はい。", 89, 91),
            ("どうも。", 100, 101),
            ("どうも。", 101, 102),
        ]
    ]


def test_copies_cut_where_another_cue_starts_and_ends_are_merged():
    cues = build_cues((1, 2, "待って"), (2, 3, "待って"), (2, 3, "急げ"), (3, 5, "急げ"))
    assert [(turn.text, turn.start) for turn in extract_dialogue(cues).turns] == [("待って", 1), ("急げ", 2)]


def test_rows_that_are_cut_together_are_merged():
    cues = build_cues((28, 30, "紺の傘を"), (28, 30, "ください。"), (30, 31, "紺の傘を"), (30, 31, "ください。"))
    assert format_turns(cues) == ["紺の傘をください。"]


def test_line_repeated_in_another_colour_is_not_a_copy():
    cues = build_cues((28, 30, "{cyan}おはよう。"), (30, 32, "{yellow}おはよう。"))
    assert format_turns(cues) == ["おはよう。"] * 2


def test_fragments_on_one_baseline_are_joined():
    fragments = [("（", 0.2, 0.22), ("母", 0.22, 0.26), ("）", 0.26, 0.28), ("ほら", 0.28, 0.36), ("朝よ。", 0.38, 0.5)]
    rows = [CaptionRow((TextRun(text),), left, right, 0.9) for text, left, right in [*fragments, ("うん。", 0.7, 0.8)]]
    assert format_turns([Screen(0, 2, tuple(rows))]) == ["母: ほら 朝よ。", "うん。"]


def test_row_breaks_are_restored_where_a_converter_joined_the_rows():
    screens = build_screens(*(f"第{number}問。　これは　何？みかんです。" for number in range(40)))
    assert format_turns(screens)[:2] == ["第0問。 これは 何?", "みかんです。"]
    live_screens = [replace(screen, rows=build_screen(screen.text.replace("　", "")).rows) for screen in screens]
    assert format_turns(live_screens)[0] == "第0問。これは何?みかんです。"
