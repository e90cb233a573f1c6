"""What the zoo's `enjoy` and `record_video` play when no folder is given."""

import sys
from pathlib import Path
from typing import Any

from sb3_nature.errors import UserError
from sb3_nature.runs import finding
from sb3_nature.zoo.config_files import import_packages

#: The zoo's default for `-f`. There it looks for its published agents, and downloads them.
PUBLISHED = "rl-trained-agents"


def names_no_folder(folder: str) -> bool:
    return folder == PUBLISHED and not any(word.startswith(("-f", "--f")) for word in sys.argv[1:])


def _published(env_name: Any, exp_id: int) -> tuple[int, str]:
    from rl_zoo3.load_from_hub import download_from_hub

    if not any(Path(PUBLISHED, "dqn").glob(f"{env_name}_{exp_id or '*'}")):
        print(f"There is no run of {env_name.gym_id} under logs/, so the zoo's published agent is downloaded.")
        try:
            download_from_hub("dqn", env_name, exp_id, PUBLISHED, organization="sb3", repo_name=None, force=False)
        except Exception as error:  # the hub's client and the network have many kinds
            raise UserError(f"{finding.nothing_to_play(env_name.gym_id)} The download failed: {error}") from error
    return exp_id, PUBLISHED


def choose(env_name: Any, exp_id: int) -> tuple[int, str]:
    """Return the zoo's `--exp-id` and `-f` for the agent to play. With an id of -1, the folder is the run's own."""
    if exp_id:
        numbered = (finding.LOGS / "dqn" / f"{env_name}_{exp_id}").exists()
        return (exp_id, str(finding.LOGS)) if numbered else _published(env_name, exp_id)
    if run := finding.newest_run(env_name.gym_id, ("dqn",)):
        print(f"Using the newest run of {env_name.gym_id}, {run.folder}")
        import_packages(run.args.get("gym_packages"))
    elif finding.shipped_id(env_name.gym_id):
        from sb3_nature.zoo.shipped_runs import unpack

        print(f"There is no run of {env_name.gym_id} under logs/. For the zoo's published agent, give -f {PUBLISHED}.")
        run = unpack(env_name.gym_id)
    else:
        return _published(env_name, exp_id)
    return -1, str(run.folder)
