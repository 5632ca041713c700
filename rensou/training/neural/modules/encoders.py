"""The textual, video and associative encoders. Submodule and buffer names are tensor keys in saved models."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from rensou.training.neural.modules.attention import build_padding_mask

LstmState = tuple[Tensor, Tensor]


class BidirectionalEncoder(nn.Module):
    """A bidirectional LSTM with a residual connection, so that each state mainly represents its own token or frame."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(size, size // 2, batch_first=True)
        self.backwards = nn.LSTM(size, size // 2, batch_first=True)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        # Reversing each row within its length keeps the padding at the end in both directions. Packed sequences
        # would too, but they bypass the fused CPU LSTM kernels.
        batch_size, max_length, _ = inputs.shape
        positions = torch.arange(max_length, device=inputs.device)
        reversed_positions = torch.where(positions < lengths[:, None], lengths[:, None] - 1 - positions, positions)
        order = (reversed_positions + max_length * torch.arange(batch_size, device=inputs.device)[:, None]).flatten()

        def reverse_sequences(sequences: Tensor) -> Tensor:
            return sequences.flatten(0, 1).index_select(0, order).view(batch_size, max_length, -1)

        forward_states = self.forwards(inputs)[0]
        backward_states = reverse_sequences(self.backwards(reverse_sequences(inputs))[0])
        return inputs + torch.cat([forward_states, backward_states], -1)


class VideoEncoder(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, vector_size: int, grid_size: int, size: int, dropout: float) -> None:
        """A frame is one vector for the whole picture, and one for each cell of the grid. `grid_size` may be 0."""
        super().__init__()
        self.grid_size = grid_size
        feature_size = vector_size * (1 + grid_size * grid_size)
        self.register_buffer("mean", torch.zeros(feature_size))
        self.register_buffer("scale", torch.ones(feature_size))
        self.projection = nn.Linear(feature_size, size)
        self.dropout = nn.Dropout(dropout)
        self.encoder = BidirectionalEncoder(size)
        # Small, so that learned weights soon dominate the random initialisation, which propagates irrelevant features.
        nn.init.normal_(self.projection.weight, std=0.1)

    def fit_normalisation(self, frames: Tensor) -> None:
        """Set `mean` and `scale` to centre and normalise `frames`, weighting the global mean and the grid equally."""
        frames = frames.float().view(len(frames), 1 + self.grid_size**2, -1)
        variance = frames.var(0, correction=0)
        # Adding the mean variance avoids amplifying channels that are rarely active.
        scale = (variance + variance.mean() + 1e-6).rsqrt() / frames.shape[2] ** 0.5
        scale[1:] /= self.grid_size
        self.mean.copy_(frames.mean(0).flatten())
        self.scale.copy_(scale.flatten())

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """Encode the concatenated frames of all windows into padded states of shape (batch, frames, size)."""
        projected = self.dropout(self.projection((frames - self.mean).mul_(self.scale)))
        frame_mask = ~build_padding_mask(lengths, int(lengths.max()))
        padded = projected.new_zeros(*frame_mask.shape, projected.shape[1])
        padded[frame_mask] = projected
        states: Tensor = self.encoder(padded, lengths)
        return states


class AssociativeEncoder(nn.Module):
    """Predicts each visual context vector from the textual context vectors up to the same position."""

    text_mean: Tensor
    text_deviation: Tensor
    visual_mean: Tensor
    visual_deviation: Tensor

    def __init__(self, size: int, hidden_size: int, dropout: float = 0.0) -> None:
        super().__init__()
        for modality in ("text", "visual"):
            self.register_buffer(f"{modality}_mean", torch.zeros(size))
            self.register_buffer(f"{modality}_deviation", torch.ones(size))
        self.lstm = nn.LSTM(size, hidden_size, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden_size, size)
        nn.init.zeros_(self.output.weight)  # the initial prediction is `visual_mean`
        nn.init.zeros_(self.output.bias)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> Self:
        encoder = cls(size=len(weights["output.weight"]), hidden_size=weights["output.weight"].shape[1])
        encoder.load_state_dict(weights)
        return encoder

    def set_normalisation(self, mean: Tensor, deviation: Tensor) -> None:
        """`mean` and `deviation` are (2, size): row 0 is textual, and row 1 visual."""
        self.text_mean.copy_(mean[0])
        self.text_deviation.copy_(deviation[0].clamp(min=1e-3))
        self.visual_mean.copy_(mean[1])
        self.visual_deviation.copy_(deviation[1])

    def forward(self, textual: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        hidden, next_state = self.lstm((textual - self.text_mean) / self.text_deviation, state)
        return self.visual_mean + self.visual_deviation * self.output(self.dropout(hidden)), next_state
