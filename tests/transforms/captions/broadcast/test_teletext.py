import random
import shutil
import subprocess
from fractions import Fraction

import av
import pytest

from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.broadcast.teletext import HAMMING_CODES, decode_teletext

NATIONAL_SUBSET_CODES = "#$@[\\]^_`{|}~"


def encode_hamming(*values):
    return bytes(HAMMING_CODES[value] for value in values)


def encode_line(magazine, row_number, data):
    address = encode_hamming(magazine & 7 | (row_number & 1) << 3, row_number >> 1)
    return b"\x03\x2c\xe8\xe4" + bytes(int(f"{byte:08b}"[::-1], 2) for byte in address + data.ljust(40))


def encode_header(page_number, erase=True, subtitle=True, national_option=0):
    flags = int(f"{national_option:03b}"[::-1], 2) << 1
    return encode_line(
        page_number >> 8,
        0,
        encode_hamming(page_number & 15, page_number >> 4 & 15, 0, erase << 3, 0, subtitle << 3, 1, flags),
    )


def encode_row(row_number, text, magazine=8):
    return encode_line(
        magazine, row_number, bytes(code if code.bit_count() & 1 else code | 0x80 for code in text.encode())
    )


def wrap_in_box(text):
    return f"\x0d\x0b\x0b{text}\x0a\x0a"


def encode_triplet(value):
    data_positions = [position for position in range(1, 24) if position & position - 1]
    set_bits = {position for index, position in enumerate(data_positions) if value >> index & 1}
    set_bits |= {
        parity_position
        for parity_position in (1, 2, 4, 8, 16)
        if sum(bool(position & parity_position) for position in set_bits) % 2 == 0
    }
    return sum(1 << position - 1 for position in set_bits | ({24} if len(set_bits) % 2 == 0 else set())).to_bytes(
        3, "little"
    )


def encode_enhancement(*triplets):
    values = [address | mode << 6 | code << 11 for address, mode, code in triplets] + [0x3FFFF] * 13
    return encode_line(8, 26, encode_hamming(0) + b"".join(map(encode_triplet, values[:13])))


def encode_region(region_code, national_option):
    return encode_line(
        8, 28, encode_hamming(0) + encode_triplet(region_code << 10 | national_option << 7) + encode_triplet(0) * 12
    )


def encode_page(*texts, page_number=0x888, extra_lines=b"", **flags):
    rows = b"".join(encode_row(20 + 2 * index, wrap_in_box(text), page_number >> 8) for index, text in enumerate(texts))
    return (
        encode_header(page_number, **flags)
        + extra_lines
        + rows
        + encode_header(page_number | 0xFF, erase=False, subtitle=False)
    )


def decode_pages(*pages, descriptor=b"eng\x10\x88", language=None):
    packets = [CaptionPacket(2.0 * index, b"\x10" + data) for index, data in enumerate(pages)]
    return decode_teletext(CaptionStream("teletext", packets, header=descriptor), 20, language)


def decode_timed_texts(*pages, **options):
    return [(screen.start, screen.end, screen.text) for screen in decode_pages(*pages, **options).screens]


def test_retransmitted_page_is_one_screen_until_it_changes():
    pages = [
        encode_page("Good", "evening."),
        encode_page("Good", "evening."),
        encode_page("Hello."),
        encode_page(),
        encode_page("Hello."),
    ]
    assert decode_timed_texts(*pages) == [(0, 4, "Good\nevening."), (4, 6, "Hello."), (8, 20, "Hello.")]


def test_live_subtitles_emit_each_word_once():
    pages = [
        encode_page("Rain"),
        encode_page("Rain is"),
        encode_page("Rain is due", "in"),
        encode_page("in the west", "tonight."),
        encode_page(),
    ]
    assert decode_timed_texts(*pages) == [(0, 4, "Rain is due"), (4, 6, "in the west"), (6, 8, "tonight.")]


def test_page_without_erase_flag_retains_previous_rows():
    assert decode_timed_texts(
        encode_page("One"),
        encode_header(0x888, erase=False) + encode_row(22, wrap_in_box("Two")),
        encode_header(0x888, erase=False),
    ) == [
        (0, 2, "One"),
        (2, 20, "Two"),
    ]


def test_only_boxed_text_is_decoded_with_its_colours():
    (caption_row,) = (
        decode_pages(encode_header(0x888) + encode_row(22, "id\x03\x0b\x0bReally?\x06Yes.\x0a\x0a07")).screens[0].rows
    )
    assert [(run.text, run.colour) for run in caption_row.runs] == [("Really? ", "yellow"), ("Yes.", "cyan")]


def test_interleaved_magazines_and_non_subtitle_pages_are_ignored():
    news_page = encode_header(0x100, subtitle=False) + encode_row(20, wrap_in_box("Headlines"), magazine=1)
    index_page = encode_header(0x801, subtitle=False) + encode_row(5, wrap_in_box("Index"))
    assert decode_timed_texts(encode_header(0x888) + news_page + encode_row(22, wrap_in_box("Hello")) + index_page) == [
        (0, 20, "Hello")
    ]


