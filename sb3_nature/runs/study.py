"""A sweep's folder: its cells, where each one's run lies, and how far it has come."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, read_json
from sb3_nature.runs.scores import read_score
from sb3_nature.system.files import write_text

FORMAT = 1


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    env: str
    setting: str  #: the name shown for its config and varied values
    seed: int
    conf: str | None
    params: dict[str, Any]
    steps: int
    fingerprint: str  #: of all its settings but the length

    def __str__(self) -> str:
        return f"{self.env}, {self.setting}, seed {self.seed}"

    @property
    def key(self) -> tuple[str, str, int]:
        return self.env, self.setting, self.seed

    @property
    def env_name(self) -> str:
        return self.env.replace("/", "-")

    def log_folder(self, study: Path) -> Path:
        """The zoo's `-f` for this cell. A name that is no safe file name is changed, and marked to stay unique."""
        plain = self.setting.replace(" ", ",")
        name = re.sub(r"[^A-Za-z0-9_=,.+-]|^[.-]|[.]$", "_", plain)[:80]
        mark = "" if name == plain else "-" + hashlib.sha256(self.setting.encode()).hexdigest()[:8]
        return study / f"{name}{mark}" / f"seed_{self.seed}"

    def run(self, study: Path) -> Run:
        return Run(self.log_folder(study) / "dqn" / f"{self.env_name}_1", self.env_name)

    def log_file(self, study: Path) -> Path:
        return self.log_folder(study) / f"{self.env_name}.log"

    def is_trained(self, study: Path) -> bool:
        run = self.run(study)
        return run.state() == "finished" and run.status().get("planned_steps", self.steps) >= self.steps

    def is_done(self, study: Path, episodes: int) -> bool:
        return self.is_trained(study) and len(read_score(self.run(study)).get("scores", ())) >= episodes


def read_cells(study: Path) -> list[Cell]:
    """Return every cell that a sweep in this folder has planned."""
    return [Cell(**cell) for cell in read_json(study / names.STUDY).get("cells", ())]


def add_cells(study: Path, cells: list[Cell]) -> None:
    """Record the cells, unless a run of the same name, with whatever seed, was started with other settings."""
    known = {cell.key: cell for cell in read_cells(study)}
    wanted = {(cell.env, cell.setting): cell.fingerprint for cell in cells}
    for cell in [each for each in known.values() if wanted.get(each.key[:2], each.fingerprint) != each.fingerprint]:
        run = cell.run(study)
        if run.state() == "finished" or (run.folder / names.CHECKPOINT).exists():
            raise UserError(f"The settings of `{cell}` have changed since it was started in {study}. Give another -f.")
        del known[cell.key]
    known |= {cell.key: cell for cell in cells}
    write_text(study / names.STUDY, json.dumps({"format": FORMAT, "cells": [*map(asdict, known.values())]}) + "\n")
