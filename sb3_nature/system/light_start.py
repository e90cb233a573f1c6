"""Starting a process that only steps envs, where there is no fork, without the seconds and memory that torch takes.

A new Python process would import the main program again, and with SB3's env classes all of SB3 and torch. Here those
imports are put off until something really uses them, so any env works, and a usual one never pays for them.
"""

import importlib
import importlib.util
import multiprocessing.spawn
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

#: Envs and wrappers from these behave the same whatever the main program has done
LIBRARIES = ("ale_py", "gymnasium", "rl_zoo3", "sb3_nature", "stable_baselines3")
#: Importing one of these imports torch. The modules inside them that envs need do not.
_PUT_OFF = ("stable_baselines3", "stable_baselines3.common.utils", "rl_zoo3", "sb3_nature.checkpoints")
#: SB3's env modules import these, for annotations and for functions that an env seldom calls
_NAMED_ONLY = ("torch", "torch.nn", "torch.nn.functional", "cv2")
_ENV_MODULES = ("stable_baselines3.common.env_util", "sb3_nature.vec_envs")


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _put_off(name: str) -> None:
    """Register a module with none of its code run. That runs when a name is missed in it."""
    spec: Any = importlib.util.find_spec(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)

    def run_now(missed: str) -> Any:
        # `from package import name` asks here first, also for a module inside the package.
        inner = spec.submodule_search_locations and importlib.util.find_spec(f"{name}.{missed}")
        if inner or (missed.startswith("__") and missed not in ("__all__", "__version__")):
            raise AttributeError(missed)
        del module.__getattr__
        spec.loader.exec_module(module)
        return getattr(module, missed)

    module.__getattr__ = run_now  # type: ignore[method-assign]
    if (parent := name.rpartition(".")[0]) in sys.modules:
        setattr(sys.modules[parent], name.rpartition(".")[2], module)


class _StandIn(ModuleType):
    """Takes a library's place while SB3's env modules load. After that it passes everything on to the real one."""

    loading = True

    def __getattr__(self, name: str) -> Any:
        if not _StandIn.loading:
            return getattr(importlib.import_module(self.__name__), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return sys.modules.get(f"{self.__name__}.{name}") or _Anything


class _AnyName(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


class _Anything(metaclass=_AnyName):
    """Stands for a class in an annotation, or for OpenCV's switch of a graphics card, which the parent has too."""

    def __init__(self, *args: Any) -> None:
        pass


def _import_env_modules() -> None:
    for name in _PUT_OFF:
        _put_off(name)
    sys.modules.update({name: _StandIn(name) for name in _NAMED_ONLY})
    try:
        for name in _ENV_MODULES:
            importlib.import_module(name)
    finally:
        _StandIn.loading = False
        for name in _NAMED_ONLY:
            del sys.modules[name]


class MainProgram:
    """The parent's main program, for a worker to import only if it must: that is what `spawn` does at each start."""

    def __init__(self) -> None:
        name = getattr(sys.modules["__main__"].__spec__, "name", None)
        data = {} if is_library(name) else multiprocessing.spawn.get_preparation_data("")
        self._how = {key: value for key, value in data.items() if key.startswith("init_main")}

    def load(self) -> bool:
        """Return whether there was anything to import."""
        how, self._how = self._how, {}
        process: Any = multiprocessing.current_process()
        process._inheriting = True  # so a program with no `if __name__ == "__main__"` is told so, and starts no more
        try:
            multiprocessing.spawn.prepare(how)
        finally:
            del process._inheriting
        return bool(how)

    def unpickle(self, data: bytes) -> Any:
        with suppress(AttributeError):
            return pickle.loads(data)
        self.load()
        return pickle.loads(data)


def _run(target: bytes, *args: Any) -> None:
    if sys.modules.keys().isdisjoint(_PUT_OFF + _NAMED_ONLY):  # a start-up hook of Python may have been quicker
        _import_env_modules()
    pickle.loads(target)(*args)


def start_without_main(target: Callable[..., None], *args: Any) -> Any:
    """Start a new Python process that calls `target(*args)` and does not import the main program. Return it."""
    process = multiprocessing.get_context("spawn").Process(target=target, args=args)
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = main
    return process


def start_lightly(target: Callable[..., None], *args: Any) -> Any:
    """The same, with torch put off. The arguments are unpickled before that, so they must not need SB3."""
    return start_without_main(_run, pickle.dumps(target), *args)
