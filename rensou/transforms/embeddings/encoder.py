"""Runs any transformers image model, or image-text model, with the model's own preprocessing."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from transformers.image_processing_backends import TorchvisionBackend

from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.io.cpu import get_cpu_count
from rensou.transforms.embeddings.checkpoints import EncoderCheckpoint

Embeddings = NDArray[np.float16]

_PROBE_PIXELS = np.full((1, 256, 256, 3), 128, np.uint8)
_LOAD_LOCK = threading.Lock()  # from_pretrained patches global torch state while it runs


class TransformersEncoder:
    """Maps images, and texts if the model has a text tower, to one vector each. Thread-safe.

    Attributes:
        precision: "int16" or "float32" on the CPU, and "float16" on a GPU.
        batch_size: The number of images per call that gives the highest throughput.
        concurrency: The number of simultaneous calls that keeps the device busy. On the CPU, a call uses one core.
        feature_size: The length of an embedding.
    """

    def __init__(self, checkpoint: EncoderCheckpoint, device: str, exact: bool = False) -> None:
        """Load `checkpoint`. If `exact` is True, the CPU computes in float32 instead of its fastest precision."""
        torch.set_num_threads(1)
        self._checkpoint, self._device = checkpoint, device
        self._processor = load_image_processor(checkpoint)
        self._model, self._has_trained_pooler = _load_model(checkpoint)
        self._tokenizer = _load_pretrained("AutoTokenizer", checkpoint) if checkpoint.has_text_model else None
        self._tokenizer_lock = threading.Lock()  # a call that pads modifies the tokenizer
        self._model.to(device)
        if device == "cpu":
            self.precision = "float32" if exact or not _replace_linear_layers(self._model) else "int16"
            self.batch_size, self.concurrency = 4, get_cpu_count()
        else:
            self.precision, self.batch_size, self.concurrency = "float16", 32, 2
        try:
            self.feature_size = self(_PROBE_PIXELS).shape[1]
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            raise _build_unsupported_error(checkpoint, error) from error

    def __call__(self, pixels: NDArray[np.uint8]) -> Embeddings:
        """Encode RGB `pixels` of shape (n, height, width, 3), at any size."""
        with torch.inference_mode():
            if isinstance(self._processor, TorchvisionBackend):  # it resizes tensors on their device
                images = list(torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2))
                inputs = self._processor(images, input_data_format="channels_first", return_tensors="pt")
            else:
                inputs = self._processor([Image.fromarray(image) for image in pixels], return_tensors="pt")
            return self._run_model(self._model.get_image_features if self._tokenizer else self._model, inputs)

    def encode_texts(self, texts: Sequence[str]) -> Embeddings:
        """Encode `texts` into the space of the image embeddings. A text is truncated to the model's length."""
        assert self._tokenizer is not None
        # SigLIP pools the last position, so it requires the fixed length and the lower case that it was trained with.
        is_siglip = self._model.config.model_type.startswith("siglip")
        length = min(self._model.config.text_config.max_position_embeddings, self._tokenizer.model_max_length)
        with self._tokenizer_lock:
            inputs = self._tokenizer(
                [text.lower() if is_siglip else text for text in texts],
                padding="max_length" if is_siglip else "longest",
                truncation=True,
                max_length=length,
                return_tensors="pt",
            )
        with torch.inference_mode():
            return self._run_model(self._model.get_text_features, inputs)

    def _run_model(self, forward: Any, inputs: Any) -> Embeddings:
        with torch.autocast("cuda", torch.float16, enabled=self._device != "cpu"):
            output = forward(**inputs.to(self._device))
        embeddings = self._pool_output(output).to("cpu", torch.float16)
        if not embeddings.isfinite().all():
            raise RensouError(
                f"{self._checkpoint.name} produced values that float16 cannot represent, in {self.precision} on "
                f"{self._device}: check its weights, or set `device=cpu` if this is a GPU."
            )
        return embeddings.numpy()

    def _pool_output(self, output: Any) -> torch.Tensor:
        """Return the pooled output if the model has a trained one, else the class token, else the mean position."""
        pooled: torch.Tensor | None = output.get("pooler_output")
        if pooled is not None and self._has_trained_pooler:
            return pooled.flatten(1)
        hidden: torch.Tensor = output["last_hidden_state"]  # (n, tokens, width) or (n, width, rows, columns)
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if hasattr(getattr(self._model, "embeddings", None), "cls_token") else hidden.mean(1)