@pytest.mark.parametrize(
    ("requested_language", "expected_language", "text"), [(None, "sv", "Hej"), ("fi", "fi", "Moi"), ("da", "sv", "Hej")]
)
def test_requested_language_is_selected_or_falls_back_to_first_non_empty_page(
    requested_language, expected_language, text
):
    pages = encode_page("Moi", page_number=0x333) + encode_page("Hej", page_number=0x771)
    track = decode_pages(pages, descriptor=b"swe\x09\x00dan\x16\x91swe\x17\x71fin\x2b\x33", language=requested_language)
    assert (track.language, track.screens[0].text) == (expected_language, text)


def test_subtitle_pages_are_detected_without_a_descriptor():
    assert decode_timed_texts(encode_page("Hello", page_number=0x150), descriptor=b"") == [(0, 20, "Hello")]


@pytest.mark.parametrize(
    ("code", "national_option", "encoded_text", "text"),
    [("ger", 1, "Gr|~e", "Größe"), ("fre", 4, "d#j@", "déjà"), ("pol", 0, "~_}w", "źółw"), ("rus", 4, "Da", "Да")],
)
def test_character_set_depends_on_national_option_and_language(code, national_option, encoded_text, text):
    assert (
        decode_timed_texts(
            encode_page(encoded_text, national_option=national_option), descriptor=code.encode() + b"\x10\x88"
        )[0][2]
        == text
    )


ACCENTS = encode_enhancement((60, 4, 0), (3, 0x12, ord("E")), (7, 0x0F, 0x55))


def test_enhancements_override_characters_and_correct_single_bit_errors():
    corrupted = bytearray(ACCENTS)
    corrupted[4] ^= 1
    corrupted[11] ^= 4
    assert (
        decode_timed_texts(encode_page("Eva #", extra_lines=ACCENTS))
        == decode_timed_texts(encode_page("Eva #", extra_lines=bytes(corrupted)))
        == [(0, 20, "Éva ♪")]
    )


def test_corrupt_lines_and_parity_errors_are_counted():
    data = bytearray(encode_page("abc", "def"))
    data[46 + 10] ^= 1
    data[92 + 4] ^= 3
    track = decode_pages(bytes(data))
    assert (track.screens[0].text, track.dropped) == ("a〓c", {"damaged_caption": 1, "unknown_glyph": 1})


def test_fuzzed_streams_give_valid_screens():
    rng, screen_count = random.Random(0), 0
    for _ in range(200):
        data = bytearray(
            encode_page("Eva #", "row two", extra_lines=ACCENTS + encode_region(4, 4), national_option=rng.randrange(8))
        )
        for _ in range(8):
            data[rng.randrange(len(data))] = rng.randrange(256)
        screens = decode_pages(
            bytes(data), data[: rng.randrange(200)], descriptor=rng.randbytes(rng.randrange(12))
        ).screens
        assert all(0 <= screen.start <= screen.end <= 20 for screen in screens)
        screen_count += len(screens)
    assert screen_count > 100


# Maps the homoglyphs that zvbi outputs to the correct Polish, Croatian, Romanian, Lithuanian and Russian letters.
ZVBI_HOMOGLYPHS = str.maketrans("ƵÐðǍǎÍȩЍѝ\ue800\u0374", "ŻĐđĂăÎęЙй₺\u02b9")


def read_with_zvbi(path, pages):
    with av.open(path, "w", format="mpegts") as container:
        stream = container.add_mux_stream("dvb_teletext")
        for index, data in enumerate(pages):
            stuffing = (b"\xff\x2c" + b"\xff" * 44) * ((3 - len(data) // 46) % 4)
            packet = av.Packet(b"\x10" + data + stuffing)
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1), index, index
            container.mux(packet)
    command = f"ffmpeg -v error -txt_format text -txt_page 888 -i {path} -map 0:s -f srt -".split()
    cues = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout.strip().split("\n\n")
    return [cue.split("\n", 2)[2].translate(ZVBI_HOMOGLYPHS).split() for cue in cues if cue.count("\n") >= 2]


def test_character_sets_match_zvbi(tmp_path):
    if not shutil.which("ffmpeg") or b"libzvbi" not in subprocess.check_output(["ffmpeg", "-v", "0", "-decoders"]):
        pytest.skip("requires an ffmpeg executable built with libzvbi")
    latin_sets = [(0, national_option) for national_option in range(7)] + [
        (1, 0),
        (2, 6),
        (3, 5),
        (3, 7),
        (4, 2),
        (4, 3),
    ]
    letters = "".join(map(chr, range(0x40, 0x7F)))
    pages = [
        encode_page(
            NATIONAL_SUBSET_CODES,
            national_option=national_option,
            extra_lines=encode_region(region_code, national_option),
        )
        for region_code, national_option in latin_sets
    ]
    pages += [
        encode_page(
            letters[:32],
            letters[32:],
            national_option=national_option,
            extra_lines=encode_region(region_code, national_option),
        )
        for region_code, national_option in [(4, 0), (4, 4), (4, 5), (6, 7)]
    ]
    pages.append(encode_page("Eva #", extra_lines=ACCENTS + encode_region(0, 0)))
    decoded_words = [decode_pages(data).screens[0].text.split() for data in pages]
    assert decoded_words == read_with_zvbi(tmp_path / "teletext.ts", [*pages, encode_page()])
