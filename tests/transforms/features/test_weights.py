import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from rensou.schemas.errors import RensouError, UsageError
from rensou.transforms.features.weights import load_layers, locate_weights


@pytest.fixture
def state_dict(reference_model):
    return {f"features.{name}": tensor for name, tensor in reference_model.model.state_dict().items()}


@pytest.fixture
def no_network(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)


@pytest.mark.parametrize(
    ("save", "dtype"),
    [
        (save_file, torch.bfloat16),
        (save_file, torch.float16),
        (torch.save, torch.float32),
    ],
    ids=["bfloat16", "float16", "pth"],
)
def test_weights_format_is_detected_from_content(state_dict, save, dtype, tmp_path):
    state_dict = {name: tensor.to(dtype) for name, tensor in state_dict.items()} | {"classifier.0.bias": torch.zeros(3)}
    save(state_dict, tmp_path / "weights")
    layers = load_layers(locate_weights(str(tmp_path / "weights")))
    assert [index for index, layer in enumerate(layers) if layer.has_pooling] == [1, 3, 6, 9, 12]
    np.testing.assert_array_equal(layers[-1].weight, state_dict["features.28.weight"].float().numpy(), strict=True)


def test_cached_weights_load_offline(weights_file, no_network):
    assert locate_weights(None) == weights_file


def test_download_error_suggests_weights_parameter(no_network, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(RensouError, match=r"could not be downloaded.*`weights`"):
        locate_weights(None)


def test_missing_weights_file_raises(tmp_path):
    with pytest.raises(UsageError, match="not a readable file"):
        locate_weights(str(tmp_path / "absent.pth"))


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"\xff\0\0\0\0\0\0\0{"])
def test_corrupt_weights_file_raises(content, tmp_path):
    (file := tmp_path / "weights").write_bytes(content)
    with pytest.raises(UsageError, match="corrupt"):
        load_layers(str(file))


@pytest.mark.parametrize(
    ("weight", "message"),
    [(torch.zeros(64, 3, 7, 7), "not VGG16"), (torch.full((64, 3, 3, 3), torch.nan), "not finite")],
)
def test_wrong_shape_or_non_finite_weights_raise(weight, message, tmp_path):
    save_file({"features.0.weight": weight}, tmp_path / "weights")
    with pytest.raises(UsageError, match=message):
        load_layers(str(tmp_path / "weights"))


def test_loading_pth_file_does_not_execute_code(tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    torch.save({"features.0.weight": FileCreatingPayload()}, tmp_path / "weights.pth")
    with pytest.raises(UsageError, match="objects other than tensors"):
        load_layers(str(tmp_path / "weights.pth"))
    assert not (tmp_path / "created").exists()
