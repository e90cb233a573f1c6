"""CartPole and MountainCar: our files against the zoo's own settings, on the same seeds, in turn.

python benchmarks/classic.py [--seeds 0 1 2] [--env CartPole-v1]. Both run the plain command and the same final test.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium as gym
from common import environment, header, row, train_command
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

#: What is measured of 100 greedy games, and the least that passes
TESTS = {
    "CartPole-v1": (statistics.fmean, 475),
    "MountainCar-v0": (lambda scores: sum(score > -200 for score in scores), 95),
}


def measure(env_id, seed, stock):
    """Return the seconds that the whole command took, and its saved model's result."""
    with tempfile.TemporaryDirectory() as work:
        started = time.time()
        command = train_command(env_id, work, "--seed", seed, "--device", "cpu")
        subprocess.run(command, env=environment(stock), check=True, capture_output=True)
        seconds = time.time() - started
        model = DQN.load(Path(work, "dqn", f"{env_id}_1", f"{env_id}.zip"), device="cpu")
    env = make_vec_env(lambda: gym.make(env_id), 100, seed=12345)
    return seconds, TESTS[env_id][0](evaluate_policy(model, env, 100, return_episode_rewards=True)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--env", nargs="+", default=list(TESTS))
    args = parser.parse_args()
    for env_id in args.env:
        header(f"{env_id}, seed", "Zoo: seconds", "Result", "Ours: seconds", "Result")
        sides = {True: [], False: []}
        for seed in args.seeds:
            cells = []
            for stock, results in sides.items():
                results.append(measure(env_id, seed, stock))
                cells += [f"{value:.0f}" for value in results[-1]]
            row(seed, *cells)
        cells = []
        for results in sides.values():
            seconds, values = zip(*results, strict=True)
            cells += [
                f"{statistics.fmean(seconds):.0f}",
                f"{sum(v >= TESTS[env_id][1] for v in values)} of {len(values)}",
            ]
        row("Mean; passed", *cells)


if __name__ == "__main__":
    main()
