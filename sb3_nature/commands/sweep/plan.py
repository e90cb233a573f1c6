"""From a sweep's axes to its cells, each checked before any runs."""

import difflib
import hashlib
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import yaml

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.runs.study import Cell
from sb3_nature.zoo import config, config_files

GAME_SETS = {"nature": "nature_scores", "nips2013": "nips2013_scores"}
_MOST_CELLS = 100_000
_PROCESS_BYTES = 900e6
_BYTES_PER_ATARI_STEP = 2200  # the busiest of the paper's games, Krull


class Plan(NamedTuple):
    cells: list[Cell]
    bytes_per_run: float  #: the most memory that one is expected to take


def _env_ids(names: Sequence[str]) -> list[str]:
    ids = []
    for name in names:
        if name in GAME_SETS:
            ids += [f"{game}NoFrameskip-v4" for game in reference.scores(GAME_SETS[name])]
        elif name in gym.registry:
            ids.append(name)
        else:
            nearest = difflib.get_close_matches(name, [*gym.registry, *GAME_SETS], n=1, cutoff=0)[0]
            raise UserError(f"`--env {name}` is no env and no game set. The nearest is {nearest}.")
    return list(dict.fromkeys(ids))


def _variations(axes: Sequence[Sequence[str]]) -> list[tuple[str, dict[str, Any]]]:
    """Return each combination of the axes' values, with the words that it adds to a setting's name."""
    choices = []
    for key, *texts in axes:
        if not texts:
            raise UserError(f"`--vary {key}` has no values. Write `--vary KEY VALUE [VALUE ...]`.")
        try:
            choices.append([(f" {key}={text}", key, yaml.safe_load(text)) for text in dict.fromkeys(texts)])
        except yaml.YAMLError as error:
            raise UserError(f"A value of `--vary {key}` is not valid YAML: {error}") from error
    return [
        ("".join(words for words, _, _ in combination), {key: value for _, key, value in combination})
        for combination in itertools.product(*choices)
    ]


def _conf_names(confs: Sequence[str]) -> dict[str, str | None]:
    """Return each `-conf` by the name to show: a file's stem, unless two would then be the same."""
    confs = list(dict.fromkeys(confs))
    stems = [Path(conf).stem if Path(conf).is_file() else conf for conf in confs]
    names = [stem if stems.count(stem) == 1 else conf for stem, conf in zip(stems, confs, strict=True)]
    paths = [None if c == "default" else str(Path(c).resolve()) if Path(c).is_file() else c for c in confs]
    return dict(zip(names, paths, strict=True))


def make_plan(
    envs: Sequence[str], confs: Sequence[str], axes: Sequence[Sequence[str]], seeds: Sequence[int], steps: int | None
) -> Plan:
    ids, names, seeds = _env_ids(envs), _conf_names(confs), list(dict.fromkeys(seeds))
    count = len(ids) * len(names) * len(seeds)
    for axis in axes:
        count *= max(len(axis) - 1, 1)
    if count > _MOST_CELLS:
        raise UserError(
            f"This grid has {count:,} cells, and the limit is {_MOST_CELLS:,}. Split it into several sweeps."
        )
    settings, most_bytes = [], _PROCESS_BYTES
    for env, (name, conf), (words, params) in itertools.product(ids, names.items(), _variations(axes)):
        ours, atari = config.our_config(conf, env, params, trained_agent=""), config.is_atari(env)
        source = ours or conf or str(config.ZOO_FILE)
        block = {**config_files.block_for(source, env, atari), **params}
        block["n_timesteps"] = steps or block.get("n_timesteps")
        block = config.clean(block) if ours else block
        length = int(block.pop("n_timesteps"))
        fingerprint = hashlib.sha256(json.dumps(block, sort_keys=True, default=repr).encode()).hexdigest()[:16]
        settings.append((env, name + words, conf, params, length, fingerprint))
        replay = min(block.get("buffer_size", 1e6), length) * (_BYTES_PER_ATARI_STEP if atari else 100)
        most_bytes = max(most_bytes, _PROCESS_BYTES + replay)
    # Seed by seed, so that a sweep cut short has some of every setting.
    return Plan([Cell(env, name, seed, *rest) for seed in seeds for env, name, *rest in settings], most_bytes)  # type: ignore[arg-type]
