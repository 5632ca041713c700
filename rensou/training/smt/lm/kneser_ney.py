"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), as in KenLM."""

import numpy as np

from rensou.training.data.corpus import Sentences
from rensou.training.smt.hash_index import ROOT, HashIndex, create_trie, pack_keys, unpack_keys
from rensou.training.smt.kernels import Float64Array, Int32Array
from rensou.training.smt.lm.language_model import BOS_OFFSET, EOS_OFFSET, NGRAM_DTYPE, SPECIAL_TOKENS, LanguageModel

_FALLBACK_DISCOUNTS = np.array([0.5, 1.0, 1.5])
_BOS_LOG_PROBABILITY = -99 * np.log(10)  # the ARPA convention for <s>


def compute_discounts(counts: Float64Array) -> Float64Array:
    """Return the discount to subtract from each of `counts`.

    The estimate requires non-zero counts of counts for 1 to 4. In a corpus of a few frequently repeated responses they
    are zero, or so small that the estimate is out of range. Fixed discounts are then used, as with KenLM's
    --discount_fallback.
    """
    count_of_counts = np.bincount(np.minimum(counts, 5).astype(np.int64), minlength=5)[1:5]
    k = np.arange(1, 4)
    discounts = _FALLBACK_DISCOUNTS
    if count_of_counts.all():
        n1, n2 = count_of_counts[:2]
        estimate = k - (k + 1) * n1 / (n1 + 2 * n2) * count_of_counts[1:] / count_of_counts[:3]
        discounts = estimate if (estimate > 0).all() else _FALLBACK_DISCOUNTS
    return np.append(0.0, discounts)[np.minimum(counts, 3).astype(np.int64)]


def estimate_language_model(sentences: Sentences, vocabulary_size: int, order: int) -> LanguageModel:
    trie, levels, suffixes, counts = _count_ngrams(sentences, vocabulary_size, order)
    contexts, words = unpack_keys(np.maximum(trie.keys, 0))
    probabilities, backoffs = np.zeros(len(trie)), np.ones(len(trie))
    probabilities[ROOT] = 1 / (np.count_nonzero(counts[levels[0]]) + 1)  # uniform over the observed words and <unk>
    for level in levels:
        context, discounts = contexts[level], compute_discounts(counts[level])
        totals = np.bincount(context, counts[level])[context]
        backoffs[context] = np.bincount(context, discounts)[context] / totals
        probabilities[level] = (counts[level] - discounts) / totals + backoffs[context] * probabilities[suffixes[level]]
    ngrams = np.zeros(len(trie), NGRAM_DTYPE)
    ngrams["probability"], ngrams["backoff"], ngrams["shorter"] = np.log(probabilities), np.log(backoffs), suffixes
    ngrams["probability"][1 + vocabulary_size + BOS_OFFSET] = _BOS_LOG_PROBABILITY
    np.bitwise_or.at(ngrams["followers"], contexts, np.int64(1) << words % 64)
    for level in levels:
        nodes = np.arange(level.start, level.stop)
        ngrams["state"][level] = np.where(ngrams["followers"][level], nodes, ngrams["state"][suffixes[level]])
    upper_bounds = ngrams["probability"].copy()
    for level in reversed(levels):
        np.maximum.at(upper_bounds, suffixes[level], upper_bounds[level].copy())
    ngrams["ceiling"] = upper_bounds
    trie = trie.make_compact_copy()
    return LanguageModel(trie.slots, trie.keys, ngrams, order, vocabulary_size)


def _count_ngrams(
    sentences: Sentences, vocabulary_size: int, order: int
) -> tuple[HashIndex, list[slice], Int32Array, Float64Array]:
    """Return the n-gram trie, the node range of each order, and each node's suffix node and adjusted count."""
    bos, eos = vocabulary_size + BOS_OFFSET, vocabulary_size + EOS_OFFSET
    boundaries = np.repeat(sentences.offsets, 2)[1:-1]
    text = np.insert(sentences.ids, boundaries, np.tile([bos, eos], len(sentences)))
    trie = create_trie()
    trie.add_keys(np.arange(vocabulary_size + len(SPECIAL_TOKENS), dtype=np.int64))
    levels = [slice(1, len(trie))]
    suffixes = np.full(len(trie), ROOT, np.int32)
    starts, nodes = np.arange(len(text)), text + 1  # nodes[p] is the n-gram that starts at position p
    # The adjusted count is the number of distinct left extensions. Highest-order n-grams and those that start with <s>
    # use their raw count.
    bos_nodes = []
    for length in range(1, order):
        if length > 1:
            bos_nodes.append(nodes[starts[text[starts] == bos]])
        starts = starts[text[starts + length - 1] != eos]
        extended_nodes = trie.add_keys(pack_keys(nodes[starts], text[starts + length]))
        levels.append(slice(len(suffixes), len(trie)))
        suffixes = np.pad(suffixes, (0, len(trie) - len(suffixes)))
        suffixes[extended_nodes] = nodes[starts + 1]
        nodes[starts] = extended_nodes
    counts = np.bincount(np.concatenate([*bos_nodes, nodes[starts], suffixes]), minlength=len(trie)).astype(float)
    counts[1 + bos] = 0
    return trie, levels, suffixes, counts
