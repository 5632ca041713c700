import contextlib
import random

import pytest

from rensou.schemas.captions import CaptionPacket, CaptionStream, TextRun
from rensou.schemas.errors import InputError, NoCaptionsError
from rensou.transforms.captions.subtitles.cues import MAX_CUE_CHARACTERS, MAX_CUES, MAX_FILE_BYTES, MAX_LINES
from rensou.transforms.captions.subtitles.reader import decode_text_track, read_subtitles
from rensou.transforms.turns import is_live_captioned
from tests.support.media.screens import extract_dialogue, format_turns

ASS_HEADER = """[Script Info]
PlayResX: 960
PlayResY: 540

[V4+ Styles]
Format: Name, Fontsize, PrimaryColour, Alignment
Style: Default,40,&H00FFFFFF,1
Style: Lead,40,&H0000FFFF,1

[Events]
Format: Layer, Start, End, Style, Name, Text
"""
JAPANESE_CUES = ["（佐藤）明日の朝までに→", "書類を出してください。", "<春が来た>", "ああ〜 ｺｰﾋｰは－５度―", "です。"]


def format_srt(*cues):
    return "".join(
        f"{number}\n00:00:{number:02},000 --> 00:00:{number:02},900\n{cue}\n\n" for number, cue in enumerate(cues, 1)
    )


def format_vtt(*cues):
    return "WEBVTT\n\n" + "".join(
        f"00:{number:02}.000 --> 00:{number:02}.900\n{cue}\n\n" for number, cue in enumerate(cues, 1)
    )


def format_ass(*cues):
    lines = (
        f"Dialogue: 0,0:00:{number:02}.00,0:00:{number:02}.90,Default,,{cue}\n" for number, cue in enumerate(cues, 1)
    )
    return ASS_HEADER + "".join(lines)


def parse_subtitles(text):
    return read_subtitles(text.encode())


def get_screen_texts(track):
    return [screen.text for screen in track.screens]


@pytest.mark.parametrize("format_subtitles", [format_srt, format_vtt, format_ass])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp932", "euc_jis_2004"])
def test_turns_are_independent_of_format_line_ending_and_encoding(format_subtitles, line_ending, encoding):
    text = (
        format_subtitles(*JAPANESE_CUES)
        .replace("\n", line_ending)
        .replace("－", "−" if encoding.startswith("euc") else "－")
    )
    turns = extract_dialogue(read_subtitles(text.encode(encoding)).screens).turns
    assert turns == extract_dialogue(parse_subtitles(format_vtt(*JAPANESE_CUES)).screens).turns
    assert [turn.text for turn in turns] == [
        "明日の朝までに書類を出してください。",
        "春が来た",
        "ああ〜 コーヒーは-5度です。",
    ]


@pytest.mark.parametrize(
    ("cue", "encoding"),
    [
        *((cue, encoding) for cue in ("はい。", "本当？", "ｺｰﾋｰです") for encoding in ("shift_jis", "euc_jp")),
        ("髙橋さん①", "cp932"),
        ("はい。", "iso2022_jp"),
        ("Я не знаю, что делать.", "cp1251"),
        ("오늘 날씨가 좋네요.", "euc_kr"),
        ("Nie wiem, co się stało, proszę pani.", "cp1250"),
        ("我不知道该怎么办。", "gb2312"),
        *((cue, "cp1252") for cue in ("I don’t know.", "It costs £5.", "Où est le café ?", "Schöne Grüße")),
        ("Où est le café ? Zoë Dübé-Saçrébö", "utf-8"),
    ],
)
def test_encoding_is_detected_from_a_single_cue(cue, encoding):
    assert get_screen_texts(read_subtitles(format_srt(cue).encode(encoding))) == [cue]


def test_truncated_utf8_is_not_detected_as_another_encoding():
    with pytest.raises(InputError, match="truncated"):
        read_subtitles(format_srt("Où est le café de l'été à Orléans ? é").encode()[:-3])


@pytest.mark.parametrize("format_subtitles", [format_srt, format_vtt])
@pytest.mark.parametrize(
    ("cue", "text"),
    [
        ("<ruby>漢字<rp>(</rp><rt>かんじ</rt><rp>)</rp></ruby>だ", "漢字だ"),
        ("<ruby>漢<rt>かん</ruby>字", "漢字"),
        ("<i>Q&amp;A</i> &lt;b&gt; cut&copy", "Q&A <b> cut&copy"),
        ("{\\an8}<B>up</B><00:00:01.500> here<br>now", "up here\nnow"),
        ("<I was young then>", "<I was young then>"),
        ("<3年後>", "<3年後>"),
    ],
)
def test_known_tags_are_stripped_and_entities_decoded(format_subtitles, cue, text):
    assert get_screen_texts(parse_subtitles(format_subtitles(cue))) == [text]


