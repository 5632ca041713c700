"""Identifies and downloads the files of a transformers model, without importing torch."""

import contextlib
import fnmatch
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from rensou.schemas.errors import RensouError, UsageError, format_os_error
from rensou.storage.io import files

_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model"]
_SAFETENSORS_PATTERNS = ["model.safetensors", "model-*-of-*.safetensors"]
_PICKLE_PATTERNS = ["pytorch_model.bin", "pytorch_model-*-of-*.bin"]  # transformers loads them with weights_only=True


@dataclass(frozen=True)
class EncoderCheckpoint:
    """One revision of a model.

    Attributes:
        location: The hub name, or the absolute path of a directory.
        revision: The hub's commit hash, or a digest of the directory's model files.
        has_text_model: Whether the model also encodes text, as CLIP and SigLIP do.
    """

    location: str
    revision: str
    has_text_model: bool

    @property
    def name(self) -> str:
        """The hub name, or the directory's base name. Unlike `location`, it never contains a local path."""
        return Path(self.location).name if Path(self.location).is_absolute() else self.location

    def download_files(self) -> str:
        """Return the local directory of the model, downloading it if needed. A cached revision needs no request."""
        if Path(self.location).is_absolute():
            if not Path(self.location).is_dir():
                raise RensouError(f"A worker cannot access {self.location}: mount it at the same path on every worker.")
            return self.location
        directory = _download_snapshot(self.location, self.revision, _CONFIG_PATTERNS + _SAFETENSORS_PATTERNS)
        if not any(directory.glob("*.safetensors")):
            _download_snapshot(self.location, self.revision, _PICKLE_PATTERNS)
        return str(directory)


def resolve_checkpoint(encoder: str, revision: str | None = None) -> EncoderCheckpoint:
    """Identify a model. Of a hub model, only config.json is downloaded.

    Args:
        encoder: A directory written by `save_pretrained`, or else a hub name.
        revision: A branch, tag or commit of a hub model. The default is `main`.

    Raises:
        UsageError: The model does not exist, cannot be downloaded or has no valid config.json.
    """
    if not is_local_encoder(encoder):
        with _wrap_hub_errors(encoder):  # the cache stores a file as snapshots/COMMIT/NAME
            directory = Path(huggingface_hub.hf_hub_download(encoder, "config.json", revision=revision)).parent
        return EncoderCheckpoint(encoder, directory.name, _has_text_model(encoder, directory))
    if revision:
        raise UsageError(f"`revision` applies only to hub models, and {encoder} is a directory: omit it.")
    directory = Path(files.make_absolute(encoder))
    has_text_model = _has_text_model(encoder, directory)
    patterns = _CONFIG_PATTERNS + _SAFETENSORS_PATTERNS + _PICKLE_PATTERNS
    checksums = {
        path.name: files.compute_checksum(str(path))
        for path in directory.iterdir()
        if path.is_file() and any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns)
    }
    return EncoderCheckpoint(str(directory), files.compute_digest(checksums), has_text_model)


def is_local_encoder(encoder: str) -> bool:
    return encoder.startswith(("/", ".", "~")) or Path(encoder).is_dir()


def _has_text_model(encoder: str, directory: Path) -> bool:
    try:
        return "text_config" in json.loads((directory / "config.json").read_bytes())
    except (OSError, ValueError, TypeError) as error:
        cause = format_os_error(error) if isinstance(error, OSError) else str(error)
        raise UsageError(
            f"{encoder} has no valid config.json ({cause}): set `encoder` to a hub name such as "
            "facebook/dinov2-small, or to a directory written by transformers' save_pretrained."
        ) from None


def _download_snapshot(name: str, revision: str, patterns: list[str]) -> Path:
    with _wrap_hub_errors(name):
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
        )


@contextlib.contextmanager
def _wrap_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub, HTTP client and file system errors have no narrower common base class
        raise UsageError(
            f"{name} is not a directory, and could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}): check `encoder`, `revision` and the network; a gated model needs HF_TOKEN."
        ) from error
