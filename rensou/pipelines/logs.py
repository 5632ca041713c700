"""The format of a job's log, and the handler of the processes that append to its local file."""

import contextlib
import logging
import socket
from collections.abc import Iterator

LOG_FORMAT = f"%(asctime)s %(levelname)s {socket.gethostname()}:%(process)d %(name)s: %(message)s"


class JobLogHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore write errors. The job reports a full disk itself, without a traceback for each log record."""


def is_writing_job_log() -> bool:
    return any(isinstance(handler, JobLogHandler) for handler in logging.getLogger().handlers)


@contextlib.contextmanager
def append_to_job_log(path: str, logger_name: str) -> Iterator[None]:
    """Append to the local file `path` all warnings, and the INFO records of `logger_name` ("" for all loggers)."""
    if is_writing_job_log():
        yield
        return
    handler = JobLogHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    logger = logging.getLogger(logger_name)
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        logger.setLevel(previous_level)
        with contextlib.suppress(OSError):
            handler.close()
