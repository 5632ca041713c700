"""Additive attention (Bahdanau et al.)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class AttentionMemory(NamedTuple):
    """An encoder's states with their precomputed attention keys."""

    states: Tensor  # (batch, positions, size)
    keys: Tensor  # (batch, positions, size / 2)
    padding_mask: Tensor  # (batch, positions)

    def select_rows(self, rows: Tensor) -> "AttentionMemory":
        return AttentionMemory(*(tensor.index_select(0, rows) for tensor in self))


def build_padding_mask(lengths: Tensor, max_length: int) -> Tensor:
    """Return a (batch, max_length) mask that is True at padding positions."""
    return torch.arange(max_length, device=lengths.device) >= lengths[:, None]


class AdditiveAttention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.key = nn.Linear(size, size // 2)
        self.query = nn.Linear(size, size // 2, bias=False)
        self.energy = nn.Linear(size // 2, 1, bias=False)

    def precompute_keys(self, states: Tensor, lengths: Tensor) -> AttentionMemory:
        return AttentionMemory(states, self.key(states), build_padding_mask(lengths, states.shape[1]))

    def forward(self, queries: Tensor, memory: AttentionMemory) -> Tensor:
        """Return one context vector per query. Both are (batch, tokens, size)."""
        # (batch, tokens, positions, size / 2)
        hidden = (self.query(queries)[:, :, None] + memory.keys[:, None]).tanh_()
        energies: Tensor = self.energy(hidden).squeeze(-1).float().masked_fill(memory.padding_mask[:, None], -torch.inf)
        return energies.softmax(-1) @ memory.states
