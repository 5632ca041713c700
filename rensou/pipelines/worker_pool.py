"""Serves a Beam external worker pool on localhost. Run one on each machine that has a TaskManager.

python -m rensou.pipelines.worker_pool [--port 50000]
"""

import argparse
import contextlib
import os
import signal
import sys
import threading

from rensou.pipelines import beam_internals
from rensou.pipelines.workers.process import EmitCallback, ProcessExitError, ProcessTaskError, WorkerProcess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=50000)
    address = f"localhost:{parser.parse_args().port}"
    try:
        server, port = beam_internals.serve_worker_pool(address, _start_worker)
    except RuntimeError:
        sys.exit(f"{address} is in use: stop the other worker pool, or set --port.")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: os._exit(0))  # a WorkerProcess exits when its parent does
    print(f"Worker pool listening on localhost:{port}", flush=True)
    server.wait_for_termination()


def _start_worker(environment: dict[str, str]) -> None:
    process = WorkerProcess(environment, log_file=sys.stderr.buffer)
    process.submit(_run_worker)
    threading.Thread(target=_close_when_finished, args=[process], daemon=True).start()


def _close_when_finished(process: WorkerProcess) -> None:
    """Terminate `process` when its job ends, which also stops the bundles of a cancelled job and frees its GPUs."""
    with contextlib.closing(process), contextlib.suppress(ProcessExitError, ProcessTaskError):
        list(process.iterate_results(None))


def _run_worker(_: EmitCallback) -> None:
    beam_internals.run_sdk_worker()


if __name__ == "__main__":
    # _run_worker must be pickled under this module's importable name, not under __main__.
    from rensou.pipelines import worker_pool

    worker_pool.main()
