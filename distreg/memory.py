"""How much memory there is, for refusing what could not fit in it."""

import contextlib
from pathlib import Path

import psutil

BYTES = 8  # of one number
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity() -> int:
    """Return the most bytes that this process could hold, whatever else is running."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for path in _CONTAINER_LIMITS:
        # There is no such file outside Linux, and it says "max" where there is no limit.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def gigabytes(size: float) -> str:
    """Write a number of bytes."""
    return f"{size / 1e9:,.1f} GB"
