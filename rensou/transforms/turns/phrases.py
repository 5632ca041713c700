"""Parses each screen's tokens into phrases. A phrase is one speaker's text on one screen."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from rensou.schemas.captions import WHITE, CaptionRow, Screen, TurnKind
from rensou.transforms.text import has_unspaced_script
from rensou.transforms.turns import vocabulary
from rensou.transforms.turns.conventions import CaptionConventions
from rensou.transforms.turns.labels import BracketLabel, build_speaker_label, is_person_name
from rensou.transforms.turns.lexer.cursor import CaptionToken
from rensou.transforms.turns.lexer.revision import revise_tokens
from rensou.transforms.turns.sentences import (
    get_separator,
    has_terminator,
    has_words,
    is_sentence_boundary,
    is_unpunctuated_boundary,
)
from rensou.transforms.turns.vocabulary import join_patterns

_MAX_LABEL_GAP = 1.0  # seconds between a screen that has only a speaker label and the labelled text
_MAX_NOTICE_PHRASES = 4
_NOTICE_KEYWORD = re.compile(join_patterns(vocabulary.NOTICE_KEYWORD_PATTERNS))

# Fractions of the frame size. A broadcast character is 0.042 wide; a row is 0.11 high, or 0.17 with ruby.
# A speaker's second row is indented by up to half a character, or by one character below a label or bracket.
_MAX_ROW_PITCH = 0.18
_ALIGNMENT_TOLERANCE = 0.005
_MAX_INDENT = 0.03
_MAX_HANGING_INDENT = 0.05


@dataclass(slots=True)
class Phrase:
    screen_index: int
    text: str
    colour: str
    kind: TurnKind | None  # None if this screen does not specify it; a continuation then inherits the previous kind
    speaker_name: str | None
    has_change_marker: bool  # preceded by a dash or chevron that marks a speaker change
    has_live_mark: bool  # preceded by a mark such as ≫, whose speaker lasts until the next one
    opens_bracket: bool
    follows_music: bool
    follows_sound: bool
    source: str  # the mark or device label of telephone or off-screen speech, or ""
    first_row: int
    last_row: int
    has_arrow: bool = False  # ends with a continuation arrow
    ends_in_brackets: bool = False  # a bracket is still open at the end of the phrase
    closes_bracket: bool = False
    is_continuation: bool = False  # continues the previous phrase
    start: float = 0.0
    end: float = 0.0


def parse_phrases(
    screens: Sequence[Screen],
    screen_tokens: Sequence[list[CaptionToken]],
    conventions: CaptionConventions,
    dropped: Counter[str],
) -> list[Phrase]:
    """Parse `screen_tokens` (one list per screen, modified in place). Non-speech tokens are counted in `dropped`."""
    parser = _PhraseParser(conventions, dropped, revise_tokens(screens, screen_tokens, conventions))
    for screen_index, (screen, tokens) in enumerate(zip(screens, screen_tokens, strict=True)):
        parser.parse_screen(screen_index, screen, tokens)
    return _remove_notices(parser.phrases, dropped)


def _remove_notices(phrases: list[Phrase], dropped: Counter[str]) -> list[Phrase]:
    """Remove captioners' notices and credits. A notice starts a phrase, and may span several."""
    keyword_indices = [index for index, phrase in enumerate(phrases) if _NOTICE_KEYWORD.search(phrase.text)]
    if not keyword_indices:
        return phrases
    notice_pattern, suffix_pattern = map(join_patterns, (vocabulary.NOTICE_PATTERNS, vocabulary.NOTICE_SUFFIX_PATTERNS))
    notice = re.compile(rf"[※*]? ?{notice_pattern}。? ?(?:{suffix_pattern}。?)?")
    for index in keyword_indices:
        window = phrases[index : index + _MAX_NOTICE_PHRASES]
        texts = accumulate(phrase.text for phrase in window)
        match = next(filter(None, map(notice.match, texts)), None)
        if match and window[0].text and not window[0].speaker_name:
            dropped["notice"] += 1
            length = match.end()
            for phrase in window:
                phrase.text, length = phrase.text[length:], max(length - len(phrase.text), 0)
    return [phrase for phrase in phrases if phrase.text.strip()]


