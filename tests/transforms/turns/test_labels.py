import pytest

from tests.support.media.screens import build_screens, extract_dialogue, format_turns


@pytest.mark.parametrize(
    "label",
    ["正解音", "不正解音", "かしわ手", "囃子", "祭り囃子", "打鍵音", "拍子木", "父のせきこみ", "棒読みで", "現在"],
)
def test_sound_or_note_before_speech_is_not_a_speaker(label):
    dialogue = extract_dialogue(build_screens(f"（{label}）次の問題です。"))
    assert [(turn.speaker, turn.text) for turn in dialogue.turns] == [(None, "次の問題です。")]
    assert dialogue.dropped.total() == 1


@pytest.mark.parametrize(
    ("label", "name"),
    [
        *((name, name) for name in ("花音", "佐藤詩音", "かなで", "花子の母", "自動音声")),
        *((label, "佐藤") for label in ("回想 佐藤", "佐藤：中国語", "パソコン・佐藤", "小声で 佐藤", "スタジオ:佐藤")),
    ],
)
def test_label_gives_the_name_without_qualifiers(label, name):
    assert format_turns(build_screens(f"（{label}）はい。")) == [f"{name}: はい。"]


def test_unknown_label_that_usually_stands_alone_is_a_sound():
    screens = build_screens("（鹿威し）", "静かだ。", "（鹿威し）", "ええ。", "（鹿威し）帰ろう。")
    assert format_turns(screens) == ["静かだ。", "ええ。", "帰ろう。"]


def test_ambiguous_label_is_a_name_if_the_recording_uses_it_as_one():
    assert format_turns(build_screens("（ジェーン）/はい。")) == ["はい。"]
    assert format_turns(build_screens("（ジェーン）/はい。", "（ジェーン）行こう。"))[0] == "ジェーン: はい。"
