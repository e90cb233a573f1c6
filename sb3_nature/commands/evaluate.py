"""`sb3-nature evaluate`: a run's score by the paper's protocol."""

import json
from statistics import fmean, pstdev
from typing import Any

from tqdm import tqdm

from sb3_nature import reference
from sb3_nature.arena import Arena
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.system.files import write_text
from sb3_nature.zoo.agents import Agent

FORMAT = 1


def evaluate(
    run: Run, agent: Agent, episodes: int = 30, seed: int = 0, best: bool = False, epsilon: float | None = None
) -> dict[str, Any]:
    """Play whole games, write the result to the run's `evaluation.json`, and return it."""
    epsilon = agent.epsilon if epsilon is None else epsilon
    arena = Arena(agent.make_env)
    with tqdm(total=episodes, unit="game", leave=False, delay=1, mininterval=1) as bar:

        def watch(finished: int) -> bool:
            if finished > bar.n:
                bar.update(finished - bar.n)
            return True

        games = arena.play(agent.model, episodes, epsilon, [seed], watch) or []
    arena.close()
    scores = [game.score for game in games]
    result = {
        "format": FORMAT,
        "env": run.env_id,
        "model": run.model(best).name,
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
    write_text(run.folder / names.EVALUATION, json.dumps(result, indent=1) + "\n")
    return result


def summary(game: str, result: dict[str, Any]) -> str:
    scores = result["scores"]
    lines = [
        f"{result['model']} at step {result['steps']:,}, {len(scores)} games at epsilon {result['epsilon']:g}",
        f"  mean {result['mean']:.1f} +/- {result['std']:.1f}, from {min(scores):g} to {max(scores):g}",
    ]
    if paper := reference.scores().get(game):
        lines += [
            f"  human-normalised {result['human_normalized']:.1f}%",
            f"  the 2015 paper: random {paper['random']:g}, human {paper['human']:g}, "
            f"DQN {paper['dqn']:g} ({paper['dqn_normalized_pct']:g}%) after 50M steps",
        ]
    return "\n".join(lines)
