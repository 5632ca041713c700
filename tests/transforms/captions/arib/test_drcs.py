import hashlib

import cv2
import numpy as np
import pytest

from rensou.demo import encoder
from rensou.demo.model import Caption
from rensou.transforms.captions.arib import UnknownGlyph, find_unknown_glyphs
from rensou.transforms.captions.arib.shapes import recognise_shape
from tests.support.media.arib_bytes import CLEAR, build_stream, decode_statements, decode_texts, encode_jis

BOX, BARS = bytes.fromhex("f99f"), bytes.fromhex("f0f0")
WRITE_GLYPH = b"\x1b\x29\x20\x41\x0e\x21\x0f"


def compute_md5(pattern):
    return hashlib.md5(pattern).hexdigest()


def build_drcs_unit(pattern, code="4121", unit_type=0x30, font_header="00 00 04 04"):
    return unit_type, bytes.fromhex(f"01 {code} 01 {font_header}") + pattern


def test_unknown_glyph_is_counted_and_reported_with_its_bitmap():
    statement = encoder.encode_statement(WRITE_GLYPH + encode_jis("と") + WRITE_GLYPH, [build_drcs_unit(BOX)])
    track = decode_statements(statement)
    assert (track.screens[0].text, track.dropped) == ("〓と〓", {"unknown_glyph": 2})
    assert find_unknown_glyphs(build_stream(statement), {}) == [UnknownGlyph(compute_md5(BOX), 2, "█▀▀█\n█▄▄█")]
    assert find_unknown_glyphs(build_stream(statement), {compute_md5(BOX): "口"}) == []


def test_glyph_definition_persists_until_redefined():
    first, second = (
        encoder.encode_statement(CLEAR + WRITE_GLYPH, [build_drcs_unit(pattern)]) for pattern in (BOX, BARS)
    )
    assert decode_texts(
        first, CLEAR + WRITE_GLYPH, second, drcs={compute_md5(BOX).upper(): "口", compute_md5(BARS): "二"}
    ) == ["口", "口", "二"]


def test_user_table_overrides_built_in_table_and_can_remove_a_glyph():
    statement = encoder.encode_caption(Caption(0, 1, "📱はい"))
    digest = compute_md5(encoder._encode_drcs_unit(["📱"])[8:])
    assert [decode_texts(statement, drcs=table) for table in ({}, {digest: "☎"}, {digest: ""})] == [
        ["📱はい"],
        ["☎はい"],
        ["はい"],
    ]


def test_two_byte_codes_grey_levels_and_utf8_are_decoded():
    grey_pattern = bytes.fromhex("ffc3c3ff")
    two_byte_statement = encoder.encode_statement(
        b"\x1b\x24\x28\x20\x40\x21\x22", [build_drcs_unit(grey_pattern, "2122", 0x31, "01 02 04 04")]
    )
    assert find_unknown_glyphs(build_stream(two_byte_statement), {}) == [
        UnknownGlyph(compute_md5(grey_pattern), 1, "█▀▀█\n█▄▄█")
    ]
    private_use_statement = encoder.encode_statement("\uec00だ".encode(), [build_drcs_unit(BOX, "ec00", 0x31)])
    assert decode_texts(private_use_statement, utf8=True, drcs={compute_md5(BOX): "口"}) == ["口だ"]


def test_corrupt_definition_drops_only_its_glyph():
    track = decode_statements(encoder.encode_statement(WRITE_GLYPH + encode_jis("はい"), [build_drcs_unit(BOX[:1])]))
    assert (track.screens[0].text, track.dropped) == ("〓はい", {"damaged_glyph": 1, "unknown_glyph": 1})


def draw_arrow(shaft_radius, head_start):
    image = np.zeros((36, 36), np.uint8)
    image[18 - shaft_radius : 19 + shaft_radius, 2:head_start] = 1
    return cv2.fillPoly(image, [np.array([(head_start, 5), (33, 18), (head_start, 31)])], 1)


def draw_double_bracket():
    image = np.zeros((36, 36), np.uint8)
    for y in range(2, 34):
        x = 10 + round((y - 17.5) ** 2 / 40)
        image[y, [x, x + 1, x + 6, x + 7]] = 1
    return image


@pytest.mark.parametrize(("shaft_radius", "head_start"), [(1, 22), (3, 18), (6, 15)])
def test_only_right_arrow_is_recognised_as_continuation_marker(shaft_radius, head_start):
    assert [
        recognise_shape(np.rot90(draw_arrow(shaft_radius, head_start), quarter_turns) > 0) for quarter_turns in range(4)
    ] == ["➡", None, None, None]


def test_double_bracket_direction_is_recognised():
    assert [recognise_shape(np.rot90(draw_double_bracket(), quarter_turns) > 0) for quarter_turns in range(4)] == [
        "((",
        None,
        "))",
        None,
    ]


def test_arrow_is_recognised_without_a_table_entry():
    drcs_unit = build_drcs_unit(np.packbits(draw_arrow(3, 18)).tobytes(), font_header="00 00 24 24")
    assert decode_texts(encoder.encode_statement(encode_jis("実は") + WRITE_GLYPH, [drcs_unit])) == ["実は➡"]


def test_letters_and_symbols_are_not_recognised_as_shapes():
    for character in "+-=|HTYK>)(}DP#":
        image = cv2.putText(np.zeros((36, 36), np.uint8), character, (3, 28), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
        assert recognise_shape(image > 127) is None, character
