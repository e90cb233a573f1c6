"""A run's saved model, and envs as it saw them in training."""

import contextlib
import copy
import inspect
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import yaml
from rl_zoo3.utils import create_test_env, get_saved_hyperparams
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_nature import zips
from sb3_nature.errors import UserError, opening_model
from sb3_nature.networks import QuantileMean
from sb3_nature.protocol import EVALUATION_EPSILON, FRAME_CAP, game_name
from sb3_nature.runs import names
from sb3_nature.runs.finding import PLAYABLE
from sb3_nature.runs.folder import Run
from sb3_nature.runs.loose import CallbackRun, ZipRun
from sb3_nature.runs.model_zips import is_ours
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.vec_envs import SerialVecEnv
from sb3_nature.vec_envs.access import as_agent_sees, map_envs
from sb3_nature.zoo import config, config_files

_OWN_ENV = "In Python, give a function that makes the env: sb3_nature.Run(path, env=my_function)."


class Agent(NamedTuple):
    model: DQN | QRDQN
    make_env: Callable[..., GymEnv]  #: makes one env, capped as the paper's evaluation is; takes `env_kwargs`
    atari: bool

    @property
    def epsilon(self) -> float:
        """The paper's 0.05 on Atari, and greedy elsewhere."""
        return EVALUATION_EPSILON if self.atari else 0.0

    @property
    def player(self) -> DQN | QNetwork:
        """What `Arena` takes. QR-DQN's network gains a last layer, the mean of its quantiles."""
        if isinstance(self.model, DQN):
            return self.model
        own = self.model.quantile_net
        spaces = own.observation_space, own.action_space
        network = QNetwork(*spaces, own.features_extractor, own.features_dim, normalize_images=own.normalize_images)
        by_action = nn.Unflatten(1, (own.n_quantiles, int(own.action_space.n)))
        network.q_net = nn.Sequential(*own.quantile_net, by_action, QuantileMean())
        return network


def env_from_settings(env_id: str, settings: dict[str, Any], statistics: Path = Path(), **env_kwargs: Any) -> VecEnv:
    """Make one env for whole games, as a zoo config describes it.

    :param statistics: the folder that holds `VecNormalize`'s
    """
    cap = {"max_num_frames_per_episode": FRAME_CAP} if config_files.is_atari(env_id) else {}
    with contextlib.redirect_stdout(io.StringIO()):
        return create_test_env(
            env_id,
            stats_path=str(statistics),
            should_render=False,
            hyperparams={"normalize": False, "normalize_kwargs": {}, **copy.copy(settings)},
            vec_env_cls=SerialVecEnv,
            env_kwargs={**cap, **(settings.get("env_kwargs") or {}), **env_kwargs},
        )


def _zoo_settings(run: Run) -> dict[str, Any]:
    config_files.import_packages(run.args.get("gym_packages"))
    settings, _ = get_saved_hyperparams(str(run.params_folder), test_mode=True)
    return settings | ({"env_kwargs": run.args["env_kwargs"]} if run.args.get("env_kwargs") else {})


def _assumed_settings(run: CallbackRun) -> dict[str, Any]:
    """For a zip that does not say how its env was made: the wrappers that such a model most likely had."""
    if not config_files.is_atari(run.env_id):
        print(f"{run.model_zip} does not say how its env was made, so it plays {run.env_id} with no wrappers.")
        return {}
    ours = is_ours(run.model_zip) and "env_recipe" not in run.saved  # since then, only SB3's wrappers go unrecorded
    file = config_files.default_file(run.game, atari=True) if ours else config.ZOO_FILE
    block = config_files.block_for(str(file), run.env_id)
    print(
        f"{run.model_zip} does not say how its env was made, so it gets 4 stacked frames of {block['env_wrapper'][0]}."
    )
    if not ours and gym.spec(run.env_id).kwargs["frameskip"] != 1:
        raise UserError(
            f"{run.env_id} skips frames by itself, and SB3's AtariWrapper would skip again. Give "
            f"{run.game}NoFrameskip-v4, if the model was trained on that. {_OWN_ENV}"
        )
    return block


