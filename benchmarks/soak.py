"""Memory and speed over a long Seaquest run with the default 1M replay, and an update only every 2,000 steps.

python benchmarks/soak.py FOLDER [--steps 3000000]. The run stays in FOLDER, for checkpoint_io.py.
"""

import argparse
import resource
import subprocess
import time
from pathlib import Path

import psutil
from common import environment, header, row, train_command

from sb3_nature.runs.folder import Run

ENV = "SeaquestNoFrameskip-v4"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3_000_000)
    args = parser.parse_args()
    args.folder.mkdir()
    options = ["-n", args.steps, "--seed", 0, "--eval-freq", 250_000, "--device", "cpu"]
    options += ["-params", "train_freq:2000", "exploration_final_eps:1"]
    process = psutil.Popen(
        train_command(ENV, args.folder, *options), env=environment(stock=False), stdout=subprocess.DEVNULL
    )
    run, last, stage = Run(args.folder / "dqn" / f"{ENV}_1", ENV), (0, time.time(), 0.0), args.steps // 10
    header("Step", "Resident MB", "Steps/s", "Steps per CPU second")
    while process.poll() is None:
        now = run.last_logged_step(), time.time(), sum(process.cpu_times()[:2])
        if (now[0] + 2000) // stage > (last[0] + 2000) // stage:
            steps, seconds, cpu = (new - old for new, old in zip(now, last, strict=True))
            row(f"{now[0]:,}", round(process.memory_info().rss / 1e6), round(steps / seconds), round(steps / cpu))
            last = now
        time.sleep(0.5)
    checkpoint = sum(path.stat().st_size for path in (run.folder / "checkpoint").iterdir())
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"\nExit code {process.returncode}, peak {peak / 1e6:,.0f} MB, checkpoint {checkpoint / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
