import functools
import math
import random
from collections import Counter

import numpy as np
import pytest

from rensou.training.smt.lm.kneser_ney import compute_discounts
from tests.training.smt.corpora import train_smt
from tests.training.smt.reference import ArpaModel


def generate_zipf_sentences(count):
    rng = random.Random(0)
    words, weights = [f"w{n}" for n in range(150)], 1 / np.arange(1, 151)
    return [" ".join(rng.choices(words, weights, k=rng.randint(1, 7))) for _ in range(count)]


CORPORA = {
    "varied": generate_zipf_sentences(500),
    "276 responses, repeated": generate_zipf_sentences(276) * 20,
    "one word": ["yes"],
    "special tokens as words": ["<s> a </s>", "<unk> ||| a"],
}


def train_arpa_model(responses, order, directory):
    train_smt([("question", response) for response in responses], lm_order=order).export_model(directory)
    return ArpaModel(directory / "lm.arpa")


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("name", CORPORA)
def test_probabilities_sum_to_one_in_every_context(name, order, tmp_path):
    arpa = train_arpa_model(CORPORA[name], order, tmp_path)
    assert arpa.header_counts == [sum(len(ngram) == n + 1 for ngram in arpa.log_probs) for n in range(order)]
    contexts = [*arpa.backoffs][:: 1 + len(arpa.backoffs) // 40]
    for context in [(), ("<s>",), ("never", "seen"), ("w3", "never"), *contexts]:
        assert sum(math.exp(arpa.score_word(context, word)) for word in arpa.words) == pytest.approx(1, abs=1e-5)


def test_probabilities_match_chen_and_goodman_formula(tmp_path):
    sentences = [("<s>", *text.split(), "</s>") for text in CORPORA["varied"]]
    raw_counts = {
        n: Counter(sentence[start : start + n] for sentence in sentences for start in range(len(sentence) - n + 1))
        for n in (1, 2, 3)
    }
    counts = {
        1: Counter(ngram[1:] for ngram in raw_counts[2]),
        2: Counter(ngram[1:] for ngram in raw_counts[3]) + Counter(sentence[:2] for sentence in sentences),
        3: raw_counts[3],
    }

    @functools.cache
    def compute_discount(order, count):
        n, k = Counter(counts[order].values()), min(count, 3)
        return k and k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]

    def compute_probability(ngram):
        if not ngram:
            return 1 / (len(counts[1]) + 1)
        order = len(ngram)
        context_counts, count = (
            [n for other_ngram, n in counts[order].items() if other_ngram[:-1] == ngram[:-1]],
            counts[order][ngram],
        )
        discounted_mass = sum(compute_discount(order, n) for n in context_counts)
        return (count - compute_discount(order, count) + discounted_mass * compute_probability(ngram[1:])) / sum(
            context_counts
        )

    arpa = train_arpa_model(CORPORA["varied"], 3, tmp_path)
    for ngram in [*list(raw_counts[3])[::20], ("<s>", "w1"), ("w0", "w0", "<unk>")]:
        assert math.exp(arpa.score_word(ngram[:-1], ngram[-1])) == pytest.approx(compute_probability(ngram), rel=1e-5)


@pytest.mark.parametrize("counts", [[20, 40, 60], [1, 2] + [3] * 50 + [4]])
def test_undefined_or_negative_discounts_fall_back_to_fixed_values(counts):
    assert compute_discounts(np.array(counts, float)).tolist() == [min(count, 3) / 2 for count in counts]
