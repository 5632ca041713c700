"""An incremental Whisper decoder whose hypotheses share one cross-attention key/value cache.

The beam search of transformers copies that cache for every hypothesis: 37 MB each for whisper-base, all read at every
step. Here the hypotheses are the queries of one attention call over a single copy.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention


class SharedCacheDecoder:
    def __init__(self, model: Any, encoder_output: torch.Tensor) -> None:
        """Precompute the cross-attention keys and values of `encoder_output`, which has shape (1, 1500, width)."""
        self._decoder, self._output_projection = model.model.decoder, model.proj_out
        self._head_count = model.config.decoder_attention_heads
        attentions = [layer.encoder_attn for layer in self._decoder.layers]
        self._cross_attention_cache = [
            (self._split_heads(attention.k_proj(encoder_output)), self._split_heads(attention.v_proj(encoder_output)))
            for attention in attentions
        ]
        empty = self._split_heads(encoder_output[:, :0])
        self._self_attention_cache = [(empty, empty) for _ in attentions]

    def decode_step(self, parent_rows: list[int], token_ids: list[int]) -> torch.Tensor:
        """Append `token_ids` to `parent_rows` of the previous step. Return next-token logits, (rows, vocabulary)."""
        position_embeddings = self._decoder.embed_positions.weight
        row_indices = torch.tensor(parent_rows, device=position_embeddings.device)
        position = self._self_attention_cache[0][0].shape[2]
        # (rows, 1, width)
        hidden = self._decoder.embed_tokens.weight[token_ids][:, None] + position_embeddings[position]
        for layer_index, layer in enumerate(self._decoder.layers):
            attention, normalised = layer.self_attn, layer.self_attn_layer_norm(hidden)
            keys, values = self._self_attention_cache[layer_index]
            keys = torch.cat([keys[row_indices], self._split_heads(attention.k_proj(normalised))], dim=2)
            values = torch.cat([values[row_indices], self._split_heads(attention.v_proj(normalised))], dim=2)
            self._self_attention_cache[layer_index] = keys, values
            hidden = hidden + self._apply_attention(attention, normalised, keys, values)
            queries = layer.encoder_attn_layer_norm(hidden).transpose(0, 1)  # (1, rows, width)
            context = self._apply_attention(layer.encoder_attn, queries, *self._cross_attention_cache[layer_index])
            hidden = hidden + context.transpose(0, 1)
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        logits: torch.Tensor = self._output_projection(self._decoder.layer_norm(hidden[:, 0]))
        return logits.float()

    def _apply_attention(
        self, attention: Any, hidden: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        context = scaled_dot_product_attention(self._split_heads(attention.q_proj(hidden)), keys, values)
        output: torch.Tensor = attention.out_proj(context.transpose(1, 2).flatten(2))
        return output

    def _split_heads(self, hidden: torch.Tensor) -> torch.Tensor:
        """Reshape (batch, length, width) to (batch, heads, length, width / heads)."""
        return torch.unflatten(hidden, 2, (self._head_count, -1)).transpose(1, 2).contiguous()
