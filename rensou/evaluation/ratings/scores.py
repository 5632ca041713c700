"""Per-model rates with confidence intervals, and inter-rater agreement."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import msgspec

from rensou.evaluation.ratings.forms import CRITERIA_FORM, Rating, RatingForm, compute_label, normalise_name
from rensou.evaluation.ratings.sheets import RatingSheet
from rensou.schemas.errors import UsageError

_Z_95 = NormalDist().inv_cdf(0.975)

_Predicate = Callable[[tuple[int, ...]], bool]
ItemRatings = dict[int, list[tuple[int, ...]]]  # reply rank -> rating values of each judge

_CRITERIA_PREDICATES: dict[str, _Predicate] = {
    "Acc L2": lambda values: compute_label(*values) == 2,
    "Acc L1,L2": lambda values: compute_label(*values) >= 1,
}
_APPROPRIATE_PREDICATES: dict[str, _Predicate] = {
    "informative": lambda values: values[0] == 1,
    "natural": lambda values: values[1] == 1,
    "appropriate": all,
}


@dataclass(frozen=True)
class RateEstimate:
    """A proportion and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


class ModelScore(msgspec.Struct, frozen=True):
    model: str
    k: int
    item_count: int = msgspec.field(name="items")
    rating_count: int = msgspec.field(name="ratings")
    incomplete_item_count: int = msgspec.field(name="short_items")  # items with fewer than k rated replies
    rates: dict[str, RateEstimate]


class Agreement(msgspec.Struct, frozen=True):
    criterion: str = msgspec.field(name="on")
    reply_count: int = msgspec.field(name="replies")  # replies rated by at least two judges
    observed: float  # the fraction of judge pairs that gave the same value
    kappa: float | None  # Fleiss's kappa; None if all values are equal


@dataclass(frozen=True)
class ScoreReport:
    form: RatingForm
    tables: list[list[ModelScore]]  # one table per value of k, in ascending order
    agreements: list[Agreement]
    unrated_row_count: int


def score_sheet(sheet: RatingSheet, k: int | None = None) -> ScoreReport:
    """Score a non-empty `sheet` at `k`, or at the lowest and highest rated ranks if `k` is None."""
    ranks = {rating.rank for rating in sheet.ratings}
    if k and not min(ranks) <= k <= max(ranks):
        raise UsageError(f"`k` must be within the rated ranks, {min(ranks)} to {max(ranks)}, got {k}.")
    cutoffs = sorted({k} if k else {min(ranks), max(ranks)})
    tables = [score_models(sheet.form, sheet.ratings, cutoff) for cutoff in cutoffs]
    return ScoreReport(sheet.form, tables, measure_agreement(sheet.form, sheet.ratings), sheet.unrated_row_count)


def score_models(form: RatingForm, ratings: Sequence[Rating], k: int = 1) -> list[ModelScore]:
    """Return the scores of each model's top `k` replies, sorted by model name."""
    display_names = {normalise_name(rating.model): rating.model for rating in reversed(ratings)}
    return [
        _score_model(form, display_names[model], list(items.values()), k)
        for model, items in sorted(group_ratings(ratings, k).items())
    ]


def group_ratings(ratings: Iterable[Rating], k: int) -> dict[str, dict[str, ItemRatings]]:
    """Return the ratings up to rank `k`, by normalised model name and item."""
    items_by_model: dict[str, dict[str, ItemRatings]] = {}
    for rating in ratings:
        if rating.rank <= k:
            model, item, _, rank = rating.key
            items_by_model.setdefault(model, {}).setdefault(item, {}).setdefault(rank, []).append(rating.values)
    return items_by_model


def compute_item_rates(form: RatingForm, items: Sequence[ItemRatings], k: int) -> dict[str, list[float]]:
    """Return each item's value of each of the form's metrics."""
    if form is CRITERIA_FORM:
        return {
            f"{name}@{k}": [_compute_item_accuracy(item, predicate) for item in items]
            for name, predicate in _CRITERIA_PREDICATES.items()
        }
    return {
        name: [_compute_item_rate(item, predicate) for item in items]
        for name, predicate in _APPROPRIATE_PREDICATES.items()
    }


