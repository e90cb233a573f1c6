"""A conv stack, cut at its hidden dense layer into a torso and a head. Each has its own ways to run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import torch as th
from stable_baselines3.common.preprocessing import is_image_space

from sb3_nature.inspection import torso_layers
from sb3_nature.kernels import products
from sb3_nature.learning.passes.autograd import Passes, SparseGradient, Task


def input_scale(network: Any) -> float:
    """Return what SB3 multiplies observations by."""
    return 1 / 255 if network.normalize_images and is_image_space(network.observation_space) else 1.0


class LastingGradients(dict[th.Tensor, th.Tensor]):
    """Room for each weight's gradient, used again at each update: fresh megabytes would cost their page faults."""

    def __init__(self, network: Any, trained: bool) -> None:
        self.trained, self.dense = trained, torso_layers(network)[-1].weight
        small = [weight for weight in network.parameters() if weight is not self.dense]
        #: All but the dense weight's, side by side, so that one loop finds their norm
        self.small = th.zeros(sum(map(th.numel, small)), device=network.device)
        parts = self.small.split([*map(th.numel, small)])
        super().__init__({weight: part.view(weight.shape).data for weight, part in zip(small, parts, strict=True)})
        if trained:
            on_cpu = self.dense.is_cpu
            self[self.dense] = (
                th.from_numpy(products.matrix(*self.dense.shape)) if on_cpu else th.empty_like(self.dense)
            )


class Torso(Protocol):
    """From pixels to the dense layer's output, before its activation. It calls no module."""

    weights: list[th.Tensor]
    sparse_gradient: SparseGradient | None

    def refresh(self) -> None: ...
    def forget(self) -> None: ...
    def takes(self, obs: Any) -> bool: ...
    def forward(self, obs: Any) -> tuple[th.Tensor, Any]: ...
    def backward(self, tape: Any, gradient: th.Tensor) -> Iterable[Task]: ...


class Head(Protocol):
    def forward(self, hidden: th.Tensor) -> tuple[th.Tensor, Any]: ...

    def backward(self, tape: Any, gradient: th.Tensor) -> Callable[[], th.Tensor]:
        """Do what must be done on this thread. Return a function that does the rest, and gives `hidden`'s gradient."""


class _Begun(NamedTuple):
    hidden: th.Tensor
    tape: Any


class _Tape(NamedTuple):
    torso: Any
    head: Any


class SplitPasses(Passes):
    """Observations that the torso does not take, such as the floats of an augmentation, go to the modules."""

    def __init__(
        self, network: Any, dtype: th.dtype, policy: Any, torso: Torso, head: Head, gradients: LastingGradients
    ) -> None:
        super().__init__(network, dtype, policy)
        self.torso, self.head, self._gradients = torso, head, gradients
        self._clipped = self.weights

    def refresh(self) -> None:
        self.torso.refresh()

    def forget(self) -> None:
        self.torso.forget()

    def begin(self, obs: Any) -> Any:
        return _Begun(*self.torso.forward(obs)) if not isinstance(obs, _Begun) and self.torso.takes(obs) else obs

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        if not isinstance(begun := self.begin(obs), _Begun):
            return super().forward(obs)
        outputs, head_tape = self._call(self.head.forward, begun.hidden)
        return outputs, _Tape(begun.tape, head_tape)

    def backward_tasks(self, tape: Any, gradient: th.Tensor) -> Iterable[Task]:
        if not isinstance(tape, _Tape):
            self.sparse_gradient = None
            return super().backward_tasks(tape, gradient)
        self.sparse_gradient = self.torso.sparse_gradient
        return self._tasks(tape.torso, self.head.backward(tape.head, gradient))

    def _tasks(self, tape: Any, hidden_gradient: Callable[[], th.Tensor]) -> Iterator[Task]:
        for weight in self.torso.weights:
            weight.grad = self._gradients[weight]
        yield from self.torso.backward(tape, hidden_gradient())

    def gradient_norm(self) -> Any:
        if (sparse := self.sparse_gradient) is None:
            return super().gradient_norm()
        return products.norm(self._gradients[sparse.weight].numpy(), sparse.rows, self._gradients.small.numpy())
