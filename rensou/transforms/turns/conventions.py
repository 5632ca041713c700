"""Detects a recording's captioning conventions, which determine what its marks and screen boundaries mean."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rensou.schemas.captions import UNKNOWN_GLYPH, Screen
from rensou.transforms.captions.rolling import compute_moving_average, detect_rolling_screens
from rensou.transforms.text import has_unspaced_script
from rensou.transforms.turns import vocabulary
from rensou.transforms.turns.labels import is_live_name, is_sentence
from rensou.transforms.turns.screens import flatten_screen, merge_cues
from rensou.transforms.turns.sentences import IDEOGRAPH, has_terminator

# Conventions are estimated over a sliding window, because a recording starts and ends inside other programmes.
_WINDOW_RADIUS = 60  # screens
_MIN_ARROW_RATIO = 0.02
_MIN_FULL_STOP_RATIO = 0.12
_MIN_GLYPH_ARROWS = 5
_MIN_GLYPH_ARROW_RATIO = 0.05
_MIN_BROADCAST_SCREENS = 20
_MIN_TOUCHING_RATIO = 0.5  # 0.58 to 0.94 in broadcast captions, and at most 0.2 in subtitles for streaming
_MAX_TOUCHING_GAP = 0.02  # seconds
_MAX_BRACKET_LENGTH = 200  # characters; a later closing bracket may be a live speaker mark

_MIN_LIVE_SCREENS = 3
_MIN_ROLLING_RATIO = 0.5
_MIN_LIVE_MARK_RATIO = 0.03
_MIN_FRAGMENT_RATIO = 0.1
_MIN_UNTERMINATED_RATIO = 0.6

_ARROW_SUFFIX = r"[\s>〉》≫)\]〕⦆｠”〟」』]{0,4}$"
_TRAILING_ARROW = re.compile(f"[{vocabulary.CONTINUATION_MARKS}]{_ARROW_SUFFIX}")
_JAPANESE_TRAILING_ARROW = re.compile(
    f"(?:[{vocabulary.CONTINUATION_MARKS}{vocabulary.JAPANESE_CONTINUATION_MARKS}]"
    f"|(?<=[^{vocabulary.SUBSTITUTE_MARK}]){vocabulary.SUBSTITUTE_MARK}){_ARROW_SUFFIX}"
)
_SPACED_TERMINATOR = re.compile(r"(?<!\.)[.!?।؟](?:[\s\"”’]|$)")
_NON_TERMINAL_CHARACTER = re.compile(f"[ぁ-ヺー、]|{IDEOGRAPH}")
_TRAILING_FRAGMENT = re.compile(r"。[^\n。]*[\w、]$|。\n[^。]*[\w、]$")
_OPENING_BY_LIVE_MARK = {
    mark: openings for openings, closings, _ in vocabulary.BRACKETS.values() for mark in vocabulary.LIVE_MARKS
    if mark in closings
}  # fmt: skip
_LIVE_MARK = re.compile(vocabulary.join_patterns(vocabulary.LIVE_MARKS))
_TRAILING_WORD = re.compile(rf"[\w・{UNKNOWN_GLYPH}]*\Z")
_UP_TO_LAST_HIRAGANA = re.compile(r".*[ぁ-ゖ]")
_LEADING_LABEL = re.compile(r"^\(([^()\n]{1,24})\)", re.MULTILINE)
_SQUARE_BRACKETS = re.compile(r"\[([^\[\]]{1,120})\]")
_SUBSTITUTED_NOTE = re.compile(f"^{vocabulary.SUBSTITUTE_MARK}+[〜～~]", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class CaptionConventions:
    implicit_continuation: list[bool]  # per screen: an unterminated sentence continues on the next, without a marker
    marks_live_speakers: list[bool]  # per screen: every change of speaker has a live mark such as ≫
    live_names: frozenset[str]  # the names that precede live marks
    leading_labels: frozenset[str]  # the contents of the round brackets that start rows
    is_japanese: bool
    has_japanese_full_stops: bool  # 。 is used in most broadcast captions, but not in film subtitles
    has_shared_screens: bool  # as in Japanese broadcasts, two speakers share a screen without a name or a dash
    splits_sentences: bool  # in a cased script: a screen may start mid-sentence even if it starts in upper case
    has_glyph_arrow: bool  # the continuation marker is an unmapped DRCS glyph
    has_substituted_notes: bool  # a converter wrote ・ for ♪
    has_square_narration: bool  # ［］ encloses narration rather than labels


def detect_conventions(screens: Sequence[Screen], texts: Sequence[str]) -> CaptionConventions:
    """Detect the conventions of `screens`. `texts` is their text, as returned by `flatten_screen`."""
    texts = [text.strip() for text in texts]
    full_text = "\n".join(texts)
    japanese_flags = [has_unspaced_script(text) for text in texts]
    is_japanese = 2 * sum(japanese_flags) > len(texts)
    arrow_flags = [
        bool((_JAPANESE_TRAILING_ARROW if flag else _TRAILING_ARROW).search(text[-6:]))
        for text, flag in zip(texts, japanese_flags, strict=True)
    ]
    has_glyph_arrow = _has_glyph_arrow(texts, sum(arrow_flags))
    if has_glyph_arrow:
        arrow_flags = [flag or text.endswith(UNKNOWN_GLYPH) for text, flag in zip(texts, arrow_flags, strict=True)]
    full_stop_flags = [
        "。" in text if flag else bool(_SPACED_TERMINATOR.search(text))
        for text, flag in zip(texts, japanese_flags, strict=True)
    ]
    lacks_arrows = [ratio < _MIN_ARROW_RATIO for ratio in compute_moving_average(arrow_flags, _WINDOW_RADIUS)]
    full_stop_ratios = compute_moving_average(full_stop_flags, _WINDOW_RADIUS)
    live_mark_flags, live_names = _find_live_marks(texts) if _LIVE_MARK.search(full_text) else ([], set())
    live_mark_ratios = compute_moving_average(live_mark_flags, _WINDOW_RADIUS) or [0.0] * len(texts)
    lower_case_flags = [current[:1].islower() for previous, current in pairwise(texts) if previous[-1:].isalpha()]
    has_full_stops = sum("。" in text for text in texts) >= _MIN_FULL_STOP_RATIO * len(texts)
    return CaptionConventions(
        implicit_continuation=[
            flag and ratio >= _MIN_FULL_STOP_RATIO for flag, ratio in zip(lacks_arrows, full_stop_ratios, strict=True)
        ],
        marks_live_speakers=[
            flag and ratio >= _MIN_LIVE_MARK_RATIO for flag, ratio in zip(lacks_arrows, live_mark_ratios, strict=True)
        ],
        live_names=frozenset(live_names if any(japanese_flags) else ()),
        leading_labels=frozenset(_LEADING_LABEL.findall(full_text)),
        is_japanese=is_japanese,
        has_japanese_full_stops=has_full_stops,
        has_shared_screens=has_full_stops or (is_japanese and _has_broadcast_timing(screens)),
        splits_sentences=2 * sum(lower_case_flags) > len(lower_case_flags),
        has_glyph_arrow=has_glyph_arrow,
        has_substituted_notes=_SUBSTITUTED_NOTE.search(full_text) is not None,
        has_square_narration=any(map(is_sentence, _SQUARE_BRACKETS.findall(full_text))),
    )


def is_live_captioned(screens: Sequence[Screen]) -> bool:
    """Return True if `screens` appear to be real-time captions, which usually lag the speech."""
    screens = merge_cues(screens)
    if len(screens) < _MIN_LIVE_SCREENS:
        return False
    texts = [flatten_screen(screen, {})[0].strip() for screen in screens]
    continuation_flags = detect_conventions(screens, texts).implicit_continuation
    continued_texts = [text for text, is_continued in zip(texts, continuation_flags, strict=True) if is_continued]
    # Offline captions also span screens, but do not start a sentence in the space left after the previous one.
    fragment_count = sum(bool(_TRAILING_FRAGMENT.search(text[-80:])) for text in continued_texts)
    unterminated_count = sum(bool(_NON_TERMINAL_CHARACTER.match(text[-1:])) for text in continued_texts)
    return (
        sum(detect_rolling_screens(screens)) >= _MIN_ROLLING_RATIO * len(texts)
        or sum(_find_live_marks(texts)[0]) >= _MIN_LIVE_MARK_RATIO * len(texts)
        or fragment_count >= _MIN_FRAGMENT_RATIO * len(texts)
        or unterminated_count >= _MIN_UNTERMINATED_RATIO * len(texts)
    )


def _find_live_marks(texts: Sequence[str]) -> tuple[list[bool], set[str]]:
    """Return whether each of `texts` has a live speaker mark, and the names that precede those marks."""
    flags = [False] * len(texts)
    names: set[str] = set()
    uncertain_names: Counter[str] = Counter()  # these follow an unterminated sentence, and may be its last word
    history = ""
    for index, text in enumerate(texts):
        for match in _LIVE_MARK.finditer(text):
            preceding_text = (history + text[: match.start()])[-_MAX_BRACKET_LENGTH:]
            since_last_mark = preceding_text.rpartition(match[0])[2]
            is_leading = not preceding_text or preceding_text.endswith("\n")
            is_closing = any(opening in since_last_mark for opening in _OPENING_BY_LIVE_MARK[match[0]])
            if (is_closing and not is_leading) or not text[match.end() :].partition("\n")[0].strip():
                continue
            flags[index] = True
            word = _TRAILING_WORD.findall(preceding_text[-40:])[0]
            if is_live_name(word):
                before_word = preceding_text.removesuffix(word)
                if not before_word.rstrip()[-1:].isalnum() and not before_word.rstrip().endswith("、"):
                    names.add(word)
                elif before_word.endswith("\n"):
                    uncertain_names[word] += 1
        history = f"{history}{text}\n"[-_MAX_BRACKET_LENGTH:]
    names |= {name for name, count in uncertain_names.items() if names or count > 1}
    # In それでは佐藤≫, the name is only the part that is also known alone.
    return flags, {name for name in names if (tail := _UP_TO_LAST_HIRAGANA.sub("", name)) == name or tail not in names}


def _has_broadcast_timing(screens: Sequence[Screen]) -> bool:
    touching_count = sum(abs(second.start - first.end) <= _MAX_TOUCHING_GAP for first, second in pairwise(screens))
    return len(screens) >= _MIN_BROADCAST_SCREENS and touching_count >= _MIN_TOUCHING_RATIO * len(screens)


def _has_glyph_arrow(texts: Sequence[str], arrow_count: int) -> bool:
    """Return True if an unknown glyph ends many `texts`, more than arrows do, and not only after complete sentences."""
    prefixes = [text[:-1] for text in texts if text.endswith(UNKNOWN_GLYPH) and len(text) > 1]
    if len(prefixes) < max(_MIN_GLYPH_ARROWS, _MIN_GLYPH_ARROW_RATIO * len(texts)):
        return False
    return len(prefixes) > arrow_count and not all(map(has_terminator, prefixes))
