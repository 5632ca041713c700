import numpy as np
import pytest

from rensou.training.smt.bitext import concatenate_alignments
from rensou.training.smt.hash_index import decode_trie
from rensou.training.smt.lm.kneser_ney import estimate_language_model
from rensou.training.smt.phrases.phrase_table import build_phrase_table
from tests.training.smt.corpora import make_alignment, make_bitext

LINKS = {
    ("a b", "x y"): {(0, 0), (1, 1)},
    ("a b", "y x"): {(0, 1), (1, 0)},
    ("a c", "z"): {(0, 0)},
    ("b d", "y w"): {(0, 0), (1, 0)},
}


def build_score_table(smoothing, alignments=(LINKS,)):
    bitext, words = make_bitext([*LINKS, ("a b", "x y")])
    texts = list(zip(*(map(" ".join, side.to_tokens(words)) for side in (bitext.source, bitext.target)), strict=True))
    model = estimate_language_model(bitext.target, len(words), 3)
    aligned_bitext = concatenate_alignments(
        bitext, [make_alignment([links[pair] for pair in texts]) for links in alignments]
    )
    table = build_phrase_table(*aligned_bitext, model, smoothing)
    sources = np.repeat(decode_trie(table.source_keys, words), np.diff(table.offsets)).tolist()
    targets = np.array(decode_trie(table.target_keys, words))[table.pairs["target"]].tolist()
    rows = np.exp(np.hstack([table.pairs["scores"], table.reordering]))
    return dict(zip(zip(sources, targets, strict=True), rows, strict=True))


def test_scores_are_relative_frequencies_and_lexical_weights():
    table = build_score_table(smoothing=False)
    assert len(table) == 8
    assert table["a", "x"][:4] == pytest.approx([1, 1, 3 / 4, 3 / 4])
    assert table["a b", "x y"][:4] == pytest.approx([1, 4 / 5, 2 / 3, 3 / 4])
    assert table["a c", "z"][:4] == pytest.approx([1 / 2, 1, 1, 1 / 4])  # c is the only unaligned source word
    assert table["b d", "y w"][:4] == pytest.approx([1, 4 / 5 * 1 / 5, 1 / 2, 1])


def test_bidirectional_orientation_counts_use_add_half_smoothing():
    # The pair (a, x) is sentence-initial twice, and target-final after a swap once.
    assert build_score_table(False)["a", "x"][4:] == pytest.approx(np.array([2.5, 1.5, 0.5, 2.5, 0.5, 1.5]) / 4.5)


def test_smoothing_redistributes_discounts_by_distinct_pair_count():
    smoothed_table = build_score_table(True)
    assert smoothed_table["a c", "z"][2] == pytest.approx(0.5 + 0.5 * 2 / 8)
    assert smoothed_table["a", "x"][2] == pytest.approx((3 - 1.5 + (1.5 + 0.5) * 1 / 8) / 4)


def test_two_alignments_contribute_half_a_count_each():
    table = build_score_table(False, [LINKS, LINKS | {("a c", "z"): {(1, 0)}}])
    assert [table[source, "z"][0] for source in ("a", "c", "a c")] == pytest.approx([1 / 4, 1 / 4, 1 / 2])
    assert table["a", "x"][2] == pytest.approx(3 / 3.5)


def test_discount_above_a_fractional_count_gives_finite_scores(monkeypatch):
    """Two alignments give counts such as 1.5, and an estimated discount for a count of 2 can approach 2."""
    monkeypatch.setattr(
        "rensou.training.smt.phrases.phrase_table.compute_discounts", lambda counts: np.where(counts == 2, 1.99, 0.01)
    )
    other_links = {**LINKS, ("a b", "y x"): {(0, 0), (1, 1)}, ("a b", "x y"): {(0, 0), (0, 1), (1, 1)}}
    table = build_score_table(smoothing=True, alignments=(LINKS, other_links))
    assert (table["a", "x"] > 0).all()  # 1.5 occurrences
