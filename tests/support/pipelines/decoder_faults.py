"""Replacements for `decode_to_memory` that fail. Decoder subprocesses import this module by name."""

import itertools
import logging
import os
import resource
import signal
import time

from rensou.pipelines.workers.span_tasks import decode_to_memory


def crash_process():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def fail_midway(emit, memory, path, span, thumbnail_size, device, geometry):
    """Decode in software, and fail at the tenth frame if the file name is FAULT-on-DEVICE.ts or FAULT-on-any.ts."""
    fault, _, faulty_device = path.rpartition("/")[2].removesuffix(".ts").partition("-on-")
    frame_numbers = itertools.count(1)

    def emit_or_fail(frame):
        if next(frame_numbers) == 10 and faulty_device in (device, "any"):
            crash_process() if fault == "crash" else time.sleep(3600)
        emit(frame)

    decode_to_memory(emit_or_fail, memory, path, span, thumbnail_size, "cpu", geometry)


def log_and_raise(emit):
    logging.getLogger("rensou.example").warning("frame %d is late", 7)
    emit("value")
    raise KeyError("missing")
