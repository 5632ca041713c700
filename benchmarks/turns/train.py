"""Trains the speaker-change model, and writes it into the package.

    pip install scikit-learn
    python -m benchmarks.turns.train DEVELOPMENT_DIRECTORY

The lexical network learns from every sentence boundary of the corpus. The trees learn from the coloured and the live
captions, with lexical scores from networks that did not see the title. Figures are cross-validated by title.
"""

import argparse
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import nn

from benchmarks.turns import examples
from benchmarks.turns.corpus import list_files
from benchmarks.turns.evaluate import format_metrics
from rensou.transforms.turns.dialogue import pair_turns
from rensou.transforms.turns.grouping import segment_turns
from rensou.transforms.turns.speaker_change import model
from rensou.transforms.turns.speaker_change.features import extract_features
from rensou.transforms.turns.speaker_change.hashing import BUCKET_COUNT, hash_sentence

FOLD_COUNT = 4
EMBEDDING_SIZE = 16
HIDDEN_SIZE = 32
EPOCH_COUNT = 2
BATCH_SIZE = 512
TREE_COUNT = 200
TREE_DEPTH = 5

Boundary = tuple[list[int], list[int], float]
ROW_TYPE = [("fold", int), ("variant", "U12"), ("label", float), ("is_unbiased", bool), ("white_ratio", float)]


def train_network(boundaries: list[Boundary]) -> model.LexicalNetwork:
    torch.manual_seed(0)
    tables = [nn.EmbeddingBag(BUCKET_COUNT, EMBEDDING_SIZE, mode="sum", sparse=True) for _ in range(2)]
    for table in tables:
        nn.init.normal_(table.weight, std=0.01)
    hidden, output = nn.Linear(3 * EMBEDDING_SIZE, HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 1, bias=False)
    optimisers = [
        torch.optim.Adagrad([table.weight for table in tables], 0.03, initial_accumulator_value=1e-5),
        torch.optim.Adam([*hidden.parameters(), *output.parameters()], 3e-3),
    ]

    def embed_sentences(table: nn.EmbeddingBag, sentences: tuple[list[int], ...]) -> torch.Tensor:
        buckets = torch.from_numpy(np.fromiter(chain.from_iterable(sentences), np.int64))
        offsets = torch.from_numpy(np.cumsum([0, *map(len, sentences[:-1])]))
        return table(buckets, offsets, nn.functional.dropout(torch.ones(len(buckets)), 0.2))

    for _ in range(EPOCH_COUNT):
        for batch in torch.randperm(len(boundaries)).split(BATCH_SIZE):
            endings, beginnings, labels = zip(*(boundaries[index] for index in batch.tolist()), strict=True)
            first, second = embed_sentences(tables[0], endings), embed_sentences(tables[1], beginnings)
            logits = output(hidden(torch.cat([first, second, first * second], dim=1)).relu())[:, 0]
            nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels)).backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
    embeddings = np.stack([table.weight.detach().numpy() for table in tables])
    scale = np.abs(embeddings).max() / 127
    weights = (parameter.detach().numpy() for parameter in (hidden.weight.T, hidden.bias, output.weight[0]))
    return model.LexicalNetwork((embeddings / scale).round().astype(np.int8), np.asarray(scale), *weights)


def train_trees(features: np.ndarray, labels: np.ndarray) -> model.TreeEnsemble:
    """Fit trees to `labels`, which may be fractions: a row then counts as both classes, with weights."""
    weights = np.concatenate([labels, 1 - labels])
    rows = np.flatnonzero(weights)
    classifier = HistGradientBoostingClassifier(
        max_iter=TREE_COUNT,
        max_depth=TREE_DEPTH,
        max_leaf_nodes=None,
        learning_rate=0.06,
        min_samples_leaf=150,
        max_features=0.2,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    ).fit(features[rows % len(labels)], rows < len(labels), sample_weight=weights[rows])
    trees = export_trees(classifier)
    expected_logits = classifier.decision_function(features[:500])
    np.testing.assert_allclose(np.median(np.abs(trees.compute_logits(features[:500]) - expected_logits)), 0, atol=1e-4)
    return trees


