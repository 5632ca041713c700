"""Splits screens into text tokens and marker tokens: labels, brackets, dashes, music notes and arrows."""

import re
from collections.abc import Iterator, Sequence

from rensou.schemas.captions import UNKNOWN_GLYPH
from rensou.transforms.text import has_unspaced_script
from rensou.transforms.turns import labels, vocabulary
from rensou.transforms.turns.conventions import CaptionConventions
from rensou.transforms.turns.labels import BracketLabel, build_speaker_label, classify_label
from rensou.transforms.turns.lexer.cursor import CaptionToken, ScreenTextCursor
from rensou.transforms.turns.sentences import (
    IDEOGRAPH,
    has_terminator,
    has_words,
    is_unpunctuated_boundary,
    starts_with_particle,
)
from rensou.transforms.turns.vocabulary import MUSIC_NOTES, SPEAKER_DASHES, SUBSTITUTE_MARK, join_patterns

_MAX_SOUND_WORDS = 2  # in a mid-sentence English label; a longer one is a parenthetical
_MAX_TITLE_LENGTH = 10  # in mid-sentence brackets; longer text is another utterance
_MAX_BRACKET_SCREENS = 20  # after this many screens, an open bracket is assumed to lack its closing bracket

_TYPE_BY_OPENING = {mark: pair for pair, (marks, _, _) in vocabulary.BRACKETS.items() for mark in marks}
_TYPE_BY_CLOSING = {mark: pair for pair, (_, marks, _) in vocabulary.BRACKETS.items() for mark in marks}
_OPENING_CHARACTERS = re.escape("".join(_TYPE_BY_OPENING))
_CLOSING_CHARACTERS = re.escape("".join(_TYPE_BY_CLOSING))
_ARROWS = vocabulary.CONTINUATION_MARKS + vocabulary.JAPANESE_CONTINUATION_MARKS
_SOURCE_CHARACTERS = re.escape("".join(vocabulary.SOURCE_MARKS + vocabulary.SOURCE_WORDS))
_AT_ROW_END = rf"(?=[ ”〟〞」』{_CLOSING_CHARACTERS}]{{0,4}}$)"
# The leading lookahead rejects ordinary characters without trying each alternative.
_MARKER = re.compile(
    rf"""(?=[\n\#〜～【{_SOURCE_CHARACTERS}{MUSIC_NOTES}{_ARROWS}{SUBSTITUTE_MARK}{_OPENING_CHARACTERS}"""
    rf"""{_CLOSING_CHARACTERS}{re.escape(SPEAKER_DASHES)}])
    (?:(?P<newline>\n)
    |(?P<source>{join_patterns(tuple(map(re.escape, vocabulary.SOURCE_MARKS)))}+)
    |(?P<source_word>{join_patterns(vocabulary.SOURCE_WORDS)}(?=[(「\nぁ-ゖ]))
    |(?P<music>[{MUSIC_NOTES}][{MUSIC_NOTES}〜～~ー ]*|^\#\ |\A[〜～](?=\n\Z)|^[〜～]\ *(?=[{_OPENING_CHARACTERS}])
        |{SUBSTITUTE_MARK}{{1,2}}(?<!{SUBSTITUTE_MARK}{{3}})[〜～~]+\ *)
    |(?P<arrow>[{_ARROWS}]{{1,8}}{_AT_ROW_END})
    |(?P<substitute>{SUBSTITUTE_MARK}+)
    |(?P<label>\([^()]{{1,120}}\)|\[[^\[\]]{{1,120}}\]|【[^【】]{{1,40}}】|〔[^〔〕]{{1,120}}〕)
    |(?P<open>\(\((?![^()]{{1,24}}\)[^)\n])|<<|[{_OPENING_CHARACTERS}])
    |(?P<close>\)\)|>{{2,3}}|[{_CLOSING_CHARACTERS}])
    |(?P<dash>^--(?=[^-\s])|[{SPEAKER_DASHES}](?![{SPEAKER_DASHES}\d])))""",
    re.VERBOSE | re.MULTILINE,
)
_NAME_PREFIX = re.compile(
    rf" *(?P<name>(?=[^\d\n]|\d人)[\w・/ﾞﾟ{UNKNOWN_GLYPH}]{{1,12}}|[^\W\d][\w.'’-]{{0,20}}(?: [\w.'’#-]{{1,20}}){{0,2}})"
    rf"(?: ?\([^()\n]{{1,30}}\))?(?<!{IDEOGRAPH}[はがをも]):(?!//)(?!(?<=\d:)\d)"
)
_NON_NOUN_ENDING = re.compile(r"[ぁ-ゖ〜～]")
_LABEL_COLON = re.compile(r" ?:")
_SPACED_READING = re.compile(r" [ぁ-ゖ]+")
_SINGER_LABEL = re.compile(r"\([^()]{1,24}\) ?[「『]")
_QUOTED_LYRICS = re.compile(r"(?:\([^()]{1,24}\) ?)?(?:「[^「」]*」\s*(?=「))*「[^「」]*」")
_LYRICS_END = re.compile(rf"[{MUSIC_NOTES}][{MUSIC_NOTES}〜～~]*|\n(?=[-{_OPENING_CHARACTERS}⚞⚟]|[^\n「」]*。)|\Z")
_ROW_END = re.compile(_AT_ROW_END, re.MULTILINE)


