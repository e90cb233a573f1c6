"""Plays whole games with a fixed agent: side by side, on several cores, and the same for the same seed."""

import copy
import itertools
import multiprocessing
import random
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.dqn.policies import QNetwork
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from sb3_nature.inspection import own_method
from sb3_nature.learning.passes import make_passes
from sb3_nature.learning.plan import own_play
from sb3_nature.protocol import FRAME_CAP, STEP_CAP, epsilon_greedy
from sb3_nature.system.machine import allowed_threads, can_fork, torch_threads
from sb3_nature.vec_envs.access import as_agent_sees, copy_normalization, has_time_limit, play_real_games
from sb3_nature.vec_envs.parallel import join
from sb3_nature.vec_envs.scoring import Game, Scorekeeper

__all__ = ["FRAME_CAP", "Arena", "Lane", "Player"]

_HEARTBEAT_STEPS = 200
_IMAGE_LANES, _FLAT_LANES = 4, 32
#: The numbers of the games that one env plays in turn, for each env of a group that shares its forward passes
Group = list[list[int]]
Result = tuple[int, Game] | None


class Lane:
    """One env playing its games in turn, each to its end, or for `STEP_CAP` steps if the env has no time limit."""

    def __init__(self, env: VecEnv, games: list[int], seed: list[int]) -> None:
        self.env, self.games, self.reward = env, list(games), 0.0
        self.rng = np.random.default_rng([*seed, games[0]])
        self._keeper, self._cap = Scorekeeper(env), None if has_time_limit(env) else STEP_CAP
        env.seed(int(self.rng.integers(2**31)))
        self._start_game()

    def _start_game(self) -> None:
        if self.env.has_attr("was_real_done"):  # or SB3's life-loss wrapper would go on with the old game
            self.env.env_method("set_wrapper_attr", "was_real_done", True)
        self.obs: Any = self.env.reset()

    def step(self, action: int) -> list[tuple[int, Game]]:
        """Return the game that this step has ended, with its number, if it has ended one."""
        self.obs, rewards, dones, infos = self.env.step(np.array([action]))
        self.reward = float(rewards[0])
        ended = self._keeper.step(rewards, dones, infos)
        if self._keeper.steps[0] == self._cap:
            ended = [self._keeper.cut_short(0)]
            self._start_game()
        return [(self.games.pop(0), game) for game in ended]


