"""Compiled loops over the inverted index. Bounds checking is enabled because the index files may be corrupt."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rensou.training.data.corpus import IndexArray

IdArray = NDArray[np.int32]
WeightArray = NDArray[np.float32]


@njit(cache=True, nogil=True, boundscheck=True)  # type: ignore[untyped-decorator]
def compute_term_weights(
    starts: IndexArray, postings: IdArray, responses: IdArray, max_information: float
) -> tuple[WeightArray, WeightArray]:
    """Return each term's weight and each example's vector norm. Examples must be sorted by response.

    The weight is (`max_information` - H)², where H is the entropy of the responses of the examples that contain the
    term. If all responses are distinct, the difference equals the standard inverse document frequency.
    """
    weights, squared_norms = np.empty(len(starts) - 1, np.float32), np.zeros(len(responses))
    for term in range(len(weights)):
        examples = postings[starts[term] : starts[term + 1]]
        entropy_sum, run_length = 0.0, 0
        for index, example in enumerate(examples):
            run_length += 1
            if index + 1 == len(examples) or responses[examples[index + 1]] != responses[example]:
                entropy_sum += run_length * np.log(len(examples) / run_length)
                run_length = 0
        weights[term] = (max_information - entropy_sum / len(examples)) ** 2
        for example in examples:
            squared_norms[example] += weights[term] ** 2
    return weights, np.sqrt(squared_norms).astype(np.float32)


@njit(cache=True, nogil=True, boundscheck=True)  # type: ignore[untyped-decorator]
def find_nearest_examples(
    term_indices: IndexArray,
    query_weights: WeightArray,
    starts: IndexArray,
    postings: IdArray,
    scales: WeightArray,
    responses: IdArray,
    k: int,
) -> tuple[IndexArray, WeightArray]:
    """Return the best example of each of the top `k` responses, and its score. Ties go to the lowest index."""
    dot_products = np.zeros(len(scales), np.float32)
    for index in range(len(term_indices)):
        weight = query_weights[index]
        for example in postings[starts[term_indices[index]] : starts[term_indices[index] + 1]]:
            dot_products[np.uint32(example)] += weight
    examples, scores = np.full(k, -1), np.full(k, -1, np.float32)
    threshold = scores[-1]
    for example in range(len(dot_products)):
        score = dot_products[example] * scales[example]
        if score <= threshold:
            continue
        rank = 0  # the entry to evict: an earlier example of the same response, or else the worst entry
        while rank < k - 1 and examples[rank] >= 0 and responses[examples[rank]] != responses[example]:
            rank += 1
        if score <= scores[rank]:
            continue
        while rank and scores[rank - 1] < score:
            examples[rank], scores[rank] = examples[rank - 1], scores[rank - 1]
            rank -= 1
        examples[rank], scores[rank] = example, score
        threshold = scores[-1]
    return examples, scores