def scan_screens(
    flattened_screens: Sequence[tuple[str, list[str]]], conventions: CaptionConventions
) -> Iterator[list[CaptionToken]]:
    """Yield the tokens of each screen, given its text and character colours as returned by `flatten_screen`."""
    opening_indices: dict[str, int] = {}  # by type of open bracket: the index of the screen that opened it
    for index, (text, colours) in enumerate(flattened_screens):
        inherited_types = {pair for pair, start in opening_indices.items() if index - start <= _MAX_BRACKET_SCREENS}
        lexer = _Lexer(text, colours, conventions, inherited_types)
        yield lexer.scan_tokens()
        if opening_indices or lexer.open_bracket_types:
            opening_indices = {pair: opening_indices[pair] for pair in inherited_types}
            opening_indices.update(dict.fromkeys(lexer.open_bracket_types, index))


class _Lexer(ScreenTextCursor):
    def __init__(
        self, text: str, colours: list[str], conventions: CaptionConventions, inherited_types: set[str]
    ) -> None:
        super().__init__(text, colours, conventions.is_japanese or has_unspaced_script(text))
        self.conventions = conventions
        self.open_bracket_types: set[str] = set()
        self.inherited_types = inherited_types  # brackets that earlier screens left open; closing one removes it

    def scan_tokens(self) -> list[CaptionToken]:
        self._consume_name_prefix()
        search_offset = self.offset
        while match := _MARKER.search(self.text, search_offset):
            if getattr(self, f"_handle_{match.lastgroup}")(match):
                self._consume_name_prefix()
                search_offset = self.offset
            else:
                search_offset = match.end() if match.lastgroup != "label" else match.start() + 1
        return self.tokens

    # One handler per named group of _MARKER. It returns True if it consumed `match`, or False to leave it as text.

    def _handle_newline(self, match: re.Match[str]) -> bool:
        self._consume_marker(match, "newline")
        self.row_index += 1
        return True

    def _handle_source(self, match: re.Match[str]) -> bool:
        return self._consume_marker(match, "source" if self._is_between_sentences(match) else None)

    def _handle_source_word(self, match: re.Match[str]) -> bool:
        is_mark = self.is_japanese and self._is_leading(match) and not starts_with_particle(self.text[match.end() :])
        return is_mark and self._consume_marker(match, "source")

    def _handle_arrow(self, match: re.Match[str]) -> bool:
        if match[0][0] in vocabulary.JAPANESE_CONTINUATION_MARKS and not self.is_japanese:
            return False
        return self._consume_marker(match, "arrow")

    def _handle_substitute(self, match: re.Match[str]) -> bool:
        """Restore the mark that a converter replaced. Several dots are an ellipsis, and one between words is text."""
        if len(match[0]) > 1:
            return False
        remainder = self._get_row_remainder(match)
        if self._is_leading(match):
            is_spoken = has_terminator(remainder) or is_unpunctuated_boundary(remainder, "") or self.row_index > 0
            if self.text[match.end()] in " 「" and not is_spoken and self.conventions.has_substituted_notes:
                return self._handle_music(match)
            return self._consume_marker(match, "source")
        follows_sentence = has_terminator(self._get_preceding_text(match))
        if _ROW_END.match(self.text, match.end()):
            if follows_sentence and self.tokens and self.tokens[-1].text == SUBSTITUTE_MARK:
                return self._consume_marker(match, None)  # the closing one of ＼／
            is_phrase_end = not has_words(self.text[match.end() :].partition("\n(")[0])
            return (is_phrase_end or follows_sentence) and self._consume_marker(match, "arrow")
        return remainder.startswith("(") and follows_sentence and self._consume_marker(match, "source")

    def _handle_dash(self, match: re.Match[str]) -> bool:
        follows_sentence = self.text[match.start() - 1] == " " and self._is_between_sentences(match)
        starts_utterance = self._is_leading(match) or (
            follows_sentence and not self.text[match.end() :][:2].strip()[:1].islower()
        )
        return (
            starts_utterance
            and has_words(self._get_row_remainder(match))
            and self._consume_marker(match, "speaker_change")
        )

    def _handle_music(self, match: re.Match[str]) -> bool:
        remainder = self._get_row_remainder(match)
        is_prolonged = match[0].strip()[-1] in "〜～~"
        if not self._is_leading(match):
            is_attached = not (is_prolonged or self._is_standalone(match) or remainder.startswith("「"))
            if match[0][0] == SUBSTITUTE_MARK and not self._is_standalone(match):
                return False
            if self.is_japanese and (is_attached or not has_words(remainder)):
                self._consume_text(match.start())  # a trailing note marks intonation, as in おはよう♪
                self.offset += len(match[0].rstrip())
                return True
            if not has_words(remainder):
                self.offset = match.start()  # the end of lyrics that started on an earlier screen
                while self.tokens and self.tokens[-1].type in ("text", "newline"):
                    self.tokens.pop()
                return self._consume_marker(match, "lyrics")
        starts_with_bracket = remainder[:1] in _TYPE_BY_OPENING and not _SINGER_LABEL.match(remainder)
        is_speech = is_prolonged and not remainder.startswith(("「", "『", "(")) and has_terminator(remainder)
        if not has_words(remainder) or starts_with_bracket or is_speech:
            return self._consume_marker(match, "music")
        end_match = _QUOTED_LYRICS.match(self.text, match.end()) or _LYRICS_END.search(self.text, match.end())
        assert end_match is not None
        end_offset = end_match.start() if end_match[0] == "\n" else end_match.end()
        self._consume_marker(match, "lyrics", self.text[match.end() : end_offset])
        self.row_index += self.text.count("\n", match.end(), end_offset)
        self.offset = end_offset
        return True

    def _handle_label(self, match: re.Match[str]) -> bool:
        content = match[0][1:-1].replace("\n", "" if self.is_japanese else " ")
        if content.startswith("  "):  # Amazon flattens ruby in names to (  漢字 かんじ)
            content = _SPACED_READING.sub("", content)
        remainder = self._get_row_remainder(match)
        label = classify_label(content, has_words(remainder))
        is_standalone = self._is_standalone(match)
        if self._is_bracketed_utterance(match, label, remainder) and (is_standalone or self._is_run_on(match)):
            return self._consume_bracketed_utterance(match)
        if label.role in ("sound", "device") and self._follows_transcribed_sound(match, label):
            self.offset, label, is_standalone = match.start(), BracketLabel("sound"), True
        if label.role == "sound" and self.tokens and self.tokens[-1].type == "music":
            label = BracketLabel("sound")  # an instrument, however often speech follows it
        if not is_standalone and label.role in ("speaker", "device"):
            if match[0][0] == "[" and not self.is_japanese:
                label = BracketLabel("sound")
            elif not self._is_mid_sentence_label(match, label, remainder):
                return False
        if label.role == "sound" and match[0][0] == "(" and self._is_parenthetical(match, is_standalone):
            return False
        self._consume_marker(match, "label", label=label)
        self.row_index += match[0].count("\n")
        if colon := _LABEL_COLON.match(self.text, self.offset):
            self.offset = colon.end()
        return True

    def _handle_open(self, match: re.Match[str]) -> bool:
        if match[0] in "[(\\" and not self.is_japanese:
            return False
        if not self._is_standalone(match) and (match[0] in "(\\" or not self._is_run_on(match)):
            return False
        if match[0] == "(" and self.text[match.end()] != "(" and ")" in self.text[match.end() :]:
            return False  # a parenthetical with nested brackets
        self.open_bracket_types.add(_TYPE_BY_OPENING[match[0]])
        return self._consume_marker(match, "open", _TYPE_BY_OPENING[match[0]])

    def _handle_close(self, match: re.Match[str]) -> bool:
        mark = match[0][:2]
        bracket_type, remainder = _TYPE_BY_CLOSING[mark], self._get_row_remainder(match)
        precedes_text = has_words(remainder)
        is_open = bracket_type in self.open_bracket_types
        is_inherited = self.is_japanese and bracket_type in self.inherited_types
        if mark in vocabulary.LIVE_MARKS:
            is_chevron = bracket_type == "≪≫"  # an unclosed ≪ means off screen, so it need not match a later ≫
            if (is_chevron or not is_open) and self._consume_live_name(match):
                return True
            starts_row = self._is_leading(match) and (precedes_text or not (is_open or is_inherited))
            is_unmatched = precedes_text and not (is_open or is_inherited or self._closes_quotation(match))
            is_live = is_inherited and is_chevron and precedes_text and self._is_between_sentences(match)
            if (starts_row and (is_chevron or not is_open)) or is_unmatched or is_live:
                return self._consume_marker(match, "live_mark")
        if mark == "/" and (not (is_open or is_inherited) or remainder[:1].isalnum()):
            return False
        if mark == ")" and not is_open and self._consume_half_bracket_label(match, is_inherited):
            return True
        if mark == ")" and (not self.is_japanese or self._closes_quotation(match)):
            return False
        if mark == "))" and precedes_text and not (is_open or is_inherited) and self._is_leading(match):
            return self._consume_marker(match, "source")  # a converter's rendering of a loudspeaker symbol
        is_followed = precedes_text and remainder[0] not in _TYPE_BY_OPENING
        if not is_open and ((is_followed and not is_inherited) or self._closes_quotation(match)):
            return False
        self.open_bracket_types.discard(bracket_type)
        self.inherited_types.discard(bracket_type)
        return self._consume_marker(match, "close", bracket_type)

    def _consume_live_name(self, match: re.Match[str]) -> bool:
        """Consume the live mark in `match` with the name before it, if there is one, as in `記者≫`."""
        text = self._get_preceding_text(match)
        suffixes = (text[-length:] for length in range(min(len(text), 10), 0, -1))
        name = next((suffix for suffix in suffixes if suffix in self.conventions.live_names), None)
        if name is None or (len(name) == 1 and text[-2:-1].isalnum()):
            return False
        self._consume_text(match.start() - len(name))
        self.offset = match.start()
        self._consume_marker(match, "live_mark")
        return self._consume_marker(match, "label", label=build_speaker_label(name))

    def _consume_half_bracket_label(self, match: re.Match[str], can_close_bracket: bool) -> bool:
        """Consume a label that lacks its opening bracket, such as `スマホ)`."""
        text = self._get_preceding_text(match).strip()
        if not (self.is_japanese and self.at_utterance_start and text[:1].isalpha() and text.isalnum()):
            return False
        precedes_text = has_words(self._get_row_remainder(match))
        label = classify_label(text, precedes_text)
        is_name = label.role == "speaker" and precedes_text and not can_close_bracket and len(text) > 1
        if label.role != "device" and not (is_name and labels.is_live_name(text)):
            return False
        self.offset = match.start()
        return self._consume_marker(match, "label", label=label)

    def _closes_quotation(self, match: re.Match[str]) -> bool:
        """Return True if the opening counterpart of `match` was left as text, as around a mid-sentence title."""
        openings, closings, _ = vocabulary.BRACKETS[_TYPE_BY_CLOSING[match[0][:2]]]
        consumed_text = "".join(token.text for token in self.tokens[-8:] if token.type == "text")
        text = consumed_text + self._get_preceding_text(match)
        return sum(map(text.count, openings)) > sum(map(text.count, closings))

    def _is_run_on(self, match: re.Match[str]) -> bool:
        """Return True if a mid-sentence bracket starts an utterance, as where a converter has joined the rows."""
        opening = match[0][0] if match.lastgroup == "label" else match[0]
        if not self.is_japanese or opening not in _TYPE_BY_OPENING or opening == "(":
            return False
        closing = vocabulary.BRACKETS[_TYPE_BY_OPENING[opening]][1]
        following_text = self.text[match.start() + len(opening) : match.start() + 160]
        content, *remainder = re.split(join_patterns(tuple(map(re.escape, closing))), following_text, maxsplit=1)
        if not remainder:
            return opening != "<" and has_words(content)
        is_utterance = len(content) > _MAX_TITLE_LENGTH or labels.is_sentence(content)
        is_narration = opening == "[" and self.conventions.has_square_narration
        return (is_utterance or is_narration) and not starts_with_particle(remainder[0])

    def _is_mid_sentence_label(self, match: re.Match[str], label: BracketLabel, remainder: str) -> bool:
        """Return True if `match` is a label although it follows an unterminated sentence on the same row."""
        is_known = match[0][1:-1] in self.conventions.leading_labels or labels.is_person_name(label.name or "")
        follows_noun = not _NON_NOUN_ENDING.match(self.text, match.start() - 1)  # as a parenthetical does
        is_followed = has_words(remainder) and not starts_with_particle(remainder)
        return self.is_japanese and is_followed and (is_known or not follows_noun)

    def _is_parenthetical(self, match: re.Match[str], is_standalone: bool) -> bool:
        """Return True if the bracketed text in `match` is part of the surrounding sentence."""
        content = match[0][1:-1].replace("\n", "" if self.is_japanese else " ")
        if not is_standalone:
            return not labels.is_sound_description(content) or len(content.split()) > _MAX_SOUND_WORDS
        is_attached = has_words(self.text[match.end()])
        return is_attached and labels.is_clause(content) and not labels.is_sound_description(content)

    def _follows_transcribed_sound(self, match: re.Match[str], label: BracketLabel) -> bool:
        """Return True if the text before `match` transcribes the sound and is not speech, as in バタン(ドアの音)."""
        prefix = self._get_preceding_text(match)
        follows_name = bool(self.tokens) and self.tokens[-1].type == "label"
        is_candidate = self.at_utterance_start and not follows_name and not prefix.endswith(" ")
        is_sound = match[0].endswith("音)") and not match[0].endswith(vocabulary.REACTION_SOUNDS, 0, -1)
        return is_candidate and (is_sound or label.role == "device") and labels.is_transcribed_sound(prefix)

    def _is_bracketed_utterance(self, match: re.Match[str], label: BracketLabel, remainder: str) -> bool:
        """Return True if `match` is Japanese narration or thought in brackets that also enclose labels."""
        opening, content = match[0][0], match[0][1:-1].strip()
        if not self.is_japanese or opening not in _TYPE_BY_OPENING or not has_words(content):
            return False
        if opening == "(":
            is_parenthetical = has_words(self.text[match.end()]) and not has_terminator(content)
            is_label = label.role == "music" or is_parenthetical or labels.is_sound_description(content)
            return labels.is_sentence(content) and not is_label
        if labels.is_sentence(content) or has_terminator(content):
            return True
        is_padded = match[0][1] == " "  # as in [ 回想 ]
        is_name = label.role == "speaker" and (
            label.kind is not None or remainder[:1].isalnum() or remainder[:1] == ":"
        )
        if is_padded or is_name or label.role not in ("speaker", "sound") or labels.is_sound_noun(content):
            return False
        if opening == "〔" or self.conventions.has_square_narration:
            return True
        is_phrase = len(content) > 6 and re.search("[ぁ-ん]$|[ぁ-ん][ \n]", content) is not None
        return is_phrase and not labels.is_sound_description(content)

    def _consume_bracketed_utterance(self, match: re.Match[str]) -> bool:
        """Consume only the opening bracket of `match`, so that marks inside it are scanned too."""
        bracket_type = _TYPE_BY_OPENING[match[0][0]]
        self.open_bracket_types.add(bracket_type)
        self._consume_marker(match, "open", bracket_type)
        self.offset = match.start() + 1
        return True

    def _consume_name_prefix(self) -> None:
        """Consume an unbracketed speaker name, such as `佐藤:` or `JOHN:`."""
        match = _NAME_PREFIX.match(self.text, self.offset) if self.at_utterance_start and ":" in self.text else None
        if match is None:
            return
        name = match["name"]
        if not has_unspaced_script(name):
            next_text = self.text[match.end() : match.end() + 8].strip()
            if any(word[0].islower() for word in name.split()) or (next_text[:1].islower() and not name.isupper()):
                return
        label = classify_label(name, precedes_text=True) if has_unspaced_script(name) else build_speaker_label(name)
        self.tokens.append(CaptionToken("label", match[0], self.colours[match.end() - 1], label, self.row_index))
        self.offset = match.end()
