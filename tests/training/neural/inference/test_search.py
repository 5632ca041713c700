import itertools

import pytest
import torch

from rensou.training.neural.data.vocabulary import END_ID, SPECIAL_TOKEN_COUNT
from rensou.training.neural.inference.search import ReplySearchOptions, run_beam_search
from tests.support.models.tiny_models import ARCHITECTURES, build_batch, create_random_model, generate_random_pairs


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("penalty", "k"), [(0, 1), (0.6, 5), (1, 84)])
def test_wide_beam_equals_exhaustive_search(architecture, penalty, k):
    model, pairs = create_random_model(architecture, 6, (3, 5)), generate_random_pairs(3, 6)
    replies = [
        token_ids
        for length in (1, 2, 3)
        for token_ids in itertools.product(range(SPECIAL_TOKEN_COUNT, 6), repeat=length)
    ]
    results = run_beam_search(model, build_batch(pairs), ReplySearchOptions(len(replies), k, 3, penalty))
    for (utterance, _, window), hypotheses in zip(pairs, results, strict=True):
        batch = build_batch([(utterance, token_ids, window) for token_ids in replies])
        log_likelihoods = model.score_responses(batch)[0].tolist()
        scores = [
            log_likelihood / (len(token_ids) + 1) ** penalty
            for log_likelihood, token_ids in zip(log_likelihoods, replies, strict=True)
        ]
        expected = sorted(zip(scores, replies, strict=True), reverse=True)[:k]
        assert [hypothesis.token_ids for hypothesis in hypotheses] == [token_ids for _, token_ids in expected]
        assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(
            [score for score, _ in expected], abs=1e-4
        )


def run_reference_search(model, pair, beam_width, max_length):
    """Beam search that scores every token after every hypothesis, without cluster or bound pruning."""
    active, finished, vocabulary_size = [(0.0, ())], [], model.dimensions.vocabulary_size
    while active:
        expansions = []
        for log_likelihood, token_ids in active:
            hidden = model(build_batch([(pair[0], token_ids, pair[2])])).hidden[0, -1].expand(vocabulary_size, -1)
            scores = model.decoder.softmax(hidden, model.embedding.weight, torch.arange(vocabulary_size))[0].tolist()
            word_ids = list(range(SPECIAL_TOKEN_COUNT, vocabulary_size))
            allowed = [END_ID] * bool(token_ids) + word_ids * (len(token_ids) < max_length)
            expansions += [(log_likelihood + scores[token_id], (*token_ids, token_id)) for token_id in allowed]
        kept = sorted(expansions, reverse=True)[: beam_width - len(finished)]
        finished += [(log_likelihood, token_ids[:-1]) for log_likelihood, token_ids in kept if token_ids[-1] == END_ID]
        active = [(log_likelihood, token_ids) for log_likelihood, token_ids in kept if token_ids[-1] != END_ID]
    return [token_ids for _, token_ids in sorted(finished, reverse=True)]


@pytest.mark.parametrize("beam_width", [1, 3])
def test_cluster_pruning_matches_reference_search(beam_width):
    model, pairs = create_random_model("seq2seq", 20, (4, 9), seed=3), generate_random_pairs(6, 20)
    model.decoder.softmax.band_bias += 1.5
    results = [
        [hypothesis.token_ids for hypothesis in hypotheses]
        for hypotheses in run_beam_search(model, build_batch(pairs), ReplySearchOptions(beam_width, beam_width, 5, 0))
    ]
    assert results == [run_reference_search(model, pair, beam_width, 5) for pair in pairs]
    assert any(token_id >= 4 for replies in results for token_ids in replies for token_id in token_ids)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("beam_width", [1, 4])
def test_replies_are_invariant_to_padding_and_batch_order(architecture, beam_width):
    model, pairs = create_random_model(architecture), generate_random_pairs(7)

    def search_replies(batch_pairs):
        return [
            [hypothesis.token_ids for hypothesis in hypotheses]
            for hypotheses in run_beam_search(
                model, build_batch(batch_pairs), ReplySearchOptions(beam_width, beam_width, 6, 0.6)
            )
        ]

    assert search_replies(pairs) == search_replies(pairs[::-1])[::-1] == [search_replies([pair])[0] for pair in pairs]
