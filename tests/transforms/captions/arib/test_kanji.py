from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from rensou.demo import encoder
from rensou.transforms.captions.arib.kanji import recognise_kanji
from tests.support.media.arib_bytes import decode_texts

FONT_PATH = Path("/usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc")
# A model-drawn 髙, not from any font. Each cell is 2 × 2 pixels.
LADDER_TAKA = """
........#.........
#################.
....#.......#.....
....#########.....
....#.......#.....
....#########.....
....#.......#.....
.###############..
.#.............#..
.#...#######...#..
.#...#.....#...#..
.#...#.....#...#..
.#...#######...#..
.#...#.........#..
.#...........###..
"""


def draw_character(character, size=34):
    if not FONT_PATH.exists():
        pytest.skip("fonts-noto-cjk is not installed")
    image = Image.new("L", (36, 36))
    ImageDraw.Draw(image).text((18, 18), character, 255, ImageFont.truetype(FONT_PATH, size), "mm")
    return np.asarray(image) > 127


def decode_bitmap(pixels):
    height, width = pixels.shape
    unit = bytes([1, 0x41, 0x21, 1, 0, 0, width, height]) + np.packbits(pixels).tobytes()
    return decode_texts(encoder.encode_statement(b"\x1b\x29\x20\x41\x0e\x21", [(0x30, unit)]))[0]


def test_drawn_bitmap_is_recognised_without_a_font():
    cells = np.array([[cell == "#" for cell in row] for row in LADDER_TAKA.split()])
    assert decode_bitmap(cells.repeat(2, axis=0).repeat(2, axis=1)) == "髙"


@pytest.mark.parametrize("character", "髙高﨑崎辻𠮷德彅")
def test_name_kanji_are_recognised(character):
    assert decode_bitmap(draw_character(character)) == character


@pytest.mark.parametrize("character", "ロエニ□☎〒癣蔷厅")
def test_similar_symbols_and_chinese_characters_stay_unknown(character):
    assert decode_bitmap(draw_character(character)) == "〓"


def test_small_bitmaps_and_noise_stay_unknown():
    rng = np.random.default_rng(0)
    assert not any(recognise_kanji(rng.random((36, 36)) < density) for density in np.linspace(0, 1, 50))
    assert recognise_kanji(draw_character("髙", size=16)) is None
