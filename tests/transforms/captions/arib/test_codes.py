import pytest

from rensou.transforms.captions.arib import decode_arib_string
from rensou.transforms.captions.arib.symbols import ADDITIONAL_ROWS
from tests.support.media.arib_bytes import (
    CLEAR,
    MIDDLE,
    NORMAL,
    decode_statements,
    decode_texts,
    encode_csi,
    encode_jis,
)


@pytest.mark.parametrize(
    ("hex_data", "expected"),
    [
        ("3021 a4cf 3026", "亜いは愛"),
        ("0e 4142 89 4142 5c 0f 8a 3021", "ＡＢAB¥亜"),
        ("19 22 3021", "あ亜"),
        ("1b6e 2224 0f 3021", "あい亜"),
        ("1b7e c1 1b7d a2", "Ａあ"),
        ("1b2b31 1d 22 1b7c a4f9 1b6f 26", "アイーウ"),
        ("1b2849 3a30", "ｺｰ"),
        ("1b242a42 b0a1", "亜"),
        ("1b2837 22 1b2838 22 1b2836 41", "あアA"),
        ("f7f8f9fafbfcfdfe", "ゝゞー。「」、・"),
        ("1b2439 2e21 7521", "俱" + b"\xf5\xa1".decode("euc_jis_2004")),
        ("1b243a 2121", "𠂉"),
        ("7521 752f 7647 7a56 7c21 7d79 7d7a 7e61", "㐂𠮷髙🈑➡⚟♬①"),
        ("1b243b 7c58 7c5b 7c5c", "(vn)(cemb)"),
        ("1d61 0e 22", "ア"),
        ("1d6e 22 c1 0e 22", "アＡあ"),
        ("954021 a2a4 954f 1d21 1d21", "あいあい"),
        ("954121 a2 954f a4", "あい"),
        ("9843 a2 a4", "あああい"),
        ("a2 1d63 2122 1d60 a4", "あ  い"),
    ],
)
def test_code_set_shifts_and_macros_select_the_character_table(hex_data, expected):
    assert decode_texts(bytes.fromhex(hex_data)) == [expected]


@pytest.mark.parametrize(
    "control",
    [
        *("00", "07", "18", "1e", "1f", "1640", "9050", "902044", "9147", "924f", "922041", "9340", "9444", "974f"),
        *("99", "9a", "9d2040", "9d2841", "9d29303b303b313b302040", "9b313b303030302063", "9b38206e", "9b5b", "a0"),
    ],
)
def test_control_parameters_are_not_decoded_as_text(control):
    assert decode_texts(encode_jis("前") + bytes.fromhex(control) + encode_jis("後")) == ["前後"]


@pytest.mark.parametrize(
    "truncated_control", ["16", "1b", "1b24", "1c41", "8b", "9020", "9b3132", "9d20", "98", "9540", "30"]
)
def test_truncated_control_code_preserves_preceding_text(truncated_control):
    assert decode_texts(encode_jis("前") + bytes.fromhex(truncated_control)) == ["前"]


def test_code_sets_reset_on_each_statement_and_clear():
    assert decode_texts(b"\x0e\x41", CLEAR + encode_jis("亜") + b"\x0e" + CLEAR + encode_jis("井")) == [
        "Ａ",
        "亜",
        "井",
    ]


def test_additional_row_lengths_match_the_standard():
    lengths = {row: len(cells) for row, cells in ADDITIONAL_ROWS.items()}
    assert lengths == {85: 94, 86: 43, 90: 84, 91: 49, 92: 91, 93: 91, 94: 93}


def test_unassigned_cell_is_counted_as_unknown_glyph():
    track = decode_statements(bytes.fromhex("7721"))
    assert (track.screens[0].text, track.dropped) == ("〓", {"unknown_glyph": 1})


def test_one_seg_invokes_kanji_into_gr():
    assert decode_texts("今日は".encode("euc_jp") + b"\x0d\x0e\x89OK", caption_format="arib-oneseg") == ["今日は\nOK"]


def test_utf8_control_codes_are_decoded_from_code_points():
    track = decode_statements("\x0c\x88あめ\x8a\r\x83雨𠮷\x9b4 X\x86é ok".encode(), utf8=True)
    assert [(run.text, run.colour) for run in track.screens[0].rows[0].runs] == [("雨𠮷", "yellow"), ("é　ok", "cyan")]


@pytest.mark.parametrize("caption_format", ["arib", "arib-oneseg"])
def test_latin_profile_decodes_extensions_and_keeps_small_text(caption_format):
    track = decode_statements(b"\x1d\x31 \x88N\xe3o, voc\xea!", languages=["por"], caption_format=caption_format)
    assert (track.screens[0].text, track.language) == ("♪ Não, você!", "pt")


def test_service_information_designates_katakana_to_g3():
    data = b"\x0eNHK\x1b\x7c\xcb\xe5\xf9\xb9" + MIDDLE + b" 7" + NORMAL + b"\x0d\x1b\x24\x3b\x0f\x7a\x56"
    assert decode_arib_string(data) == "ＮＨＫニュース 7\n🈑"


def test_alternative_text_replaces_only_an_unknown_character():
    alternative = encode_csi("0 f") + encode_jis("高") + encode_csi("1 f")
    assert decode_arib_string(b"\x76\x47" + alternative + encode_jis("橋")) == "髙橋"
    assert decode_arib_string(b"\x77\x21" + alternative + encode_jis("橋")) == "高橋"
    assert decode_texts(b"\x76\x47" + alternative + encode_jis("橋")) == ["髙橋"]
