"""Beam search for N-best transcripts that remain distinct after text normalisation."""

import heapq
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import torch

from rensou.transforms.speech.whisper import REPLACEMENT_CHARACTER
from rensou.transforms.text import normalise_for_matching

# Maps the parent rows and new token IDs of the active hypotheses to log probabilities (hypothesis, vocabulary).
StepFunction = Callable[[list[int], list[int]], torch.Tensor]
TokenDecoder = Callable[[list[int]], str]

# Many expansions are duplicates after normalisation, so more than `beam` are examined.
_MIN_EXPANSIONS_PER_HYPOTHESIS = 10
_EXPANSION_FACTOR = 4  # expansions examined per step, as a multiple of `beam`
_MAX_COMPRESSION_RATIO = 2.4  # Whisper's threshold for detecting a repetition loop


class TranscriptHypothesis(NamedTuple):
    score: float  # total log probability; for a finished hypothesis, the mean per token including EOS
    token_ids: tuple[int, ...]
    text: str


def search_transcripts(
    initial_log_probs: torch.Tensor,
    decode_step: StepFunction,
    decode_tokens: TokenDecoder,
    eos_id: int,
    nbest: int,
    beam: int,
    max_tokens: int,
) -> list[TranscriptHypothesis]:
    """Return up to `nbest` transcripts, best first. `initial_log_probs` is the first token's, (1, vocabulary).

    Standard beam search fills the beam with punctuation variants of one sentence. Here only the best hypothesis per
    normalised text is kept, and only while it would enter the N-best list if it ended at the next token. As in Whisper,
    transcripts are ranked by mean log probability per token: the sum would favour truncated transcripts.
    """
    active, log_probs = [TranscriptHypothesis(0.0, (), "")], initial_log_probs
    finished: dict[str, TranscriptHypothesis] = {}
    for length in range(max_tokens):
        for hypothesis, eos_log_prob in zip(active, log_probs[:, eos_id].tolist(), strict=True):
            _add_finished_hypothesis(
                finished, hypothesis._replace(score=(hypothesis.score + eos_log_prob) / (length + 1))
            )
        scores = heapq.nlargest(nbest, (hypothesis.score for hypothesis in finished.values()))
        threshold = scores[-1] if len(scores) == nbest else -math.inf
        log_probs[:, eos_id] = -math.inf
        parent_rows, active = _expand_hypotheses(active, log_probs, decode_tokens, beam, threshold * (length + 2))
        if not active:
            break
        log_probs = decode_step(parent_rows, [hypothesis.token_ids[-1] for hypothesis in active])
    return heapq.nlargest(nbest, finished.values())


def _add_finished_hypothesis(finished: dict[str, TranscriptHypothesis], hypothesis: TranscriptHypothesis) -> None:
    key = normalise_for_matching(hypothesis.text)
    is_valid = key and REPLACEMENT_CHARACTER not in hypothesis.text
    if is_valid and hypothesis.score > (finished[key].score if key in finished else -math.inf):
        finished[key] = hypothesis


def _expand_hypotheses(
    active: list[TranscriptHypothesis],
    log_probs: torch.Tensor,
    decode_tokens: TokenDecoder,
    beam: int,
    threshold: float,
) -> tuple[list[int], list[TranscriptHypothesis]]:
    """Return the parent rows and hypotheses of up to `beam` distinct expansions that score above `threshold`."""
    top_log_probs, top_ids = log_probs.topk(min(max(beam, _MIN_EXPANSIONS_PER_HYPOTHESIS), log_probs.shape[1]))
    totals = (top_log_probs + top_log_probs.new_tensor([hypothesis.score for hypothesis in active])[:, None]).flatten()
    scores, indices = totals.topk(min(_EXPANSION_FACTOR * beam, len(totals)))
    parent_rows, next_ids = indices // top_log_probs.shape[1], top_ids.flatten()[indices]
    expansions: dict[object, tuple[int, TranscriptHypothesis]] = {}
    for score, row, token_id in zip(scores.tolist(), parent_rows.tolist(), next_ids.tolist(), strict=True):
        if score <= threshold or len(expansions) == beam:
            break
        token_ids = (*active[row].token_ids, token_id)
        text = decode_tokens(list(token_ids))
        key = token_ids if text.endswith(REPLACEMENT_CHARACTER) else normalise_for_matching(text)
        if key not in expansions and not _is_repetition_loop(text):
            expansions[key] = row, TranscriptHypothesis(score, token_ids, text)
    return [row for row, _ in expansions.values()], [hypothesis for _, hypothesis in expansions.values()]


def _is_repetition_loop(text: str) -> bool:
    """Detect repetition. Repeated tokens have probability near 1, so their mean would outrank the true transcript."""
    data = text.encode()
    return len(data) > _MAX_COMPRESSION_RATIO * len(zlib.compress(data))
