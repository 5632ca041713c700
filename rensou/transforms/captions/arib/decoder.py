"""Decodes an ARIB caption stream into the screens of one language."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rensou.schemas.captions import CaptionStream, CaptionTrack
from rensou.transforms.captions.arib import codes, groups
from rensou.transforms.captions.arib.codes import (
    CharacterToken,
    CodeTokenizer,
    ControlCode,
    ControlToken,
    DrcsCode,
    TextCoding,
    Token,
)
from rensou.transforms.captions.arib.cursor import (
    DEFAULT_PLANE,
    ONE_SEG_PLANE,
    PLANES,
    CaptionPlane,
    CharacterCell,
    TextCursor,
)
from rensou.transforms.captions.arib.display import CaptionDisplay
from rensou.transforms.captions.arib.drcs import DrcsFont, UnknownGlyph
from rensou.transforms.captions.arib.groups import (
    CorruptGroup,
    DataGroup,
    DataGroupError,
    DataUnit,
    LanguageInfo,
    ManagementGroup,
    StatementGroup,
)
from rensou.transforms.captions.languages import normalise_language

MAX_STATEMENT_CELLS = 2048  # a full screen of middle-size text has 432 cells

_UNDECLARED_LANGUAGE = LanguageInfo("", display_format=8, is_utf8=False)
_ONE_SEG_DISPLAY_FORMAT = 0x0F
_LATIN_AMERICAN_CODES, _PHILIPPINE_CODES = {"por", "spa"}, {"eng", "tgl", "fil"}

_LanguageTable = dict[int, LanguageInfo]  # by language ID
_LanguageKey = tuple[int, str | None]  # language ID, normalised language code


def decode_arib(stream: CaptionStream, duration: float, language: str | None, drcs: Mapping[str, str]) -> CaptionTrack:
    """Decode `language` if `stream` contains it, otherwise its first language. `drcs` maps glyph hashes to text."""
    data_groups = list(_read_groups_with_languages(stream))
    statement_keys = _list_statement_keys(data_groups)
    requested_code = normalise_language(language)
    if requested_code is not None and any(code == requested_code for _, code in statement_keys):
        selected_keys = {key for key in statement_keys if key[1] == requested_code}
    else:
        first_id = min((language_id for language_id, _ in statement_keys), default=1)
        selected_keys = {key for key in statement_keys if key[0] == first_id}
    track = _StreamDecoder(stream, duration, DrcsFont(drcs)).decode_groups(data_groups, selected_keys)
    code_counts = Counter(code for language_id, code in statement_keys if (language_id, code) in selected_keys and code)
    track.language = code_counts.most_common(1)[0][0] if code_counts else normalise_language(stream.language)
    return track


def find_unknown_glyphs(stream: CaptionStream, drcs: Mapping[str, str]) -> list[UnknownGlyph]:
    """Return the glyphs, in any language, that are in neither `drcs` nor the built-in table; most frequent first."""
    data_groups, font = list(_read_groups_with_languages(stream)), DrcsFont(drcs)
    _StreamDecoder(stream, math.inf, font).decode_groups(data_groups, set(_list_statement_keys(data_groups)))
    return font.list_unknown_glyphs()


def _read_groups_with_languages(stream: CaptionStream) -> Iterator[tuple[DataGroup, _LanguageTable]]:
    """Yield each data group with the active language table.

    A recording can start between two management groups, so the first table also applies to the groups before it.
    """
    data_groups = list(groups.read_groups(stream.packets))
    languages = next((group.languages for group in data_groups if isinstance(group, ManagementGroup)), {})
    for group in data_groups:
        if isinstance(group, ManagementGroup):
            languages = group.languages
        yield group, languages


def _list_statement_keys(data_groups: list[tuple[DataGroup, _LanguageTable]]) -> list[_LanguageKey]:
    return [
        _get_language_key(group, languages) for group, languages in data_groups if isinstance(group, StatementGroup)
    ]


def _get_language_key(group: StatementGroup | CorruptGroup, languages: _LanguageTable) -> _LanguageKey:
    return group.language_id, normalise_language(languages.get(group.language_id, _UNDECLARED_LANGUAGE).code)


@dataclass(frozen=True, slots=True)
class _StatementFormat:
    coding: TextCoding
    plane: CaptionPlane
    is_japanese: bool  # if False, small text is not ruby and alphanumerics are not full-width


def _get_statement_format(statement: StatementGroup, languages: _LanguageTable, is_one_seg: bool) -> _StatementFormat:
    language = languages.get(statement.language_id, _UNDECLARED_LANGUAGE)
    is_one_seg = is_one_seg or language.display_format == _ONE_SEG_DISPLAY_FORMAT  # ID3 and Matroska omit the profile
    plane = ONE_SEG_PLANE if is_one_seg else PLANES.get(language.display_format - 1, DEFAULT_PLANE)
    if language.is_utf8:
        return _StatementFormat(TextCoding.UTF8, plane, is_japanese=language.code == "jpn")
    # The language codes are the only indication that a stream uses another country's variant of the standard.
    declared_codes = {declared.code for declared in languages.values()}
    if "jpn" not in declared_codes:
        if declared_codes & _LATIN_AMERICAN_CODES:
            return _StatementFormat(TextCoding.LATIN, plane, is_japanese=False)
        # A Japanese broadcast may also declare only English, but its control codes are not valid UTF-8.
        if declared_codes & _PHILIPPINE_CODES and _is_valid_utf8(statement):
            return _StatementFormat(TextCoding.UTF8, plane, is_japanese=False)
    return _StatementFormat(TextCoding.PROFILE_C if is_one_seg else TextCoding.PROFILE_A, plane, is_japanese=True)


def _is_valid_utf8(statement: StatementGroup) -> bool:
    text = b"".join(data for unit_type, data in statement.units if unit_type == groups.TEXT_UNIT)
    return text.decode(errors="ignore").encode() == text


class _StreamDecoder:
    def __init__(self, stream: CaptionStream, duration: float, font: DrcsFont) -> None:
        self._is_one_seg = stream.format == "arib-oneseg"
        self._dropped: Counter[str] = Counter()
        self._display = CaptionDisplay(duration, self._dropped)
        self._font = font
        self._macros: dict[int, bytes] = {}
        self._group_set: int | None = None

    def decode_groups(
        self, data_groups: list[tuple[DataGroup, _LanguageTable]], selected_keys: set[_LanguageKey]
    ) -> CaptionTrack:
        def is_selected(group: DataGroup, languages: _LanguageTable) -> bool:
            return not isinstance(group, ManagementGroup) and _get_language_key(group, languages) in selected_keys

        times = [group.time for group, languages in data_groups if is_selected(group, languages)]
        next_times = iter([*times[1:], math.inf])
        for group, languages in data_groups:
            if isinstance(group, ManagementGroup):
                self._apply_management(group)
            elif isinstance(group, CorruptGroup):
                self._dropped["damaged_caption"] += 1
                if is_selected(group, languages):
                    next(next_times)
                    self._display.clear_screen(group.time)  # almost every statement clears the screen
            elif is_selected(group, languages):
                statement_format = _get_statement_format(group, languages, self._is_one_seg)
                self._render_statement(group, statement_format, next(next_times))
        self._display.clear_screen(math.inf)
        return CaptionTrack(self._display.screens, dropped=self._dropped)

    def _apply_management(self, management: ManagementGroup) -> None:
        if self._group_set not in (None, management.group_set):
            self._display.clear_screen(management.time)
            self._macros.clear()
        self._group_set = management.group_set
        for _ in self._read_tokens(management.units, CodeTokenizer(TextCoding.PROFILE_A, self._macros)):
            pass  # management data can define glyphs and macros, but displays no text

    def _read_tokens(self, units: list[DataUnit], tokenizer: CodeTokenizer) -> Iterator[Token]:
        in_alternative = False
        for unit_type, data in units:
            if unit_type == groups.TEXT_UNIT:
                for token in tokenizer.read_tokens(data):
                    # Skip alternative text, which would duplicate the preceding character.
                    in_alternative = token == codes.ALTERNATIVE_START or (
                        in_alternative and token != codes.ALTERNATIVE_END
                    )
                    if not in_alternative:
                        yield token
            elif unit_type in (groups.DRCS_UNIT, groups.TWO_BYTE_DRCS_UNIT):
                try:
                    self._font.define_glyphs(data, is_two_byte=unit_type == groups.TWO_BYTE_DRCS_UNIT)
                except DataGroupError:
                    self._dropped["damaged_glyph"] += 1

    def _render_statement(
        self, statement: StatementGroup, statement_format: _StatementFormat, next_time: float
    ) -> None:
        """Write `statement` to the display. Its delays are clamped to `next_time`, the next statement's time."""
        is_japanese = statement_format.is_japanese
        cursor = TextCursor(statement_format.plane, is_narrow=not is_japanese)
        cells: list[CharacterCell] = []
        time, repeat_count, cell_budget = statement.time, 1, MAX_STATEMENT_CELLS
        for token in self._read_tokens(statement.units, CodeTokenizer(statement_format.coding, self._macros)):
            if characters := self._get_characters(token, cursor.is_narrow or not is_japanese):
                expanded = [characters[0]] * repeat_count + [*characters[1:]]
                cells += map(cursor.write_character, itertools.islice(expanded, cell_budget))
                cell_budget, repeat_count = cell_budget - len(expanded), 1
                if cell_budget < 0:
                    self._dropped["overlong_caption"] += 1
                    break
            elif not isinstance(token, ControlToken):
                continue
            elif token.code == ControlCode.CLEAR_SCREEN or (
                token.code == ControlCode.TIME and token.parameters[:-1] == b" "
            ):
                if cells:
                    self._display.add_cells(time, cells, cursor.plane, is_japanese)
                cells = []
                if token.code == ControlCode.CLEAR_SCREEN:
                    self._display.clear_screen(time)
                    cursor.reset_state()
                else:
                    time = max(time, min(time + (token.parameters[1] & 0x3F) / 10, next_time))
            elif token.code == ControlCode.REPEAT and token.parameters:
                repeat_count = token.parameters[0] & 0x3F or min(max(cursor.count_remaining_columns(), 1), 0x3F)
            else:
                cursor.apply_control(*token)
        if cells:
            self._display.add_cells(time, cells, cursor.plane, is_japanese)

    def _get_characters(self, token: Token, is_narrow: bool) -> Sequence[str]:
        if isinstance(token, CharacterToken):
            return codes.convert_width(token, is_narrow)
        if isinstance(token, DrcsCode):
            return [self._font.get_text(token)]
        is_space = token.code in (ControlCode.SPACE, ControlCode.DELETE)
        return codes.convert_width(codes.SPACE_TOKEN, is_narrow) if is_space else ()
