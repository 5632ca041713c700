from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rensou.training.neural.data.contexts import compute_squared_error
from rensou.training.neural.data.vocabulary import END_ID
from rensou.training.neural.modules.attention import AdditiveAttention, build_padding_mask
from rensou.training.neural.modules.encoders import BidirectionalEncoder
from rensou.training.neural.modules.softmax import AdaptiveSoftmax
from tests.support.models.tiny_models import ARCHITECTURES, build_batch, create_random_model, generate_random_pairs


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_likelihood_is_invariant_to_padding_and_batch_order(architecture):
    model, pairs = create_random_model(architecture), generate_random_pairs(9)
    unbatched_scores = torch.cat([model.score_responses(build_batch([pair]))[0] for pair in pairs])
    torch.testing.assert_close(model.score_responses(build_batch(pairs))[0], unbatched_scores)
    torch.testing.assert_close(model.score_responses(build_batch(pairs[::-1]))[0].flip(0), unbatched_scores)
    batch = build_batch(pairs)
    corrupted_utterances = batch.utterances.masked_fill(
        build_padding_mask(batch.utterance_lengths, batch.utterances.shape[1]), 7
    )
    torch.testing.assert_close(
        model.score_responses(replace(batch, utterances=corrupted_utterances))[0], unbatched_scores
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_incremental_decoding_equals_teacher_forcing(architecture):
    model, batch = create_random_model(architecture), build_batch(generate_random_pairs(4))
    full_output, state, previous_ids = model(batch), model.encode_inputs(batch), torch.full((4, 1), END_ID)
    for position in range(batch.responses.shape[1]):
        step_output = model.decode_tokens(previous_ids, state)
        torch.testing.assert_close(step_output.hidden[:, 0], full_output.hidden[:, position])
        state, previous_ids = step_output.state, batch.responses[:, position, None]


def test_textual_contexts_are_independent_of_frames():
    model, pairs = create_random_model("step1"), generate_random_pairs(3)
    original_output, negated_output = (
        model(build_batch(pairs)),
        model(build_batch([(utterance, response, -window) for utterance, response, window in pairs])),
    )
    assert torch.equal(original_output.textual, negated_output.textual)
    assert not torch.allclose(original_output.visual, negated_output.visual)


def test_encoder_matches_torch_bidirectional_lstm():
    torch.manual_seed(0)
    encoder, inputs, lengths = BidirectionalEncoder(6), torch.randn(3, 5, 6), torch.tensor([2, 5, 1])
    reference = torch.nn.LSTM(6, 3, batch_first=True, bidirectional=True)
    reverse_weights = {f"{name}_reverse": weights for name, weights in encoder.backwards.state_dict().items()}
    reference.load_state_dict(encoder.forwards.state_dict() | reverse_weights)
    expected = pad_packed_sequence(reference(pack_padded_sequence(inputs, lengths, True, False))[0], True)[0]
    token_mask = ~build_padding_mask(lengths, 5)
    torch.testing.assert_close((encoder(inputs, lengths) - inputs)[token_mask], expected[token_mask])


def test_attention_is_additive():
    torch.manual_seed(0)
    attention, states, query = AdditiveAttention(4), torch.randn(3, 4), torch.randn(4)
    energies = torch.cat(
        [attention.energy((attention.query(query) + attention.key(state)).tanh()) for state in states[:2]]
    )
    context = attention(query[None, None], attention.precompute_keys(states[None], torch.tensor([2])))
    torch.testing.assert_close(context[0, 0], energies.softmax(0) @ states[:2])


@pytest.mark.parametrize("cutoffs", [(), (3,), (5, 8), (5, 12, 40)])
def test_token_probabilities_sum_to_one(cutoffs):
    model = create_random_model("seq2seq", cutoffs=cutoffs)
    scores, _ = model.decoder.softmax(torch.randn(8).expand(12, 8), model.embedding.weight, torch.arange(12))
    assert scores.exp().sum() == pytest.approx(1)


def test_softmax_is_initialised_to_unigram_distribution():
    softmax, unigram = AdaptiveSoftmax(9, 4, (3, 6)), torch.arange(9.0).log_softmax(0)
    softmax.initialise_biases(unigram)
    torch.testing.assert_close(softmax(torch.zeros(9, 4), torch.ones(9, 4), torch.arange(9))[0], unigram)


def test_squared_error_averages_each_pair_over_unpadded_tokens():
    visual = torch.tensor([[[1.0, 2.0], [3.0, 0.0]], [[2.0, 2.0], [9.0, 9.0]]])
    assert compute_squared_error(torch.zeros(2, 2, 2), visual, torch.tensor([2, 1])).tolist() == [(5 + 9) / 2, 8]
