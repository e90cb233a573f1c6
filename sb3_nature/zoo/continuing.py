"""The zoo's `-i`: a new run that goes on from a saved model."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_nature import settings
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.checkpoints import archive
from sb3_nature.checkpoints.training_state import restore_replay
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError, UserError
from sb3_nature.runs import names
from sb3_nature.zoo import config, record
from sb3_nature.zoo.record import Record


def settings_of_run(model_zip: Path) -> Record | None:
    """Return how the envs and callbacks of the model's run were made, if its zip or its folder says so."""
    if (found := record.in_zip(model_zip)) is not None:
        return found
    if (file := next(model_zip.parent.glob("*/config.yml"), None)) is not None:
        return {k: v for k, v in record.read_record(file.parent).items() if k not in settings.ALGORITHM}
    return None


def continued(model_zip: Path, base: Record, changes: Record) -> Record:
    """Return the settings to go on with: the model's own, with those that were asked for on top.

    :param base: for the envs and callbacks
    :param changes: from `-conf` and `-params`
    """
    of_model, of_run = record.of_model(model_zip), settings_of_run(model_zip)
    earlier = {
        "policy_kwargs": None,
        **({"normalize": False, "frame_stack": None, **of_run} if of_run else {}),
        **of_model,
    }
    record.refuse_changes_of_fixed(earlier, changes)
    fixed = {name: value for name, value in earlier.items() if name in config.SETTINGS and config.SETTINGS[name].fixed}
    block = config.layered({**base, **of_model}, changes) | fixed
    if "learning_rate" not in block:
        raise UserError(f"The learning rate of {model_zip} is a Python function. Give one: -params learning_rate:1e-4.")
    return block


def load_model(
    model_zip: Path, env: VecEnv, algorithm: type[NatureDQN], fine_tune: bool, **arguments: Any
) -> NatureDQN:
    """Return the model with its changeable settings changed, and with the replay that lies beside it, if one fits."""
    fixed = {"policy", *(name for name, setting in settings.ALGORITHM.items() if setting.fixed)}
    changeable = {name: value for name, value in arguments.items() if name not in fixed}
    changeable = {"replay_buffer_class": None, "replay_buffer_kwargs": {}, **changeable}
    if "stats_window_size" in changeable:
        changeable |= {"_stats_window_size": changeable.pop("stats_window_size"), "ep_info_buffer": None}
    model = algorithm.load(model_zip, env, fine_tune=fine_tune, **changeable)
    vars(model).pop("evaluation_score", None)
    if problem := "It is of another game." if fine_tune else _take_replay(model, model_zip.parent):
        print(
            f"The replay is not there, so {model.learning_starts:,} steps refill it before learning goes on. {problem}"
        )
    print(f"Going on from step {model.num_timesteps:,}, with {model.replay_size:,} steps in the replay.")
    return model


def _take_replay(model: NatureDQN, folder: Path) -> str:
    """Fill the model's buffer from the zoo's pickle, or else from the checkpoint. Return why not, if neither fits."""
    own, pickled, checkpoint = model.replay_buffer, folder / names.REPLAY_PICKLE, folder / names.CHECKPOINT
    try:
        if not pickled.exists():
            return (
                "" if restore_replay(model, archive.read(checkpoint)["replay"]) else f"{checkpoint} has none that fits."
            )
        model.load_replay_buffer(pickled)
    except (CheckpointError, UserError) as error:
        return str(error)
    loaded, model.replay_buffer = model.replay_buffer, own
    if isinstance(loaded, ColumnReplayBuffer):
        fits = restore_replay(model, loaded.state_dict())
    elif fits := loaded.buffer_size == own.buffer_size:
        model.replay_buffer, model.replay_buffer_class = loaded, type(loaded)
    return "" if fits else f"{pickled} is of another kind or size."
