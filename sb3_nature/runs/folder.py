"""A zoo run folder, ours or stock: finding it, reading it, and holding it while it trains."""

import json
import os
import shlex
import subprocess
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs import names
from sb3_nature.system.files import newest, write_text
from sb3_nature.system.locks import holding
from sb3_nature.system.yaml_text import load_yaml

STATUS_FORMAT = 1


class _ArgsLoader(yaml.CSafeLoader):
    """Reads the zoo's `args.yml` and `config.yml`, which have Python tags, without running anything in them."""


def _untagged(loader: Any, tag: str, node: yaml.Node) -> Any:
    items: Any = loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else tag
    if tag.startswith("name:"):
        return tag.removeprefix("name:")
    return dict(items[0]) if tag.endswith("OrderedDict") else tuple(items) if tag == "tuple" else items


_ArgsLoader.add_multi_constructor("tag:yaml.org,2002:python/", _untagged)


def command_line(*words: object) -> str:
    """Return a command that can be pasted into this system's shell, whatever its paths contain."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def read_json(path: Path) -> dict[str, Any]:
    """Return the file's object, or an empty one if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore or delete it.") from error


def is_zoo_folder(folder: Path) -> bool:
    return any(folder.glob("*/args.yml"))


def read_settings(text: bytes | str, source: Path) -> Any:
    return load_yaml(text, str(source), _ArgsLoader)


class Run:
    """A folder such as `logs/dqn/SeaquestNoFrameskip-v4_1`. It may have been moved or renamed.

    :param env_name: the env's id as the zoo writes it in file names; found from the folder if not given
    """

    def __init__(self, folder: Path | str, env_name: str | None = None) -> None:
        self.folder = Path(folder)
        if env_name is None:
            if not self.folder.is_dir():
                raise UserError(
                    f"{self.folder} is not a folder or a zip. Give a run folder, such as logs/dqn/CartPole-v1_1."
                )
            if (args := next(self.folder.glob("*/args.yml"), None)) is None:
                inside = Run.all_under(self.folder)
                example = inside[-1].folder if inside else "logs/dqn/CartPole-v1_1"
                raise UserError(
                    f"{self.folder} is not a run: it has no */args.yml, log or model. "
                    f"Give a run folder, such as {example}."
                )
            env_name = args.parent.name
        self.params_folder = self.folder / env_name
        self.model_zip = self.folder / f"{env_name}.zip"

    @classmethod
    def all_under(cls, root: Path) -> list[Run]:
        """Return the runs in a folder and up to four levels below it."""
        files = (file for depth in range(1, 6) for file in sorted(root.glob("*/" * depth + "args.yml")))
        return [cls(file.parent.parent, file.parent.name) for file in files]

    @cached_property
    def args(self) -> dict[str, Any]:
        """The zoo's command-line arguments."""
        path = self.params_folder / "args.yml"
        args = read_settings(path.read_bytes(), path)
        if not isinstance(args, dict) or "env" not in args:
            raise UserError(f"{path} is damaged: it names no env.")
        return args

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The run's record of its settings, to read. Classes stand as their names."""
        path = self.params_folder / "config.yml"
        found = read_settings(path.read_bytes(), path) if path.exists() else {}
        if not isinstance(found, dict):
            raise UserError(f"{path} is damaged: it has no settings.")
        return found

    @property
    def is_atari(self) -> bool:
        """Judged by the names alone, since asking Gymnasium would import the emulator."""
        named = "NoFrameskip" in self.env_id or self.env_id.startswith("ALE/") or self.game in reference.scores()
        return named or "Atari" in str(self.settings.get("env_wrapper"))

    @property
    def env_id(self) -> str:
        return self.args["env"]

    @property
    def game(self) -> str:
        return game_name(self.env_id)

    @property
    def location(self) -> Path:
        """What a user gives to name this run."""
        return self.folder

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    def file(self, name: str) -> Path:
        """Return where a command puts, or finds, a result of this run."""
        return self.folder / name

    def model(self, best: bool = False) -> Path:
        path = self.folder / names.BEST_MODEL if best else self.model_zip
        if not path.is_file():
            raise UserError(
                f"There is no model at {path}. " + ("Leave out --best." if best else "The run has saved none yet.")
            )
        if (newer := newest(path)) != path:
            raise UserError(
                f"{path} is out of date, since another program held it. Rename {newer.name} to {path.name}."
            )
        return path

    def status(self) -> dict[str, Any]:
        """Return `run.json`, which stock runs do not have."""
        return read_json(self.folder / names.STATUS)

    def state(self) -> str:
        """Return `not started`, `unfinished` (still going, or killed), `stopped`, `failed` or `finished`."""
        if state := self.status().get("state"):
            return "unfinished" if state == "running" else state
        return "finished" if self.model_zip.exists() else "unfinished" if self.params_folder.exists() else "not started"

    def last_logged_step(self) -> int:
        """Return the step at which the newest game ended, reading only the end of the log."""
        if not (path := self.folder / names.ROLLING).exists():
            return 0
        with path.open("rb") as log:
            log.seek(max(path.stat().st_size - 400, 0))
            rows = log.read().split(b"\n")[1:-1]
        return int(rows[-1].split(b",")[1]) if rows else 0

    def set_status(self, **changes: Any) -> None:
        status = {**self.status(), "format": STATUS_FORMAT, **changes}
        write_text(self.folder / names.STATUS, json.dumps(status, indent=1) + "\n")

    def held(self, wait_seconds: float = 0) -> AbstractContextManager[None]:
        """Keep other processes from training in this folder."""
        taken = f"{self.folder} is still being trained by another process. Stop that one first."
        return holding(self.folder / names.LOCK, wait_seconds, taken)
