"""Reports a failed write to the output as an error of the whole job, never of the input that was being processed."""

import contextlib
from collections.abc import Iterator

from rensou.schemas.errors import RensouError, format_write_error


@contextlib.contextmanager
def convert_write_errors(directory: str) -> Iterator[None]:
    """Convert OSError to a RensouError that names `directory`. Errors in reading an input are InputErrors already."""
    try:
        yield
    except OSError as error:
        raise RensouError(format_write_error(directory, error)) from error
