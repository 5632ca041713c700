"""One network for seq2seq, step1 and step3, which differ only in the source of the visual context vector.

    reply prefix → query LSTM ─┬→ attention over the text ──→ C^txt ─────────────────────┬→ fusion → decoder LSTM
                               │                                └→ associative encoder ─┐│
                               └→ attention over the frames ──────────────────→ C^vis ──┴┘

The query LSTM receives no context vector. C^txt is therefore independent of the frames and identical in all three
steps, and training needs no loop over tokens. Submodule names are tensor keys in saved models.
"""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from rensou.schemas.tables import POOL5_SHAPE
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.vocabulary import END_ID
from rensou.training.neural.modules.attention import AdditiveAttention, AttentionMemory, build_padding_mask
from rensou.training.neural.modules.encoders import AssociativeEncoder, BidirectionalEncoder, LstmState, VideoEncoder
from rensou.training.neural.modules.softmax import AdaptiveSoftmax
from rensou.training.neural.settings import TEXT_MODULES, ModuleName


class ModelDimensions(msgspec.Struct, frozen=True):
    vocabulary_size: int = msgspec.field(name="vocabulary")
    hidden_size: int = msgspec.field(name="size")
    softmax_cutoffs: tuple[int, ...] = ()
    frame_grid: int | None = None  # set for step1 on pool5 features
    associative_size: int | None = None  # set for step3, which has an associative encoder
    embedding_size: int | None = None  # set for step1 on an image encoder's embeddings

    @property
    def has_video_encoder(self) -> bool:
        return bool(self.frame_grid or self.embedding_size)


class DecodingState(NamedTuple):
    """The encoder memories and LSTM states from which the next token is predicted."""

    text_memory: AttentionMemory
    video_memory: AttentionMemory | None = None
    query_state: LstmState | None = None
    associative_state: LstmState | None = None
    decoder_state: LstmState | None = None

    def select_rows(self, rows: Tensor) -> "DecodingState":
        def select_lstm_rows(state: LstmState | None) -> LstmState | None:
            return state and (state[0].index_select(1, rows), state[1].index_select(1, rows))

        return DecodingState(
            self.text_memory.select_rows(rows),
            self.video_memory and self.video_memory.select_rows(rows),
            select_lstm_rows(self.query_state),
            select_lstm_rows(self.associative_state),
            select_lstm_rows(self.decoder_state),
        )


class DecodingOutput(NamedTuple):
    """Each tensor is (batch, tokens, hidden_size)."""

    hidden: Tensor
    textual: Tensor  # C^txt
    visual: Tensor | None  # C^vis
    state: DecodingState


