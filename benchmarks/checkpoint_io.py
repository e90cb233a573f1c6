"""Saving and loading a run's checkpoint, against a plain synced copy of the same bytes.

python benchmarks/checkpoint_io.py RUN, with the full 1M replay that soak.py leaves.
"""

import argparse
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

import ale_py  # noqa: F401
import psutil
from common import header, row, spread
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature import NatureDQN, checkpoints
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.wrappers import NatureAtari


def seconds(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def synced_copy(source, target):
    shutil.copyfile(source, target)
    with open(target, "rb+") as file:
        os.fsync(file.fileno())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    run = parser.parse_args().run
    source, times, peaks = run.folder / names.CHECKPOINT, [], []
    env = VecFrameStack(make_vec_env(run.env_id, wrapper_class=NatureAtari), 4)
    model = NatureDQN("CnnPolicy", env, device="cpu")
    for _ in range(5):
        with tempfile.TemporaryDirectory(dir=run.folder.parent) as work:
            model.replay_buffer.reset()
            copy = seconds(synced_copy, source, Path(work, "copy"))
            load = seconds(checkpoints.resume, model, run.folder)
            held = psutil.Process().memory_info().rss
            save = seconds(checkpoints.write_checkpoint, model, Path(work))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / held)
            times.append((copy, save, load))
    print(f"{model.replay_size:,} steps, {source.stat().st_size / 1e6:,.0f} MB")
    header("What", "Seconds", "Against the copy")
    for index, name in enumerate(("Synced copy", "Save", "Load")):
        row(name, spread([each[index] for each in times], 2), spread([each[index] / each[0] for each in times], 2))
    print(f"\nThe peak over the first load and save was {peaks[0] - 1:.1%} above the memory that the loaded run holds.")


if __name__ == "__main__":
    main()
