"""Selection of the utterances that a study shows to judges."""

import itertools
from collections.abc import Iterator

from rensou.schemas.errors import InputError
from rensou.storage.io.files import compute_digest
from rensou.storage.io.tabular import detect_file_encoding, open_lines, read_rows
from rensou.training.api import TrainedRun
from rensou.training.data.items import PairItem, parse_item

DEFAULT_PROMPT_COUNT = 50  # as in the papers
MAX_PROMPT_COUNT = 2000

_TABULAR_SUFFIXES = (".tsv", ".csv", ".jsonl", ".json", ".ndjson", ".parquet", ".xlsx")


def sample_test_prompts(run: TrainedRun, count: int | None = None) -> list[PairItem]:
    """Return a deterministic sample of `count` unique utterances from the test split of `run`."""
    items = {item.utterance: item for item in reversed(run.read_test_items())}
    return [items[text] for text in sorted(items, key=compute_digest)[: count or DEFAULT_PROMPT_COUNT]]


def read_prompts(path: str, run: TrainedRun, count: int | None = None) -> list[PairItem]:
    """Return the first `count` unique utterances: one per line, or a table's `utterance` or `candidates` column."""
    items: dict[tuple[str, ...], PairItem] = {}
    try:
        for line_number, row in _read_prompt_rows(path):
            if len(items) == count:
                break
            if item := _parse_prompt(line_number, row, run):
                items.setdefault((item.utterance, *item.candidates), item)
            if len(items) > MAX_PROMPT_COUNT:
                raise InputError(f"The file has more than {MAX_PROMPT_COUNT:,} utterances: limit them with `items`.")
        if not items:
            raise InputError("The file contains no utterance: write one per line.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return list(items.values())


def _read_prompt_rows(path: str) -> Iterator[tuple[int, dict[str, object]]]:
    if path.lower().removesuffix(".gz").endswith(_TABULAR_SUFFIXES):
        yield from read_rows(path, ("utterance", "candidates"))
        return
    with open_lines(path, detect_file_encoding(path)) as lines:
        yield from zip(itertools.count(1), ({"utterance": line} for line in lines))


def _parse_prompt(line_number: int, row: dict[str, object], run: TrainedRun) -> PairItem | None:
    """Return the item in `row`, or None if it has no tokens."""
    try:
        item = parse_item(row)
    except InputError as error:
        raise InputError(f"Line {line_number} {error}.") from None
    try:
        return item if any(run.build_prompt(item, "seq2seq").candidates) else None
    except InputError as error:
        raise InputError(f"Line {line_number}: {error}") from None
