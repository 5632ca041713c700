"""Tokens, and the cursor that emits them while it consumes the text of one screen."""

import re
from dataclasses import dataclass
from typing import Literal

from rensou.schemas.captions import UNKNOWN_GLYPH, WHITE
from rensou.transforms.turns.labels import BracketLabel
from rensou.transforms.turns.sentences import has_terminator

TokenType = Literal[
    "text", "newline", "label", "open", "close", "speaker_change", "live_mark", "source", "music", "lyrics", "arrow"
]


@dataclass(slots=True)
class CaptionToken:
    type: TokenType
    text: str = ""
    colour: str = WHITE
    label: BracketLabel | None = None
    row_index: int = 0
    is_matched: bool = False  # for a bracket: its opening or closing counterpart was found


class ScreenTextCursor:
    """The lexer's base class. It tracks the position in `text`, and has no rules for particular marks."""

    def __init__(self, text: str, colours: list[str], is_japanese: bool) -> None:
        self.text, self.colours, self.is_japanese = text, colours, is_japanese
        self.tokens: list[CaptionToken] = []
        self.row_index = 0
        self.offset = 0  # the text before this offset has been consumed
        self.at_utterance_start = True  # no text token since the row start or a marker that starts an utterance

    def _consume_marker(
        self,
        match: re.Match[str],
        token_type: TokenType | None,
        text: str | None = None,
        label: BracketLabel | None = None,
    ) -> bool:
        """Emit the text before `match`, then `match` as a token, or discard it if `token_type` is None. Return True."""
        self._consume_text(match.start())
        if token_type is not None:
            text = match[0] if text is None else text
            self.tokens.append(CaptionToken(token_type, text, self.colours[match.start()], label, self.row_index))
            self.at_utterance_start = self.at_utterance_start or label is None or label.role in ("speaker", "device")
        self.offset = match.end()
        return True

    def _consume_text(self, end: int) -> None:
        """Emit the text up to offset `end`, as one token per colour."""
        start, colour = self.offset, None
        has_one_colour = self.colours[start:end].count(self.colours[start]) == end - start
        for index in () if has_one_colour else range(start, end):
            if self.text[index].isalnum() and self.colours[index] != colour:
                if colour is not None:
                    boundary = self._find_colour_start(start, index)
                    self.tokens.append(
                        CaptionToken("text", self.text[start:boundary], colour, row_index=self.row_index)
                    )
                    start = boundary
                colour = self.colours[index]
        if start < end and (not self.at_utterance_start or self.text[start:end].strip()):
            first_non_space = end - len(self.text[start:end].lstrip())
            colour = colour or self.colours[first_non_space]
            self.tokens.append(CaptionToken("text", self.text[start:end], colour, row_index=self.row_index))
            self.at_utterance_start = False
        self.offset = end

    def _find_colour_start(self, start: int, index: int) -> int:
        """Move `index` back, at most to `start`, to include opening punctuation of the same colour."""
        while index > start and self.colours[index - 1] == self.colours[index] and self.text[index - 1] not in "。、":
            index -= 1
        return index

    def _get_preceding_text(self, match: re.Match[str]) -> str:
        return self.text[max(self.offset, match.start() - 80) : match.start()]

    def _get_row_remainder(self, match: re.Match[str]) -> str:
        return self.text[match.end() : match.end() + 80].partition("\n")[0].strip()

    def _is_leading(self, match: re.Match[str]) -> bool:
        """Return True if no text precedes `match` in the current utterance."""
        return self.at_utterance_start and not self._get_preceding_text(match).strip(" " + UNKNOWN_GLYPH)

    def _is_between_sentences(self, match: re.Match[str]) -> bool:
        return self._is_leading(match) or has_terminator(self._get_preceding_text(match))

    def _is_standalone(self, match: re.Match[str]) -> bool:
        """Return True if `match` is between sentences or, in Japanese, follows a space or a colour change."""
        if self._is_between_sentences(match):
            return True
        index = match.start()
        return self.is_japanese and (self.text[index - 1] == " " or self.colours[index - 1] != self.colours[index])
