"""Word alignment as in GIZA++: IBM 1, HMM and IBM 4 in both directions, symmetrised by grow-diag-final-and."""

from collections.abc import Callable, Sequence
from typing import Any

from rensou.training.interfaces import ProgressReporter
from rensou.training.smt.alignment.direction import build_directions, update_translation_tables
from rensou.training.smt.alignment.hmm import HmmAligner
from rensou.training.smt.alignment.ibm1 import accumulate_ibm1_counts
from rensou.training.smt.alignment.ibm4 import Ibm4Aligner
from rensou.training.smt.alignment.symmetrisation import grow_diag_final_and
from rensou.training.smt.alignment.word_classes import cluster_words
from rensou.training.smt.bitext import Bitext, WordAlignment
from rensou.training.smt.kernels import Int32Array, map_in_threads
from rensou.training.smt.settings import SmtSettings

_MAX_CELLS_FOR_BOTH_MODES = 20_000_000  # about 200,000 short sentence pairs


def align_words(bitext: Bitext, settings: SmtSettings, progress: ProgressReporter) -> list[WordAlignment]:
    """Return one symmetrised alignment per mode selected by `settings.alignment`.

    The "agreed" and "plain" modes make different errors, so a small corpus yields better phrases from both together.
    """
    mode = settings.alignment
    if mode == "auto":
        mode = "both" if bitext.cell_offsets[-1] <= _MAX_CELLS_FOR_BOTH_MODES else "agreed"
    classes = map_in_threads(lambda side: cluster_words(side, bitext.vocabulary_size), (bitext.source, bitext.target))
    modes = ("agreed", "plain") if mode == "both" else (mode,)
    return [_train_alignment(bitext, classes, mode, settings, progress) for mode in modes]


def _train_alignment(
    bitext: Bitext, classes: list[Int32Array], mode: str, settings: SmtSettings, progress: ProgressReporter
) -> WordAlignment:
    directions = build_directions(bitext, *classes)

    def run_em(name: str, iteration_count: int, e_step: Callable[[Any], None], models: Sequence[Any]) -> None:
        for iteration in range(iteration_count):
            progress.report_progress(
                f"smt {mode} alignment by {name}", iteration, iteration_count, f"iteration {iteration + 1}"
            )
            map_in_threads(e_step, models)
            update_translation_tables(directions, agreement=mode == "agreed")

    run_em("IBM 1", settings.ibm1_iterations, accumulate_ibm1_counts, directions)
    hmm_aligners = [HmmAligner(direction) for direction in directions]
    run_em("HMM", settings.hmm_iterations, HmmAligner.run_iteration, hmm_aligners)
    alignments = map_in_threads(HmmAligner.compute_viterbi_alignment, hmm_aligners)
    if settings.ibm4_iterations:
        ibm4_aligners = map_in_threads(lambda index: Ibm4Aligner(directions[index], alignments[index]), range(2))
        run_em("IBM 4", settings.ibm4_iterations, Ibm4Aligner.run_iteration, ibm4_aligners)
        alignments = [aligner.alignment for aligner in ibm4_aligners]
    return grow_diag_final_and(bitext, *alignments)
