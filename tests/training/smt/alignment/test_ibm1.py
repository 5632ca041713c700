import numpy as np
import pytest

from rensou.training.smt.alignment.direction import update_translation_tables
from rensou.training.smt.alignment.ibm1 import accumulate_ibm1_counts


def test_expected_counts_are_proportional_to_translation_probabilities(alignment_case):
    direction, sentences = alignment_case
    expected = np.zeros(len(direction.table))
    for _, _, count, rows in sentences:
        t = direction.table["probability"][rows]
        np.add.at(expected, rows, count * t / t.sum(1, keepdims=True))
    accumulate_ibm1_counts(direction)
    assert direction.table["count"] == pytest.approx(expected)
    update_translation_tables([direction], agreement=False)
    totals = np.bincount(direction.row_source_words, direction.table["probability"])
    assert totals[np.unique(direction.row_source_words)] == pytest.approx(1, abs=1e-5)
