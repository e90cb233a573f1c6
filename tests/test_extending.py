"""The examples of docs/extending.md, and the options that are built on the same seams."""

import importlib
import json
import math
import random
import re
import shlex
import sys
from collections import defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
import yaml
from conftest import QUICK, command, edit_config, in_process, signal_at, train, weights
from gymnasium.envs.classic_control import CartPoleEnv
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.utils import ConstantSchedule
from torch import nn

from sb3_nature import NatureDQN
from sb3_nature.runs.folder import Run
from sb3_nature.runs.model_zips import plain_attributes

PAGE = (Path(__file__).parent.parent / "docs/extending.md").read_text()
PONG, SHORT_GAMES = "PongNoFrameskip-v4", ["--env-kwargs", "max_num_frames_per_episode:200"]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def ideas(tmp_path, monkeypatch):
    (tmp_path / "ideas.py").write_text("\n\n".join(blocks("python")))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield importlib.import_module("ideas")
    del sys.modules["ideas"]


def example(name, folder, *words, params=()):
    """Runs the page's command that names this class, with some more options."""
    (given,) = [shlex.split(block) for block in blocks("sh") if f"ideas.{name}" in block]
    split = given.index("-params")
    return train(given[6], folder, *given[7:split], *words, params=[*given[split + 1 :], *params])


def test_munchausens_target_is_its_papers_equation_2(ideas):
    q = {"now": th.tensor([[1.0, 2.0]]), "next": th.tensor([[0.0, math.log(3)]])}  # the next policy is 1/4, 3/4
    batch = SimpleNamespace(observations="now", next_observations="next", actions=th.tensor([[1]]), discounts=0.5)
    batch.rewards, batch.dones = th.ones(1, 1), th.zeros(1, 1)
    soft_value = 0.25 * (0 - math.log(0.25)) + 0.75 * (math.log(3) - math.log(0.75))
    expected = 1 + 0.9 * math.log(math.e / (1 + math.e)) + 0.5 * soft_value
    assert ideas.Munchausen(tau=1).targets(batch, q.get, None).item() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "params", "plan"),
    [
        ("Munchausen", [], "the network on the kernels; updates beside play"),
        (
            "NoisyPolicy",
            [],
            "on the kernels, its head on autograd (NoisyLinear is no plain layer); updates beside play",
        ),
        ("ResettingDQN", ["reset_interval:90"], "the network on the kernels; updates beside play"),
    ],
)
def test_an_example_keeps_the_kernels_and_resumes_exactly(name, params, plan, ideas, tmp_path, two_threads, capsys):
    words, params = ["-n", 300, *SHORT_GAMES], [*QUICK[:-1], *params]
    whole = example(name, tmp_path, *words, params=params)
    assert plan in capsys.readouterr().out
    with signal_at(230):
        example(name, tmp_path, *words, params=params)
    command("resume", run := whole.with_name(f"{PONG}_2"))
    models = [DQN.load(Run(each).model_zip) for each in (whole, run)]
    assert th.equal(*map(weights, models)) and models[1]._n_updates == 25
    assert getattr(models[1], "resets", None) == (3 if name == "ResettingDQN" else None)
    command("evaluate", run, "--episodes", 1)


def test_the_masked_agent_takes_no_forbidden_action_in_training_or_in_evaluate(ideas, tmp_path, monkeypatch):
    taken, step = [], CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, a: taken.append((env.state[0], a)) or step(env, a))
    run = example("MaskedDQN", tmp_path, "-n", 600, params=["learning_starts:500"])
    trained = len(taken)
    command("evaluate", run, "--episodes", 10, "--epsilon", 1)
    for part in (taken[:trained], taken[trained:]):
        far_out = [action == (position < 0) for position, action in part if abs(position) > 0.1]
        assert len(far_out) > 5 and all(far_out)


@pytest.mark.slow
def test_a_subclasss_setting_is_an_axis_of_a_sweep(ideas, tmp_path):
    axes = ["--vary", "algorithm", "ideas.ResettingDQN", "--vary", "reset_interval", 100, 400]
    command("sweep", "--env", "CartPole-v1", *axes, "-n", 400, "--episodes", 1, "-f", "study")
    assert [plain_attributes(run.model_zip)["resets"] for run in Run.all_under(tmp_path / "study")] == [4, 1]


