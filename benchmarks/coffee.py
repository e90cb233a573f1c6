"""Minutes to a score with `-conf fast`, against a budget in stock zoo DQN's learning steps measured beside it.

python benchmarks/coffee.py FOLDER [--games Pong] [--seeds 0 1 2] [--device cpu]. Each run has `--overtime` times its
budget to reach its target. It trains `--until` its target, the end of that time, or its own end, and is then evaluated.
The runs stay in FOLDER. The zoo's own DQN then trains for as long as the median run took to its target.

With `--precision bf16` the steps are what to compare: a processor without bf16 emulates it, slowly.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import speed
from common import environment, header, row, train_command

from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games, read_log
from sb3_nature.system.machine import has_native_bf16

#: The mean of the last 20 games to reach, and the budget in stock steps
TARGETS = {"Pong": (18, 35_000), "Seaquest": (590, 87_000), "Breakout": (32, 44_000)}


def last_20(run):
    path = run.folder / names.ROLLING
    return read_log(path, ["reward"]).reward.rolling(20).mean().max() if path.exists() else float("nan")


def race(game, seed, folder, limit, args):
    """Return the run, and the whole command's seconds to the target, which are infinite if it was not reached."""
    env_id, folder = f"{game}NoFrameskip-v4", folder / f"seed_{seed}"
    run, started = Run(folder / "dqn" / f"{env_id}_1", env_id), time.time()
    words = train_command(env_id, folder, "-conf", "fast", "--seed", seed, "--eval-freq", -1, "--device", args.device)
    words += ["-params", f"precision:{args.precision!r}", *args.params]
    if args.precision == "bf16" and args.device == "cpu" and not has_native_bf16():
        words.append("callback:'emulated_bf16.EmulatedBf16'")
    with subprocess.Popen(words, env=environment(stock=False), stdout=subprocess.DEVNULL) as process:
        while (
            not (reached := last_20(run) >= TARGETS[game][0])
            and time.time() - started < limit
            and process.poll() is None
        ):
            time.sleep(1)
        seconds = time.time() - started
        with suppress(subprocess.TimeoutExpired):
            process.wait({"target": 0, "time": limit - seconds, "end": None}[args.until])
        process.terminate()
    return run, seconds if reached else math.inf


def evaluate(run, epsilon):
    words = [sys.executable, "-m", "sb3_nature", "evaluate", run.folder, "--epsilon", str(epsilon)]
    subprocess.run(words, check=True, capture_output=True)
    return json.loads((run.folder / names.EVALUATION).read_text())


def stock_after(game, seconds, folder, device):
    """Return the steps that the zoo's own DQN makes in that time, and its mean of the last 20 games."""
    env_id = f"{game}NoFrameskip-v4"
    words = train_command(env_id, folder, "--seed", 0, "--eval-freq", -1, "--device", device)
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(words, env=environment(stock=True), stdout=subprocess.DEVNULL, timeout=seconds, check=True)
    games = read_games(Run(folder / "dqn" / f"{env_id}_1"))
    return int(games.step.iloc[-1]), games.reward.tail(20).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--games", nargs="+", default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--overtime", type=float, default=1.5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["auto", "bf16"], default="auto")
    parser.add_argument("--params", nargs="+", default=[], help="as the zoo's -params")
    parser.add_argument("--until", choices=["target", "time", "end"], default="target")
    args = parser.parse_args()
    header("Game", "Seed", "Budget, s", "Seconds", "Steps", "Best mean of 20", "`evaluate` at epsilon 0.01", "At 0.05")
    for game in args.games:
        times = []
        for seed in args.seeds:
            budget = TARGETS[game][1] / speed.measure(speed.Case(game, stock_steps=2400), peer=True)[2]
            run, seconds = race(game, seed, args.folder, budget * args.overtime, args)
            times.append(min(seconds, budget * args.overtime))
            results = [evaluate(run, epsilon) for epsilon in (0.01, 0.05)]
            taken = f"{seconds:.0f}" if seconds < math.inf else "not reached"
            scores = [f"{score:.1f}" for score in (last_20(run), *(result["mean"] for result in results))]
            row(game, seed, f"{budget:.0f}", taken, f"{results[0]['steps']:,}", *scores)
        if args.precision == "auto":
            steps, score = stock_after(game, seconds := statistics.median(times), args.folder / "stock", args.device)
            row(game, "stock", "", f"{seconds:.0f}", f"{steps:,}", f"{score:.1f}", "", "")


if __name__ == "__main__":
    main()
