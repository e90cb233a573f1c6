"""How long a first run stands still for Numba: the default Seaquest command, past its warm-up, with an empty cache.

python benchmarks/first_run.py [words for the zoo's command, such as --num-threads 1]
"""

import os
import subprocess
import sys
import tempfile
import time

from common import environment, header, row, train_command
from numba.core import event
from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature.learning.passes import compiler


class Waits(BaseCallback):
    """Adds up the time in which this process compiles or loads machine code, or waits for the one that compiles."""

    def __init__(self):
        super().__init__()
        self.here, self.waited, self._wait = event.TimingListener(), 0.0, compiler.wait
        event.register("numba:compiler_lock", self.here)
        compiler.wait = self._timed_wait

    def _timed_wait(self, for_training):
        started = time.monotonic()
        self._wait(for_training)
        self.waited += time.monotonic() - started

    def _on_step(self):
        if self.num_timesteps == self.model.learning_starts + 100:
            header("Seconds in Numba", "Waiting for the other process")
            row(f"{self.here.duration:.1f}", f"{self.waited:.1f}")
            os._exit(0)
        return True


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        words = [*sys.argv[1:], "--seed", 0, "--verbose", 0, "-params", "callback:'first_run.Waits'"]
        variables = environment(stock=False, NUMBA_CACHE_DIR=work)
        subprocess.run(train_command("SeaquestNoFrameskip-v4", work, *words), env=variables, check=True)
