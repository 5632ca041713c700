import pytest

from tests.support.media.screens import build_screen, build_screens, extract_dialogue


def test_live_speaker_lasts_until_the_next_mark():
    texts = [
        "実況≫後半です。",
        "右から攻めます。",
        "（歓声）",
        "どう見ますか。",
        "西尾≫薄いですね。",
        "空いています。",
        "≫おお。",
        "惜しい。",
    ]
    dialogue = extract_dialogue(build_screens(*texts))
    assert [turn.speaker for turn in dialogue.turns] == ["実況", "実況", "実況", "西尾", "西尾", None, None]
    assert [pair.speaker_changed for pair in dialogue.pairs] == [False, False, True, False, True, False]


@pytest.mark.parametrize("interruption", ["♬～", "（店員）どうぞ。", "＜新発売＞", "{cyan}おいしい。"])
def test_live_speaker_ends_at_prepared_captions(interruption):
    assert extract_dialogue(build_screens("実況≫後半です。", interruption, "うまい。")).turns[-1].speaker is None


@pytest.mark.parametrize(("start", "breaks", "expected"), [(30, [], "実況"), (90, [], None), (30, [10], None)])
def test_live_speaker_ends_at_a_break_or_a_long_silence(start, breaks, expected):
    screens = [build_screen("実況≫後半です。"), build_screen("うまい。", start, start + 2)]
    assert extract_dialogue(screens, breaks).turns[-1].speaker == expected


def test_occasional_chevron_in_prepared_captions_does_not_start_a_live_speaker():
    assert extract_dialogue(build_screens("≫ごめんください。", "はい→", "ただいま。")).pairs[0].speaker_changed is None
