from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.transforms.captions.subtitles.reader import read_subtitles
from rensou.transforms.captions.subtitles.webvtt_writer import format_webvtt
from tests.support.media.screens import build_screen, build_screens, extract_dialogue, format_turns

deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)

CASES = {
    "continuation": (
        ["（佐藤）明日の朝までに→", "書類を出してください。", "（鈴木）分かりました。"],
        ["佐藤: 明日の朝までに書類を出してください。", "鈴木: 分かりました。"],
    ),
    "two names": (["(母)起きなさい。/(健太)あと５分…。"], ["母: 起きなさい。", "健太: あと5分…。"]),
    "two names on a row": (["(母)起きて。(健太)やだ。"], ["母: 起きて。", "健太: やだ。"]),
    "name on its own row": (["(店長)/ｺｰﾋｰはいかが？"], ["店長: コーヒーはいかが?"]),
    "name on its own screen": (["(店長)", "ｺｰﾋｰはいかが？"], ["店長: コーヒーはいかが?"]),
    "inline ruby": (["（島田(しまだ)）漢字(かんじ)が苦手だ"], ["島田: 漢字が苦手だ"]),
    "source symbols": (
        ["⚟おーい。", "📱もしもし。", "[TEL]はい。", "℡どうも。"],
        ["おーい。", "もしもし。", "はい。", "どうも。"],
    ),
    "news": (
        ["≫関東地方は今夜から", "雪になるでしょう。交通への", "影響に注意してください。"],
        ["関東地方は今夜から雪になるでしょう。", "交通への影響に注意してください。"],
    ),
    "news, speaker changes": (["晴れです。≫では次の", "話題です。"], ["晴れです。", "では次の話題です。"]),
    "news, named speaker": (["記者≫現場です。風が", "強いです。"], ["記者: 現場です。", "記者: 風が強いです。"]),
    "news, quotation": (["市長は「急ぐ。待てない」", "と述べました。"], ["市長は「急ぐ。待てない」と述べました。"]),
    "news, fragment without continuation": (["晴れです。では", "≫はい。"], ["晴れです。では", "はい。"]),
    "arrows after a full stop": (["行こう。➡️", "早く。―", "さあ。", "うん。"], ["行こう。早く。さあ。", "うん。"]),
    "arrow within a row": (["東京→大阪です。"], ["東京→大阪です。"]),
    "arrow before another name": (["（佐藤）それは→", "（鈴木）待て。"], ["佐藤: それは", "鈴木: 待て。"]),
    "arrows disable implicit continuation": (
        ["あのね→", "いいよ。", "それで", "何？"],
        ["あのねいいよ。", "それで", "何?"],
    ),
    "film subtitles": (["もう行くよ", "どこへ？", "遠くへ"], ["もう行くよ", "どこへ?", "遠くへ"]),
    "colon": (["佐藤：おはよう。", "12:30に来て。"], ["佐藤: おはよう。", "12:30に来て。"]),
    "voice-over label": (["(佐藤の声)ここだ。", "(電話:鈴木の声)どこ？"], ["佐藤: ここだ。", "鈴木: どこ?"]),
    "sounds": (
        ["(チャイム)はーい。", "(歓声)/やった。", "(ドアの音)誰？", "（バタン！）"],
        ["はーい。", "やった。", "誰?"],
    ),
    "onomatopoeia before a sound label": (["ガチャ(鍵の音)/ただいま。"], ["ただいま。"]),
    "name with a sound suffix": (["(花音)おはよう。", "(打鍵音)/よし。"], ["花音: おはよう。", "よし。"]),
    "names that resemble onomatopoeia": (
        ["（アンディー）やあ。", "（よしだ）/どうも。"],
        ["アンディー: やあ。", "よしだ: どうも。"],
    ),
    "name with a note": (["（佐藤・英語で）やあ。", "（母・回想）おいで。"], ["佐藤: やあ。", "母: おいで。"]),
    "colon after a particle": (["理由は：ない。"], ["理由は:ない。"]),
    "generic speaker labels": (["[woman 2] Who?", "[wind] Me."], ["woman 2: Who?", "Me."]),
    "parenthetical": (["本社(港区)へ行く。"], ["本社(港区)へ行く。"]),
    "title in brackets": (["これが〈春〉です。", "新作の《海》"], ["これが〈春〉です。", "新作の《海》"]),
    "off screen": (["≪おーい。", "何？"], ["おーい。", "何?"]),
    "notes, entities and glyph placeholders": (
        ["[ 回想 ]", "&lrm;はい。", "[外:" + "a" * 32 + "]野さん。"],
        ["はい。", "〓野さん。"],
    ),
    "colour maps to a speaker": (
        ["{yellow}（佐藤）おはよう。", "（鈴木）どうも。", "{yellow}寒いね。", "ええ。"],
        ["佐藤: おはよう。", "鈴木: どうも。", "佐藤: 寒いね。", "ええ。"],
    ),
    "short name resolves to the full name": (
        ["{cyan}（佐藤花子）はい。", "ん？", "{cyan}（佐藤の声）ここよ。"],
        ["佐藤花子: はい。", "ん?", "佐藤花子: ここよ。"],
    ),
    "group label does not remap a colour": (
        ["{cyan}（佐藤）せーの。", "{cyan}（２人）わあ。", "ん？", "{cyan}ね。"],
        ["佐藤: せーの。", "2人: わあ。", "ん?", "佐藤: ね。"],
    ),
    "white label above coloured text": (
        ["{cyan}（佐藤）ん？", "（ガサガサ）/{cyan}誰？", "（風）/{cyan}寒い。"],
        ["佐藤: ん?", "佐藤: 誰?", "佐藤: 寒い。"],
    ),
    "dominant colour is ignored": (
        ["{yellow}（母）ね。", "{yellow}（父）ん。", "{yellow}はい。"],
        ["母: ね。", "父: ん。", "はい。"],
    ),
    "coloured space": (["{cyan}そう{white} {cyan}だね。"], ["そう だね。"]),
    "white rows in separate blocks": (["@170,449 どうした？/@450,509 別に。"], ["どうした?", "別に。"]),
    "white rows in a block": (["@170,419 そうか。/@190,509 よかった。"], ["そうか。よかった。"]),
    "block below a name": (["@170,449 （佐藤）そうか。/@210,509 よかった。"], ["佐藤: そうか。よかった。"]),
    "white rows without positions": (["どうした？/別に。"], ["どうした?", "別に。"]),
    "unterminated row": (["@170,449 今日は/@450,509 休みだ。"], ["今日は休みだ。"]),
    "lyrics across screens": (["♪「青い空の", "下で」", "いい歌だ。", "♬（２人）「ららら」"], ["いい歌だ。"]),
    "speech next to music": (["♬～/（佐藤）静かに。", "おはよう♪"], ["佐藤: 静かに。", "おはよう"]),
    "dashes": (["- Ready?/- Not yet.", "-Go. -No."], ["Ready?", "Not yet.", "Go.", "No."]),
    "dash within a sentence": (["It was - well - odd.", "-5 degrees."], ["It was - well - odd.", "-5 degrees."]),
    "one cue, one speaker": (["Sit down./Have some tea."], ["Sit down. Have some tea."]),
    "space-delimited sentence": (
        ["Hello. I saw Mr.", "Brown at the", "station."],
        ["Hello.", "I saw Mr. Brown at the station."],
    ),
    "missing full stop": (
        ["Are you in?", "Yes, I am", "Somebody called."],
        ["Are you in?", "Yes, I am", "Somebody called."],
    ),
    "chevrons": ([">> ANNA: GOOD EVENING.", ">> THANK YOU."], ["ANNA: GOOD EVENING.", "THANK YOU."]),
    "English labels": (["[door slams]", "(LAUGHS) Fine.", "[Anna] Who?", "♪ la la la ♪"], ["Fine.", "Anna: Who?"]),
    "emphasis": (["It is {red}very{white} hot."], ["It is very hot."]),
    "comparison operators": (["So 3 < 5 and 5 > 4."], ["So 3 < 5 and 5 > 4."]),
    "rolling": (["One.", "One./Two.", "Two./Two.", "Two./Three."], ["One.", "Two.", "Two.", "Three."]),
    "repeated utterance": (["はい。", "はい。"], ["はい。", "はい。"]),
}


