"""Text normalisation and tokenisation, shared by dataset building, training and inference."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

KANA = "ぁ-ゖゝゞァ-ヺーヽヾㇰ-ㇿ"
KANJI = "々〆〇〓㐀-䶿一-鿿豈-﫿\U00020000-\U0003ffff"
# Scripts that are written without spaces between words, including their punctuation.
_UNSPACED_RANGES = "\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uff9f\U00020000-\U0003ffff"

_MAX_MECAB_INPUT_LENGTH = 4096  # characters per call: MeCab fails on very long input
_MIN_KANA_RATIO = 0.1  # kana / all letters; about 0.6 in Japanese, far lower in Chinese with a borrowed の

INVISIBLE_PATTERN = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]"
)
# Windows and JIS decode the same bytes to different code points, which NFKC does not unify. NFKC would also
# insert a space before a standalone voicing mark.
_CANONICAL_FORMS = str.maketrans({"～": "〜", "−": "-", "∥": "‖", "゛": "\u3099", "゜": "\u309a"})
_JAPANESE_PATTERN = re.compile(f"[{KANA}{KANJI}]")
_KANA_PATTERN = re.compile(f"[{KANA}ｦ-ﾟ]")
_UNSPACED_PATTERN = re.compile(f"[{_UNSPACED_RANGES}]")
# Matches character classes: "x" is a letter and "9" a digit. Python's \w excludes the combining marks of Hindi or Thai.
_SPACED_TOKEN_PATTERN = re.compile(r"[x9]+(?:(?:['’-]|(?<=9)[.,:](?=9))[x9]+)*|\.{2,}|.")
_LATIN_WORD_PATTERN = re.compile(r"([A-Za-zÀ-ÖØ-öø-ɏ]+(?:['’][A-Za-zÀ-ÖØ-öø-ɏ]+)*)")
_CLOSING_PUNCTUATION = frozenset(".,!?;:%)]}…”’»")
_OPENING_PUNCTUATION = frozenset("([{¿¡“‘«$£#")

_thread_local = threading.local()


def normalise_text(text: str) -> str:
    """Apply NFKC to everything except …, remove invisible characters and collapse whitespace."""
    segments = INVISIBLE_PATTERN.sub("", text).translate(_CANONICAL_FORMS).split("…")
    return " ".join("…".join(unicodedata.normalize("NFKC", segment) for segment in segments).split())


def normalise_for_matching(text: str) -> str:
    """Apply NFKC and case folding, and keep only letters, combining marks and digits."""
    folded_text = unicodedata.normalize("NFKC", text).casefold()
    return "".join(character for character in folded_text if unicodedata.category(character)[0] in "LMN")


def tokenise_text(text: str) -> tuple[str, ...]:
    """Split Japanese into UniDic short-unit words, and space-delimited languages into words and punctuation."""
    chunks = INVISIBLE_PATTERN.sub("", text).split()
    return tuple(
        token
        for chunk in chunks
        for token in (_tokenise_japanese if _JAPANESE_PATTERN.search(chunk) else _tokenise_spaced_script)(chunk)
    )


def join_tokens(tokens: Iterable[str]) -> str:
    """Detokenise `tokens`, following the spacing rules of their script."""
    tokens = [token for token in tokens if token]
    is_japanese = any(_JAPANESE_PATTERN.search(token) for token in tokens)
    parts: list[str] = []
    previous_token, after_opening, in_quotes = "", True, False
    for token in tokens:
        is_closing = token[0] in _CLOSING_PUNCTUATION or (token == '"' and in_quotes)
        if _is_spaced_word_boundary(previous_token, token) if is_japanese else not (after_opening or is_closing):
            parts.append(" ")
        in_quotes ^= token == '"'
        previous_token, after_opening = token, token in _OPENING_PUNCTUATION or (token == '"' and in_quotes)
        parts.append(token)
    return "".join(parts)


def detect_language(text: str) -> str | None:
    """Return "ja" if `text` has enough kana, else None. No other script identifies its language as reliably."""
    kana_count = len(_KANA_PATTERN.findall(text))
    return "ja" if kana_count and kana_count >= _MIN_KANA_RATIO * sum(map(str.isalpha, text)) else None


def has_unspaced_script(text: str) -> bool:
    """Return True if `text` contains a script that is written without spaces between words."""
    return _UNSPACED_PATTERN.search(text) is not None


def _is_spaced_word_boundary(left_token: str, right_token: str) -> bool:
    boundary = left_token[-1:] + right_token[0]
    return bool(left_token) and boundary.isalpha() and not has_unspaced_script(boundary)


def _tokenise_spaced_script(chunk: str) -> list[str]:
    character_classes = "".join(
        "9" if character.isdigit() else "x" if unicodedata.category(character)[0] in "LM" else character
        for character in chunk
    )
    return [chunk[match.start() : match.end()] for match in _SPACED_TOKEN_PATTERN.finditer(character_classes)]


def _tokenise_japanese(chunk: str) -> list[str]:
    tokens: list[str] = []
    pending_text = ""
    for index, segment in enumerate(_LATIN_WORD_PATTERN.split(chunk)):
        # MeCab would split "don't" and "café", but needs plain ASCII such as the T of Tシャツ.
        if index % 2 and not (segment.isascii() and segment.isalpha()):
            tokens += [*_run_mecab(pending_text), segment]
            pending_text = ""
        else:
            pending_text += segment
    return tokens + _run_mecab(pending_text)


def _run_mecab(text: str) -> list[str]:
    tagger = _get_tagger()
    return [
        node.surface
        for start in range(0, len(text), _MAX_MECAB_INPUT_LENGTH)
        for node in tagger(text[start : start + _MAX_MECAB_INPUT_LENGTH])
    ]


def _get_tagger() -> Any:
    """Return this thread's tagger. A tagger's results point into its own buffer, so it is not thread-safe."""
    if not hasattr(_thread_local, "tagger"):
        import fugashi
        import unidic_lite

        # The path is explicit because fugashi prefers the full UniDic if installed, which segments differently.
        dictionary_directory = Path(unidic_lite.DICDIR)
        _thread_local.tagger = fugashi.GenericTagger(
            f'-r "{dictionary_directory / "mecabrc"}" -d "{dictionary_directory}"'
        )
    return _thread_local.tagger
