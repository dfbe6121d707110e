"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or fewer if a container or systemd has given it a CPU quota.

    ONNX Runtime and torch size their pools from the host, and a quota then throttles them.
    `root` is the folder that holds `proc` and `sys`.
    """
    # Not os.process_cpu_count, which Python 3.12 lacks.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_quota(folder) for folder in _cgroup_folders(root)]
    return math.ceil(min([cores, *quotas]))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """The process's own cgroup and all those above it, since the quota of each one applies."""
    memberships = root / "proc/self/cgroup"
    if not memberships.exists():
        return
    for line in memberships.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2 has one tree for all controllers.
            tree = root / "sys/fs/cgroup"
        elif "cpu" in controllers.split(","):
            tree = root / "sys/fs/cgroup/cpu"
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        yield from (tree / group for group in (own, *own.parents))


def _quota(folder: Path) -> float:
    """In cores, and infinite if this cgroup sets none. A container may see only the top folder of its path."""
    if (folder / "cpu.max").exists():
        quota, period = (folder / "cpu.max").read_text().split()
    elif (folder / "cpu.cfs_quota_us").exists():
        quota = (folder / "cpu.cfs_quota_us").read_text().strip()
        period = (folder / "cpu.cfs_period_us").read_text()
    else:
        return math.inf
    return math.inf if quota in ("max", "-1") else int(quota) / int(period)
