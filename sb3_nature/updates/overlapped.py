"""Updates on two CPU threads, overlapped with play."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any

import torch as th

from sb3_nature.updates.eager import Recipe, Update, torch_threads
from sb3_nature.updates.passes import Task


class OverlappedUpdate(Update):
    """Two threads on different work beat two threads inside each small product, and leave no core idle::

        main      sample, target(k)      | loss(k) | play                             | sample, target(k+1)
        helper    step(k-1), forward(k)  |         | backward(k), weight gradients(k) | step(k), forward(k+1)

    After sampling, the main thread takes on the weight gradients that the helper has not yet begun.
    The weights change only inside `run` and `finish`, so play sees them exactly one update late, whatever the
    timing. A weight gradient is the same on either thread, so the same seed gives the same weights.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._threads_each = max(recipe.threads // 2, 1)
        self._helper = ThreadPoolExecutor(1, "sb3_nature", th.set_num_threads, (self._threads_each,))
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._helping = Lock()  # held while the main thread works on `_tasks`
        self._unapplied: tuple[Future[None], float] | None = None  # a backward pass, and its learning rate

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()

    def _hand_over(self, tape: Any) -> Future[None]:
        started = Event()
        backward = self._helper.submit(self._backward, self.online.backward(tape), started)
        started.wait()  # or the helper would wait for the GIL, which the emulator holds
        return backward

    def _backward(self, tasks: Iterator[Task], started: Event) -> None:
        started.set()
        try:
            for task in tasks:
                self._tasks.put(task)
        finally:
            self._tasks.put(None)  # one for each thread
            self._tasks.put(None)
        self._work()

    def _start_step(self) -> Future[None] | None:
        """Queue the optimiser's step behind the gradient in hand, if there is one. `_help` must follow."""
        unapplied, self._unapplied = self._unapplied, None
        return unapplied and self._helper.submit(self._step, *unapplied)

    def _help(self) -> None:
        with self._helping:
            self._work()

    def _step(self, backward: Future[None], learning_rate: float) -> None:
        backward.result()  # raises what it raised
        with self._helping:  # every task has been taken, and the main thread's last is done once it lets go
            pass
        self.apply(learning_rate)

    def run(self, count: int, batch_size: int, learning_rate: float) -> float:
        total = 0.0
        for _ in range(count):
            step = self._start_step()
            batch = self.sample(batch_size)
            obs = batch.observations
            if step:
                self._help()
                obs = obs if step.done() else self.online.prepare(obs)
            forward = self._helper.submit(self.online.forward, obs)
            if step and (self.recipe.double_q or not self.recipe.target_network):
                step.result()  # these targets read the trained weights
            targets = self.targets(batch)
            q, tape = forward.result()
            if step:
                step.result()
            total += float(self.start_backward(batch, q, targets))
            self._unapplied = self._hand_over(tape), learning_rate
        return total / count

    def finish(self) -> None:
        if step := self._start_step():
            self._help()
            step.result()

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch_threads(self._threads_each), self._helper:
            yield
            self.finish()
