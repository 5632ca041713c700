"""The `retrieval` stage and its responder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rensou.training.data.corpus import IndexArray, Sentences, compute_offsets
from rensou.training.interfaces import (
    ExplainedPhrase,
    Explanation,
    FeatureScore,
    Prompt,
    Reply,
    ReplyOptions,
    Stage,
    TrainingJob,
)
from rensou.training.retrieval.index import InvertedIndex, build_index, compute_max_information
from rensou.training.retrieval.kernels import WeightArray, find_nearest_examples
from rensou.training.retrieval.terms import TermExtractor, deduplicate_terms

_RANK_DECAY = 0.2


@dataclass(frozen=True)
class RetrievalSettings:
    """Retrieval has no settings: term weights are estimated from the data."""


class Retriever:
    """Exact nearest-neighbour search. For one candidate, an example's score is its cosine similarity times its prior.

    For several candidates, the query is their element-wise maximum. A mean would favour the common phrases that all
    candidates share over a keyword that only one of them recognised correctly.
    """

    def __init__(self, index: InvertedIndex) -> None:
        self._index = index

    def generate_replies(self, prompts: Sequence[Prompt], options: ReplyOptions) -> list[list[Reply]]:
        index, k = self._index, min(options.k, self._index.response_count)
        replies = []
        for prompt in prompts:
            query = self._build_query(prompt.candidates)
            examples, scores = find_nearest_examples(
                *query, index.starts, index.postings, index.scales, index.responses, k
            )
            matches = zip(examples, scores.tolist(), strict=True)
            replies.append([self._build_reply(prompt, example, score, options) for example, score in matches])
        return replies

    def _build_query(self, candidates: Sequence[Sequence[str]]) -> tuple[IndexArray, WeightArray]:
        """Return the indices of the indexed terms in `candidates`, and each term's contribution to the dot product."""
        index, word_ids = self._index, dict[str, int]()
        ids = np.array([word_ids.setdefault(word, len(word_ids)) for words in candidates for word in words], np.int32)
        sentences = Sentences(ids, compute_offsets(np.array([len(words) for words in candidates])))
        query_terms, local_indices, rows = deduplicate_terms(*TermExtractor(list(word_ids)).extract_terms(sentences))
        term_indices = index.terms.searchsorted(query_terms).clip(max=len(index.terms) - 1)
        is_indexed = index.terms[term_indices] == query_terms
        unseen_weight = compute_max_information(index.response_count) ** 2
        squared_weights = np.where(is_indexed, index.weights[term_indices], unseen_weight) ** 2
        norms = np.sqrt(np.bincount(rows, squared_weights[local_indices]))
        candidate_scales = np.arange(1, len(candidates) + 1) ** -_RANK_DECAY / norms
        term_starts = np.flatnonzero(np.diff(local_indices, prepend=-1))
        query_weights = np.maximum.reduceat(candidate_scales[rows], term_starts) * squared_weights
        return term_indices[is_indexed], query_weights[is_indexed].astype(np.float32)

    def _build_reply(self, prompt: Prompt, example_index: int, score: float, options: ReplyOptions) -> Reply:
        tokens, text = self._index.get_response(example_index)
        utterance = self._index.get_utterance(example_index)
        explanation = Explanation((ExplainedPhrase(utterance, tokens, 0),), (FeatureScore("similarity", score, 1.0),))
        # All candidates contribute to the score. The reply reports the one with the largest word overlap.
        overlaps = [len(set(utterance).intersection(candidate)) for candidate in prompt.candidates]
        return Reply(tokens, score, overlaps.index(max(overlaps)), (), explanation if options.explain else None, text)


def _train_stage(job: TrainingJob[RetrievalSettings]) -> dict[str, int]:
    index = build_index(job.corpus, job.progress)
    index.save_arrays(job.output_directory)
    return {"examples": len(index.responses), "responses": index.response_count}


def _load_responder(directory: Path, device: str) -> Retriever:
    return Retriever(InvertedIndex.load_arrays(directory))


retrieval = Stage(RetrievalSettings, _train_stage, _load_responder)
