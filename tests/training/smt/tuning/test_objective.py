import numpy as np
import pytest
import sacrebleu

from rensou.training.smt.tuning.objective import compute_copy_penalised_bleu, compute_smoothed_bleu, compute_statistics
from tests.training.smt.corpora import generate_random_pairs, make_corpus


def sum_statistics(pairs, utterance=()):
    corpus = make_corpus(pairs)
    source_ids = np.array([corpus.words.index(word) for word in utterance], np.int32)
    hypotheses, references = corpus.train.utterances, corpus.train.responses
    rows = [
        compute_statistics(hypotheses.take(np.array([row])), references[row], source_ids) for row in range(len(pairs))
    ]
    return np.vstack(rows).sum(0, dtype=float)


@pytest.mark.parametrize("seed", range(4))
def test_bleu_agrees_with_sacrebleu(seed):
    pairs = generate_random_pairs(seed, 200, max_length=12, source="abc", target="abc")
    hypotheses, references = zip(*pairs, strict=True)
    expected = sacrebleu.corpus_bleu(hypotheses, [references], tokenize="none").score
    assert compute_smoothed_bleu(sum_statistics(pairs)) == pytest.approx(expected, abs=0.01)


def test_copy_penalty_applies_only_above_reference_copy_rate():
    pairs = [("a b c d e x", "a b c d e y")]
    assert compute_copy_penalised_bleu(sum_statistics(pairs, "aby")) == compute_smoothed_bleu(sum_statistics(pairs))
    # The copied word counts are equal, but only the hypothesis is a near copy.
    assert compute_copy_penalised_bleu(sum_statistics([("a b c d", "a b a b")], "abcd")) < 0.01
    assert compute_copy_penalised_bleu(sum_statistics(pairs, "abx")) < compute_smoothed_bleu(sum_statistics(pairs)) / 2
