"""Plays whole games with a fixed network: side by side, on several cores, and the same for the same seed."""

import copy
import itertools
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization
from stable_baselines3.dqn.policies import QNetwork
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from sb3_nature.dqn import NatureDQN
from sb3_nature.env_access import play_real_games
from sb3_nature.machine import allowed_threads
from sb3_nature.scoring import Game, Scorekeeper
from sb3_nature.updates.eager import torch_threads
from sb3_nature.updates.sparse import make_passes
from sb3_nature.vec_envs import join

#: The paper's limit on an evaluation game: 5 minutes
FRAME_CAP = 18_000
_HEARTBEAT_STEPS = 200
_IMAGE_LANES, _FLAT_LANES = 4, 32
#: The numbers of the games that one env plays in turn, for each env of a group that shares its forward passes
Group = list[list[int]]
Result = tuple[int, Game] | None


class _Lane:
    """One env playing its games in turn, each to its end."""

    def __init__(self, env: VecEnv, games: list[int], seed: list[int]) -> None:
        self.env, self.games = env, list(games)
        self.rng = np.random.default_rng([*seed, games[0]])
        self._keeper = Scorekeeper(env)
        if env.has_attr("was_real_done"):  # or SB3's life-loss wrapper would go on with the old game
            env.env_method("set_wrapper_attr", "was_real_done", True)
        env.seed(int(self.rng.integers(2**31)))
        self.obs = env.reset()

    def step(self, action: np.ndarray) -> list[Result]:
        self.obs, rewards, dones, infos = self.env.step(action)
        return [(self.games.pop(0), game) for game in self._keeper.step(rewards, dones, infos)]


class _Tournament(IterableDataset):
    def __init__(
        self, envs: list[VecEnv], groups: list[Group], network: QNetwork, epsilon: float, seed: list[int]
    ) -> None:
        self.envs, self.groups, self.network, self.epsilon, self.seed = envs, groups, network, epsilon, seed

    def __iter__(self) -> Iterator[Result]:
        worker = get_worker_info()
        for group in self.groups[worker.id :: worker.num_workers] if worker else self.groups:
            yield from self._play(group)

    def _play(self, group: Group) -> Iterator[Result]:
        passes = make_passes(self.network, standing=True)
        lanes = [_Lane(env, games, self.seed) for env, games in zip(self.envs, group, strict=False)]
        for step in itertools.count(1):
            actions = passes.greedy(join([lane.obs for lane in lanes]))[:, None]
            for lane, action in zip(lanes, actions, strict=True):
                if self.epsilon and lane.rng.random() < self.epsilon:
                    action[0] = lane.rng.integers(self.network.action_space.n)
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

    def _groups(self, n_games: int, images: bool) -> list[Group]:
        # With images the emulator is the cost: an even number of groups, each of up to two games per env.
        n_groups = min(2 * -(-n_games // (4 * _IMAGE_LANES)), n_games) if images else 1
        lanes = _IMAGE_LANES if images else _FLAT_LANES
        shares = [list(range(index, n_games, n_groups)) for index in range(n_groups)]
        return [[share[lane::lanes] for lane in range(min(lanes, len(share)))] for share in shares]

    def play(
        self,
        network: QNetwork,
        n_games: int,
        epsilon: float,
        seed: list[int],
        watch: Callable[[int], bool] = lambda finished: True,
        normalized_like: VecEnv | None = None,
    ) -> list[Game] | None:
        """Return the games, played on the CPU in fp32. No global random generator is used.

        :param watch: called often with the number of finished games; False gives up, and None is returned
        :param normalized_like: an env whose `VecNormalize` statistics to use
        """
        images = is_image_space(network.observation_space)
        groups = self._groups(n_games, images)
        while len(self._envs) < len(groups[0]):
            self._envs.append(play_real_games(NatureDQN._wrap_env(self._make_env())))
        for env in self._envs if normalized_like else ():
            sync_envs_normalization(normalized_like, env)  # type: ignore[arg-type]
        results: Any = _Tournament(self._envs, groups, copy.deepcopy(network).cpu().eval(), epsilon, seed)
        workers = min(self._cores, len(groups))
        # Only a fork is worth it: a fresh process would spend longer importing torch than playing.
        if workers > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon:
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
        with torch_threads(1):
            for result in results:
                games.update([result] if result else [])
                if not watch(len(games)):
                    return None
        return [games[number] for number in range(n_games)]

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()
