"""Builds screens from compact markup: `/` starts a row, `{yellow}` sets a colour, and `@190,449 ` positions a row."""

import re

from rensou.schemas.captions import WHITE, CaptionRow, Screen, TextRun
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.turns import build_dialogue


def build_screen(markup, start=0.0, end=2.0):
    return Screen(start, end, tuple(_parse_row(row_markup) for row_markup in markup.split("/")))


def build_screens(*markups, duration=2.0):
    return [build_screen(markup, index * duration, (index + 1) * duration) for index, markup in enumerate(markups)]


def extract_dialogue(screens, breaks=(), **settings):
    return build_dialogue(screens, breaks, DatasetSettings(**settings))


def format_turns(screens, **options):
    """Return each turn as "speaker: text", or as "text" if it has no speaker."""
    turns = extract_dialogue(screens, **options).turns
    return [f"{turn.speaker}: {turn.text}" if turn.speaker else turn.text for turn in turns]


def _parse_row(markup):
    position = re.match(r"@(\d+),(\d+) ", markup)
    parts = [WHITE, *re.split(r"\{(#?\w+)\}", markup[position.end() :] if position else markup)]
    runs = tuple(TextRun(text, colour) for colour, text in zip(parts[::2], parts[1::2], strict=True) if text)
    if position:
        return CaptionRow(runs, left=int(position[1]) / 960, bottom=int(position[2]) / 540)
    return CaptionRow(runs)
