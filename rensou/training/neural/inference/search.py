"""Batched beam search. A beam width of 1 is greedy search.

As in Bahdanau et al., each finished hypothesis reduces its input's beam width by one, until the width is zero. Only
active hypotheses are decoded.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rensou.training.data.corpus import IndexArray
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.vocabulary import END_ID, UNKNOWN_ID
from rensou.training.neural.modules.model import ConversationModel
from rensou.training.neural.modules.softmax import ClusterLayer, compute_log_softmax


class ReplyHypothesis(NamedTuple):
    score: float
    token_ids: tuple[int, ...]


@dataclass(frozen=True)
class ReplySearchOptions:
    beam_width: int
    k: int  # maximum number of results per input
    max_length: int
    length_penalty: float

    def apply_length_penalty(self, log_probabilities: NDArray[np.float64], length: int) -> NDArray[np.float64]:
        return log_probabilities / float((length + 1) ** self.length_penalty)


class _Beams(NamedTuple):
    """The hypotheses of all inputs, one per row."""

    input_indices: IndexArray
    token_ids: IndexArray  # (rows, length), including the start token
    log_probabilities: NDArray[np.float64]
    parent_rows: IndexArray  # rows of the previous step

    def select_rows(self, rows: IndexArray | NDArray[np.bool_]) -> "_Beams":
        return _Beams(
            self.input_indices[rows], self.token_ids[rows], self.log_probabilities[rows], self.parent_rows[rows]
        )


@torch.inference_mode()
def run_beam_search(model: ConversationModel, batch: Batch, options: ReplySearchOptions) -> list[list[ReplyHypothesis]]:
    """Return the `options.k` best hypotheses per input, best first. No hypothesis is empty or contains UNKNOWN_ID."""
    input_count, device, state = len(batch), batch.utterances.device, model.encode_inputs(batch)
    start_ids = np.full((input_count, 1), END_ID)
    beams = _Beams(np.arange(input_count), start_ids, np.zeros(input_count), np.arange(input_count))
    layers = model.decoder.softmax.build_cluster_layers(model.embedding.weight)
    finished: list[list[ReplyHypothesis]] = [[] for _ in range(input_count)]
    beam_widths, kth_best_scores = np.full(input_count, options.beam_width), np.full(input_count, -np.inf)
    for length in range(options.max_length + 1):
        output = model.decode_tokens(torch.tensor(beams.token_ids[:, -1:], device=device), state)
        beams = _advance_beams(beams, output.hidden[:, 0], layers, beam_widths, length, options)
        is_finished = beams.token_ids[:, -1] == END_ID
        scores = options.apply_length_penalty(beams.log_probabilities[is_finished], length)
        for input_index, token_ids, score in zip(
            beams.input_indices[is_finished], beams.token_ids[is_finished], scores.tolist(), strict=True
        ):
            finished[input_index].append(ReplyHypothesis(score, tuple(token_ids[1:-1].tolist())))
            beam_widths[input_index] -= 1
            if len(finished[input_index]) >= options.k:
                finished[input_index] = sorted(finished[input_index], reverse=True)[: options.k]
                kth_best_scores[input_index] = finished[input_index][-1].score
        upper_bounds = options.apply_length_penalty(beams.log_probabilities, options.max_length)
        beams = beams.select_rows(~is_finished & (upper_bounds > kth_best_scores[beams.input_indices]))
        if not len(beams.input_indices):
            break
        state = output.state
        if not np.array_equal(beams.parent_rows, np.arange(len(output.hidden))):  # greedy search often keeps every row
            state = state.select_rows(torch.tensor(beams.parent_rows, device=device))
    return [sorted(hypotheses, reverse=True) for hypotheses in finished]


def _advance_beams(
    beams: _Beams,
    hidden: Tensor,
    layers: list[ClusterLayer],
    beam_widths: IndexArray,
    length: int,
    options: ReplySearchOptions,
) -> _Beams:
    """Extend the hypotheses by one token, and keep the best `beam_widths[i]` of input i."""
    scores, rows = compute_log_softmax(hidden, layers[0]), np.arange(len(hidden))
    scores[:, UNKNOWN_ID] = -torch.inf
    if length == 0:
        scores[:, END_ID] = -torch.inf
    if length == options.max_length:
        scores[:, END_ID + 1 :] = -torch.inf
    first_token_id = head_size = scores.shape[1] - len(layers) + 1
    best_beams = _prune_beams(_expand_beams(beams, rows, scores[:, :head_size], 0, options.beam_width), beam_widths)
    for layer, cluster_scores in zip(layers[1:], scores[:, head_size:].T, strict=True):
        # A cluster's probability bounds that of its words, so it is computed only where a word could enter the beam.
        upper_bounds = beams.log_probabilities + cluster_scores.cpu().numpy()
        rows = np.flatnonzero(upper_bounds > _compute_beam_thresholds(best_beams, beam_widths)[beams.input_indices])
        if len(rows):
            device_rows = torch.tensor(rows, device=hidden.device)
            tail_scores = compute_log_softmax(hidden[device_rows], layer) + cluster_scores[device_rows, None]
            tail_beams = _expand_beams(beams, rows, tail_scores, first_token_id, options.beam_width)
            merged_beams = _Beams._make(map(np.concatenate, zip(best_beams, tail_beams, strict=True)))
            best_beams = _prune_beams(merged_beams, beam_widths)
        first_token_id += len(layer[1])
    return best_beams


def _expand_beams(beams: _Beams, rows: IndexArray, scores: Tensor, first_token_id: int, top_k: int) -> _Beams:
    """Extend each of `rows` by its `top_k` best tokens. Column 0 of `scores` is the token `first_token_id`."""
    top_scores, top_columns = (tensor.cpu().numpy() for tensor in scores.topk(min(top_k, scores.shape[1])))
    parent_rows = np.repeat(rows, top_columns.shape[1])
    token_ids = np.column_stack([beams.token_ids[parent_rows], top_columns.ravel() + first_token_id])
    log_probabilities = beams.log_probabilities[parent_rows] + top_scores.ravel()
    return _Beams(beams.input_indices[parent_rows], token_ids, log_probabilities, parent_rows)


def _prune_beams(beams: _Beams, beam_widths: IndexArray) -> _Beams:
    order = np.lexsort((-beams.log_probabilities, beams.input_indices))
    input_indices = beams.input_indices[order]
    ranks = np.arange(len(input_indices)) - np.searchsorted(input_indices, input_indices)
    return beams.select_rows(order[(ranks < beam_widths[input_indices]) & np.isfinite(beams.log_probabilities[order])])


def _compute_beam_thresholds(beams: _Beams, beam_widths: IndexArray) -> NDArray[np.float64]:
    """Return, per input, the log probability that a new hypothesis must exceed to enter the beam."""
    minima = np.zeros(len(beam_widths))
    np.minimum.at(minima, beams.input_indices, beams.log_probabilities)
    return np.where(np.bincount(beams.input_indices, minlength=len(beam_widths)) < beam_widths, -np.inf, minima)