def test_colours_and_voices_are_parsed():
    header = "WEBVTT\nLanguage: ja-JP\n\nSTYLE\n::cue(.lead) { background-color: red; color: #0ff }\n\n"
    track = parse_subtitles(
        header + "00:01.000 --> 00:02.000\n<v Ann><c.lead>Hi.</c>\nThere.</v><v Bo><c.colorE5E5E5>Yes."
    )
    rows = [(row.voice, *row.runs) for row in track.screens[0].rows]
    assert rows == [("Ann", TextRun("Hi.", "cyan")), ("Ann", TextRun("There.")), ("Bo", TextRun("Yes."))]
    assert format_turns(track.screens) == ["Ann: Hi. There.", "Bo: Yes."]
    assert track.language == "ja"
    assert parse_subtitles(format_srt('<font color="#FFFF00">a</font>b')).screens[0].rows[0].runs == (
        TextRun("a", "yellow"),
        TextRun("b"),
    )


def test_non_standard_subrip_is_parsed():
    track = parse_subtitles(
        "My film\n\n1\n0:01 -> 0:02.5\nOne\n\nmore\n \n2\nLost its timings\n\n"
        "3\n00:00:09,000 --> 00:00:08,000\nBackwards\n\n00:00:10,000 --> 00:00:11,000 X1:4 X2:9\n1984\n"
        "5\n00:00:04:000 --> 00:00:05:000\nEarly\n"
    )
    assert [(screen.start, screen.end, screen.text) for screen in track.screens] == [
        (1, 2.5, "One\nmore"),
        (4, 5, "Early"),
        (10, 11, "1984"),
    ]
    assert track.dropped == {"unreadable_cue": 1, "cue_without_duration": 1}


def test_ass_converted_from_broadcast_merges_positioned_rows():
    events = [
        r"Default,,{\pos(450,509)}別に。\N",
        r"Default,,{\pos(170,389)\fscx50\fscy50}なに",
        r"Rubi,,{\pos(250,389)}よう",
        r"Default,,{\pos(170,449)}何か{\fscx50}　{\fscx100}用？",
        r"Lead,,{\pos(170,100)}あ。{\c&HFFFF00&}え。",
    ]
    track = parse_subtitles(ASS_HEADER + "".join(f"Dialogue: 0,0:00:01.00,0:00:03.00,{event}\n" for event in events))
    assert get_screen_texts(track) == ["あ。え。\n何か　用？\n別に。"]
    assert track.screens[0].rows[0].runs == (TextRun("あ。", "yellow"), TextRun("え。", "cyan"))
    assert format_turns(track.screens) == ["あ。", "え。", "何か 用?", "別に。"]


def test_row_split_by_a_converter_is_one_turn():
    events = [r"{\pos(170,509)}そうか。", r"{\pos(330,509)}よし。", r"{\pos(650,509)}え？"]
    track = parse_subtitles(
        ASS_HEADER + "".join(f"Dialogue: 0,0:00:01.00,0:00:03.00,Default,,{event}\n" for event in events)
    )
    assert format_turns(track.screens) == ["そうか。よし。", "え?"]


def test_ass_non_speech_events_are_dropped_and_counted():
    track = parse_subtitles(
        ASS_HEADER
        + r"""Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,Well,{a comment} yes.\NReally.
Dialogue: 1,0:00:01.00,0:00:02.00,Default,Ann,Well, yes.\NReally.
Comment: 0,0:00:02.00,0:00:03.00,Default,,Not shown
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,{\p1}m 0 0 l 9 9{\p0}
Dialogue: 0,0:00:04.00,0:00:05.00,Default,,{\k20}la{\k20}la
Dialogue: 0,0:00:05.00,0:00:06.00,Signs,,EXIT
Dialogue: 0,soon,0:00:07.00,Default,,Lost
"""
    )
    assert format_turns(track.screens) == ["Ann: Well, yes. Really."]
    assert track.dropped == {"repeated_cue": 1, "drawing": 1, "lyrics": 1, "sign": 1, "unreadable_cue": 1}


