"""A run's saved model, and envs as it saw them in training."""

import contextlib
import importlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from rl_zoo3.utils import create_test_env, get_saved_hyperparams
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

from sb3_nature.errors import UserError, opening_model
from sb3_nature.protocol import EVALUATION_EPSILON, FRAME_CAP
from sb3_nature.runs.folder import Run
from sb3_nature.runs.model_zips import is_ours
from sb3_nature.vec_envs import SerialVecEnv
from sb3_nature.zoo.config import algorithm_of, is_atari


class Agent(NamedTuple):
    model: DQN
    make_env: Callable[..., VecEnv]  #: makes one env, capped as the paper's evaluation is; takes `env_kwargs`
    atari: bool

    @property
    def epsilon(self) -> float:
        """The paper's 0.05 on Atari, and greedy elsewhere."""
        return EVALUATION_EPSILON if self.atari else 0.0


def load_agent(run: Run, best: bool = False) -> Agent:
    """Load one of our runs, or a stock zoo DQN run, on the CPU."""
    if run.args["algo"] != "dqn":
        raise UserError(f"{run.folder} is a run of {run.args['algo']}. Give a DQN run.")
    for package in run.args.get("gym_packages") or ():
        importlib.import_module(package)
    path, atari = run.model(best), is_atari(run.env_id)
    # Schedules are pickled functions, which another version of Python may not read, and playing needs none.
    unscheduled = {"learning_rate": 0.0, "lr_schedule": None, "exploration_schedule": None}
    kind = algorithm_of(path) if is_ours(path) else DQN
    with opening_model(path):
        model = kind.load(path, device="cpu", custom_objects=unscheduled, buffer_size=1)

    def make_env(**extra: Any) -> VecEnv:
        hyperparams, stats_path = get_saved_hyperparams(str(run.params_folder), test_mode=True)
        kwargs = {
            **({"max_num_frames_per_episode": FRAME_CAP} if atari else {}),
            **(run.args.get("env_kwargs") or hyperparams.get("env_kwargs") or {}),
            **extra,
        }
        with contextlib.redirect_stdout(io.StringIO()):
            return create_test_env(
                run.env_id,
                1,
                stats_path,
                should_render=False,
                hyperparams=hyperparams,
                vec_env_cls=SerialVecEnv,
                env_kwargs=kwargs,
            )

    return Agent(model, make_env, atari)
