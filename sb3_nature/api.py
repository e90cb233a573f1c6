"""The commands as Python: `train`, `Run`, `plot` and `make_env`. `sb3-nature` itself goes through these."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_nature import settings as rules
from sb3_nature.errors import UserError, as_exceptions
from sb3_nature.runs import finding
from sb3_nature.runs.loose import CallbackRun
from sb3_nature.runs.scores import GAMES
from sb3_nature.system.notebook import show_file

if TYPE_CHECKING:  # each function imports what it needs, so that a plot does not wait for torch
    from stable_baselines3.common.vec_env import VecEnv

    from sb3_nature.zoo.agents import Agent

_COUNT, _SEED = rules.whole(1), rules.whole(0, 2**31)


def train(
    env_id: str, conf: str | Path | None = None, folder: str | Path = "logs", seed: int | None = None, **settings: Any
) -> Run:
    """Do what `python -m rl_zoo3.train --algo dqn` does. Each call is a new run, in a new folder under `folder`.

    :param conf: a preset, such as `fast`, or a config file. By default our file for the env, or else the zoo's
        settings, which the command would give to stock DQN and this gives to `NatureDQN`.
    :param settings: any setting, such as `n_timesteps=50_000` or `double_q=True`, and any of the zoo's options, such
        as `eval_freq=-1`, `device="cpu"`, `env_kwargs={...}` or `gym_packages=["my_envs"]`
    """
    from sb3_nature.zoo import config, launch

    with as_exceptions():
        given: dict[str, Any] = {"algo": "dqn", "env": env_id, "conf_file": conf, "log_folder": folder, "seed": seed}
        if conf is None and not settings.keys() & {"algo", "trained_agent"}:
            given |= config.to_make_ours(env_id, settings.get("gym_packages"))
        return Run(launch.train(given | settings))


def make_env(
    env_id: str, conf: str | Path | None = None, n_envs: int = 1, seed: int | None = None, **env_kwargs: Any
) -> VecEnv:
    """Return the wrapped and stacked vector env that `train` would learn on. Further keywords go to the env."""
    from sb3_nature.zoo import launch

    with as_exceptions():
        return launch.make_training_env(env_id, str(conf) if conf else None, _COUNT("n_envs", n_envs), seed, env_kwargs)


def plot(
    *runs: Run | str | Path,
    output: str | Path | None = None,
    labels: Sequence[str] | None = None,
    window: int | None = None,
    x: str = "steps",
) -> Path:
    """Draw runs or whole studies, as `sb3-nature plot` does, and return the figure's file.

    :param labels: one for each setting, or one for each run: runs with the same label are then seeds of one setting
    :param window: games in the rolling mean; 100 by default
    :param x: `steps` or `minutes`
    """
    from sb3_nature.commands.plot import plot

    sources = [each._stored if isinstance(each, Run) else Path(each) for each in runs or [Run()]]
    window, x = rules.optional(_COUNT)("window", window), rules.one_of("steps", "minutes")("x", x)
    labels = [labels] if isinstance(labels, str) else labels
    path = plot(sources, None if output is None else Path(output), labels and [*map(str, labels)], window, x)
    print(f"Wrote {path}")
    show_file(path)
    return path


class Evaluation(dict[str, Any]):
    """The contents of `evaluation.json`. A notebook shows it without the score of each game."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"{{'mean': {self['mean']:g}, 'std': {self['std']:g}, 'scores': [...], ...}}")