def _score_model(form: RatingForm, model: str, items: Sequence[ItemRatings], k: int) -> ModelScore:
    item_rating_counts = [sum(map(len, item.values())) for item in items]
    rating_count = sum(item_rating_counts)
    # Equation 2 defines the accuracy of one item; the paper's tables report its unweighted mean over items.
    weights = [1] * len(items) if form is CRITERIA_FORM else item_rating_counts
    rates = {
        name: estimate_rate(item_rates, weights, rating_count)
        for name, item_rates in compute_item_rates(form, items, k).items()
    }
    return ModelScore(model, k, len(items), rating_count, sum(len(item) < k for item in items), rates)


def _compute_item_accuracy(item: ItemRatings, predicate: _Predicate) -> float:
    return fmean(fmean(map(predicate, reply_ratings)) for reply_ratings in item.values())


def _compute_item_rate(item: ItemRatings, predicate: _Predicate) -> float:
    return fmean(predicate(values) for reply_ratings in item.values() for values in reply_ratings)


def estimate_rate(item_rates: Sequence[float], weights: Sequence[int], rating_count: int) -> RateEstimate:
    """Compute the Wilson interval at the effective sample size, since ratings of one item are not independent."""
    item_count, mean = len(item_rates), fmean(item_rates, weights)
    effective_size = float(item_count)
    if item_count > 1 and 0 < mean < 1:
        squared_error = math.fsum(
            (weight * (rate - mean)) ** 2 for rate, weight in zip(item_rates, weights, strict=True)
        )
        variance = squared_error / sum(weights) ** 2 * item_count / (item_count - 1)
        effective_size = min(mean * (1 - mean) / variance, rating_count) if variance else rating_count
    shrinkage = _Z_95**2 / effective_size
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4) / (1 + shrinkage)
    return RateEstimate(mean, max(0.0, min(centre - half_width, mean)), min(1.0, max(centre + half_width, mean)))


def measure_agreement(form: RatingForm, ratings: Iterable[Rating]) -> list[Agreement]:
    """Return the agreement on each criterion and on the overall label, or [] if no reply has two judges.

    A reply that several models gave was rated once per judge, so it counts once.
    """
    ratings_by_reply: dict[tuple[str | int, ...], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for rating in ratings:
        label = compute_label(*rating.values) if form is CRITERIA_FORM else int(all(rating.values))
        model, item, judge, rank = rating.key
        reply_key = (item, rating.reply_id) if rating.reply_id else (item, model, rank)
        ratings_by_reply[reply_key].setdefault(judge, (*rating.values, label))
    multiply_rated = [by_judge.values() for by_judge in ratings_by_reply.values() if len(by_judge) > 1]
    criteria = [*form.columns, "label" if form is CRITERIA_FORM else "appropriate"] if multiply_rated else []
    return [
        _compute_agreement(
            criterion, [Counter(values[index] for values in reply_ratings) for reply_ratings in multiply_rated]
        )
        for index, criterion in enumerate(criteria)
    ]


def _compute_agreement(criterion: str, votes_by_reply: Sequence[Counter[int]]) -> Agreement:
    """Compute Fleiss's kappa with equal weight per reply, so that the number of judges may vary between replies."""
    observed = fmean(
        sum(math.comb(count, 2) for count in votes.values()) / math.comb(votes.total(), 2) for votes in votes_by_reply
    )
    categories = {category for votes in votes_by_reply for category in votes}
    expected = math.fsum(
        fmean(votes[category] / votes.total() for votes in votes_by_reply) ** 2 for category in categories
    )
    kappa = (observed - expected) / (1 - expected) if len(categories) > 1 else None
    return Agreement(criterion, len(votes_by_reply), observed, kappa)
