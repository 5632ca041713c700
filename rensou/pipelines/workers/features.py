"""Computes the features of spans: decoder subprocesses pass pixels through shared memory to one model per device."""

import contextlib
import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rensou.pipelines.workers import span_tasks
from rensou.pipelines.workers.pools import DecoderCrashedError, DecoderProcess, DecoderTimeoutError, get_decoder_pool
from rensou.pipelines.workers.shared_memory import SharedMemory
from rensou.pipelines.workers.span_tasks import SharedFrame
from rensou.schemas.video import Span
from rensou.transforms.features.devices import choose_devices
from rensou.transforms.features.models import FrameModel, ModelSpec, load_verified_models
from rensou.transforms.features.vgg16 import Features, Pixels

ProgressCallback = Callable[[int], None]

_LOGGER = logging.getLogger(__name__)


class SpanFeatures(NamedTuple):
    """One element or row per frame. Frames that could not be decoded are omitted."""

    frame_indices: NDArray[np.int32]
    times: NDArray[np.float64]
    features: Features
    precision: str


@dataclass
class _DeviceModel:
    device: str
    model: FrameModel
    executor: ThreadPoolExecutor  # shared by all active spans, which keeps every thread busy
    user_count: int = 0

    def run_batches(self, batches: Iterable[Pixels]) -> Iterator[Features]:
        """Yield the features of each batch in order. Producing `batches` overlaps inference on the previous ones."""
        pending: deque[Future[Features]] = deque()
        for pixels in batches:
            pending.append(self.executor.submit(self.model, pixels))
            if len(pending) > self.model.concurrency:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class FeatureWorker:
    """The models of one process. Thread-safe; it takes about one calling thread per core to keep a GPU busy.

    Args:
        model_spec: The model, which is loaded on each device in the background.
        device: auto, cpu, cuda or cuda:N.
    """

    def __init__(self, model_spec: ModelSpec, device: str) -> None:
        self._model_spec, self._lock = model_spec, threading.Lock()
        self._models_future = ThreadPoolExecutor(1).submit(self._load_models, choose_devices(device))

    def wait_until_ready(self, on_wait: Callable[[], None] = lambda: None) -> None:
        """Call `on_wait` periodically until the models are loaded. Raise the error if loading or a GPU probe failed."""
        while not wait([self._models_future], timeout=0.1).done:
            on_wait()
        self._models_future.result()

    @contextlib.contextmanager
    def acquire_model(self) -> Iterator[FrameModel]:
        """Yield the model of the least busy device."""
        with self._acquire_device() as device_model:
            yield device_model.model

    def extract_pixels(self, pixels: Pixels) -> Features:
        """Return the features of RGB images of shape (n, height, width, 3), where n is at least 1."""
        with self._acquire_device() as device_model:
            batch_size = device_model.model.batch_size
            batches = (pixels[start : start + batch_size] for start in range(0, len(pixels), batch_size))
            return np.concatenate(list(device_model.run_batches(batches)))

    def extract_span(
        self, path: str, span: Span, timeout: float, on_progress: ProgressCallback = lambda _: None
    ) -> SpanFeatures:
        """Return the features of `span`. See `write_span` for the arguments."""
        with self._compute_span(path, span, None, timeout, on_progress) as (_, frames, features, model):
            return SpanFeatures(
                np.array([frame.frame_index for frame in frames], np.int32),
                np.array([frame.time for frame in frames], np.float64),
                features.copy(),
                model.precision,
            )

    def write_span(
        self,
        path: str,
        span: Span,
        output_path: str,
        thumbnail_size: int | None,
        timeout: float,
        on_progress: ProgressCallback = lambda _: None,
    ) -> str:
        """Compute the pool5 features of `span`, and have its decoder compress and write them as a `frames` file.

        Args:
            path: Local path or URL of the recording.
            span: The frames to decode.
            output_path: The file to write. It is incomplete if an exception is raised.
            thumbnail_size: The longer side of each frame's JPEG, or None for no thumbnails.
            timeout: Seconds to wait for each frame.
            on_progress: Called with frame count increments, which add up to the length of `span`.

        Returns:
            The precision of the features.

        Raises:
            InputError: The recording is unreadable, crashed the decoder twice, or exceeded `timeout`.
            OSError: `output_path` cannot be written.
        """
        with self._compute_span(path, span, thumbnail_size, timeout, on_progress) as (decoder, frames, _, model):
            for error in decoder.run_function(timeout, span_tasks.write_span_file, decoder.memory, frames, output_path):
                raise error
            return model.precision

    @contextlib.contextmanager
    def _compute_span(
        self, path: str, span: Span, thumbnail_size: int | None, timeout: float, on_progress: ProgressCallback
    ) -> Iterator[tuple[DecoderProcess, list[SharedFrame], Features, FrameModel]]:
        """Yield the decoder, the decoded frames, their features at the start of its memory, and the model used."""
        reported_count = 0

        def report_total(frame_count: int) -> None:
            nonlocal reported_count
            on_progress(max(0, frame_count - reported_count))  # a retry repeats frames
            reported_count = max(reported_count, frame_count)

        def run_attempt(decoder_device: str) -> tuple[DecoderProcess, list[SharedFrame], Features]:
            with contextlib.ExitStack() as attempt_stack:
                decoder = attempt_stack.enter_context(get_decoder_pool().acquire_decoder())
                arguments = path, span, thumbnail_size, decoder_device, self._model_spec.geometry
                frames = decoder.run_function(timeout, span_tasks.decode_to_memory, decoder.memory, *arguments)
                result = decoder, *_run_model(device_model, frames, decoder.memory, report_total)
                decoder_stack.push(attempt_stack.pop_all())
                return result

        with contextlib.ExitStack() as decoder_stack:
            with self._acquire_device() as device_model:
                try:
                    result = run_attempt(device_model.device)
                except (DecoderCrashedError, DecoderTimeoutError) as error:
                    # On a GPU the cause may be NVDEC or the driver instead of the file.
                    if isinstance(error, DecoderTimeoutError) and device_model.device == "cpu":
                        raise
                    _LOGGER.warning("Retrying a span of %s with software decoding: %s", path, error)
                    result = run_attempt("cpu")
            report_total(len(span.frames))
            yield *result, device_model.model

    @contextlib.contextmanager
    def _acquire_device(self) -> Iterator[_DeviceModel]:
        device_models = self._models_future.result()
        with self._lock:
            device_model = min(device_models, key=lambda candidate: candidate.user_count)
            device_model.user_count += 1
        try:
            yield device_model
        finally:
            with self._lock:
                device_model.user_count -= 1

    def _load_models(self, devices: Sequence[str]) -> list[_DeviceModel]:
        models = load_verified_models(self._model_spec, devices)
        return [_DeviceModel(device, model, ThreadPoolExecutor(model.concurrency)) for device, model in models.items()]


def _run_model(
    device_model: _DeviceModel, frames: Iterator[SharedFrame], memory: SharedMemory, report_total: ProgressCallback
) -> tuple[list[SharedFrame], Features]:
    """Return `frames` as a list, and their features, which replace the pixels at the start of `memory`."""
    decoded_frames: list[SharedFrame] = []

    def iter_batches() -> Iterator[Pixels]:
        for shape, same_size_frames in itertools.groupby(frames, lambda frame: frame.shape):
            while batch := list(itertools.islice(same_size_frames, device_model.model.batch_size)):
                decoded_frames.extend(batch)
                yield memory.get_array(batch[0].offset, (len(batch), *shape), np.uint8)

    batch_features, frame_count = [], 0
    for batch in device_model.run_batches(iter_batches()):
        batch_features.append(batch)
        frame_count += len(batch)
        report_total(frame_count)
    features = memory.get_array(0, (frame_count, device_model.model.feature_size), np.float16)
    if batch_features:
        np.concatenate(batch_features, out=features)
    return decoded_frames, features
