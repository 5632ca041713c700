"""The timestamped log file of one command, shared by the launcher, the driver and the workers."""

import contextlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rensou.pipelines.logs import append_to_job_log
from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.io import files
from rensou.version import __version__

MAX_LOG_COUNT = 1000  # per command; a scheduler may run a build every minute

_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobLog:
    path: str
    local_path: str  # differs from `path` on an object store, which cannot append; it is uploaded at the end

    def append_text(self, text: str) -> None:
        with contextlib.suppress(OSError), Path(self.local_path).open("a", encoding="utf-8") as file:
            print(text, file=file)


@contextlib.contextmanager
def open_job_log(directory: str, command_name: str) -> Iterator[JobLog]:
    """Log to a new file in `directory`. An error other than UsageError is logged, and its message names the file."""
    _delete_old_logs(directory, command_name)
    file_name = f"{command_name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}.log"
    with contextlib.ExitStack() as cleanup:
        if files.is_remote(directory):
            local_directory = cleanup.enter_context(tempfile.TemporaryDirectory())
            log = JobLog(f"{directory}/{file_name}", f"{local_directory}/{file_name}")
            cleanup.callback(_upload_log, log)
        else:
            files.make_directory(directory)
            log = JobLog(f"{directory}/{file_name}", f"{directory}/{file_name}")
        cleanup.enter_context(append_to_job_log(log.local_path, "rensou"))
        _LOGGER.info("Rensou %s: %s started.", __version__, command_name)
        try:
            yield log
        except BaseException as error:
            _LOGGER.exception("%s stopped.", command_name)
            if not isinstance(error, RensouError):
                error.add_note(f"Log: {log.path}")
            elif not isinstance(error, UsageError):
                error.args = (f"{error} Log: {log.path}",)
            raise
        _LOGGER.info("%s finished.", command_name)


def _delete_old_logs(directory: str, command_name: str) -> None:
    paths = sorted(file.path for file in files.list_files(directory))
    for path in [path for path in paths if path.startswith(f"{directory}/{command_name}-")][: 1 - MAX_LOG_COUNT]:
        files.delete_file(path)


def _upload_log(log: JobLog) -> None:
    with contextlib.suppress(OSError), files.open_output(log.path) as file:  # must not mask the command's own error
        file.write(Path(log.local_path).read_bytes())
