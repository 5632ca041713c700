"""The speaker-change model: a small network scores the words at a boundary, and boosted trees add its context.

`benchmarks/turns/train.py` trains it. Inference needs only NumPy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.captions import WHITE, Pair
from rensou.transforms.turns.grouping import Segmentation
from rensou.transforms.turns.speaker_change.features import extract_features
from rensou.transforms.turns.speaker_change.hashing import hash_sentence, split_sentences

MODEL_PATH = Path(__file__).with_name("model.npz")

_BATCH_SIZE = 512  # pairs; bounds the memory of the embedding lookup and the tree traversal
_MIN_PROBABILITY = 0.001  # 0 and 1 are reserved for what the captions say

Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class LexicalNetwork:
    """Scores the last sentence of an utterance with the first sentence of its response."""

    embeddings: NDArray[np.int8]  # (2, buckets, dimensions): for utterances and for responses
    embedding_scale: Floats  # ()
    hidden_weights: Floats  # (3 × dimensions, hidden)
    hidden_bias: Floats  # (hidden,)
    output_weights: Floats  # (hidden,)

    def compute_scores(self, endings: Sequence[Sequence[int]], beginnings: Sequence[Sequence[int]]) -> Floats:
        first, second = self._embed_sentences(endings, 0), self._embed_sentences(beginnings, 1)
        hidden = np.hstack([first, second, first * second]) @ self.hidden_weights + self.hidden_bias
        return np.asarray(np.maximum(hidden, 0) @ self.output_weights)

    def _embed_sentences(self, sentences: Sequence[Sequence[int]], table_index: int) -> Floats:
        vectors = self.embeddings[table_index].take(np.fromiter(chain.from_iterable(sentences), np.intp), axis=0)
        offsets = np.cumsum([0, *map(len, sentences[:-1])])
        return np.asarray(np.add.reduceat(vectors, offsets, dtype=np.float32) * self.embedding_scale)


@dataclass(frozen=True, slots=True)
class TreeEnsemble:
    """Complete binary trees in heap order: node n has the children 2n and 2n + 1, and the root is node 1."""

    split_features: NDArray[np.int16]  # (trees, leaves)
    split_thresholds: Floats  # (trees, leaves); a greater value goes to the right
    leaf_values: Floats  # (trees, leaves)

    def compute_logits(self, features: Floats) -> Floats:
        tree_count, leaf_count = self.leaf_values.shape
        tree_offsets = np.arange(tree_count) * leaf_count
        row_offsets = np.arange(len(features))[:, None] * features.shape[1]
        nodes = np.ones((1, tree_count), np.intp)  # (pairs, trees) after the first step
        for _ in range(leaf_count.bit_length() - 1):
            indices = nodes + tree_offsets
            values = features.take(self.split_features.take(indices) + row_offsets)
            nodes = 2 * nodes + (values > self.split_thresholds.take(indices))
        return np.asarray(self.leaf_values.take(nodes + (tree_offsets - leaf_count)).sum(axis=1))


@cache
def load_model() -> tuple[LexicalNetwork, TreeEnsemble]:
    with np.load(MODEL_PATH) as arrays:
        return (
            LexicalNetwork(*(arrays[name] for name in LexicalNetwork.__match_args__)),
            TreeEnsemble(*(arrays[name] for name in TreeEnsemble.__match_args__)),
        )


def add_change_probabilities(segmentation: Segmentation, pairs: Sequence[Pair]) -> list[Pair]:
    """Return `pairs` with `speaker_change_probability`: 1 or 0 if `speaker_changed` is known, else an estimate."""
    open_pairs = [pair for pair in pairs if pair.speaker_changed is None]
    estimates = iter(_estimate_probabilities(segmentation, open_pairs, pairs) if open_pairs else ())
    return [
        Pair(pair.utterance, pair.response, changed, next(estimates) if changed is None else float(changed))
        for pair in pairs
        for changed in [pair.speaker_changed]
    ]


def compute_lexical_scores(network: LexicalNetwork, segmentation: Segmentation, pairs: Sequence[Pair]) -> Floats:
    """Return the lexical score of each of `pairs`. The network knows only Japanese, so others score 0."""
    if not segmentation.conventions.is_japanese:
        return np.zeros(len(pairs), np.float32)
    turns, hash_once = segmentation.turns, cache(hash_sentence)
    endings = [hash_once(split_sentences(turns[pair.utterance].tokens)[-1]) for pair in pairs]
    beginnings = [hash_once(split_sentences(turns[pair.response].tokens)[0]) for pair in pairs]
    return np.concatenate([network.compute_scores(endings[batch], beginnings[batch]) for batch in _get_batches(pairs)])


def estimate_white_ratio(segmentation: Segmentation, pairs: Sequence[Pair]) -> float:
    """Return the probability that a new speaker who is not named is white. It is 1 in captions without colours.

    If main characters have colours, two white turns in succession are evidence of one speaker: a change would often
    have shown as a colour. The odds of a change are multiplied by this ratio.
    """
    groups = segmentation.groups
    response_colours = [
        groups[pair.response].phrases[0].colour
        for pair in pairs
        if pair.speaker_changed
        and groups[pair.utterance].phrases[0].colour != WHITE
        and groups[pair.response].phrases[0].speaker_name is None
    ]
    return (response_colours.count(WHITE) + 1) / (len(response_colours) + 1)


def _estimate_probabilities(
    segmentation: Segmentation, open_pairs: Sequence[Pair], pairs: Sequence[Pair]
) -> list[float]:
    network, trees = load_model()
    lexical_scores = compute_lexical_scores(network, segmentation, open_pairs)
    features = np.column_stack([extract_features(segmentation, open_pairs), lexical_scores])
    logits = np.concatenate([trees.compute_logits(features[batch]) for batch in _get_batches(open_pairs)])
    probabilities = 1 / (1 + np.exp(-logits.astype(np.float64) - math.log(estimate_white_ratio(segmentation, pairs))))
    return list(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY).round(3).tolist())


def _get_batches(pairs: Sequence[Pair]) -> list[slice]:
    return [slice(start, start + _BATCH_SIZE) for start in range(0, len(pairs), _BATCH_SIZE)]
