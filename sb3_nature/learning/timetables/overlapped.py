"""Updates on two CPU threads, overlapped with play."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_nature.learning.learner import Learner
from sb3_nature.learning.passes import Passes, Task
from sb3_nature.learning.stepper import Step
from sb3_nature.learning.timetables.inline import Report, Timetable
from sb3_nature.learning.watch import Snapshot


class _Helped(NamedTuple):
    """Stands in for the trained network's passes during one update, whose forward pass the helper has begun."""

    timetable: Overlapped
    last_step: Future[None] | None
    begun: Future[Any]

    def _wait_for_weights(self) -> Passes:
        if self.last_step:
            self.last_step.result()
        return self.timetable.online

    def outputs(self, obs: Any) -> th.Tensor:
        return self._wait_for_weights().outputs(obs)

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        begun = self.begun.result()
        return self._wait_for_weights().forward(begun)

    def backward(self, tape: Any, gradient: th.Tensor) -> None:
        self.timetable.hand_over(self.timetable.online.backward_tasks(tape, gradient))


class Overlapped(Timetable):
    """Two threads on different work beat two threads inside each small product, and leave no core idle::

        main      sample, target(k) | head, loss(k) | play ... last action | env step, sample, target(k+1)
        helper    torso(k)          |               | backward(k)          | step(k), torso(k+1)

    After sampling, the main thread takes on the parts of the backward pass that the helper has not yet begun.
    Play sees the weights exactly one update late, whatever the timing. A gradient is the same on either thread, and
    all users' code runs on the main one, so the same seed gives the same weights.
    """

    def __init__(self, online: Passes, threads: int, planned_rows: int) -> None:
        super().__init__(online, max(threads // 2, 1), planned_rows)
        self._helper = ThreadPoolExecutor(1, "sb3_nature", th.set_num_threads, (self.threads,))
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._helping = Lock()  # held while the main thread works on `_tasks`
        self._backward: Future[None] | None = None
        self._pending: Step | None = None  # to be taken once `_backward` has ended
        self._begun: Future[None] | None = None  # that step, from when it is queued until somebody takes it up
        # If other code has made the pending step land early: the weights before and after, and which are in place
        self._early: tuple[Snapshot, Snapshot] | None = None
        self._rewound = False

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()

    def hand_over(self, tasks: Iterable[Task]) -> None:
        self._backward = self._helper.submit(self._share_and_work, tasks)

    def _share_and_work(self, tasks: Iterable[Task]) -> None:
        try:
            for task in tasks:
                self._tasks.put(task)
        finally:
            self._tasks.put(None)  # one for each thread
            self._tasks.put(None)
        self._work()

    def _queue_step(self) -> None:
        if self._pending and self._backward:
            self._begun, self._pending = self._helper.submit(self._step, self._backward, self._pending), None

    def _start_step(self) -> Future[None] | None:
        """Return the last update's step, queued behind its backward pass, unless it has landed. `_help` must follow."""
        self._queue_step()
        begun, self._begun = self._begun, None
        return begun

    def before_env_step(self, last: bool) -> None:
        # Play needs the old weights no more. But a step that makes the optimiser's state could be seen doing so.
        if last and self._pending and all(self._pending.optimizer.state.values()):
            self._queue_step()

    def _help(self) -> None:
        with self._helping:
            self._work()

    def _step(self, backward: Future[None], step: Step) -> None:
        backward.result()  # raises what it raised
        with self._helping:  # every task has been taken, and the main thread's last is done once it lets go
            pass
        step()

    def run(self, learner: Learner, count: int, batch_size: int) -> Report:
        self._stop_rewinding()
        step: Any = learner.step
        results = []
        for _ in range(count):
            last_step = self._start_step()
            try:
                batch = learner.sample(batch_size)
            finally:
                if last_step:
                    self._help()
            online = _Helped(self, last_step, self._helper.submit(self.online.begin, batch.observations))
            target = online if learner.target is learner.online else learner.target
            results.append(replace(learner, online=online, target=target, step=lambda: None).update(batch))
            self._pending = step.for_later()
        return Report.of(results, step.stepper.gradient_norm)

    def _land(self) -> None:
        if step := self._start_step():
            self._help()
            step.result()

    def finish(self) -> None:
        self._stop_rewinding()
        self._land()

    def settle(self) -> None:
        if self._pending:
            before = Snapshot(self.online.weights)
            self._land()
            self._early = before, Snapshot(self.online.weights)
        else:
            self._land()
            self._wind_forward()

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        """Code that only looked at the weights must not change the run, so play gets those from before the step."""
        if self._begun:  # the rollout goes on for longer than it said
            self._land()
        if self._early and not self._rewound:
            before, after = self._early
            if after.changed():
                self._early = None
            else:
                before.restore()
                self.online.refresh()
                self._rewound = True
        return super().greedy(obs, wanted)

    def _wind_forward(self) -> None:
        if self._early and self._rewound:
            self._early[1].restore()
            self.online.refresh()
            self._rewound = False

    def _stop_rewinding(self) -> None:
        self._wind_forward()
        self._early = None

    def close(self) -> None:
        with self._helper:
            self.finish()
