"""Finds caption lines in a transcript by their character n-grams. Each match gives that line's delay."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from rensou.schemas.captions import Screen
from rensou.transforms.captions.rolling import remove_repeated_rows
from rensou.transforms.speech.whisper import TimedToken
from rensou.transforms.text import normalise_text

MIN_DELAY, MAX_DELAY = -10.0, 40.0  # the search range, in seconds

_NGRAM_BYTES = 8  # of UTF-8: three Japanese characters or eight Latin letters, which are about equally selective
_MAX_LINE_SECONDS = 10.0  # a line that starts this long before a window may still be spoken in it
_MAX_MATCH_SPREAD = 1.5  # seconds by which the delays of one utterance's n-grams may differ
_MIN_ANCHOR_WEIGHT = 1.5
_MIN_MATCHED_NGRAMS = 8
_MIN_MATCHED_FRACTION = 0.12  # of the transcript's n-grams
_LEADING_MATCH_COUNT = 3
_MAX_CHARACTER_SECONDS = 0.6  # a longer interval is a pause
# Speaker names, sound effects and readings.
_NON_SPEECH_PATTERN = re.compile(r"(?<!\()\([^()]*\)(?!\))|\[[^\[\]]*\]|^[^\s:\d]{1,12}:")
_TO_HIRAGANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}


class CaptionLine(NamedTuple):
    """A screen's start time and the normalised text that it adds."""

    start: float
    text: str


class Anchor(NamedTuple):
    """An occurrence of a caption line in a transcript."""

    line_index: int
    delay: float  # the line's start time minus the estimated time of its first spoken character
    weight: float  # the number of matched n-grams, each weighted by its selectivity
    position: int  # character offset in the line of the first match; `delay` is extrapolated from there


class _NgramMatch(NamedTuple):
    position: int  # character offset in the line
    delay: float
    weight: float
    is_unique: bool  # the n-gram occurs once in the candidate lines


def extract_speech_lines(screens: Sequence[Screen]) -> list[CaptionLine]:
    text_by_start: dict[float, str] = defaultdict(str)  # some files use a separate cue for each row of a screen
    for screen in remove_repeated_rows(sorted(screens, key=lambda screen: screen.start)):
        speech_rows = (_NON_SPEECH_PATTERN.sub("", normalise_text(row.text)) for row in screen.rows)
        text_by_start[screen.start] += "".join(map(_normalise_characters, speech_rows))
    return [CaptionLine(start, text) for start, text in text_by_start.items() if text]


class LineMatcher:
    def __init__(self, lines: Sequence[CaptionLine]) -> None:
        self._lines, self._starts = lines, [line.start for line in lines]
        self._ngram_weights = _compute_ngram_weights(lines)

    def find_anchors(self, tokens: Sequence[TimedToken], start: float, end: float) -> list[Anchor]:
        """Match the transcript of the audio from `start` to `end`. Return [] if it could match by chance."""
        transcript, times, character_seconds = _estimate_character_times(tokens)
        transcript_ngrams, occurrences = list(_iter_ngrams(transcript)), self._index_ngrams(start, end)
        matches_by_line: defaultdict[int, list[_NgramMatch]] = defaultdict(list)
        for transcript_position, ngram in transcript_ngrams:
            for line_index, position in (positions := occurrences.get(ngram, [])):
                # End times are not used, because they depend on reading time.
                delay = self._starts[line_index] - (start + times[transcript_position] - position * character_seconds)
                if MIN_DELAY <= delay <= MAX_DELAY:
                    weight = min(1 / len(positions), self._ngram_weights[ngram])
                    matches_by_line[line_index].append(_NgramMatch(position, delay, weight, len(positions) == 1))
        anchors, unique_weight = [], 0.0
        for line_index, matches in matches_by_line.items():
            cluster = sorted(_find_heaviest_cluster(matches))
            if (weight := sum(match.weight for match in cluster)) >= _MIN_ANCHOR_WEIGHT:
                # The earliest matches depend least on the estimated speech rate.
                delay = median(match.delay for match in cluster[:_LEADING_MATCH_COUNT])
                anchors.append(Anchor(line_index, delay, weight, cluster[0].position))
                unique_weight += sum(match.weight for match in cluster if match.is_unique)
        is_convincing = unique_weight >= max(_MIN_MATCHED_NGRAMS, _MIN_MATCHED_FRACTION * len(transcript_ngrams))
        return anchors if is_convincing else []

    def _index_ngrams(self, start: float, end: float) -> dict[str, list[tuple[int, int]]]:
        """Return the (line index, position) of each n-gram in the lines that may be spoken from `start` to `end`."""
        occurrences = defaultdict(list)
        first_index = bisect_left(self._starts, start + MIN_DELAY - _MAX_LINE_SECONDS)
        for line_index in range(first_index, bisect_right(self._starts, end + MAX_DELAY)):
            for position, ngram in _iter_ngrams(self._lines[line_index].text):
                occurrences[ngram].append((line_index, position))
        return occurrences


def _find_heaviest_cluster(matches: Sequence[_NgramMatch]) -> list[_NgramMatch]:
    ordered = sorted(matches, key=lambda match: match.delay)
    delays, weight_sums = [match.delay for match in ordered], [0, *accumulate(match.weight for match in ordered)]
    ranges = ((first, bisect_right(delays, delay + _MAX_MATCH_SPREAD)) for first, delay in enumerate(delays))
    first, end = max(ranges, key=lambda bounds: weight_sums[bounds[1]] - weight_sums[bounds[0]])
    return ordered[first:end]


def _normalise_characters(text: str) -> str:
    return "".join(filter(str.isalnum, normalise_text(text).casefold().translate(_TO_HIRAGANA)))


def _iter_ngrams(text: str) -> Iterator[tuple[int, str]]:
    """Yield each position in `text` with the shortest substring there of at least _NGRAM_BYTES bytes."""
    for start in range(len(text)):
        for end in range(start + 1, min(start + _NGRAM_BYTES, len(text)) + 1):
            if len(text[start:end].encode()) >= _NGRAM_BYTES:
                yield start, text[start:end]
                break


def _compute_ngram_weights(lines: Sequence[CaptionLine]) -> dict[str, float]:
    """Weight each n-gram by inverse frequency, capped at 1. A programme's recurring phrases match at any delay."""
    ngrams = [ngram for line in lines for _, ngram in _iter_ngrams(line.text)]
    counts = Counter(ngrams)
    median_count = median(counts[ngram] for ngram in ngrams) if ngrams else 1
    return {ngram: min(median_count / count, 1) for ngram, count in counts.items()}


def _estimate_character_times(tokens: Sequence[TimedToken]) -> tuple[str, list[float], float]:
    """Return the normalised transcript, each character's start time, and the mean character duration in seconds."""
    words = [(text, token.end) for token in tokens if (text := _normalise_characters(token.text))]
    intervals = [(len(text), end - previous_end) for (_, previous_end), (text, end) in pairwise(words)]
    speech_intervals = [
        (length, seconds) for length, seconds in intervals if seconds <= _MAX_CHARACTER_SECONDS * length
    ]
    character_count = sum(length for length, _ in speech_intervals)
    character_seconds = sum(seconds for _, seconds in speech_intervals) / max(character_count, 1)
    times = [end - remaining * character_seconds for text, end in words for remaining in range(len(text), 0, -1)]
    return "".join(text for text, _ in words), times, character_seconds
