import itertools

import pytest
import torch

from rensou.transforms.speech.beam_search import search_transcripts
from rensou.transforms.text import normalise_for_matching

VOCABULARY, EOS_ID = ["a", "b", ",", "A"], 4


def decode_tokens(tokens):
    return "".join(VOCABULARY[token] for token in tokens)


def run_search(log_probs, nbest, beam):
    """Search a model whose next-token distribution is `log_probs[position]`, independent of the prefix."""
    remaining_rows = iter(log_probs[1:])

    def decode_step(rows, tokens):
        return next(remaining_rows).repeat(len(rows), 1)

    return search_transcripts(
        log_probs[:1].clone(), decode_step, decode_tokens, EOS_ID, nbest, beam, len(log_probs) - 1
    )


@pytest.mark.parametrize("seed", range(5))
def test_wide_beam_finds_best_hypothesis_per_normalised_text(seed):
    log_probs = torch.randn(5, 5, generator=torch.Generator().manual_seed(seed)).log_softmax(1)
    best_scores = {}
    for tokens in (tokens for length in range(4) for tokens in itertools.product(range(EOS_ID), repeat=length)):
        score = float(sum(log_probs[position, token] for position, token in enumerate([*tokens, EOS_ID]))) / (
            len(tokens) + 1
        )
        if key := normalise_for_matching(decode_tokens(tokens)):
            best_scores[key] = max(best_scores.get(key, score), score)
    hypotheses = run_search(log_probs, 100, 100)
    assert [normalise_for_matching(hypothesis.text) for hypothesis in hypotheses] == sorted(
        best_scores, key=best_scores.get, reverse=True
    )
    assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(
        sorted(best_scores.values(), reverse=True), abs=1e-5
    )


def test_narrow_beam_deduplicates_case_variants():
    case_variants, eos_only = [0.45, 0.09, 1e-6, 0.46, 1e-6], [1e-6, 1e-6, 1e-6, 1e-6, 1]
    assert [
        hypothesis.text for hypothesis in run_search(torch.tensor([case_variants, eos_only, eos_only]).log(), 2, 2)
    ] == ["A", "b"]


def test_repetition_loop_does_not_rank_first():
    first_token, second_token = [0.9, 0.1, 1e-6, 1e-6, 1e-6], [1e-6, 0.3, 1e-6, 1e-6, 0.7]
    repeat_b, eos_only = [1e-6, 1, 1e-6, 1e-6, 1e-6], [1e-6, 1e-6, 1e-6, 1e-6, 1]
    assert (
        run_search(torch.tensor([first_token, second_token, *[repeat_b] * 60, eos_only, eos_only]).log(), 5, 5)[0].text
        == "a"
    )
