"""Precision and recall of DRCS kanji recognition, on fonts that its templates were not built from.

    apt-get install fonts-noto-cjk fonts-morisawa-bizud-gothic fonts-motoya-l-cedar fonts-ipafont-gothic \
        fonts-motoya-l-maruberi fonts-mplus fonts-sawarabi-gothic fonts-wqy-zenhei
    python benchmarks/dataset/glyphs.py [--build]

`--build` first rewrites the templates: the mean features of each kanji, projected by linear discriminant analysis.
"""

import argparse
import functools
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rensou.transforms.captions.arib import kanji

TEMPLATE_FONTS = ["NotoSansCJK-Regular.ttc", "NotoSansCJK-Bold.ttc", "BIZUDGothic-Regular.ttf", "MTLc3m.ttf"]
TEST_FONTS = ["ipag.ttf", "MTLmr3m.ttf", "Mplus1-Medium.otf", "sawarabi-gothic-medium.ttf"]
DIMENSION = 128
SIDE = 36  # pixels, as in full-seg broadcasts
NAME_KANJI = "髙﨑𠮷辻德彅凜邉濵栁葛榊鷗祓樋逢"
SYMBOL_LIKE_KANJI = "口囗工二三力夕卜十八乂厶丁"
MAX_RIVAL_DISTANCE = 2.5  # a character further from every output is never mistaken for one, and needs no template
SYMBOLS = [chr(code) for code in [*range(0x2190, 0x2800), *range(0x3000, 0x3100), *range(0x3200, 0x3400)]]


def is_encodable(character, encoding):
    return bool(character.encode(encoding, "ignore"))


@functools.cache
def list_ideographs():
    """Return the kanji that may be output (JIS levels 1 to 3, and Windows), and the other ideographs."""
    characters = map(chr, [*range(0x3400, 0xA000), *range(0xFA0E, 0xFA2A), *range(0x20000, 0x2A6E0)])
    outputs, others = [], []
    for text in characters:
        if not text.isalpha() or unicodedata.normalize("NFC", text) != text:
            continue
        is_common = len(text.encode("euc_jis_2004", "ignore")) == 2 or is_encodable(text, "cp932")
        if (is_common or text in NAME_KANJI) and text not in SYMBOL_LIKE_KANJI:
            outputs.append(text)
        elif text <= "\u9fff" or is_encodable(text, "euc_jis_2004"):
            others.append(text)
    return outputs, others


@functools.cache
def load_font(directory, name, size):
    return ImageFont.truetype(next(Path(directory).rglob(name)), size, layout_engine=ImageFont.Layout.BASIC)


def draw_glyph(font, character, offset):
    image = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(image).text((SIDE / 2 + offset[0], SIDE / 2 + offset[1]), character, 255, font, "mm")
    return np.asarray(image, np.float32) / 255


def render_bitmap(directory, font_name, character, rng):
    """Return `character` at a random size and offset with 2 or 4 grey levels, or None if the font lacks it."""
    font, offset = load_font(directory, font_name, int(rng.integers(32, 37))), rng.uniform(-0.5, 0.5, 2)
    image = draw_glyph(font, character, offset)
    if np.array_equal(image, draw_glyph(font, "\U0010fffd", offset)):
        return None
    max_level = int(rng.choice([1, 3]))
    return np.rint(image * max_level) / max_level


def build_templates(directory, rng):
    code_points, means, residuals = [], [], []
    outputs, others = list_ideographs()
    output_set = set(outputs)
    for character in [*outputs, *others, *SYMBOLS]:
        images = (render_bitmap(directory, font_name, character, rng) for font_name in TEMPLATE_FONTS)
        features = (kanji.compute_features(image) for image in images if image is not None)
        if samples := [vector for vector in features if vector is not None]:
            code_points.append(ord(character))
            means.append(np.mean(samples, axis=0))
            residuals += [vector - means[-1] for vector in samples if character in output_set]
    output_count = len(set(code_points) & set(map(ord, outputs)))
    within, between = np.cov(residuals, rowvar=False), np.cov(means[:output_count], rowvar=False)
    variances, axes = np.linalg.eigh(within)
    whitening = axes / np.sqrt(variances + variances.mean())  # shrunk, since four fonts understate the variation
    projection = whitening @ np.linalg.eigh(whitening.T @ between @ whitening)[1][:, -DIMENSION:]
    projection /= np.sqrt(np.trace(projection.T @ between @ projection) / 4)
    vectors = np.array(means) @ projection.astype(np.float16)
    norms = (vectors**2).sum(axis=1)
    distances = [
        (norms[:output_count] - 2 * chunk @ vectors[:output_count].T).min(axis=1)
        for chunk in np.array_split(vectors, 32)
    ]
    is_needed = norms + np.concatenate(distances) <= MAX_RIVAL_DISTANCE
    code_points, vectors = np.array(code_points, np.uint32)[is_needed], vectors[is_needed]
    centre = vectors.mean(axis=0)
    scale = np.float32(np.abs(vectors - centre).max() / 31)
    np.savez_compressed(
        Path(kanji.__file__).with_name(kanji.TEMPLATE_FILE),
        code_points=code_points,
        projection=projection.astype(np.float16),
        vectors=np.rint((vectors - centre) / scale).astype(np.int8),
        centre=centre.astype(np.float32),
        scale=scale,
        output_count=output_count,
    )


def print_outcomes(label, directory, font_names, characters, rng):
    outcomes, errors = Counter(), []
    for font_name in font_names:
        for character in characters:
            if (image := render_bitmap(directory, font_name, character, rng)) is not None:
                result = kanji.recognise_kanji(image)
                outcome = "unknown" if result is None else "correct" if result == character else "wrong"
                outcomes[outcome] += 1
                errors += [f"{character}→{result}"] * (outcome == "wrong")
    print(f"{label}: {outcomes.total()} bitmaps, {dict(outcomes)} {' '.join(errors)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--fonts", default="/usr/share/fonts", help="the directory to search for fonts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000, help="characters per font")
    arguments = parser.parse_args()
    if arguments.build:
        build_templates(arguments.fonts, np.random.default_rng(0))
    rng = np.random.default_rng(arguments.seed)
    outputs, others = (rng.permutation(group)[: arguments.count].tolist() for group in list_ideographs())
    print_outcomes("kanji", arguments.fonts, TEST_FONTS, outputs, rng)
    print_outcomes("name kanji", arguments.fonts, TEST_FONTS, NAME_KANJI, rng)
    print_outcomes("other ideographs", arguments.fonts, [*TEST_FONTS[:1], "wqy-zenhei.ttc"], others, rng)
    print_outcomes("symbols and kana", arguments.fonts, TEST_FONTS[:2], SYMBOLS, rng)


if __name__ == "__main__":
    main()