class Run:
    """A run, with the commands as methods. They take the commands' options as keywords.

    :param folder: a zoo run, a folder that our callbacks have written, a model's zip, or the game of a shipped agent,
        such as `Seaquest`. By default the newest run under `logs/`.
    :param env: the env's id, for a zip that does not name it, or a function that makes the env as the model saw it.
        For a video, that function is given `render_mode`. With no `folder`, an id picks the newest run of that env.
    """

    def __init__(self, folder: str | Path | None = None, env: str | Callable[..., Any] | None = None) -> None:
        self._make_env, env_id = env if callable(env) else None, None if callable(env) else env
        if env_id is not None and not isinstance(env_id, str):
            raise rules.refuse("env", env_id, "an id, or a function that makes the env")
        if folder is None and (newest := finding.newest_run(env_id)):
            self._stored = newest
            print(f"Using the newest run, {newest.folder}")
        elif name := finding.shipped_id(str(env_id if folder is None else folder), unless_file=folder is not None):
            from sb3_nature.zoo.shipped_runs import unpack

            self._stored = unpack(name)
        elif folder is None:
            raise finding.nothing_to_play(env_id)
        else:
            self._stored = finding.open_run(Path(folder), env_id)
        self.folder: Path = self._stored.folder

    def __repr__(self) -> str:
        return f"Run({str(self._stored.location)!r})"

    def _agent(self, best: bool) -> Agent:
        self._stored.model(best)  # a missing model is reported before the wait for torch
        from sb3_nature.zoo.agents import load_agent

        return load_agent(self._stored, best, self._make_env)

    def evaluate(
        self, episodes: int = GAMES, seed: int = 0, best: bool = False, epsilon: float | None = None
    ) -> Evaluation:
        """Play whole games by the paper's protocol. Print the result, write it to the run's folder, and return it."""
        episodes, seed = rules.whole(1, 100_000)("episodes", episodes), _SEED("seed", seed)
        epsilon = rules.optional(rules.number(0, 1))("epsilon", epsilon)
        self._stored.model(best)
        from sb3_nature.commands.evaluate import evaluate

        return Evaluation(evaluate(self._stored, episodes, seed, best, epsilon, make_env=self._make_env))

    def plot(self, output: str | Path | None = None, **options: Any) -> Path:
        """Draw the score, the loss and the held-out Q. The options are those of `sb3_nature.plot`."""
        return plot(self, output=output, **options)

    def video(
        self,
        output: str | Path | None = None,
        seed: int = 0,
        best: bool = False,
        panel: bool = False,
        saliency: bool = False,
        seconds: float | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Record one whole game at true speed, as an `.mp4` or a `.gif`, and return its file.

        :param panel: show the agent's image, its Q-values, and the value over time
        :param saliency: colour the pixels on which that value depends most
        """
        seed, seconds = _SEED("seed", seed), rules.optional(rules.number(0, above=True))("seconds", seconds)
        free = (self._stored.file(f"video{f'_{n}' * (n > 1)}.mp4") for n in itertools.count(1))
        path = next(each for each in free if not each.exists()) if output is None else Path(output)
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists. Give another name, or --overwrite.")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame draws the classic-control games, and would open it
        agent = self._agent(best)
        from sb3_nature.commands.video import record

        game = record(agent, path, seed, panel, seconds, saliency)
        print(f"Wrote {path}" + (f": score {game.score:g} in {game.steps:,} steps" if game else ""))
        show_file(path)
        return path

    def resume(self, n_timesteps: int | None = None, device: str | None = None, num_threads: int | None = None) -> Run:
        """Go on with a stopped run, in its own folder: to its planned length, or to `n_timesteps` in all."""
        if isinstance(self._stored, CallbackRun):
            raise UserError(
                f"{self._stored.location} is no run of the zoo or of `train`. Make its model again, and call "
                "sb3_nature.checkpoints.resume(model, folder). To go on from a zip, give `train` it as trained_agent."
            )
        count = rules.optional(_COUNT)
        total, threads = count("n_timesteps", n_timesteps), count("num_threads", num_threads)
        from sb3_nature.zoo.resume import resume

        with as_exceptions():
            resume(self._stored, total, device, threads)
        self._stored = finding.open_run(self.folder)
        return self

    def load_model(self, best: bool = False, **kwargs: Any) -> Any:
        """Return the last model, or the best one. Further keywords, such as `env` and `device`, go to SB3's `load`."""
        from sb3_nature.zoo.agents import load_model

        return load_model(self._stored, best, **kwargs)
