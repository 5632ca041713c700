"""Represents a sentence by hashes of its words and affixes, so that the model holds no text."""

from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

BUCKET_COUNT = 1 << 14
FINAL_PUNCTUATION = "。!?…〜ーっッ」』” .、"

_MAX_TOKENS = 32
_TERMINATORS = frozenset("。!?")
_SENTENCE_SUFFIXES = _TERMINATORS | {"」"}

Tokens = tuple[str, ...]


def split_sentences(tokens: Tokens) -> list[Tokens]:
    if _TERMINATORS.isdisjoint(tokens[:-1]):
        return [tokens]
    starts = [
        index
        for index in range(1, len(tokens))
        if tokens[index - 1] in _TERMINATORS and tokens[index] not in _SENTENCE_SUFFIXES
    ]
    return [tokens[start:end] for start, end in zip([0, *starts], [*starts, len(tokens)], strict=True)]


def hash_sentence(tokens: Tokens) -> Sequence[int]:
    """Return the buckets of the beginning, ending, length and words of a sentence."""
    text = "".join(tokens).rstrip("。")
    stem = text.rstrip(FINAL_PUNCTUATION)
    last, punctuation = stem[-1:], text[len(stem) :][:2]
    affixes = (
        *(f"^{text[:1]}", f"^^{text[:2]}", f"^^^{text[:3]}", f"<{tokens[0]}"),
        *(f"{last}$", f"{stem[-2:]}$$", f"{stem[-3:]}$$$", f"{stem[-4:]}$$$$"),
        *(f"{last}{punctuation}>", f"{punctuation}>>", f"#{int(len(text) ** 0.6)}"),
    )
    return [*map(_hash_string, affixes), *map(_hash_string, dict.fromkeys(tokens[-_MAX_TOKENS:]))]


@lru_cache(maxsize=1 << 15)
def _hash_string(text: str) -> int:
    return crc32(text.encode()) % BUCKET_COUNT
