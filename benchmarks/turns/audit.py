"""Counts stray marks, doubled turns and implausible speaker names in the turns of a corpus, by source.

    python -m benchmarks.turns.audit DIRECTORY [--examples N]

The patterns are deliberately independent of the turn rules' vocabulary. They overcount slightly: a title in brackets
counts as a stray mark, and a long line that is said twice as doubled.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.turns.corpus import list_files
from rensou.schemas.captions import Turn
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.turns import build_dialogue

STRAY_MARK = re.compile(
    r"[()\[\]{}<>〈〉《》≪≫〔〕【】⦅⦆⸨⸩\\♪♫♬→➡⤵⤴↴―—⸺⚞⚟☎📱📺🔊]|^[-:/]|/$|^・(?!・)|(?<!・)・$|[。!?]・(?!・)|&[a-z]+;"
)
DOUBLED_TEXT = re.compile(r"(.{10,})\1")
MIN_DOUBLED_CHARACTERS = 8  # distinct characters; shorter lines are often said twice
IMPLAUSIBLE_NAME = re.compile(
    r"..音$|声$|[。!?]|[をが].*[るすくむ]$|.{16}|囃子|手$(?<![選助転歌相]手)|テレビ|スマホ|^電話$"
)


def find_faults(turns: Sequence[Turn]) -> Iterator[tuple[str, Turn]]:
    for index, turn in enumerate(turns):
        repetition = DOUBLED_TEXT.search(turn.text)
        is_copy = any(
            other.text == turn.text and turn.start - other.end < 0.05 for other in turns[max(index - 2, 0) : index]
        )
        doubled_text = turn.text if is_copy else repetition[1] if repetition else ""
        if STRAY_MARK.search(turn.text):
            yield "stray mark", turn
        elif len(set(doubled_text)) >= MIN_DOUBLED_CHARACTERS:
            yield "doubled", turn
        if turn.speaker and IMPLAUSIBLE_NAME.search(turn.speaker):
            yield "implausible name", turn


def audit_corpus(directory: Path, example_count: int) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for file in list_files(directory):
        turns = build_dialogue(file.read_screens(), [], DatasetSettings()).turns
        faults = list(find_faults(turns))
        for source in (file.source, "all"):
            counts[source].update(Counter(kind for kind, _ in faults), turns=len(turns))
        for kind, turn in faults[:example_count]:
            print(f"{file.path.name} ({len(faults)}) {turn.start:.0f} s, {kind}: {turn.speaker}: {turn.text[:70]}")
    print("| source | turns | stray mark | doubled | either | implausible name |\n|---|---|---|---|---|---|")
    for source, count in sorted(counts.items()):
        ratio = (count["stray mark"] + count["doubled"]) / count["turns"]
        cells = source, count["turns"], count["stray mark"], count["doubled"], f"{ratio:.2%}", count["implausible name"]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--examples", type=int, default=0, help="faults to print for each file")
    arguments = parser.parse_args()
    audit_corpus(arguments.directory, arguments.examples)
