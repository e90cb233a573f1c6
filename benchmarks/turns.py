"""Small differences in speed between two runs of ours. They take short turns, so a busy machine slows both alike.

python benchmarks/turns.py ideas                       the examples of docs/extending.md, against the built-in update
python benchmarks/turns.py built-in --against FOLDER   this code, against another checkout of the package
python benchmarks/turns.py routes --game Enduro        torch's ways to compute the network, against the kernels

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
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from common import HERE, environment, header, row, spread, train_command
from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature import inspection
from sb3_nature.networks import ConvExtractor

WARM_UP, CORES = 3000, sorted(os.sched_getaffinity(0))
LATE = {"learning_starts": WARM_UP, "exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}


class Case(NamedTuple):
    params: dict
    words: tuple = ()
    env: str | None = None  # the game's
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
ROUTES = {
    f"{route}-{precision}": Case({"precision": precision}, callbacks=({"turns.Route": {"route": route}},))
    for route in ("written-out", "autograd")
    for precision in ("fp32", "bf16")
}
CASES, GROUPS = BUILT_IN | IDEAS | ROUTES, {"built-in": BUILT_IN, "ideas": IDEAS, "routes": ROUTES}


class Route(BaseCallback):
    """Keeps its run off the kernels."""

    def __init__(self, route):
        super().__init__()
        ConvExtractor.use_kernels = False
        setattr(inspection, "no_conv_stack" if route == "autograd" else "unfit_for_kernels", lambda *_: "a benchmark")

    def _on_step(self):
        return True


class GiveWay(BaseCallback):
    """Stops its process after each turn."""

    def __init__(self, turn, plots=False):
        super().__init__()
        self.turn, self.plots = turn, plots

    def _on_step(self):
        if self.num_timesteps == WARM_UP and not self.plots:  # they follow the clock, also during the other's turns
            vars(self.model.named_callbacks()["RollingStatsCallback.0"]).update(_next_plot=math.inf)
        if self.num_timesteps > WARM_UP + self.turn and self.num_timesteps % self.turn == 0:
            os.killpg(0, signal.SIGSTOP)
        return True


def start(case, game, work, checkout):
    params = LATE | case.params | {"callback": [{"turns.GiveWay": {"turn": case.turn}}, *case.callbacks]}
    words = [*case.words, "-n", 10**7, "--seed", 0, "--eval-freq", -1, "--device", "cpu"]
    variables = environment(stock=False)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [checkout, variables["PYTHONPATH"]]))
    words += ["-params", *(f"{key}:{value!r}" for key, value in params.items())]
    command = train_command(case.env or f"{game}NoFrameskip-v4", work, *words)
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


def seconds_in_turns(starting, turns):
    """Return the time that each of some processes takes for that many turns. Each has its warm-up by itself."""
    processes = []
    try:
        for process in starting:
            processes.append(process)
            wait_for_turn(process)
        seconds = [[take_turn(process, number) for process in processes] for number in range(turns)]
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return [*map(sum, zip(*seconds, strict=True))]


def compare(cases, args):
    """Return the steps per second of the peer, and then of each case."""
    cases = [cases[0] if args.against else BUILT_IN["default"], *cases]
    with tempfile.TemporaryDirectory() as work:
        examples = re.findall(r"```python\n(.*?)```", (HERE.parent / "docs/extending.md").read_text(), re.DOTALL)
        Path(work, "ideas.py").write_text("\n\n".join(examples))
        starting = (start(case, args.game, work, None if i else args.against) for i, case in enumerate(cases))
        seconds = seconds_in_turns(starting, args.turns)
    return [args.turns * case.turn / each for case, each in zip(cases, seconds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=[*GROUPS, *CASES])
    parser.add_argument("--game", default="Seaquest")
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=os.path.abspath)
    args = parser.parse_args()
    header("Case", "Peer's steps/s", "Ours", "Ratio")
    names = [each for word in args.cases for each in GROUPS.get(word, [word])]
    for together in [[name] for name in names] if args.against else [names]:
        repeats = [compare([CASES[name] for name in together], args) for _ in range(args.repeats)]
        for index, name in enumerate(together, 1):
            pairs = [(rates[0], rates[index]) for rates in repeats]
            row(name, *map(spread, zip(*pairs, strict=True)), spread([ours / peer for peer, ours in pairs], 3))


if __name__ == "__main__":
    main()
