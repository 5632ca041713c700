import pytest

from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.subtitles.reader import read_subtitles

JAPANESE = ["駅まで歩いて何分かかる？", "十分ぐらいだと思うよ", "了解"]
CHINESE = ["走到车站要几分钟", "我想大概十分钟吧", "了解"]
ENGLISH = ["How far is the station?", "About ten minutes, I think.", "OK."]


def build_ass(events):
    """Each of `events` is (index of the line, layer, style, text)."""
    lines = (
        f"Dialogue: {layer},0:00:{1 + 3 * index:02}.00,0:00:{4 + 3 * index:02}.00,{style},,0,0,0,,{text}"
        for index, layer, style, text in events
    )
    return "\n".join(["[Events]", *lines]).encode()


def build_srt(cues):
    return "\n".join(
        f"{index + 1}\n00:00:{3 * index:02},000 --> 00:00:{3 * index + 3:02},000\n{text}\n"
        for index, text in enumerate(cues)
    ).encode()


def list_events(texts, style, layer=0):
    return [(index, layer, style, text) for index, text in enumerate(texts)]


LAYOUTS = {
    "styles": lambda first, second: build_ass(list_events(first, "A") + list_events(second, "B", layer=1)),
    "one_style": lambda first, second: build_ass(list_events(first, "A") + list_events(second, "A")),
    "ass_rows": lambda first, second: build_ass(list_events(map("{}\\N{}".format, first, second), "A")),
    "srt_rows": lambda first, second: build_srt(map("{}\n{}".format, first, second)),
}


def read_texts(data, language=None):
    return [screen.text for screen in read_subtitles(data, DatasetSettings(language=language)).screens]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("original", "translation"), [(JAPANESE, CHINESE), (JAPANESE, ENGLISH), (ENGLISH, CHINESE)])
def test_translation_is_dropped_and_counted(layout, original, translation):
    for data in (LAYOUTS[layout](original, translation), LAYOUTS[layout](translation, original)):
        assert read_texts(data) == original
        assert read_subtitles(data).dropped == {"other_language": 3}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_language_selects_the_translation(layout):
    assert read_texts(LAYOUTS[layout](JAPANESE, CHINESE), "zh") == CHINESE


def test_japanese_row_without_kana_is_kept_above_the_translation():
    assert read_texts(build_srt(["待ってよ\n先生\n等等我啊 老师", "早くして\n你快点"])) == [
        "待ってよ\n先生",
        "早くして",
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ["あれが\n東京都庁", "こちらは\n新宿駅"],
        ["（髙橋）\nおはよう", "（𠮷田）\nおはようございます"],
        ["聞いて\nI love you so much", "何それ", "歌だよ", "知らない"],
        ["Hello there.\nHow are you?", "Fine, thank you."],
    ],
)
def test_monolingual_rows_are_kept(texts):
    assert read_texts(build_srt(texts)) == texts


def test_style_of_names_is_not_a_translation():
    events = list_events(JAPANESE, "A") + list_events(["（髙橋）", "（𠮷田）", "（髙橋）"], "B")
    assert "other_language" not in read_subtitles(build_ass(events)).dropped
