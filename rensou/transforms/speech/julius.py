"""A parser for the output of Julius with `-output N` or `-outfile`."""

import re
from collections.abc import Iterable, Iterator

from rensou.storage.io.tabular import TableRow
from rensou.transforms.text import has_unspaced_script, join_tokens

_SENTENCE_PATTERN = re.compile(r"sentence(\d+):(.*)")
_INPUT_FILE_PATTERN = re.compile(r"(?:Stat: adin_\w+: )?input (?:speechfile|MFCC file): (.*)", re.IGNORECASE)
_FAILURE_PATTERN = re.compile(r"<(?:search failed|input rejected|input te)")
_SILENCE_TOKENS = frozenset(["<s>", "</s>", "<sp>", "silB", "silE"])


def is_julius_output(lines: Iterable[str]) -> bool:
    return any(_SENTENCE_PATTERN.match(line) or _FAILURE_PATTERN.match(line) for line in map(_strip_prompt, lines))


def parse_julius_output(lines: Iterable[str], pretokenized: bool = False) -> Iterator[TableRow]:
    """Yield one row per utterance. A failed utterance yields no candidates, so rows stay aligned with the inputs."""
    audio_column: TableRow = {}
    row: TableRow | None = None
    for line in map(_strip_prompt, lines):
        sentence_match = _SENTENCE_PATTERN.match(line)
        if file_match := _INPUT_FILE_PATTERN.search(line):
            audio_column = {"audio": file_match[1]}
        elif _FAILURE_PATTERN.match(line) or (sentence_match and (sentence_match[1] == "1" or row is None)):
            if row is not None:
                yield row
            row = {**audio_column, "candidates": []}
        if sentence_match and row is not None and (text := _format_candidate(sentence_match[2], pretokenized)):
            row["candidates"].append(text)
    if row is not None:
        yield row


def _strip_prompt(line: str) -> str:
    return line.strip().removeprefix("<<< please speak >>>").strip()


def _format_candidate(sentence: str, pretokenized: bool) -> str:
    tokens = [token for token in sentence.split() if token not in _SILENCE_TOKENS]
    return " ".join(tokens) if pretokenized or not has_unspaced_script(sentence) else join_tokens(tokens)
