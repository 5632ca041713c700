"""The Python API for generating replies with trained models. The CLI commands call it too."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rensou.schemas.errors import InputError, RensouError, UsageError, format_write_error
from rensou.training.data.items import PairItem
from rensou.training.data.tokenization import join_words, split_words
from rensou.training.interfaces import (
    MAX_INPUT_WORDS,
    Exporter,
    Prompt,
    Reply,
    ReplyOptions,
    Responder,
)
from rensou.training.run_directory import RunDirectory, StageRecord, StageStatus
from rensou.training.stage_registry import STAGES, import_stage

if TYPE_CHECKING:
    from rensou.storage.dataset.reader import Dataset
    from rensou.training.frames import FeatureArray, FrameFeatureReader, WindowSource

PathLike = str | os.PathLike[str]
UtteranceInput = str | Sequence[str] | PairItem  # an utterance, its recognition candidates, or a parsed row

MAX_CANDIDATES = MAX_REPLIES = MAX_BEAM = 1000
MAX_INPUT_LENGTH = 50 * MAX_INPUT_WORDS  # characters; rejects an oversized input without tokenising it
_BATCH_SIZE, _BATCH_SIZE_WITH_FRAMES = 1000, 64


class TrainedRun:
    """The trained models of a run directory. Each model is loaded on first use.

    Args:
        path: A local directory that `train` wrote.
        device: Where neural models run: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        path: The run directory's path.
        directory: Access to the run directory's files.
        description: The training data, the pair selection and the split sizes.

    Raises:
        UsageError: `path` is not a run or has a newer format, or `device` is invalid or unavailable.
        RensouError: run.json is damaged.
    """

    def __init__(self, path: PathLike, device: str = "auto") -> None:
        validate_device(device)
        self.directory = RunDirectory(path)
        self.path = self.directory.path
        self.description = self.directory.read_description()
        self._device = device
        self._responders: dict[str, Responder] = {}
        self._frame_readers: dict[tuple[str, str], tuple[FrameFeatureReader, WindowSource]] = {}

    def __repr__(self) -> str:
        return f"<Run {self.path}: {', '.join(self.models) or 'no models'}>"

    @property
    def models(self) -> list[str]:
        """The names of the finished stages that generate replies."""
        return [name for name, spec in STAGES.items() if spec.generates_replies and self.read_stage_record(name)]

    @functools.cached_property
    def dataset(self) -> "Dataset":
        """The dataset that the run was trained on.

        Raises:
            UsageError: The run was trained on a text file.
        """
        from rensou.storage.dataset.reader import Dataset

        if not self.description.is_dataset:
            raise UsageError(f"{self.path} was trained on a text file, which has no frames: train on a dataset.")
        return Dataset(self.description.dataset_path or self.description.data)

    def get_stage_status(self, stage: str) -> StageStatus:
        """Return "missing", "unfinished", "stale" or "current" for `stage`."""
        return self.directory.get_stage_status(stage)

    def read_stage_record(self, stage: str) -> StageRecord | None:
        """Return the settings, seed and metrics of `stage`, or None if it has no finished model."""
        return self.directory.read_stage_record(stage)

    def read_test_items(self) -> list[PairItem]:
        """Return the pairs of the test split.

        Raises:
            RensouError: test.jsonl is missing or damaged.
        """
        try:
            return msgspec.json.Decoder(PairItem).decode_lines(self.directory.test_file.read_bytes())
        except (OSError, msgspec.DecodeError):
            raise RensouError(
                f"{self.directory.test_file} is missing or damaged: run `rensou train` to rewrite it."
            ) from None

    def tokenize(self, text: str) -> tuple[str, ...]:
        """Return the tokens of `text`, split as the training data was."""
        return split_words(text, self.description.selection.pretokenized)

    def reply(self, utterance: UtteranceInput, model: str | None = None, **options: Any) -> Reply:
        """Generate the best reply to one utterance.

        Args:
            utterance: A string, a list of recognition candidates (best first), or a `PairItem`.
            model: A name from `models`. May be omitted if the run has only one model.
            **options: The keyword arguments of `replies`.

        Returns:
            The reply with the highest score.

        Raises:
            InputError: `utterance` is empty or too large, or its frames are not in the dataset.
            UsageError: `model` is unavailable or ambiguous, or an option is out of range.
            RensouError: The model's files are damaged.
        """
        if not (replies := self.replies([utterance], model, **options)[0]):
            raise InputError("`utterance` is empty: provide at least one word.")
        return replies[0]

    def replies(
        self,
        utterances: Iterable[UtteranceInput],
        model: str | None = None,
        *,
        k: int = 1,
        beam: int | None = None,
        input_nbest: int | None = None,
        associations: int = 0,
        explain: bool = False,
    ) -> list[list[Reply]]:
        """Generate replies to several utterances, in batches.

        Args:
            utterances: Each is a string, a list of recognition candidates (best first), or a `PairItem`. step1
                requires `PairItem`s that identify a frame window of the run's dataset.
            model: A name from `models`. May be omitted if the run has only one model.
            k: The maximum number of replies per utterance, from 1 to 1,000.
            beam: The beam width, from 1 (greedy search) to 1,000. None selects the model's default.
            input_nbest: The number of leading candidates to use. None uses all.
            associations: The number of nearest training frames to return per reply word. Only step3 uses it.
            explain: Whether to set `Reply.explanation`. Only SMT and retrieval use it.

        Returns:
            For each utterance, up to `k` replies, best first. The list is empty for an empty utterance.

        Raises:
            TypeError: `utterances` is a single string.
            InputError: An utterance exceeds 1,000 words or 1,000 candidates, or its frames are not in the dataset.
            UsageError: `model` is unavailable or ambiguous, an option is out of range, or step1 received no frames.
            RensouError: The model's files are damaged.
        """
        if isinstance(utterances, str):
            raise TypeError("`utterances` must be a list, not a string: call `reply` for a single utterance.")
        model = self.resolve_model(model)
        options = build_reply_options(k, beam, associations, explain)
        replies: list[list[Reply]] = []
        for batch in split_into_batches(list(utterances), model):
            prompts = [self.build_prompt(utterance, model, input_nbest) for utterance in batch]
            replies += self.generate_replies(prompts, model, options)
        return replies

    def build_prompt(
        self, utterance: UtteranceInput, model: str, input_nbest: int | None = None, dataset: "Dataset | None" = None
    ) -> Prompt:
        """Tokenise the first `input_nbest` candidates of `utterance`, and read its frames if `model` requires them.

        The frames are those of the window and the features that `model` was trained on. They are read from `dataset`,
        by default the run's own.

        Raises:
            InputError: `utterance` is too large, or its frames are not in the dataset.
            UsageError: `input_nbest` is out of range, or `model` requires frames and `utterance` identifies none.
        """
        validate_range("input_nbest", input_nbest)
        if isinstance(utterance, PairItem):
            texts: Sequence[str] = utterance.input_texts
        else:
            texts = [utterance] if isinstance(utterance, str) else utterance
        if len(texts := texts[:input_nbest]) > MAX_CANDIDATES:
            raise InputError(f"`utterance` has more than {MAX_CANDIDATES:,} candidates: limit them with `input_nbest`.")
        candidates = [self._tokenize_input(text) for text in texts]
        requires_frames = STAGES[model].requires_frames and any(candidates)
        return Prompt(candidates, self._read_frames(utterance, model, dataset) if requires_frames else None)

    def generate_replies(self, prompts: Sequence[Prompt], model: str, options: ReplyOptions) -> list[list[Reply]]:
        """Return the replies to each prompt. Unlike a `Responder`, this accepts empty and duplicate candidates."""
        deduplicated_prompts = [deduplicate_candidates(prompt) for prompt in prompts]
        model_inputs = [prompt for prompt in deduplicated_prompts if prompt.candidates]
        outputs = iter(self.get_responder(model).generate_replies(model_inputs, options) if model_inputs else [])
        return [
            [self._finalize_reply(reply, original, deduplicated) for reply in next(outputs)]
            if deduplicated.candidates
            else []
            for original, deduplicated in zip(prompts, deduplicated_prompts, strict=True)
        ]

    def resolve_model(self, model: str | None) -> str:
        """Return `model` if it is available, or the run's only model if `model` is None.

        Raises:
            UsageError: `model` is not a finished reply model, or is None and the run has not exactly one.
        """
        models = self.models
        if model is None and len(models) == 1:
            return models[0]
        if model in models:
            return str(model)
        if model in STAGES and STAGES[model].generates_replies:
            raise UsageError(
                f"{model} is {self.get_stage_status(model)} in {self.path}: "
                f"run `rensou train {model} {self.description.data} -o {self.path}`."
            )
        if not models:
            raise UsageError(f"{self.path} has no finished reply model: run `rensou train`.")
        problem = "has several models" if model is None else f"has no reply model named {model}"
        raise UsageError(f"{self.path} {problem}: set `model` to one of {', '.join(models)}.")

    def get_responder(self, model: str) -> Responder:
        """Return the responder of `model`, loading it on the first call.

        Raises:
            UsageError: `model` is not a finished reply model.
            RensouError: The model's files are damaged.
        """
        if model not in self._responders:
            load_responder = import_stage(self.resolve_model(model)).load
            assert load_responder is not None
            with self._wrap_load_errors(model):
                self._responders[model] = load_responder(self.path / model, self._device)
        return self._responders[model]

    def export_model(self, output_directory: PathLike, model: str = "smt") -> list[Path]:
        """Write the SMT model's tables in the Moses and ARPA formats.

        Args:
            output_directory: The destination, which is created if it does not exist.
            model: The model to export. Only "smt" supports export.

        Returns:
            The paths written.

        Raises:
            UsageError: `model` is not trained, or does not support export.
            RensouError: The model's files are damaged, or `output_directory` cannot be written.
        """
        if not isinstance(responder := self.get_responder(model), Exporter):
            raise UsageError(f"{model} does not support export: only smt does.")
        try:
            Path(output_directory).mkdir(parents=True, exist_ok=True)
            return responder.export_model(Path(output_directory))
        except OSError as error:
            raise RensouError(format_write_error(str(output_directory), error)) from error

    @contextlib.contextmanager
    def _wrap_load_errors(self, model: str) -> Iterator[None]:
        try:
            yield
        except (RensouError, ImportError, MemoryError):
            raise
        except Exception as error:  # NumPy, Arrow, safetensors and JSON errors share no narrower base class
            raise RensouError(
                f"{self.path / model} cannot be loaded ({type(error).__name__}: {error}): "
                "restore that directory, or delete it and train again."
            ) from error

    def _tokenize_input(self, text: str) -> tuple[str, ...]:
        if len(text) > MAX_INPUT_LENGTH or len(tokens := self.tokenize(text)) > MAX_INPUT_WORDS:
            raise InputError(
                f"`utterance` exceeds {MAX_INPUT_WORDS:,} words or {MAX_INPUT_LENGTH:,} characters: shorten it."
            )
        return tokens

    def _read_frames(self, item: UtteranceInput, model: str, dataset: "Dataset | None") -> "FeatureArray":
        if not isinstance(item, PairItem) or not item.recording_id or item.first_frame is None or not item.frame_count:
            raise UsageError(
                f"{model} requires frames as well as text: "
                "pass dataset pairs with recording_id, first_frame and frame_count, or use step3."
            )
        dataset = self.dataset if dataset is None else dataset
        if (key := (model, dataset.layout.root)) not in self._frame_readers:
            self._frame_readers[key] = self._create_frame_reader(model, dataset)
        reader, window = self._frame_readers[key]
        return reader.read_pair_features(item, window)

    def _create_frame_reader(self, model: str, dataset: "Dataset") -> tuple["FrameFeatureReader", "WindowSource"]:
        from rensou.training.frames import FrameFeatureReader

        record = self.read_stage_record(self.resolve_model(model))
        assert record is not None
        embeddings = record.settings.get("embeddings")
        if embeddings and dataset.derived_tables.get(f"embeddings/{embeddings}") != record.embedding_parameters:
            raise InputError(
                f"{dataset.layout.root} lacks the embeddings that {model} was trained on ({embeddings}, "
                f"{record.embedding_parameters}): run `rensou embed` with that encoder and revision."
            )
        return FrameFeatureReader(dataset, embeddings), record.settings["window"]

    def _finalize_reply(self, reply: Reply, original: Prompt, deduplicated: Prompt) -> Reply:
        """Fill in `reply.text`, and map `reply.candidate` from `deduplicated` back to an index into `original`."""
        text = reply.text or join_words(reply.tokens, self.description.selection.pretokenized)
        return replace(reply, text=text, candidate=original.candidates.index(deduplicated.candidates[reply.candidate]))


def deduplicate_candidates(prompt: Prompt) -> Prompt:
    """Return `prompt` without its empty and duplicate candidates."""
    return replace(prompt, candidates=list(dict.fromkeys(filter(None, prompt.candidates))))


def split_into_batches(inputs: Sequence[Any], model: str) -> Iterator[Sequence[Any]]:
    batch_size = _BATCH_SIZE_WITH_FRAMES if STAGES[model].requires_frames else _BATCH_SIZE
    return (inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))


def validate_range(parameter: str, value: int | None, maximum: int = 2**31 - 1, minimum: int = 1) -> None:
    """Raise a UsageError that names `parameter`, unless `value` is None or within the inclusive bounds."""
    if value is not None and not minimum <= value <= maximum:
        raise UsageError(f"`{parameter}` must be between {minimum} and {maximum:,}, got {value}.")


def validate_device(device: str) -> None:
    if device != "auto":  # "auto" is always valid, and resolving it would import torch on a machine with a GPU
        from rensou.transforms.features.devices import choose_devices

        choose_devices(device)


def build_reply_options(
    k: int = 1, beam: int | None = None, associations: int = 0, explain: bool = False
) -> ReplyOptions:
    """Validate the keyword arguments of `TrainedRun.replies`, and return them as `ReplyOptions`."""
    validate_range("k", k, MAX_REPLIES)
    validate_range("beam", beam, MAX_BEAM)
    validate_range("associations", associations, MAX_REPLIES, minimum=0)
    return ReplyOptions(k, beam, associations, explain)
