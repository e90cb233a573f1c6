"""What a step costs beside its emulator: python benchmarks/env_side.py [--games Seaquest] [--envs 64]

Ours is the zoo's command in its warm-up, so nothing learns: the vector env, the image, the frame stack, the replay
and the callbacks. Figures are processor time, summed over its processes. The bare loops play as many envs in turn.
"""

import argparse
import subprocess
import tempfile
import time

import ale_py
import gymnasium as gym
import numpy as np
import psutil
from common import environment, header, row, spread, train_command
from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature.wrappers import NatureAtari

SETTLING, STEPS = 3200, 19_200


def make_envs(game, n_envs):
    gym.register_envs(ale_py)
    envs = [NatureAtari(gym.make(f"{game}NoFrameskip-v4").unwrapped) for _ in range(n_envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    return envs


def bare(envs, image):
    """Return the seconds of a step of random play: four frames, and if asked their grey image."""
    actions = np.random.default_rng(0).choice(envs[0].unwrapped.ale.getMinimalActionSet(), STEPS)
    started = time.process_time()
    for step, action in enumerate(actions.tolist()):
        env = envs[step % len(envs)]
        ale, screen = env.unwrapped.ale, env._screen
        for _ in range(3):
            ale.act(action)
        before = image and screen.grab(None)
        ale.act(action)
        if image:
            env._show(None, before)
        if ale.game_over():
            ale.reset_game()
    return (time.process_time() - started) / STEPS


class Meter(BaseCallback):
    def _on_step(self):
        if self.num_timesteps in (SETTLING, SETTLING + STEPS):
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            print("Used", *(sum(each.cpu_times()[:2]) for each in family))
        return True


def ours(game, n_envs):
    """Return the seconds of a step in all processes, and in the main one."""
    with tempfile.TemporaryDirectory() as work:
        words = ["-n", SETTLING + STEPS, "--eval-freq", -1, "--device", "cpu", "--seed", 0]
        words += ["-params", f"n_envs:{n_envs}", "callback:'env_side.Meter'"]
        output = subprocess.check_output(train_command(f"{game}NoFrameskip-v4", work, *words), env=environment(False))
    first, last = (np.array(line.split()[1:], float) for line in output.splitlines() if line.startswith(b"Used"))
    return (last - first).sum() / STEPS, (last - first)[0] / STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["Seaquest", "Breakout", "Enduro"])
    parser.add_argument("--envs", type=int, default=64, choices=[1, 8, 16, 32, 64, 128])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    header("Game", "Emulator, us", "With the image", "Ours", "Of that, the main process", "Ratio to each")
    for game in args.games:
        envs = make_envs(game, args.envs)
        found = [(bare(envs, False), bare(envs, True), *ours(game, args.envs)) for _ in range(args.repeats)]
        ratios = [spread([each[2] / each[bare_side] for each in found], 2) for bare_side in (0, 1)]
        row(game, *map(spread, 1e6 * np.array(found).T), "; ".join(ratios))


if __name__ == "__main__":
    main()
