"""Splits a corpus of caption files into development and held-out titles, and loads either part.

    python -m benchmarks.turns.corpus CORPUS OUTPUT_DIRECTORY

CORPUS has an `index.tsv` with the columns `file` and `source`, the latter as TITLE/ORIGINAL_FILE_NAME.
"""

import argparse
import csv
import hashlib
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.transforms.captions.subtitles.reader import read_subtitles

SEED = 14
TITLE_KEY_LENGTH = 10  # letters; seasons and films of one series share their first letters
SERVICES = {
    "Amazon": r"amazon|amzn",
    "Netflix": r"netflix|\.nf\.",
    "other streaming": r"tver|abema|hulu|u-next|\.fod\.|dsnp|web-?dl|webrip",
}


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    origin: str  # the `source` column of the index

    @property
    def title(self) -> str:
        return re.sub(r"\W", "", self.origin.partition("/")[0].casefold())[:TITLE_KEY_LENGTH]

    @property
    def source(self) -> str:
        """The stratum: live broadcasts, coloured broadcasts, a streaming service, or other files by format."""
        directory = self.path.parent.name.removesuffix("-untimed")
        if directory in ("off-air", "coloured"):
            return directory
        services = (name for name, pattern in SERVICES.items() if re.search(pattern, self.origin, re.IGNORECASE))
        return next(services, f"other {self.path.suffix[1:].upper()}")

    def read_screens(self) -> list[Screen]:
        return read_subtitles(self.path.read_bytes()).screens


def list_files(directory: Path) -> list[CorpusFile]:
    with (directory / "index.tsv").open(encoding="utf-8") as index:
        rows = csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [CorpusFile(directory / row["file"], row["source"]) for row in rows]


def remove_styles(screens: list[Screen], keep_positions: bool) -> list[Screen]:
    """Return `screens` without colours and, unless `keep_positions` is True, without positions."""

    def convert_row(row: CaptionRow) -> CaptionRow:
        runs = (TextRun(row.text),)
        return replace(row, runs=runs) if keep_positions else CaptionRow(runs, voice=row.voice)

    return [replace(screen, rows=tuple(map(convert_row, screen.rows))) for screen in screens]


def select_held_out_titles(files: list[CorpusFile]) -> set[str]:
    """Return every third title of each source, in the order of a seeded hash. A title's first file gives its source."""
    titles_by_source = defaultdict(list)
    for title, source in {file.title: file.source for file in reversed(files)}.items():
        titles_by_source[source].append(title)
    return {
        title
        for titles in titles_by_source.values()
        for title in sorted(titles, key=lambda title: hashlib.sha256(f"{SEED}:{title}".encode()).digest())[1::3]
    }


def split_corpus(corpus_directory: Path, output_directory: Path) -> None:
    files = list_files(corpus_directory)
    held_out_titles = select_held_out_titles(files)
    for part, is_held_out in (("development", False), ("held_out", True)):
        lines = ["file\tsource"]
        for file in files:
            if (file.title in held_out_titles) == is_held_out:
                relative_path = file.path.relative_to(corpus_directory)
                (output_directory / part / relative_path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.path, output_directory / part / relative_path)
                lines.append(f"{relative_path}\t{file.origin}")
        (output_directory / part / "index.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        print(f"{part}: {len(lines) - 1} files")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    split_corpus(arguments.corpus, arguments.output_directory)
