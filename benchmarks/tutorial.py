"""When `-conf tutorial` reaches the classic-control tutorial's own threshold, and when it passes our test.

python benchmarks/tutorial.py [--seeds 0 1 2] [--env CartPole-v1] [--params gamma:0.9]

Each run goes on until both have happened, or to its last step. Times are seconds of its own processor time.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from common import environment, header, row, spread, train_command
from stable_baselines3.common.callbacks import BaseCallback

#: Of the tutorial's running average of the reward that the agent learns from
THRESHOLDS = {"CartPole-v1": 400, "MountainCar-v0": 30}


class Both(BaseCallback):
    """Writes the step and the time of each of the two events to `path`."""

    def __init__(self, threshold, path):
        super().__init__()
        self.threshold, self.path = threshold, Path(path)
        self.game, self.average, self.events = 0.0, None, {}

    def _note(self, event):
        self.events.setdefault(event, (self.num_timesteps, time.process_time()))

    def _on_training_start(self):
        test = self.model.named_callbacks()["TargetScoreCallback.0"]
        play = test._on_period

        def test_until_passed():
            if not test.reached and play() and test.reached:
                self._note("ours")
                self.model.stop_requested = False
            return True

        test._on_period = test_until_passed

    def _on_step(self):
        self.game += float(self.locals["rewards"][0])
        if self.locals["dones"][0]:
            self.average = self.game if self.average is None else 0.95 * self.average + 0.05 * self.game
            self.game = 0.0
            if self.average > self.threshold:
                self._note("tutorial")
        return len(self.events) < 2

    def _on_training_end(self):
        self.path.write_text(json.dumps(self.events))


def measure(env_id, seed, params):
    with tempfile.TemporaryDirectory() as work:
        callback = [{"tutorial.Both": {"threshold": THRESHOLDS[env_id], "path": f"{work}/events.json"}}]
        words = ["-conf", "tutorial", "--seed", seed, "--eval-freq", -1, "--device", "cpu", "--num-threads", 1]
        command = train_command(env_id, work, *words, "-params", f"callback:{callback}", *params)
        subprocess.run(command, env=environment(stock=False), check=True, capture_output=True)
        events = json.loads(Path(work, "events.json").read_text())
    return [events.get(name) for name in ("tutorial", "ours")]


def summary(events):
    if not (reached := [event for event in events if event]):
        return "never"
    steps, seconds = zip(*reached, strict=True)
    count = f"{len(reached)} of {len(events)}: " if len(events) > 1 else ""
    return f"{count}{spread([step / 1000 for step in steps])}k steps, {spread(seconds)} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--env", nargs="+", default=list(THRESHOLDS))
    parser.add_argument("--params", nargs="+", default=[])
    args = parser.parse_args()
    for env_id in args.env:
        header(f"{env_id}, seed", "The tutorial's threshold", "Our test")
        results = []
        for seed in args.seeds:
            results.append(measure(env_id, seed, args.params))
            row(seed, *(summary([event]) for event in results[-1]))
        row("All", *map(summary, zip(*results, strict=True)))


if __name__ == "__main__":
    main()
