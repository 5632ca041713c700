"""Character encoding detection for user-supplied text files."""

import re
from collections.abc import Sequence
from typing import IO

import chardet

# A ratings file has only a few short non-ASCII names, so unrestricted detection would often select a wrong encoding.
SPREADSHEET_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp932", "cp1252")

_MAX_EXAMINED_BYTES = 1 << 22
_SAMPLE_BYTES = 1 << 20
_PLAIN_ASCII = bytes([*b"\t\n\r", *range(0x20, 0x7F)])
_WORD_SEPARATOR_PATTERN = re.compile(rb"[\t\n\r -?]+")  # no Shift_JIS character contains these bytes


def detect_encoding(data: bytes, encodings: Sequence[str] = ()) -> str | None:
    """Return the encoding of `data`, or None if it is not text. If `encodings` is not empty, it lists the candidates.

    Legacy DOS and Mac code pages are excluded, because they cause false positives on short files.
    """
    return chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        include_encodings=encodings or None,
        max_bytes=_MAX_EXAMINED_BYTES,
        prefer_superset=True,
        no_match_encoding=None,
    )["encoding"]


def sample_lines(file: IO[bytes]) -> bytes:
    """Return the first MiB of the lines that are not plain ASCII, since only those indicate an encoding."""
    sample = bytearray()
    while len(sample) < _SAMPLE_BYTES and (block := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)):
        if not _is_plain_ascii(block):
            sample += b"".join(line for line in block.splitlines(keepends=True) if not _is_plain_ascii(line))
    # In UTF-16LE, readline() stops after the first byte of the line feed.
    return bytes(sample.removesuffix(b"\n") if len(sample) % 2 else sample)


def sample_words(file: IO[bytes]) -> bytes:
    """Return the distinct words that are not plain ASCII, for a file whose only such words are a few repeated names.

    An English header outweighs the names in chardet's statistics, and repetition makes it reject CJK encodings for
    having too few distinct lead bytes. A sole word is listed twice, because it also rejects them for one character.
    """
    if b"\0" in (lines := sample_lines(file)):  # UTF-16, UTF-32 and binary data cannot be split at ASCII bytes
        return lines
    words = [word for word in dict.fromkeys(_WORD_SEPARATOR_PATTERN.split(lines)) if not _is_plain_ascii(word)]
    return b"".join(word + b"\n" for word in words) * (2 if len(words) == 1 else 1)


def _is_plain_ascii(data: bytes) -> bool:
    return not data.translate(None, _PLAIN_ASCII)
