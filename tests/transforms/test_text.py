from concurrent.futures import ThreadPoolExecutor

import pytest

from rensou.transforms.text import detect_language, join_tokens, normalise_for_matching, normalise_text, tokenise_text


def test_normalisation_unifies_variants_and_removes_invisible_characters():
    assert normalise_text(" ｺｰﾋｰ５杯…　ね\u200e？\n") == "コーヒー5杯… ね?"
    assert normalise_text("ああ～") == normalise_text("ああ〜") == "ああ〜"


def test_matching_form_ignores_punctuation_whitespace_width_and_case():
    assert normalise_for_matching("Ｈｅｌｌｏ, 世界 ２！") == "hello世界2"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("明日は雨です。", "明日 は 雨 です 。"),
        ("caféでNew Yorkの話", "café で New York の 話"),
        ('I don\'t know... "Très" bien, 3.5%!', 'I don\'t know ... " Très " bien , 3.5 % !'),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("", ""),
    ],
)
def test_tokenisation_round_trips(text, tokens):
    assert tokenise_text(text) == tuple(tokens.split())
    assert join_tokens(tokenise_text(text)) == text


def test_control_characters_do_not_truncate_input():
    assert tokenise_text("雨\x00が\ud800降る") == ("雨", "が", "降る")


def test_tokenisation_is_thread_safe():
    texts = [f"今日は{count}人が来ました。" for count in range(400)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenise_text, texts)) == [tokenise_text(text) for text in texts]


def test_language_is_detected_only_from_kana():
    assert [detect_language(text) for text in ("雨が降る", "今天下雨", "Say ツ to the whole wide world", "")] == [
        "ja",
        None,
        None,
        None,
    ]
