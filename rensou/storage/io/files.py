"""File operations on local paths and on s3:// and gs:// URIs, through pyarrow.fs."""

import contextlib
import functools
import os
import re
import shutil
import stat
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import IO, cast

import msgspec
import pyarrow as pa
import xxhash
from pyarrow import fs

from rensou.schemas.errors import UsageError
from rensou.schemas.sources import FileStat
from rensou.storage.io.atomic import atomic_replace

_LOCAL_FILESYSTEM = fs.LocalFileSystem()
_CHUNK_BYTES = 1 << 22
_SURROGATE_PATTERN = re.compile("[\udc80-\udcff]")


def is_remote(path: str) -> bool:
    return "://" in path


def make_absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path)
    return path.rstrip("/") if is_remote(path) else os.path.abspath(Path(path).expanduser())  # noqa: PTH100


def decode_path(os_path: str) -> str:
    """Return `os_path` with each Shift_JIS component decoded. Other non-UTF-8 components keep their surrogates."""
    return os_path if os_path.isascii() else "/".join(map(_decode_name, os_path.split("/")))


def _decode_name(name: str) -> str:
    if is_utf8(name):
        return name
    decoded = os.fsencode(name).decode("cp932", "surrogateescape")
    return decoded if decoded.replace("\u3000", " ").isprintable() else name


def is_utf8(path: str) -> bool:
    return _SURROGATE_PATTERN.search(path) is None


def normalise_path(path: str) -> str:
    """Return a key that is equal for the Shift_JIS, NFC and NFD forms of `path`."""
    return unicodedata.normalize("NFC", decode_path(path))


def get_os_path(path: str) -> str:
    """Return the existing local path that equals `path` under `normalise_path`, or else `path`."""
    if path.isascii() or is_remote(path) or os.path.lexists(path):
        return path
    parent, separator, name = path.rpartition("/")
    parent = get_os_path(parent) + separator
    if not name.isascii() and not os.path.lexists(parent + name):
        key = normalise_path(name)
        with contextlib.suppress(OSError):
            name = next((other for other in os.listdir(parent or ".") if normalise_path(other) == key), name)  # noqa: PTH208
    return parent + name


