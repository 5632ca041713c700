import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rensou.pipelines.launcher.profiles import load_profile
from rensou.schemas.errors import RensouError
from rensou.storage.io.cpu import get_cpu_count
from tests.support.commands import COMMAND
from tests.support.media.recordings import read_all_tables
from tests.support.pipelines.builds import is_running, start_build, wait_until
from tests.support.pipelines.sample_jobs import read_job_logs

REPOSITORY_ROOT = Path(__file__).parents[2]
FLINK_JAR = os.environ.get("RENSOU_FLINK_JAR")
requires_flink = pytest.mark.skipif(not FLINK_JAR, reason="RENSOU_FLINK_JAR is not set to Beam's Flink job server jar")


def test_options_file_and_flags_override_profile(tmp_path):
    options = tmp_path / "options.yaml"
    options.write_text("flink:\n  flink_master: head:8081\n  flink_submit_uber_jar: false\n  experiments: [a, b]\n")
    flags = load_profile("flink", options, ["--parallelism=8"]).flags
    assert {"--runner=FlinkRunner", "--flink_master=head:8081", "--experiments=a", "--experiments=b"} < set(flags)
    assert "--flink_submit_uber_jar" not in flags
    assert flags[-1] == "--parallelism=8"
    assert f"--direct_num_workers={get_cpu_count()}" in load_profile().flags


@pytest.mark.parametrize("profile", ["direct", "flink-local", "flink"])
def test_bundled_profile_options_are_valid_beam_options(profile):
    from rensou.pipelines.launcher.driver import parse_options

    flags = load_profile(profile).flags
    assert parse_options(flags).get_all_options(retain_unknown_options=True).keys() >= {
        flag[2:].partition("=")[0] for flag in flags
    }


def test_network_namespace_has_only_loopback(namespace_prefix):
    script = (
        "import psutil, socket; server = socket.create_server(('', 0));"
        "socket.create_connection((socket.gethostname(), server.getsockname()[1]));"
        "print(*(name for name, state in psutil.net_if_stats().items() if state.isup))"
    )
    assert subprocess.check_output([*namespace_prefix, sys.executable, "-c", script], text=True) == "lo\n"


def test_external_workers_match_reference_rows_after_worker_kill(reference_build, namespace_prefix, tmp_path):
    input_directory, expected = reference_build
    options, output_directory = tmp_path / "options.yaml", tmp_path / "out"
    options.write_text(
        "portable: {runner: PortableRunner, job_endpoint: 'localhost:8099', "
        "environment_type: EXTERNAL, environment_config: 'localhost:50000', rensou_distribute_spans: true}"
    )
    command = [
        *COMMAND,
        "build",
        input_directory,
        "-o",
        output_directory,
        "--profile=portable",
        "--options",
        options,
        "--timeout=10",
    ]
    cluster_command = [
        *namespace_prefix,
        sys.executable,
        REPOSITORY_ROOT / "tests" / "support" / "pipelines" / "portable_cluster.py",
        output_directory,
    ]
    result = subprocess.run([*cluster_command, *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "starting it again" in result.stderr
    assert read_all_tables(output_directory) == expected
    assert f"read_turns: {input_directory / '0.ts'}" in read_job_logs(output_directory)


@requires_flink
def test_flink_local_matches_reference_rows_and_stops_its_job_server(reference_build, namespace_prefix, tmp_path):
    input_directory, expected = reference_build
    process = start_build(input_directory, tmp_path, "--profile=flink-local", f"--flink_job_server_jar={FLINK_JAR}")
    job_server = wait_until(process, lambda: find_job_server(process))
    assert process.wait() == 0, process.stderr.read()
    assert not is_running(job_server)
    assert read_all_tables(tmp_path) == expected


@requires_flink
def test_sigint_stops_flink_local_job_server(reference_build, namespace_prefix, tmp_path):
    process = start_build(reference_build[0], tmp_path, "--profile=flink-local", f"--flink_job_server_jar={FLINK_JAR}")
    wait_until(process, lambda: list(tmp_path.glob("_work/*/parsed-*")))
    job_server = find_job_server(process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert not is_running(job_server)


def find_job_server(process):
    children = process.children(recursive=True)
    return next((child for child in children if child.as_dict(["name"])["name"] == "java"), None)


@requires_flink
def test_standalone_flink_cluster(namespace_prefix):
    checks = Path(__file__).with_name("launcher") / "flink_cluster_checks.py"
    # The cluster script reads the jar flag from the command's arguments, and the shell discards it.
    command = ["sh", "-c", 'exec "$0" -m pytest "$1"', sys.executable, checks, f"--flink_job_server_jar={FLINK_JAR}"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "deploy" / "flink_cluster.py", *command], env=environment, check=True
    )


def test_inaccessible_input_directory_fails_job(tmp_path):
    from rensou.pipelines.ptransforms.base import check_source_exists

    with pytest.raises(RensouError, match="mount the inputs"):
        check_source_exists(f"{tmp_path}/unmounted/a.ts")
