"""A run's one record of its settings: what is printed, what `config.yml` holds, and what `resume` rebuilds from."""

from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.utils import SimpleLinearSchedule
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.utils import ConstantSchedule

from sb3_nature import policies, settings
from sb3_nature.checkpoints.env_state import is_plain
from sb3_nature.dqn import NatureDQN
from sb3_nature.optimizers import OPTIMIZERS
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.zoo import config
from sb3_nature.zoo.dotted import dotted_name, with_classes, with_names

Record = dict[str, Any]
_STOCK_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)  # which SB3 chooses by itself
_SAME_NETWORK = {DQN.policy_aliases[name]: NatureDQN.policy_aliases[name] for name in DQN.policy_aliases}


def read_record(params_folder: Path) -> Record:
    """Return a run's `config.yml`. As the zoo writes it, it may hold classes."""
    path = params_folder / "config.yml"
    return dict(load_yaml(path.read_bytes(), str(path), yaml.UnsafeLoader) or {})


def is_whole(record: Record) -> bool:
    """Releases up to 0.4 stored only the settings that were given."""
    return "algorithm" in record


def whole(block: Record, model: NatureDQN) -> Record:
    """Return the record of a model that was made from this block: each setting, as the model holds it."""
    defaults = {name: each.default for name, each in settings.RUN.items() if each.default is not None}
    record = defaults | block | settings.plain_values(vars(model))
    record.pop("fine_tune", None)
    if model.exploration_steps is not None:
        del record["exploration_fraction"]
    return dict(sorted(record.items()))


def in_zip(path: Path | str) -> Record | None:
    """Return the record of the run that saved a zip, if it has that."""
    text = plain_attributes(path).get("run_settings")
    return text and load_yaml(text, str(path), yaml.UnsafeLoader)


def of_model(path: Path | str) -> Record:
    """Return the settings that a saved model holds, ours or stock, as a config would give them."""
    model = config.algorithm_of(path).load(path, device="cpu", buffer_size=1)
    record = settings.plain_values(vars(model)) | {"buffer_size": int(plain_attributes(path)["buffer_size"])}
    if isinstance(rate := model.learning_rate, ConstantSchedule | SimpleLinearSchedule):
        record["learning_rate"] = rate.val if isinstance(rate, ConstantSchedule) else f"lin_{rate.initial_value}"
    if model.exploration_steps is not None:
        del record["exploration_fraction"]
    given = dict(model.policy_kwargs)
    record |= {name: given.pop(name) for name in policies.NETWORK_OPTIONS if name in given}
    for name, argument in (("optimizer", "optimizer_class"), ("optimizer_kwargs", "optimizer_kwargs")):
        if getattr(model, name) is not None:
            record[name] = dotted_name(getattr(model, name))
            given.pop(argument, None)
    record |= {"policy": dotted_name(model.policy_class), "policy_kwargs": with_names(given)}
    record |= {"loss": dotted_name(model.loss), "n_envs": model.n_envs, "algorithm": config.algorithm_name(type(model))}
    if model.replay_buffer_class not in _STOCK_BUFFERS:
        record["replay_buffer_class"] = dotted_name(model.replay_buffer_class)
        record["replay_buffer_kwargs"] = model.replay_buffer_kwargs
    return {name: value for name, value in record.items() if value != {}}


def _policy_arguments(record: Record) -> Record:
    return with_classes({"policy_kwargs": record.get("policy_kwargs") or {}})["policy_kwargs"]


def _meaning(name: str, record: Record) -> Any:
    """Return a setting in a form in which its different spellings are equal."""
    value = record.get(name)
    if name == "policy":
        kind = NatureDQN.policy_aliases.get(value) or settings.import_class(name, value)  # type: ignore[arg-type]
        return _SAME_NETWORK.get(kind, kind)
    if name == "optimizer":
        named = OPTIMIZERS.get(value) or settings.import_class(name, value)  # type: ignore[arg-type]
        return named or _policy_arguments(record).get("optimizer_class", OPTIMIZERS["adam"])
    if name == "callback":  # it may be an object, which equals no copy of itself
        return yaml.dump(value or None)
    if name == "policy_kwargs":
        return {key: list(each) if isinstance(each, tuple) else each for key, each in _policy_arguments(record).items()}
    return (value or None) if name in config.SETTINGS and name not in ("target_score", "exploration_steps") else value


def refuse_changes_of_fixed(earlier: Record, changes: Record) -> None:
    """Raise for a setting that a model which has begun to learn cannot change."""
    for name in changes:
        if config.is_fixed(name) and name in earlier:
            was, wanted = _meaning(name, earlier), _meaning(name, earlier | changes)
            if (was | wanted if name == "policy_kwargs" else wanted) != was:
                raise settings.refuse_change(
                    name, changes[name], dotted_name(was) if name == "optimizer" else earlier[name]
                )


def differences(earlier: Record, later: Record) -> list[str]:
    return [name for name in sorted({*earlier, *later}) if _meaning(name, earlier) != _meaning(name, later)]


def effects_of_own_arguments(earlier: Record, later: Record) -> Record:
    """Return the attributes that a subclass's constructor sets otherwise under the later values of its arguments.

    A saved model does not go through the constructor again, so what that works out from them would stay as it was.
    """
    name, made = later.get("algorithm", settings.RUN["algorithm"].default), []
    own = config.own_arguments(name)
    if not (changed := [each for each in differences(earlier, later) if each in own]) or earlier["algorithm"] != name:
        return {}
    for block in (earlier, later):
        arguments = {each: block[each] for each in own if each in block}
        model = settings.import_class("algorithm", name)("MlpPolicy", None, _init_setup_model=False, **arguments)
        made.append({key: value for key, value in vars(model).items() if is_plain(value)})
    effects = {key: value for key, value in made[1].items() if repr(value) != repr(made[0].get(key))}
    if not effects or any(map(config.is_fixed, effects)):
        raise settings.refuse_change(changed[0], later.get(changed[0]), earlier.get(changed[0], "its default"))
    return effects
