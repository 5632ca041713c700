"""Corpus-level metrics, as per-pair statistics that can be summed over any subset of the pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from rensou.training.data.corpus import Tokens
from rensou.transforms.text import normalise_for_matching

_SACREBLEU_BATCH_SIZE = 1000  # pairs; sacreBLEU keeps all n-grams of its input in memory
_COPY_JACCARD_THRESHOLD = 0.8


@dataclass(frozen=True, eq=False)
class MetricStatistics:
    """Per-pair sufficient statistics of a metric, so that resampling needs only sums."""

    counts: NDArray[np.float64]  # (pair_count, statistic_count)
    compute_value: Callable[[NDArray[np.float64]], float]  # takes `counts` summed over pairs
    signature: str | None = None


def collect_bleu_statistics(replies: Sequence[Tokens], references: Sequence[Tokens]) -> MetricStatistics:
    return _collect_sacrebleu_statistics(BLEU(tokenize="none", force=True), replies, references)


def collect_chrf_statistics(replies: Sequence[Tokens], references: Sequence[Tokens]) -> MetricStatistics:
    return _collect_sacrebleu_statistics(CHRF(), replies, references)


def _collect_sacrebleu_statistics(
    metric: Any, replies: Sequence[Tokens], references: Sequence[Tokens]
) -> MetricStatistics:
    """Use the two private methods behind sacreBLEU's paired tests: its public API does not expose chrF's counts."""
    reply_texts, reference_texts = ([" ".join(tokens) for tokens in side] for side in (replies, references))
    counts = []
    for start in range(0, len(reply_texts), _SACREBLEU_BATCH_SIZE):
        batch = slice(start, start + _SACREBLEU_BATCH_SIZE)
        counts += metric._extract_corpus_statistics(reply_texts[batch], [reference_texts[batch]])
    return MetricStatistics(
        np.array(counts, np.float64),
        lambda totals: metric._compute_score_from_stats(totals.astype(int).tolist()).score,
        str(metric.get_signature()),
    )


def collect_cross_entropy_statistics(
    log_likelihoods: Sequence[float], references: Sequence[Tokens]
) -> MetricStatistics:
    """Nats per token: the logarithm of the perplexity. The end token of each reference counts as one token."""
    counts = np.column_stack([log_likelihoods, [len(tokens) + 1 for tokens in references]])
    return MetricStatistics(counts, lambda totals: float(-totals[0] / totals[1]))


def collect_mean_statistics(values: Sequence[float], scale: float = 1.0) -> MetricStatistics:
    counts = np.column_stack([values, np.ones(len(values))])
    return MetricStatistics(counts, lambda totals: float(scale * totals[0] / totals[1]))


def collect_exact_match_statistics(replies: Sequence[Tokens], references: Sequence[Tokens]) -> MetricStatistics:
    """The percentage of `replies` that equal their reference, ignoring punctuation."""

    def get_match_key(tokens: Tokens) -> str:
        return normalise_for_matching("".join(tokens)) or "".join(tokens)

    pairs = zip(replies, references, strict=True)
    return collect_mean_statistics(
        [get_match_key(reply) == get_match_key(reference) for reply, reference in pairs], 100
    )


def collect_copy_statistics(replies: Sequence[Tokens], utterances: Sequence[Tokens]) -> MetricStatistics:
    """The percentage of `replies` whose token set has a Jaccard index of at least 0.8 with the utterance's."""
    token_sets = zip(map(set, replies), map(set, utterances), strict=True)
    similarities = (len(reply & utterance) / (len(reply | utterance) or 1) for reply, utterance in token_sets)
    return collect_mean_statistics([similarity >= _COPY_JACCARD_THRESHOLD for similarity in similarities], 100)


def compute_distinct_n(replies: Sequence[Tokens], order: int) -> float:
    """Return the ratio of unique n-grams to all n-grams. It depends on the number of replies, so it has no interval."""
    ngrams = [tuple(tokens[start : start + order]) for tokens in replies for start in range(len(tokens) - order + 1)]
    return len(set(ngrams)) / len(ngrams) if ngrams else 0.0
