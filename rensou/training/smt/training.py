"""The training pipeline: bitext, word alignment, language model, phrase table and weight tuning."""

from dataclasses import replace
from typing import Any

from rensou.training.data.corpus import Corpus
from rensou.training.interfaces import ProgressReporter
from rensou.training.smt.alignment import align_words
from rensou.training.smt.bitext import build_bitext, concatenate_alignments
from rensou.training.smt.decoding.closed_set import ClosedResponseSet, is_closed_set
from rensou.training.smt.decoding.copy_penalty import needs_copy_guard
from rensou.training.smt.decoding.decoder import StackDecoder
from rensou.training.smt.features import build_initial_weights
from rensou.training.smt.lm.kneser_ney import estimate_language_model
from rensou.training.smt.model import SmtModel
from rensou.training.smt.phrases.phrase_table import build_phrase_table
from rensou.training.smt.settings import SmtSettings
from rensou.training.smt.tuning.loop import tune_weights

_Metrics = dict[str, Any]


def train_model(
    corpus: Corpus, settings: SmtSettings, seed: int, progress: ProgressReporter
) -> tuple[SmtModel, _Metrics]:
    decoder, metrics = _build_untuned_decoder(corpus, settings, progress)
    if settings.tune and len(corpus.dev):
        rounds = tune_weights(decoder, corpus.dev, seed, progress)
        best_round = max(rounds, key=lambda tuning_round: tuning_round.objective_value)
        decoder = replace(decoder, weights=best_round.weights)
        metrics |= {
            "tuning rounds": len(rounds) - 1,
            "dev BLEU untuned": round(rounds[0].bleu, 2),
            "dev BLEU": round(best_round.bleu, 2),
        }
    else:
        reason = "There is no dev split to tune on" if settings.tune else "Tuning is off"
        progress.log_message(f"{reason}, so the SMT model keeps its initial weights.")
    words, responses, response_set = corpus.words[: corpus.known_word_count], corpus.train.responses, None
    if is_closed_set(responses) if settings.closed_set == "auto" else settings.closed_set:
        response_set = ClosedResponseSet(list(dict.fromkeys(map(tuple, responses.to_tokens(words)))))
        metrics["closed set responses"] = len(response_set.responses)
    return SmtModel(words, decoder, response_set), metrics


def _build_untuned_decoder(
    corpus: Corpus, settings: SmtSettings, progress: ProgressReporter
) -> tuple[StackDecoder, _Metrics]:
    pairs, vocabulary_size = corpus.train, corpus.known_word_count
    bitext = build_bitext(pairs, vocabulary_size)
    alignments = align_words(bitext, settings, progress)
    progress.report_progress("smt phrases", 0, 1, f"{len(alignments[0].source):,} links")
    language_model = estimate_language_model(pairs.responses, vocabulary_size, settings.lm_order)
    table = build_phrase_table(*concatenate_alignments(bitext, alignments), language_model, settings.smoothing)
    copy_guard = needs_copy_guard(pairs, vocabulary_size) if settings.copy_guard == "auto" else settings.copy_guard
    metrics = {"phrase pairs": len(table.pairs), "copy guard": "on" if copy_guard else "off"}
    weights = build_initial_weights(settings.lexical_reordering, copy_guard)
    return StackDecoder(table, language_model, weights, settings), metrics
