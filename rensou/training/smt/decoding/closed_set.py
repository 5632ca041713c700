"""Minimum Bayes risk selection from a closed set of responses.

A phrase-based decoder emits part of a response for every source phrase. For a new wording of a question it therefore
splices parts of different responses, although its k-best lists usually contain the correct response's key words.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rensou.training.data.corpus import Sentences
from rensou.training.interfaces import Explanation, FeatureScore, Reply
from rensou.training.smt.bitext import assign_sentence_ids

EVIDENCE_SIZE = 20  # decoder hypotheses per recognition candidate
_POSTERIOR_SCALE = 0.1  # decoder scores are too peaked to be used as log probabilities
_MIN_PAIRS_PER_RESPONSE = 10
# The fraction of pairs with a unique response is the Good-Turing estimate of the probability of a new response.
_MAX_UNIQUE_FRACTION = 0.01

Response = tuple[str, ...]


def is_closed_set(responses: Sentences) -> bool:
    """Return True if new pairs are expected to reuse the responses of the training pairs."""
    counts = np.bincount(assign_sentence_ids(responses))
    unique_count = int(np.count_nonzero(counts == 1))
    is_dense = len(responses) >= _MIN_PAIRS_PER_RESPONSE * len(counts)
    return is_dense and unique_count <= _MAX_UNIQUE_FRACTION * len(responses)


class ClosedResponseSet:
    """Ranks `responses` by the expected cosine similarity of their IDF-weighted words to the decoder's hypotheses."""

    def __init__(self, responses: Sequence[Response]) -> None:
        self.responses = responses
        self._indices_by_word: dict[str, list[int]] = defaultdict(list)
        for index, response in enumerate(responses):
            for word in dict.fromkeys(response):
                self._indices_by_word[word].append(index)
        self._weights = {
            word: math.log((len(responses) + 1) / len(indices)) ** 2 for word, indices in self._indices_by_word.items()
        }
        self._norms = [self._compute_norm(response) for response in responses]

    def select_replies(self, hypotheses: Sequence[Reply], k: int) -> list[Reply]:
        """Return up to `k` responses, best first, or none if `hypotheses` share no word with any response.

        Each reply has the recognition candidate and the phrases of the hypothesis that supports it most.
        """
        best_score = max(hypothesis.score for hypothesis in hypotheses)
        posteriors = [math.exp(_POSTERIOR_SCALE * (hypothesis.score - best_score)) for hypothesis in hypotheses]
        expected_words: dict[str, float] = defaultdict(float)
        total = sum(posteriors)
        for hypothesis, posterior in zip(hypotheses, posteriors, strict=True):
            norm = self._compute_norm(hypothesis.tokens)
            for word in self._get_known_words(hypothesis.tokens):
                expected_words[word] += posterior / total / norm
        similarities: dict[int, float] = defaultdict(float)
        for word, expectation in expected_words.items():
            for index in self._indices_by_word[word]:
                similarities[index] += expectation * self._weights[word] / self._norms[index]
        replies = []
        for index in sorted(similarities, key=lambda index: (-similarities[index], index))[:k]:
            response, score = self.responses[index], similarities[index]
            support, _ = max(
                zip(hypotheses, posteriors, strict=True),
                key=lambda pair: pair[1] * self._compute_norm([word for word in pair[0].tokens if word in response]),
            )
            features = (FeatureScore("expected similarity", score, 1.0),)
            explanation = support.explanation and Explanation(support.explanation.phrases, features)
            replies.append(replace(support, tokens=response, score=score, explanation=explanation))
        return replies

    def _get_known_words(self, words: Sequence[str]) -> list[str]:
        return [word for word in dict.fromkeys(words) if word in self._weights]

    def _compute_norm(self, words: Sequence[str]) -> float:
        return math.sqrt(sum(self._weights[word] for word in self._get_known_words(words)))
