"""Runs that are no zoo folder: a model's zip by itself, and a folder that our callbacks have written."""

from functools import cached_property
from pathlib import Path
from typing import Any

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, is_zoo_folder, read_settings
from sb3_nature.runs.model_zips import plain_attributes


def _age(model_zip: Path) -> tuple[int, int, int]:
    saved = plain_attributes(model_zip)  # before the file's time, which a copy does not keep
    return saved.get("start_time", 0), saved.get("num_timesteps", 0), model_zip.stat().st_mtime_ns


def own_zips(folder: Path) -> list[Path]:
    """Return the models in a folder, the last one last. Other zips, and the best model, are left out."""
    ages = {}
    for path in folder.glob("*.zip"):
        try:
            ages[path] = _age(path)
        except UserError:
            if path.name == names.LAST_MODEL:
                raise
    return sorted((path for path in ages if path.name != names.BEST_MODEL), key=ages.__getitem__)


class CallbackRun(Run):
    """What the zoo keeps in `args.yml` and `config.yml` is here read from the newest zip.

    :param env_id: for a zip that does not name its env, or to play it on another id of its game
    """

    def __init__(self, folder: Path, env_id: str | None = None, model_zip: Path | None = None) -> None:
        self.folder = self.params_folder = folder
        self.model_zip = model_zip or (own_zips(folder) or [folder / names.LAST_MODEL])[-1]
        self._env_id = env_id

    @classmethod
    def all_under(cls, root: Path) -> list[Run]:
        """Return the folders with a log, in `root` and up to two levels below it, less the runs that were set aside."""
        folders = (log.parent for depth in range(3) for log in sorted(root.glob("*/" * depth + names.ROLLING)))
        return [cls(each) for each in folders if not (is_zoo_folder(each) or each.name.startswith(names.EARLIER))]

    @cached_property
    def saved(self) -> dict[str, Any]:
        found = [path for path in (self.model_zip, self.folder / names.BEST_MODEL) if path.exists()]
        return plain_attributes(found[0]) if found else {}

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """See `vec_envs.recipe`. It is empty in a stock zip, and in ours up to release 0.5."""
        return read_settings(self.saved.get("env_recipe") or "{}", self.model_zip)

    @cached_property
    def args(self) -> dict[str, Any]:
        env_id = self._env_id or self.recipe.get("env") or self.saved.get("game") or "Unknown env"
        algo = "qrdqn" if "n_quantiles" in self.saved else "dqn" if "exploration_rate" in self.saved else None
        return {"algo": algo if self.saved else "dqn", "env": env_id, "seed": self.saved.get("seed")}

    @property
    def names_env(self) -> bool:
        return bool(self._env_id or self.recipe.get("env"))

    @cached_property
    def settings(self) -> dict[str, Any]:
        if text := self.saved.get("run_settings"):
            return read_settings(text, self.model_zip)
        held = {name: self.saved[name] for name in settings.ALGORITHM if name in self.saved}
        for name, value in held.items():
            if isinstance(value, dict) and ":serialized:" in value:  # its text may hold addresses, which always differ
                held[name] = value[":serialized:"] if name != "loss" else value[":type:"]
        return held | {name: self.recipe.get(name) for name in ("env_wrapper", "env_kwargs", "frame_stack")}

    def status(self) -> dict[str, Any]:
        return {"steps": self.saved["num_timesteps"]} if "num_timesteps" in self.saved else {}

    def state(self) -> str:
        return "finished"


class ZipRun(CallbackRun):
    """Its results are files beside it that start with its name, such as `model.video.mp4`."""

    def __init__(self, path: Path, env_id: str | None = None) -> None:
        super().__init__(path.parent, env_id, path)
        #: The zoo's run that it lies in, which knows how the env was made
        self.zoo_run = Run(path.parent) if is_zoo_folder(path.parent) and not self.recipe and not env_id else None
        if self.zoo_run:
            self.args, self.params_folder = self.zoo_run.args, self.zoo_run.params_folder

    @property
    def location(self) -> Path:
        return self.model_zip

    @property
    def name(self) -> str:
        return self.model_zip.stem

    def file(self, name: str) -> Path:
        return self.folder / f"{self.model_zip.stem}.{name}"

    def model(self, best: bool = False) -> Path:
        if best:
            raise UserError(f"{self.model_zip} is one model. Leave out --best, or give its run's folder.")
        return self.model_zip
