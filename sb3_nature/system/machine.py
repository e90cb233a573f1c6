"""What this process may use: cores, memory and arithmetic."""

import math
import multiprocessing
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroups(v1_controller: str) -> list[Path]:
    """Return the folder of each control group that holds this process, parents included."""
    folders = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or v1_controller in controllers.split(","):
            root, own = CGROUP_ROOT / (v1_controller if controllers else ""), Path(group.lstrip("/"))
            folders += [root / each for each in (own, *own.parents)]
    return folders


def _words(folder: Path, *names: str) -> list[str]:
    """Return the words in those of a group's files that exist. Versions 1 and 2 name them differently."""
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def can_fork() -> bool:
    """Return whether workers may start as copies of this process. On macOS, system libraries do not survive that."""
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"


def usable_cores() -> int:
    """Return the cores left by `taskset`, a batch scheduler and a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period, *_] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _room_in_groups(own_use: int) -> Iterator[int]:
    """Yield each group's limit less what all its processes use. Cached files give way, so they do not count."""
    for folder in _cgroups("memory"):
        if (limit := _words(folder, "memory.max", "memory.limit_in_bytes")) and limit[0].isdigit():
            used, words = _words(folder, "memory.current", "memory.usage_in_bytes"), _words(folder, "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            cached = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in ("active_file", "inactive_file"))
            yield int(limit[0]) - (int(used[0]) - cached if used else own_use)


def allowed_threads() -> int:
    """Return torch's number of threads, which `--num-threads` sets, within the cores that are really there."""
    import torch as th

    return min(th.get_num_threads(), usable_cores())


def free_memory() -> int:
    """Return the bytes that this process can still take, within the machine, its container and `ulimit -v`."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *_room_in_groups(used.rss)]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - used.vms)
    return max(min(room), 0)


def keep_freed_memory() -> None:
    """Spare each batch its page faults: glibc hands freed megabytes back until it has seen a larger block freed."""
    np.empty(30_000_000, np.uint8)


def has_native_bf16() -> bool:
    """Return whether the processor multiplies bf16 in hardware. Either test alone says yes where it is slow."""
    import torch as th

    return th.cpu._is_avx512_bf16_supported() and bool(th.ops.mkldnn._is_mkldnn_bf16_supported())


def processor_kind() -> str:
    """Return a name such as `x86_64 znver3 AVX2`. Numba and torch choose their code by it, so rounding can differ."""
    import torch as th
    from llvmlite.binding import get_host_cpu_name

    instructions = th.backends.cpu.get_cpu_capability() + " BF16" * has_native_bf16()
    return f"{platform.machine()} {os.environ.get('NUMBA_CPU_NAME') or get_host_cpu_name()} {instructions}"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch as th

    before = th.get_num_threads()
    th.set_num_threads(count)
    try:
        yield
    finally:
        th.set_num_threads(before)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Round denormal floats to 0 on this thread. A dead unit's Adam moments decay into them, and they are slow."""
    import torch as th

    was_flushing = math.ulp(0.0) + math.ulp(0.0) == 0
    th.set_flush_denormal(True)
    try:
        yield
    finally:
        th.set_flush_denormal(was_flushing)
