"""The phrase table: four translation scores and lexicalised reordering scores (msd-bidirectional-fe) per pair."""

from typing import NamedTuple

import numpy as np

from rensou.training.data.corpus import compute_offsets
from rensou.training.smt.bitext import Bitext, WordAlignment
from rensou.training.smt.features import PHRASE_SCORE_COUNT
from rensou.training.smt.hash_index import HashIndex, add_phrases, create_trie, pack_keys, unpack_keys
from rensou.training.smt.kernels import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    make_record_dtype,
)
from rensou.training.smt.lm.kneser_ney import compute_discounts
from rensou.training.smt.lm.language_model import LanguageModel, score_phrases
from rensou.training.smt.phrases.extraction import extract_phrases

# The field names are stored in phrase_pairs.npy.
PHRASE_PAIR_DTYPE = make_record_dtype(
    scores=(np.float32, PHRASE_SCORE_COUNT),  # log scores, in the order of `FEATURE_NAMES`
    fluency=np.float32,  # the context-free language model score of the target phrase
    target=np.int32,  # a node of the target trie
    length=np.int32,
)
_ORIENTATION_PRIOR = 0.5


class PhraseTable(NamedTuple):
    source_slots: Int32Array  # the source trie
    source_keys: Int64Array
    offsets: Int64Array  # source node n has the pairs `offsets[n] : offsets[n + 1]`
    target_keys: Int64Array
    pairs: RecordArray
    reordering: Float32Array  # (pair, 6): log probabilities, in the order of `FEATURE_NAMES`


class _PhrasePairCounter:
    def __init__(self) -> None:
        self.source_trie, self.target_trie, self.pairs = create_trie(), create_trie(), HashIndex()
        self.orientation_counts = np.zeros((0, 6), np.float32)
        self.lexical_costs = np.zeros((0, 2), np.float32)  # the minimum negative log lexical weight

    def add_occurrences(self, bitext: Bitext, batch: RecordArray) -> None:
        sources = add_phrases(self.source_trie, bitext.source.ids, batch["source_start"], batch["source_length"])
        targets = add_phrases(self.target_trie, bitext.target.ids, batch["target_start"], batch["target_length"])
        previous_size = len(self.pairs)
        rows = self.pairs.add_keys(pack_keys(sources, targets))
        self.orientation_counts.resize((len(self.pairs), 6), refcheck=False)
        self.lexical_costs.resize((len(self.pairs), 2), refcheck=False)
        self.lexical_costs[previous_size:] = np.inf
        counts = bitext.counts[batch["pair_index"]].astype(np.float32)
        np.add.at(self.orientation_counts.reshape(-1), rows * np.int64(6) + batch["previous_orientation"], counts)
        np.add.at(self.orientation_counts.reshape(-1), rows * np.int64(6) + 3 + batch["next_orientation"], counts)
        # A pair that occurs with several internal alignments gets the highest lexical weight (Koehn et al., 2003).
        np.minimum.at(self.lexical_costs[:, 0], rows, -batch["source_weight"])
        np.minimum.at(self.lexical_costs[:, 1], rows, -batch["target_weight"])


def build_phrase_table(
    bitext: Bitext, alignment: WordAlignment, language_model: LanguageModel, smoothing: bool
) -> PhraseTable:
    counter = _PhrasePairCounter()
    for batch in extract_phrases(bitext, alignment):
        counter.add_occurrences(bitext, batch)
    order = np.argsort(counter.pairs.keys)
    sources, targets = unpack_keys(counter.pairs.keys[order])
    reordering = counter.orientation_counts[order]
    counts = reordering[:, :3].sum(1, dtype=float)
    discounts = compute_discounts(np.ceil(counts)) * np.minimum(counts, 1) if smoothing else np.zeros(len(counts))
    discounts = np.minimum(discounts, counts)  # the discount for a count of 2 can exceed a fractional count of 1.5
    pairs = np.zeros(len(order), PHRASE_PAIR_DTYPE)
    pairs["scores"][:, 0] = _compute_log_conditional(sources, targets, counts, discounts)
    pairs["scores"][:, 2] = _compute_log_conditional(targets, sources, counts, discounts)
    pairs["scores"][:, 1::2] = -counter.lexical_costs[order]
    lm_scores, lengths = score_phrases(language_model, counter.target_trie.keys)
    pairs["fluency"], pairs["target"], pairs["length"] = lm_scores[targets], targets, lengths[targets]
    reordering += _ORIENTATION_PRIOR
    reordering /= (counts + 3 * _ORIENTATION_PRIOR)[:, None]
    np.log(reordering, out=reordering)
    source_trie = counter.source_trie.make_compact_copy()
    offsets = compute_offsets(np.bincount(sources, minlength=len(source_trie)))
    return PhraseTable(source_trie.slots, source_trie.keys, offsets, counter.target_trie.keys, pairs, reordering)


def _compute_log_conditional(
    phrases: Int32Array, conditions: Int32Array, counts: Float64Array, discounts: Float64Array
) -> Float64Array:
    """Return log p(phrase | condition) for each pair, with Kneser-Ney smoothing (Foster et al., 2006).

    The discounted mass is redistributed in proportion to the number of distinct pairs that contain each phrase.
    """
    lower_order = np.bincount(phrases)[phrases] / len(phrases)
    smoothed_counts = counts - discounts + np.bincount(conditions, discounts)[conditions] * lower_order
    probabilities: Float64Array = smoothed_counts / np.bincount(conditions, counts)[conditions]
    return np.log(probabilities)
