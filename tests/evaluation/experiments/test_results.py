import pytest

from rensou.evaluation.experiments.results import decide_visual_effect
from rensou.evaluation.significance import MetricValue

IMPROVEMENT = MetricValue(-0.2, -0.3, -0.1, 0.01)


@pytest.mark.parametrize(
    ("difference", "seed_count", "recording_count", "expected", "reason"),
    [
        (IMPROVEMENT, 2, 2, "supported", "lower than its control's"),
        (MetricValue(-0.2, -0.41, 0.01, 0.06), 5, 9, "not_supported", "does not differ significantly"),
        (MetricValue(0.2, 0.1, 0.3, 0.01), 5, 9, "not_supported", "higher than its control's"),
        (IMPROVEMENT, 1, 9, "not_supported", "at least 2 seeds and 2 test recordings"),
        (MetricValue(-0.2), 5, 1, "not_supported", "at least 2 seeds and 2 test recordings"),
    ],
)
def test_effect_requires_significantly_lower_cross_entropy(difference, seed_count, recording_count, expected, reason):
    decision, conclusion = decide_visual_effect(difference, seed_count, recording_count)
    assert decision == expected and reason in conclusion
