"""Each part and command beside its stock counterpart, in interleaved repeats.

python benchmarks/parts.py [NAME ...] [--game Alien] [--repeats 3]
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import yaml
from common import environment, header, row, spread, train_command
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper, WarpFrame
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature import NatureDQN
from sb3_nature.buffers import FrameReplayBuffer
from sb3_nature.callbacks.rolling import COLUMNS
from sb3_nature.commands import evaluate, video
from sb3_nature.commands.sweep.plan import make_plan
from sb3_nature.runs.folder import Run
from sb3_nature.runs.study import add_cells
from sb3_nature.wrappers import GrayResizeCrop, NatureAtari
from sb3_nature.zoo.agents import load_agent


def seconds(function, *args, **kwargs):
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        function(*args, **kwargs)
    return time.perf_counter() - started


def command(*words, pin=()):
    words = [*pin, sys.executable, "-m", "sb3_nature", *map(str, words)]
    return seconds(subprocess.run, words, check=True, capture_output=True)


class Parts:
    """Each public method returns (unit, stock's cost or None, ours)."""

    def __init__(self, game, work):
        self.env_id, self.work, self._made = f"{game}NoFrameskip-v4", work, None

    def _stacked(self, wrapper):
        return VecFrameStack(make_vec_env(self.env_id, seed=0, wrapper_class=wrapper), 4)

    def _run(self):
        if self._made is None:
            words = train_command(self.env_id, self.work, "-n", 1500, "--seed", 0, "--device", "cpu")
            subprocess.run(words, env=environment(stock=False), check=True, capture_output=True)
            self._made = Run(self.work / "dqn" / f"{self.env_id}_1")
        return self._made

    def _learning(self, kind, wrapper, steps=400, **options):
        model = kind(
            "CnnPolicy", self._stacked(wrapper), buffer_size=5000, learning_starts=200, device="cpu", **options
        )
        return seconds(model.learn(240).learn, steps, reset_num_timesteps=False) / steps * 1e3

    def image(self):
        frame = gym.make(self.env_id).reset(seed=0)[0]
        wrappers = [kind(gym.make(self.env_id)) for kind in (WarpFrame, GrayResizeCrop)]
        for each in wrappers:
            each.observation(frame)  # ours loads its machine code
        return "us a frame", *(seconds(list, map(each.observation, [frame] * 1000)) * 1e3 for each in wrappers)

    def wrapper(self):
        envs = [make_vec_env(self.env_id, seed=0, wrapper_class=kind) for kind in (AtariWrapper, NatureAtari)]
        actions = np.random.default_rng(0).integers(envs[0].action_space.n, size=(1000, 1))
        for env in envs:
            env.reset()
        return "us a step", *(seconds(list, map(env.step, actions)) * 1e3 for env in envs)

    def _buffers(self):
        model = NatureDQN("CnnPolicy", self._stacked(NatureAtari), learning_starts=9999, device="cpu")
        steps, model.replay_buffer.add = [], lambda *step: steps.append(step)
        model.learn(1000)
        buffers = [
            kind(5000, model.observation_space, model.action_space, "cpu") for kind in (ReplayBuffer, FrameReplayBuffer)
        ]
        return buffers, [seconds(lambda each=each: [each.add(*step) for step in steps]) * 1e3 for each in buffers]

    def add(self):
        return "us a step", *self._buffers()[1]

    def sample(self):
        return "us a batch", *(seconds(all, map(each.sample, [32] * 500)) * 2e3 for each in self._buffers()[0])

    def parts_in_dqn(self, kind=DQN):
        return (
            "ms a step",
            self._learning(kind, AtariWrapper),
            self._learning(kind, NatureAtari, replay_buffer_class=FrameReplayBuffer),
        )

    def parts_in_qrdqn(self):
        return self.parts_in_dqn(QRDQN)

    def python_api(self):
        return "ms a step", self._learning(DQN, AtariWrapper), self._learning(NatureDQN, NatureAtari)

    def evaluate(self, games=30):
        """Games of one model at epsilon 0.05. `evaluate_policy` gets our wrapper too, so the games are alike."""
        agent = load_agent(self._run())
        model, played = DQN.load(self._run().model(), device="cpu", exploration_rate=0.05), {}
        stock = seconds(
            lambda: played.update(
                stock=evaluate_policy(model, agent.make_env(), games, False, return_episode_rewards=True)
            )
        )
        ours = seconds(lambda: played.update(ours=evaluate.evaluate(self._run(), games)))
        return "us a step", stock / sum(played["stock"][1]) * 4e6, ours / sum(played["ours"]["frames"]) * 4e6

    def periodic_evaluation(self):
        """The zoo's default, 5 games each 25,000 steps, if a game lasts 2,000 steps."""
        playing, learning = self.evaluate(5)[1:], self.python_api()[1:]
        costs = [(us * 5 * 2000, ms * 1e3 * 25_000) for us, ms in zip(playing, learning, strict=True)]
        return "% of a run", *(100 * games / (games + steps) for games, steps in costs)

    def video(self):
        agent, games = load_agent(self._run()), []
        return (
            "ms a frame",
            None,
            seconds(lambda: games.append(video.record(agent, self.work / "v.mp4", panel=True))) / games[0].steps * 1e3,
        )

    def plot(self):
        scores = np.random.default_rng(0).integers(900, size=300_000)
        rows = "".join(f"{n},{n * 160},1,{score},160,{n / 600},0.01,0.01,0.1,1\n" for n, score in enumerate(scores))
        (self._run().folder / "rolling.csv").write_text(f"{COLUMNS}\n{rows}")
        return "s, 300,000 games", None, command("plot", self._run().folder)

    def plan(self):
        grid = ["--env", "nature", "--conf", "default", "paper", "fast", "--seeds", *range(5)]
        return "s, 49 x 3 x 5", None, command("sweep", *grid, "-f", self.work / "none", "--dry-run")

    def report(self):
        study, rng = self.work / "grid", np.random.default_rng(0)
        if not study.exists():
            add_cells(study, cells := make_plan(["nature"], ["default", "paper", "fast"], [], range(5), 10**6).cells)
            rows = "".join(f"{n},{n * 500},1,{n},500,{n},0.01,0.01,0.1,1\n" for n in range(2000))
            for cell in cells:
                (run := cell.run(study)).set_status(state="finished")
                run.params_folder.mkdir()
                (run.params_folder / "args.yml").write_text(yaml.dump({"algo": "dqn", "env": cell.env}))
                (run.folder / "rolling.csv").write_text(f"{COLUMNS}\n{rows}")
                (run.folder / "evaluation.json").write_text(json.dumps({"mean": rng.uniform(0, 3000)}))
        return "s, 49 x 3 x 5", None, command("report", study)

    def sweep(self):
        """The first column is one cell alone on one core, and ours is two cells on two."""
        words = ["sweep", "--env", self.env_id, "--conf", "fast", "-n", 20_000, "--episodes", 4, "--device", "cpu"]
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
            alone = command(*words, "-f", one, "--seeds", 0, pin=["taskset", "-c", "0"])
            return (
                "s, one cell and two",
                alone,
                command(*words, "-f", two, "--seeds", 0, 1, pin=["taskset", "-c", "0,1"]),
            )


def main():
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--game", default="Alien")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    header("What", "Unit", "Stock", "Ours", "Stock / ours")
    with tempfile.TemporaryDirectory() as work:
        parts = Parts(args.game, Path(work))
        for name in args.names:
            (unit, *_), stock, ours = zip(*(getattr(parts, name)() for _ in range(args.repeats)), strict=True)
            ratios = [a / b for a, b in zip(stock, ours, strict=True) if a]
            row(name, unit, spread(stock, 1) if ratios else "", spread(ours, 1), spread(ratios, 2) if ratios else "")


if __name__ == "__main__":
    main()
