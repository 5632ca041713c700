"""An adaptive softmax (Grave et al., 2017) without dimension reduction in the tail clusters.

A full softmax over the vocabulary would dominate the cost of training and search. The head softmax covers the frequent
words and one entry per tail cluster. Each tail cluster has its own softmax, computed only for the rows that need it.
The probabilities are exact, and sum to 1.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# torch multiplies matrices with MKL, which on AMD CPUs runs at half of oneDNN's speed from a few rows on.
_PREFER_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
_MIN_ONEDNN_ROWS = 4

ClusterLayer = tuple[Tensor, Tensor]  # weight and bias


class AdaptiveSoftmax(nn.Module):
    """Output weights are tied to the embedding matrix, passed as `weights`. Cluster 0 is the head."""

    def __init__(self, vocabulary_size: int, hidden_size: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.boundaries = [0, *(cutoff for cutoff in cutoffs if cutoff < vocabulary_size), vocabulary_size]
        self.cluster_sizes = [stop - start for start, stop in itertools.pairwise(self.boundaries)]
        self.word_bias = nn.Parameter(torch.zeros(vocabulary_size))
        # The head's weights and biases for the tail clusters. The names are tensor keys in saved models.
        self.band_vectors = nn.Parameter(torch.zeros(len(self.cluster_sizes) - 1, hidden_size))
        self.band_bias = nn.Parameter(torch.zeros(len(self.cluster_sizes) - 1))

    @torch.no_grad()
    def initialise_biases(self, unigram_log_probabilities: Tensor) -> None:
        self.word_bias.copy_(unigram_log_probabilities)
        for tail_index, cluster in enumerate(torch.split(unigram_log_probabilities, self.cluster_sizes)[1:]):
            self.band_bias[tail_index] = cluster.logsumexp(0)

    def build_cluster_layers(self, weights: Tensor) -> list[ClusterLayer]:
        """Return each cluster's weight and bias. The head's outputs end with one entry per tail cluster."""
        (head_weight, head_bias), *tail_layers = zip(
            torch.split(weights, self.cluster_sizes), torch.split(self.word_bias, self.cluster_sizes), strict=True
        )
        return [(torch.cat([head_weight, self.band_vectors]), torch.cat([head_bias, self.band_bias])), *tail_layers]

    def forward(self, hidden: Tensor, weights: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's log probability, and whether it is the argmax in both the head and its cluster."""
        layers = self.build_cluster_layers(weights)
        clusters = torch.bucketize(targets, targets.new_tensor(self.boundaries[1:]), right=True)
        head_targets = torch.where(clusters == 0, targets, self.boundaries[1] + clusters - 1)
        scores, is_argmax = _score_targets(hidden, layers[0], head_targets)
        for cluster, layer in enumerate(layers[1:], 1):
            rows = (clusters == cluster).nonzero()[:, 0]
            if len(rows):
                tail_targets = targets[rows] - self.boundaries[cluster]
                tail_scores, is_tail_argmax = _score_targets(hidden.index_select(0, rows), layer, tail_targets)
                scores = scores.index_add(0, rows, tail_scores)
                is_argmax[rows] &= is_tail_argmax
        return scores, is_argmax


def compute_log_softmax(hidden: Tensor, layer: ClusterLayer) -> Tensor:
    if _PREFER_ONEDNN and hidden.is_cpu and len(hidden) >= _MIN_ONEDNN_ROWS and torch.is_inference_mode_enabled():
        hidden = hidden.to_mkldnn()
    return functional.linear(hidden, *layer).to_dense().log_softmax(1, dtype=torch.float32)


def _score_targets(hidden: Tensor, layer: ClusterLayer, targets: Tensor) -> tuple[Tensor, Tensor]:
    scores = compute_log_softmax(hidden, layer)
    target_scores = scores.gather(1, targets[:, None])[:, 0]
    return target_scores, target_scores == scores.detach().amax(1)
