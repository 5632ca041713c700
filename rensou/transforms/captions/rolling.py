"""Deduplicates roll-up captions, which repeat each row on consecutive screens as it scrolls."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from rensou.schemas.captions import CaptionRow, Screen

_WINDOW_RADIUS = 5  # screens on each side; distinguishes rolling captions from a line that is spoken twice
_MIN_ROLLING_RATIO = 0.3  # YouTube captions scroll on every second cue
_MIN_EXTENDED_SCREENS = 3  # a single row that starts with the previous row's text may be a coincidence
_MAX_ROWS = 15  # a full CEA-608 screen
_MAX_CONTIGUOUS_GAP = 0.5  # seconds


def compute_moving_average(flags: Sequence[bool], radius: int) -> list[float]:
    """Return, for each index, the fraction of True values among the `flags` within `radius` of it."""
    prefix_sums = [0, *accumulate(flags)]
    windows = ((max(index - radius, 0), min(index + radius + 1, len(flags))) for index in range(len(flags)))
    return [(prefix_sums[end] - prefix_sums[start]) / (end - start) for start, end in windows]


def detect_rolling_screens(screens: Sequence[Screen]) -> list[bool]:
    """Return, for each screen, whether it is in a range where screens repeat the previous screen's last rows."""
    texts = [_get_row_texts(screen) for screen in screens]
    scroll_flags = [0 < _count_repeated_rows(previous, current) < len(current) for previous, current in pairwise(texts)]
    extension_flags = [_count_extended_overlap(previous, current) > 0 for previous, current in pairwise(texts)]
    if sum(extension_flags) >= _MIN_EXTENDED_SCREENS:
        scroll_flags = [scrolled or extended for scrolled, extended in zip(scroll_flags, extension_flags, strict=True)]
    ratios = compute_moving_average(scroll_flags, _WINDOW_RADIUS)
    return [False, *(ratio >= _MIN_ROLLING_RATIO for ratio in ratios)][: len(screens)]


def remove_repeated_rows(screens: Sequence[Screen]) -> list[Screen]:
    """Return `screens` with each rolling screen reduced to the text that it adds."""
    deduplicated: list[Screen] = []
    for index, (screen, is_rolling) in enumerate(zip(screens, detect_rolling_screens(screens), strict=True)):
        if not is_rolling:
            deduplicated.append(screen)
            continue
        previous_screen = screens[index - 1]
        previous, current = _get_row_texts(previous_screen), _get_row_texts(screen)
        overlap, extended_overlap = _count_repeated_rows(previous, current), _count_extended_overlap(previous, current)
        if extended_overlap > overlap:
            deduplicated[-1] = _replace_last_row(deduplicated[-1], screen.rows[extended_overlap - 1], screen.end)
            overlap = extended_overlap
        elif overlap == len(current) and screen.start - previous_screen.end > _MAX_CONTIGUOUS_GAP:
            overlap = 0
        if overlap < len(current):
            deduplicated.append(replace(screen, rows=screen.rows[overlap:]))
    return deduplicated


def _get_row_texts(screen: Screen) -> list[str]:
    return [row.text.strip() for row in screen.rows]


def _count_repeated_rows(previous: list[str], current: list[str]) -> int:
    max_overlap = min(len(previous), len(current), _MAX_ROWS)
    overlaps = [count for count in range(1, max_overlap + 1) if previous[-count:] == current[:count]]
    # If a screen of identical rows recurs, it has scrolled: the line was spoken once more.
    if len(overlaps) > 1 and overlaps[-1] == len(current) == len(previous):
        return overlaps[-2]
    return max(overlaps, default=0)


def _count_extended_overlap(previous: list[str], current: list[str]) -> int:
    """Return the repeated row count if text was appended to the last one (word-by-word captions), otherwise 0."""
    for count in range(min(len(previous), len(current), _MAX_ROWS), 0, -1):
        if previous[-count:-1] == current[: count - 1] and current[count - 1].startswith(previous[-1]):
            return count if previous[-1] and current[count - 1] != previous[-1] else 0
    return 0


def _replace_last_row(screen: Screen, row: CaptionRow, end: float) -> Screen:
    return Screen(screen.start, max(screen.end, end), (*screen.rows[:-1], row))
