"""Tokenised pairs as flat NumPy arrays of token ids, 4 bytes per token."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

    from rensou.storage.dataset.reader import Dataset

Tokens = Sequence[str]
IndexArray = NDArray[np.int64]
SPLITS = ("train", "dev", "test")

_TEXT_HASH_BATCH_SIZE = 100_000


def compute_offsets(lengths: NDArray[np.integer]) -> IndexArray:
    """Return the cumulative sum of `lengths`, with a leading 0."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def concatenate_ranges(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> IndexArray:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    offsets = compute_offsets(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


@dataclass(frozen=True, eq=False)
class Sentences:
    """Sentence i is `ids[offsets[i] : offsets[i + 1]]`. An id indexes `Corpus.words`. Both arrays are read-only."""

    ids: NDArray[np.int32]
    offsets: IndexArray  # starts with 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[np.int32]:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> IndexArray:
        return np.diff(self.offsets)

    def take(self, rows: NDArray[np.integer]) -> "Sentences":
        """Return a copy of the sentences at `rows`, like `numpy.take`."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return Sentences(self.ids[concatenate_ranges(self.offsets[rows], lengths)], compute_offsets(lengths))

    def to_tokens(self, words: Sequence[str]) -> list[list[str]]:
        return [[words[token_id] for token_id in self[row].tolist()] for row in range(len(self))]


@dataclass(frozen=True, eq=False)
class FrameWindows:
    """The frame windows of each pair. The pairs of one recording are contiguous and in turn order."""

    recording: NDArray[np.int32]  # index into `Corpus.recording_ids`
    first_frame: NDArray[np.int32]
    frame_count: NDArray[np.int32]
    response_first_frame: NDArray[np.int32]
    response_frame_count: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class PairArrays:
    """The pairs of one split. No sentence is empty, and every pair has at least one candidate."""

    candidates: Sentences  # pair i has rows candidate_offsets[i] to candidate_offsets[i + 1] - 1, best first
    candidate_offsets: IndexArray
    responses: Sentences
    windows: FrameWindows | None = None  # None for text files
    response_texts: "pa.ChunkedArray | None" = None  # before normalisation and tokenisation

    def __len__(self) -> int:
        return len(self.responses)

    @property
    def utterances(self) -> Sentences:
        """The best candidate of each pair. Without speech recognition, that is the utterance itself."""
        if len(self.candidates) == len(self):
            return self.candidates
        return self.candidates.take(self.candidate_offsets[:-1])

    @property
    def candidate_pair_indices(self) -> IndexArray:
        """N-best training pairs `candidates[j]` with `responses[candidate_pair_indices[j]]`."""
        return np.repeat(np.arange(len(self)), np.diff(self.candidate_offsets))

    def take(self, rows: IndexArray, nbest: int | None = None) -> "PairArrays":
        """Return a copy of the pairs at `rows`, with at most `nbest` candidates each."""
        candidate_counts = np.minimum(np.diff(self.candidate_offsets)[rows], nbest or len(self.candidates))
        return PairArrays(
            self.candidates.take(concatenate_ranges(self.candidate_offsets[rows], candidate_counts)),
            compute_offsets(candidate_counts),
            self.responses.take(rows),
            self.windows and FrameWindows(*(column[rows] for column in vars(self.windows).values())),
            None if self.response_texts is None else self.response_texts.take(rows),
        )


@dataclass(frozen=True, eq=False)
class Corpus:
    """The selected pairs, already limited to `train_nbest` candidates. Only `dev` and `test` may be empty.

    `words` is the vocabulary of both sides, by descending frequency in `train`, without special tokens. Words from
    index `known_word_count` on do not occur in `train`, and must not leak into a model. A word contains no
    whitespace, but may be any other string, including `<s>` and `|||`.
    """

    words: list[str] = field(repr=False)
    known_word_count: int
    train: PairArrays
    dev: PairArrays
    test: PairArrays
    dataset: "Dataset | None" = None
    recording_ids: tuple[str, ...] = field(default=(), repr=False)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all data that training reads."""
        digest = xxhash.xxh3_128(" ".join(self.words[: self.known_word_count]).encode())
        if (texts := self.train.response_texts) is not None:
            for start in range(0, len(texts), _TEXT_HASH_BATCH_SIZE):
                digest.update("\n".join(texts.slice(start, _TEXT_HASH_BATCH_SIZE).to_pylist()).encode())
        for pairs in (self.train, self.dev):
            arrays: list[NDArray[np.integer]] = [pairs.candidate_offsets]
            for sentences in (pairs.candidates, pairs.responses):
                arrays += [sentences.offsets, np.minimum(sentences.ids, self.known_word_count)]
                unknown_ids = sentences.ids[sentences.ids >= self.known_word_count]
                digest.update(" ".join(self.words[token_id] for token_id in unknown_ids).encode())
            if pairs.windows and self.dataset:
                arrays += [column for name, column in vars(pairs.windows).items() if name != "recording"]
                for recording_index in np.unique(pairs.windows.recording):
                    entry = self.dataset.entries[self.recording_ids[recording_index]]
                    digest.update(entry.shards["frames"].checksum.encode())
            for array in arrays:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def limit_candidates(self, nbest: int | None) -> "Corpus":
        """Return the corpus with only the first `nbest` candidates of each pair. None keeps all."""
        splits = self.train, self.dev, self.test
        if nbest is None or all(np.diff(pairs.candidate_offsets).max(initial=0) <= nbest for pairs in splits):
            return self
        train, dev, test = (pairs.take(np.arange(len(pairs)), nbest) for pairs in splits)
        words, known_word_count = sort_vocabulary(self.words, [train, dev, test])
        return replace(self, words=words, known_word_count=known_word_count, train=train, dev=dev, test=test)

    @classmethod
    def from_tokens(
        cls,
        train: Iterable[tuple[Sequence[Tokens], Tokens]],
        dev: Iterable[tuple[Sequence[Tokens], Tokens]] = (),
        test: Iterable[tuple[Sequence[Tokens], Tokens]] = (),
    ) -> Self:
        """Build a corpus from (candidates, response) rows, such as `([["good", "day"]], ["hello"])`."""
        word_ids: dict[str, int] = {}

        def encode_sentences(sentences: list[Tokens]) -> Sentences:
            ids = [word_ids.setdefault(word, len(word_ids)) for word in itertools.chain.from_iterable(sentences)]
            lengths = np.array([len(sentence) for sentence in sentences], np.int64)
            return Sentences(np.array(ids, np.int32), compute_offsets(lengths))

        splits = [
            PairArrays(
                encode_sentences([candidate for candidates, _ in rows for candidate in candidates]),
                compute_offsets(np.array([len(candidates) for candidates, _ in rows], np.int64)),
                encode_sentences([response for _, response in rows]),
            )
            for rows in map(list, (train, dev, test))
        ]
        words, known_word_count = sort_vocabulary(list(word_ids), splits)
        return cls(words, known_word_count, splits[0], splits[1], splits[2])


def sort_vocabulary(words: Sequence[str], splits: Sequence[PairArrays]) -> tuple[list[str], int]:
    """Sort `words` by descending frequency in `splits[0]`, and remap the token ids of `splits` in place.

    Returns the sorted words, and the number of them that occur in `splits[0]`.
    """
    train = splits[0]
    counts = np.zeros(len(words), np.int64)
    for sentences in (train.candidates, train.responses):
        np.add.at(counts, sentences.ids, 1)
    frequencies = counts.tolist()
    order = sorted(range(len(words)), key=lambda token_id: (-frequencies[token_id], words[token_id]))
    new_ids = np.argsort(order).astype(np.int32)
    for pairs in splits:
        for sentences in (pairs.candidates, pairs.responses):
            sentences.ids[:] = new_ids[sentences.ids]
    return [words[token_id] for token_id in order], int(np.count_nonzero(counts))
