"""The six places where the zoo is changed. Each passes on to the zoo's own code whatever is not ours."""

import argparse
import importlib
import inspect
from contextlib import suppress
from types import ModuleType
from typing import Any

import rl_zoo3.utils
from stable_baselines3 import DQN

from sb3_nature.errors import UserError, one_line_errors, opening_model
from sb3_nature.protocol import EVALUATION_EPSILON
from sb3_nature.runs.model_zips import is_ours
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.vec_envs.access import play_real_games
from sb3_nature.zoo.dotted import with_classes


class ZooDQN(DQN):
    """Stands at `ALGOS["dqn"]` and makes or loads a stock `DQN`, unless the config or the zip is ours."""

    def __new__(cls, *args: Any, algorithm: type[DQN] = DQN, **kwargs: Any) -> Any:
        return algorithm(*args, **kwargs)

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        from sb3_nature.zoo.config import algorithm_of

        with one_line_errors(), opening_model(path):
            if not is_ours(path):
                return DQN.load(path, *args, **kwargs)
            # `enjoy` or `record_video`. Left alone, a model plays at the epsilon of the step at which it was saved.
            return algorithm_of(path).load(path, *args, **{"exploration_rate": EVALUATION_EPSILON, **kwargs})


def _redirect_manager(stock: Any) -> None:
    """Make `ExperimentManager(...)` give our subclass for our runs, and take dotted class names in all runs.

    The class itself is changed, since `train` may already hold it.
    """

    def choose(cls: type, *args: Any, **kwargs: Any) -> Any:
        if cls is stock and (args or kwargs):
            given = inspect.signature(vars(stock)["__init__"]).bind(None, *args, **kwargs).arguments
            if given["algo"] == "dqn":
                from sb3_nature.zoo.manager import NatureManager

                cls = NatureManager if NatureManager.claims(given) else stock
        return object.__new__(cls)

    def preprocess_with_classes(self: Any, hyperparams: dict[str, Any]) -> Any:
        with one_line_errors():
            return preprocess(self, with_classes(hyperparams))

    stock.__new__ = staticmethod(choose)
    preprocess, stock._preprocess_hyperparams = stock._preprocess_hyperparams, preprocess_with_classes


class _StillLoading(ModuleType):
    """`exp_manager` imports this hook before it defines its class. So the class is redirected when first asked for."""

    @property
    def ExperimentManager(self) -> type:
        self.__class__ = ModuleType  # type: ignore[assignment]
        _redirect_manager(self.ExperimentManager)
        return self.ExperimentManager


def _read_params_as_yaml_too() -> None:
    """Let `-params` take `precision:fp32` or `dueling:true`. The zoo reads values as Python, and dies on these."""
    store = rl_zoo3.utils.StoreDict.__call__

    def store_leniently(
        self: Any, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None
    ) -> None:
        found = {}
        for item in values:
            key, _, text = item.partition(":")
            with suppress(NameError, SyntaxError, AttributeError):
                store(self, parser, namespace, [item], option)
                if not inspect.isbuiltin(value := getattr(namespace, self.dest)[key]):  # `min` is meant as a word
                    found[key] = value
                    continue
            try:
                found[key] = load_yaml(text, f"`{item}`, which is not Python,")
            except UserError as error:
                parser.error(f"{' '.join(str(error).split())} Write it as key:value.")
        setattr(namespace, self.dest, found)

    rl_zoo3.utils.StoreDict.__call__ = store_leniently  # type: ignore[assignment, method-assign]


def _find_agents_without_a_folder() -> None:
    find = rl_zoo3.utils.get_model_path

    def find_ours_first(exp_id: int, folder: str, algo: str, env_name: Any, *args: Any, **kwargs: Any) -> Any:
        from sb3_nature.zoo import enjoying

        if algo != "dqn" or not enjoying.names_no_folder(folder):
            return find(exp_id, folder, algo, env_name, *args, **kwargs)
        with one_line_errors():
            exp_id, folder = enjoying.choose(env_name, exp_id)
            try:
                prefix, *paths = find(exp_id, folder, "" if exp_id < 0 else algo, env_name, *args, **kwargs)
            except ValueError as error:  # the zoo would answer it with a download
                raise UserError(f"{error}.") from error
        return prefix.replace(f"--{env_name}", f"-dqn-{env_name}"), *paths

    rl_zoo3.utils.get_model_path = find_ours_first  # type: ignore[assignment]


def install() -> None:
    _find_agents_without_a_folder()
    rl_zoo3.utils.ALGOS["dqn"] = ZooDQN
    _read_params_as_yaml_too()
    # Only `create_test_env` uses this name there, for `enjoy` and `record_video`.
    make_vec_env = rl_zoo3.utils.make_vec_env
    rl_zoo3.utils.make_vec_env = lambda *args, **kwargs: play_real_games(make_vec_env(*args, **kwargs))
    module = importlib.import_module("rl_zoo3.exp_manager")
    if "ExperimentManager" in vars(module):
        _redirect_manager(module.ExperimentManager)
    else:
        module.__class__ = _StillLoading