class Player:
    """Chooses actions for lanes, on the CPU in fp32, or through `predict` where the user has code on that way.

    :param agent: a model, or only its Q-network
    """

    def __init__(self, agent: DQN | QNetwork, epsilon: float) -> None:
        self.epsilon = epsilon
        self._model = agent if isinstance(agent, DQN) and own_play(agent) else None
        network = agent.q_net if isinstance(agent, DQN) else agent
        self.network = network if self._model or network.device.type == "cpu" else copy.deepcopy(network).cpu()
        self._passes = make_passes(self.network)

    @contextmanager
    def playing(self, seed: list[int]) -> Iterator[None]:
        """Seed the global generators, which a user's code may draw from, and leave everything as it was afterwards."""
        with ExitStack() as stack:
            stack.enter_context(th.random.fork_rng(devices=[]))
            stack.callback(np.random.set_state, np.random.get_state())
            stack.callback(random.setstate, random.getstate())
            stack.callback(self.network.train, self.network.training)
            number = int(np.random.default_rng(seed).integers(2**31))
            for set_seed in (th.default_generator.manual_seed, np.random.seed, random.seed):
                set_seed(number)
            self.network.eval()
            for holder, name, value in (
                (self._model, "exploration_rate", self.epsilon),
                (self._model, "_evaluation_rng", np.random.default_rng(number)),
                (self.network.action_space, "_np_random", np.random.default_rng(number + 1)),
            ):
                if hasattr(holder, name):
                    stack.callback(setattr, holder, name, getattr(holder, name))
                    setattr(holder, name, value)
            yield

    def q_values(self, obs: Any) -> np.ndarray:
        return self._passes.q_values(obs).cpu().numpy()

    def _best(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        if own_method(self.network, "_predict"):
            return self.network.predict(obs, deterministic=True)[0][wanted]
        return self._passes.greedy(obs, wanted)

    def actions(self, lanes: Sequence[Lane]) -> np.ndarray:
        if self._model:  # one env at a time, since SB3's own `predict` has one coin for all
            return np.concatenate([self._model.predict(lane.obs, deterministic=not self.epsilon)[0] for lane in lanes])
        draws = np.array([lane.rng.random(2) for lane in lanes]) if self.epsilon else np.zeros((len(lanes), 2))
        actions = (draws[:, 0] * self.network.action_space.n).astype(np.int64)
        return epsilon_greedy(
            actions, draws[:, 1], self.epsilon, partial(self._best, join([each.obs for each in lanes]))
        )


class _Tournament(IterableDataset):
    def __init__(self, envs: list[VecEnv], groups: list[Group], player: Player, seed: list[int]) -> None:
        self.envs, self.groups, self.player, self.seed = envs, groups, player, seed

    def __iter__(self) -> Iterator[Result]:
        worker = get_worker_info()
        return self.play(itertools.count(worker.id, worker.num_workers) if worker else itertools.count())

    def play(self, numbers: Iterator[int]) -> Iterator[Result]:
        for group in (self.groups[number] for number in itertools.takewhile(len(self.groups).__gt__, numbers)):
            with self.player.playing([*self.seed, group[0][0], 1]):
                yield from self._play(group)

    def _play(self, group: Group) -> Iterator[Result]:
        lanes = [Lane(env, games, self.seed) for env, games in zip(self.envs, group, strict=False)]
        for step in itertools.count(1):
            for lane, action in zip(lanes, self.player.actions(lanes), strict=True):
                yield from lane.step(action)
            if not (lanes := [lane for lane in lanes if lane.games]):
                return
            if step % _HEARTBEAT_STEPS == 0:
                yield None


def _ignore_sigterm(worker: int) -> None:
    """A batch scheduler signals every process. A dead worker would fail the parent before its checkpoint."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


class Arena:
    """Each env plays a set number of games to their ends, so short games are not favoured. Which games share a
    forward pass depends only on their number, so the scores do not depend on the machine's cores.

    :param make_env: makes one env as the agent saw it in training, with its frame stack and frame cap
    """

    def __init__(self, make_env: Callable[[], GymEnv]) -> None:
        self._make_env = make_env
        self._envs: list[VecEnv] = []
        self._cores = allowed_threads()

    @staticmethod
    def groups(n_games: int, images: bool) -> list[Group]:
        # With images the emulator is the cost: an even number of groups, each of up to two games per env.
        n_groups = min(2 * -(-n_games // (4 * _IMAGE_LANES)), n_games) if images else 1
        lanes = _IMAGE_LANES if images else _FLAT_LANES
        shares = [list(range(index, n_games, n_groups)) for index in range(n_groups)]
        return [[share[lane::lanes] for lane in range(min(lanes, len(share)))] for share in shares]

    def _tournament(self, network: DQN | QNetwork, n_games: int, epsilon: float, seed: list[int]) -> _Tournament:
        groups = self.groups(n_games, is_image_space(network.observation_space))
        while len(self._envs) < len(groups[0]):
            self._envs.append(play_real_games(as_agent_sees(self._make_env())))
        return _Tournament(self._envs, groups, Player(network, epsilon), seed)

    def play_groups(
        self, network: DQN | QNetwork, n_games: int, epsilon: float, seed: list[int], numbers: Iterator[int]
    ) -> Iterator[Result]:
        """Yield each game with its number, and now and then None, for some of the groups that `play` would play."""
        with torch_threads(1):
            yield from self._tournament(network, n_games, epsilon, seed).play(numbers)

    def play(
        self,
        network: DQN | QNetwork,
        n_games: int,
        epsilon: float,
        seed: list[int],
        watch: Callable[[int], bool] = lambda finished: True,
        normalized_like: VecEnv | None = None,
    ) -> list[Game] | None:
        """Return the games, played on the CPU in fp32. The global random generators are left as they were.

        :param network: a Q-network, or a whole model, whose own `predict` then counts too
        :param watch: called often with the number of finished games; False gives up, and None is returned
        :param normalized_like: an env whose statistics to scale observations by
        """
        results: Any = self._tournament(network, n_games, epsilon, seed)
        for env in self._envs if normalized_like else ():
            copy_normalization(normalized_like, env)  # type: ignore[arg-type]
        workers = min(self._cores, len(results.groups)) if results.player.network.device.type == "cpu" else 1
        # Only a fork is worth it for a few games: a fresh process would spend longer importing torch than playing.
        here = all(isinstance(env.unwrapped, DummyVecEnv) for env in self._envs)  # a copy cannot share their pipes
        if workers > 1 and here and can_fork() and not multiprocessing.current_process().daemon:
            results = DataLoader(
                results,
                batch_size=None,
                num_workers=workers,
                collate_fn=lambda result: result,
                worker_init_fn=_ignore_sigterm,
                multiprocessing_context="fork",
                generator=th.Generator(),
                in_order=False,
            )
        games: dict[int, Game] = {}
        with torch_threads(1), closing(result for result in results) as coming:
            for result in coming:
                games.update([result] if result else [])
                if not watch(len(games)):
                    return None
        return [games[number] for number in range(n_games)]

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()
