"""From a sweep's axes to its cells, each checked before any runs."""

import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.runs.study import Cell
from sb3_nature.settings import in_words, without_defaults
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.zoo import config, config_files

GAME_SETS = {"nature": "nature_scores", "nips2013": "nips2013_scores"}
_MOST_CELLS = 100_000
_PROCESS_BYTES = 900e6
_BYTES_PER_ATARI_STEP = 2200  # the busiest of the paper's games, Krull


class Plan(NamedTuple):
    cells: list[Cell]
    bytes_per_run: float  #: the most memory that one is expected to take
    algorithms: list[tuple[str, str]]  #: each setting's name, and in words what it learns with


def _env_ids(names: Sequence[str]) -> list[str]:
    ids = []
    for name in names:
        if name in GAME_SETS:
            ids += [f"{game}NoFrameskip-v4" for game in reference.scores(GAME_SETS[name])]
        else:
            config_files.require_env(name, *GAME_SETS)
            ids.append(name)
    return list(dict.fromkeys(ids))


def _variations(axes: Sequence[Sequence[str]]) -> list[tuple[str, dict[str, Any]]]:
    """Return each combination of the axes' values, with the words that it adds to a setting's name."""
    choices = []
    for key, *texts in axes:
        if not texts:
            raise UserError(f"`--vary {key}` has no values. Write `--vary KEY VALUE [VALUE ...]`.")
        if sum(axis[0] == key for axis in axes) > 1:
            raise UserError(f"`--vary {key}` is given twice. Give all its values after one.")
        choices.append(
            [(f" {key}={text}", key, load_yaml(text, f"`--vary {key} {text}`")) for text in dict.fromkeys(texts)]
        )
    return [
        ("".join(words for words, _, _ in combination), {key: value for _, key, value in combination})
        for combination in itertools.product(*choices)
    ]


def _arms(arms: Sequence[Sequence[str]], varied: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the settings of each `--arm NAME KEY:VALUE ...` by its name."""
    found: dict[str, dict[str, Any]] = {}
    for name, *items in arms:
        pairs = [re.split("[:=]", item, maxsplit=1) for item in items]
        if ":" in name or not name.strip() or any(len(pair) < 2 for pair in pairs):
            raise UserError(
                f"`--arm {' '.join([name, *items])}` is not valid. Write a name and then its settings, "
                'as in `--arm "Double DQN" double_q:true`.'
            )
        if name.casefold() in map(str.casefold, found):  # on Windows and macOS they would share a folder
            raise UserError(f"Two arms are named `{name}`. Give each a name of its own.")
        found[name] = {key: load_yaml(text, f"`{key}:{text}`") for key, text in pairs}
        for key in found[name].keys() & varied:
            raise UserError(f"`{key}` is in the arm `{name}` and in --vary. Remove one.")
    return found


def _conf_names(confs: Sequence[str]) -> dict[str, str | None]:
    """Return each `-conf` by the name to show: a file's stem, unless two would then be the same."""
    confs = list(dict.fromkeys(confs))
    stems = [Path(conf).stem if Path(conf).is_file() else conf for conf in confs]
    names = [stem if stems.count(stem) == 1 else conf for stem, conf in zip(stems, confs, strict=True)]
    paths = [None if c == "default" else str(Path(c).resolve()) if Path(c).is_file() else c for c in confs]
    return dict(zip(names, paths, strict=True))


def block_of(env: str, conf: str | None, params: dict[str, Any], steps: int | None) -> dict[str, Any]:
    """Return the settings that the zoo would give a cell, checked if the run is ours."""
    ours = config.our_config(conf, env, params, trained_agent="")
    block = config.layered(
        config_files.block_for(ours or conf or str(config.ZOO_FILE), env, params.get("env_kwargs")), params
    )
    block["n_timesteps"] = steps or block.get("n_timesteps")
    # A setting that is turned off stays in, as it did in the fingerprints of earlier releases.
    return {name: value for name, value in block.items() if value is None} | config.clean(block) if ours else block


def fingerprint(block: dict[str, Any]) -> str:
    """Return a short hash of all the settings but the length."""
    rest = {name: value for name, value in block.items() if name != "n_timesteps"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def make_plan(
    envs: Sequence[str],
    confs: Sequence[str],
    axes: Sequence[Sequence[str]],
    seeds: Sequence[int],
    steps: int | None,
    arms: Sequence[Sequence[str]] = (),
) -> Plan:
    ids, seeds, named = _env_ids(envs), list(dict.fromkeys(seeds)), _conf_names(confs)
    names = {
        (f"{name} {arm}" if len(named) > 1 else arm) if arm else name: (conf, params)
        for name, conf in named.items()
        for arm, params in (_arms(arms, [axis[0] for axis in axes]) or {"": {}}).items()
    }
    count = len(ids) * len(names) * len(seeds)
    for axis in axes:
        count *= max(len(axis) - 1, 1)
    if count > _MOST_CELLS:
        raise UserError(
            f"This grid has {count:,} cells, and the limit is {_MOST_CELLS:,}. Split it into several sweeps."
        )
    settings, most_bytes = [], _PROCESS_BYTES
    seen: dict[tuple[str, str], str] = {}
    algorithms: dict[tuple[str, str], None] = {}
    for env, (name, (conf, of_arm)), (words, varied) in itertools.product(ids, names.items(), _variations(axes)):
        # An arm with no setting of ours would otherwise be stock DQN, and its rivals not.
        params = (config.to_make_ours(env, config=conf) if arms else {}) | of_arm | varied
        block = block_of(env, conf, params, steps)
        algorithms[name + words, in_words(block)] = None
        length, meaning = (
            int(block["n_timesteps"]),
            (env, json.dumps(without_defaults(block), sort_keys=True, default=repr)),
        )
        if (other := seen.setdefault(meaning, name + words)) != name + words:
            raise UserError(
                f"`{other}` and `{name + words}` are the same settings on {env}. Remove one from the sweep."
                + f" Both are {in_words(block)}. `--conf paper` starts from plain DQN." * bool(arms)
            )
        settings.append((env, name + words, conf, params, length, fingerprint(block)))
        replay = min(block.get("buffer_size", 1e6), length) * (
            _BYTES_PER_ATARI_STEP if config_files.is_atari(env) else 100
        )
        most_bytes = max(most_bytes, _PROCESS_BYTES + replay)
    # Seed by seed, so that a sweep cut short has some of every setting.
    cells = [Cell(env, name, seed, *rest) for seed in seeds for env, name, *rest in settings]  # type: ignore[arg-type]
    return Plan(cells, most_bytes, [*algorithms])
