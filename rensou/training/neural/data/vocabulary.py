"""A model's vocabulary. The two special tokens have ids but no strings, so no word can collide with them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.errors import UsageError
from rensou.training.data.corpus import Corpus, Sentences, compute_offsets

END_ID = 0  # also the start and padding token
UNKNOWN_ID = 1
SPECIAL_TOKEN_COUNT = 2


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]  # a prefix of `Corpus.words`

    @classmethod
    def from_corpus(cls, corpus: Corpus, min_count: int, max_size: int) -> Self:
        """Keep the `max_size` most frequent training words that occur at least `min_count` times."""
        known_word_count = corpus.known_word_count
        counts = sum(count_words(side, known_word_count) for side in (corpus.train.candidates, corpus.train.responses))
        frequent_word_count = int(np.count_nonzero(np.asarray(counts)[:known_word_count] >= min_count))
        if not frequent_word_count:
            raise UsageError(f"No word occurs {min_count} times in the training pairs: lower the setting min_count.")
        return cls(corpus.words[: min(frequent_word_count, max_size)])

    def __len__(self) -> int:
        return SPECIAL_TOKEN_COUNT + len(self.words)

    def map_corpus_ids(self, sentences: Sentences) -> Sentences:
        """Convert corpus token ids to model token ids."""
        model_ids = np.where(sentences.ids < len(self.words), sentences.ids + SPECIAL_TOKEN_COUNT, UNKNOWN_ID)
        return Sentences(model_ids.astype(np.int32), sentences.offsets)

    def encode_sentences(self, sentences: Sequence[Sequence[str]]) -> Sentences:
        ids = [self._word_ids.get(word, UNKNOWN_ID) for sentence in sentences for word in sentence]
        lengths = np.array([len(sentence) for sentence in sentences], np.int64)
        return Sentences(np.array(ids, np.int32), compute_offsets(lengths))

    def decode_ids(self, token_ids: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.words[token_id - SPECIAL_TOKEN_COUNT] for token_id in token_ids)

    def compute_unigram_log_probabilities(self, responses: Sentences) -> NDArray[np.float64]:
        """Return the log probability of each model token id in `responses`, with add-one smoothing."""
        counts = count_words(responses, len(self.words))
        smoothed_counts = np.concatenate([[len(responses), counts[-1]], counts[:-1]]) + 1.0
        return np.asarray(np.log(smoothed_counts / smoothed_counts.sum()))

    @functools.cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: token_id for token_id, word in enumerate(self.words, SPECIAL_TOKEN_COUNT)}


def count_words(sentences: Sentences, id_limit: int) -> NDArray[np.int64]:
    """Return the count of each token id below `id_limit`, followed by the total count of all other ids."""
    counts, block_size = np.zeros(id_limit + 1, np.int64), 1 << 22
    for start in range(0, len(sentences.ids), block_size):
        counts += np.bincount(np.minimum(sentences.ids[start : start + block_size], id_limit), minlength=id_limit + 1)
    return counts
