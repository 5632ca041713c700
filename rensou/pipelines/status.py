"""Live progress, results and log records, sent from workers to the launcher through files.

Beam's metrics arrive only when a job ends, and its log service differs between runners. No step depends on these
messages: in a pipeline without a launcher, StatusReporter sends nothing.
"""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from rensou.pipelines.logs import LOG_FORMAT, is_writing_job_log
from rensou.pipelines.write_errors import convert_write_errors
from rensou.schemas.errors import InputError, RensouError
from rensou.storage.io import files

_LOGGER = logging.getLogger(__name__)
_PROGRESS_INTERVAL_SECONDS = 0.5
_HEARTBEAT_INTERVAL_SECONDS = 1.0


class ProgressMessage(msgspec.Struct, tag=True):
    """Absolute counts for one part of a task, so that work that a runner repeats is not counted twice."""

    task_id: str
    unit: str
    part: str
    completed: int
    total: int


class ResultMessage(msgspec.Struct, tag=True):
    task_id: str
    result: msgspec.Raw  # JSON, which the launcher decodes as its job's result type


class LogMessage(msgspec.Struct, tag=True):
    text: str


StatusMessage = ProgressMessage | ResultMessage | LogMessage


@dataclass(frozen=True)
class StatusQueue:
    directory: str

    def open(self) -> None:
        self._write_file("open", b"")

    def is_open(self) -> bool:
        return files.stat_file(f"{self.directory}/open") is not None

    def close(self) -> None:
        """Delete the queue. A worker that outlives its job then fails at the start of its next task."""
        files.delete_directory(self.directory)

    def put_messages(self, messages: Sequence[StatusMessage]) -> None:
        self._write_file(f"messages/{time.time_ns()}-{os.urandom(4).hex()}", msgspec.json.encode(messages))

    def drain_messages(self) -> list[StatusMessage]:
        """Remove and return all queued messages, in timestamp order."""
        messages = []
        for path in sorted(file.path for file in files.list_files(f"{self.directory}/messages")):
            messages += msgspec.json.decode(files.read_bytes(path), type=list[StatusMessage])
            files.delete_file(path)
        return messages

    def _write_file(self, name: str, data: bytes) -> None:
        with convert_write_errors(self.directory):
            files.write_bytes(f"{self.directory}/{name}", data, self.directory)


@dataclass(frozen=True)
class StatusReporter:
    """The workers' end of a StatusQueue. `directory` is None in a pipeline without a launcher."""

    directory: str | None = None

    @contextlib.contextmanager
    def track_task(self, task_id: str, description: str) -> Iterator["TaskProgress"]:
        """Log `description` and the traceback of any exception. Start forwarding this process's log records."""
        if self.directory:
            if not StatusQueue(self.directory).is_open():
                raise RensouError(
                    f"A worker cannot access {self.directory}: mount the output at the same path on every worker."
                )
            _LOG_FORWARDER.start(self.directory)
        _LOGGER.info("%s", description)
        try:
            yield self.get_progress(task_id)
        except InputError as error:
            _LOGGER.warning("%s: %s", description, error)
            raise
        except Exception:
            _LOGGER.exception("%s failed.", description)
            raise

    def get_progress(self, task_id: str) -> "TaskProgress":
        return TaskProgress(self.directory, task_id)

    def report_result(self, task_id: str, result: object) -> None:
        if self.directory:
            _get_send_buffer(self.directory).send(ResultMessage(task_id, msgspec.Raw(msgspec.json.encode(result))))


@dataclass(frozen=True)
class TaskProgress:
    directory: str | None
    task_id: str

    def report(self, unit: str, completed: int, total: int, part: str = "") -> None:
        """Set the counts of `part`. The launcher sums them over a task's parts, and takes any report as a heartbeat."""
        if self.directory:
            _get_send_buffer(self.directory).add_progress(ProgressMessage(self.task_id, unit, part, completed, total))

    @contextlib.contextmanager
    def send_heartbeats(self) -> Iterator[None]:
        """Send heartbeats from a thread, during a long operation that has no progress to report."""
        finished = threading.Event()

        def send_until_finished() -> None:
            with contextlib.suppress(RensouError):  # the operation itself reports a full disk
                while not finished.wait(_HEARTBEAT_INTERVAL_SECONDS):
                    self.report("heartbeats", 0, 0)

        threading.Thread(target=send_until_finished, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


class _SendBuffer:
    """Coalesces the progress messages of one process, so that they cost at most two files per second."""

    def __init__(self, directory: str) -> None:
        self._queue, self._lock = StatusQueue(directory), threading.Lock()
        self._progress: dict[tuple[str, str, str], ProgressMessage] = {}
        self._next_send_time = 0.0

    def add_progress(self, message: ProgressMessage) -> None:
        with self._lock:
            self._progress[message.task_id, message.unit, message.part] = message
            is_due = time.monotonic() >= self._next_send_time
        if is_due:
            self.send()

    def send(self, *messages: StatusMessage) -> None:
        with self._lock:
            progress, self._progress = self._progress, {}
            self._next_send_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        self._queue.put_messages([*progress.values(), *messages])


_get_send_buffer = functools.lru_cache(maxsize=1)(_SendBuffer)


class _LogForwarder(logging.Handler):
    """Sends Rensou's log records, and the warnings of other libraries, to the launcher of the current job."""

    _directory = ""

    def start(self, directory: str) -> None:
        if not is_writing_job_log():
            self._directory = directory
            self.setFormatter(logging.Formatter(LOG_FORMAT))
            logging.getLogger("rensou").setLevel(logging.INFO)
            logging.getLogger().addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or record.name.startswith("rensou"):
            text = self.format(record).encode(errors="backslashreplace").decode()
            with contextlib.suppress(RensouError):
                if StatusQueue(self._directory).is_open():
                    _get_send_buffer(self._directory).send(LogMessage(text))


_LOG_FORWARDER = _LogForwarder()