@pytest.mark.parametrize(("texts", "expected"), CASES.values(), ids=CASES)
def test_screens_are_segmented_into_turns(texts, expected):
    assert format_turns(build_screens(*texts)) == expected


@pytest.mark.parametrize("texts", [texts for texts, _ in CASES.values()], ids=CASES)
def test_webvtt_round_trip_preserves_the_dialogue(texts):
    screens = build_screens(*texts)
    round_tripped = extract_dialogue(read_subtitles(format_webvtt(screens).encode()).screens)
    assert (round_tripped.turns, round_tripped.pairs) == (
        extract_dialogue(screens).turns,
        extract_dialogue(screens).pairs,
    )


def test_sounds_music_and_lyrics_are_counted_as_dropped():
    dialogue = extract_dialogue(build_screens("（拍手）", "♬～", "♪「青い空の下で」", "…。"))
    assert dialogue.turns == []
    assert dialogue.dropped == {"sound": 1, "music": 1, "lyrics": 1, "wordless_turn": 1}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["<春が来た>", "＜そして/３年が過ぎた＞"], [("narration", "春が来た"), ("narration", "そして3年が過ぎた")]),
        (["〈朝だ。", "鳥が鳴く〉", "おはよう。"], [("narration", "朝だ。鳥が鳴く"), ("dialogue", "おはよう。")]),
        (["＜朝だ。", "おはよう。"], [("narration", "朝だ。"), ("dialogue", "おはよう。")]),
        (["［そして 夜が明けた］"], [("narration", "そして 夜が明けた")]),
        (
            ["《まずい》", "≪逃げよう。", "今だ≫", "((待て))"],
            [("thought", text) for text in ("まずい", "逃げよう。今だ", "待て")],
        ),
        (["（どうしよう…）"], [("thought", "どうしよう…")]),
        (["《遅いな》/ごめん。"], [("thought", "遅いな"), ("dialogue", "ごめん。")]),
    ],
)
def test_brackets_determine_turn_kind(texts, expected):
    assert [(turn.kind, turn.text) for turn in extract_dialogue(build_screens(*texts)).turns] == expected


