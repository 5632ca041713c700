"""Run a command in a new network namespace that has only a loopback interface.

    python -m rensou.pipelines.launcher.private_network COMMAND...

Beam's Java servers listen on all interfaces without authentication, and have no bind address option. The namespace
makes them unreachable from outside. Status messages still reach the launcher, because the queue is file-based.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from rensou.schemas.errors import UsageError

COMMAND_PREFIX = [sys.executable, "-P", "-m", "rensou.pipelines.launcher.private_network"]

_CLONE_NEWUTS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x04000000, 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def check_available() -> None:
    if subprocess.run([*COMMAND_PREFIX, "true"], capture_output=True, check=False).returncode:
        raise UsageError(
            "This profile isolates Beam's ports in a network namespace, which this system does not permit: "
            "enable Linux's unprivileged user namespaces, or use `profile=direct`."
        )


def _enter_network_namespace() -> None:
    unshare, user_id, group_id = ctypes.CDLL(None, use_errno=True).unshare, os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET | _CLONE_NEWUTS):  # fails for non-root users, who also need a user namespace
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET | _CLONE_NEWUTS):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for file_name, content in [
            ("setgroups", "deny"),
            ("uid_map", f"{user_id} {user_id} 1"),
            ("gid_map", f"{group_id} {group_id} 1"),
        ]:
            Path("/proc/self", file_name).write_text(content)
    socket.sethostname("localhost")  # servers advertise this hostname to their clients
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    _enter_network_namespace()
    os.execvp(sys.argv[1], sys.argv[1:])