def load_image_processor(checkpoint: EncoderCheckpoint) -> Any:
    return _load_pretrained("AutoImageProcessor", checkpoint)


def measure_input_size(processor: Any) -> int:
    """Return the shorter side, in pixels, below which `processor` would enlarge an image."""
    output_size = math.sqrt(processor(_PROBE_PIXELS[0], return_tensors="pt")["pixel_values"].numel() / 3)
    # A processor that crops first resizes to `shortest_edge`, or to the output size divided by `crop_pct`.
    settings = {**vars(processor), **getattr(processor, "data_config", {})}
    resize_size = dict(settings.get("size") or {}).get("shortest_edge") or 0
    return round(max(output_size / (settings.get("crop_pct") or 1), resize_size))


def _load_model(checkpoint: EncoderCheckpoint) -> tuple[Any, bool]:
    """Return the model, and whether the checkpoint has weights for its pooler. transformers randomises missing ones."""
    model, loading_info = _load_pretrained("AutoModel", checkpoint, dtype=torch.float32, output_loading_info=True)
    missing_keys = sorted(loading_info["missing_keys"])
    if random_keys := [key for key in missing_keys if not key.startswith("pooler.")]:
        raise UsageError(
            f"{checkpoint.name} has no weights for {len(random_keys)} parameters of {type(model).__name__}, such as "
            f"{random_keys[0]}, so its embeddings would be random: set `encoder` to a complete checkpoint."
        )
    if checkpoint.has_text_model and not hasattr(model, "get_text_features"):
        raise _build_unsupported_error(checkpoint, TypeError(f"{type(model).__name__} has no get_text_features"))
    if hasattr(model.config, "mask_ratio"):  # a masked autoencoder discards random patches, also in inference
        model.config.mask_ratio = 0.0
    return model.eval().requires_grad_(False), not missing_keys


def _load_pretrained(class_name: str, checkpoint: EncoderCheckpoint, **options: Any) -> Any:
    directory = checkpoint.download_files()
    with _LOAD_LOCK:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, class_name).from_pretrained(directory, trust_remote_code=False, **options)
        except Exception as error:  # transformers, safetensors and tokenizers have no narrower common base class
            raise _build_unsupported_error(checkpoint, error) from error


def _build_unsupported_error(checkpoint: EncoderCheckpoint, error: Exception) -> UsageError:
    cause = " ".join(str(error).split()).partition(". ")[0][:200]
    return UsageError(
        f"{checkpoint.name} cannot be used as an image encoder ({cause}): set `encoder` to an image model that "
        "transformers loads without custom code, such as facebook/dinov2-small."
    )


def _replace_linear_layers(model: torch.nn.Module) -> bool:
    """Make the linear layers of `model` multiply in int16 where the CPU supports it. Return True if any does."""
    from rensou.transforms.embeddings.int16_linear import Int16Linear

    layers = [
        layer
        for layer in model.modules()
        if type(layer) is torch.nn.Linear and Int16Linear.supports_shape(layer.out_features, layer.in_features)
    ]
    for layer in layers:
        # Only `forward` is replaced, because some models read `weight` directly.
        kernel = Int16Linear(layer.weight.numpy(), None if layer.bias is None else layer.bias.numpy())
        layer.forward = lambda inputs, kernel=kernel: torch.from_numpy(kernel(inputs.numpy()))  # type: ignore[method-assign,misc]
    return bool(layers)
