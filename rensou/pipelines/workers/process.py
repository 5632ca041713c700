"""A supervised subprocess. A crash or timeout raises an exception in the parent, and it exits when the parent does."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any

from rensou.schemas.errors import InputError, RensouError

EmitCallback = Callable[[Any], None]


class ProcessExitError(Exception):
    """The subprocess exited unexpectedly. The message is the signal name or the exit status."""


class ProcessTimeoutError(Exception):
    """No message arrived within the timeout."""


class ProcessTaskError(Exception):
    """The submitted function raised an exception other than RensouError. The message has its type and text."""


class WorkerProcess:
    """A Python subprocess that runs submitted functions, one at a time.

    Args:
        environment: Variables to add to this process's environment.
        command_prefix: A wrapper command that starts the interpreter.
        log_file: Receives stdout and stderr. By default they are discarded, unless RENSOU_DEBUG is set.
        grace_period: Seconds between SIGTERM and SIGKILL.
        new_process_group: Whether to start a process group, all of which `close` kills.
        shared_descriptors: File descriptors that the subprocess inherits under the same numbers.
    """

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        command_prefix: Sequence[str] = (),
        *,
        log_file: IO[bytes] | None = None,
        grace_period: float = 2.0,
        new_process_group: bool = False,
        shared_descriptors: Sequence[int] = (),
    ) -> None:
        self._grace_period, self._has_process_group = grace_period, new_process_group
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            log_stream = log_file or (sys.stderr if os.environ.get("RENSOU_DEBUG") else subprocess.DEVNULL)
            arguments = map(str, [child_socket.fileno(), os.getpid(), grace_period])
            self._process = subprocess.Popen(
                [*command_prefix, sys.executable, "-P", "-m", __name__, *arguments],
                pass_fds=[child_socket.fileno(), *shared_descriptors],
                stdin=subprocess.DEVNULL,
                stdout=log_stream,
                stderr=log_stream,
                env={**os.environ, **(environment or {})},
                process_group=0 if new_process_group else None,
            )
        self._connection = Connection(parent_socket.detach())

    def submit(self, function: Callable[..., None], *arguments: object) -> None:
        """Start `function(emit, *arguments)` in the subprocess."""
        try:
            self._connection.send((function, arguments))
        except ConnectionError:
            raise self._build_exit_error() from None

    def poll(self, timeout: float | None) -> bool:
        return self._connection.poll(timeout)

    def iterate_results(self, timeout: float | None) -> Iterator[Any]:
        """Yield the values that the function emits until it returns, waiting at most `timeout` seconds for each."""
        while True:
            if not self.poll(timeout):
                raise ProcessTimeoutError
            try:
                message_type, value = self._connection.recv()
            except (EOFError, OSError):
                raise self._build_exit_error() from None
            if message_type == "returned":
                return
            if message_type == "raised":
                raise value
            yield value

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(self._grace_period)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._has_process_group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._connection.close()

    def _build_exit_error(self) -> ProcessExitError:
        exit_code = self._process.wait()
        return ProcessExitError(signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}")


def _serve_requests(connection: Connection) -> None:
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            function(lambda value: connection.send(("emitted", value)), *arguments)
            connection.send(("returned", None))
        except (RensouError, InputError) as error:
            connection.send(("raised", error))
        except Exception as error:
            traceback.print_exc()
            connection.send(("raised", ProcessTaskError(f"{type(error).__name__}: {error}")))


def _terminate_on_parent_exit(parent_pid: int, grace_period: float) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace_period)
    os._exit(1)


if __name__ == "__main__":
    # Exceptions must be pickled under this module's importable name, not under __main__.
    from rensou.pipelines.workers import process

    # Only the launcher handles SIGINT. SIG_IGN would be inherited by subprocesses, such as Beam's job server.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_terminate_on_parent_exit, args=[int(sys.argv[2]), float(sys.argv[3])], daemon=True).start()
    process._serve_requests(Connection(int(sys.argv[1])))
