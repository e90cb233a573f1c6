"""What the benchmarks name in both sides' configs."""

import json
import math
import os
import time
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature.networks import Nips2013Extractor


class Plain2013(Nips2013Extractor):
    use_kernels = False


class Restore(BaseCallback):
    """Takes the weights from the checkpoint of `run`, and with `replay` its full replay too."""

    def __init__(self, run, replay):
        super().__init__()
        self.run, self.replay = run, replay

    def _on_step(self):
        if self.n_calls == 1:  # not sooner, or the run's first checkpoint would write the whole replay
            from sb3_nature.checkpoints.training_state import read_checkpoint, restore_replay

            checkpoint = read_checkpoint(self.run)
            self.model.policy.load_state_dict(checkpoint["policy"])
            if self.replay and not (restore_replay(self.model, checkpoint["replay"]) and self.model.replay_buffer.full):
                raise SystemExit(f"{self.run} has no full replay of the default file's size.")
        return True


class Stopwatch(BaseCallback):
    """Writes the time at which the run passed each of `marks`, and leaves the process at the last one."""

    def __init__(self, path, marks, plots):
        super().__init__()
        self.path, self.marks, self.plots, self.times = Path(path), marks, plots, []

    def _on_step(self):
        if self.n_calls == 1 and not self.plots:
            for each in getattr(self.model, "callbacks", ()):
                if hasattr(each, "_next_plot"):
                    each._next_plot = math.inf
        if self.num_timesteps >= self.marks[len(self.times)]:
            if self.model.device.type == "cuda":
                th.cuda.synchronize()
            self.times.append((self.num_timesteps, time.time()))
            if len(self.times) == len(self.marks):
                self.path.write_text(json.dumps(self.times))
                os._exit(0)
        return True
