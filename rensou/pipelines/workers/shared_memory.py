"""Growable memory that a Beam worker shares with one decoder subprocess."""

import ctypes
import functools
import math
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rensou.schemas.errors import RensouError, format_os_error

_GROWTH_BYTES = 8 << 20


def create_memory_file() -> int:
    """Return the descriptor of an anonymous file in memory.

    Unlike `multiprocessing.shared_memory`, it is freed when its processes are killed, and is not limited by the size
    of /dev/shm, which is 64 MB in a container. Some Python builds lack `os.memfd_create`, so libc is called directly.
    """
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"rensou-frames", 1)  # MFD_CLOEXEC
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class SharedMemory:
    """One process's mapping of a memory file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapping: mmap.mmap | bytes = b""

    def get_array(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return a writable view that starts at byte `offset`, growing the file if necessary."""
        count = math.prod(shape)
        end = offset + count * np.dtype(dtype).itemsize
        if end > len(self._mapping) or not self._mapping:
            size = (end // _GROWTH_BYTES + 1) * _GROWTH_BYTES
            try:
                os.posix_fallocate(self.descriptor, 0, size)  # unlike ftruncate, it never shrinks the other's mapping
                self._mapping = mmap.mmap(self.descriptor, size)  # earlier views keep the previous mapping alive
            except OSError as error:  # as an OSError, it would be attributed to the recording or the dataset
                raise RensouError(
                    f"{size >> 20} MB of shared memory cannot be allocated ({format_os_error(error)}): "
                    "check the free space in memory, and the limits that ulimit -a lists."
                ) from error
        return np.frombuffer(self._mapping, dtype, count, offset).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_inherited_memory, (self.descriptor,)


@functools.cache
def _get_inherited_memory(descriptor: int) -> SharedMemory:
    """Return the subprocess's mapping. It is kept between spans, because a new one page-faults on every access."""
    return SharedMemory(descriptor)
