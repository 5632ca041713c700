"""A back-off n-gram language model as a state machine. A state is the trie node of the longest stored context.

The trie's root is followed by one node per vocabulary word, then <unk>, <s> and </s>. Negative word IDs are unknown.
"""

from typing import NamedTuple

import numpy as np

from rensou.training.smt.hash_index import NOT_FOUND, ROOT, find_id, unpack_key
from rensou.training.smt.kernels import (
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    jit_inline,
    jit_kernel,
    make_record_dtype,
    to_int64,
)

# The field names are stored in ngrams.npy. Scores are natural logarithms.
NGRAM_DTYPE = make_record_dtype(
    followers=np.int64,  # bit w % 64 is set for each word w that extends the n-gram; avoids most failed hash lookups
    probability=np.float32,
    ceiling=np.float32,  # upper bound on the last word's score over all left extensions of the n-gram
    backoff=np.float32,
    shorter=np.int32,  # the suffix node: the n-gram without its first word
    state=np.int32,  # the state after the n-gram
)
SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
UNK_OFFSET, BOS_OFFSET, EOS_OFFSET = range(3)  # a special token's ID is the vocabulary size plus its offset


class LanguageModel(NamedTuple):
    slots: Int32Array
    keys: Int64Array
    ngrams: RecordArray
    order: int
    vocabulary_size: int


@jit_inline
def get_initial_state(model: LanguageModel) -> int:
    state: int = model.ngrams[1 + model.vocabulary_size + BOS_OFFSET].state
    return state


@jit_inline
def may_contain_word(follower_mask: int, word: int) -> bool:
    """Test the bit of `word` in `follower_mask`. False positives are possible; false negatives are not."""
    return follower_mask >> (word & 63) & 1 != 0


@jit_inline
def back_off_to_unigram(model: LanguageModel, state: int) -> tuple[int, float, int]:
    """Return the unigram suffix of `state`, and the total backoff weight and follower mask of the skipped contexts."""
    backoff, follower_mask = 0.0, 0
    while state > model.vocabulary_size + len(SPECIAL_TOKENS):
        ngram = model.ngrams[state]
        state, backoff, follower_mask = ngram.shorter, backoff + ngram.backoff, follower_mask | ngram.followers
    return state, backoff, follower_mask


@jit_inline
def find_longest_match(model: LanguageModel, state: int, word: int) -> tuple[float, int]:
    """Return the total backoff weight and the node of the longest stored n-gram for `word` after `state`."""
    word = word if word >= 0 else model.vocabulary_size + UNK_OFFSET
    backoff = 0.0
    while state != ROOT:
        if may_contain_word(model.ngrams[state].followers, word):
            node = find_id(model.slots, model.keys, state, word)
            if node != NOT_FOUND:
                return backoff, node
        backoff += model.ngrams[state].backoff
        state = model.ngrams[state].shorter
    return backoff, 1 + word


@jit_inline
def score_word(model: LanguageModel, state: int, word: int) -> tuple[float, int]:
    """Return the log probability of `word` after `state`, and the next state."""
    backoff, node = find_longest_match(model, state, word)
    return backoff + model.ngrams[node].probability, to_int64(model.ngrams[node].state)


@jit_inline
def score_sentence_end(model: LanguageModel, state: int) -> float:
    return score_word(model, state, model.vocabulary_size + EOS_OFFSET)[0]


def score_phrases(model: LanguageModel, trie_keys: Int64Array) -> tuple[Float64Array, Int64Array]:
    """Return the context-free log probability and the length of every phrase in a trie."""
    scores, (states, lengths) = np.zeros(len(trie_keys)), np.zeros((2, len(trie_keys)), np.int64)
    _score_trie_nodes(model, trie_keys, scores, states, lengths)
    return scores, lengths


@jit_kernel
def _score_trie_nodes(
    model: LanguageModel, keys: Int64Array, scores: Float64Array, states: Int64Array, lengths: Int64Array
) -> None:
    for node in range(1, len(keys)):
        parent, word = unpack_key(keys[node])
        score, states[node] = score_word(model, states[parent], word)
        scores[node], lengths[node] = scores[parent] + score, lengths[parent] + 1
