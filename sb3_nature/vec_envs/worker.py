"""The process that steps a share of a `ParallelVecEnv`'s envs."""

import importlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym

from sb3_nature.system.light_start import MainProgram, is_library
from sb3_nature.system.signals import ignore_signals
from sb3_nature.vec_envs.serial import SerialVecEnv

#: Importing these changes Gymnasium: the first registers the Atari games, and the second replaces its time limit
_SIDE_EFFECTS = ("ale_py", "rl_zoo3.gym_patches")


def serve(pipe: Connection, make_envs: Callable[[], SerialVecEnv], unpickle: Callable[[bytes], Any]) -> None:
    """Answer each `(function, args)` with `function(envs, *args)` until the parent closes the pipe or dies."""
    ignore_signals()
    envs = None
    with suppress(EOFError, ConnectionError):
        while data := pipe.recv_bytes():
            try:
                envs = envs or make_envs()
                function, args = unpickle(data)
                answer = function(envs, *args)
            except Exception as error:
                answer = error
            pipe.send(answer)
    if envs:
        envs.close()


def serve_forked(pipe: Connection, parents_ends: list[Connection], env_fns: list[Callable[[], gym.Env]]) -> None:
    for end in parents_ends:
        end.close()
    serve(pipe, partial(SerialVecEnv, env_fns), pickle.loads)


def pack(env_fns: list[Callable[[], gym.Env]]) -> bytes:
    """Return what a new process needs to make these envs."""
    specs = {name: each for name, each in gym.registry.items() if is_library(str(each.entry_point).partition(":")[0])}
    modules = [name for name in _SIDE_EFFECTS if name in sys.modules]
    return cloudpickle.dumps((modules, specs, cloudpickle.dumps(env_fns)))


def _only_libraries(envs: SerialVecEnv) -> bool:
    def is_of_libraries(env: gym.Env) -> bool:
        return is_library(type(env).__module__) and (env is env.unwrapped or is_of_libraries(env.env))  # type: ignore[attr-defined]

    return all(map(is_of_libraries, envs.envs))


def _unpack(packed: bytes, main: MainProgram) -> SerialVecEnv:
    """A user's own env or wrapper may rest on what the main program does when imported, so it is made after that."""
    modules, specs, env_fns = pickle.loads(packed)
    for name in modules:
        importlib.import_module(name)
    gym.registry.update(specs)
    try:
        envs = SerialVecEnv(pickle.loads(env_fns))
    except Exception:
        if not main.load():
            raise
    else:
        if _only_libraries(envs) or not main.load():
            return envs
        envs.close()
    return SerialVecEnv(pickle.loads(env_fns))


def serve_spawned(pipe: Connection, packed: bytes, main: MainProgram) -> None:
    serve(pipe, partial(_unpack, packed, main), main.unpickle)
