"""Turning a shipped agent into a run folder, which all the commands can open."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch as th
import yaml
from rl_zoo3.utils import linear_schedule

from sb3_nature import shipped
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import UserError
from sb3_nature.protocol import EVALUATION_EPSILON, game_name
from sb3_nature.runs.folder import Run
from sb3_nature.settings import ALGORITHM
from sb3_nature.system.files import write_text
from sb3_nature.zoo.agents import env_from_settings
from sb3_nature.zoo.config_files import require_env

#: In the working folder, as the zoo's own downloads are, so that a video or a score of such an agent stays
FOLDER = Path("shipped-agents")


def unpack(env_id: str) -> Run:
    """Write the agent of this id's game as a run with no log and no checkpoint, and say so."""
    require_env(env_id)
    about, env_name = shipped.description(game := game_name(env_id)), env_id.replace("/", "-")
    run, settings = Run(FOLDER / env_name, env_name), about["settings"]
    if run.status():
        raise UserError(f"{run.folder} holds a run of your own. Move it, or work in another folder.")
    with closing(env_from_settings(env_id, settings)) as env:
        arguments = {name: value for name, value in settings.items() if name in ALGORITHM}
        if isinstance(rate := arguments["learning_rate"], str):
            arguments["learning_rate"] = linear_schedule(rate.removeprefix("lin_"))
        model = NatureDQN(settings["policy"], env, device="cpu", **arguments)
    model.algorithm, model.run_settings = settings["algorithm"], yaml.dump(settings)  # type: ignore[attr-defined]
    with np.load(shipped.FOLDER / f"{game}.npz", allow_pickle=False) as weights:
        for each in (model.q_net, model.q_net_target):
            each.load_state_dict({name: th.from_numpy(array) for name, array in weights.items()})
    model.n_envs = settings["n_envs"]
    model.num_timesteps, model._n_updates, model.exploration_rate = about["steps"], about["updates"], EVALUATION_EPSILON
    write_text(run.params_folder / "config.yml", yaml.dump(settings))
    write_text(run.params_folder / "args.yml", yaml.dump({"algo": "dqn", "env": env_id, "env_kwargs": None}))
    model.save(run.model_zip)
    print(
        f"Using the {game} agent that comes with sb3_nature, in {run.folder}. "
        f"Its mean score in 30 games of {about['env']} is {about['score']:g}. It was trained by:\n  {about['command']}"
    )
    return run
