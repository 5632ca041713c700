"""Decodes DVB strings, whose first byte selects the character table (ETSI EN 300 468, annex A)."""

import re
import unicodedata

_ENCODINGS = {
    **{selector: f"iso8859-{selector + 4}" for selector in range(0x01, 0x0C) if selector != 0x08},
    0x11: "utf-16-be",
    0x12: "euc-kr",
    0x13: "gb2312",
    0x14: "utf-16-be",
    0x15: "utf-8",
}
_ISO_8859_PARTS = set(range(1, 16)) - {12}

# The default table is ISO 6937, for which Python has no codec. In its upper half, 0xC0-0xCF are diacritics.
_ISO_6937_UPPER_HALF = (
    "\u00a0¡¢£€¥#§¤‘“«←↑→↓°±²³×µ¶·÷’”»¼½¾¿"
    " \u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u0308\u030a\u0327\u0332\u030b\u0328\u030c"
    "―¹®©™♪¬¦    ⅛⅜⅝⅞ΩÆĐªĦ ĲĿŁØŒºÞŦŊŉĸæđðħıĳŀłøœßþŧŋ\u00ad"
)
_ISO_6937 = dict(enumerate(_ISO_6937_UPPER_HALF, 0xA0))
_PREFIX_DIACRITIC_PATTERN = re.compile("([\u0300-\u0332])(.)")
# Control codes mark emphasis and line breaks. Two-byte tables encode them in the private use area.
_CONTROL_REPLACEMENTS = {
    **dict.fromkeys([*range(0x20), *range(0x80, 0xA0), *range(0xE080, 0xE0A0)], ""),
    **dict.fromkeys([0x8A, 0xE08A], " "),
}


def decode_dvb_string(data: bytes) -> str:
    if len(data) >= 3 and data[0] == 0x10 and data[2] in _ISO_8859_PARTS:
        text = data[3:].decode(f"iso8859-{data[2]}", "replace")
    elif data and data[0] in _ENCODINGS:
        text = data[1:].decode(_ENCODINGS[data[0]], "replace")
    elif data[:1] == b"\x1f":  # broadcaster-specific compression, which is unsupported
        text = ""
    else:
        text = _PREFIX_DIACRITIC_PATTERN.sub(r"\2\1", data.decode("latin-1").translate(_ISO_6937))
    return unicodedata.normalize("NFC", text.translate(_CONTROL_REPLACEMENTS))
