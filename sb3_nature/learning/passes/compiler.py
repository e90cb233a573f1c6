"""Compiles the kernels in another process, while a first run plays its warm-up and has no use for them.

That process only fills Numba's cache. If it fails, or guesses the network wrongly, the run compiles what is missing.
"""

import os
import subprocess
import sys
from typing import Any

from sb3_nature.inspection import torso_layers
from sb3_nature.kernels import convolutions, waits_to_be_cached

_MODULE = "sb3_nature.kernels.signatures"
_processes: dict[int, Any] = {}  # by their parent, since a fork inherits this


def start(network: Any) -> bool:
    """Start compiling for this network, unless there is nothing to gain. Return whether that is under way."""
    if os.getpid() not in _processes and waits_to_be_cached(convolutions.backward):
        depth = len(torso_layers(network)) - 1
        code = f"import sys; sys.path[:] = {sys.path!a}; import {_MODULE} as module; module.compile_all({depth})"
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        _processes[os.getpid()] = subprocess.Popen([sys.executable, "-c", code], **pipes)
    return os.getpid() in _processes


def wait(for_training: bool) -> None:
    """Wait until the process, if there is one, has compiled what play needs, or all that training does."""
    if process := _processes.get(os.getpid()):
        if not process.stdout.closed:
            process.stdout.readline()
            process.stdout.close()
        if for_training:
            process.wait()


def stop() -> None:
    if process := _processes.pop(os.getpid(), None):
        with process:
            process.kill()
