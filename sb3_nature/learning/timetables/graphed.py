"""Updates and action choice as CUDA graphs. At batch 32 a GPU otherwise spends its time on kernel launches."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.learning.learner import Learner
from sb3_nature.learning.passes import Passes
from sb3_nature.learning.timetables.graphs import Graph
from sb3_nature.learning.timetables.inline import Report, Timetable

_MOST_IN_A_GRAPH = 16  # updates
_MOST_SAMPLES = 1024  # that are drawn at once


class _Branching(NamedTuple):
    """Stands in for the objective and the trained network. The targets and the weights' gradients go on a second
    branch of the graph, so that the card works on two things at once.
    """

    learner: Learner
    branch: Any
    known_targets: Any = None

    def _on_branch(self) -> Any:
        self.branch.wait_stream(th.cuda.current_stream())
        return th.cuda.stream(self.branch)

    def targets(self, *args: Any) -> Any:
        if self.known_targets is not None:
            return self.known_targets
        with self._on_branch():
            return self.learner.objective.targets(*args)

    def gradient(self, *args: Any) -> Any:
        if self.known_targets is None:
            th.cuda.current_stream().wait_stream(self.branch)
        return self.learner.objective.gradient(*args)

    def outputs(self, obs: Any) -> th.Tensor:
        return self.learner.online.outputs(obs)

    def forward(self, obs: Any) -> Any:
        return self.learner.online.forward(obs)

    def backward(self, tape: Any, gradient: th.Tensor) -> None:
        tasks = []  # they hold their tensors, whose memory must not be reused before the branches meet
        for task in self.learner.online.backward_tasks(tape, gradient):
            tasks.append(task)
            with self._on_branch():
                task()
        th.cuda.current_stream().wait_stream(self.branch)


def _state_tensors(optimizer: th.optim.Optimizer) -> list[th.Tensor]:
    return [each for state in optimizer.state.values() for each in state.values() if isinstance(each, th.Tensor)]


class Graphed(Timetable):
    """Replays graphs of updates, and never waits for one.

    As with `Interleaved`, `NatureDQN` calls `train` once the envs have their next actions, so the card learns while
    they step. Those actions come from the weights before that `run`.
    """

    def __init__(self, online: Passes, threads: int, planned_rows: int) -> None:
        super().__init__(online, threads, planned_rows)
        self._device = device = online.device
        with th.cuda.device(device):
            self._branch, self._launched = th.cuda.Stream(), th.cuda.Event()
            self._act = Graph("The choice of actions", lambda: [[self._q]])
        self._graphs: dict[int, Graph] = {}  # by the number of updates in each
        self._figures = th.zeros(3, device=device)  # as in `Report`: two sums, and the newest norm
        self._host_figures = th.zeros(3).pin_memory()
        self._report: Report | None = None
        self._in_flight = self._batch_size = 0
        self._frozen: list[Any] = []
        self._rates: list[tuple[float, th.Tensor]] = []
        self._obs: th.Tensor | None = None
        self.replay: DeviceReplay | None = None

    def _frozen_in_graph(self, learner: Learner, batch_size: int) -> list[Any]:
        """Return the values that a graph would keep for good."""
        step: Any = learner.step
        groups = [
            {k: v for k, v in group.items() if k not in ("lr", "params")} for group in step.optimizer.param_groups
        ]
        returns = [getattr(learner.replay, name, None) for name in ("n_steps", "gamma", "priorities")]
        state = [each.data_ptr() for each in _state_tensors(step.optimizer)]
        return [
            batch_size,
            learner.normalizer,
            learner.gamma,
            learner.objective,
            step.max_grad_norm,
            groups,
            returns,
            state,
        ]

    def _prepare(self, learner: Learner, batch_size: int) -> None:
        step: Any = learner.step
        groups = step.optimizer.param_groups
        for state in step.optimizer.state.values():
            if "step" in state:
                state["step"] = state["step"].to(self._device)
        if not self._rates or (self.replay and self.replay.outgrown()):
            self.replay, self._frozen = None, []
            self._rates = [(-1.0, th.zeros((), device=self._device)) for _ in groups]
            if isinstance(learner.replay, ColumnReplayBuffer) and learner.normalizer is None:
                self.replay = DeviceReplay.if_it_fits(learner.replay, self.planned_rows)
        if (frozen := self._frozen_in_graph(learner, batch_size)) != self._frozen:
            self._frozen, self._batch_size, self._fed = frozen, batch_size, None
            self._uniform = th.zeros(2, _MOST_IN_A_GRAPH * batch_size, dtype=th.float64, device=self._device)
            for graph in self._graphs.values():
                graph.start_over()
        # Only this copy of the optimiser gets what capture needs, so that saved ones still load on a CPU.
        self._step = step.for_later()
        for index, (group, (rate, tensor)) in enumerate(
            zip(self._step.optimizer.param_groups, self._rates, strict=True)
        ):
            if group["lr"] != rate:
                self._rates[index] = float(group["lr"]), tensor.fill_(group["lr"])
            group.update({"capturable": True} if "capturable" in group else {}, lr=tensor)
        self._learner = replace(learner, step=self._step)

    def run(self, learner: Learner, count: int, batch_size: int) -> Report | None:
        self._prepare(learner, batch_size)
        # With priorities each draw depends on the update before it.
        at_once = self.replay and self.replay.buffer.priorities is None
        most = min(max(_MOST_SAMPLES // batch_size, 1), _MOST_IN_A_GRAPH) if at_once else 1
        with th.cuda.device(self._device):
            self.finish()
            if self.replay:
                self.replay.catch_up()
            self._figures.zero_()
            for start in range(0, count, most):
                if (size := min(most, count - start)) not in self._graphs:
                    self._graphs[size] = Graph("The update", self._written_by_update, self.online.refresh)
                self._draw()
                self._graphs[size](partial(self._learn_quickly, size), partial(self._learn_plainly, size))
            self._host_figures.copy_(self._figures, non_blocking=True)
            self._launched.record()
        self._in_flight = count
        return self._report

    def _draw(self) -> None:
        """Fill the tensors that the graph reads: random numbers, or a whole batch if the replay is on the host."""
        if self.replay:
            self._uniform.uniform_()
            return
        batch = self._learner.sample(self._batch_size)
        if self._fed is None:
            self._fed = batch._make(None if part is None else part.clone() for part in batch)
        for fixed, part in zip(self._fed, batch, strict=True):  # type: ignore[arg-type]
            if part is not None:
                fixed.copy_(part)

    def _sample(self, first: int, count: int) -> Any:
        """Return the batches of `count` updates as one."""
        size = self._batch_size
        return self.replay.sample(self._uniform[:, first * size : (first + count) * size]) if self.replay else self._fed

    def _learn_plainly(self, count: int) -> None:
        self._note([self._learner.update(self._sample(index, 1)) for index in range(count)])

    def _learn_quickly(self, count: int) -> None:
        """Draw all the batches in one go, and their targets too unless those depend on the trained network."""
        learner, batches, targets, results = self._learner, self._sample(0, count), None, []
        if batches.observations.dtype == th.uint8 and batches.observations.ndim == 4:
            as_floats = batches.observations.to(self.online.dtype, memory_format=th.channels_last)
            batches = batches._replace(observations=as_floats)
        if count > 1 and learner.target is not learner.online and not learner.objective.double_q:
            discounts = learner.gamma if batches.discounts is None else batches.discounts
            targets = learner.objective.targets(batches._replace(discounts=discounts), learner.target.outputs, None)
        for start in range(0, count * self._batch_size, self._batch_size):
            rows = slice(start, start + self._batch_size)
            stand_in = _Branching(learner, self._branch, None if targets is None else targets[rows])
            batch = batches._make(None if part is None else part[rows] for part in batches)
            results.append(replace(learner, objective=stand_in, online=stand_in).update(batch))
        self._note(results)

    def _note(self, results: list[Any]) -> None:
        self._figures[:2] += th.stack([each for pair in results for each in pair]).view(-1, 2).sum(0)
        self._figures[2] = self._step.stepper.gradient_norm

    def _written_by_update(self) -> list[list[th.Tensor]]:
        priorities = getattr(self._learner.replay, "priorities", None)
        drawn_by = list(priorities.state_dict().values()) if priorities else []
        return [self.online.weights, _state_tensors(self._step.optimizer), [self._figures], drawn_by]

    def finish(self) -> None:
        if self._in_flight:
            self._launched.synchronize()  # long past, when actions were chosen since
            loss, td_error, norm = self._host_figures.tolist()
            self._report, self._in_flight = Report(loss / self._in_flight, td_error / self._in_flight, norm), 0

    def _find_q_values(self, obs: th.Tensor) -> None:
        self._q.copy_(self.online.q_values(obs.to(self._device, non_blocking=True)), non_blocking=True)

    def greedy(self, obs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if self._obs is None:
            layout = th.channels_last if obs.ndim == 4 else th.contiguous_format
            self._obs = th.from_numpy(obs).clone(memory_format=layout).pin_memory()
            self._q = th.zeros(len(obs), int(self.online.network.action_space.n)).pin_memory()
        np.copyto(self._obs.numpy(), obs)
        self._q.zero_()  # so that the graph's proof sees a change, also where the observation has not changed
        with th.cuda.device(self._device):
            find = partial(self._find_q_values, self._obs)
            self._act(find, find)
            th.cuda.current_stream().synchronize()
        return self._q.numpy().argmax(axis=1)[wanted]

    def close(self) -> None:
        try:
            self.finish()
        finally:
            vars(self).clear()  # the graphs refer back to this, and would keep the card's memory until a collection
