"""Normalises RGB and CSS colours to one canonical string per colour."""

import re

from rensou.schemas.captions import WHITE

NAMED_COLOURS = {
    "#ff0000": "red",
    "#00ff00": "green",
    "#ffff00": "yellow",
    "#0000ff": "blue",
    "#ff00ff": "magenta",
    "#00ffff": "cyan",
}
_SYNONYMS = {"lime": "green", "aqua": "cyan", "fuchsia": "magenta"}
_NEUTRAL_NAMES = frozenset(
    {"white", "black", "silver", "gray", "grey", "lightgray", "lightgrey", "inherit", "transparent"}
)
_MAX_GREY_SPREAD = 24

_HEX_COLOUR = re.compile(r"#?([0-9a-f]{6})(?:[0-9a-f]{2})?|#([0-9a-f]{3})[0-9a-f]?")
_RGB_FUNCTION = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})")


def normalise_rgb_colour(red: int, green: int, blue: int) -> str:
    """Return a colour name or "#rrggbb". Greys map to white: YouTube uses them for confidence, not for speakers."""
    if max(red, green, blue) - min(red, green, blue) <= _MAX_GREY_SPREAD:
        return WHITE
    hex_code = f"#{red:02x}{green:02x}{blue:02x}"
    return NAMED_COLOURS.get(hex_code, hex_code)


def normalise_css_colour(value: str) -> str:
    value = value.strip().lower()
    if match := _HEX_COLOUR.fullmatch(value):
        return normalise_rgb_colour(*bytes.fromhex(match[1] or "".join(digit * 2 for digit in match[2])))
    if match := _RGB_FUNCTION.match(value):
        return normalise_rgb_colour(*(min(int(channel), 255) for channel in match.groups()))
    return _SYNONYMS.get(value, value) if value.isascii() and value.isalpha() and value not in _NEUTRAL_NAMES else WHITE
