"""Resolves a device specification to torch device names, and reports the GPUs that torch cannot use."""

import ctypes
import logging
import re
import warnings

from rensou.schemas.errors import UsageError

_LOGGER = logging.getLogger(__name__)
_NO_GPU_STATUSES = (34, 100)  # CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE


def choose_devices(requested: str) -> list[str]:
    """Return ["cpu"] or the selected GPUs as ["cuda:0", ...], for `requested` = auto, cpu, cuda or cuda:N.

    Raises:
        UsageError: None of the selected GPUs is usable. `auto` selects the CPU only if the machine has no GPU.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", requested):
        raise UsageError(f"`device` must be auto, cpu, cuda or cuda:N, not {requested}.")
    problems = {} if requested == "cpu" else _inspect_gpus()
    if not problems:
        if requested.startswith("cuda"):
            raise UsageError(
                f"`device={requested}` needs an NVIDIA GPU, but no driver reports one: "
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `device=cpu`."
            )
        return ["cpu"]
    if requested.startswith("cuda:"):
        if requested not in problems:
            raise UsageError(f"`device={requested}` does not exist on this machine: choose from {', '.join(problems)}.")
        problems = {requested: problems[requested]}
    usable_gpus = [gpu for gpu, problem in problems.items() if problem is None]
    for gpu, problem in problems.items():
        if problem and not usable_gpus:
            raise UsageError(f"The GPU {gpu} is unusable: {problem}, or use `device=cpu`.")
        if problem:
            _LOGGER.warning("The GPU %s is not used: %s.", gpu, problem)
    return usable_gpus


def _inspect_gpus() -> dict[str, str | None]:
    """Map each GPU that the driver reports to the cause and remedy of its being unusable, or to None."""
    try:  # torch takes 2 s to import, and reports an unusable GPU as no GPU, so the driver is queried first
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}
    gpu_count, driver_version = ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(gpu_count))
    if status in _NO_GPU_STATUSES:
        return {}
    if status:
        return {"cuda:0": f"the NVIDIA driver fails to initialise (CUDA error {status}); check `nvidia-smi`"}
    driver.cuDriverGetVersion(ctypes.pointer(driver_version))
    return {f"cuda:{index}": _find_torch_problem(index, driver_version.value) for index in range(gpu_count.value)}


def _find_torch_problem(index: int, driver_version: int) -> str | None:
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build; install one"
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same problems, over many lines
        if not torch.cuda.is_available():
            return (
                f"torch is built for CUDA {torch.version.cuda} and cannot use this driver, which supports CUDA "
                f"{driver_version // 1000}.{driver_version % 1000 // 10}; upgrade the driver"
            )
        capability, architectures = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
        if not any(_can_run(architecture, capability) for architecture in architectures):
            return (
                f"the {torch.cuda.get_device_name(index)} has compute capability {capability[0]}.{capability[1]}, but "
                f"torch is built for {', '.join(architectures)}; install a build of torch that supports it"
            )
    return None


def _can_run(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm_86) runs on later minor versions only, and PTX (compute_86) on every later version."""
    kind, _, number = architecture.partition("_")
    target = divmod(int(number.rstrip("af")), 10)
    return target <= capability and (kind == "compute" or target[0] == capability[0])
