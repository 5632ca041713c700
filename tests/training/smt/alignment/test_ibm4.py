import itertools
import math

import numpy as np

from rensou.training.smt.alignment import ibm4
from rensou.training.smt.alignment.word_classes import BOUNDARY_CLASS


def score_alignment(direction, parameters, source, target, rows, path):
    """Return the probability of `path` by Brown et al.'s formula, and its fertility and distortion indices."""
    null_count, length = path.count(0), len(target)
    probability = math.comb(length - null_count, null_count) * 0.001**null_count * 0.999 ** (length - 2 * null_count)
    probability *= direction.table["probability"][rows[range(length), path]].prod()
    fertilities, distortions, previous_class, centre = [], [], BOUNDARY_CLASS, -1
    for i, word in enumerate(source, 1):
        cept = [j for j in range(length) if path[j] == i]
        probability *= parameters.fertility_ratios[word, : len(cept)].prod()
        fertilities.append((word, len(cept)))
        for previous_j, j in itertools.pairwise([None, *cept]):
            context, origin, displacement_count = (
                (previous_class, centre, 2 * length - 1) if previous_j is None else (-1, previous_j, length - 1)
            )
            distortions.append((context, direction.target_classes[target[j]], j - origin + ibm4._MAX_DISPLACEMENT))
            probability *= 0.6 * parameters.distortions["probability"][distortions[-1]] + 0.4 / displacement_count
        if cept:
            previous_class, centre = direction.source_classes[word], math.ceil(sum(cept) / len(cept))
    return probability, fertilities, distortions


def build_neighbourhood(path, cept_count):
    neighbours = {path}
    for j in range(len(path)):
        neighbours |= {(*path[:j], i, *path[j + 1 :]) for i in range(cept_count)}
        neighbours |= {(*path[:k], path[j], *path[k + 1 : j], path[k], *path[j + 1 :]) for k in range(j)}
    return neighbours


def test_hill_climbing_reaches_local_maximum_and_weights_neighbours_by_probability(alignment_case, monkeypatch):
    direction, sentences = alignment_case
    rng = np.random.default_rng(2)
    initial_alignment = np.concatenate(
        [rng.integers(0, len(source) + 1, len(target)) for source, target, _, _ in sentences]
    )
    aligner = ibm4.Ibm4Aligner(direction, initial_alignment.astype(np.int32))
    monkeypatch.setattr(aligner, "_update_parameters", lambda: None)
    aligner.run_iteration()
    parameters, final_alignment = aligner._parameters, iter(aligner.alignment.tolist())
    word_counts, fertilities, distortion_counts = (
        np.zeros(array.shape) for array in (parameters.table, parameters.fertility_counts, parameters.distortions)
    )
    for source, target, count, rows in sentences:
        local_maximum = tuple(itertools.islice(final_alignment, len(target)))
        scored_neighbours = {
            path: score_alignment(direction, parameters, source, target, rows, path)
            for path in build_neighbourhood(local_maximum, len(source) + 1)
        }
        assert scored_neighbours[local_maximum][0] * 1.001 > max(result[0] for result in scored_neighbours.values())
        for path, (probability, fertility_keys, distortion_keys) in scored_neighbours.items():
            expected_count = count * probability / sum(result[0] for result in scored_neighbours.values())
            np.add.at(word_counts, rows[range(len(target)), path], expected_count)
            for counts, keys in ((fertilities, fertility_keys), (distortion_counts, distortion_keys)):
                for key in keys:
                    counts[key] += expected_count
    assert (aligner.alignment != initial_alignment).any()
    # The tolerance covers omitted neighbours, whose probability ratio is below 1e-4.
    assert np.abs(parameters.table["count"] - word_counts).max() < 0.01
    assert np.abs(parameters.fertility_counts - fertilities).max() < 0.01
    assert np.abs(parameters.distortions["count"] - distortion_counts).max() < 0.01
