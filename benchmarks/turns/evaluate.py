"""Measures the shipped speaker-change model against caption colours, on the pairs that are open without them.

pip install scikit-learn
python -m benchmarks.turns.evaluate HELD_OUT_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_auc_score

from benchmarks.turns.corpus import list_files
from benchmarks.turns.examples import has_colours, label_by_colour
from rensou.transforms.turns.speaker_change import add_change_probabilities

MIN_PRECISION = 0.9


def format_metrics(name: str, labels: np.ndarray, is_unbiased: np.ndarray, probabilities: np.ndarray) -> str:
    """Report ranking on all labelled pairs, and ranking and calibration on those where `is_unbiased` is True."""
    lines = []
    for subset, selected in (("all labelled", ~np.isnan(labels)), ("unbiased", is_unbiased)):
        precisions, recalls, _ = precision_recall_curve(labels[selected], probabilities[selected])
        lines.append(
            f"{name}, {subset}: {selected.sum()} pairs, {labels[selected].mean():.0%} changes, "
            f"AUC {roc_auc_score(labels[selected], probabilities[selected]):.3f}, "
            f"recall {recalls[precisions >= MIN_PRECISION].max():.3f} at precision {MIN_PRECISION}"
        )
    observed, predicted = calibration_curve(
        labels[is_unbiased], probabilities[is_unbiased], n_bins=5, strategy="uniform"
    )
    bins = ", ".join(f"{first:.2f} → {second:.2f}" for first, second in zip(predicted, observed, strict=True))
    return "\n".join([*lines, f"    predicted → observed: {bins}"])


def evaluate_model(directory: Path) -> None:
    recordings = list(filter(has_colours, (file.read_screens() for file in list_files(directory))))
    for name, keep_positions in (("plain", False), ("positioned", True)):
        examples = [label_by_colour(screens, keep_positions) for screens in recordings]
        pairs = [pair for items in examples for pair in add_change_probabilities(items.segmentation, items.pairs)]
        labels = np.concatenate([items.labels for items in examples if items.pairs])
        is_unbiased = np.concatenate([items.is_unbiased for items in examples if items.pairs])
        print(format_metrics(name, labels, is_unbiased, np.array([pair.speaker_change_probability for pair in pairs])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    evaluate_model(parser.parse_args().directory)
