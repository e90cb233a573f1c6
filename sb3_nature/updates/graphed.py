"""Updates and action choice as CUDA graphs. At batch 32 a GPU otherwise spends its time on kernel launches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.updates.eager import Recipe, Update
from sb3_nature.updates.passes import is_conv_stack

_EAGER_CALLS = 2  # before capture, in which the optimiser makes its state and the libraries their workspaces


class Graph:
    """Calls a function of fixed tensors: as it is at first, then as a captured graph. Each call does its work once."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._stream = th.cuda.Stream()
        self._graph: th.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= _EAGER_CALLS:
            self._stream.wait_stream(th.cuda.current_stream())
            with th.cuda.stream(self._stream):
                self._function()
            th.cuda.synchronize()
            return
        if self._graph is None:
            self._graph = th.cuda.CUDAGraph()
            with th.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._function()
        self._graph.replay()


class GraphedUpdate(Update):
    """Replays one graph per update, and never waits for one.

    The updates of a `run` are launched after the next actions are chosen, so that the card learns while the envs
    step. Those actions come from the weights before that `run`.
    """

    @staticmethod
    def supports(policy: DQNPolicy) -> bool:
        """Return whether the network is one of ours. A user's extractor may do what a graph cannot hold."""
        known = is_conv_stack(policy.q_net) or type(policy.q_net.features_extractor) is FlattenExtractor
        return known and isinstance(policy.observation_space, spaces.Box)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._device = device = recipe.policy.device
        with th.cuda.device(device):
            self._branch = th.cuda.Stream()
            self._act = Graph(self._choose_actions)
            self._launched = th.cuda.Event()
        self._learning_rate = th.zeros((), device=device)
        self._loss_sum = th.zeros((), device=device)
        self._host_loss_sum = th.zeros(()).pin_memory()
        self._loss: float | None = None
        self._in_flight = self._waiting = self._batch_size = 0
        self._rate = -1.0
        self._obs: th.Tensor | None = None
        self.replay: DeviceReplay | None = None

    def _prepare(self, batch_size: int) -> None:
        """Put the replay on the card if it fits, and start a new graph."""
        recipe = self.recipe
        self.replay, self._fed = None, None
        self._learn = Graph(self._learn_once)
        self._batch_size = batch_size
        if isinstance(recipe.buffer, ColumnReplayBuffer) and recipe.normalizer is None:
            self.replay = DeviceReplay.if_it_fits(recipe.buffer, recipe.planned_rows)

    def _feed(self) -> None:
        """Copy a batch from the host buffer to the tensors that the graph reads."""
        batch = self.sample(self._batch_size)
        if self._fed is None:
            self._fed = batch._make(None if part is None else part.clone() for part in batch)
        for fixed, part in zip(self._fed, batch, strict=True):  # type: ignore[arg-type]
            if part is not None:
                fixed.copy_(part)

    def _learn_once(self) -> None:
        """`learn_from`, with the target pass and the weight gradients as a second branch of the graph."""
        batch: Any = self.replay.sample(self._batch_size) if self.replay else self._fed
        trunk = th.cuda.current_stream()
        with self._on_branch():
            targets = self.targets(batch)
        q, tape = self.online.forward(batch.observations)
        trunk.wait_stream(self._branch)
        self._loss_sum += self.start_backward(batch, q, targets)
        tasks = []  # they hold their tensors, whose memory must not be reused before the branches meet
        for task in self.online.backward(tape):
            tasks.append(task)
            with self._on_branch():
                task()
        trunk.wait_stream(self._branch)
        with self._capturable_optimizer():
            self.apply(self._learning_rate)

    def _on_branch(self) -> Any:
        self._branch.wait_stream(th.cuda.current_stream())
        return th.cuda.stream(self._branch)

    @contextmanager
    def _capturable_optimizer(self) -> Iterator[None]:
        """Set what capture needs only for the step itself, so that saved optimisers also load on a CPU."""
        groups = [group for group in self.optimizer.param_groups if "capturable" in group]
        for group in groups:
            group["capturable"] = True
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"] = state["step"].to(self._device)
        try:
            yield
        finally:
            update_learning_rate(self.optimizer, self._rate)
            for group in groups:
                group["capturable"] = False

    def _collect_loss(self) -> None:
        if self._in_flight:
            self._launched.synchronize()  # long past, when actions were chosen since
            self._loss, self._in_flight = float(self._host_loss_sum) / self._in_flight, 0

    def run(self, count: int, batch_size: int, learning_rate: float) -> float | None:
        self.before_env_step()
        if batch_size != self._batch_size or (self.replay and self.replay.outgrown()):
            self._prepare(batch_size)
        if learning_rate != self._rate:
            self._rate = learning_rate
            self._learning_rate.fill_(learning_rate)
            update_learning_rate(self.optimizer, learning_rate)
        self._waiting = count
        return self._loss

    def before_env_step(self) -> None:
        if not self._waiting:
            return
        self._collect_loss()
        if self.replay:
            self.replay.catch_up()
        self._loss_sum.zero_()
        for _ in range(self._waiting):
            if not self.replay:
                self._feed()
            self._learn()
        self._host_loss_sum.copy_(self._loss_sum, non_blocking=True)
        self._launched.record()
        self._in_flight, self._waiting = self._waiting, 0

    def finish(self) -> None:
        self.before_env_step()
        self._collect_loss()

    def _choose_actions(self) -> None:
        assert self._obs is not None
        q = self.online.q_values(self._obs.to(self._device, non_blocking=True))
        self._actions.copy_(q.argmax(dim=1), non_blocking=True)

    def greedy(self, obs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if self._obs is None:
            layout = th.channels_last if obs.ndim == 4 else th.contiguous_format
            self._obs = th.from_numpy(obs).clone(memory_format=layout).pin_memory()
            self._actions = th.zeros(len(obs), dtype=th.int64).pin_memory()
        np.copyto(self._obs.numpy(), obs)
        self._act()
        th.cuda.current_stream().synchronize()
        return self._actions.numpy()[wanted]

    @contextmanager
    def running(self) -> Iterator[None]:
        with th.cuda.device(self._device), super().running():
            yield
