"""Prints a seeded random sample of turns or pairs beside the cues that they came from, for labelling.

    python -m benchmarks.turns.sample DIRECTORY turns 300
    python -m benchmarks.turns.sample DIRECTORY pairs 100

Turns are drawn in equal numbers from each source. Pairs are drawn from all those whose `speaker_change_probability`
is over 0.8 once colours and positions are removed; `--estimated-only` omits those that the captions determine.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

from benchmarks.turns.corpus import CorpusFile, list_files, remove_styles
from rensou.schemas.captions import WHITE, Screen, Turn
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.turns import build_dialogue

MIN_PROBABILITY = 0.8


def format_cues(screens: list[Screen], start: float, end: float, context_count: int) -> str:
    """Format the `screens` that overlap `start` to `end`, and `context_count` more on each side."""
    indices = [index for index, screen in enumerate(screens) if screen.start < end and screen.end > start]
    return " · ".join(
        " / ".join(
            "".join(run.text if run.colour == WHITE else f"{{{run.colour[:2]}}}{run.text}" for run in row.runs)
            for row in screen.rows
        )
        for screen in screens[max(indices[0] - context_count, 0) : indices[-1] + 1 + context_count]
    )


def format_turn(turn: Turn) -> str:
    return f"{turn.speaker or ''}{'' if turn.kind == 'dialogue' else f' ({turn.kind})'}: {turn.text}"


def sample_turns(files: list[CorpusFile], count: int, generator: random.Random) -> list[str]:
    candidates = defaultdict(list)
    for file in files:
        screens = file.read_screens()
        candidates[file.source] += [
            (file, screens, turn) for turn in build_dialogue(screens, [], DatasetSettings()).turns
        ]
    return [
        f"{source} {file.path.stem[-6:]} {format_turn(turn)}\n    {format_cues(screens, turn.start, turn.end, 1)}"
        for source, items in sorted(candidates.items())
        for file, screens, turn in generator.sample(items, -(-count // len(candidates)))
    ]


def sample_pairs(files: list[CorpusFile], count: int, generator: random.Random, estimated_only: bool) -> list[str]:
    candidates = []
    for file in files:
        screens = file.read_screens()
        dialogue = build_dialogue(remove_styles(screens, keep_positions=False), [], DatasetSettings())
        candidates += [
            (file, screens, dialogue.turns[pair.utterance], dialogue.turns[pair.response])
            for pair in dialogue.pairs
            if pair.speaker_change_probability > MIN_PROBABILITY
            and (pair.speaker_changed is None or not estimated_only)
        ]
    return [
        f"{file.path.stem[-6:]} {format_turn(utterance)} ⇒ {format_turn(response)}\n"
        f"    {format_cues(screens, utterance.start, response.end, 1)}"
        for file, screens, utterance, response in generator.sample(candidates, count)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("unit", choices=["turns", "pairs"])
    parser.add_argument("count", type=int)
    parser.add_argument("--estimated-only", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    options = list_files(arguments.directory), arguments.count, random.Random(arguments.seed)
    items = sample_turns(*options) if arguments.unit == "turns" else sample_pairs(*options, arguments.estimated_only)
    for number, item in enumerate(items, 1):
        print(number, item)
