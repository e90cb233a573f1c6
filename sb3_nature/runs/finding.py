"""From what a user has typed to a run."""

from pathlib import Path

from sb3_nature import shipped
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, is_zoo_folder
from sb3_nature.runs.loose import CallbackRun, ZipRun, own_zips

LOGS = Path("logs")
PLAYABLE = ("dqn", "qrdqn")


def is_run(path: Path) -> bool:
    logged = (path / name for name in (names.ROLLING, names.HELD_OUT_Q, names.BEST_MODEL, names.CHECKPOINT))
    return is_zoo_folder(path) or any(map(Path.exists, logged)) or bool(own_zips(path))


def open_run(path: Path, env_id: str | None = None) -> Run:
    """Open a zoo run, a folder of our callbacks, or a zip.

    :param env_id: for a model that does not name its env
    """
    for file in (path, path.parent / f"{path.name}.zip"):
        if file.is_file() and not path.is_dir():
            return ZipRun(file, env_id)
    if not is_zoo_folder(path) and is_run(path):
        return CallbackRun(path, env_id)
    run = Run(path)
    if env_id not in (None, run.env_id):
        raise UserError(f"{path} is a run of {run.env_id}. Leave out --env.")
    return run


def newest_run(env_id: str | None = None, algorithms: tuple[str, ...] = PLAYABLE) -> Run | None:
    """Return the run under `logs/` that was started last: of any env, or of this one and with a model to play."""
    for run in sorted(Run.all_under(LOGS), key=lambda run: -(run.params_folder / "args.yml").stat().st_mtime_ns):
        wanted = env_id is None or (
            run.params_folder.name == env_id.replace("/", "-") and any(run.folder.glob("*.zip"))
        )
        if wanted and run.args.get("algo") in algorithms:
            return run
    return None


def nothing_to_play(env_id: str | None) -> UserError:
    return UserError(
        f"There is no DQN run{f' of {env_id}' * bool(env_id)} under {LOGS}/. Give a run folder, or train one first. "
        f"These agents come with the package: {', '.join(shipped.games())}."
    )


def shipped_id(name: str, unless_file: bool = False) -> str | None:
    """Return the env id that a word such as `seaquest` or `ALE/Pong-v5` means, if we ship an agent for it."""
    if Path(name.removeprefix("ALE/")).name != name.removeprefix("ALE/"):
        return None
    if unless_file and (Path(name).exists() or Path(f"{name}.zip").exists()):
        return None
    game = next((each for each in shipped.games() if each.lower() == game_name(name).lower()), None)
    return game and (f"{game}NoFrameskip-v4" if name.lower() == game.lower() else name)
