"""Run a command against Beam's portable job service and an external worker pool, and kill one active worker.

The caller starts it in a network namespace, so the fixed ports are free and unreachable from outside.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from apache_beam.runners.portability.local_job_service import LocalJobServicer

dataset, *command = sys.argv[1:]
LocalJobServicer().start_grpc_server(8099)
worker_pool = psutil.Popen([sys.executable, "-m", "rensou.pipelines.worker_pool"], stdout=subprocess.PIPE)
worker_pool.stdout.readline()
build_process = subprocess.Popen(command)
while build_process.poll() is None and not any(Path(dataset).glob("_work/*/span-*")):
    time.sleep(0.01)
max(worker_pool.children(), key=lambda worker: worker.memory_info().rss).kill()
exit_code = build_process.wait()
for process in [*worker_pool.children(recursive=True), worker_pool]:
    process.kill()
sys.stdout.flush()
os._exit(exit_code)  # the job service would block on the killed worker
