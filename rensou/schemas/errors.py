"""User-facing exceptions. The CLI prints each as one sentence, without a traceback."""

import os


class RensouError(Exception):
    """Base class. Raised directly for a fatal error that is not attributable to a single input."""


class UsageError(RensouError):
    """The arguments are invalid or incompatible."""


class InputError(RensouError):
    """One input is unusable. The message states the cause and a fix; the caller adds the file's path."""


class NoCaptionsError(InputError):
    """A valid recording has no caption text. It is counted as skipped, not as failed."""


class TransientInputError(InputError):
    """A failure of permissions, I/O, a GPU or the network. The next run retries the file."""


class DatasetChangedError(RensouError):
    """A recording was rebuilt or removed after the dataset was opened."""


def format_os_error(error: OSError) -> str:
    """Return the strerror text of `error`. pyarrow's own message repeats the path and the errno."""
    return os.strerror(error.errno) if error.errno else str(error)


def format_write_error(dataset_path: str, error: OSError) -> str:
    """Return the message for an I/O error on the dataset at `dataset_path`."""
    return (
        f"{dataset_path} cannot be read or written ({format_os_error(error)}): "
        "check its free space and permissions, then run again. Completed work is kept."
    )
