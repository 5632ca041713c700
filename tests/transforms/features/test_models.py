import numpy as np
import pytest
import torch

from rensou.schemas.errors import RensouError
from rensou.schemas.video import ImageGeometry
from rensou.transforms.features.models import Vgg16Spec, load_verified_models
from tests.support.models.fake_models import FakeModel, FakeModelSpec


@pytest.mark.parametrize("geometry", [ImageGeometry(224, 224), ImageGeometry(shorter_side=40)])
def test_gpus_with_rounding_errors_pass_probe(geometry):
    models = load_verified_models(FakeModelSpec(geometry, gains=(("cuda:0", 1.01),)), ["cuda:0", "cuda:1"])
    assert {device: model.device for device, model in models.items()} == {"cuda:0": "cuda:0", "cuda:1": "cuda:1"}


@pytest.mark.parametrize("gain", [0, 1.1, np.nan])
def test_gpu_with_wrong_features_fails_probe(gain):
    with pytest.raises(RensouError, match="on cuda:1 differ from the CPU's"):
        load_verified_models(FakeModelSpec(gains=(("cuda:1", gain),)), ["cuda:0", "cuda:1"])


def test_gpu_that_reorders_batch_fails_probe(monkeypatch):
    compute_features = FakeModel.__call__
    monkeypatch.setattr(FakeModel, "__call__", lambda self, pixels: compute_features(self, pixels)[::-1])
    with pytest.raises(RensouError, match="differ"):
        load_verified_models(FakeModelSpec(), ["cuda:0"])


def test_cuda_error_names_device_and_cause(monkeypatch):
    def raise_cuda_error(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(FakeModel, "__call__", raise_cuda_error)
    with pytest.raises(RensouError, match=r"cuda:0 cannot run the model \(CUDA error: no kernel image is available\)"):
        load_verified_models(FakeModelSpec(), ["cuda:0"])


def test_vgg16_reference_matches_torchvision(images, expected_features):
    np.testing.assert_allclose(Vgg16Spec().compute_reference(images[3:4]), expected_features[3:4], atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_real_gpu_passes_vgg16_probe():
    assert load_verified_models(Vgg16Spec(), ["cuda:0"])["cuda:0"].precision == "float16"
