import pytest

from tests.support.media.arib_bytes import (
    CLEAR,
    CYAN,
    MIDDLE,
    NEW_ROW,
    NORMAL,
    SMALL,
    YELLOW,
    decode_statements,
    decode_texts,
    encode_csi,
    encode_delay,
    encode_jis,
    encode_position,
)

SET_DISPLAY_AREA = CLEAR + encode_csi("7 S") + encode_csi("620;480 V") + encode_csi("170;30 _")


def decode_timed_texts(*statements, **options):
    return [(screen.start, screen.end, screen.text) for screen in decode_statements(*statements, **options).screens]


def test_screen_ends_at_next_clear_or_end_of_recording():
    assert decode_timed_texts(encode_jis("一"), CLEAR, CLEAR + encode_jis("二"), duration=25) == [
        (1, 11, "一"),
        (21, 25, "二"),
    ]


def test_delays_accumulate_and_reset_per_statement():
    first_statement = (
        encode_jis("一") + encode_delay(15) + encode_delay(5) + CLEAR + encode_delay(10) + encode_jis("二")
    )
    assert decode_timed_texts(first_statement, CLEAR + encode_jis("三") + encode_delay(20) + CLEAR) == [
        (1, 3, "一"),
        (4, 11, "二"),
        (11, 13, "三"),
    ]


def test_delay_is_clamped_to_next_statement_time():
    assert decode_timed_texts(encode_jis("一") + encode_delay(60) * 3 + CLEAR, CLEAR + encode_jis("二")) == [
        (1, 11, "一"),
        (11, 100, "二"),
    ]


def test_screen_after_end_of_recording_is_counted_as_dropped():
    track = decode_statements(encode_jis("一"), CLEAR + encode_jis("二"), duration=5)
    assert ([screen.end for screen in track.screens], track.dropped) == ([5], {"outside_recording": 1})


def test_appended_text_is_emitted_once():
    upper, lower = encode_position(0, 420) + encode_jis("行くよ。"), encode_position(0, 480) + encode_jis("うん。")
    expected = [(1, 11, "行くよ。"), (11, 100, "うん。")]
    assert decode_timed_texts(upper, lower) == decode_timed_texts(upper, upper + lower, upper + lower) == expected


def test_redrawn_row_emits_its_new_suffix_and_overwritten_row_emits_all_text():
    assert decode_texts(encode_jis("今日は"), encode_jis("今日は晴れ"), encode_jis("今夜は雨です")) == [
        "今日は",
        "晴れ",
        "今夜は雨です",
    ]


def test_repeated_line_after_clear_is_emitted_again():
    assert decode_texts(CLEAR + encode_jis("はい"), CLEAR + encode_jis("はい")) == ["はい", "はい"]


def test_incrementally_written_row_is_one_screen():
    assert decode_timed_texts(
        encode_jis("犯人") + encode_delay(5) + encode_jis("は君だ。") + encode_delay(5) + encode_jis("え？")
    ) == [
        (1, 2, "犯人は君だ。"),
        (2, 100, "え？"),
    ]


@pytest.mark.parametrize(("small", "normal"), [(SMALL, NORMAL), (encode_csi("18;18 W"), encode_csi("36;36 W"))])
def test_ruby_is_dropped_without_splitting_its_base_row(small, normal):
    data = (
        encode_position(0, 480)
        + encode_jis("その")
        + small
        + encode_position(80, 420)
        + encode_jis("かんじ")
        + normal
        + encode_position(80, 480)
        + encode_jis("漢字")
    )
    track = decode_statements(data)
    assert (track.screens[0].text, track.dropped) == ("その漢字", {"ruby": 1})


def test_middle_size_and_standalone_small_text_are_not_ruby():
    assert decode_texts(MIDDLE + encode_jis("はい"), CLEAR + SMALL + encode_jis("個人の感想です")) == [
        "はい",
        "個人の感想です",
    ]


def test_positions_are_normalised_to_the_plane():
    rows = (
        decode_statements(SET_DISPLAY_AREA + b"\x1c\x46\x43" + encode_jis("一二") + NEW_ROW + MIDDLE + encode_jis("三"))
        .screens[0]
        .rows
    )
    pixel_bounds = [(round(row.left * 960), round(row.right * 960), round(row.bottom * 540)) for row in rows]
    assert pixel_bounds == [(290, 370, 450), (170, 190, 510)]


def test_text_wraps_at_the_display_area_edge():
    assert decode_texts(SET_DISPLAY_AREA + encode_jis("あ" * 17)) == ["あ" * 15 + "\nああ"]


def test_repeat_count_zero_fills_the_row():
    assert decode_texts(SET_DISPLAY_AREA + encode_jis("あ") + b"\x98\x40" + encode_jis("ー")) == ["あ" + "ー" * 14]


def test_reading_order_is_top_to_bottom_within_each_block():
    assert decode_texts(encode_position(0, 480) + encode_jis("下") + encode_position(0, 420) + encode_jis("上")) == [
        "上\n下"
    ]
    positions = {"左上": (0, 420), "右上": (600, 420), "左下": (0, 480), "右下": (600, 480)}
    assert decode_texts(
        b"".join(encode_position(*position) + encode_jis(text) for text, position in positions.items())
    ) == ["左上\n左下\n右上\n右下"]


def test_cursor_forward_inserts_a_space_and_cursor_back_overwrites():
    assert decode_texts(encode_jis("一") + b"\x09" + encode_jis("二四") + b"\x08" + encode_jis("三")) == ["一 二三"]


def test_vertical_columns_are_ordered_right_to_left():
    rows = (
        decode_statements(
            encode_csi("8 S")
            + encode_position(700, 60)
            + encode_jis("後")
            + encode_position(760, 60)
            + encode_jis("先の行")
        )
        .screens[0]
        .rows
    )
    assert [(row.text, round(row.right * 960), round(row.bottom * 540)) for row in rows] == [
        ("先の行", 790, 204),
        ("後", 730, 108),
    ]


def test_foreground_colour_uses_the_palette_and_background_is_ignored():
    data = (
        YELLOW
        + encode_jis("黄")
        + b"\x90\x51"
        + encode_jis("色")
        + CYAN
        + encode_jis("水")
        + b"\x90\x49"
        + encode_jis("暗")
    )
    data += b"\x90\x20\x41\x80" + encode_jis("紺") + b"\x90\x20\x44\x84" + encode_jis("半")
    runs = decode_statements(data).screens[0].rows[0].runs
    assert [(run.text, run.colour) for run in runs] == [
        ("黄色", "yellow"),
        ("水", "cyan"),
        ("暗", "#aa0000"),
        ("紺", "#000055"),
        ("半", "yellow"),
    ]
