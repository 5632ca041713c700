"""The number of CPU cores available to this process."""

import os


def get_cpu_count() -> int:
    """Return the number of logical cores in this process's affinity mask."""
    return len(os.sched_getaffinity(0))
