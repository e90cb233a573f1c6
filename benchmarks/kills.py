"""SIGKILL at random moments of a Q*bert run that spends most of its time saving, then compare with a calm run.

python benchmarks/kills.py [--kills 100]
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import pandas as pd
import torch as th
from rl_zoo3.train import train

from sb3_nature import NatureDQN, cli
from sb3_nature.runs import names

ENV = "Qbert-v0"
PARAMS = ["learning_starts:200", "buffer_size:2000", "batch_size:4", "train_freq:8", "exploration_steps:500"]


def command(folder, total):
    """Train or resume. It runs in a fork, which spares each kill the seconds of importing torch."""
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    run = folder / "dqn" / f"{ENV}_1"
    if run.exists():
        return cli.main(["resume", str(run), "-n", str(total)])
    options = [
        "-conf",
        "paper2013",
        "-n",
        total,
        "--seed",
        0,
        "--save-freq",
        24,
        "--eval-freq",
        1000,
        "--eval-episodes",
        1,
    ]
    options += ["--eval-env-kwargs", "max_num_frames_per_episode:200"]  # or no evaluation would end between two kills
    sys.argv = ["train", "--algo", "dqn", "--env", ENV, "-f", str(folder), *map(str, options), "-params", *PARAMS]
    train()


def start(folder, total):
    process = multiprocessing.get_context("fork").Process(target=command, args=(folder, total))
    process.start()
    return process


def saved_at(run):
    return (run / names.CHECKPOINT).exists() and (run / names.CHECKPOINT).stat().st_mtime_ns


def outcome(run):
    weights = th.cat([each.flatten() for each in NatureDQN.load(run / f"{ENV}.zip").policy.state_dict().values()])
    return weights.numpy().tobytes(), pd.read_csv(run / names.ROLLING).drop(columns="seconds").to_csv()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills, rng, mid_save = parser.parse_args().kills, random.Random(0), 0
    with tempfile.TemporaryDirectory() as work:
        killed, calm = Path(work, "killed"), Path(work, "calm")
        run = killed / "dqn" / f"{ENV}_1"
        for number in range(kills):
            process = start(killed, 10**7)
            before = saved_at(run)
            while number % 4 < 3 and saved_at(run) == before and process.is_alive():  # a quarter die while they load
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.8))
            assert process.is_alive(), f"the run did not survive kill {number}"
            process.kill()
            process.join()
            mid_save += any(f".{process.pid}." in path.name for path in run.rglob("*.partial"))
            for path in [*run.rglob("*.zip"), *run.rglob("*.npz")]:
                assert zipfile.ZipFile(path).testzip() is None, path
            for path in run.glob("rl_model_*.zip"):
                path.unlink()
        total = int(pd.read_csv(run / names.ROLLING).step.max()) + 1000
        for folder in (killed, calm):
            start(folder, total).join()
        same = outcome(run) == outcome(calm / "dqn" / run.name)
    print(f"{kills} kills, {mid_save} during a save, over {total:,} steps. Same weights and log as a calm run: {same}")
    sys.exit(not same)


if __name__ == "__main__":
    main()
