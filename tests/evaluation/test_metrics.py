import math
import random

import pytest
import sacrebleu

from rensou.evaluation import metrics
from rensou.evaluation.significance import compute_replicates, estimate_mean


def add_noise(sentences, noise_rate, seed):
    rng = random.Random(seed)
    return [[token if rng.random() > noise_rate else "zz" for token in tokens] for tokens in sentences]


def compute_value(statistics):
    return statistics.compute_value(statistics.counts.sum(0))


_rng = random.Random(0)
REFERENCES = [_rng.choices(["ab", "c", "de", "f", "g"], k=_rng.randint(1, 9)) for _ in range(200)]


def test_bleu_and_chrf_match_sacrebleu(monkeypatch):
    monkeypatch.setattr(metrics, "_SACREBLEU_BATCH_SIZE", 64)
    replies = [[], *(tokens[:7] for tokens in add_noise(REFERENCES, 0.3, 1)[1:])]
    texts = [" ".join(tokens) for tokens in replies], [[" ".join(tokens) for tokens in REFERENCES]]
    statistics = {
        "bleu": metrics.collect_bleu_statistics(replies, REFERENCES),
        "chrf": metrics.collect_chrf_statistics(replies, REFERENCES),
    }
    assert compute_value(statistics["bleu"]) == pytest.approx(sacrebleu.corpus_bleu(*texts, tokenize="none").score)
    assert compute_value(statistics["chrf"]) == pytest.approx(sacrebleu.corpus_chrf(*texts).score)
    assert "tok:none" in statistics["bleu"].signature


def resample_pairs(statistics):
    return compute_replicates(statistics.counts[None], statistics.compute_value)


def test_rate_interval_matches_binomial_interval():
    statistics = metrics.collect_exact_match_statistics([["a"], ["b"]] * 500, [["A", "!"]] * 1000)
    estimate = estimate_mean(resample_pairs(statistics))
    margin = 196 * math.sqrt(0.25 / 1000)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((50, 50 - margin, 50 + margin), abs=0.3)


def test_paired_test_detects_only_real_differences():
    noise_settings = {"identical": (0.3, 1), "equivalent": (0.3, 2), "better": (0.1, 3)}
    replicates = {
        name: resample_pairs(metrics.collect_bleu_statistics(add_noise(REFERENCES, *arguments), REFERENCES))
        for name, arguments in noise_settings.items()
    }
    p_values = {name: estimate_mean(value - replicates["identical"]).p for name, value in replicates.items()}
    assert p_values["identical"] == 1
    assert p_values["better"] < 0.01 < 0.05 < p_values["equivalent"]


def test_uniform_model_perplexity_equals_vocabulary_size():
    statistics = metrics.collect_cross_entropy_statistics(
        [-math.log(7) * (len(tokens) + 1) for tokens in REFERENCES], REFERENCES
    )
    assert math.exp(compute_value(statistics)) == pytest.approx(7)


def test_distinct_n_and_copy_rate_match_known_values():
    replies = [list("aab"), list("ab"), []]
    assert [metrics.compute_distinct_n(replies, order) for order in (1, 2, 4)] == [2 / 5, 2 / 3, 0]
    copy_statistics = metrics.collect_copy_statistics([list("abcd"), list("abc")], [list("abcde")] * 2)
    assert copy_statistics.counts[:, 0].tolist() == [1, 0]