def test_inner_voice_label_is_a_thought_of_the_colour_mapped_speaker():
    turn = extract_dialogue(build_screens("{yellow}（佐藤）はい。", "{yellow}(心の声)本当は→", "{yellow}嫌だ。")).turns[
        -1
    ]
    assert (turn.speaker, turn.kind, turn.text) == ("佐藤", "thought", "本当は嫌だ。")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["{yellow}本当？{cyan}本当だよ。"], True),
        (["{yellow}本当？", "{yellow}ねえ。", "ん？"], False),
        (["どうした？/別に。"], None),
        (["（佐藤）ねえ。", "何？"], None),
        (["（佐藤）ねえ。", "（佐藤）ねえってば。"], False),
        (["（佐藤）ねえ。", "（佐藤の母）何？"], True),
        (["晴れです。", "≫どうも。"], True),
    ],
)
def test_speaker_change_is_inferred_from_names_colours_and_markers(texts, expected):
    assert extract_dialogue(build_screens(*texts)).pairs[0].speaker_changed is expected


def test_frequent_trailing_unknown_glyph_is_a_continuation_marker():
    assert format_turns(build_screens(*["今日は〓", "晴れだ。"] * 5)) == ["今日は晴れだ。"] * 5


def test_drcs_table_resolves_converter_glyph_placeholder():
    assert format_turns(build_screens(f"[外:{'A' * 32}]野さん。"), drcs={"a" * 32: "𠮷"}) == ["𠮷野さん。"]


def test_screen_duration_is_divided_by_text_length():
    turns = extract_dialogue([build_screen("(母)起きなさい。/(健太)嫌。", 10, 14)]).turns
    assert [(turn.start, turn.end) for turn in turns] == [(10, 13), (13, 14)]


