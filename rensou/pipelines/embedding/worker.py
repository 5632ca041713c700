"""Embeds recordings in a Beam worker process, and commits each when it is complete."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rensou.pipelines.embedding.decoding import emit_source_plan
from rensou.pipelines.embedding.records import EmbedConfig, EmbedOutcome
from rensou.pipelines.status import TaskProgress
from rensou.pipelines.workers.features import FeatureWorker
from rensou.pipelines.workers.pools import get_decoder_pool
from rensou.schemas.errors import InputError, RensouError, format_write_error
from rensou.schemas.video import Span
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.shards import stage_derived_shard
from rensou.storage.dataset.writing import get_writer
from rensou.storage.io import files
from rensou.storage.io.cpu import get_cpu_count
from rensou.transforms.embeddings.relevance import compute_relevance
from rensou.transforms.embeddings.spec import EncoderSpec
from rensou.transforms.media.source import check_frame_count
from rensou.transforms.media.stored_images import decode_jpeg
from rensou.transforms.media.turns import find_frame_rows, read_turn_rows

if TYPE_CHECKING:
    from rensou.transforms.embeddings.encoder import TransformersEncoder

# A span's pixels are in memory at once (3 MB a frame for DINOv2), and a kill loses only the spans in progress.
FRAMES_PER_SPAN = 64
_TEXTS_PER_BATCH = 16
_ROWS_PER_ROW_GROUP = 4096

_Embeddings = NDArray[np.float16]
_SpanEncoder = Callable[[Callable[[int], None]], _Embeddings]  # its argument receives frame count increments


class _ImagesUnavailableError(InputError):
    """Neither the recording nor the stored images can be used."""


class EmbedWorker:
    """The encoder of one process, with a thread per core that runs the spans of all its recordings. Thread-safe."""

    def __init__(self, config: EmbedConfig) -> None:
        self._config, self._spec = config, EncoderSpec(config.checkpoint)
        self._models = FeatureWorker(self._spec, config.device)
        self._dataset = Dataset(config.layout.root)
        self._executor = ThreadPoolExecutor(get_cpu_count())

    def embed_recording(self, recording_id: str, progress: TaskProgress) -> EmbedOutcome:
        """Compute and commit the tables that the recording lacks."""
        try:
            if (entry := self._dataset.entries.get(recording_id)) and (outcome := self._add_tables(entry, progress)):
                return outcome
            return EmbedOutcome("skipped", "The recording was removed or rebuilt during the run; run again.")
        except InputError as error:
            return EmbedOutcome("skipped" if isinstance(error, _ImagesUnavailableError) else "failed", str(error))
        except OSError as error:
            raise RensouError(format_write_error(self._config.layout.root, error)) from error

    def _add_tables(self, entry: CatalogueEntry, progress: TaskProgress) -> EmbedOutcome | None:
        config, recording_id = self._config, entry.recording_id
        send_heartbeat = functools.partial(progress.report, "heartbeat", 0, 0)
        batches: dict[str, Iterable[pa.Table]] = {}
        if config.embeddings_table in entry.shards:  # a rebuild changed only its turns
            frame_indices, embeddings = self._dataset.read_embeddings(config.name, recording_id)
            detail, frame_count = "", 0
        else:
            frames = self._dataset.open_frames(recording_id)
            frame_indices, frame_count = frames.frame_indices, len(frames.frame_indices)
            embeddings, detail = self._embed_frames(entry, frames, progress, send_heartbeat)
            batches[config.embeddings_table] = _build_embedding_batches(recording_id, frame_indices, embeddings)
        turn_count = 0
        if config.checkpoint.has_text_model:
            scores = self._score_turns(recording_id, frame_indices, embeddings, send_heartbeat)
            batches[config.relevance_table], turn_count = [scores], len(scores)
        shards = {table: stage_derived_shard(config.layout, recording_id, rows) for table, rows in batches.items()}
        is_committed = get_writer(config.layout, config.run_id).commit_derived(entry, shards, config.parameters)
        files.delete_directory(config.get_span_directory(recording_id))
        return EmbedOutcome("embedded", detail, frame_count, turn_count) if is_committed else None

    def _embed_frames(
        self, entry: CatalogueEntry, frames: FrameFile, progress: TaskProgress, send_heartbeat: Callable[[], None]
    ) -> tuple[_Embeddings, str]:
        """Return the embeddings of all `frames`, and a note if they come from stored images."""
        row_ranges = [slice(start, start + FRAMES_PER_SPAN) for start in range(0, len(frames.times), FRAMES_PER_SPAN)]
        span_frames = [(frames.frame_indices[rows], frames.times[rows]) for rows in row_ranges]
        for plan in get_decoder_pool().run_function(self._config.timeout, emit_source_plan, entry, span_frames):  # noqa: B007
            send_heartbeat()
        self._models.wait_until_ready(send_heartbeat)
        encoders: list[_SpanEncoder]
        if isinstance(plan, str):
            self._check_stored_images(frames, plan)
            encoders = [functools.partial(self._encode_stored_images, frames, indices) for indices, _ in span_frames]
        else:
            encoders = [functools.partial(self._encode_span, entry.source.path, span) for span in plan]
        content_key = self._config.checkpoint.revision, entry.shards["frames"].checksum, isinstance(plan, str)
        for span_index, (indices, _) in enumerate(span_frames):
            progress.report("frames", 0, len(indices), str(span_index))

        def load_or_encode(span_index: int) -> _Embeddings:
            indices, completed = span_frames[span_index][0], 0

            def add_progress(increment: int) -> None:
                nonlocal completed
                completed += increment
                progress.report("frames", completed, len(indices), str(span_index))

            digest = files.compute_digest(content_key, indices.tolist())
            path = f"{self._config.get_span_directory(entry.recording_id)}/{digest}.npy"
            if files.stat_file(path):
                add_progress(len(indices))
                return cast(_Embeddings, np.load(io.BytesIO(files.read_bytes(path))))
            embeddings, buffer = encoders[span_index](add_progress), io.BytesIO()
            np.save(buffer, embeddings)
            self._config.layout.write_file(path, buffer.getvalue())
            return embeddings

        embeddings = np.concatenate(list(self._executor.map(load_or_encode, range(len(encoders)))))
        return embeddings, f"{plan}, so its stored images were used." if isinstance(plan, str) else ""

    def _encode_span(self, path: str, span: Span, on_progress: Callable[[int], None]) -> _Embeddings:
        features = self._models.extract_span(path, span, self._config.timeout, on_progress).features
        check_frame_count(len(features), len(span.frames))
        return features

    def _encode_stored_images(
        self, frames: FrameFile, frame_indices: NDArray[np.int32], on_progress: Callable[[int], None]
    ) -> _Embeddings:
        jpegs = frames.read_frames(frame_indices, ["thumbnail"])["thumbnail"].to_pylist()
        features = []
        for _, images in itertools.groupby(map(decode_jpeg, jpegs), np.shape):
            for batch in itertools.batched(images, 32):
                features.append(self._models.extract_pixels(np.stack(batch)))
                on_progress(len(batch))
        return np.concatenate(features)

    def _check_stored_images(self, frames: FrameFile, source_problem: str) -> None:
        """Raise _ImagesUnavailableError if the model would have to enlarge the stored images."""
        hint = "restore the recording, or run `rensou build` on its new location"
        if not self._dataset.settings.thumbnails:
            raise _ImagesUnavailableError(f"{source_problem}, and the dataset stores no images: {hint}.")
        jpeg = frames.read_frames(frames.frame_indices[:1], ["thumbnail"])["thumbnail"][0].as_py()
        height, width, _ = decode_jpeg(jpeg).shape
        if min(height, width) < self._spec.input_size:
            required_size = math.ceil(self._spec.input_size * max(height, width) / min(height, width))
            raise _ImagesUnavailableError(
                f"{source_problem}, and its stored images are {width}×{height} pixels, whereas "
                f"{self._config.checkpoint.name} needs `rensou build --image-size {required_size}` or more: {hint}."
            )

    def _score_turns(
        self,
        recording_id: str,
        frame_indices: NDArray[np.int32],
        embeddings: _Embeddings,
        send_heartbeat: Callable[[], None],
    ) -> pa.Table:
        def encode_texts(texts: tuple[str, ...]) -> _Embeddings:
            send_heartbeat()
            with self._models.acquire_model() as model:
                return cast("TransformersEncoder", model).encode_texts(texts)

        self._models.wait_until_ready(send_heartbeat)
        turns = read_turn_rows(self._dataset, recording_id)
        text_batches = itertools.batched((turn["text"] for turn in turns.values()), _TEXTS_PER_BATCH)
        encoded_batches = list(self._executor.map(encode_texts, text_batches))
        windows = [find_frame_rows(turn, frame_indices) for turn in turns.values()]
        # A text refresh can leave a recording with frames and no turns.
        scores = compute_relevance(np.concatenate(encoded_batches), windows, embeddings) if turns else []
        return pa.table(
            {
                "recording_id": pa.array([recording_id] * len(turns), pa.string()),
                "turn": pa.array(turns, pa.int32()),
                "visual_relevance": pa.array(scores, pa.float32()),
            }
        )


def _build_embedding_batches(
    recording_id: str, frame_indices: NDArray[np.int32], embeddings: _Embeddings
) -> Iterator[pa.Table]:
    vectors = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), embeddings.shape[1])
    table = pa.table({"recording_id": [recording_id] * len(vectors), "frame": frame_indices, "embedding": vectors})
    return (table.slice(start, _ROWS_PER_ROW_GROUP) for start in range(0, len(table), _ROWS_PER_ROW_GROUP))
