"""A vector env that is spread over the machine's cores."""

import multiprocessing.util
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import Connection
from operator import attrgetter, methodcaller
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper, VecEnvIndices, VecEnvStepReturn

from sb3_nature.system.machine import usable_cores
from sb3_nature.system.signals import ignore_signals
from sb3_nature.vec_envs.serial import SerialVecEnv

#: From this many emulators on, other processes repay the messages to them
ENVS_WORTH_SPREADING = 4


def _serve(pipe: Connection, parent_end: Connection, env_fns: CloudpickleWrapper) -> None:
    """Answer each `(function, args)` with `function(envs, *args)` until the parent closes the pipe or dies."""
    parent_end.close()
    ignore_signals()
    envs = None
    with suppress(EOFError, ConnectionError):
        while (request := pipe.recv()) is not None:
            try:
                envs = envs or SerialVecEnv(env_fns.var)
                answer = request[0](envs, *request[1])
            except Exception as error:
                answer = error
            pipe.send(answer)


def _step(envs: DummyVecEnv, actions: list[Any]) -> VecEnvStepReturn:
    return envs.step(np.array(actions))


def _reset(envs: DummyVecEnv, seeds: list[int | None], options: list[dict[str, Any]]) -> tuple[Any, Any]:
    envs._seeds, envs._options = seeds, options
    return envs.reset(), envs.reset_infos


def _on_envs(envs: DummyVecEnv, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [function(env, *args) for env, args in zip(envs.envs, arguments, strict=True)]


def join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)


class ParallelVecEnv(VecEnv):
    """Like `SubprocVecEnv`, with a process per core in place of one per env, and so fewer messages a step.

    Its workers outlast the signals that stop a run, and end with their parent.

    :param env_fns: functions that each make an env
    """

    def __init__(self, env_fns: list[Callable[[], gym.Env]]) -> None:
        per_worker = -(-len(env_fns) // usable_cores())
        self._shares = [slice(*ends) for ends in pairwise([*range(0, len(env_fns), per_worker), len(env_fns)])]
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._pipes: list[Connection] = []
        self._workers = []
        for share in self._shares:
            ours, theirs = context.Pipe()
            self._workers.append(
                context.Process(target=_serve, args=(theirs, ours, CloudpickleWrapper(env_fns[share])))
            )
            self._workers[-1].start()
            self._pipes.append(ours)
            theirs.close()
        # At exit `multiprocessing` waits for its children, so they must be told to end first.
        self._finalize = multiprocessing.util.Finalize(self, self._dismiss, (self._pipes,), exitpriority=0)
        super().__init__(len(env_fns), *self._ask(attrgetter("observation_space", "action_space"))[0])

    @staticmethod
    def _dismiss(pipes: list[Connection]) -> None:
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(None)
            pipe.close()

    def _send(self, function: Callable[..., Any], *per_env: Sequence[Any]) -> None:
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            pipe.send((function, [values[share] for values in per_env]))

    def _receive(self) -> list[Any]:
        answers = [pipe.recv() for pipe in self._pipes]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def _ask(self, function: Callable[..., Any], *per_env: Sequence[Any]) -> list[Any]:
        self._send(function, *per_env)
        return self._receive()

    def map_envs(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return `function(env, *arguments[i])` for each env."""
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            pipe.send((_on_envs, (function, arguments[share])))
        return [value for answer in self._receive() for value in answer]

    def _call(self, indices: VecEnvIndices, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of `DummyVecEnv` that takes `indices`, in the workers that hold those envs."""
        wanted = list(self._get_indices(indices))
        held = [[index for index in wanted if share.start <= index < share.stop] for share in self._shares]
        for pipe, share, own in zip(self._pipes, self._shares, held, strict=True):
            pipe.send((methodcaller(method, *args, indices=[index - share.start for index in own], **kwargs), ()))
        found: dict[int, Any] = {}
        for own, answer in zip(held, self._receive(), strict=True):
            found.update(zip(own, answer or (), strict=False))
        return [found.get(index) for index in wanted]

    def reset(self) -> Any:
        observations, infos = zip(*self._ask(_reset, self._seeds, self._options), strict=True)
        self.reset_infos = [info for part in infos for info in part]
        self._reset_seeds()
        self._reset_options()
        return join(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._send(_step, actions.tolist())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = zip(*self._receive(), strict=True)
        return join(observations), join(rewards), join(dones), [info for part in infos for info in part]

    def close(self) -> None:
        if self._finalize.still_active():
            self._ask(methodcaller("close"))
            self._finalize()
            for worker in self._workers:
                worker.join()

    def get_images(self) -> list[np.ndarray | None]:
        return [image for part in self._ask(methodcaller("get_images")) for image in part]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call(indices, "get_attr", attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._ask(methodcaller("has_attr", attr_name)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(indices, "set_attr", attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._call(indices, "env_method", method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._call(indices, "env_is_wrapped", wrapper_class)


def spreads_emulators(env: VecEnv) -> bool:
    """Return whether this process would wait a good while for each step of the env."""
    elsewhere = isinstance(env.unwrapped, ParallelVecEnv | SubprocVecEnv)
    return elsewhere and env.num_envs >= ENVS_WORTH_SPREADING and env.has_attr("ale")
