"""Exclusive inter-process locks: file locks for local paths, and leases for object stores.

The kernel releases a file lock when its process exits, and a lease expires, so a crash leaves no stale lock.
"""

import contextlib
import os
import random
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from rensou.schemas.errors import RensouError
from rensou.schemas.sources import FileStat
from rensou.storage.io import files

LEASE_SECONDS = 60.0
_MAX_BACKOFF_SECONDS = 4.0


@contextlib.contextmanager
def lock_file(lock_path: Path, resource: str | Path, *, blocking: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on the local file `lock_path`, creating it and its parent directories.

    Raises:
        RensouError: The lock is already held and `blocking` is false. The message names `resource`.
    """
    import filelock  # deferred: the import takes about 90 ms, and read-only commands take no lock

    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        acquired_lock = filelock.FileLock(lock_path, blocking=blocking).acquire(poll_interval=0.01)
    except filelock.Timeout:
        raise _build_contention_error(resource) from None
    with acquired_lock:
        yield


def lock_directory(directory: str, resource: str, *, blocking: bool = False) -> contextlib.AbstractContextManager[None]:
    """Return a lock on `resource` that keeps its state in `directory`, which may be local or remote."""
    if files.is_remote(directory):
        return _hold_lease(directory, resource, blocking)
    return lock_file(Path(directory, "writer"), resource, blocking=blocking)


def _build_contention_error(resource: str | Path) -> RensouError:
    return RensouError(f"Another process is writing to {resource}: retry after it has finished.")


@contextlib.contextmanager
def _hold_lease(directory: str, resource: str, blocking: bool) -> Iterator[None]:
    lease_path = f"{directory}/{_format_holder_id(os.getpid())}.{os.urandom(4).hex()}"
    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):
                files.open_output(lease_path).close()

    with contextlib.ExitStack() as stack:
        stack.callback(files.delete_file, lease_path)
        backoff_seconds = 0.05
        while not _acquire_lease(directory, lease_path):
            if not blocking:
                raise _build_contention_error(resource)
            files.delete_file(lease_path)
            time.sleep(random.SystemRandom().uniform(0, backoff_seconds))
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        renewal_thread = threading.Thread(target=renew_lease, daemon=True)
        renewal_thread.start()
        stack.callback(renewal_thread.join)
        stack.callback(released.set)
        yield


def _acquire_lease(directory: str, lease_path: str) -> bool:
    """Write `lease_path`, and return True if `directory` has no other active lease.

    S3 and GCS listings are strongly consistent, so at least one of two concurrent writers sees the other's lease.
    """
    files.open_output(lease_path).close()
    leases = {lease.path: lease for lease in files.list_files(directory)}
    now_ns = leases.pop(lease_path).mtime_ns  # the object store's clock is the only one that all hosts share
    for lease in leases.values():
        if _is_lease_active(lease, now_ns):
            return False
        files.delete_file(lease.path)
    return True


def _format_holder_id(pid: int) -> str:
    return f"{socket.gethostname()}@{pid}"


def _is_lease_active(lease: FileStat, now_ns: int) -> bool:
    """Return False if `lease` has expired, or if its holder is a process on this host that has exited."""
    holder_id = lease.path.rpartition("/")[2].rpartition(".")[0]
    if "@" not in holder_id:  # the lock file of a local dataset that was copied to the object store
        return False
    pid = holder_id.rpartition("@")[2]
    if pid.isdigit() and holder_id == _format_holder_id(int(pid)) and not psutil.pid_exists(int(pid)):
        return False
    return now_ns - lease.mtime_ns < LEASE_SECONDS * 1e9
