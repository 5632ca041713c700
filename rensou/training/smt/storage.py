"""Model serialisation: JSON metadata and memory-mapped .npy arrays. Loading executes no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.errors import RensouError
from rensou.training.run_directory import read_json, write_json
from rensou.training.smt.decoding.closed_set import ClosedResponseSet, Response
from rensou.training.smt.decoding.decoder import StackDecoder
from rensou.training.smt.features import FEATURE_NAMES
from rensou.training.smt.lm.language_model import NGRAM_DTYPE, SPECIAL_TOKENS, LanguageModel
from rensou.training.smt.model import SmtModel
from rensou.training.smt.phrases.phrase_table import PHRASE_PAIR_DTYPE, PhraseTable
from rensou.training.smt.settings import SmtSettings

# In the order of PhraseTable's fields, followed by LanguageModel's.
_ARRAY_DTYPES: dict[str, Any] = {
    "source_slots": np.int32,
    "source_keys": np.int64,
    "source_offsets": np.int64,
    "target_keys": np.int64,
    "phrase_pairs": PHRASE_PAIR_DTYPE,
    "reordering": np.float32,
    "ngram_slots": np.int32,
    "ngram_keys": np.int64,
    "ngrams": NGRAM_DTYPE,
}


@dataclass(frozen=True)
class _Manifest:
    """The contents of model.json. Field names are stored keys."""

    settings: SmtSettings
    weights: dict[str, float]
    lm_order: int
    shapes: dict[str, tuple[int, ...]]
    vocabulary: int  # vocabulary size
    closed_set: list[Response] | None = None


def save_model(model: SmtModel, directory: Path) -> None:
    decoder = model.decoder
    fields: list[NDArray[Any]] = [*decoder.table, *decoder.language_model[:3]]
    arrays = dict(zip(_ARRAY_DTYPES, fields, strict=True))
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", array, allow_pickle=False)
    weights = dict(zip(FEATURE_NAMES, decoder.weights.tolist(), strict=True))
    shapes = {name: array.shape for name, array in arrays.items()}
    responses = list(model.response_set.responses) if model.response_set else None
    write_json(directory / "words.json", model.words)
    write_json(
        directory / "model.json",
        _Manifest(decoder.settings, weights, decoder.language_model.order, shapes, len(model.words), responses),
    )


def load_model(directory: Path) -> SmtModel:
    manifest, words = read_json(directory / "model.json", _Manifest), read_json(directory / "words.json", list[str])
    if set(manifest.weights) != set(FEATURE_NAMES) or set(manifest.shapes) != set(_ARRAY_DTYPES):
        raise _build_corrupt_file_error(directory / "model.json")
    *table_arrays, slots, keys, ngrams = (_map_array(directory, name, manifest.shapes[name]) for name in _ARRAY_DTYPES)
    if len(words) != manifest.vocabulary or len(ngrams) <= len(words) + len(SPECIAL_TOKENS):
        raise _build_corrupt_file_error(directory / "words.json")
    language_model = LanguageModel(slots, keys, ngrams, manifest.lm_order, len(words))
    weights = np.array([manifest.weights[name] for name in FEATURE_NAMES])
    decoder = StackDecoder(PhraseTable(*table_arrays), language_model, weights, manifest.settings)
    return SmtModel(words, decoder, ClosedResponseSet(manifest.closed_set) if manifest.closed_set else None)


def _map_array(directory: Path, name: str, expected_shape: tuple[int, ...]) -> NDArray[Any]:
    path = directory / f"{name}.npy"
    expected_dtype: np.dtype[Any] = np.dtype(_ARRAY_DTYPES[name])
    try:
        # Copy-on-write although never written: numba would recompile every kernel for read-only arrays.
        array: NDArray[Any] = np.asarray(np.lib.format.open_memmap(path, mode="c"))
    except (ValueError, FileNotFoundError):
        raise _build_corrupt_file_error(path) from None
    if (array.shape, array.dtype) != (expected_shape, expected_dtype):
        raise _build_corrupt_file_error(path)
    return array.view(expected_dtype)  # the .npy header does not store the dtype's alignment flag


def _build_corrupt_file_error(path: Path) -> RensouError:
    return RensouError(f"{path} is missing or corrupt: restore it, or retrain into a new directory.")
