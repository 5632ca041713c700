"""Normalises the language codes and names in stream metadata, file names and user input."""

import re
from functools import lru_cache

# ISO 639 special codes: undetermined, multiple languages, uncoded, and no linguistic content.
_SPECIAL_CODES = frozenset({"und", "mul", "mis", "zxx"})
# Common identifiers that ISO 639 omits, deprecates, or assigns to one member of the intended macrolanguage.
_ALIASES = {
    "jp": "ja",
    "jap": "ja",
    "日本語": "ja",
    "英語": "en",
    "chs": "zh",
    "cht": "zh",
    "cmn": "zh",
    "greek": "el",
    "farsi": "fa",
    "malay": "ms",
    "swahili": "sw",
    "nepali": "ne",
    "pob": "pt",
    "iw": "he",
    "in": "id",
    "ji": "yi",
    "scc": "sr",
    "scr": "hr",
}
# An allowlist, because almost any three letters ("sdh", "old") are a valid ISO 639-3 code.
_WIDELY_USED_639_3 = frozenset({"yue", "nan", "hak", "wuu", "ryu"})


@lru_cache(maxsize=4096)
def normalise_language(code: str | None) -> str | None:
    """Convert `code` (such as "jpn", "ja-JP" or "Japanese") to an ISO 639-1 code.

    Return a three-letter code if the language has no ISO 639-1 code, and None if `code` is not a language.
    """
    primary_subtag = re.split(r"[-_(\[]", (code or "").lower(), maxsplit=1)[0].strip()
    if not primary_subtag or primary_subtag in _SPECIAL_CODES:
        return None
    if primary_subtag in _WIDELY_USED_639_3:
        return primary_subtag
    return _ALIASES.get(primary_subtag) or _look_up_iso639(primary_subtag)


def _look_up_iso639(identifier: str) -> str | None:
    from iso639 import Lang  # deferred: the import takes 70 ms
    from iso639.exceptions import DeprecatedLanguageValue, InvalidLanguageValue

    try:
        language = Lang(identifier if len(identifier) <= 3 else identifier.title())
    except (DeprecatedLanguageValue, InvalidLanguageValue):
        return None
    code = language.pt1 or language.pt2t
    return code if code and code not in _SPECIAL_CODES else None
