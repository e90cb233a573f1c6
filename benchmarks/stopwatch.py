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


class Stopwatch(BaseCallback):
    """Writes the time at which the run passed each of `marks`, and leaves the process at the last one.

    :param restored: what to take from the checkpoint of `run` at the start: `policy`, and `replay`
    """

    def __init__(self, path, marks, run=None, restored=()):
        super().__init__()
        self.path, self.marks, self.times = Path(path), marks, []
        self.run, self.restored = run, restored

    def _restore(self):
        """Not before the first step, or the run's first checkpoint would write the whole replay."""
        from sb3_nature.checkpoints.training_state import read_checkpoint, restore_replay

        checkpoint = read_checkpoint(self.run)
        self.model.policy.load_state_dict(checkpoint["policy"])
        if "replay" in self.restored and not (
            restore_replay(self.model, checkpoint["replay"]) and self.model.replay_buffer.full
        ):
            raise SystemExit(f"{self.run} has no full replay of the default file's size.")

    def _on_step(self):
        if self.n_calls == 1 and self.restored:
            self._restore()
            for each in getattr(self.model, "callbacks", ()):
                if hasattr(each, "_next_plot"):  # loading must not shift the first plot into one side's window
                    each._next_plot = math.inf
        if self.num_timesteps >= self.marks[len(self.times)]:
            if self.model.device.type == "cuda":
                th.cuda.synchronize()
            self.times.append((self.num_timesteps, time.time()))
            if len(self.times) == len(self.marks):
                self.path.write_text(json.dumps(self.times))
                os._exit(0)
        return True
