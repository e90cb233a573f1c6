"""A function of fixed tensors as a CUDA graph, which is used only once it has given the function's own result."""

import threading
from collections.abc import Callable

import torch as th

from sb3_nature.learning.watch import Snapshot

_WARM_UP_CALLS = 2  # before capture, in which the optimiser makes its state and the libraries their workspaces
_TOLERANCE = 0.05  # of the change that a call makes. A card sums in no fixed order, and Adam magnifies that.
_CAPTURING = threading.Lock()  # torch allows one capture at a time, and `-optimize --n-jobs` trains on threads


@th.no_grad()
def _distance(first: list[th.Tensor], second: list[th.Tensor]) -> float:
    return float(sum((a.double() - b.double()).square().sum() for a, b in zip(first, second, strict=True))) ** 0.5


class Graph:
    """Each call does the function's work once: by calling it at first, then by replaying the graph.

    :param what: names the work, in the line that says why a graph is not used
    :param written: returns all the tensors that the function writes to, in groups that are each compared as a whole
    :param refresh: is called whenever those have been set back
    """

    def __init__(
        self, what: str, written: Callable[[], list[list[th.Tensor]]], refresh: Callable[[], None] = lambda: None
    ) -> None:
        self._what, self._written, self._refresh = what, written, refresh
        self._stream = th.cuda.Stream()
        self._graph: th.cuda.CUDAGraph | None = None
        self._calls = 0
        self.failed = False

    def start_over(self) -> None:
        """Drop the graph, since the function has changed."""
        self._graph, self._calls = None, 0

    def __call__(self, function: Callable[[], None], plain: Callable[[], None]) -> None:
        """:param plain: does the same work on one stream"""
        self._calls += 1
        if self._graph is not None:
            self._graph.replay()
        elif self.failed:
            plain()
        elif self._calls <= _WARM_UP_CALLS:
            self._call_on_stream(function)
        elif problem := self._capture_and_prove(function, plain):
            self._graph, self.failed = None, True
            print(f"{self._what} runs without a CUDA graph, which {problem}.", flush=True)

    def _call_on_stream(self, function: Callable[[], None]) -> None:
        self._stream.wait_stream(th.cuda.current_stream())
        with th.cuda.stream(self._stream):
            function()
        th.cuda.synchronize()

    def _capture_and_prove(self, function: Callable[[], None], plain: Callable[[], None]) -> str:
        """Do the work both ways from the same start. Keep the plain result, and say why, unless they agree."""
        before = [Snapshot(group) for group in self._written()]
        self._call_on_stream(plain)
        after = [Snapshot(group) for group in self._written()]
        self._restore(before)
        try:
            graph = self._graph = th.cuda.CUDAGraph()
            with _CAPTURING, th.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                function()
            graph.replay()
            th.cuda.synchronize()
            agree = all(
                _distance(now, expected.values) <= _TOLERANCE * _distance(start.values, expected.values)
                for now, expected, start in zip(self._written(), after, before, strict=True)
            )
            problem = "" if agree else "gave another result than the plain code"
        except (RuntimeError, AssertionError) as error:
            problem = f"could not be captured ({str(error).strip().splitlines()[0]})"
        if problem:
            self._restore(after)
        return problem

    def _restore(self, snapshots: list[Snapshot]) -> None:
        for each in snapshots:
            each.restore()
        self._refresh()