def _loose_settings(run: CallbackRun) -> dict[str, Any]:
    if not run.names_env:
        raise UserError(f"{run.model_zip} does not name its env. Give the env's id with --env.")
    recipe = load_yaml(run.saved.get("env_recipe") or "{}", str(run.model_zip), yaml.UnsafeLoader)
    of_zoo_run = run.saved.get("run_settings")
    if "unknown" in recipe and not of_zoo_run:
        raise UserError(f"{run.model_zip} could not note how to make {', '.join(recipe['unknown'])}. {_OWN_ENV}")
    if run.env_id not in gym.registry and recipe.get("module") not in (None, "__main__"):
        config_files.import_packages([recipe["module"]])
    config_files.require_env(run.env_id)
    if (game := run.saved.get("game")) not in (None, game_name(run.env_id)):
        raise UserError(f"{run.model_zip} is a model of {game}, not of {run.game}. Give an id of that game.")
    if of_zoo_run and (not recipe or "unknown" in recipe):
        recipe = load_yaml(of_zoo_run, str(run.model_zip), yaml.UnsafeLoader)
    if recipe.get("normalize") and (isinstance(run, ZipRun) or not (run.folder / names.NORMALIZATION).exists()):
        raise UserError(f"{run.model_zip} needs its `VecNormalize` statistics. Give its run's folder. {_OWN_ENV}")
    return recipe or _assumed_settings(run)


def env_maker(run: Run) -> Callable[..., VecEnv]:
    """Return a function that makes one env as the run's model saw it. Its keywords go to the env."""
    loose = isinstance(run, CallbackRun) and not getattr(run, "zoo_run", None)
    settings = _loose_settings(run) if loose else _zoo_settings(run)  # type: ignore[arg-type]
    config_files.require_env(run.env_id)
    return partial(env_from_settings, run.env_id, settings, run.params_folder)


def _cap_frames(env: gym.Env) -> None:
    ale: Any = getattr(env.unwrapped, "ale", None)
    if ale and not 0 < ale.getInt("max_num_frames_per_episode") < FRAME_CAP:
        ale.setInt("max_num_frames_per_episode", FRAME_CAP)  # it holds from the seeded reset that starts each lane


def _own_env(make_env: Callable[..., GymEnv], **env_kwargs: Any) -> VecEnv:
    try:
        inspect.signature(make_env).bind(**env_kwargs)
    except TypeError as error:
        raise UserError(f"Let the env's function take `**env_kwargs`, and pass them on to the env: {error}.") from error
    if (env := as_agent_sees(make_env(**env_kwargs))).num_envs != 1:
        raise UserError(f"The env's function makes {env.num_envs} envs. For games, let it make one.")
    map_envs(env, _cap_frames)
    return env


def load_model(run: Run, best: bool = False, **kwargs: Any) -> DQN | QRDQN:
    """Load one of our models, or a stock DQN or QR-DQN. Keywords go to SB3's `load`."""
    if (algo := run.args["algo"]) not in PLAYABLE:
        raise UserError(f"{run.model_zip} is a model of {algo or 'another algorithm'}. Give a DQN or QR-DQN run.")
    config_files.import_packages(run.args.get("gym_packages"))
    path = run.model(best)
    if is_ours(path):
        return config.algorithm_of(path).load(path, **kwargs)
    given = kwargs.pop("custom_objects", None) or {}
    with opening_model(path):
        kind = QRDQN if algo == "qrdqn" else DQN
        model = kind.load(path, custom_objects=zips.stand_ins_for_old_code(path, given) | given, **kwargs)
    zips.finish_loading(model)
    return model


def load_agent(run: Run, best: bool = False, make_env: Callable[..., GymEnv] | None = None) -> Agent:
    """Load a run's model on the CPU, to play.

    :param make_env: in place of the env that the run describes
    """
    model = load_model(run, best, device="cpu", buffer_size=1)
    try:
        make = partial(_own_env, make_env) if make_env else env_maker(run)
        env = as_agent_sees(make())
    except AttributeError as error:
        if "__main__" not in str(error):
            raise
        raise UserError(
            f"{run.model_zip} needs a class of the program that trained it ({error}). {_OWN_ENV}"
        ) from error
    with contextlib.closing(env):
        if (env.observation_space.shape, env.action_space) != (model.observation_space.shape, model.action_space):
            raise UserError(
                f"{run.model(best)} takes {model.observation_space} and gives {model.action_space}, but this env has "
                f"{env.observation_space} and {env.action_space}. Give the env that it was trained on. {_OWN_ENV}"
            )
        if make_env is None and any(env.env_is_wrapped(gym.wrappers.NormalizeObservation)):
            raise UserError(
                f"The statistics of `NormalizeObservation` are not in {run.model(best)}, so it would play badly. "
                f"Train with `normalize: true` or `VecNormalize`, whose statistics are saved. {_OWN_ENV}"
            )
        return Agent(model, make, env.has_attr("ale"))