def test_max_silence_and_max_turn_split_a_turn_and_preserve_its_speaker():
    screens = [build_screen("（佐藤）それは→", 0, 2), build_screen("違う。", 7, 8)]
    assert format_turns(screens) == ["佐藤: それは", "佐藤: 違う。"]
    assert format_turns(screens, max_silence=6) == ["佐藤: それは違う。"]
    assert [turn.end for turn in extract_dialogue(build_screens(*["あ→"] * 7, duration=10)).turns] == [30, 60, 70]


def test_turns_and_pairs_do_not_cross_a_break():
    dialogue = extract_dialogue([build_screen("それは→", 0, 3), build_screen("違う。", 2.5, 4)], breaks=[2.5])
    assert [(turn.segment, turn.end) for turn in dialogue.turns] == [(0, 2.5), (1, 4)]
    assert dialogue.pairs == []


def test_pairs_have_one_kind_and_exclude_music_and_long_gaps():
    screens = [
        *build_screens("何？", "《困った》", "別に。", "♬～", "朝だ。"),
        build_screen("ん。", 15, 16),
        build_screen("え。", 21.1, 22),
    ]
    assert [(pair.utterance, pair.response) for pair in extract_dialogue(screens).pairs] == [(0, 2), (3, 4)]


ROW_TEMPLATES = [
    "{}。",
    "{}",
    "{}→",
    "（佐藤）{}？",
    "鈴木：{}",
    "＜{}",
    "{}＞",
    "《{}》",
    "≫{}",
    "⚟{}",
    "{}。{}",
    "- {}",
]
NON_SPEECH_ROWS = ["（拍手）", "♬～"]
screen_spec_strategy = st.lists(
    st.tuples(
        st.sampled_from([0, 0.01, 1, 3, 8]),
        st.sampled_from([0, 0.5, 3, 40]),
        st.lists(
            st.tuples(st.sampled_from(ROW_TEMPLATES + NON_SPEECH_ROWS), st.sampled_from(["white", "cyan"])), max_size=3
        ),
    ),
    max_size=14,
)


def assert_valid_times(dialogue, breaks):
    for turn in dialogue.turns:
        assert turn.start < turn.end <= turn.start + 30.001
        assert turn.segment == sum(time <= turn.start for time in breaks)
        assert not any(turn.start < time < turn.end for time in breaks)
    assert all(previous.start < current.start for previous, current in pairwise(dialogue.turns))
    for pair in dialogue.pairs:
        utterance, response = dialogue.turns[pair.utterance], dialogue.turns[pair.response]
        assert (utterance.segment, utterance.kind) == (response.segment, response.kind)
        assert utterance.start < response.start <= utterance.end + 5.001


@deterministic_settings
@given(screen_spec_strategy, st.lists(st.integers(0, 40), max_size=3))
def test_speech_is_preserved_exactly_once_and_start_times_increase(screen_specs, breaks):
    screens, words, time = [], [], 0.0
    for gap, duration, row_specs in screen_specs:
        time += gap
        rows = []
        for template, colour in row_specs:
            row_words = [f"語{len(words) + index}の" for index in range(template.count("{}"))]
            words += row_words
            rows.append(CaptionRow((TextRun(template.format(*row_words), colour),)))
        screens.append(Screen(time, time + duration, tuple(rows)))
    dialogue = extract_dialogue(screens, breaks)
    turn_text = "".join(turn.text for turn in dialogue.turns)
    assert "".join(filter(str.isalnum, turn_text)) == "".join(words)
    assert all("".join(turn.tokens) == turn.text.replace(" ", "") for turn in dialogue.turns)
    assert_valid_times(dialogue, breaks)


@deterministic_settings
@given(st.lists(st.text("()（）[]<>《》≪≫〔〕＼／・〜—「」♪→-:/ 。?あ音声漢Aa1〓📱\n", max_size=24), max_size=6))
def test_arbitrary_marker_sequences_give_valid_turns(texts):
    dialogue = extract_dialogue(build_screens(*texts))
    assert all(turn.text and turn.tokens for turn in dialogue.turns)
    assert_valid_times(dialogue, [])
