"""Restores screens from cues that a converter or a streaming service has cut up, and flattens them to text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from rensou.schemas.captions import UNKNOWN_GLYPH, WHITE, CaptionRow, Screen, TextRun
from rensou.transforms.captions.rolling import compute_moving_average
from rensou.transforms.text import INVISIBLE_PATTERN, has_unspaced_script
from rensou.transforms.turns.sentences import IDEOGRAPH
from rensou.transforms.turns.vocabulary import CONTINUATION_MARKS, JAPANESE_CONTINUATION_MARKS

_MAX_COPY_GAP = 0.05  # seconds; subtitlers leave two frames or more between separate cues
_MAX_CUT_CUE_SECONDS = 19.0  # a longer series of copies is a repeated line
_MAX_FRAME_SECONDS = 0.15
_MIN_CUE_SECONDS = 0.7  # a shorter copy cannot be read, so it is not a cue of its own
_MIN_UNIQUE_CHARACTERS = 12  # a line with this many is not said twice in succession
_SEGMENT_SECONDS = (30, 10, 6)  # usual durations of streaming segments
_MIN_ALIGNED_CUTS = 3
_MAX_MULTI_ROW_RATIO = 0.1  # in a file that has one cue per row
_MIN_JOINED_SCREENS = 40
_JOINED_WINDOW_RADIUS = 20  # screens
_MIN_SPACE_RATIO = 0.15

# Fractions of the frame size. A broadcast character is 0.042 wide.
_BASELINE_TOLERANCE = 0.005
_MIN_SPACE_WIDTH = 0.012
_MAX_SPACE_WIDTH = 0.06

_NAMED_OR_CONTINUED = re.compile(rf"^[(（]|[{CONTINUATION_MARKS}{JAPANESE_CONTINUATION_MARKS}]\ufe0f?$")

_LOST_ROW_BREAK = re.compile(r"(?<=[。！？⁉])(?=\w)(?!って|と[い言思\u3000])")
_WIDTH_FOLDING = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5E)}
    | dict.fromkeys(map(ord, "\u3000\xa0\t\r\n"), 0x20)
    | dict(zip(map(ord, "｡｢｣､･"), map(ord, "。「」、・"), strict=True))
)
_CONVERTER_GLYPH = re.compile(r"\[外:([0-9A-Fa-f]{32})\]")
_DIRECTION_ENTITY = re.compile(r"&(?:lrm|rlm);")
_INLINE_RUBY = re.compile(
    rf"(?=[(《])(?:(?<={IDEOGRAPH})|(?<=[A-Za-z\d{UNKNOWN_GLYPH}]))(?:\([ぁ-ヿｦ-ﾟ ]{{1,30}}\)|《[ぁ-ゖー]{{1,30}}》)"
)
# Some captioners write a dash for the long vowel mark, as in フリ―ダイヤル.
_LONG_VOWEL_DASH = re.compile(r"(?<=[ァ-ヺｦ-ﾟ])(?:―(?=[\w。、!? 「])|[—︱−-](?=[ァ-ヺｦ-ﾟ。!?]))")


def merge_cues(cues: Sequence[Screen]) -> list[Screen]:
    """Sort `cues`, and merge those that are pieces of one screen: its rows, or copies that follow each other."""
    cues = _merge_copies(sorted(cues, key=lambda cue: cue.start))
    return _split_joined_rows([_join_row_fragments(screen) for screen in _merge_simultaneous_cues(cues)])


def flatten_screen(screen: Screen, drcs: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the text of `screen` without inline ruby, and the colour of each character. Each row ends in a newline.

    `drcs` maps the hashes in `[外:<md5>]` placeholders to text. Only width folding is applied: NFKC would convert
    markers to text (℡) and text to labels (㈱).
    """
    text = ""
    colours: list[str] = []
    for row in screen.rows:
        for run in row.runs:
            run_text = unicodedata.normalize("NFC", INVISIBLE_PATTERN.sub("", run.text))
            if "&" in run_text or "[" in run_text:
                run_text = _DIRECTION_ENTITY.sub("", run_text)
                run_text = _CONVERTER_GLYPH.sub(lambda match: _map_glyph(match[1], drcs), run_text)
            text += run_text.translate(_WIDTH_FOLDING)
            colours += [run.colour] * len(run_text)
        text += "\n"
        colours.append(WHITE)
    if "(" in text or "《" in text:
        for ruby in reversed(list(_INLINE_RUBY.finditer(text))):
            text = text[: ruby.start()] + text[ruby.end() :]
            del colours[ruby.start() : ruby.end()]
    return _LONG_VOWEL_DASH.sub("ー", text), colours


def count_unmapped_glyphs(screen: Screen, drcs: Mapping[str, str]) -> int:
    return sum(_map_glyph(digest, drcs) == UNKNOWN_GLYPH for digest in _CONVERTER_GLYPH.findall(screen.text))


def _map_glyph(digest: str, drcs: Mapping[str, str]) -> str:
    from rensou.transforms.captions.arib.drcs import load_built_in_table

    return drcs.get(digest.lower(), load_built_in_table().get(digest.lower(), UNKNOWN_GLYPH))


