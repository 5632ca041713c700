import numpy as np

from rensou.training.smt.alignment.symmetrisation import grow_diag_final_and
from tests.training.smt.corpora import get_link_sets, make_bitext


def symmetrise_pair(forward, reverse):
    bitext, _ = make_bitext([("s " * len(reverse), "t " * len(forward))])
    return get_link_sets(grow_diag_final_and(bitext, np.array(forward, np.int32), np.array(reverse, np.int32)))[0]


def test_intersection_grows_to_adjacent_and_diagonal_links():
    assert symmetrise_pair([1, 1, 2, 2], [1, 0]) == {(0, 0), (0, 1), (1, 2), (1, 3)}


def test_neighbouring_link_is_skipped_if_both_words_are_aligned():
    # Growing from (0, 0) adds (1, 1). Both words of (2, 1), a neighbour of (2, 2), are then aligned.
    assert symmetrise_pair([1, 3, 3], [1, 2, 3]) == {(0, 0), (1, 1), (2, 2)}


def test_final_step_adds_link_only_if_both_words_are_unaligned():
    assert symmetrise_pair([1, 0, 0, 1], [1, 0, 0, 0]) == {(0, 0)}
    assert symmetrise_pair([1, 0, 0, 4], [1, 0, 0, 0]) == {(0, 0), (3, 3)}
    assert symmetrise_pair([1, 0, 0, 0], [1, 0, 0, 4]) == {(0, 0), (3, 3)}