def export_trees(classifier: HistGradientBoostingClassifier) -> model.TreeEnsemble:
    """Pad the trees to complete ones. scikit-learn has no public access to them, so `train_trees` checks the result."""
    leaf_count = 2**TREE_DEPTH
    features = np.zeros((TREE_COUNT, leaf_count), np.int16)
    thresholds, values = np.zeros((2, TREE_COUNT, leaf_count), np.float32)
    for tree_index, (predictor,) in enumerate(classifier._predictors):
        nodes = {1: predictor.nodes[0]}
        for index in range(1, leaf_count):
            node = nodes[2 * index] = nodes[2 * index + 1] = nodes[index]
            if not node["is_leaf"]:
                features[tree_index, index], thresholds[tree_index, index] = node["feature_idx"], node["num_threshold"]
                nodes[2 * index], nodes[2 * index + 1] = predictor.nodes[[node["left"], node["right"]]]
        values[tree_index] = [nodes[leaf_count + index]["value"] for index in range(leaf_count)]
    values[0] += classifier._baseline_prediction.item()
    return model.TreeEnsemble(features, thresholds, values)


def impute_labels(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows["label"]`, with the posterior probability of a change where both turns were white.

    Omitting those pairs would leave only changes after white speakers, who are the ones with name labels, and the
    trees would learn that a named speaker never continues.
    """
    trees = train_trees(features[rows["is_unbiased"]], rows["label"][rows["is_unbiased"]])
    posteriors = expit(trees.compute_logits(features) + np.log(rows["white_ratio"]))
    return np.where(np.isnan(rows["label"]), posteriors, rows["label"])


def prepare_training_data(directory: Path) -> tuple[model.LexicalNetwork, np.ndarray, np.ndarray]:
    """Return the network trained on all titles, and the trees' features with one `ROW_TYPE` record for each."""
    boundaries_by_fold: list[list[Boundary]] = [[] for _ in range(FOLD_COUNT)]
    labelled = []
    for file in list_files(directory):
        screens, fold = file.read_screens(), crc32(file.title.encode()) % FOLD_COUNT
        segmentation = segment_turns(screens, [], examples.SETTINGS)
        if not segmentation.conventions.is_japanese:
            continue
        boundaries_by_fold[fold] += [
            (hash_sentence(first), hash_sentence(second), label)
            for first, second, label in examples.label_sentence_boundaries(segmentation)
        ]
        white_ratio = model.estimate_white_ratio(segmentation, pair_turns(segmentation, examples.SETTINGS))
        if examples.has_colours(screens):
            variants = {
                "plain": examples.label_by_colour(screens, keep_positions=False),
                "positioned": examples.label_by_colour(screens, keep_positions=True),
                "unpunctuated": examples.label_by_colour(examples.remove_punctuation(screens), keep_positions=False),
            }
        else:
            variants = {"live": examples.label_by_live_marks(screens)} if file.source == "off-air" else {}
        labelled += [(fold, variant, white_ratio, items) for variant, items in variants.items() if items.pairs]
    networks = [
        train_network(list(chain(*boundaries_by_fold[:fold], *boundaries_by_fold[fold + 1 :])))
        for fold in range(FOLD_COUNT)
    ]
    features, rows = [], []
    for fold, variant, white_ratio, items in labelled:
        scores = model.compute_lexical_scores(networks[fold], items.segmentation, items.pairs)
        features.append(np.column_stack([extract_features(items.segmentation, items.pairs), scores]))
        rows += [(fold, variant, *row, white_ratio) for row in zip(items.labels, items.is_unbiased, strict=True)]
    return train_network(list(chain(*boundaries_by_fold))), np.vstack(features), np.array(rows, ROW_TYPE)


def train_model(directory: Path) -> None:
    network, features, rows = prepare_training_data(directory)
    labels = impute_labels(features, rows)
    probabilities = np.zeros(len(rows))
    for fold in range(FOLD_COUNT):
        is_test = rows["fold"] == fold
        trees = train_trees(features[~is_test], labels[~is_test])
        probabilities[is_test] = expit(trees.compute_logits(features[is_test]))
    for variant in np.unique(rows["variant"]):
        selected = rows["variant"] == variant
        print(format_metrics(variant, rows["label"][selected], rows["is_unbiased"][selected], probabilities[selected]))
    np.savez(model.MODEL_PATH, **asdict(network), **asdict(train_trees(features, labels)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    train_model(parser.parse_args().directory)
