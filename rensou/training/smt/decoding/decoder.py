"""The decoder's entry point: translates a source sentence into a k-best list with feature values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rensou.training.data.corpus import Sentences, compute_offsets
from rensou.training.smt.decoding.kbest import extract_k_best
from rensou.training.smt.decoding.search import run_stack_search
from rensou.training.smt.decoding.translation_options import EMPTY_OPTION, PASS_THROUGH, collect_options
from rensou.training.smt.features import (
    COPY_PENALTY,
    DISTORTION,
    FEATURE_NAMES,
    LANGUAGE_MODEL,
    PHRASE_PENALTY,
    PHRASE_SCORE_COUNT,
    REORDERING_NEXT,
    REORDERING_PREVIOUS,
    UNKNOWN_PENALTY,
    UNKNOWN_WORD_SCORE,
    WORD_PENALTY,
    get_orientation,
)
from rensou.training.smt.kernels import Float64Array, Int32Array, RecordArray, jit_inline, jit_kernel, to_int64
from rensou.training.smt.lm.language_model import LanguageModel, get_initial_state, score_sentence_end, score_word
from rensou.training.smt.phrases.phrase_table import PhraseTable
from rensou.training.smt.settings import SmtSettings


@dataclass(frozen=True, eq=False)
class KBestList:
    """Distinct translations of one source sentence, in descending score order."""

    targets: Sentences
    scores: Float64Array
    features: Float64Array  # (rank, feature)
    derivations: Int32Array  # (rank, phrase): indices into `options`
    options: RecordArray

    def get_segmentation(self, rank: int) -> list[tuple[int, int, int]]:
        """Return (source start, source end, target length) for each phrase of translation `rank`, in target order."""
        phrases = self.options[self.derivations[rank][self.derivations[rank] != EMPTY_OPTION]]
        return list(zip(phrases["start"].tolist(), phrases["end"].tolist(), phrases["length"].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class StackDecoder:
    table: PhraseTable
    language_model: LanguageModel
    weights: Float64Array
    settings: SmtSettings

    def translate_sentence(self, source: Int32Array, k: int = 1) -> KBestList:
        """Return up to `k` translations of the non-empty `source`. Negative IDs are unknown words, and pass through."""
        model, settings = self.language_model, self.settings
        options = collect_options(self.table, model, self.weights, source, settings.table_limit)
        graph = run_stack_search(options, model, self.weights, settings.beam, settings.distortion_limit, k > 1)
        derivations, scores = extract_k_best(graph, options, k)
        offsets = compute_offsets(options.entries["length"][derivations].sum(1))
        target_ids, features = np.empty(offsets[-1], np.int32), np.zeros((len(scores), len(FEATURE_NAMES)))
        _expand_derivations(self.table, model, options.entries, derivations, target_ids, features)
        return KBestList(Sentences(target_ids, offsets), scores, features, derivations, options.entries)


@jit_kernel
def _expand_derivations(
    table: PhraseTable,
    model: LanguageModel,
    options: RecordArray,
    derivations: Int32Array,
    target_ids: Int32Array,
    features: Float64Array,
) -> None:
    """Write the target words of each derivation to `target_ids`, and its feature values to `features`."""
    word_count = 0
    for rank in range(len(derivations)):
        values, previous_option, state = features[rank], options[EMPTY_OPTION], to_int64(get_initial_state(model))
        for option_index in derivations[rank]:
            if option_index == EMPTY_OPTION:
                break
            option = options[option_index]
            _add_phrase_features(table, previous_option, option, values)
            for position in range(option.length):
                score, state = score_word(model, state, option.words[position])
                values[LANGUAGE_MODEL] += score
                target_ids[word_count] = option.words[position]
                word_count += 1
            previous_option = option
        values[LANGUAGE_MODEL] += score_sentence_end(model, state)


@jit_inline
def _add_phrase_features(table: PhraseTable, previous_option: Any, option: Any, values: Float64Array) -> None:
    orientation = get_orientation(previous_option.start, previous_option.end, option.start, option.end)
    values[DISTORTION] -= abs(option.start - previous_option.end)
    values[WORD_PENALTY] -= option.length
    values[PHRASE_PENALTY] += 1
    values[COPY_PENALTY] -= option.copy_count
    if previous_option.length and previous_option.pair_index != PASS_THROUGH:
        values[REORDERING_NEXT + orientation] += table.reordering[previous_option.pair_index, 3 + orientation]
    if option.pair_index == PASS_THROUGH:
        values[UNKNOWN_PENALTY] += UNKNOWN_WORD_SCORE
        return
    values[REORDERING_PREVIOUS + orientation] += table.reordering[option.pair_index, orientation]
    for feature in range(PHRASE_SCORE_COUNT):
        values[feature] += table.pairs[option.pair_index].scores[feature]
