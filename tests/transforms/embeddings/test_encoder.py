import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from rensou.schemas.errors import RensouError, UsageError
from rensou.transforms.embeddings.checkpoints import resolve_checkpoint
from rensou.transforms.embeddings.encoder import TransformersEncoder, load_image_processor, measure_input_size
from tests.support.models.tiny_encoders import (
    TOWER,
    VISION_TOWER,
    build_tokenizer,
    save_dinov2,
    save_parts,
    save_siglip,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 9, 16, 3), np.uint8).repeat(8, 1).repeat(8, 2)
SQUARE_SIZE = {"height": 32, "width": 32}
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture(autouse=True)
def seed_weights():
    torch.manual_seed(0)


def load_encoder(directory, device="cpu"):
    return TransformersEncoder(resolve_checkpoint(str(directory)), device)


def run_pipeline(directory, **options):
    model = transformers.AutoModel.from_pretrained(directory)
    image_model, processor = getattr(model, "vision_model", model), str(directory)
    pipeline = transformers.pipeline("image-feature-extraction", image_model, image_processor=processor, device="cpu")
    return np.concatenate(pipeline([Image.fromarray(image) for image in PIXELS], **options))


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)
    assert np.linalg.norm(actual[::-1] - expected) > 0.05 * np.linalg.norm(expected)  # the inputs matter


def save_resnet(directory):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 28}, crop_pct=0.875)
    return save_parts(directory, transformers.ResNetModel(config), processor)


def save_timm_model(directory):
    timm.models.save_for_hf(timm.create_model("test_vit"), directory, safe_serialization=True)
    return directory


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("save_model", "input_size"), [(save_dinov2, 40), (save_siglip, 32), (save_resnet, 32), (save_timm_model, 168)]
)
def test_embeddings_match_the_transformers_pipeline(tmp_path, save_model, input_size, device):
    expected = run_pipeline(save_model(tmp_path), pool=True).reshape(len(PIXELS), -1)
    encoder = load_encoder(tmp_path, device)
    assert encoder.feature_size == expected.shape[1]
    assert_close(encoder(PIXELS), expected)
    assert measure_input_size(load_image_processor(resolve_checkpoint(str(tmp_path)))) == input_size


@pytest.mark.parametrize("device", DEVICES)
def test_siglip_text_is_padded_to_its_training_length_and_truncated(tmp_path, device):
    model = transformers.AutoModel.from_pretrained(save_siglip(tmp_path))
    texts = ["あいう", "かきくけこ" * 9]
    inputs = build_tokenizer()(texts, padding="max_length", truncation=True, max_length=16, return_tensors="pt")
    expected = model.get_text_features(inputs["input_ids"]).pooler_output.detach().numpy()
    encoder = load_encoder(tmp_path, device)
    assert_close(np.concatenate([encoder.encode_texts([text]) for text in texts]), expected)


def test_clip_embeddings_are_projected_into_the_shared_space(tmp_path):
    text_tower = {**TOWER, "vocab_size": 64, "max_position_embeddings": 16, "bos_token_id": 2, "eos_token_id": 2}
    config = transformers.CLIPConfig(text_config=text_tower, vision_config=VISION_TOWER, projection_dim=24)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    encoder = load_encoder(save_parts(tmp_path, transformers.CLIPModel(config), processor, build_tokenizer()))
    assert encoder(PIXELS).shape == encoder.encode_texts(["あ", "いう", "えおか"]).shape == (3, 24)


def test_classifier_without_pooler_weights_gives_its_class_token(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION_TOWER, initializer_range=0.2))
    save_parts(tmp_path, model, transformers.ViTImageProcessor(size=SQUARE_SIZE))
    assert_close(load_encoder(tmp_path)(PIXELS), run_pipeline(tmp_path)[:, 0])


def test_masked_autoencoder_is_deterministic(tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION_TOWER, initializer_range=0.2))
    encoder = load_encoder(save_parts(tmp_path, model, transformers.ViTImageProcessor(size=SQUARE_SIZE)))
    assert_close(encoder(PIXELS), encoder(PIXELS).astype(np.float32))


def test_checkpoint_with_missing_weights_is_refused(tmp_path):
    transformers.Dinov2Config(**VISION_TOWER | {"num_hidden_layers": 2}).save_pretrained(save_dinov2(tmp_path))
    with pytest.raises(UsageError, match="embeddings would be random"):
        load_encoder(tmp_path)


def test_text_model_is_refused(tmp_path):
    save_parts(tmp_path, transformers.BertModel(transformers.BertConfig(**TOWER, vocab_size=64)))
    with pytest.raises(UsageError, match="cannot be used as an image encoder"):
        load_encoder(tmp_path)


def test_output_beyond_float16_is_refused(tmp_path):
    model = transformers.AutoModel.from_pretrained(save_dinov2(tmp_path / "original"))
    model.layernorm.weight.data.fill_(1e6)
    model.save_pretrained(save_dinov2(tmp_path / "scaled"))
    with pytest.raises(RensouError, match="float16 cannot represent"):
        load_encoder(tmp_path / "scaled")
