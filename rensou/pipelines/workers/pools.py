"""The decoder pool: FFmpeg runs in reusable subprocesses, so that a crash or hang fails only the file being read."""

import contextlib
import logging
import os
import queue
from collections.abc import Callable, Iterator
from logging.handlers import QueueHandler
from typing import Any

from rensou.pipelines.workers.process import (
    EmitCallback,
    ProcessExitError,
    ProcessTaskError,
    ProcessTimeoutError,
    WorkerProcess,
)
from rensou.pipelines.workers.shared_memory import SharedMemory, create_memory_file
from rensou.schemas.errors import InputError, RensouError, TransientInputError

_LOGGER = logging.getLogger(__name__)
# Decoders run in parallel, one per core, so each is limited to one thread.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")


class DecoderCrashedError(InputError):
    """A decoder exited unexpectedly. Retryable: the OS may have killed it to free memory for another process."""


class DecoderTimeoutError(TransientInputError):
    """A decoder emitted nothing within the timeout. The cause may be a slow disk or a busy machine."""


class DecoderProcess:
    """A subprocess, and the memory shared with it. `memory` can be passed to it as a function argument."""

    def __init__(self) -> None:
        self.memory = SharedMemory(create_memory_file())
        self._process = WorkerProcess(_SINGLE_THREAD_ENVIRONMENT, shared_descriptors=[self.memory.descriptor])

    def run_function(self, timeout: float, function: Callable[..., None], *arguments: object) -> Iterator[Any]:
        """Yield the values that `function(emit, *arguments)` emits, waiting at most `timeout` seconds for each."""
        try:
            self._process.submit(_run_with_logging, function, *arguments)
            for value in self._process.iterate_results(timeout):
                if isinstance(value, logging.LogRecord):
                    logging.getLogger(value.name).handle(value)
                else:
                    yield value
        except ProcessExitError as error:
            raise DecoderCrashedError(f"The file crashed the decoder ({error}); remux it with ffmpeg.") from None
        except ProcessTimeoutError:
            raise DecoderTimeoutError(
                f"The decoder timed out after {timeout:g} s; remux the file, or increase `timeout`."
            ) from None
        except ProcessTaskError as error:
            raise InputError(f"The file could not be read ({error}); see the log for a traceback.") from None

    def close(self) -> None:
        self._process.close()
        os.close(self.memory.descriptor)


class DecoderPool:
    def __init__(self) -> None:
        self._idle_decoders: queue.SimpleQueue[DecoderProcess] = queue.SimpleQueue()

    @contextlib.contextmanager
    def acquire_decoder(self) -> Iterator[DecoderProcess]:
        """Yield an idle or new decoder. After an exception its state is unknown, so it is closed."""
        try:
            decoder = self._idle_decoders.get_nowait()
        except queue.Empty:
            decoder = DecoderProcess()
        try:
            yield decoder
        except BaseException:
            decoder.close()
            raise
        self._idle_decoders.put(decoder)

    def run_function(self, timeout: float, function: Callable[..., None], *arguments: object) -> Iterator[Any]:
        """Call `DecoderProcess.run_function` on any decoder."""
        with self.acquire_decoder() as decoder:
            yield from decoder.run_function(timeout, function, *arguments)


_DECODER_POOL = DecoderPool()


def get_decoder_pool() -> DecoderPool:
    """Return the pool that all transforms in this process share."""
    return _DECODER_POOL


class _EmitHandler(QueueHandler):
    def __init__(self, emit: EmitCallback) -> None:
        logging.Handler.__init__(self)
        self._send_record = emit

    def enqueue(self, record: logging.LogRecord) -> None:
        self._send_record(record)


def _run_with_logging(emit: EmitCallback, function: Callable[..., None], *arguments: object) -> None:
    """Run `function` in a decoder, and send Rensou's warnings and any unexpected traceback to the parent's log."""
    logging.getLogger("rensou").handlers = [_EmitHandler(emit)]
    try:
        function(emit, *arguments)
    except RensouError:
        raise
    except Exception:
        _LOGGER.exception("A decoder process raised an exception.")
        raise