class LstmDecoder(nn.Module):
    def __init__(self, dimensions: ModelDimensions, dropout: float) -> None:
        super().__init__()
        size = dimensions.hidden_size
        self.lstm = nn.LSTM(2 * size, size, batch_first=True)
        self.readout = nn.Linear(2 * size, size)
        self.dropout = nn.Dropout(dropout)
        self.softmax = AdaptiveSoftmax(dimensions.vocabulary_size, size, dimensions.softmax_cutoffs)

    def forward(self, queries: Tensor, contexts: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        hidden, next_state = self.lstm(torch.cat([queries, contexts], -1), state)
        return self.dropout(self.readout(torch.cat([hidden + queries, contexts], -1))), next_state


class ConversationModel(nn.Module):
    def __init__(self, dimensions: ModelDimensions, dropout: float = 0.0, video_dropout: float = 0.0) -> None:
        super().__init__()
        size = dimensions.hidden_size
        self.dimensions, self.video_dropout = dimensions, video_dropout
        # Tied between the encoder, the decoder and the softmax. The sparse gradient of a lookup is added to the dense
        # gradient of the softmax.
        self.embedding = nn.Embedding(dimensions.vocabulary_size, size, sparse=True)
        nn.init.normal_(self.embedding.weight, std=0.5 * size**-0.5)
        self.word_dropout = nn.Dropout(dropout)
        self.text_encoder = BidirectionalEncoder(size)
        self.query = nn.LSTM(size, size, batch_first=True)
        self.text_attention = AdditiveAttention(size)
        if dimensions.has_video_encoder:
            vector_size = dimensions.embedding_size or POOL5_SHAPE[0]
            self.video_encoder = VideoEncoder(vector_size, dimensions.frame_grid or 0, size, dropout)
            self.video_attention = AdditiveAttention(size)
        if dimensions.associative_size:
            self.associative_encoder = AssociativeEncoder(size, dimensions.associative_size)
        if dimensions.has_video_encoder or dimensions.associative_size:
            self.fusion = nn.Sequential(nn.Linear(2 * size, size), nn.Tanh(), nn.Linear(size, size))
        self.decoder = LstmDecoder(dimensions, dropout)

    def freeze_modules(self, names: Collection[ModuleName]) -> None:
        for name in names:
            self.get_submodule(name).requires_grad_(False)
        if set(TEXT_MODULES) <= set(names):
            self.word_dropout.p = 0.0  # the associative encoder's inputs then equal those that it was trained on

    def encode_inputs(self, batch: Batch) -> DecodingState:
        states = self.text_encoder(self._embed_tokens(batch.utterances), batch.utterance_lengths)
        text_memory = self.text_attention.precompute_keys(states, batch.utterance_lengths)
        if not self.dimensions.has_video_encoder:
            return DecodingState(text_memory)
        if batch.frames is None:
            raise ValueError("step1 requires `batch.frames`, got None.")
        states = self.video_encoder(batch.frames.features, batch.frames.lengths)
        return DecodingState(text_memory, self.video_attention.precompute_keys(states, batch.frames.lengths))

    def decode_tokens(self, previous_ids: Tensor, state: DecodingState) -> DecodingOutput:
        """Advance `state` by `previous_ids` (batch, tokens): the whole reply in training, one token in search."""
        queries, query_state = self.query(self._embed_tokens(previous_ids), state.query_state)
        textual = self.text_attention(queries, state.text_memory)
        visual = associative_state = None
        if state.video_memory:
            visual = self._apply_video_dropout(self.video_attention(queries, state.video_memory))
        elif self.dimensions.associative_size:
            visual, associative_state = self.associative_encoder(textual, state.associative_state)
        contexts = textual if visual is None else self.fusion(torch.cat([textual, visual], -1))
        hidden, decoder_state = self.decoder(queries, contexts, state.decoder_state)
        next_state = DecodingState(state.text_memory, state.video_memory, query_state, associative_state, decoder_state)
        return DecodingOutput(hidden, textual, visual, next_state)

    def forward(self, batch: Batch) -> DecodingOutput:
        """Decode `batch.responses` with teacher forcing."""
        previous_ids = functional.pad(batch.responses[:, :-1], (1, 0), value=END_ID)
        return self.decode_tokens(previous_ids, self.encode_inputs(batch))

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the negative log likelihood of the responses, summed over the batch."""
        return -self.score_responses(batch)[0].sum()

    def score_responses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each response's log likelihood, and whether all its tokens are the argmax at their position."""
        token_mask = ~build_padding_mask(batch.response_lengths, batch.responses.shape[1])
        hidden = self(batch).hidden.flatten(0, 1).index_select(0, token_mask.flatten().nonzero()[:, 0])
        scores, is_argmax = torch.zeros(token_mask.shape, device=token_mask.device), torch.ones_like(token_mask)
        targets = batch.responses[token_mask]
        scores[token_mask], is_argmax[token_mask] = self.decoder.softmax(hidden, self.embedding.weight, targets)
        return scores.sum(1), is_argmax.all(1)

    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        embedded: Tensor = self.word_dropout(self.embedding(token_ids) * self.dimensions.hidden_size**0.5)
        return embedded

    def _apply_video_dropout(self, visual: Tensor) -> Tensor:
        """Zero C^vis for random pairs, so that the text modules train fully: step3 has no other input."""
        if not self.training:
            return visual
        return visual * (torch.rand(len(visual), 1, 1, device=visual.device) >= self.video_dropout)
