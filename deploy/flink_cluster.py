"""Start a standalone Flink cluster on this machine, run a command against it, and stop it.

    .venv/bin/python deploy/flink_cluster.py .venv/bin/rensou build recordings -o dataset --profile flink

The cluster is a JobManager, two TaskManagers and a worker pool, configured by flink-config.yaml. It shares a network
namespace with the command, because Beam's ports have no authentication. The default command is a shell. Needs Linux
and Java 25.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from rensou.pipelines.launcher import private_network
from rensou.pipelines.launcher.flink_client import FlinkClient
from rensou.pipelines.launcher.profiles import load_profile
from rensou.schemas.errors import RensouError
from rensou.storage.io.cpu import get_cpu_count

FLINK_VERSION = "2.2.1"
INSTALL_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rensou" / f"flink-{FLINK_VERSION}"
FLINK_HOME = INSTALL_DIRECTORY / "pyflink"
TASK_MANAGER_COUNT = 2
SLOTS_PER_TASK_MANAGER = max(get_cpu_count() // TASK_MANAGER_COUNT, 1)
STARTUP_TIMEOUT_SECONDS = 180


def install_flink() -> None:
    """Install Flink's jars and scripts from the PyFlink wheels, without their dependencies, which pin an old Beam."""
    if not FLINK_HOME.exists():
        wheels = [f"{name}=={FLINK_VERSION}" for name in ("apache-flink", "apache-flink-libraries")]
        pip_command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        # There are no wheels for the current Python version, but none of their Python code is executed.
        subprocess.run([*pip_command, "--target", INSTALL_DIRECTORY, "--python-version", "3.12", *wheels], check=True)


def write_configuration(directory: Path) -> None:
    """Copy Flink's conf directory to `directory`, and append Rensou's settings for this machine."""
    settings = yaml.safe_load(Path(__file__).with_name("flink-config.yaml").read_text())
    settings |= {
        "taskmanager.numberOfTaskSlots": SLOTS_PER_TASK_MANAGER,
        "rest.bind-address": "localhost",
        "io.tmp.dirs": str(directory),
        "web.tmpdir": str(directory),
    }
    shutil.copytree(FLINK_HOME / "conf", directory, dirs_exist_ok=True)
    with (directory / "config.yaml").open("a") as file:
        file.write(f"\n{yaml.safe_dump(settings)}")


@contextlib.contextmanager
def run_service(name: str, *command: str | Path) -> Iterator[None]:
    (FLINK_HOME / "log").mkdir(exist_ok=True)
    with (FLINK_HOME / "log" / f"{name}.out").open("w") as log_file:
        # In its own process group, the service survives Ctrl-C, so that the command can cancel its job.
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, process_group=0)
    print(f"{name}: process {process.pid}, log in {log_file.name}", file=sys.stderr)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def wait_until_ready() -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, RensouError), socket.create_connection(("localhost", 50000)):
            slot_count = FlinkClient("http://localhost:8081").get_overview().slots_total
            if slot_count == TASK_MANAGER_COUNT * SLOTS_PER_TASK_MANAGER:
                return
        time.sleep(0.5)
    raise RensouError(f"The cluster did not start: see the logs in {FLINK_HOME / 'log'}.")


def run_with_cluster(command: list[str]) -> int:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))  # unwinds, which stops the services
    with contextlib.ExitStack() as cluster:
        directory = cluster.enter_context(tempfile.TemporaryDirectory(prefix="rensou-flink-"))
        write_configuration(Path(directory))
        os.environ |= {"FLINK_CONF_DIR": directory, "no_proxy": "*"}  # the namespace cannot reach a proxy
        for name in ["jobmanager", *(f"taskmanager-{index}" for index in range(TASK_MANAGER_COUNT))]:
            script = FLINK_HOME / "bin" / f"{name.partition('-')[0]}.sh"
            cluster.enter_context(run_service(name, script, "start-foreground"))
        cluster.enter_context(run_service("worker-pool", sys.executable, "-m", "rensou.pipelines.worker_pool"))
        wait_until_ready()
        process = subprocess.Popen(command or [os.environ.get("SHELL", "sh")])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal also sends it to the command
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return process.wait()


def main() -> int:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if sys.argv[1:2] == ["--in-namespace"]:
        return run_with_cluster(sys.argv[2:])
    from rensou.pipelines.launcher.downloads import fetch_for_offline_use

    private_network.check_available()
    install_flink()
    jar_flags = [argument for argument in sys.argv if argument.startswith("--flink_job_server_jar=")]
    fetch_for_offline_use(load_profile("flink", extra_flags=jar_flags).flags)
    return os.execv(
        sys.executable, [*private_network.COMMAND_PREFIX, sys.executable, __file__, "--in-namespace", *sys.argv[1:]]
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RensouError as error:
        sys.exit(str(error))
