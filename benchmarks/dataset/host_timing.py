"""The part of host.py that decoder subprocesses import. It appends each span's decoding time to a file."""

import time
from pathlib import Path
from unittest import mock

from rensou.pipelines.workers import span_tasks
from rensou.transforms.frames import decode_span


def decode_with_timer(times_path, *arguments):
    """Call `decode_to_memory(*arguments)`, and record the CPU seconds that it spends in `decode_span`."""

    def iter_timed_frames(*span_arguments):
        seconds = -time.process_time()
        for frame in decode_span(*span_arguments):
            seconds += time.process_time()
            yield frame
            seconds -= time.process_time()
        with Path(times_path).open("a") as file:
            print(seconds + time.process_time(), file=file)

    with mock.patch.object(span_tasks, "decode_span", iter_timed_frames):
        span_tasks.decode_to_memory(*arguments)
