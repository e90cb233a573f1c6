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
from sb3_nature.protocol import game_name
from sb3_nature.runs import names
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.zoo import config, config_files, record
from sb3_nature.zoo.record import Record

#: The settings that decide what a step's observation and reward are
OF_THE_ENV = ("env_wrapper", "vec_env_wrapper", "env_kwargs")


class Continuation:
    """Call `settings`, make the envs from those, and then call `load`."""

    def __init__(self, model_zip: Path) -> None:
        self.model_zip, found = model_zip, record.in_zip(model_zip)
        if found is None and (file := next(model_zip.parent.glob("*/config.yml"), None)) is not None:
            found = record.read_record(file.parent)
        #: How the envs and callbacks of the model's run were made, if its zip or its folder says so
        self.of_run = found and {name: value for name, value in found.items() if name not in settings.ALGORITHM}
        self._attributes: Record = {}  # that follow from a subclass's changed arguments
        self._why_no_replay = ""

    def settings(self, base: Record, changes: Record, env_id: str) -> Record:
        """Return the settings to go on with: the model's own, with those that were asked for on top.

        :param base: for the envs and callbacks
        :param changes: from `-conf` and `-params`
        """
        changes = config.clean({"algorithm": config.algorithm_of(self.model_zip), **changes}, whole_block=False)
        if changes.get("fine_tune") and "env_wrapper" not in changes:
            base = base | _image_for_game(self.model_zip, base, env_id)
        of_model = record.of_model(self.model_zip)
        of_run = {"normalize": False, "frame_stack": None, **self.of_run} if self.of_run else {}
        earlier = {"policy_kwargs": None, **of_run, **of_model}
        record.refuse_changes_of_fixed(earlier, changes)
        fixed = {name: value for name, value in earlier.items() if config.is_fixed(name)}
        block = config.layered({**base, **of_model}, changes) | fixed
        if "learning_rate" not in block:
            fix = "Give one: -params learning_rate:1e-4."
            raise UserError(f"The learning rate of {self.model_zip} is a Python function. {fix}")

        effects = record.effects_of_own_arguments(earlier, block)
        self._attributes = {name: value for name, value in effects.items() if name not in config.SETTINGS}
        if changes.get("fine_tune"):
            self._why_no_replay = "It is of another game."
        elif of_run and (other := [name for name in record.differences(of_run, block) if name in OF_THE_ENV]):
            self._why_no_replay = f"Its steps were played with another `{other[0]}`."
        return block | {name: value for name, value in effects.items() if name not in {*self._attributes, *changes}}

    def load(self, env: VecEnv, algorithm: type[NatureDQN], **arguments: Any) -> NatureDQN:
        """Return the model with its settings changed, and with the replay that lies beside it, if one fits."""
        changeable = {name: value for name, value in arguments.items() if not config.is_fixed(name)}
        changeable = {"replay_buffer_class": None, "replay_buffer_kwargs": {}, **changeable, **self._attributes}
        if "stats_window_size" in changeable:
            changeable |= {"_stats_window_size": changeable.pop("stats_window_size"), "ep_info_buffer": None}
        model = algorithm.load(self.model_zip, env, **changeable)
        vars(model).pop("evaluation_score", None)
        if problem := self._why_no_replay or _take_replay(model, self.model_zip.parent):
            refill = f"{model.learning_starts:,} steps refill it before learning goes on"
            print(f"The replay is not there, so {refill}. {problem}")
        print(f"Going on from step {model.num_timesteps:,}, with {model.replay_size:,} steps in the replay.")
        return model


def _image_for_game(model_zip: Path, earlier: Record, env_id: str) -> Record:
    """Return the wrappers of the new game's file, if the model had those of its own game's: each has its own crop."""
    game = plain_attributes(model_zip).get("game")
    if not (game and config_files.is_atari(env_id)):
        return {}
    old, new = (
        config_files.block_for(str(config_files.default_file(each, True)), f"{each}NoFrameskip-v4")["env_wrapper"]
        for each in (game, game_name(env_id))
    )
    if earlier.get("env_wrapper") == old:
        return {"env_wrapper": new}
    print(f"The image is made as it was for {game}, with the same crop. To change that, give -conf or `env_wrapper`.")
    return {}


def _take_replay(model: NatureDQN, folder: Path) -> str:
    """Fill the model's buffer from the zoo's pickle or the checkpoint. Return why not, if neither fits."""
    pickled, path = folder / names.REPLAY_PICKLE, folder / names.CHECKPOINT
    try:
        checkpoint = archive.read(path)
    except CheckpointError as error:
        return _take_pickle(model, pickled) if pickled.exists() else str(error)
    if (game := checkpoint["identity"]["game"]) != model.game:
        return f"The one in {folder} is of {game}."
    steps = (checkpoint["replay"] or {}).get("added", 0)
    # The pickle is written when a run finishes, so it falls behind if that run is then resumed.
    if pickled.exists() and not _take_pickle(model, pickled) and getattr(model.replay_buffer, "added", steps) >= steps:
        return ""
    return "" if restore_replay(model, checkpoint["replay"]) or model.replay_size else f"{folder} has none that fits."


def _take_pickle(model: NatureDQN, pickled: Path) -> str:
    own = model.replay_buffer
    try:
        model.load_replay_buffer(pickled)
    except UserError as error:
        return str(error)
    loaded, model.replay_buffer = model.replay_buffer, own
    if isinstance(loaded, ColumnReplayBuffer):
        fits = restore_replay(model, loaded.state_dict())
    elif fits := loaded.buffer_size == own.buffer_size:
        model.replay_buffer, model.replay_buffer_class = loaded, type(loaded)
    return "" if fits else f"{pickled} is of another kind or size."
