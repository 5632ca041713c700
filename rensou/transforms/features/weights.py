"""Locates, downloads and loads VGG16 weights."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from rensou.schemas.errors import RensouError, UsageError
from rensou.schemas.settings import IMAGENET_CHECKSUM, IMAGENET_WEIGHTS
from rensou.storage.io import files
from rensou.transforms.features.vgg16 import BLOCK_CHANNELS, ConvolutionLayer

_HUB_FILE = "model.safetensors"
_HUB_LOCATION = f"{_HUB_FILE} from https://huggingface.co/{IMAGENET_WEIGHTS}"
_HINT = "set `weights` to a safetensors or .pth file of torchvision's VGG16, or omit it to use the ImageNet weights"

_Tensors = dict[str, NDArray[np.float32]]


def locate_weights(file: str | None) -> str:
    """Return the absolute path of `file`, or of the ImageNet weights (downloaded on first use) if it is None."""
    if file is None:
        return _fetch_imagenet_weights()
    path = Path(file).expanduser().absolute()
    if not path.is_file() or not os.access(path, os.R_OK):
        raise UsageError(f"{file} is not a readable file: {_HINT}.")
    return str(path)


def compute_weights_id(file: str | None) -> str:
    """Return the value of the `weights` setting: the ImageNet name, or else the checksum of `file`."""
    if file is None:
        return IMAGENET_WEIGHTS
    checksum = files.compute_checksum(locate_weights(file))
    return IMAGENET_WEIGHTS if checksum == IMAGENET_CHECKSUM else checksum


def _fetch_imagenet_weights() -> str:
    import huggingface_hub

    cached_path = huggingface_hub.try_to_load_from_cache(IMAGENET_WEIGHTS, _HUB_FILE)
    if isinstance(cached_path, str):
        return cached_path
    try:
        return huggingface_hub.hf_hub_download(IMAGENET_WEIGHTS, _HUB_FILE)
    except Exception as error:  # hub, HTTP client and file system errors have no narrower common base class
        raise RensouError(
            f"The VGG16 weights could not be downloaded ({type(error).__name__}): check the network and free disk "
            f"space, or download {_HUB_LOCATION} on another machine and pass it as `weights`."
        ) from error


def load_layers(file: str) -> list[ConvolutionLayer]:
    """Load the 13 convolution layers from `file`. The classifier, 90% of the file, is not read."""
    tensors = _read_tensors(file)

    def get_valid_tensor(name: str, *shape: int) -> NDArray[np.float32]:
        if name not in tensors or tensors[name].shape != shape:
            raise UsageError(f"{file} is not VGG16, as it has no {name} of shape {shape}: {_HINT}.")
        if not np.isfinite(tensors[name]).all():
            raise UsageError(f"{file} has values in {name} that are not finite: {_HINT}.")
        return tensors[name]

    return [
        ConvolutionLayer(
            get_valid_tensor(f"{name}.weight", output_channels, input_channels, 3, 3),
            get_valid_tensor(f"{name}.bias", output_channels),
            has_pooling,
        )
        for name, input_channels, output_channels, has_pooling in _iterate_convolutions()
    ]


def _iterate_convolutions() -> Iterator[tuple[str, int, int, bool]]:
    """Yield (name, input channels, output channels, has pooling). torchvision's indices also count ReLU and pooling."""
    index, input_channels = 0, 3
    for block in BLOCK_CHANNELS:
        for position, output_channels in enumerate(block, 1):
            yield f"features.{index}", input_channels, output_channels, position == len(block)
            index, input_channels = index + 2, output_channels
        index += 1


def _read_tensors(file: str) -> _Tensors:
    """Detect the format from the file header, because the hub cache names files by hash, without an extension."""
    with Path(file).open("rb") as stream:
        header = stream.read(9)
    try:
        # A safetensors file starts with an 8-byte length and a JSON header.
        return _read_safetensors(file) if header[8:] == b"{" else _read_pth(file)
    except Exception as error:  # unpickling a corrupt file can raise any exception type
        raise UsageError(f"{file} is corrupt, or contains objects other than tensors: {_HINT}.") from error


def _read_safetensors(file: str) -> _Tensors:
    with safe_open(file, "numpy") as tensors:
        names = [name for name in tensors.keys() if name.startswith("features.")]  # noqa: SIM118
        if all(tensors.get_slice(name).get_dtype() != "BF16" for name in names):
            return {name: tensors.get_tensor(name).astype(np.float32, copy=False) for name in names}
    with safe_open(file, "pt") as tensors:  # NumPy has no bfloat16
        return {name: tensors.get_tensor(name).float().numpy() for name in names}


def _read_pth(file: str) -> _Tensors:
    import torch

    state_dict = torch.load(file, map_location="cpu", weights_only=True)
    return {name: value.detach().float().numpy() for name, value in state_dict.items() if name.startswith("features.")}
