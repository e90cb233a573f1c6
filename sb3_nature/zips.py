"""Making a model's zip open elsewhere: without this package, and under another version of Python."""

import base64
import importlib.util
import itertools
import json
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Collection
from typing import Any

import cloudpickle
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature import policies
from sb3_nature.errors import UserError
from sb3_nature.networks import NatureExtractor
from sb3_nature.optimizers import NatureRMSprop

#: SB3 makes a replay as it loads a model. For a million stacks of frames, its own would ask for 56 GB.
_MOST_STOCK_REPLAY_BYTES = 2**30
_OUR_POLICIES = (policies.MlpPolicy, policies.NaturePolicy, policies.Nips2013Policy, policies.TutorialPolicy)


class _Call:
    """Is unpickled as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


class _Either:
    """Is unpickled as `ours` where this package is installed, and elsewhere as `stock`."""

    __slots__ = ("__dict__", "_stock")  # SB3 also writes the `__dict__` as text, for people and `plain_attributes`

    def __init__(self, ours: Any, stock: Any) -> None:
        self.with_sb3_nature, self._stock = ours, stock

    def __reduce__(self) -> Any:
        # A pickle has no `if`. This is `pickle.loads(ours) if find_spec("sb3_nature") else stock`, made of calls.
        installed = _Call(map, importlib.util.find_spec, ["sb3_nature"])
        ours = _Call(itertools.compress, [cloudpickle.dumps(self.with_sb3_nature)], installed)
        return next, (_Call(map, pickle.loads, ours), self._stock)


def _stock_policy_kwargs(policy: DQNPolicy) -> dict[str, Any] | None:
    """Return what makes SB3's `DQNPolicy` the same network, or None if nothing does."""
    if type(policy) not in (*_OUR_POLICIES, *DQN.policy_aliases.values()):
        return None
    if any(getattr(policy, name, None) for name in policies.NETWORK_OPTIONS):
        return None
    names = "net_arch activation_fn normalize_images features_extractor_class features_extractor_kwargs"
    kwargs = {name: getattr(policy, name) for name in (*names.split(), "optimizer_class", "optimizer_kwargs")}
    if type(extractor := policy.q_net.features_extractor) is NatureExtractor:
        if extractor.mixing is not None or len(extractor.linear) > 2:
            return None
        kwargs["features_extractor_class"] = NatureCNN
        kwargs["features_extractor_kwargs"] = {"features_dim": extractor.features_dim}
    if policy.optimizer_class is NatureRMSprop:
        kwargs["optimizer_class"] = RMSpropTFLike  # the same rule, once it is under way
    return kwargs


def portable_attributes(model: DQN) -> dict[str, Any]:
    """Return stand-ins for the attributes that name this package, if the network is one that SB3 has."""
    if (policy_kwargs := _stock_policy_kwargs(model.policy)) is None:
        return {}
    stock = {"policy_class": DQNPolicy, "policy_kwargs": policy_kwargs, "lr_schedule": None}
    stock |= {"replay_buffer_class": None, "replay_buffer_kwargs": {}}
    stock |= {name: None for name in ("loss", "optimizer") if not isinstance(getattr(model, name), str | None)}
    if type(rate := model.learning_rate).__module__.startswith("rl_zoo3."):  # a config's `lin_`
        stock["learning_rate"] = LinearSchedule(rate(1), rate(0), 1)  # type: ignore[operator]
    space = model.observation_space
    if space.shape and space.dtype:
        pair_bytes = 2 * space.dtype.itemsize * th.Size(space.shape).numel()
        if model.buffer_size > (most := _MOST_STOCK_REPLAY_BYTES // pair_bytes):
            stock["buffer_size"] = most
    return {name: _Either(getattr(model, name), value) for name, value in stock.items()}


class UnreadableRate:
    """Stands for a learning rate that was saved as code of another Python. The model opens and plays without it."""

    def __init__(self, version: str) -> None:
        self.version, self.loading = version, True

    def __call__(self, progress_remaining: float) -> float:
        if self.loading:
            return 0.0
        raise UserError(
            f"This model's learning rate is a function that Python {self.version} saved, and no other version can "
            "run it. To train on, give the rate again: `load(..., learning_rate=...)`, or `-params learning_rate:...`."
        )


def finish_loading(model: Any) -> None:
    if isinstance(model.learning_rate, UnreadableRate):
        model.learning_rate.loading = False


def stand_ins_for_old_code(path: Any, replaced: Collection[str]) -> dict[str, Any]:
    """Return `custom_objects` for the functions that another version of Python has pickled. Running one would crash.

    :param replaced: the attributes that the caller gives anyway
    """
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            about = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
            version = "".join(re.findall(r"Python: (\d+\.\d+)", about)) or "3"
            data = {} if version == "{}.{}".format(*sys.version_info) else json.loads(archive.read("data"))
    except zipfile.BadZipFile, KeyError, ValueError:
        return {}  # SB3 says what is wrong
    finally:
        if file is not path:
            file.close()
    pickled = {name: each[":serialized:"] for name, each in data.items() if isinstance(each, dict) and ":type:" in each}
    with_code = {name for name, text in pickled.items() if b"CodeType" in base64.b64decode(text)}
    stand_ins = {"learning_rate": UnreadableRate(version), "lr_schedule": None, "exploration_schedule": None}
    for name in sorted(with_code - {*stand_ins, *replaced}):
        raise UserError(
            f"`{name}` in {path} holds code that Python {version} saved, and no other version can run it. "
            f"Define it again, and give it to `load` as `custom_objects={{'{name}': ...}}`."
        )
    return {name: stand_ins.get(name) for name in with_code}
