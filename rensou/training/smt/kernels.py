"""JIT compilation decorators and thread-level parallelism for this package.

Kernels never allocate: callers pass preallocated NumPy scratch buffers. This allows disabling numba's reference
counting, which would otherwise cost more than the computation and account for most of the compile time.
"""

import inspect
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from rensou.storage.io.cpu import get_cpu_count

Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
RecordArray = NDArray[Any]


# numba specialises a subroutine for every literal argument and every integer width. Casting avoids the recompilation.
to_int64 = cast(Callable[[Any], int], np.int64)

_JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a cached entry point that is callable from Python and releases the GIL."""
    # numba invalidates its cache only when the kernel's own file changes. The cache is keyed by the qualified name, so
    # a checksum of the callees' source files is appended to that name.
    source_bytes = b"".join(path.read_bytes() for path in sorted(_find_source_files(function)))
    function.__qualname__ += f"_{zlib.crc32(source_bytes):08x}"
    return cast(F, numba.njit(cache=True, nogil=True, **_JIT_OPTIONS)(function))


def jit_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from compiled code only. It must not be called from Python."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_JIT_OPTIONS)(function))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as an inlined subroutine, for bodies that cost less than passing their array arguments."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_JIT_OPTIONS)(function))


def _find_source_files(function: Callable[..., Any]) -> set[Path]:
    """Return the source files of `function` and of all its transitive compiled callees."""
    references = (function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__)
    callee_files = (_find_source_files(reference.py_func) for reference in references if is_jitted(reference))
    return {Path(inspect.getfile(function))}.union(*callee_files)


def make_record_dtype(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` in a thread pool. Results keep input order, so they do not depend on core count."""
    pool = ThreadPoolExecutor(get_cpu_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
