"""Sharing an evaluation's games with other processes, where `Arena` cannot fork.

Each helper loads the run itself, which takes seconds. So this process plays from the start, and whoever is free takes
the next group of games. The scores do not depend on who that is.
"""

import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from sb3_nature.arena import Arena, Result
from sb3_nature.runs.folder import Run
from sb3_nature.runs.scores import weights_checksum
from sb3_nature.system.light_start import start_without_main
from sb3_nature.system.signals import ignore_signals
from sb3_nature.vec_envs.scoring import Game
from sb3_nature.zoo.agents import Agent, load_agent


class Job(NamedTuple):
    run: Run
    best: bool
    checksum: int | None  #: of the weights. A run that is still going may save others meanwhile.
    n_games: int
    epsilon: float
    seed: int

    def play(self, agent: Agent, groups: Iterator[int]) -> Iterator[Result]:
        with closing(Arena(agent.make_env)) as arena:
            yield from arena.play_groups(agent.player, self.n_games, self.epsilon, [self.seed], groups)


def _claimed(counter: Any) -> Iterator[int]:
    while True:
        with counter.get_lock():
            counter.value = (number := counter.value) + 1
        yield number


def _help(job: Job, counter: Any, pipe: Connection) -> None:
    ignore_signals()
    with suppress(Exception):  # the parent plays what is missing, and meets the error itself if it is one
        agent = load_agent(job.run, job.best)
        if weights_checksum(job.run.model(job.best)) == job.checksum:
            for result in job.play(agent, _claimed(counter)):
                pipe.send(result)


def play_with_helpers(job: Job, agent: Agent, n_helpers: int, watch: Callable[[int], Any]) -> list[Game]:
    """:param watch: called often with the number of finished games"""
    counter = multiprocessing.get_context("spawn").Value("i")
    games: dict[int, Game] = {}
    pipes: list[Any] = []

    def note(result: Result) -> None:
        games.update([result] if result else [])
        watch(len(games))

    def listen(seconds: float | None) -> None:
        pipe: Any
        for pipe in wait(pipes, seconds):
            try:
                note(pipe.recv())
            except EOFError, OSError:
                pipes.remove(pipe)

    with ExitStack() as stack:
        for _ in range(n_helpers):
            ours, theirs = multiprocessing.Pipe(duplex=False)
            helper = start_without_main(_help, job, counter, theirs)
            stack.callback(helper.join)
            stack.callback(helper.kill)
            theirs.close()
            pipes.append(stack.enter_context(ours))
        for result in job.play(agent, _claimed(counter)):
            note(result)
            while wait(pipes, 0):
                listen(0)
        while pipes and len(games) < job.n_games:
            listen(None)
    for result in job.play(agent, itertools.count()) if len(games) < job.n_games else ():  # a helper has died
        note(result)
    return [games[number] for number in range(job.n_games)]
