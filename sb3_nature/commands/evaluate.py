"""`sb3-nature evaluate`: a run's score by the paper's protocol."""

from collections.abc import Callable
from contextlib import closing
from statistics import fmean, pstdev
from typing import Any

from tqdm import tqdm

from sb3_nature import reference
from sb3_nature.arena import Arena
from sb3_nature.commands.sharing import Job, play_with_helpers
from sb3_nature.protocol import STEP_CAP
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.runs.loose import ZipRun
from sb3_nature.runs.scores import GAMES, weights_checksum, write_evaluation
from sb3_nature.system.machine import allowed_threads, can_fork
from sb3_nature.vec_envs.scoring import Game
from sb3_nature.zoo.agents import Agent, load_agent

FORMAT = 2


def _play(job: Job, agent: Agent, shareable: bool) -> list[Game]:
    with tqdm(total=job.n_games, unit="game", leave=False, delay=1, mininterval=1) as bar:

        def watch(finished: int) -> bool:
            if finished > bar.n:
                bar.update(finished - bar.n)
            return True

        n_groups = len(Arena.groups(job.n_games, images=True))
        if shareable and agent.atari and not can_fork() and n_groups > 2 and allowed_threads() > 1:
            return play_with_helpers(job, agent, min(allowed_threads(), n_groups) - 1, watch)
        with closing(Arena(agent.make_env)) as arena:
            return arena.play(agent.player, job.n_games, job.epsilon, [job.seed], watch) or []


def evaluate(
    run: Run,
    episodes: int = GAMES,
    seed: int = 0,
    best: bool = False,
    epsilon: float | None = None,
    enough_games: int = GAMES,
    make_env: Callable[..., Any] | None = None,
) -> dict[str, Any]:
    """Play whole games, print the result, write it to the run's folder, and return it.

    :param enough_games: the fewest that make the run's score
    :param make_env: in place of the env that the run describes
    """
    checksum, agent = weights_checksum(run.model(best)), load_agent(run, best, make_env)
    epsilon = agent.epsilon if epsilon is None else epsilon
    games = _play(Job(run, best, checksum, episodes, epsilon, seed), agent, shareable=make_env is None)
    scores = [game.score for game in games]
    result = {
        "format": FORMAT,
        "env": run.env_id,
        "model": run.model(best).name,
        "weights_checksum": checksum,
        "steps": agent.model.num_timesteps,
        "run_steps": run.status().get("steps"),
        "seed": seed,
        "epsilon": epsilon,
        "mean": fmean(scores),
        "std": pstdev(scores),
        "human_normalized": reference.human_normalized(run.game, fmean(scores)),
        "scores": scores,
        "frames": [game.frames for game in games],
    }
    standard = not best and epsilon == agent.epsilon and episodes >= enough_games
    is_score = write_evaluation(run, result, standard)
    print(_summary(run.game, result))
    if not agent.atari and (capped := sum(game.steps == STEP_CAP for game in games)):
        print(f"  {capped} of the games reached {STEP_CAP:,} steps, where games with no time limit are stopped")
    if not agent.model._n_updates:
        print("  This model has learned nothing: its run ended before the first update.")
    print(f"Wrote {run.file(names.EVALUATION)}")
    if not (is_score and standard) and not isinstance(run, ZipRun):
        rule = f"of the last model at epsilon {agent.epsilon:g}, with at least {enough_games} games"
        print(f"Reports do not use this. A run's score is its first evaluation {rule}, or a later one with more.")
    return result


def _summary(game: str, result: dict[str, Any]) -> str:
    scores = result["scores"]
    games = "1 game" if len(scores) == 1 else f"{len(scores)} games"
    lines = [
        f"{result['model']} at step {result['steps']:,}, {games} at epsilon {result['epsilon']:g}",
        f"  mean {result['mean']:.1f} +/- {result['std']:.1f}, from {min(scores):g} to {max(scores):g}",
    ]
    if paper := reference.scores().get(game):
        lines += [
            f"  human-normalised {result['human_normalized']:.1f}%",
            f"  the 2015 paper: random {paper['random']:g}, human {paper['human']:g}, "
            f"DQN {paper['dqn']:g} ({paper['dqn_normalized_pct']:g}%) after 50M steps",
        ]
    return "\n".join(lines)
