import binascii
import itertools
import random
import re
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rensou.demo import encoder
from rensou.demo.model import Caption
from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.arib import decode_arib, decode_arib_string, find_unknown_glyphs
from rensou.transforms.captions.arib.decoder import MAX_STATEMENT_CELLS
from tests.support.media.arib_bytes import CLEAR, build_stream, decode_statements, decode_texts, encode_jis

JAPANESE = "あぃんーゝ。、「」アヴヶ・亜腕弌熙々〜―→♪（）＜＞《》！？１Ａａ09Az!?¥ｱｺｰﾟ髙𠮷➡♬⚟🈑⁉①📱"
PORTUGUESE = "AZaz09!?,.~\\ãõçéÊÀ¿€♪…”½"
COLOURS = st.sampled_from(["white", "yellow", "cyan", "green"])
deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def build_screen_strategy(alphabet):
    run = st.tuples(COLOURS, st.text(alphabet, min_size=1, max_size=4), st.booleans())
    rows = st.lists(st.lists(run, min_size=1, max_size=3), min_size=1, max_size=3)
    return st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5), rows), min_size=1, max_size=4)


def format_row_markup(row):
    return "".join(f"{{{colour}}}" + (f"{{{text}|よみ}}" if has_ruby else text) for colour, text, has_ruby in row)


@pytest.mark.parametrize(("profile", "language"), [("A", "jpn"), ("C", "jpn"), ("A", "por")])
@deterministic_settings
@given(data=st.data())
def test_captions_round_trip_through_the_encoder(profile, language, data):
    captions, expected, end = [], [], 0
    for gap, duration, rows in data.draw(build_screen_strategy(JAPANESE if language == "jpn" else PORTUGUESE)):
        rows = [[(colour, text, has_ruby and language == "jpn") for colour, text, has_ruby in row] for row in rows]
        start, end = end + gap, end + gap + duration
        captions.append(Caption(start, end, "\n".join(map(format_row_markup, rows))))
        expected.append(
            (start, end, [[(character, colour) for colour, text, _ in row for character in text] for row in rows])
        )
    packets = encoder.build_caption_packets(captions, end + 1, profile, language)
    track = decode_arib(CaptionStream("arib" if profile == "A" else "arib-oneseg", packets), end + 1, None, {})
    assert expected == [
        (
            screen.start,
            screen.end,
            [[(character, run.colour) for run in row.runs for character in run.text] for row in screen.rows],
        )
        for screen in track.screens
    ]
    assert set(track.dropped) <= {"ruby"}


@deterministic_settings
@given(st.text(JAPANESE.replace("📱", " 　")))
def test_service_information_string_round_trips(text):
    assert decode_arib_string(encoder.encode_text(text)) == text


@pytest.mark.parametrize(
    ("requested_language", "expected_language", "expected_text"),
    [(None, "ja", "はい"), ("ja", "ja", "はい"), ("en", "en", "Yes"), ("fr", "ja", "はい")],
)
def test_requested_language_is_selected_or_falls_back_to_the_first(
    requested_language, expected_language, expected_text
):
    track = decode_statements(
        encode_jis("はい"),
        encoder.encode_statement(b"\x89\x0eYes", language=2),
        languages=["jpn", "eng"],
        language=requested_language,
    )
    assert (track.language, [screen.text for screen in track.screens]) == (expected_language, [expected_text])


def test_declared_language_without_statements_is_not_selected():
    assert decode_statements(encode_jis("はい"), languages=["jpn", "eng"], language="en").language == "ja"


def test_statement_before_first_management_group_uses_its_language_table():
    stream = CaptionStream(
        "arib", [CaptionPacket(0, encoder.encode_statement(b"Ol\xe1")), *build_stream(languages=["por"]).packets]
    )
    assert decode_arib(stream, 9, None, {}).screens[0].text == "Olá"


def test_updated_management_data_clears_the_screen_but_retransmission_does_not():
    track = decode_statements(
        encode_jis("一"), encoder.encode_management(["jpn"]), encoder.encode_management(["jpn"], group_set=1)
    )
    assert track.screens[0].end == 21
    assert decode_texts(
        encoder.encode_management(["jpn"], group_set=1), encoder.encode_statement(encode_jis("二"), group_set=1)
    ) == ["二"]


def test_corrupt_group_drops_one_statement_and_is_counted():
    valid_payload = encoder.encode_statement(CLEAR + encode_jis("二"))
    track = decode_statements(
        encode_jis("一"),
        valid_payload[:-3] + b"\x30" + valid_payload[-2:],
        valid_payload[:-5],
        CLEAR + encode_jis("三"),
    )
    assert [(screen.end, screen.text) for screen in track.screens] == [(11, "一"), (100, "三")]
    assert track.dropped == {"damaged_caption": 2}


def test_duplicate_packet_is_decoded_once():
    stream = build_stream(CLEAR + encode_jis("一"))
    stream.packets.append(stream.packets[-1])
    assert len(decode_arib(stream, 9, None, {}).screens) == 1