def resolve_filesystem(path: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of `path`, and the path within that file system."""
    if not is_remote(path):
        return _LOCAL_FILESYSTEM, make_absolute(path)
    scheme, _, filesystem_path = path.partition("://")
    return _get_bucket_filesystem(scheme, filesystem_path.partition("/")[0]), filesystem_path


@functools.cache
def _get_bucket_filesystem(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme not in ("s3", "gs"):
        raise UsageError(f"{scheme}://{bucket} has an unsupported URI scheme: use a local path, s3://... or gs://...")
    return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]


def open_input(path: str) -> IO[bytes]:
    """Open a seekable binary file. Each read of a remote file is one request, so read in large blocks."""
    if not is_remote(path):  # pyarrow.fs accepts only UTF-8 paths
        return cast(IO[bytes], pa.OSFile(os.fsencode(get_os_path(make_absolute(path)))))
    filesystem, filesystem_path = resolve_filesystem(path)
    return cast(IO[bytes], filesystem.open_input_file(filesystem_path))


def read_bytes(path: str) -> bytes:
    with open_input(path) as file:
        return file.read()


def read_optional_bytes(path: str) -> bytes | None:
    """Return the content of `path`, or None if it does not exist."""
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def compute_checksum(path: str, on_chunk: Callable[[], None] = lambda: None) -> str:
    """Return the XXH3-128 hex digest of the file's content, calling `on_chunk` after each read."""
    hasher = xxhash.xxh3_128()
    with open_input(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
            on_chunk()
    return hasher.hexdigest()


def compute_data_checksum(data: bytes) -> str:
    """Return what `compute_checksum` returns for a file that contains `data`."""
    return xxhash.xxh3_128_hexdigest(data)


def compute_digest(*values: object) -> str:
    """Return a deterministic hash of JSON-serialisable `values`, for use as a cache key."""
    return compute_data_checksum(msgspec.json.encode(values, order="deterministic"))


def stat_file(path: str) -> FileStat | None:
    """Return the size and mtime of `path`, or None if it is not an existing file."""
    if not is_remote(path):
        try:
            result = os.stat(get_os_path(make_absolute(path)))  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileStat(path, result.st_size, result.st_mtime_ns) if stat.S_ISREG(result.st_mode) else None
    filesystem, filesystem_path = resolve_filesystem(path)
    file_info = filesystem.get_file_info(filesystem_path)
    return _build_file_stat(path, file_info) if file_info.is_file else None


def _build_file_stat(path: str, file_info: fs.FileInfo) -> FileStat:
    # S3 reports mtime in milliseconds in a listing, but in whole seconds for a single object.
    resolution_ns = 10**9 if is_remote(path) else 1
    return FileStat(path, file_info.size, file_info.mtime_ns // resolution_ns * resolution_ns)


def is_directory(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(get_os_path(make_absolute(path)))  # noqa: PTH112
    filesystem, filesystem_path = resolve_filesystem(path)
    return bool(filesystem.get_file_info(filesystem_path).type == fs.FileType.Directory)


def list_files(directory: str, recursive: bool = False) -> list[FileStat]:
    """Return the files in `directory`, or an empty list if it does not exist."""
    filesystem, filesystem_path = resolve_filesystem(directory)
    listing = filesystem.get_file_info(fs.FileSelector(filesystem_path, allow_not_found=True, recursive=recursive))
    return [
        _build_file_stat(directory + file_info.path[len(filesystem_path) :], file_info)
        for file_info in listing
        if file_info.is_file
    ]


def list_file_sizes(directory: str) -> dict[str, int]:
    """Return the size of each file in `directory`, by name. On a local directory this is faster than `list_files`."""
    if is_remote(directory):
        return {file.path.rpartition("/")[2]: file.size for file in list_files(directory)}
    sizes = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        for entry in entries:
            try:
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
            except FileNotFoundError:  # deleted by a concurrent commit
                continue
    return sizes


def make_directory(directory: str) -> None:
    # Object stores have no directories, and pyarrow's directory marker objects break other Parquet readers.
    if not is_remote(directory):
        Path(directory).mkdir(parents=True, exist_ok=True)


def open_output(path: str) -> IO[bytes]:
    """Open `path` for writing, creating its parent directories."""
    make_directory(path.rpartition("/")[0])
    filesystem, filesystem_path = resolve_filesystem(path)
    return cast(IO[bytes], filesystem.open_output_stream(filesystem_path, compression=None))


def write_bytes(path: str, data: bytes, temp_directory: str) -> None:
    """Atomically replace `path`. `temp_directory` must be on the same file system, and ignored by readers."""
    write_path = path if is_remote(path) else make_temp_path(temp_directory)  # object uploads are already atomic
    with open_output(write_path) as file:
        file.write(data)
    if write_path != path:
        move_file(write_path, path)


def make_temp_path(temp_directory: str) -> str:
    return f"{temp_directory}/{os.urandom(8).hex()}.tmp"


def move_file(source: str, target: str) -> None:
    """Move a file within one file system. `target` is never partially written, even after a power failure."""
    make_directory(target.rpartition("/")[0])
    filesystem, source_path = resolve_filesystem(source)
    target_path = resolve_filesystem(target)[1]
    if is_remote(source):
        filesystem.move(source_path, target_path)
    else:
        atomic_replace(Path(source_path), Path(target_path))


def copy_file(source: str, target: str) -> None:
    """Copy a file, also between file systems. The write is not atomic."""
    with open_input(source) as source_file, open_output(target) as target_file:
        shutil.copyfileobj(source_file, target_file, _CHUNK_BYTES)


def delete_file(path: str) -> None:
    """Delete `path` if it exists."""
    filesystem, filesystem_path = resolve_filesystem(path)
    with contextlib.suppress(FileNotFoundError):
        filesystem.delete_file(filesystem_path)


def delete_directory(directory: str) -> None:
    """Best-effort recursive delete. Errors are ignored, since an orphaned job may still be writing to `directory`."""
    filesystem, filesystem_path = resolve_filesystem(directory)
    with contextlib.suppress(OSError):
        filesystem.delete_dir(filesystem_path)
