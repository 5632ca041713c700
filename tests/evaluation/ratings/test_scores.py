import itertools
import json
import random

import pytest

from rensou.evaluation.ratings.forms import APPROPRIATE_FORM, CRITERIA_FORM, Rating, compute_label
from rensou.evaluation.ratings.scores import measure_agreement, score_models
from rensou.evaluation.ratings.sheets import format_ratings
from tests.support.commands import run_rensou

VALUES_BY_LABEL = {
    label: [values for values in itertools.product(range(3), repeat=4) if compute_label(*values) == label]
    for label in range(3)
}


def generate_table_2_ratings():
    """50 items and 7 labels each, with the paper's counts of L2 and of L1 or L2."""
    rng, ratings = random.Random(0), []
    for model, l2_count, l1_or_l2_count in [("ours", 38, 176), ("seq2seq", 23, 150)]:
        labels = rng.sample([2] * l2_count + [1] * (l1_or_l2_count - l2_count) + [0] * (350 - l1_or_l2_count), 350)
        ratings += [
            Rating(model, str(index // 7), f"評価者{index % 7}", 1, rng.choice(VALUES_BY_LABEL[label]))
            for index, label in enumerate(labels)
        ]
    return ratings


def get_rate_values(score):
    return [rate.value for rate in score.rates.values()]


def test_compute_label_follows_rule_1():
    assert sorted(VALUES_BY_LABEL[2]) == [(1, 1, 2, 2), (1, 2, 2, 2), (2, 1, 2, 2), (2, 2, 2, 2)]
    assert len(VALUES_BY_LABEL[1]) == 4 * 8 and all(0 in values[:2] for values in VALUES_BY_LABEL[0])


def test_score_reproduces_first_paper_table_2_in_any_csv_dialect(tmp_path):
    canonical_csv = format_ratings(CRITERIA_FORM, generate_table_2_ratings(), include_rank=False).decode("utf-8-sig")
    (tmp_path / "canonical.csv").write_text(canonical_csv, "utf-8")
    spreadsheet_csv = canonical_csv.replace(",", ";").replace("\r\n", "\r\n;;;\r\n").title().replace("Ours", "OURS", 1)
    (tmp_path / "saved.csv").write_bytes(spreadsheet_csv.encode("cp932"))
    stdout = run_rensou("score", tmp_path / "canonical.csv").stdout
    header, proposed, baseline = (line.split() for line in stdout.splitlines()[:3])
    assert header[:5] == ["model", "Acc", "L2@1", "Acc", "L1,L2@1"]
    assert (proposed[:3], baseline[:3]) == (["ours", "0.109", "0.503"], ["seq2seq", "0.066", "0.429"])
    assert run_rensou("score", tmp_path / "saved.csv").stdout.lower() == stdout.lower()


def test_appropriate_form_rates_equal_direct_counts_with_uneven_judge_counts(tmp_path):
    rng = random.Random(1)
    ratings = [
        Rating("smt", str(item), str(judge), 1, (rng.randrange(2), rng.randrange(2)))
        for item in range(40)
        for judge in range(rng.randint(1, 4))
    ]
    (tmp_path / "r.csv").write_bytes(format_ratings(APPROPRIATE_FORM, ratings, include_rank=False))
    rates = json.loads(run_rensou("score", tmp_path / "r.csv", "--json").stdout)["models"][0]["rates"]
    rating_values = [rating.values for rating in ratings]
    counts = [
        sum(informative for informative, _ in rating_values),
        sum(natural for _, natural in rating_values),
        rating_values.count((1, 1)),
    ]
    assert list(rates) == ["informative", "natural", "appropriate"]
    assert [rate["value"] for rate in rates.values()] == pytest.approx([count / len(rating_values) for count in counts])


def test_accuracy_at_k_is_mean_over_items_of_equation_2():
    labels = {("a", 1): [2, 2], ("a", 2): [1, 0], ("b", 1): [0], ("b", 2): [2], ("c", 1): [1]}
    ratings = [
        Rating("m", item, str(judge), rank, VALUES_BY_LABEL[label][0])
        for (item, rank), judge_labels in labels.items()
        for judge, label in enumerate(judge_labels)
    ]
    (top_1,), (top_2,) = score_models(CRITERIA_FORM, ratings, 1), score_models(CRITERIA_FORM, ratings, 2)
    assert get_rate_values(top_1) == pytest.approx([1 / 3, 2 / 3])
    assert get_rate_values(top_2) == pytest.approx([(1 / 2 + 1 / 2 + 0) / 3, (3 / 4 + 1 / 2 + 1) / 3])
    assert (list(top_2.rates), top_2.incomplete_item_count) == (["Acc L2@2", "Acc L1,L2@2"], 1)


@pytest.mark.parametrize(("low_rate", "high_rate"), [(0.5, 0.5), (0.05, 0.95), (0.0, 0.1)])
def test_intervals_cover_true_rate_when_ratings_cluster_by_item(low_rate, high_rate):
    rng, covered_count, trial_count = random.Random(2), 0, 400
    for _ in range(trial_count):
        rates = [rng.choice([low_rate, high_rate]) for _ in range(50)]
        ratings = [
            Rating("m", str(item), judge, 1, (int(rng.random() < rate), 1))
            for item, rate in enumerate(rates)
            for judge in "abcde"
        ]
        estimate = score_models(APPROPRIATE_FORM, ratings)[0].rates["informative"]
        covered_count += estimate.low <= (low_rate + high_rate) / 2 <= estimate.high
    assert 0.92 <= covered_count / trial_count <= 0.98


def test_zero_rate_has_wilson_interval():
    (score,) = score_models(APPROPRIATE_FORM, [Rating("m", str(item), "a", 1, (0, 1)) for item in range(50)])
    assert (score.rates["informative"].low, score.rates["informative"].high) == pytest.approx(
        (0, 3.8415 / 53.8415), abs=1e-4
    )


def test_fleiss_kappa_matches_known_value():
    votes = [(1, 1, 1), (1, 1, 0), (0, 0, 0), (1, 1, 1), (0,)]
    ratings = [
        Rating("m", str(item), str(judge), 1, (vote, 1))
        for item, row in enumerate(votes)
        for judge, vote in enumerate(row)
    ]
    informative, natural, _ = measure_agreement(APPROPRIATE_FORM, ratings)
    # Observed agreement is (1 + 1/3 + 1 + 1) / 4; expected agreement is (2/3)² + (1/3)².
    assert (informative.reply_count, informative.observed, informative.kappa) == pytest.approx((4, 5 / 6, 5 / 8))
    assert natural.kappa is None
    assert measure_agreement(APPROPRIATE_FORM, ratings[-1:]) == []


def test_score_reports_invalid_row_and_prints_no_scores(tmp_path):
    (tmp_path / "r.csv").write_text("model,item,judge,informative,natural\nm,1,a,1,1\nm,2,a,1,5\n")
    result = run_rensou("score", tmp_path / "r.csv", status=1)
    assert "r.csv, row 3: natural" in result.stderr and not result.stdout
