"""Stock algorithms that only name our extractor: python benchmarks/extractor.py [DQN QRDQN PPO own-train]

Both sides have the zoo's Atari settings, SB3's wrappers and epsilon 0.1. They learn in short turns in one process.
`own-train` is `NatureDQN` with SB3's `train`, as a subclass that writes its own would have, on our env.
"""

import argparse
import time

import ale_py  # noqa: F401
from common import header, row, spread
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature import NatureDQN, make_env
from sb3_nature.networks import NatureExtractor

REPLAY = {"buffer_size": 10_000, "learning_starts": 2000, "exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
#: The algorithm, its envs, the steps of a turn, and its settings
CASES = {
    "DQN": (DQN, 1, 200, REPLAY),
    "QRDQN": (QRDQN, 1, 200, REPLAY),
    "PPO": (PPO, 8, 1024, {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "learning_rate": 2.5e-4}),
    "own-train": (DQN, 1, 200, REPLAY),
}


class OwnTrain(NatureDQN):
    def train(self, gradient_steps, batch_size=100):
        DQN.train(self, gradient_steps, batch_size)


def make(name, env_id, ours):
    kind, n_envs, _, settings = CASES[name]
    if ours and name == "own-train":
        return OwnTrain("CnnPolicy", make_env(env_id), seed=0, device="cpu", **settings)
    extractor = {"features_extractor_class": NatureExtractor, "net_arch": []} if ours else None
    env = VecFrameStack(make_atari_env(env_id, n_envs, 0), 4)
    return kind("CnnPolicy", env, policy_kwargs=extractor, seed=0, device="cpu", **settings)


def rate(model, steps):
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--games", nargs="+", default=["Seaquest"])
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    header("Algorithm", "Game", "Stock steps/s", "With our extractor", "Ratio")
    for name in args.cases:
        for game in args.games:
            models = [make(name, f"{game}NoFrameskip-v4", ours) for ours in (False, True)]
            for model in models:
                model.learn(getattr(model, "learning_starts", 0) + 100)
            rates = [[rate(model, CASES[name][2]) for model in models] for _ in range(args.turns)]
            row(name, game, *map(spread, zip(*rates, strict=True)), spread([ours / stock for stock, ours in rates], 2))
