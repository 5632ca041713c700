import random

import av
import pytest

from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.broadcast.cea608 import decode_cea608

POP_ON, BACKSPACE, ROLL_UP, PAINT_ON, TEXT_RESTART = 0x1420, 0x1421, 0x1425, 0x1429, 0x142A
ERASE, CARRIAGE_RETURN, END_OF_CAPTION = 0x142C, 0x142D, 0x142F
ROW_1, ROW_14, ROW_15 = 0x1140, 0x1440, 0x1460


def set_odd_parity(code):
    return code if code.bit_count() & 1 else code | 0x80


def encode_pairs(*items, channel=1, control_copies=2):
    """Yield cc_data triplets. An int is a control code, a str is text, and bytes are a raw byte pair."""
    header = bytes([0xFC + (channel > 2)])
    for item in items:
        if isinstance(item, int):
            yield (
                header + bytes([set_odd_parity(item >> 8 | 8 * (channel % 2 == 0)), set_odd_parity(item & 0xFF)])
            ) * control_copies
        elif isinstance(item, str):
            codes = bytes(set_odd_parity(code) for code in item.encode() + bytes(len(item) % 2))
            yield from (header + codes[offset : offset + 2] for offset in range(0, len(codes), 2))
        else:
            yield header + item


def decode_frames(*frames, language=None):
    """Decode one frame per 2 s. Each frame starts with CEA-708 data and padding, which the decoder must skip."""
    packets = [
        CaptionPacket(2.0 * index, b"\xff\x41\x41\xfa\x00\x00" + b"".join(data)) for index, data in enumerate(frames)
    ]
    return decode_cea608(CaptionStream("cea608", packets), 20, language)


def decode_timed_texts(*frames, **options):
    return [(screen.start, screen.end, screen.text) for screen in decode_frames(*frames, **options).screens]


def encode_pop_on(*items, **options):
    return encode_pairs(POP_ON, ROW_15, *items, END_OF_CAPTION, **options)


def test_pop_on_caption_lasts_from_end_of_caption_to_erase():
    buffered_caption = encode_pairs(POP_ON, ROW_15, "there.", ROW_14, "Hello")
    assert decode_timed_texts(
        buffered_caption, encode_pairs(END_OF_CAPTION), encode_pop_on("Hi."), encode_pairs(ERASE)
    ) == [(2, 4, "Hello\nthere."), (4, 6, "Hi.")]


def test_roll_up_emits_each_row_once():
    new_row_controls = (ROLL_UP, CARRIAGE_RETURN, ROW_15)
    frames = [
        encode_pairs(*new_row_controls, "NO"),
        encode_pairs(" WAY"),
        encode_pairs(*new_row_controls, "NO WAY"),
        encode_pairs(*new_row_controls, "YES"),
        encode_pairs(ERASE),
    ]
    assert decode_timed_texts(*frames) == [(0, 4, "NO WAY"), (4, 6, "NO WAY"), (6, 8, "YES")]


def test_partial_roll_up_row_at_recording_start_is_kept():
    assert decode_timed_texts(encode_pairs("LF A ROW"), encode_pairs(ROLL_UP, CARRIAGE_RETURN, "NEXT")) == [
        (0, 2, "LF A ROW"),
        (2, 20, "NEXT"),
    ]


def test_paint_on_appends_without_duplicates_and_overwrites():
    frames = [encode_pairs(PAINT_ON, ROW_14, "One", ROW_15, "two"), encode_pairs(ROW_1, "Three", ROW_1, "Four!")]
    assert [text for *_, text in decode_timed_texts(*frames)] == ["One\ntwo", "Three", "Four!"]


@pytest.mark.parametrize("control_copies", [1, 2])
def test_special_and_extended_characters_are_decoded(control_copies):
    items = (0x1137, " ma~ana caf\\ ", "U", 0x1224, "ber Stras", 0x1334, "ex", BACKSPACE)
    assert decode_timed_texts(encode_pop_on(*items, control_copies=control_copies))[0][2] == "♪ mañana café Über Straße"


def test_redundant_control_pair_sent_twice_is_applied_twice():
    assert decode_timed_texts(encode_pop_on(0x1137, 0x1137))[0][2] == "♪♪"


def test_colours_indents_and_side_by_side_rows_are_decoded():
    left, right = (
        decode_frames(encode_pop_on(0x146A, "Yes", 0x112E, "sir", 0x1126, "No", 0x147C, 0x1722, "Hm")).screens[0].rows
    )
    assert [(run.text, run.colour) for run in left.runs] == [("Yes sir ", "yellow"), ("No", "cyan")]
    assert (right.text, right.left, right.bottom) == ("Hm", pytest.approx(0.1 + 0.8 * 26 / 32), pytest.approx(0.9))


def test_parity_errors_are_counted():
    track = decode_frames(encode_pop_on("a", b"\xe2\xe3", b"\x14\x2c"))
    assert (track.screens[0].text, track.dropped) == ("a〓c", {"damaged_caption": 2})


def test_xds_and_text_service_data_are_ignored():
    xds_title = (b"\x01\x83", "TITLE", b"\x8f\x40")
    assert (
        decode_timed_texts(encode_pop_on("Good", *xds_title, POP_ON, " day", TEXT_RESTART, "MENU", POP_ON, channel=3))[
            0
        ][2]
        == "Good day"
    )


@pytest.mark.parametrize("channel", [2, 3, 4])
def test_default_channel_is_first_non_empty_and_language_selects_another(channel):
    english, spanish = "What is that to you?", "Por el amor y la paz"

    def encode_both_channels():
        return [encode_pop_on(spanish, channel=channel), encode_pop_on(english)]

    assert decode_timed_texts(encode_pop_on(spanish, channel=channel))[0][2] == spanish
    tracks = [
        decode_frames(*encode_both_channels(), language=language) for language in (None, "es", f"cc{channel}", "de")
    ]
    assert [(track.language, track.screens[0].text) for track in tracks] == [
        ("en", english),
        ("es", spanish),
        ("es", spanish),
        ("en", english),
    ]


def test_fuzzed_streams_give_valid_screens():
    rng, screen_count = random.Random(0), 0
    for _ in range(200):
        items = [
            rng.choice([rng.randrange(0x1000, 0x1800) & 0x7F7F, 0x1420 + rng.randrange(16), "ab"]) for _ in range(60)
        ]
        screens = decode_frames(
            encode_pairs(*items[:30]), [rng.randbytes(rng.randrange(40))], encode_pairs(*items[30:])
        ).screens
        assert all(0 <= screen.start <= screen.end <= 20 and screen.text.strip() for screen in screens)
        screen_count += len(screens)
    assert screen_count > 200
    assert decode_frames().screens == []


def test_real_recording_matches_ffmpeg_decoder(shared_data_directory):
    with av.open(shared_data_directory / "recordings" / "cea608.ts") as container:
        frames = [(frame.time, dict(frame.side_data)) for frame in container.decode(video=0)]
    packets = [
        CaptionPacket(time, bytes(data))
        for time, side_data in frames
        for data_type, data in side_data.items()
        if "A53" in data_type.name
    ]
    screens = decode_cea608(CaptionStream("cea608", packets), frames[-1][0], None).screens
    decoder, reference_words = av.CodecContext.create("cc_dec", "r"), []
    for packet in packets:
        reference_words += [cue.dialogue.decode().split() for cue in decoder.decode(av.Packet(packet.data))]
    assert len(reference_words) >= 2
    assert [screen.text.split() for screen in screens][: len(reference_words)] == reference_words
