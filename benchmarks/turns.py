"""Small differences in speed between two runs of ours. They take short turns, so a busy machine slows both alike.

python benchmarks/turns.py ideas                       the examples of docs/extending.md, against the built-in update
python benchmarks/turns.py built-in --against FOLDER   this code, against another checkout of the package

It needs Linux.
"""

import argparse
import math
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from common import HERE, environment, header, row, spread, train_command
from stable_baselines3.common.callbacks import BaseCallback

WARM_UP, CORES = 3000, sorted(os.sched_getaffinity(0))
LATE = {"learning_starts": WARM_UP, "exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}


class Case(NamedTuple):
    params: dict
    words: tuple = ()
    env: str = "SeaquestNoFrameskip-v4"
    turn: int = 200  # steps
    callbacks: tuple = ()


BUILT_IN = {
    "default": Case({}),
    "callbacks": Case({}, callbacks=("users_callbacks.Usual",)),
    "one-thread": Case({}, ("--num-threads", 1)),
    "paper": Case({}, ("-conf", "paper")),
    "fast": Case({}, ("-conf", "fast"), "PongNoFrameskip-v4", turn=640),
    "cartpole": Case({"target_score": None}, env="CartPole-v1", turn=1600),
}
IDEAS = {
    "munchausen": Case({"loss": "ideas.Munchausen"}),
    "noisy": Case({"policy": "ideas.NoisyPolicy"}),
    "quantiles": Case({"quantiles": 32}),
}
GROUPS = {"built-in": BUILT_IN, "ideas": IDEAS}


class GiveWay(BaseCallback):
    """Stops its process after each turn."""

    def __init__(self, turn):
        super().__init__()
        self.turn = turn

    def _on_step(self):
        if self.num_timesteps == WARM_UP:  # plots follow the clock, which also runs during the other's turns
            vars(self.model.named_callbacks()["RollingStatsCallback.0"]).update(_next_plot=math.inf)
        if self.num_timesteps > WARM_UP + self.turn and self.num_timesteps % self.turn == 0:
            os.killpg(0, signal.SIGSTOP)
        return True


def start(case, work, checkout=None):
    params = LATE | case.params | {"callback": [{"turns.GiveWay": {"turn": case.turn}}, *case.callbacks]}
    words = [*case.words, "-n", 10**7, "--seed", 0, "--eval-freq", -1, "--device", "cpu"]
    variables = environment(stock=False)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [checkout, variables["PYTHONPATH"]]))
    command = train_command(case.env, work, *words, "-params", *(f"{key}:{value!r}" for key, value in params.items()))
    return subprocess.Popen(command, env=variables, cwd=work, stdout=subprocess.DEVNULL, process_group=0)


def wait_for_turn(process):
    if not os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]):
        raise SystemExit("A run has failed.")


def take_turn(process, number):
    """Each turn starts on another core, since a virtual machine's cores are not equally quick."""
    os.sched_setaffinity(process.pid, [CORES[number % len(CORES)]])
    started = time.perf_counter()
    os.killpg(process.pid, signal.SIGCONT)
    os.sched_setaffinity(process.pid, CORES)
    wait_for_turn(process)
    return time.perf_counter() - started


def compare(case, turns, against):
    """Return the steps per second of the peer and of the case."""
    with tempfile.TemporaryDirectory() as work:
        examples = re.findall(r"```python\n(.*?)```", (HERE.parent / "docs/extending.md").read_text(), re.DOTALL)
        Path(work, "ideas.py").write_text("\n\n".join(examples))
        processes = [start(case if against else BUILT_IN["default"], work, against), start(case, work)]
        try:
            for process in processes:
                wait_for_turn(process)
            seconds = [[take_turn(process, number) for process in processes] for number in range(turns)]
        finally:
            for process in processes:
                os.killpg(process.pid, signal.SIGKILL)
    return [turns * case.turn / sum(side) for side in zip(*seconds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*GROUPS, *BUILT_IN, *IDEAS])
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=os.path.abspath)
    args = parser.parse_args()
    header("Case", "Peer's steps/s", "Ours", "Ratio")
    for name in [each for word in args.cases for each in GROUPS.get(word, [word])]:
        pairs = [compare((BUILT_IN | IDEAS)[name], args.turns, args.against) for _ in range(args.repeats)]
        row(name, *map(spread, zip(*pairs, strict=True)), spread([ours / peer for peer, ours in pairs], 3))


if __name__ == "__main__":
    main()