def _merge_copies(cues: Sequence[Screen]) -> list[Screen]:
    """Merge the touching copies of a cue that was cut in time. A line that is said twice stays twice."""
    predecessors = _find_touching_copies(cues)
    if not predecessors:
        return list(cues)
    segment_edges = _find_segment_edges({cues[index].start for index in predecessors})
    concurrent_counts = Counter((cue.start, cue.end) for cue in cues)
    copy_counts = Counter((cues[index].start, cues[index].end) for index in predecessors)
    merged: dict[int, Screen] = {}
    first_indices: dict[int, int] = {}
    for index, cue in enumerate(cues):
        first_index = index
        if index in predecessors:
            previous, times = cues[predecessors[index]], (cue.start, cue.end)
            counts = concurrent_counts[previous.start, previous.end], concurrent_counts[times]
            # Another cue starts or ends at the cut, and all the remaining cues continue across it.
            is_cut_by_other_cue = counts[0] != counts[1] and copy_counts[times] == min(counts)
            is_cut = is_cut_by_other_cue or cue.start in segment_edges or _is_unlikely_repetition(previous, cue)
            candidate_index = first_indices[predecessors[index]]
            if is_cut and cue.end - cues[candidate_index].start <= _MAX_CUT_CUE_SECONDS:
                first_index = candidate_index
        first_indices[index] = first_index
        merged[first_index] = cue if first_index == index else replace(merged[first_index], end=cue.end)
    return list(merged.values())


def _find_touching_copies(cues: Sequence[Screen]) -> dict[int, int]:
    """Map the index of each cue to that of an identical cue that ends where it starts."""
    predecessors: dict[int, int] = {}
    last_indices: dict[str, int] = {}
    for index, cue in enumerate(cues):
        text = cue.text
        if (last_index := last_indices.get(text)) is not None:
            previous = cues[last_index]
            is_touching = abs(cue.start - previous.end) <= _MAX_COPY_GAP and cue.end > previous.end
            # An animated cue moves between copies. Otherwise, another colour or position means another speaker.
            if is_touching and (cue.rows == previous.rows or cue.end - cue.start <= _MAX_FRAME_SECONDS):
                predecessors[index] = last_index
        last_indices[text] = index
    return predecessors


def _find_segment_edges(cut_times: set[float]) -> set[float]:
    """Return the `cut_times` at multiples of the segment duration, also if the timeline has been shifted."""
    edges = {time for time in cut_times if round(time * 1000) % (_SEGMENT_SECONDS[0] * 1000) == 0}
    for period in _SEGMENT_SECONDS:
        phases = {time: round(time * 100) % (period * 100) for time in cut_times}
        phase, count = Counter(phases.values()).most_common(1)[0]
        if count >= max(_MIN_ALIGNED_CUTS, len(cut_times) / 2):
            edges.update(time for time in cut_times if phases[time] == phase)
    return edges


def _is_unlikely_repetition(first: Screen, second: Screen) -> bool:
    text = second.text
    return (
        min(first.end - first.start, second.end - second.start) < _MIN_CUE_SECONDS
        or len(set(text)) >= _MIN_UNIQUE_CHARACTERS
        or len(_NAMED_OR_CONTINUED.findall(text)) > 1
    )


def _merge_simultaneous_cues(cues: Sequence[Screen]) -> list[Screen]:
    """Merge cues with equal times if they are the rows of one screen, and drop those that are duplicates."""
    has_cue_per_row = sum(len(cue.rows) > 1 for cue in cues) <= _MAX_MULTI_ROW_RATIO * len(cues)
    screens: list[Screen] = []
    for (start, end), group in groupby(cues, lambda cue: (cue.start, cue.end)):
        simultaneous = list(group)
        if len(simultaneous) == 1:
            screens += simultaneous
            continue
        rows = tuple(row for cue in simultaneous for row in cue.rows)
        if has_cue_per_row or all(row.left is not None for row in rows):
            screens.append(Screen(start, end, rows))
        else:
            screens += dict.fromkeys(simultaneous)
    return screens


def _split_joined_rows(screens: list[Screen]) -> list[Screen]:
    """Restore the row breaks after sentences, in a file whose converter joined the rows of every screen.

    Prepared captions separate the phrases and sentences of a row with spaces, so a missing space shows a row break.
    Live captions have no spaces.
    """
    if len(screens) < _MIN_JOINED_SCREENS or any(len(screen.rows) != 1 for screen in screens):
        return screens
    texts = [screen.text for screen in screens]
    space_ratios = compute_moving_average(["\u3000" in text and "。" in text for text in texts], _JOINED_WINDOW_RADIUS)
    for index, (screen, text, space_ratio) in enumerate(zip(screens, texts, space_ratios, strict=True)):
        row = screen.rows[0]
        if space_ratio >= _MIN_SPACE_RATIO and len(row.runs) == 1 and row.left is None:
            rows = (replace(row, runs=(TextRun(part, row.runs[0].colour),)) for part in _LOST_ROW_BREAK.split(text))
            screens[index] = replace(screen, rows=tuple(rows))
    return screens


def _join_row_fragments(screen: Screen) -> Screen:
    """Join adjacent rows on one baseline. Converters split a row at each space and change of font size."""
    rows = list(screen.rows[:1])
    for row in screen.rows[1:]:
        gap = _measure_horizontal_gap(rows[-1], row)
        if gap is None or abs(gap) > _MAX_SPACE_WIDTH:
            rows.append(row)
            continue
        previous = rows[-1]
        has_space = gap >= _MIN_SPACE_WIDTH or not has_unspaced_script(previous.text + row.text)
        space = (TextRun(" ", row.runs[0].colour),) if has_space else ()
        rows[-1] = replace(previous, runs=(*previous.runs, *space, *row.runs), right=row.right)
    return screen if len(rows) == len(screen.rows) else replace(screen, rows=tuple(rows))


def _measure_horizontal_gap(first: CaptionRow, second: CaptionRow) -> float | None:
    """Return the distance from `first` to `second`, or None unless they share a baseline and a voice."""
    if first.right is None or second.left is None or first.bottom is None or second.bottom is None:
        return None
    is_same_line = abs(first.bottom - second.bottom) <= _BASELINE_TOLERANCE and first.voice == second.voice
    return second.left - first.right if is_same_line and second.runs else None
