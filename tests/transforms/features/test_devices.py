import ctypes
from types import SimpleNamespace

import pytest
import torch

from rensou.schemas.errors import UsageError
from rensou.transforms.features import devices

KEPLER, T4, L4, H100, FUTURE_GPU = (3, 5), (7, 5), (8, 9), (9, 0), (13, 0)


@pytest.fixture
def simulate_gpus(monkeypatch):
    """A function that simulates a driver with GPUs of the given compute capabilities, and torch's view of it."""

    def apply_patches(*capabilities, init_status=0, driver_version=13000, torch_cuda="13.0", ptx=()):
        def store_value(value):
            return lambda pointer: pointer.__setitem__(0, value) or 0

        driver = SimpleNamespace(
            cuInit=lambda _: init_status if capabilities else 100,
            cuDeviceGetCount=store_value(len(capabilities)),
            cuDriverGetVersion=store_value(driver_version),
        )
        monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_version >= 13000)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", *ptx])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Example")

    return apply_patches


@pytest.mark.parametrize(
    ("requested", "gpus", "expected"),
    [
        ("auto", [], ["cpu"]),
        ("auto", [T4, L4], ["cuda:0", "cuda:1"]),
        ("cpu", [KEPLER], ["cpu"]),
        ("cuda", [H100, H100], ["cuda:0", "cuda:1"]),
        ("cuda:1", [KEPLER, H100], ["cuda:1"]),
    ],
)
def test_device_specification_resolves_to_device_names(simulate_gpus, caplog, requested, gpus, expected):
    simulate_gpus(*gpus)
    assert devices.choose_devices(requested) == expected
    assert not caplog.messages


@pytest.mark.parametrize(
    ("requested", "gpus", "options", "message"),
    [
        ("cuda", [], {}, "needs an NVIDIA GPU"),
        ("cuda:0", [], {}, "needs an NVIDIA GPU"),
        ("cuda:2", [T4, T4], {}, "choose from cuda:0, cuda:1"),
        ("gpu", [T4], {}, "must be auto, cpu, cuda or cuda:N"),
        ("auto", [T4], {"driver_version": 12020}, "built for CUDA 13.0 .* supports CUDA 12.2; upgrade the driver"),
        ("auto", [T4], {"torch_cuda": None}, "not a CUDA build"),
        ("auto", [T4], {"init_status": 803}, r"fails to initialise \(CUDA error 803\)"),
        ("auto", [KEPLER], {"ptx": ["compute_120"]}, "compute capability 3.5.*or use `device=cpu`"),
        ("auto", [FUTURE_GPU], {}, "compute capability 13.0"),
        ("cuda:0", [KEPLER, H100], {}, "cuda:0 is unusable"),
    ],
)
def test_invalid_or_unusable_device_raises(simulate_gpus, requested, gpus, options, message):
    simulate_gpus(*gpus, **options)
    with pytest.raises(UsageError, match=message):
        devices.choose_devices(requested)


def test_unusable_gpu_beside_usable_one_is_logged(simulate_gpus, caplog):
    simulate_gpus(KEPLER, FUTURE_GPU, ptx=["compute_120"])
    assert devices.choose_devices("auto") == ["cuda:1"]
    assert "cuda:0 is not used" in caplog.text


def test_auto_selects_all_gpus_visible_to_torch():
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    assert devices.choose_devices("auto") == (gpu_names or ["cpu"])
