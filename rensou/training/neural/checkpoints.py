"""Model files. They are safetensors and JSON, so that loading executes no code, and each is written atomically."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
from torch import Tensor, nn

from rensou.schemas.errors import RensouError
from rensou.storage.io.atomic import atomic_write
from rensou.training.neural.data.vocabulary import Vocabulary
from rensou.training.neural.modules.model import ConversationModel, ModelDimensions
from rensou.training.run_directory import read_json, write_json

WEIGHTS_FILE = "model.safetensors"
_METADATA_KEY = "note"


class ModelConfig(msgspec.Struct, frozen=True):
    """The contents of model.json: the architecture and the default search parameters."""

    dimensions: ModelDimensions = msgspec.field(name="shape")
    max_reply_length: int = msgspec.field(name="max_words")
    beam_width: int = msgspec.field(name="beam")
    length_penalty: float
    max_frames: int | None = None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: str = "") -> None:
    # Copied, because on a GPU an LSTM's weights share one buffer, which safetensors rejects.
    data = safetensors.torch.save(
        {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}, {_METADATA_KEY: metadata}
    )
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(data)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """Return the tensors and the metadata string that `write_tensors` stored."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, metadata = file.keys(), (file.metadata() or {}).get(_METADATA_KEY, "")
            return {name: file.get_tensor(name).clone() for name in names}, metadata
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise build_damaged_file_error(path, error) from None


def load_weights(module: nn.Module, path: Path) -> None:
    try:
        module.load_state_dict(read_tensors(path)[0])
    except RuntimeError:
        raise build_damaged_file_error(path, "its tensors do not match the model architecture") from None


def build_damaged_file_error(path: Path, cause: object) -> RensouError:
    return RensouError(f"{path} is damaged ({cause}): restore it, or delete {path.parent} and train again.")


def write_model_config(directory: Path, config: ModelConfig, vocabulary: Vocabulary) -> None:
    write_json(directory / "model.json", config)
    write_json(directory / "vocabulary.json", vocabulary.words)


def read_model_config(directory: Path) -> tuple[ModelConfig, Vocabulary]:
    words: Sequence[str] = read_json(directory / "vocabulary.json", list[str])
    config, vocabulary = read_json(directory / "model.json", ModelConfig), Vocabulary(words)
    if len(vocabulary) != (expected_size := config.dimensions.vocabulary_size):
        cause = f"the vocabulary size is {len(vocabulary):,}, but the model's is {expected_size:,}"
        raise build_damaged_file_error(directory / "vocabulary.json", cause)
    return config, vocabulary


def load_model(directory: Path, config: ModelConfig) -> ConversationModel:
    model = ConversationModel(config.dimensions)
    load_weights(model, directory / WEIGHTS_FILE)
    return model.eval().requires_grad_(False)
