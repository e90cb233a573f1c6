"""Env workers where there is no fork: what one costs, what more of them gain, and what `evaluate` gains.

python benchmarks/workers.py [cost] [number] [evaluate]
"""

import contextlib
import io
import multiprocessing
import sys
import tempfile
import time
from unittest.mock import patch

import numpy as np
import psutil
from common import header, row, spread
from stable_baselines3.common.callbacks import BaseCallback

import sb3_nature
from sb3_nature.system.machine import torch_threads

GAME, WARM_UP, TIMED = "SeaquestNoFrameskip-v4", 800, 4000
rates = []


class Stopwatch(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 2 * WARM_UP:
            self.start = time.monotonic()
        elif self.num_timesteps == 2 * WARM_UP + TIMED:
            rates.append(TIMED / (time.monotonic() - self.start))
        return True


def cost():
    header("Seconds until a worker has its 4 emulators", "Until its first step is back", "Its memory, MB")
    sb3_nature.make_env(GAME).reset()  # this process has its imports, and the kernels are compiled
    figures = []
    for _ in range(3):
        start = time.monotonic()
        env = sb3_nature.make_env(GAME, n_envs=4)
        ready = time.monotonic() - start
        env.reset()
        env.step(np.zeros(4, int))
        memory = psutil.Process(env.unwrapped._workers[0].process.pid).memory_info().rss
        figures.append((ready, time.monotonic() - start, memory / 1e6))
        env.close()
    row(*map(spread, zip(*figures, strict=True), (1, 1, 0), strict=True))


def number():
    header("Workers for the 8 envs of `fast`", "Steps/s")
    counts = (1, 2, 4, 8)
    settings = {"learning_starts": WARM_UP, "exploration_steps": 1, "n_timesteps": 2 * WARM_UP + TIMED}
    for count in counts * 3:
        with (
            patch("sb3_nature.zoo.manager.EMULATORS_PER_WORKER", 8 // count),
            patch("sb3_nature.vec_envs.parallel.usable_cores", return_value=count),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            sb3_nature.train(GAME, "fast", seed=0, callback=Stopwatch, eval_freq=-1, **settings)
    for index, count in enumerate(counts):
        row(count, spread(rates[index :: len(counts)]))


def evaluate():
    header("`evaluate Breakout`, 30 games", "Seconds")
    for name, threads in (("One core", 1), ("With a helper process", 2)):
        with torch_threads(threads), contextlib.redirect_stdout(io.StringIO()):
            run, start = sb3_nature.Run("Breakout"), time.monotonic()
            run.evaluate()
        row(name, f"{time.monotonic() - start:.1f}")


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        for name in sys.argv[1:] or ("cost", "number", "evaluate"):
            {"cost": cost, "number": number, "evaluate": evaluate}[name]()
