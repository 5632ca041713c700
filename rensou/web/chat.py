"""The chat page's backend: every model's reply to one utterance, with associations and explanations."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from rensou.evaluation.studies.model_registry import ModelRegistry, ServedModel
from rensou.schemas.errors import InputError, RensouError
from rensou.storage.dataset.reader import Dataset
from rensou.training.api import MAX_INPUT_LENGTH
from rensou.training.interfaces import MAX_INPUT_WORDS, NearestFrame, Reply
from rensou.transforms.text import normalise_for_matching

NEAREST_FRAME_COUNT = 3
LENGTH_ERROR = f"The utterance exceeds {MAX_INPUT_WORDS:,} words or {MAX_INPUT_LENGTH:,} characters: shorten it."

_EXAMPLE_COUNT, _EXAMPLE_LENGTHS = 4, range(5, 25)
_DESCRIPTIONS = {  # by stage, or by an experiment's arm
    "seq2seq": "Text-only baseline",
    "step3": "Associative Conversation Model",
    "control": "step3, trained on shuffled frames",
    "smt": "Phrase-based translation",
    "retrieval": "Nearest known utterance",
}


def list_chat_models(registry: ModelRegistry) -> list[ServedModel]:
    """Return the models that need only text. Of those that differ only in seed or `input_nbest`, return the first."""
    models_by_label: dict[str, ServedModel] = {}
    for model in registry.models:
        if not model.requires_frames:
            models_by_label.setdefault(model.chat_label, model)
    return list(models_by_label.values())


class ChatService:
    """Replies require only the runs. Frames have thumbnails if the run's dataset is also available."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry = registry
        self.models = list_chat_models(registry)
        self._model_lock = threading.Lock()  # models reuse scratch buffers, and are not thread-safe
        self._datasets: dict[int, Dataset] = {}  # by run index
        open_dataset = functools.cache(Dataset)  # an experiment's runs share one dataset
        for run_index, run in enumerate(registry.runs):
            with contextlib.suppress(RensouError, OSError):
                if run.description.is_dataset:
                    self._datasets[run_index] = open_dataset(run.description.dataset_path or run.description.data)
        self._train_recording_ids = [set(run.description.recording_ids.get("train", ())) for run in registry.runs]
        self.examples = self._select_examples()

    def load_models(self, on_model: Callable[[str], None] = lambda _: None) -> None:
        """Load and JIT-compile each model, so that the first request does not. `on_model` receives each label."""
        for model in self.models:
            on_model(model.chat_label)
            self._generate_reply(model, "こんにちは")

    def generate_replies(self, utterance: str) -> list[dict[str, Any]]:
        try:
            return [self._serialise_reply(model, self._generate_reply(model, utterance)) for model in self.models]
        except InputError as error:
            raise InputError(str(error).replace("`utterance`", "The utterance")) from None

    def read_thumbnail(self, run_index: int, recording_id: str, frame_index: int) -> bytes | None:
        """Return a frame's JPEG, or None if it is missing or `recording_id` is not in the run's train split."""
        if not (dataset := self._find_dataset(run_index, recording_id)):
            return None
        try:
            frames = dataset.open_frames(recording_id).read_frames([frame_index], ["thumbnail"])
        except (RensouError, OSError, pa.ArrowException):  # the shard was removed or rebuilt after server startup
            return None
        return next(iter(frames["thumbnail"].to_pylist()), None)

    def _generate_reply(self, model: ServedModel, utterance: str) -> Reply:
        with self._model_lock:
            return model.run.reply(utterance, model.stage, associations=NEAREST_FRAME_COUNT, explain=True)

    def _serialise_reply(self, model: ServedModel, reply: Reply) -> dict[str, Any]:
        run_index = self._registry.runs.index(model.run)
        return {
            "model": model.chat_label,
            "stage": model.stage,
            "description": _DESCRIPTIONS.get(model.chat_label.rpartition("/")[2]) or _DESCRIPTIONS.get(model.stage, ""),
            "text": reply.text,
            "associations": [
                {
                    "word": association.word,
                    "frames": [self._serialise_frame(run_index, frame) for frame in association.frames],
                }
                for association in reply.associations
                if normalise_for_matching(association.word)  # omit punctuation tokens
            ],
            "explanation": reply.explanation,
        }

    def _serialise_frame(self, run_index: int, frame: NearestFrame) -> dict[str, Any]:
        title, thumbnail_url = frame.recording_id, None
        if dataset := self._find_dataset(run_index, frame.recording_id):
            entry = dataset.entries[frame.recording_id]
            programmes = entry.metadata.programmes or (entry.metadata.programme,)
            programme = next((other for other in reversed(programmes) if other.start <= frame.time), programmes[0])
            title = programme.title or entry.source.path.rpartition("/")[2]
            if dataset.settings.thumbnails:
                thumbnail_url = f"frames/{run_index}/{frame.recording_id}/{frame.frame}.jpg"
        return {"title": title, "time": frame.time, "cosine": frame.cosine, "thumbnail_url": thumbnail_url}

    def _find_dataset(self, run_index: int, recording_id: str) -> Dataset | None:
        """Return the run's dataset if it contains `recording_id` and the run was trained on that recording."""
        dataset = self._datasets.get(run_index)
        if dataset is None or recording_id not in dataset.entries:
            return None
        return dataset if recording_id in self._train_recording_ids[run_index] else None

    def _select_examples(self) -> list[str]:
        """Return example utterances from the train split. The test split is reserved for judges."""
        examples: list[str] = []
        for recording_id in sorted(self._train_recording_ids[0])[:_EXAMPLE_COUNT]:
            if dataset := self._find_dataset(0, recording_id):
                with contextlib.suppress(RensouError):
                    pairs = dataset.read_shard("pairs", recording_id, ["utterance"])
                    candidates = [text for text in pairs["utterance"].to_pylist() if len(text) in _EXAMPLE_LENGTHS]
                    examples += candidates[len(candidates) // 2 :][:1]
        return list(dict.fromkeys(examples))
