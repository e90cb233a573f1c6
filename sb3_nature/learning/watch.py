"""Noticing what other people's code does to a model, at no cost while it does nothing.

Such code can change a tensor, which takes a call to torch (`Watch`), or a Python container, such as a module's
hooks or layers (`Contents`). The third way is a NumPy array that shares a weight's memory (`shared_with_numpy`).
"""

import os
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch as th
from torch.overrides import TorchFunctionMode, _get_current_function_mode


class Watch(TorchFunctionMode):
    """While it is active, calls `before_touch` ahead of the first use of torch on this thread.

    Reading `weight.grad` or `weight.data` counts as a use, also through a reference that was taken long before.
    """

    def __init__(self, before_touch: Callable[[], None]) -> None:
        super().__init__()
        self._before_touch, self._process = before_touch, os.getpid()
        self._mode_below = _get_current_function_mode()
        self.pauses = 0
        self.active = self.touched = False

    def touch(self) -> None:
        if not self.touched and os.getpid() == self._process:  # a forked child has no helper thread to wait for
            self.touched = True
            self._before_touch()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.pauses:
            self.touch()
        return function(*args, **(kwargs or {}))

    # Torch keeps its modes on a stack, so ours can leave it or enter it only where no user's mode lies above.

    def pause(self) -> None:
        """Let our own code pass."""
        self.pauses += 1
        if self.active and _get_current_function_mode() is self:
            self.__exit__(None, None, None)
            self.active = False

    def resume(self, wanted: bool) -> None:
        self.pauses -= 1
        if wanted and not (self.pauses or self.active) and _get_current_function_mode() is self._mode_below:
            self.__enter__()
            self.active = True


class Contents:
    """Some dicts and lists, and what they held when this was made."""

    def __init__(self, containers: list[Any]) -> None:
        self._empty = [each for each in containers if not each]
        self._views = [each.values() if isinstance(each, dict) else each for each in containers if each]
        self._items = [*chain.from_iterable(self._views)]

    def changed(self) -> bool:
        try:  # `!=` is quick, since an item that is still the same object is not looked into
            return any(self._empty) or [*chain.from_iterable(self._views)] != self._items
        except RuntimeError, ValueError:  # a tensor or an array was replaced, and `!=` gave many answers
            return True


class Snapshot:
    """Some weights, and the values that they had when this was made."""

    def __init__(self, weights: Iterable[th.Tensor]) -> None:
        self._weights = list(weights)
        self.values = [weight.detach().clone() for weight in self._weights]

    def changed(self) -> bool:
        return not all(map(th.equal, self._weights, self.values, strict=True))

    def restore(self) -> None:
        for weight, value in zip(self._weights, self.values, strict=True):
            weight.data.copy_(value)


def shared_with_numpy(weight: th.Tensor) -> bool:
    """Return whether somebody may hold an array that can write to this weight unseen."""
    memory = weight.untyped_storage()
    # `.numpy()` pins the memory's size for good. The two users that are always there are `weight` and `memory`.
    return weight.is_cpu and not memory.resizable() and th._C._storage_Use_Count(memory._cdata) > 2
