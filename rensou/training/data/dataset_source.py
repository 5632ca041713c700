"""Loading of a dataset's pairs, one recording at a time."""

import functools
import itertools
from collections import Counter, defaultdict
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rensou.schemas.selection import PairSelection
from rensou.storage.dataset.reader import Dataset
from rensou.training.data.corpus import (
    SPLITS,
    Corpus,
    FrameWindows,
    PairArrays,
    Sentences,
    compute_offsets,
    sort_vocabulary,
)
from rensou.training.data.items import LoadedData, PairItem
from rensou.training.data.linked_pairs import LinkedPairs
from rensou.training.interfaces import ProgressReporter
from rensou.transforms.selection import filter_pairs, validate_selection
from rensou.transforms.text import detect_language

_WINDOW_COLUMNS = [field.name for field in fields(FrameWindows) if field.name != "recording"]
_ITEM_COLUMNS = [field.name for field in fields(PairItem) if field.name not in ("candidates", "group")]
_TOKEN_COLUMNS = ("utterance_tokens", "response_tokens")
_ADVICE_BY_DROP_REASON = {
    "without_speaker_change_probability": "Run `rensou build` on the dataset to estimate every speaker change.",
    "without_visual_relevance": "Run `rensou embed` on the dataset to score the relevance of any new recordings.",
}


class _SplitBuilder:
    def __init__(self) -> None:
        self._column_chunks: dict[str, list[NDArray[np.int32]]] = defaultdict(list)
        self._response_texts: list[pa.Array] = []

    def add_recording(self, table: pa.Table, recording_index: int, word_ids: dict[str, int]) -> None:
        for column in _TOKEN_COLUMNS:
            tokens = pc.list_flatten(table[column]).combine_chunks().dictionary_encode()
            dictionary_ids = np.array([word_ids[word] for word in tokens.dictionary.to_pylist()], np.int32)
            self._column_chunks[column].append(dictionary_ids[np.asarray(tokens.indices)])
            self._column_chunks[f"{column}_lengths"].append(np.asarray(pc.list_value_length(table[column])))
        for column in _WINDOW_COLUMNS:
            self._column_chunks[column].append(np.asarray(table[column]))
        self._column_chunks["recording"].append(np.full(len(table), recording_index, np.int32))
        self._response_texts += table["response"].cast(pa.large_string()).chunks

    def build_pairs(self) -> PairArrays:
        def pop_column(column: str) -> NDArray[np.int32]:
            return np.concatenate([np.empty(0, np.int32), *self._column_chunks.pop(column, [])])

        utterances, responses = (
            Sentences(pop_column(column), compute_offsets(pop_column(f"{column}_lengths"))) for column in _TOKEN_COLUMNS
        )
        windows = FrameWindows(*(pop_column(field.name) for field in fields(FrameWindows)))
        response_texts = pa.chunked_array(self._response_texts, pa.large_string())
        return PairArrays(utterances, np.arange(len(utterances) + 1), responses, windows, response_texts)


def load_dataset(
    source: Dataset | LinkedPairs, selection: PairSelection, item_split: str, progress: ProgressReporter
) -> LoadedData:
    if isinstance(source, LinkedPairs):
        dataset, source_ids, read_pairs = source.dataset, list(source.rows_by_recording), source.read_pairs
    else:
        dataset, source_ids, read_pairs = source, list(source.entries), functools.partial(source.read_shard, "pairs")
    validate_selection(dataset, selection)
    word_ids: dict[str, int] = defaultdict(itertools.count().__next__)
    builders, drop_counts = {name: _SplitBuilder() for name in SPLITS}, Counter[str]()
    recording_ids: list[str] = []
    items: list[PairItem] = []
    for completed, recording_id in enumerate(source_ids):
        progress.report_progress("Reading", completed, len(source_ids), f"{completed:,}/{len(source_ids):,} recordings")
        pairs = filter_pairs(dataset, recording_id, read_pairs(recording_id), selection, drop_counts)
        if not len(pairs):
            continue
        for split in pairs["split"].unique().to_pylist():  # there are several only if a linked file was edited
            split_pairs = pairs.filter(pc.equal(pairs["split"], split))
            builders[split].add_recording(split_pairs, len(recording_ids), word_ids)
            if split == item_split:
                items += [PairItem(**row) for row in split_pairs.select(_ITEM_COLUMNS).to_pylist()]
        recording_ids.append(recording_id)
    train, dev, test = (builder.build_pairs() for builder in builders.values())
    words, known_word_count = sort_vocabulary(list(word_ids), [train, dev, test])
    corpus = Corpus(words, known_word_count, train, dev, test, dataset, tuple(recording_ids))
    messages = [advice for reason, advice in _ADVICE_BY_DROP_REASON.items() if drop_counts[reason]]
    if isinstance(source, LinkedPairs):
        messages.append(f"The frames come from {dataset.layout.root}.")
    return LoadedData(corpus, items, detect_language("".join(words[:1000])), drop_counts, messages)
