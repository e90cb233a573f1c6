"""What this process may use: cores, memory and arithmetic."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")


def _cgroup_values(v2_name: str, v1_controller: str, v1_name: str) -> list[list[str]]:
    """Return the words of a control file in each group that holds this process, parents included."""
    membership = Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        groups = [Path(group.lstrip("/")), *Path(group.lstrip("/")).parents]
        if not controllers:
            files += [CGROUP_ROOT / each / v2_name for each in groups]
        elif v1_controller in controllers.split(","):
            files += [CGROUP_ROOT / v1_controller / each / v1_name for each in groups]
    return [words for file in files if file.exists() and (words := file.read_text().split())[0].isdigit()]


def usable_cores() -> int:
    """Return the cores left by `taskset`, a batch scheduler and a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, *period in _cgroup_values("cpu.max", "cpu", "cpu.cfs_quota_us"):
        cores = min(cores, -(-int(quota) // int(period[0] if period else 100_000)))
    return cores


def allowed_threads() -> int:
    """Return torch's number of threads, which `--num-threads` sets, within the cores that are really there."""
    import torch as th

    return min(th.get_num_threads(), usable_cores())


def free_memory() -> int:
    """Return the bytes that this process can still take, within the machine, its container and `ulimit -v`."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    room += [int(limit) - used.rss for (limit,) in _cgroup_values("memory.max", "memory", "memory.limit_in_bytes")]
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
    """Return a name for the instructions that torch uses here. Rounding can differ between kinds."""
    import torch as th

    return f"{platform.machine()} {th.backends.cpu.get_cpu_capability()}{' BF16' if has_native_bf16() else ''}"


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
