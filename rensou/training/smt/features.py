"""Features of the log-linear model (the paper's equation 1), with Moses's initial weights. Logarithms are natural."""

import numpy as np

from rensou.training.smt.kernels import Float64Array, jit_inline

INITIAL_WEIGHTS = {
    "phrase p(utterance|reply)": 0.2,
    "lexical p(utterance|reply)": 0.2,
    "phrase p(reply|utterance)": 0.2,
    "lexical p(reply|utterance)": 0.2,
    "monotone with previous": 0.3,
    "swap with previous": 0.3,
    "discontinuous with previous": 0.3,
    "monotone with next": 0.3,
    "swap with next": 0.3,
    "discontinuous with next": 0.3,
    "language model": 0.5,
    "distortion": 0.3,  # -|jump distance|
    "words": -1.0,  # -1 per target word
    "phrases": 0.2,  # +1 per phrase
    "copies": 1.0,  # -1 per target word of a phrase table entry that also occurs in the source sentence
    "unknown words": 1.0,  # UNKNOWN_WORD_SCORE per passed-through word
}
FEATURE_NAMES = tuple(INITIAL_WEIGHTS)
PHRASE_SCORE_COUNT = 4
# Feature indices. Each reordering index is the first of three consecutive features, one per orientation.
REORDERING_PREVIOUS, REORDERING_NEXT = 4, 7
LANGUAGE_MODEL, DISTORTION, WORD_PENALTY, PHRASE_PENALTY, COPY_PENALTY, UNKNOWN_PENALTY = range(10, 16)
MONOTONE, SWAP, DISCONTINUOUS = range(3)
UNKNOWN_WORD_SCORE = -100.0


def build_initial_weights(lexical_reordering: bool, copy_guard: bool) -> Float64Array:
    """Return the initial weight vector. Disabled features get weight 0, which excludes them from tuning."""
    weights = np.array(list(INITIAL_WEIGHTS.values()))
    weights[REORDERING_PREVIOUS:LANGUAGE_MODEL] *= lexical_reordering
    weights[COPY_PENALTY] *= copy_guard
    return weights


@jit_inline
def get_orientation(previous_start: int, previous_end: int, start: int, end: int) -> int:
    """Return the orientation of two consecutively translated source spans. The first span's predecessor is (0, 0)."""
    if start == previous_end:
        return MONOTONE
    return SWAP if end == previous_start else DISCONTINUOUS
