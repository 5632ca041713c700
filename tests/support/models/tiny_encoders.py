"""Tiny transformers models with random weights, saved as a user's model directory is."""

import tokenizers
import torch
import transformers

from tests.support.media.recordings import KANA

TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION_TOWER = {**TOWER, "image_size": 32, "patch_size": 8}


def build_tokenizer(*extra_tokens, **options):
    """Return a tokenizer with one token per kana."""
    special_tokens = ["<pad>", "<unk>", "<eos>", *extra_tokens]
    vocabulary = {token: index for index, token in enumerate([*special_tokens, *KANA])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.add_special_tokens(special_tokens)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>", eos_token="<eos>", **options
    )


def save_parts(directory, *parts):
    for part in parts:
        part.save_pretrained(directory)
    return directory


def save_dinov2(directory, seed=0):
    """Save a model whose processor resizes the shorter side to 40 pixels, and crops the central 32."""
    torch.manual_seed(seed)
    model = transformers.Dinov2Model(transformers.Dinov2Config(**VISION_TOWER, initializer_range=0.2))
    return save_parts(directory, model, transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32))


def save_siglip(directory):
    """Save an image-text model whose processor stretches images to 32×32."""
    torch.manual_seed(0)
    text_tower = {**TOWER, "vocab_size": 64, "max_position_embeddings": 16, "bos_token_id": 2, "eos_token_id": 2}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text_tower, vision_config=VISION_TOWER))
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    return save_parts(directory, model, processor, build_tokenizer(model_input_names=["input_ids"]))
