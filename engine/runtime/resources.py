"""CPU and memory limits, and the default worker count derived from them."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# For cgroup v2 and v1: the files that hold the CPU quota and period; the memory limit file and the usage field.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))
_BYTES_PER_WORKER = 500 * 10**6


def get_default_worker_count() -> int:
    """Return the usable core count, limited to one worker per `_BYTES_PER_WORKER` of available memory."""
    return max(1, int(min(count_usable_cores(), get_available_memory() / _BYTES_PER_WORKER)))


def count_usable_cores() -> int:
    """Return the core count allowed by the CPU affinity and the cgroup quotas."""
    core_count = os.process_cpu_count() or 1
    for cgroup in _iter_cgroups("cpu"):
        for file_names in _CPU_FILES:
            with suppress(OSError, ValueError):  # No such file, or the v2 quota is "max".
                quota, period = (int(word) for name in file_names for word in (cgroup / name).read_text().split())
                if quota > 0:  # -1 is unlimited in v1.
                    core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_available_memory() -> float:
    """Return the available bytes under the system and cgroup limits. The page cache counts as available."""
    available_bytes = float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        available_bytes = 1024 * _read_int_field(Path("/proc/meminfo"), "MemAvailable:")
    for cgroup in _iter_cgroups("memory"):
        for limit_name, usage_field in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit = int((cgroup / limit_name).read_text())
                available_bytes = min(available_bytes, limit - _read_int_field(cgroup / "memory.stat", usage_field))
    return available_bytes


def get_allocatable_memory() -> int:
    """Return the available bytes that this process can allocate under its `ulimit` settings."""
    available_bytes = get_available_memory()
    for resource_id, usage_field in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        if (soft_limit := resource.getrlimit(resource_id)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):
                available_bytes = min(
                    available_bytes, soft_limit - 1024 * _read_int_field(Path("/proc/self/status"), usage_field)
                )
    return max(int(available_bytes), 0)


def _read_int_field(path: Path, field_name: str) -> int:
    match = re.search(rf"^{field_name}\s+(\d+)", path.read_text(), re.MULTILINE)
    if match is None:
        raise OSError(f"{path} has no {field_name}")
    return int(match[1])


def _iter_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directory of this process's cgroup for `controller` and those of its ancestors, whose limits apply."""
    with suppress(OSError):  # Not Linux.
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # The v2 hierarchy lists no controllers.
                path = Path(name.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / ancestor for ancestor in (path, *path.parents))
