"""A callback that the benchmarks add to both sides' configs."""

import json
import os
import time
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import BaseCallback


class Stopwatch(BaseCallback):
    """Writes the time at which the run passed each of `marks`, and leaves the process at the last one."""

    def __init__(self, path, marks):
        super().__init__()
        self.path, self.marks, self.times = Path(path), marks, []

    def _on_step(self):
        if self.num_timesteps >= self.marks[len(self.times)]:
            if self.model.device.type == "cuda":
                th.cuda.synchronize()
            self.times.append((self.num_timesteps, time.time()))
            if len(self.times) == len(self.marks):
                self.path.write_text(json.dumps(self.times))
                os._exit(0)
        return True
