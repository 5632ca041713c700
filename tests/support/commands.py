"""Helpers that run the CLI in a subprocess."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "rensou"]


def run_rensou(*arguments, status=0, **options):
    """Run a command, and assert that it exits cleanly with `status`. `options` are passed to subprocess.run."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert "leaked" not in result.stderr, result.stderr  # native modules print this if they are not finalised
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_build(*arguments, status=0, **options):
    """Run `rensou build --json`, and return its summary with the log output under "stderr"."""
    result = run_rensou("build", *arguments, "--json", status=status, **options)
    return {**json.loads(result.stdout), "stderr": result.stderr}
