"""Separates the languages of bilingual subtitles, which show each line together with its translation.

The original is Japanese if one language has kana. Otherwise it is the one in Latin script, beside Chinese or Korean.
A translation has its own ASS styles, or its own rows at the top or bottom of each cue.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product, takewhile
from typing import NamedTuple

from rensou.schemas.captions import CaptionTrack, Screen
from rensou.transforms.text import KANA, KANJI

OTHER_LANGUAGE = "other_language"  # the drop reason

_MIN_TRANSLATED_RATIO = 0.6  # of the original's cues
_MIN_FOREIGN_RATIO = 0.25  # of the translation's rows; the others could also be the original's language
_MIN_STYLE_RATIO = 0.3  # of a style's events; a style with fewer in the original's script belongs to the translation
_SAMPLE_SIZE = 200  # screens, from the middle of the file, that decide whether it has translated rows

_KANA = re.compile(f"(?![ーｰ])[{KANA}ｦ-ﾝ]")
_IDEOGRAPH_OR_HANGUL = re.compile(f"[{KANJI}가-힣]")
_LATIN_LETTER = re.compile("[A-Za-z]")
_LATIN_PHRASE = re.compile(r"[A-Za-z]\W{0,2} [A-Za-z']+\W{0,2} [A-Za-z]")
_LABEL = re.compile(r"[(（\[［][^)）\]］]{0,40}[)）\]］]|^[^:：]{0,20}[:：]$")  # a speaker's name or a sound
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True, slots=True)
class _LanguagePair:
    original_language: str | None
    is_original: Callable[[str], bool]  # the text can be the original
    is_foreign: Callable[[str], bool]  # the text cannot be the original
    selects_translation: Callable[[str], bool]  # for a requested language


def _is_not_japanese(text: str) -> bool:
    """Return True for Latin phrases, and for letters outside Shift_JIS, which has few of the commonest in Chinese."""
    letters = "".join(_LETTER.findall(text))
    return bool(_LATIN_PHRASE.search(text)) or letters.encode("cp932", "ignore").decode("cp932") != letters


_LANGUAGE_PAIRS = (
    _LanguagePair("ja", lambda text: bool(_KANA.search(text)), _is_not_japanese, lambda language: language != "ja"),
    _LanguagePair(
        None,
        lambda text: bool(_LATIN_LETTER.search(text)) and not _IDEOGRAPH_OR_HANGUL.search(text),
        lambda text: bool(_IDEOGRAPH_OR_HANGUL.search(text)) and not _KANA.search(text),
        lambda language: language in ("zh", "yue", "ko"),
    ),
)


class StyleSelection(NamedTuple):
    styles: set[str]
    language: str | None = None


def select_language_styles(screens: Sequence[Screen], styles: Sequence[str], language: str | None) -> StyleSelection:
    """Return the `styles` (one per screen) that are in `language` or in the original; all of them if monolingual."""
    all_styles = set(styles)
    for pair in _LANGUAGE_PAIRS if len(all_styles) > 1 else ():
        styled_screens = list(zip(screens, styles, strict=True))
        original_counts = Counter(style for screen, style in styled_screens if pair.is_original(screen.text))
        original_styles = {
            style for style, count in Counter(styles).items() if original_counts[style] >= _MIN_STYLE_RATIO * count
        }
        originals = [screen for screen, style in styled_screens if style in original_styles]
        translations = [screen for screen, style in styled_screens if style not in original_styles]
        texts = [screen.text for screen in translations if _has_speech(screen.text)]
        if _is_translation(texts, len(originals), pair) and _are_simultaneous(originals, translations):
            if language and pair.selects_translation(language):
                return StyleSelection(all_styles - original_styles)
            return StyleSelection(original_styles, pair.original_language)
    return StyleSelection(all_styles)


def select_language_rows(track: CaptionTrack, language: str | None) -> CaptionTrack:
    """Keep the rows of `track` that are in `language`, or in the original. Cues with equal times count as one."""
    sample = _merge_simultaneous(track.screens[max(len(track.screens) - _SAMPLE_SIZE, 0) // 2 :][:_SAMPLE_SIZE])
    for pair, step in product(_LANGUAGE_PAIRS, (-1, 1)):
        if not _has_translation_rows(sample, pair, step):
            continue
        keeps_translation = bool(language and pair.selects_translation(language))
        screens, dropped = [], track.dropped.copy()
        for screen in _merge_simultaneous(track.screens):
            rows, count = screen.rows[::step], _count_translation_rows(screen, pair, step)
            kept_rows = rows[:count] if keeps_translation else rows[count:]
            dropped[OTHER_LANGUAGE] += len(kept_rows) < len(rows)
            if kept_rows:
                screens.append(replace(screen, rows=kept_rows[::step]))
        kept_language = None if keeps_translation else pair.original_language
        return replace(track, screens=screens, language=kept_language, dropped=dropped)
    return track


def _has_translation_rows(screens: Sequence[Screen], pair: _LanguagePair, step: int) -> bool:
    texts = [
        screen.rows[::step][0].text
        for screen in screens
        if len(screen.rows) > 1
        and _count_translation_rows(screen, pair, step)
        and any(pair.is_original(row.text) for row in screen.rows)
    ]
    return _is_translation(texts, len(screens), pair)


def _has_speech(text: str) -> bool:
    return bool(_LETTER.search(_LABEL.sub("", text)))


def _is_translation(texts: Sequence[str], original_count: int, pair: _LanguagePair) -> bool:
    return len(texts) >= _MIN_TRANSLATED_RATIO * original_count > 0 and sum(
        map(pair.is_foreign, texts)
    ) >= _MIN_FOREIGN_RATIO * len(texts)


def _are_simultaneous(originals: Sequence[Screen], translations: Sequence[Screen]) -> bool:
    start_seconds = {round(screen.start) + offset for screen in translations for offset in (-1, 0, 1)}
    return sum(round(screen.start) in start_seconds for screen in originals) >= _MIN_TRANSLATED_RATIO * len(originals)


def _merge_simultaneous(screens: Sequence[Screen]) -> list[Screen]:
    groups = groupby(screens, lambda screen: (screen.start, screen.end))
    return [Screen(*times, tuple(row for screen in group for row in screen.rows)) for times, group in groups]


def _count_translation_rows(screen: Screen, pair: _LanguagePair, step: int) -> int:
    """Count the translation's rows from the top of `screen` (`step` 1) or from its bottom (`step` -1).

    A Japanese row without kana may look like Chinese, so more than half of the rows count only if they are foreign.
    """
    texts = [row.text for row in screen.rows[::step]]
    candidates = list(takewhile(lambda text: not pair.is_original(text) and _has_speech(text), texts))
    foreign_count = max((index + 1 for index, text in enumerate(candidates) if pair.is_foreign(text)), default=0)
    return max(min(len(candidates), len(texts) // 2), min(foreign_count, max(len(texts) - 1, 1)))
