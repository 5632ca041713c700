"""The marks of each broadcaster and service."""

import pytest

from rensou.transforms.turns import vocabulary
from tests.support.media.screens import build_screens, extract_dialogue, format_turns

CASES = {
    "double angle speaker marks": (
        [
            "森川》こんばんは。今夜の特集は",
            "町の図書館です。",
            "》新しい建物は来月、",
            "開館します。",
            "大石》本は？/森川》８万冊です。",
        ],
        [
            "森川: こんばんは。",
            "森川: 今夜の特集は町の図書館です。",
            "新しい建物は来月、開館します。",
            "大石: 本は?",
            "森川: 8万冊です。",
        ],
    ),
    "name in mid-row": (
        ["北野≫大会は土曜日に", "開かれます。南田≫参加するには", "申し込みが必要ですか？北野≫当日でも", "大丈夫です。"],
        ["北野: 大会は土曜日に開かれます。", "南田: 参加するには申し込みが必要ですか?", "北野: 当日でも大丈夫です。"],
    ),
    "known name after an unterminated sentence": (
        ["北野》どうぞ。", "南田》はい。それでは北野》待って。"],
        ["北野: どうぞ。", "南田: はい。それでは", "北野: 待って。"],
    ),
    "name at the end of a screen": (
        ["南田≫はい。", "北野≫では。南田≫", "どうも。"],
        ["南田: はい。", "北野: では。", "南田: どうも。"],
    ),
    "hiragana and Latin live names": (["みなみ》はい。ＫＥＮ＞＞どうも。"], ["みなみ: はい。", "KEN: どうも。"]),
    "last word before a bare live mark": (["≫本日の目玉は", "新商品≫すごい。"], ["本日の目玉は新商品", "すごい。"]),
    "thought that closes before speech": (["《これは", "大問題》どうした？"], ["これは大問題", "どうした?"]),
    "bracketed name with a colon": (
        [">>[REPÓRTER]: A CHUVA COMEÇOU.", ">>[ANA LIMA]: ATÉ QUANDO?", "(Ana): Hoje."],
        ["REPÓRTER: A CHUVA COMEÇOU.", "ANA LIMA: ATÉ QUANDO?", "Ana: Hoje."],
    ),
    "label after a joined row": (
        ["そう思うけど（店員）どうぞ", "本社(港区)で"],
        ["そう思うけど", "店員: どうぞ", "本社(港区)で"],
    ),
    "label repeated for another speaker": (["(生徒)何？/(生徒)雨だ。"], ["生徒: 何?", "生徒: 雨だ。"]),
    "continued quotation": (["“春になったら―”", "“帰ります”"], ["“春になったら帰ります”"]),
    "interrupted English": (["I was going—", "Stop."], ["I was going—", "Stop."]),
    "double hyphens": (["--Ready?/--No."], ["Ready?", "No."]),
    "substitute dots": (
        [
            "・～",
            "(係長)来週の会議だけど・",
            "間に合いそう？",
            "・(課長)おーい 電話だよ。",
            "・ 青い 空の 下",
            "・あっ！・",
            "何？",
        ],
        ["係長: 来週の会議だけど間に合いそう?", "課長: おーい 電話だよ。", "あっ!", "何?"],
    ),
    "dots that are text": (
        ["それは・・・", "ジョン・/スミスです。", "東京・大阪。"],
        ["それは・・・", "ジョン・スミスです。", "東京・大阪。"],
    ),
    "half-bracket device": (
        ["(兄)今どこ？", "スマホ）(妹)改札。", "スマホ）分かった。", "＼おーい こっちだよ／"],
        ["兄: 今どこ?", "妹: 改札。", "分かった。", "おーい こっちだよ"],
    ),
    "half-bracket name": (["田中）おはよう。", "1）まず 洗う。"], ["田中: おはよう。", "1)まず 洗う。"]),
    "devices": (
        [
            "（テレビ）晴れです。",
            "（携帯電話）(母)もしもし。",
            "[ﾓﾆﾀ]了解。",
            "TEL（父）俺だ。",
            "（マイク・リー）やあ。",
        ],
        ["晴れです。", "母: もしもし。", "了解。", "父: 俺だ。", "マイク・リー: やあ。"],
    ),
    "off-screen brackets across screens": (
        ["＼そこの→", "人！／＼はい／", "１／２です。"],
        ["そこの人!", "はい", "1/2です。"],
    ),
    "speech before a sound": (
        ["ハワイ！（正解音）", "ママ！（ドアの音）", "ピッ　ピッ（操作音）"],
        ["ハワイ!", "ママ!"],
    ),
    "speech beside a note": (
        ["おはよう♪ 元気？", "♬「青い空」いい歌だ。", "♬～さあ 始めよう。", "♬～＜朝だ＞"],
        ["おはよう 元気?", "いい歌だ。", "さあ 始めよう。", "朝だ"],
    ),
    "dash for a long vowel": (["フリ―ダイヤルです。"], ["フリーダイヤルです。"]),
    "readings": (["７(なな)番です。", "（  北野 きたの）はい。"], ["7番です。", "北野: はい。"]),
}


@pytest.mark.parametrize(("texts", "expected"), CASES.values(), ids=CASES)
def test_marks_are_interpreted_and_removed(texts, expected):
    assert format_turns(build_screens(*texts)) == expected


@pytest.mark.parametrize("mark", [*vocabulary.CONTINUATION_MARKS, *vocabulary.JAPANESE_CONTINUATION_MARKS, "——", "・"])
def test_every_continuation_mark_joins_screens(mark):
    screens = build_screens(f"（祖母）橋が架かったのは{mark}", "七つの年だった", "舟で渡ってたの？")
    assert format_turns(screens) == ["祖母: 橋が架かったのは七つの年だった", "舟で渡ってたの?"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            [
                "［赤組が勝つには　あと３０点が必要です］",
                "［第５問］",
                "［ベルが鳴ったら　答えを書き始めます］",
                "[ 回想 ]",
            ],
            [
                ("narration", "赤組が勝つには あと30点が必要です"),
                ("narration", "第5問"),
                ("narration", "ベルが鳴ったら 答えを書き始めます"),
            ],
        ),
        (
            ["［タイムアップ！］", "［拍手］", "［ＧＯ！］やった。"],
            [("narration", "タイムアップ!"), ("narration", "GO!"), ("dialogue", "やった。")],
        ),
        (["［次の問題は", "こちら］よし。"], [("narration", "次の問題はこちら"), ("dialogue", "よし。")]),
        (["[ドアが開く]", "[佐藤]はい。"], [("dialogue", "はい。")]),
        (["〔また 来るよ〕", "〔必ず→", "来るから〕"], [("thought", "また 来るよ"), ("thought", "必ず来るから")]),
        (["（このままでは", "間に合わない）"], [("thought", "このままでは間に合わない")]),
        (["おいしい＜新発売！＞"], [("dialogue", "おいしい"), ("narration", "新発売!")]),
    ],
)
def test_brackets_that_also_enclose_labels_give_narration_or_thought(texts, expected):
    assert [(turn.kind, turn.text) for turn in extract_dialogue(build_screens(*texts)).turns] == expected
