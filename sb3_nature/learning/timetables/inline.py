"""Each update at once, on the calling thread, as in SB3."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_nature.learning.learner import Learner
from sb3_nature.learning.passes import Passes


class Report(NamedTuple):
    """Some updates' figures for the log."""

    loss: float
    td_error: float  #: the mean of their sizes
    gradient_norm: float | None  #: the newest that was measured

    @classmethod
    def of(cls, results: Sequence[Sequence[Any]], norm: Any) -> Report:
        """:param results: what `Learner.update` returned for each"""
        loss, td_error = (float(sum(result[i] for result in results)) / len(results) for i in range(2))
        return cls(loss, td_error, None if norm is None else float(norm))


class Timetable:
    """The inline timetable, and the base of the others.

    :param threads: the CPU threads that learning may use in all
    :param planned_rows: the most rows that the replay will hold in this run
    """

    def __init__(self, online: Passes, threads: int, planned_rows: int) -> None:
        self.online, self.planned_rows = online, planned_rows
        #: What torch may use on the calling thread
        self.threads = threads

    def run(self, learner: Learner, count: int, batch_size: int) -> Report | None:
        """Make `count` updates, or start them. Return the newest figures that are known without waiting."""
        results = [learner.update(learner.sample(batch_size)) for _ in range(count)]
        return Report.of(results, learner.step.stepper.gradient_norm)  # type: ignore[attr-defined]

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        """Return the best actions of the envs where `wanted` is true."""
        return self.online.greedy(obs, wanted)

    def before_env_step(self, last: bool) -> None:
        """Called once the actions are chosen, just before the envs take them.

        :param last: they are the rollout's last
        """

    def finish(self) -> None:
        """Bring the weights up to date with every update that was started."""

    def settle(self) -> None:
        """As `finish`, because other code is about to look. If it only looks, the run should go on as without it."""
        self.finish()

    def close(self) -> None:
        self.finish()
