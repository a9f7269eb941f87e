"""What the machine really grants this process, which in a container is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, or the tightest cgroup quota, rounded up, if that is fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = filter(None, map(_cpu_quota, _cgroup_folders("cpu", root)))
    return math.ceil(min([allowed, *quotas]))


def _cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits bind it too.

    A container often has its own cgroup mounted as the top one, and then only the last folder exists.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            cgroup = PurePosixPath(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (cgroup, *cgroup.parents))


def _cpu_quota(folder: Path) -> float | None:
    version_2 = _read(folder / "cpu.max").split()
    match version_2 or [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]:
        case [quota, period] if quota.isdigit() and period.isdigit():  # no limit is "max" or -1
            return int(quota) / int(period)
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
