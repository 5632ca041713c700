import itertools

import numpy as np
import pytest

from rensou.training.smt.alignment.hmm import HmmAligner
from rensou.training.smt.alignment.word_classes import BOUNDARY_CLASS


def enumerate_paths(direction, jumps, source, rows):
    """Yield (probability, alignment, jump parameter indices) for every alignment."""
    centre = jumps.shape[1] // 2
    for path in itertools.product(range(len(source) + 1), repeat=len(rows)):
        probability, state, path_jumps = direction.table["probability"][rows[range(len(rows)), path]].prod(), 0, []
        for i in path:
            if i == 0:
                probability *= 0.4 / 1.4
                continue
            word_class = direction.source_classes[source[state - 1]] if state else BOUNDARY_CLASS
            jump_weights = jumps[word_class, centre - state + 1 :][: len(source)]
            probability *= (0.8 * jump_weights[i - 1] / jump_weights.sum() + 0.2 / len(source)) / 1.4
            path_jumps.append((word_class, centre + i - state))
            state = i
        yield probability, path, path_jumps


def test_expected_counts_and_viterbi_path_match_exhaustive_enumeration(alignment_case):
    direction, sentences = alignment_case
    hmm = HmmAligner(direction)
    jumps = hmm._jumps["probability"] = np.random.default_rng(1).uniform(0.1, 1, hmm._jumps.shape)
    expected_word_counts, expected_jump_counts, viterbi_alignment = (
        np.zeros(len(direction.table)),
        np.zeros(jumps.shape),
        iter(hmm.compute_viterbi_alignment().tolist()),
    )
    for source, target, count, rows in sentences:
        paths = list(enumerate_paths(direction, jumps, source, rows))
        probabilities = {path: probability for probability, path, _ in paths}
        assert probabilities[tuple(itertools.islice(viterbi_alignment, len(target)))] == pytest.approx(
            max(probabilities.values()), rel=1e-9
        )
        total = sum(probabilities.values())
        for probability, path, path_jumps in paths:
            np.add.at(expected_word_counts, rows[range(len(target)), path], count * probability / total)
            for jump in path_jumps:
                expected_jump_counts[jump] += count * probability / total
    hmm.run_iteration()
    assert direction.table["count"] == pytest.approx(expected_word_counts)
    assert hmm._jumps["probability"] == pytest.approx(expected_jump_counts, abs=1e-5)
