"""Minutes to a score with `-conf fast`, against a budget in stock zoo DQN's learning steps measured beside it.

python benchmarks/coffee.py FOLDER [--games Pong] [--seeds 0 1 2] [--device cpu]. Each run is stopped at its target
or at `--overtime` times its budget, and then evaluated. The runs stay in FOLDER.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import speed
from common import environment, header, row, train_command

from sb3_nature import layout
from sb3_nature.curves import read_log
from sb3_nature.runs import Run

#: The mean of the last 20 games to reach, and the budget in stock steps
TARGETS = {"Pong": (18, 35_000), "Seaquest": (590, 87_000), "Breakout": (32, 44_000)}


def last_20(run):
    path = run.folder / layout.ROLLING
    return read_log(path, ["reward"]).reward.rolling(20).mean().max() if path.exists() else float("nan")


def race(game, seed, folder, limit, device):
    """Return the run, and the whole command's seconds to the target, or None."""
    env_id, folder = f"{game}NoFrameskip-v4", folder / f"seed_{seed}"
    run, started = Run(folder / "dqn" / f"{env_id}_1", env_id), time.time()
    words = train_command(env_id, folder, "-conf", "fast", "--seed", seed, "--eval-freq", -1, "--device", device)
    with subprocess.Popen(words, env=environment(stock=False), stdout=subprocess.DEVNULL) as process:
        while (
            not (reached := last_20(run) >= TARGETS[game][0])
            and time.time() - started < limit
            and process.poll() is None
        ):
            time.sleep(1)
        seconds = time.time() - started
        process.terminate()
    return run, seconds if reached else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--games", nargs="+", default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--overtime", type=float, default=1.5)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    header("Game", "Seed", "Budget, s", "Seconds to the target", "Steps", "Best mean of 20", "`evaluate`")
    for game in args.games:
        budget = TARGETS[game][1] / speed.measure(speed.Case(game), peer=True)[2]
        for seed in args.seeds:
            run, seconds = race(game, seed, args.folder, budget * args.overtime, args.device)
            subprocess.run(
                [sys.executable, "-m", "sb3_nature", "evaluate", run.folder], check=True, capture_output=True
            )
            result = json.loads((run.folder / layout.EVALUATION).read_text())
            time_taken = f"{seconds:.0f}" if seconds else "not reached"
            row(
                game,
                seed,
                f"{budget:.0f}",
                time_taken,
                f"{result['steps']:,}",
                f"{last_20(run):.1f}",
                f"{result['mean']:.1f}",
            )


if __name__ == "__main__":
    main()
