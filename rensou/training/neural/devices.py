"""Selection of the torch device and the training precision, and seeding of the device's generators."""

import os

import torch

from rensou.schemas.errors import UsageError
from rensou.training.neural.settings import Precision
from rensou.transforms.features.devices import choose_devices

# In smaller models, the dtype conversions cost as much time as the matrix multiplications save.
_MIN_BFLOAT16_PARAMETER_COUNT = 2_000_000


def select_device(requested: str) -> torch.device:
    """Resolve `requested`. Under torchrun, each process gets the GPU at the index LOCAL_RANK."""
    devices, local_rank = choose_devices(requested), int(os.environ.get("LOCAL_RANK", "0"))
    if devices == ["cpu"]:
        return torch.device("cpu")
    if local_rank >= len(devices):
        raise UsageError(
            f"torchrun started more processes than `device={requested}` has GPUs ({len(devices)}): "
            "lower torchrun's --nproc-per-node, or use `device=cpu`."
        )
    return torch.device(devices[local_rank])


def select_precision(requested: Precision, device: torch.device, parameter_count: int) -> torch.dtype:
    if device.type == "cuda":
        if requested == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise UsageError("This GPU does not support bfloat16: set precision to auto, float16 or float32.")
        return torch.float16 if requested == "auto" else getattr(torch, requested)
    if requested == "float16":
        raise UsageError("Training in float16 requires a GPU: set precision to auto or float32.")
    if requested == "bfloat16" and not cpu_supports_bfloat16():
        raise UsageError("This CPU does not support AVX-512 bfloat16: set precision to auto or float32.")
    auto_bfloat16 = requested == "auto" and parameter_count >= _MIN_BFLOAT16_PARAMETER_COUNT and cpu_supports_bfloat16()
    return torch.bfloat16 if auto_bfloat16 or requested == "bfloat16" else torch.float32


def cpu_supports_bfloat16() -> bool:
    # The second check is false if oneDNN is restricted to an older instruction set.
    return torch.cpu._is_avx512_bf16_supported() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU generator and, if `device` is a GPU, the current GPU's generator."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