def test_dotted_class_names_work_under_another_algorithm(tmp_path):
    block = {
        "policy": "CnnPolicy",
        "n_timesteps": 8,
        "frame_stack": 4,
        "env_wrapper": "sb3_nature.wrappers.NatureAtari",
    }
    (tmp_path / "mine.yml").write_text(yaml.dump({"atari": block | yaml.safe_load(*blocks("yaml"))}))
    in_process("train", "--algo", "qrdqn", "--env", PONG, "-conf", tmp_path / "mine.yml", "-f", tmp_path)
    model = QRDQN.load(tmp_path / f"qrdqn/{PONG}_1/{PONG}.zip")
    assert type(model.quantile_net.features_extractor).__name__ == "Nips2013Extractor"
    assert type(model.replay_buffer).__name__ == "FrameReplayBuffer"


@pytest.mark.slow
def test_quantiles_work_with_the_other_options_and_every_command(tmp_path, two_threads):
    words = ["-conf", "fast", "-n", 320, *SHORT_GAMES, "--eval-freq", 160, "--eval-episodes", 1]
    params = [*QUICK, "quantiles:8", "loss:huber", "double_q:true", "advantage_learning:0.5", "n_envs:2"]
    whole = train(PONG, tmp_path, *words, params=params)
    with signal_at(250):
        train(PONG, tmp_path, *words, params=params)
    command("resume", run := whole.with_name(f"{PONG}_2"))
    models = [DQN.load(Run(each).model_zip) for each in (whole, run)]
    assert th.equal(*map(weights, models))
    assert models[0].q_net(th.zeros(5, 4, 64, 64)).shape == (5, 6)
    in_process("enjoy", "--env", PONG, "-f", tmp_path, "--no-render", "-n", 5)
    for words in (["evaluate", run, "--episodes", 1], ["plot", run], ["video", run, "--panel"], ["report", tmp_path]):
        command(*words)
    assert np.isfinite(json.loads((run / "evaluation.json").read_text())["mean"])
    assert "8 quantiles" in (tmp_path / "summary.csv").read_text()


CART, BRIEF = "CartPole-v1", ["-conf", "paper", "-n", 320]


class Collecting(NatureDQN):
    def __init__(self, *args, horizon=10, **kwargs):
        super().__init__(*args, **{**kwargs, "gamma": 1 - 1 / horizon})
        self.twice, self.extra, self.total = 2 * horizon, nn.Linear(1, 1), th.zeros(1)
        self.recent, self.seen, self.visits = deque(maxlen=30), set(), defaultdict(int)
        self.draws, self.unknown = random.Random(0), SimpleNamespace()

    def _on_step(self):
        super()._on_step()
        self.extra.bias.data += 1
        self.total += self.draws.random()
        self.recent.append(self.num_timesteps)
        self.seen.add(bytes([self._n_calls]))
        if self.num_timesteps <= 320:  # not after `-i`: SB3's own `load` makes it a plain dict
            self.visits[str(self._n_calls // 3)] += 1
        if self.num_timesteps == 80:
            self.q_net.q_net[0].requires_grad_(False)
            self.exploration_schedule = ConstantSchedule(1.0)


def collecting(folder, *params):
    return train(CART, folder, *BRIEF, params=[f"algorithm:{__name__}.Collecting", "learning_starts:40", *params])


def test_a_subclasss_state_is_resumed_and_what_cannot_be_is_named(tmp_path, capsys):
    whole = collecting(tmp_path)
    with signal_at(160):
        collecting(tmp_path)
    command("resume", run := whole.with_name(f"{CART}_2"))
    assert "cannot put back `unknown`, `exploration_schedule`, so" in capsys.readouterr().out
    states = [
        (model.extra.bias, model.total, model.recent, model.seen, model.visits, model.q_net.q_net[0].bias.tolist())
        for model in (Collecting.load(Run(each).model_zip) for each in (whole, run))
    ]
    assert states[0] == states[1] and len(states[0][3]) == 40


@pytest.mark.parametrize("way", ["-i", "an edited config.yml"])
def test_what_a_constructor_works_out_from_an_own_setting_follows_that_setting(way, tmp_path):
    run = collecting(tmp_path, "horizon:5")
    if way == "-i":
        run = train(CART, tmp_path, "-i", Run(run).model_zip, "-n", 80, params=["horizon:20"])
    else:
        edit_config(run, horizon=20)
        command("resume", run, "-n", 400)
    saved = plain_attributes(Run(run).model_zip)
    assert (saved["twice"], saved["gamma"], Run(run).settings["gamma"]) == (40, 0.95, 0.95)