def _is_same_block(upper: CaptionRow, lower: CaptionRow, allow_hanging_indent: bool) -> bool | None:
    """Return whether the rows are laid out as one speaker's text block, or None if they have no positions."""
    if upper.left is None or lower.left is None or upper.bottom is None or lower.bottom is None:
        return None
    if not _ALIGNMENT_TOLERANCE < lower.bottom - upper.bottom <= _MAX_ROW_PITCH:
        return False
    indent = lower.left - upper.left
    if (
        upper.right is not None
        and lower.right is not None
        and abs(indent + lower.right - upper.right) <= _ALIGNMENT_TOLERANCE
    ):
        return True  # centred on the same axis
    return -_ALIGNMENT_TOLERANCE <= indent <= (_MAX_HANGING_INDENT if allow_hanging_indent else _MAX_INDENT)


class _PhraseParser:
    def __init__(self, conventions: CaptionConventions, dropped: Counter[str], speaker_names: set[str]) -> None:
        self.conventions, self.dropped, self.speaker_names = conventions, dropped, speaker_names
        self.phrases: list[Phrase] = []
        self.open_brackets: list[CaptionToken] = []
        self.current_phrase: Phrase | None = None
        self.row_index = 0  # row of the current phrase's last text token
        self.source_symbol = ""  # the current phrase's telephone or off-screen symbol
        # State from the preceding tokens that applies to the next text token.
        self.pending_label: BracketLabel | None = None
        self.previous_screen_end = 0.0
        self._reset_flags()

    def _reset_flags(self) -> None:
        self.has_change_marker = self.has_live_mark = self.opens_bracket = False
        self.follows_music = self.follows_sound = False

    def parse_screen(self, screen_index: int, screen: Screen, tokens: list[CaptionToken]) -> None:
        if screen.start - self.previous_screen_end > _MAX_LABEL_GAP:
            self._drop_pending_label()
        self.current_phrase, self.source_symbol, self.previous_screen_end = None, "", screen.end
        for token in tokens:
            if token.type == "text":
                self._append_text(screen_index, screen, token)
            elif token.type != "newline":
                self._handle_marker(token)
        self.open_brackets = [bracket for bracket in self.open_brackets if bracket.is_matched]
        label = self.pending_label
        if label is None or self.has_live_mark:
            return
        # A label names the next screen's speaker only if it has its screen to itself.
        has_text = bool(self.phrases) and self.phrases[-1].screen_index == screen_index
        if has_text or not (label.name in self.speaker_names or is_person_name(label.name or "")):
            self._drop_pending_label()

    def _handle_marker(self, token: CaptionToken) -> None:
        if token.label is not None:
            self._handle_label(token.label)
        elif token.type in ("music", "lyrics"):
            self._handle_music(token.type)
        elif token.type == "open":
            self._open_bracket(token)
        elif token.type == "close":
            self._close_bracket(token)
        elif token.type in ("speaker_change", "live_mark"):
            self.has_change_marker, self.has_live_mark = True, token.type == "live_mark"
        elif token.type == "source":
            self._set_source(token.text)
        elif token.type == "arrow" and self.phrases:
            self.phrases[-1].has_arrow = True

    def _handle_label(self, label: BracketLabel) -> None:
        if label.role == "speaker":
            self._drop_pending_label()
            self.pending_label, phrase = label, self.current_phrase
            if phrase is not None and phrase.speaker_name == label.name and has_terminator(phrase.text):
                self.has_change_marker = True  # a screen repeats a label such as (生徒) for another speaker
        elif label.role == "music":
            self._handle_music("music")
        elif label.role == "device":
            self.dropped["note"] += 1
            self.current_phrase, self.source_symbol = None, label.name or ""
        else:
            self.dropped[label.role] += 1
            self.follows_sound = True

    def _drop_pending_label(self) -> None:
        """Count a speaker label that is not followed by text as a sound effect."""
        if self.pending_label is not None:
            self.dropped["sound"] += 1
            self.pending_label = None

    def _handle_music(self, drop_reason: str) -> None:
        self.dropped[drop_reason] += 1
        self.follows_music, self.current_phrase = True, None
        if drop_reason == "lyrics":
            self.pending_label, self.has_change_marker, self.has_live_mark = None, False, False

    def _set_source(self, symbol: str) -> None:
        if symbol != self.source_symbol or (
            self.current_phrase is not None and has_terminator(self.current_phrase.text)
        ):
            self.current_phrase, self.source_symbol = None, symbol

    def _open_bracket(self, token: CaptionToken) -> None:
        if token.text == "≪≫" and not token.is_matched:
            self._set_source("≪")
            return
        self.open_brackets = [*(bracket for bracket in self.open_brackets if bracket.text != token.text), token]
        self.opens_bracket, self.current_phrase = True, None

    def _close_bracket(self, token: CaptionToken) -> None:
        if token.text == "≪≫" and not token.is_matched:
            self.has_change_marker = True
            return
        self.open_brackets = [bracket for bracket in self.open_brackets if bracket.text != token.text]
        if self.phrases and not self.opens_bracket:
            self.phrases[-1].ends_in_brackets, self.phrases[-1].closes_bracket = False, True
        self.opens_bracket, self.current_phrase = False, None

    def _append_text(self, screen_index: int, screen: Screen, token: CaptionToken) -> None:
        voice = screen.rows[token.row_index].voice
        voice_label = build_speaker_label(voice) if voice and voice not in vocabulary.PLACEHOLDER_VOICES else None
        label = self.pending_label or voice_label
        phrase = self.current_phrase
        if phrase is not None and self._is_continuation(phrase, screen, token, label):
            if token.row_index != self.row_index:
                phrase.text = phrase.text.rstrip()
                phrase.text += get_separator(phrase.text[-40:], token.text.lstrip()) + token.text.lstrip()
            else:
                phrase.text += token.text
            phrase.has_arrow = phrase.has_arrow and not has_words(token.text)  # a closing quote may follow the arrow
            phrase.last_row = token.row_index
        elif token.text.strip():
            brackets = self.open_brackets
            self.current_phrase = Phrase(
                screen_index=screen_index,
                text=token.text.lstrip(),
                colour=token.colour,
                kind=vocabulary.BRACKETS[brackets[-1].text][2] if brackets else label.kind if label else None,
                speaker_name=label.name if label else None,
                has_change_marker=self.has_change_marker,
                has_live_mark=self.has_live_mark,
                opens_bracket=self.opens_bracket,
                follows_music=self.follows_music,
                follows_sound=self.follows_sound,
                source=self.source_symbol,
                first_row=token.row_index,
                last_row=token.row_index,
                ends_in_brackets=any(bracket.is_matched for bracket in brackets),
            )
            self.phrases.append(self.current_phrase)
        self.row_index, self.pending_label = token.row_index, None
        self._reset_flags()

    def _is_continuation(self, phrase: Phrase, screen: Screen, token: CaptionToken, label: BracketLabel | None) -> bool:
        upper, lower = screen.rows[self.row_index], screen.rows[token.row_index]
        if self.has_change_marker or upper.voice != lower.voice:
            return False
        pending = self.pending_label
        if pending is not None and (pending.name != phrase.speaker_name or pending.kind not in (None, phrase.kind)):
            return False
        if token.colour != phrase.colour and has_words(token.text) and not lower.voice:
            return token.row_index == self.row_index and _is_emphasis(phrase.text, token.text)
        if token.row_index == self.row_index or label or phrase.colour != WHITE or phrase.has_arrow:
            return True
        if phrase.text.count("「") > phrase.text.count("」") and "「" not in token.text:
            return True
        if token.text.lstrip().startswith(("。", "、", "」")):  # a converter gave the punctuation a row of its own
            return True
        conventions = self.conventions
        is_unpunctuated = conventions.has_shared_screens and not conventions.has_japanese_full_stops
        if not (is_unpunctuated_boundary if is_unpunctuated else is_sentence_boundary)(phrase.text, token.text):
            return True
        is_same_block = _is_same_block(upper, lower, allow_hanging_indent=not upper.text.lstrip()[:1].isalnum())
        if is_same_block is None:
            # A subtitle cue has one speaker unless it has dashes, but a broadcast screen often has several.
            return bool(self.open_brackets) or not conventions.has_shared_screens
        return is_same_block or phrase.kind == "narration"


def _is_emphasis(preceding_text: str, text: str) -> bool:
    """Return True if `text` is mid-sentence in a space-delimited language, where a colour change marks emphasis."""
    return (
        not has_unspaced_script(preceding_text[-40:] + text)
        and preceding_text.rstrip()[-1:].isalnum()
        and text.lstrip()[:1].islower()
    )
