"""A memory-mapped inverted index over the training utterances."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rensou.training.data.corpus import Corpus, IndexArray, PairArrays, Sentences, compute_offsets, concatenate_ranges
from rensou.training.interfaces import ProgressReporter
from rensou.training.retrieval.kernels import IdArray, WeightArray, compute_term_weights
from rensou.training.retrieval.terms import HASH_MULTIPLIER, HashArray, TermExtractor, deduplicate_terms

_EXAMPLES_PER_BLOCK = 20_000
_RANK_DECAY = 0.1
_TIE_BREAK_SCALE = 1e-5  # well above float32 rounding error


@dataclass(frozen=True, eq=False)
class InvertedIndex:
    """An index of examples (a candidate with its response), sorted by response in descending frequency.

    Each field is stored as FIELD_NAME.npy.
    """

    terms: HashArray  # sorted
    weights: WeightArray  # per term
    starts: IndexArray  # each term's offset in `postings`
    postings: IdArray  # the examples that contain each term
    scales: WeightArray  # per example: its prior divided by its vector norm
    responses: IdArray  # per example: its response index
    example_ids: IdArray
    example_offsets: IndexArray
    response_ids: IdArray
    response_offsets: IndexArray
    response_texts: NDArray[np.uint8]  # UTF-8; empty if the corpus has only tokens
    response_text_offsets: IndexArray
    words: NDArray[np.uint8]
    word_offsets: IndexArray

    @property
    def response_count(self) -> int:
        return len(self.response_offsets) - 1

    def save_arrays(self, directory: Path) -> None:
        for name, array in vars(self).items():
            np.save(directory / f"{name}.npy", array)

    @classmethod
    def load_arrays(cls, directory: Path) -> Self:
        return cls(*(np.asarray(np.load(directory / f"{field.name}.npy", mmap_mode="r")) for field in fields(cls)))

    def get_utterance(self, example_index: int) -> tuple[str, ...]:
        return self._decode_words(Sentences(self.example_ids, self.example_offsets)[example_index])

    def get_response(self, example_index: int) -> tuple[tuple[str, ...], str]:
        """Return the tokens and the original text of the example's response."""
        response_index = int(self.responses[example_index])
        tokens = self._decode_words(Sentences(self.response_ids, self.response_offsets)[response_index])
        return tokens, _unpack_string(self.response_texts, self.response_text_offsets, response_index)

    def _decode_words(self, word_ids: IdArray) -> tuple[str, ...]:
        return tuple(_unpack_string(self.words, self.word_offsets, word_id) for word_id in word_ids.tolist())


def compute_max_information(response_count: int) -> float:
    """Return the information of a term that occurs with only one response.

    The + 1 keeps the weight positive for a term that occurs uniformly with all responses.
    """
    return math.log(response_count + 1)


def build_index(corpus: Corpus, progress: ProgressReporter) -> InvertedIndex:
    train, words = corpus.train, corpus.words[: corpus.known_word_count]
    extractor = TermExtractor(words)
    first_pairs, pair_responses = _assign_response_indices(_hash_sentences(train.responses, extractor))
    candidate_indices, priors = _select_examples(train, pair_responses, extractor)
    examples = train.candidates.take(candidate_indices)
    example_responses = pair_responses[train.candidate_pair_indices[candidate_indices]]
    terms, starts, postings = _build_postings(examples, extractor, progress)
    weights, norms = compute_term_weights(
        starts, postings, example_responses, compute_max_information(len(first_pairs))
    )
    scales = (priors / norms).astype(np.float32)
    responses = train.responses.take(first_pairs)
    texts = [""] * len(responses) if train.response_texts is None else train.response_texts.take(first_pairs)
    return InvertedIndex(
        *(terms, weights, starts, postings, scales, example_responses),
        *(examples.ids, examples.offsets, responses.ids, responses.offsets),
        *_pack_strings(texts),
        *_pack_strings(words),
    )


def _hash_sentences(sentences: Sentences, extractor: TermExtractor) -> HashArray:
    hashes, lengths = np.zeros(len(sentences), np.uint64), sentences.lengths
    rows = np.arange(len(sentences))
    for position in range(lengths.max()):
        rows = rows[lengths[rows] > position]
        word_hashes = extractor.word_terms[sentences.ids[sentences.offsets[rows] + position]]
        hashes[rows] = (hashes[rows] ^ word_hashes) * HASH_MULTIPLIER
    return hashes


def _assign_response_indices(hashes: HashArray) -> tuple[IndexArray, IdArray]:
    """Index distinct responses by descending frequency. Return each one's first pair, and each pair's response."""
    _, first_indices, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((first_indices, -counts))
    return first_indices[order], np.argsort(order).astype(np.int32)[inverse]


def _select_examples(
    train: PairArrays, pair_responses: IdArray, extractor: TermExtractor
) -> tuple[IndexArray, NDArray[np.float64]]:
    """Return one candidate index per distinct example, and its prior, which decays from 1 with its best rank."""
    pair_indices = train.candidate_pair_indices
    responses = pair_responses[pair_indices]
    ranks = np.arange(len(pair_indices)) - train.candidate_offsets[pair_indices]
    hashes = _hash_sentences(train.candidates, extractor) * HASH_MULTIPLIER + responses.astype(np.uint64)
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.lexsort((first_indices, responses[first_indices]))
    best_ranks = np.full(len(first_indices), ranks.max())
    np.minimum.at(best_ranks, inverse, ranks)
    # Ties between the responses of one utterance are broken by frequency.
    counts = np.bincount(inverse)
    priors = (1.0 + best_ranks) ** -_RANK_DECAY * (1 - _TIE_BREAK_SCALE * np.log(counts.max() / counts))
    return first_indices[order], priors[order]


def _build_postings(
    examples: Sentences, extractor: TermExtractor, progress: ProgressReporter
) -> tuple[HashArray, IndexArray, IdArray]:
    """Return the sorted terms, their offsets and the postings.

    Blocks are sorted separately and then scattered into the result, which keeps peak memory near 8 bytes per posting.
    """
    blocks = []
    for start in range(0, len(examples), _EXAMPLES_PER_BLOCK):
        progress.report_progress("Indexing", start, len(examples), f"{start:,}/{len(examples):,} examples")
        block = examples.take(np.arange(start, min(start + _EXAMPLES_PER_BLOCK, len(examples))))
        block_terms, term_indices, rows = deduplicate_terms(*extractor.extract_terms(block))
        blocks.append((block_terms, np.bincount(term_indices), (rows + start).astype(np.int32)))
    terms = np.unique(np.concatenate([block_terms for block_terms, _, _ in blocks]))
    totals = np.zeros(len(terms), np.int64)
    for block_terms, counts, _ in blocks:
        totals[terms.searchsorted(block_terms)] += counts
    starts = compute_offsets(totals)
    postings, write_offsets = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for block_terms, counts, example_indices in blocks:
        term_indices = terms.searchsorted(block_terms)
        postings[concatenate_ranges(write_offsets[term_indices], counts)] = example_indices
        write_offsets[term_indices] += counts
    return terms, starts, postings


def _pack_strings(texts: list[str] | pa.ChunkedArray) -> tuple[NDArray[np.uint8], IndexArray]:
    array = pa.array(texts, pa.large_string()) if isinstance(texts, list) else texts.combine_chunks()
    _, offsets, data = array.buffers()
    return np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64)[: len(array) + 1]


def _unpack_string(data: NDArray[np.uint8], offsets: IndexArray, index: int) -> str:
    return data[offsets[index] : offsets[index + 1]].tobytes().decode()