def test_rolling_cues_emit_each_row_once():
    assert get_screen_texts(parse_subtitles(format_vtt(" \none", "one\n ", "one\ntwo", "two\n ", "two\ntwo"))) == [
        "one",
        "two",
        "two",
    ]


def test_embedded_text_tracks_are_decoded():
    packets = [CaptionPacket(1, "0,0,Lead,,0,0,0,,はい, どうも".encode(), 2), CaptionPacket(3, b"1,0,Default,,0,0,0,,")]
    track = decode_text_track(CaptionStream("ass", packets, "jpn", ASS_HEADER.encode()))
    assert (track.language, [screen.rows[0].runs for screen in track.screens]) == (
        "ja",
        [(TextRun("はい, どうも", "yellow"),)],
    )
    packets = [CaptionPacket(1, b"<i>One</i>\r\ntwo\0"), CaptionPacket(2, b"three", 4)]
    track = decode_text_track(CaptionStream("webvtt", packets))
    assert [(screen.end, screen.text) for screen in track.screens] == [(2, "One\ntwo"), (4, "three")]
    with pytest.raises(NoCaptionsError):
        decode_text_track(CaptionStream("webvtt"))


@pytest.mark.parametrize("text", ["", "\ufeff\n", "WEBVTT\n", ASS_HEADER, format_srt("<i></i>")])
def test_empty_track_raises_no_captions_error(text):
    with pytest.raises(NoCaptionsError, match="empty"):
        parse_subtitles(text)


@pytest.mark.parametrize(
    ("build_data", "message"),
    [
        (lambda: b"<html>Not found</html>", "not WebVTT"),
        (lambda: random.Random(0).randbytes(3000), "not text|not WebVTT"),
        (lambda: b"WEBVTT\n\nsoon --> later\nHello\n", "timings"),
        (lambda: bytes(MAX_FILE_BYTES + 1), "64 MiB"),
        (lambda: format_srt("a").encode() * (MAX_CUES + 1), "200,001 cues"),
        (lambda: format_vtt("a\n" * MAX_LINES).encode(), "2,000,000 lines"),
        (lambda: format_vtt("a" * (MAX_CUE_CHARACTERS + 1)).encode(), "5,001 characters"),
    ],
)
def test_invalid_input_error_states_the_cause(build_data, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_subtitles(build_data())
    assert not isinstance(error_info.value, NoCaptionsError)


@pytest.mark.parametrize("format_subtitles", [format_srt, format_vtt, format_ass])
def test_corrupt_files_parse_or_raise_input_error(format_subtitles):
    rng = random.Random(1)
    source = format_subtitles(*JAPANESE_CUES, "<v A><c.red>x</c>&amp;", r"{\pos(1,2)\c&HFF&\an7\fscx50}y")
    parsed_count = 0
    for _ in range(300):
        text = list(source)
        for _ in range(rng.randint(1, 8)):
            target_offset, source_offset = rng.randrange(len(text)), rng.randrange(len(source))
            text[target_offset : target_offset + rng.randint(0, 4)] = source[
                source_offset : source_offset + rng.randint(0, 6)
            ] * rng.choice([1, 1, 30])
        with contextlib.suppress(InputError):
            assert all(turn.end > turn.start for turn in extract_dialogue(parse_subtitles("".join(text)).screens).turns)
            parsed_count += 1
    assert parsed_count > 200


def test_real_files_have_expected_cue_counts(shared_data_directory):
    expected_counts = dict(
        line.split()
        for line in (shared_data_directory / "subtitles/wpt/expected_cue_counts.tsv").read_text().splitlines()
    )
    mismatched_files = set()
    for name, expected_count in expected_counts.items():
        try:
            screen_count = len(read_subtitles((shared_data_directory / "subtitles/wpt" / name).read_bytes()).screens)
        except InputError:
            screen_count = 0
        if screen_count != int(expected_count):
            mismatched_files.add(name.removesuffix(".vtt"))
    assert mismatched_files == {"timings-garbage", "timings-negative", "timings-too-short", "whitespace-chars"}
    for language, expected_count in (("en", 78), ("ja", 77)):
        track = read_subtitles((shared_data_directory / f"subtitles/elephants-dream.{language}.vtt").read_bytes())
        assert len(track.screens) == expected_count
        assert not is_live_captioned(track.screens)
