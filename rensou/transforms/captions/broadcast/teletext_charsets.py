"""Teletext character sets (ETSI EN 300 706, section 15). Each is a string indexed by character code."""

import unicodedata

from rensou.schemas.captions import UNKNOWN_GLYPH

BASIC = " " * 0x20 + "".join(map(chr, range(0x20, 0x7F))) + "■"
SUPPLEMENTARY = " " * 0x20 + (
    " ¡¢£$¥#§¤‘“«←↑→↓°±²³×µ¶·÷’”»¼½¾¿ `´ˆ˜¯˘˙¨.˚¸_˝˛ˇ―¹®©™♪€‰α   ⅛⅜⅝⅞ΩÆĐªĦ ĲĿŁØŒºÞŦŊŉĸæđðħıĳŀłøœßþŧŋ■"
)
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u0323\u030a\u0327\u0332\u030b\u0328\u030c"


def _build_latin_set(national_subset: str) -> str:
    return BASIC.translate(str.maketrans("#$@[\\]^_`{|}~", national_subset))


def _build_non_latin_set(letters: str, ampersand: str = "&") -> str:
    return BASIC[:0x40].replace("&", ampersand) + letters[:0x3F] + "■"


def _build_cyrillic_set(capitals: str, ampersand: str = "&") -> str:
    return _build_non_latin_set(capitals + capitals.lower(), ampersand)


_ENGLISH, _GERMAN, _NORDIC = (
    _build_latin_set("£$@←½→↑#—¼‖¾÷"),
    _build_latin_set("#$§ÄÖÜ^_°äöüß"),
    _build_latin_set("#¤ÉÄÖÅÜ_éäöåü"),
)
_ITALIAN, _FRENCH, _IBERIAN = (
    _build_latin_set("£$é°ç→↑#ùàòèì"),
    _build_latin_set("éïàëêùî#èâôûç"),
    _build_latin_set("ç$¡áéíóú¿üñèà"),
)
_CZECH, _TURKISH = _build_latin_set("#ůčťžýířéáěúš"), _build_latin_set("₺ğİŞÖÇÜĞışöçü")
_GREEK = _build_non_latin_set(bytes(range(0xC0, 0xFF)).decode("iso8859_7", "replace").replace("\ufffd", "ʹ"))
# Arabic and Hebrew are transmitted as presentation forms in visual (left-to-right) order, and are not decoded.
_UNSUPPORTED = _build_non_latin_set(UNKNOWN_GLYPH * 0x3F)

# Indexed by the national option in the page header. _REGIONAL overrides them by (region, national option).
_WESTERN = (_ENGLISH, _GERMAN, _NORDIC, _ITALIAN, _FRENCH, _IBERIAN, _CZECH, _ENGLISH)
_REGIONAL = {
    (1, 0): _build_latin_set("#ńąŻŚŁćóężśłź"),
    (2, 6): _TURKISH,
    (3, 5): _build_latin_set("#ËČĆŽĐŠëčćžđš"),
    (3, 7): _build_latin_set("#¤ŢÂŞĂÎıţâşăî"),
    (4, 0): _build_cyrillic_set("ЧАБЦДЕФГХИЈКЛМНОПЌРСТУВЃЉЊЗЋЖЂШЏ"),
    (4, 2): _build_latin_set("#õŠÄÖŽÜÕšäöžü"),
    (4, 3): _build_latin_set("#$ŠėęŽčūšąųžį"),
    (4, 4): _build_cyrillic_set("ЮАБЦДЕФГХИЙКЛМНОПЯРСТУЖВЬЪЗШЭЩЧЫ", "ы"),
    (4, 5): _build_cyrillic_set("ЮАБЦДЕФГХИЙКЛМНОПЯРСТУЖВЬІЗШЄЩЧЇ", "ї"),
    (6, 6): _TURKISH,
    (6, 7): _GREEK.translate(str.maketrans("<>", "«»")),
    (8, 7): _UNSUPPORTED,
    (10, 5): _UNSUPPORTED,
    (10, 7): _UNSUPPORTED,
}
# Most broadcasters omit the region and rely on the receiver's factory default, so it is inferred from the language.
_REGION_BY_LANGUAGE = {
    "pl": 1,
    "tr": 2,
    **dict.fromkeys(("hr", "sl", "sr", "bs", "ro"), 3),
    **dict.fromkeys(("ru", "bg", "uk", "mk", "et", "lv", "lt"), 4),
    "el": 6,
    "ar": 8,
    "he": 10,
}


def get_character_set(national_option: int, region: int | None, language: str | None) -> str:
    if region is None:
        region = _REGION_BY_LANGUAGE.get(language or "", 0)
    return _REGIONAL.get((region, national_option), _WESTERN[national_option])


def compose_accented_character(code: int, accent: int) -> str:
    if accent == 0:
        return "@" if BASIC[code] == "*" else BASIC[code]
    return unicodedata.normalize("NFC", BASIC[code] + _ACCENTS[accent - 1])
