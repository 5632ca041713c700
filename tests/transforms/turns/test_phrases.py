import pytest

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from tests.support.media.screens import build_screen, build_screens, extract_dialogue, format_turns


@pytest.mark.parametrize(
    "notice",
    [
        ["生放送のため、字幕が遅れて表示されることがあります。"],
        ["生放送のため、", "字幕が遅れて表示される", "ことがあります。"],
        ["（この番組の字幕は/音声認識で作成しています）"],
        ["字幕には誤りがある場合があります。ご了承ください。"],
        ["日本語字幕　山田 花子"],
        ["このドラマはフィクションです"],
        ["Captioning by Example Media"],
    ],
)
def test_captioner_notice_is_dropped_and_counted(notice):
    dialogue = extract_dialogue(build_screens(*notice, "≫おはようございます。", "冷え込みました。"))
    assert [turn.text for turn in dialogue.turns] == ["おはようございます。", "冷え込みました。"]
    assert dialogue.dropped == {"notice": 1}


def test_speech_on_the_screen_of_a_notice_is_kept():
    assert format_turns(build_screens("字幕が遅れることがあります。おはよう。")) == ["おはよう。"]


@pytest.mark.parametrize(
    "text",
    [
        "字幕を付ければ分かるよ。",
        "生放送では間違えることがあります。",
        "日本語字幕で見たい。",
        "Subtitles by then were rare.",
    ],
)
def test_speech_about_captions_is_kept(text):
    assert format_turns(build_screens(text)) == [text]


@pytest.mark.parametrize(("gap", "expected"), [(0.0, ["ご注文は?", "紅茶を"]), (0.1, ["ご注文は?紅茶を"])])
def test_unpunctuated_rows_are_split_only_with_broadcast_timing(gap, expected):
    texts = ["ご注文は？/紅茶を", "熱いのを/一杯", *(f"{number}番" for number in range(20))]
    screens = [build_screen(text, 2 * index, 2 * index + 2 - gap) for index, text in enumerate(texts)]
    assert format_turns(screens)[: len(expected) + 1] == [*expected, "熱いのを一杯"]


def test_label_after_speech_does_not_name_the_next_screen():
    screens = build_screens("(係員)どうぞ。/(中国語の案内係員)", "{yellow}どうも。", "{yellow}さて。")
    assert format_turns(screens) == ["係員: どうぞ。", "どうも。", "さて。"]


def test_placeholder_voice_is_not_a_speaker():
    screens = [
        Screen(index, index + 1, (CaptionRow((TextRun("はい。"),), voice=voice),))
        for index, voice in enumerate(["NTP", "佐藤"])
    ]
    assert format_turns(screens) == ["はい。", "佐藤: はい。"]


def test_wave_dash_of_a_lost_music_note_counts_as_music():
    dialogue = extract_dialogue(build_screens("またね。", "〜", "朝だ。"))
    assert (dialogue.dropped, dialogue.pairs) == ({"music": 1}, [])
