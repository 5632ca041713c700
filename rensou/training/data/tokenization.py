"""Tokenisation and detokenisation, shared by training and inference."""

from collections.abc import Sequence

from rensou.transforms.text import join_tokens, normalise_text, tokenise_text


def split_words(text: str, pretokenized: bool) -> tuple[str, ...]:
    return tuple(text.split()) if pretokenized else tokenise_text(normalise_text(text))


def join_words(words: Sequence[str], pretokenized: bool) -> str:
    return " ".join(words) if pretokenized else join_tokens(words)
