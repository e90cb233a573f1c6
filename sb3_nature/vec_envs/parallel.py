"""A vector env that is spread over the machine's cores."""

import multiprocessing.util
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing.connection import Connection
from operator import attrgetter, methodcaller
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_nature.errors import UserError
from sb3_nature.system.light_start import MainProgram, start_lightly
from sb3_nature.system.machine import can_fork, usable_cores
from sb3_nature.system.signals import noting_signals
from sb3_nature.vec_envs.worker import pack, serve_forked, serve_spawned

#: From this many emulators on, other processes repay the messages to them
ENVS_WORTH_SPREADING = 4
#: One more process for fewer emulators than this gains nothing: see `docs/platforms.md`
EMULATORS_PER_WORKER = 4
_CLOSING_SECONDS, _HUNG_SECONDS = 10, 0.5  # for a worker to close its envs, and to answer a request that was given up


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


@dataclass
class _Worker:
    process: Any
    pipe: Connection
    share: slice  #: of the envs
    owes_answer: bool = False

    def __str__(self) -> str:
        return f"The env worker with process id {self.process.pid} (envs {self.share.start} to {self.share.stop - 1})"

    def _death(self) -> UserError:
        self.process.join(_HUNG_SECONDS)
        code = self.process.exitcode or 0
        cause = f"signal {-code}" if code < 0 else f"exit code {code}"
        return UserError(f"{self} has died ({cause}). Likely causes: too little memory, or a crash in the env.")

    def send(self, request: Any) -> None:
        if self.owes_answer:  # to a request that an exception cut short. It must not pass for the next one's.
            self.receive()
        try:
            self.pipe.send(request)
        except ConnectionError as error:
            raise self._death() from error
        self.owes_answer = True

    def receive(self) -> Any:
        while True:
            try:
                answer = self.pipe.recv()
            except InterruptedError:  # on Windows Ctrl-C ends the wait, even if its handler only takes note
                continue
            except (EOFError, ConnectionError) as error:
                raise self._death() from error
            self.owes_answer = False
            return answer


def _dismiss(workers: list[_Worker]) -> None:
    """Ask the workers to end, and kill those that hang."""
    with noting_signals(lambda _: None):  # one more Ctrl-C would leave a worker that Python waits for as it exits
        for worker in workers:
            with suppress(OSError):
                worker.pipe.send_bytes(b"")
        started = time.monotonic()
        for worker in workers:
            hung = worker.owes_answer and not worker.pipe.poll(max(started + _HUNG_SECONDS - time.monotonic(), 0))
            worker.pipe.close()
            worker.process.join(0 if hung else max(started + _CLOSING_SECONDS - time.monotonic(), 0))
            if worker.process.is_alive():
                print(f"{worker} does not answer, and is killed.", file=sys.stderr)
                worker.process.kill()
                worker.process.join()


class ParallelVecEnv(VecEnv):
    """Like `SubprocVecEnv`, with a process per core in place of one per env, and so fewer messages a step.

    Its workers outlast the signals that stop a run, and end with their parent.

    :param env_fns: functions that each make an env
    :param n_workers: the most processes; by default one per core
    """

    def __init__(self, env_fns: list[Callable[[], gym.Env]], n_workers: int | None = None) -> None:
        per_worker = -(-len(env_fns) // min(n_workers or len(env_fns), usable_cores()))
        self._shares = [slice(*ends) for ends in pairwise([*range(0, len(env_fns), per_worker), len(env_fns)])]
        self._workers: list[_Worker] = []
        for share in self._shares:
            ours, theirs = multiprocessing.Pipe()
            if can_fork():
                inherited = [ours, *(each.pipe for each in self._workers)]
                process = multiprocessing.get_context("fork").Process(
                    target=serve_forked, args=(theirs, inherited, env_fns[share])
                )
                process.start()
            else:
                process = start_lightly(serve_spawned, theirs, pack(env_fns[share]), MainProgram())
            self._workers.append(_Worker(process, ours, share))
            theirs.close()
        # At exit `multiprocessing` waits for its children, so they must be told to end first.
        self._finalize = multiprocessing.util.Finalize(self, _dismiss, (self._workers,), exitpriority=0)
        super().__init__(len(env_fns), *self._ask(attrgetter("observation_space", "action_space"))[0])

    def _send(self, function: Callable[..., Any], *per_env: Sequence[Any]) -> None:
        for worker in self._workers:
            worker.send((function, [values[worker.share] for values in per_env]))

    def _receive(self) -> list[Any]:
        answers = [worker.receive() for worker in self._workers]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def _ask(self, function: Callable[..., Any], *per_env: Sequence[Any]) -> list[Any]:
        self._send(function, *per_env)
        return self._receive()

    def map_envs(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return `function(env, *arguments[i])` for each env."""
        for worker in self._workers:
            worker.send((_on_envs, (function, arguments[worker.share])))
        return [value for answer in self._receive() for value in answer]

    def _call(self, indices: VecEnvIndices, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of `DummyVecEnv` that takes `indices`, in the workers that hold those envs."""
        wanted = list(self._get_indices(indices))
        held = [[index for index in wanted if share.start <= index < share.stop] for share in self._shares]
        for worker, own in zip(self._workers, held, strict=True):
            worker.send(
                (methodcaller(method, *args, indices=[index - worker.share.start for index in own], **kwargs), ())
            )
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
        self._finalize()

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
