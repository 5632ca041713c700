import pytest

from rensou.transforms.turns import is_live_captioned
from tests.support.media.screens import build_screens


@pytest.mark.parametrize(
    "texts",
    [
        ["関東地方は今夜から", "雪になるでしょう。交通への", "影響に注意してください。"],
        ["市内では今朝", "早くから", "雪が", "降りました。"],
        ["≫おはようございます。", "≫どうも。", "晴れました。"],
        ["ONE", "ONE/TWO", "TWO/THREE", "THREE/FOUR"],
    ],
)
def test_live_captions_are_detected(texts):
    assert is_live_captioned(build_screens(*texts))


@pytest.mark.parametrize(
    "texts",
    [
        [],
        ["そうか。明日の朝までに→", "出してくれ。", "はい。"],
        ["≪困った。", "どうしよう≫", "≪おーい。", "何？"],
        ["もう行くよ", "どこへ？", "遠くへ"],
        ["Hello. I saw him", "at the station.", "- Who?/- Him."],
    ],
)
def test_offline_captions_are_not_detected_as_live(texts):
    assert not is_live_captioned(build_screens(*texts))