def test_optional_header_fields_and_linked_groups_are_parsed():
    management_payload = encoder.encode_data_group(0, b"\xbf" + bytes(5) + b"\x01\x1c\x00eng\x80" + bytes(3))
    body = b"\x7f" + bytes(5) + encoder.encode_statement(b"\x89\x0eHello")[9:-2]
    parts = [bytes([4, link_number, 1, 0, len(part)]) + part for link_number, part in enumerate((body[:12], body[12:]))]
    track = decode_statements(
        management_payload, *(b"\x80\xff\xf1\x00" + part + binascii.crc_hqx(part, 0).to_bytes(2) for part in parts)
    )
    assert (track.language, track.screens[0].text) == ("en", "Hello")


@pytest.mark.parametrize(
    "data",
    [
        b"\x95\x41\x21" + b"\xa2\x1d\x21" * 2000 + b"\x95\x4f",
        b"\x95\x40\x21" + b"\x98\x7f\xa2" * 2000 + b"\x95\x4f" + b"\x1d\x21" * 2000,
        b"\x9b0;0 V\x9b1;99 W\x9b0 X" + b"\x98\x40\xa2\x98\x7f\xa2\x09" * 2000,
    ],
    ids=["recursion", "repeats in a macro", "zero-width display area"],
)
def test_statement_expansion_is_bounded(data):
    tracemalloc.start()
    try:
        track = decode_statements(data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(len(row.text.replace(" ", "")) for row in track.screens[0].rows) <= MAX_STATEMENT_CELLS
    assert track.dropped == {"overlong_caption": 1}
    assert peak_bytes < 20e6


def test_recursive_macro_without_output_terminates():
    assert decode_texts(b"\x95\x41\x21" + b"\x1d\x21" * 1000 + b"\x95\x4f" + encode_jis("了")) == ["了"]


def test_fuzzed_streams_give_valid_screens():
    rng = random.Random(0)
    valid_body = encoder.encode_caption(Caption(0, 1, "{yellow}（{島田|しまだ}）📱ｺｰﾋｰ A\nはい➡"))[8:-2]
    fragments = [bytes([byte]) for byte in range(256)] + [
        b"\x1b",
        b"\x1b$",
        b"\x9d ",
        b"\x95\x41",
        b"\x95\x4f",
        b"\xc2",
    ] * 5
    fragments += [
        f"\x9b{rng.choice([0, 8, 999])};{rng.randrange(3)} {final_character}".encode("latin-1")
        for final_character in "SVW_Xa" * 5
    ]
    screen_count = 0
    for _ in range(400):
        body = bytearray(valid_body)
        for _ in range(3):
            body[rng.randrange(len(body))] = rng.randrange(256)
        random_bytes = b"".join(rng.choices(fragments, k=80))
        payloads = [
            encoder.encode_statement(random_bytes),
            encoder.encode_data_group(rng.randrange(3), bytes(body)),
            b"\x80\xff" + random_bytes,
        ]
        options = {"languages": [rng.choice(["jpn", "por"])], "utf8": rng.random() < 0.2}
        stream = build_stream(*rng.sample(payloads, 3), caption_format=rng.choice(["arib", "arib-oneseg"]), **options)
        screens = decode_arib(stream, 25, None, {}).screens
        assert all(0 <= screen.start <= screen.end <= 25 for screen in screens)
        assert all(first.end <= second.start for first, second in itertools.pairwise(screens))
        assert all(0 <= row.left <= row.right <= 1 for screen in screens for row in screen.rows)
        assert all(glyph.count for glyph in find_unknown_glyphs(stream, {}))
        assert "\x1b" not in decode_arib_string(random_bytes)
        screen_count += len(screens)
    assert screen_count > 400


def read_elementary_stream(path):
    data, offset, packets = path.read_bytes(), 0, []
    while (start := data.find(b"\x80\xff\xf0", offset)) >= 0:
        offset = start + 10 + int.from_bytes(data[start + 6 : start + 8])
        packets.append(CaptionPacket(3.0 * len(packets), data[start:offset]))
    return CaptionStream("arib", packets)


def extract_base_kanji(dump):
    return re.findall("[一-龥]", re.sub("<Small Text>.*?(?=<Normal Text>|<Medium Text>)", "", dump, flags=re.DOTALL))


def test_broadcast_streams_match_the_reference_decoder(shared_data_directory):
    paths = sorted((shared_data_directory / "arib").glob("*.es"))
    assert paths
    for path in paths:
        track = decode_arib(read_elementary_stream(path), 1e6, None, {})
        text = "".join(row.text for screen in track.screens for row in screen.rows)
        assert track.language == "ja"
        assert set(track.dropped) == {"ruby"}
        assert not any(unicodedata.category(character).startswith("C") for character in text)
        reference_kanji = set(extract_base_kanji(path.with_suffix(".es.txt").read_text("utf-8", "replace")))
        assert set(re.findall("[一-龥]", text)) <= reference_kanji


@pytest.mark.parametrize(("code", "language"), [("tgl", "tl"), ("eng", "en")])
def test_philippine_captions_are_utf_8_without_declaring_it(code, language):
    track = decode_statements(CLEAR + "Magandang umaga, Parañaque.".encode(), languages=(code,))
    assert (track.language, track.screens[0].text) == (language, "Magandang umaga, Parañaque.")
