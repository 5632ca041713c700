"""A model's replies and likelihoods on the evaluation pairs, and the metrics computed from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from rensou.evaluation import metrics
from rensou.evaluation.held_out import EvaluationPairs
from rensou.evaluation.metrics import MetricStatistics
from rensou.evaluation.significance import MetricValue, Replicates, compute_replicates, estimate_mean, sum_by_cluster
from rensou.evaluation.tables import Column
from rensou.storage.io.atomic import atomic_write
from rensou.training.api import TrainedRun, build_reply_options, deduplicate_candidates, split_into_batches
from rensou.training.data.items import PairItem
from rensou.training.interfaces import ProgressReporter, Prompt, Reply, Scorer

METRIC_COLUMNS = {
    "bleu": Column("BLEU", 2),
    "chrf": Column("chrF", 2),
    "perplexity": Column("perplexity", 2),
    "cross_entropy": Column("cross-entropy", 4),
    "exact": Column("exact %", 1),
    "copies": Column("copies %", 1),
    "distinct_1": Column("distinct-1", 3),
    "distinct_2": Column("distinct-2", 3),
}
_PERCENTAGE_METRICS = ("bleu", "chrf", "exact", "copies")
_PROGRESS_INTERVAL = 200  # utterances
_MAX_EXPONENT = 700  # math.exp overflows above 709


class ModelOutput(msgspec.Struct):
    """One element per pair in each list."""

    texts: list[str] = []
    tokens: list[tuple[str, ...]] = []
    log_likelihoods: list[float] = []  # of the references; empty unless the model is a Scorer


def iter_batch_indices(pair_count: int, model: str, label: str, progress: ProgressReporter) -> Iterator[Sequence[int]]:
    for start in range(0, pair_count, _PROGRESS_INTERVAL):
        progress.report_progress(label, start, pair_count, f"{start:,}/{pair_count:,} pairs")
        yield from split_into_batches(range(start, min(start + _PROGRESS_INTERVAL, pair_count)), model)


def generate_output(
    run: TrainedRun,
    model: str,
    pairs: EvaluationPairs,
    build_prompt: Callable[[int], Prompt],
    beam: int | None,
    progress: ProgressReporter,
) -> ModelOutput:
    """Run `model` on every pair. `build_prompt` takes a pair's index."""
    output, responder, options = ModelOutput(), run.get_responder(model), build_reply_options(beam=beam)
    for indices in iter_batch_indices(len(pairs.items), model, model, progress):
        prompts = [build_prompt(index) for index in indices]
        replies = [nbest[0] if nbest else Reply((), 0.0) for nbest in run.generate_replies(prompts, model, options)]
        output.texts += [reply.text for reply in replies]
        output.tokens += [reply.tokens for reply in replies]
        if isinstance(responder, Scorer):
            output.log_likelihoods += responder.compute_log_likelihoods(
                [deduplicate_candidates(prompt) for prompt in prompts], [pairs.references[index] for index in indices]
            )
    return output


def resample_statistics(statistics_by_seed: Sequence[MetricStatistics], pairs: EvaluationPairs) -> Replicates:
    totals = [sum_by_cluster(statistics.counts, pairs.resampling_labels) for statistics in statistics_by_seed]
    return compute_replicates(np.stack(totals), statistics_by_seed[0].compute_value)


def estimate_bounded_mean(replicates: Replicates, maximum: float = math.inf) -> MetricValue:
    """Estimate a metric that lies between 0 and `maximum`. Its interval is clipped to that range.

    A sample without variance, such as 100% in every cluster, gets no interval: a width of 0 would claim certainty.
    """
    estimate = _map_value(estimate_mean(replicates), lambda value: min(max(value, 0.0), maximum))
    return MetricValue(estimate.value) if estimate.low == estimate.high else estimate


@dataclass(frozen=True)
class OutputScores:
    """The metrics of one model, over one or more seeds."""

    replicates: dict[str, Replicates]  # by metric
    distinct_ratios: dict[str, float]
    signatures: dict[str, str]  # sacreBLEU's, by metric

    @classmethod
    def from_outputs(cls, outputs_by_seed: Sequence[ModelOutput], pairs: EvaluationPairs) -> Self:
        statistics_by_seed = [_collect_statistics(output, pairs) for output in outputs_by_seed]
        replicates = {
            metric: resample_statistics([statistics[metric] for statistics in statistics_by_seed], pairs)
            for metric in statistics_by_seed[0]
        }
        distinct_ratios = {
            f"distinct_{order}": float(
                np.mean([metrics.compute_distinct_n(output.tokens, order) for output in outputs_by_seed])
            )
            for order in (1, 2)
        }
        signatures = {name: value.signature for name, value in statistics_by_seed[0].items() if value.signature}
        return cls(replicates, distinct_ratios, signatures)

    def estimate_values(self) -> dict[str, MetricValue]:
        """Return each metric's mean over seeds, with its interval. For perplexity, the mean is geometric."""
        values = {
            metric: estimate_bounded_mean(replicates, 100 if metric in _PERCENTAGE_METRICS else math.inf)
            for metric, replicates in self.replicates.items()
        }
        if cross_entropy := values.get("cross_entropy"):
            values["perplexity"] = _map_value(cross_entropy, lambda nats: math.exp(min(nats, _MAX_EXPONENT)))
        return values | {metric: MetricValue(ratio) for metric, ratio in self.distinct_ratios.items()}

    def estimate_differences(self, baseline: "OutputScores") -> dict[str, MetricValue]:
        """Return the paired difference from `baseline`, with its interval and p-value, for each shared metric."""
        return {
            metric: estimate_mean(replicates - baseline.replicates[metric])
            for metric, replicates in self.replicates.items()
            if metric in baseline.replicates
        }


def _collect_statistics(output: ModelOutput, pairs: EvaluationPairs) -> dict[str, MetricStatistics]:
    statistics = {
        "bleu": metrics.collect_bleu_statistics(output.tokens, pairs.references),
        "chrf": metrics.collect_chrf_statistics(output.tokens, pairs.references),
        "exact": metrics.collect_exact_match_statistics(output.tokens, pairs.references),
        "copies": metrics.collect_copy_statistics(output.tokens, pairs.utterances),
    }
    if output.log_likelihoods:
        statistics["cross_entropy"] = metrics.collect_cross_entropy_statistics(output.log_likelihoods, pairs.references)
    return statistics


def _map_value(estimate: MetricValue, function: Callable[[float], float]) -> MetricValue:
    """Apply a non-decreasing `function` to the value and its bounds, and drop the p-value."""
    low, high = (None if bound is None else function(bound) for bound in (estimate.low, estimate.high))
    return MetricValue(function(estimate.value), low, high)


def write_replies(path: Path, pairs: EvaluationPairs, outputs: Mapping[str, ModelOutput]) -> None:
    def build_row(index: int, item: PairItem) -> dict[str, Any]:
        return {
            **({"recording_id": item.recording_id, "turn": item.turn} if item.recording_id else {}),
            "utterance": item.utterance,
            "response": item.response,
            "replies": {name: output.texts[index] for name, output in outputs.items()},
            "response_tokens": pairs.references[index],
            "reply_tokens": {name: output.tokens[index] for name, output in outputs.items()},
        }

    with atomic_write(path) as temp_path, temp_path.open("wb") as file:
        file.writelines(msgspec.json.encode(build_row(index, item)) + b"\n" for index, item in enumerate(pairs.items))
