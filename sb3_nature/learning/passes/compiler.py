"""Compiles the kernels in another process, while a first run plays its warm-up and has no use for them.

That process only fills Numba's cache. If it fails, or guesses the network wrongly, the run compiles what is missing.
"""

import os
import subprocess
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_nature.inspection import torso_layers
from sb3_nature.kernels import convolutions, waits_to_be_cached
from sb3_nature.policies import NaturePolicy, Nips2013Policy

_processes: dict[int, Any] = {}  # by their parent, since a fork inherits this


def start(network: Any) -> bool:
    """Start compiling for this network, unless there is nothing to gain. Return whether that is under way."""
    if os.getpid() not in _processes and waits_to_be_cached(convolutions.backward):
        depth = len(torso_layers(network)) - 1
        code = f"import sys; sys.path[:] = {sys.path!a}; import {__name__} as compiler; compiler.rehearse({depth})"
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


def rehearse(depth: int) -> None:
    """Make the passes of a paper's network with that many convolutions. They compile as they are made."""
    from sb3_nature.learning.passes import make_passes  # not at the top, since it waits for this module's process

    kind = Nips2013Policy if depth == 2 else NaturePolicy
    policy = kind(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(4), lambda _: 0.0)
    make_passes(policy.q_net_target)
    print("An evaluation can now play.", flush=True)
    make_passes(policy.q_net, policy=policy)
