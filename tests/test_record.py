"""A run is what its record says: a setting takes effect or is refused, whichever way it comes."""

import inspect
import random
import re
import shutil
from operator import attrgetter

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from conftest import Sprites, command, edit_config, signal_at, train, weights
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnvWrapper
from torch import nn

from sb3_nature import NatureDQN, callbacks, settings
from sb3_nature.buffers import FrameReplayBuffer
from sb3_nature.learning.learner import Learner
from sb3_nature.networks import DuelingHead
from sb3_nature.runs.folder import Run
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.zoo import config
from sb3_nature.zoo.manager import NatureManager


class Dots(Sprites):
    def __init__(self, mark=None):
        super().__init__()
        self.mark, self.observation_space = mark, gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def _next(self):
        return super()._next()[-1, :, :, None]


class Wrapper(gym.Wrapper):
    def __init__(self, env, size):
        super().__init__(env)
        self.size = size


class VecWrapper(VecEnvWrapper):
    def __init__(self, venv, width):
        super().__init__(venv)
        self.width = width

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class Callback(BaseCallback):
    def __init__(self, height):
        super().__init__()
        self.height = height

    def _on_step(self):
        return True


class Buffer(FrameReplayBuffer):
    def __init__(self, *args, depth=0, **kwargs):
        super().__init__(*args, **kwargs)
        self.depth = depth


class OtherBuffer(Buffer):
    pass


class Subclass(NatureDQN):
    pass


gym.register("Dots-v0", Dots, max_episode_steps=20)


def callback(model, kind):
    (found,) = [each for each in model.callbacks if isinstance(each, kind)]
    return found


def target(name):
    return lambda model: getattr(callback(model, callbacks.TargetScoreCallback), name)


def has(kind):
    return lambda model: any(isinstance(layer, kind) for layer in model.q_net.modules())


def dotted(thing):
    return f"{type(thing).__module__}.{type(thing).__name__}".replace(".dqn.", ".")


def with_argument(name, argument, read):
    name = f"{__name__}.{name}"
    return [{name: {argument: 1}}], [{name: {argument: 2}}], lambda model: [{name: {argument: read(model)}}]


def beta_steps(model):
    """Works out the length of beta's rise from the beta that the priorities hold."""
    model.prepare_replay()
    risen = (float(model.replay_buffer.priorities.beta) - model.priority_beta) / (1 - model.priority_beta)
    return round((model.num_timesteps - model.learning_starts) / risen, -1)


def discount(model):
    assert model.replay_buffer.gamma == model.learner.gamma
    return model.learner.gamma


#: For each setting: its value in a first run, another, and where it is in the objects that train
TABLE = {
    "learning_rate": (0.001, 0.002, lambda model: model.policy.optimizer.param_groups[0]["lr"]),
    "buffer_size": (200, 60, lambda model: model.replay_buffer.buffer_size * model.n_envs),
    "batch_size": (4, 6, lambda model: len(model.batch.rewards)),
    "gamma": (0.9, 0.5, discount),
    "train_freq": (4, 8, attrgetter("train_freq.frequency")),
    "replay_buffer_class": (f"{__name__}.Buffer", f"{__name__}.OtherBuffer", lambda model: dotted(model.replay_buffer)),
    "replay_buffer_kwargs": ({"depth": 1}, {"depth": 2}, lambda model: {"depth": model.replay_buffer.depth}),
    "n_steps": (2, 3, attrgetter("replay_buffer.n_steps")),
    "exploration_final_eps": (0.2, 0.3, lambda model: round(model.exploration_rate, 6)),
    "max_grad_norm": (5.0, 0.5, attrgetter("learner.step.max_grad_norm")),
    "policy_kwargs": (
        {"net_arch": [8]},
        {"net_arch": [9]},
        lambda model: {"net_arch": [model.q_net.q_net[0].out_features]},
    ),
    "precision": ("fp32", "bf16", lambda model: "bf16" if model.learner.online.dtype == th.bfloat16 else "fp32"),
    "target_network": (True, False, lambda model: model.learner.target is not model.learner.online),
    "loss": ("mse", "huber", attrgetter("learner.objective.kind")),
    "optimizer": ("rmsprop", "adam", lambda model: type(model.policy.optimizer).__name__.lower()),
    "optimizer_kwargs": ({"eps": 0.1}, {"eps": 0.2}, lambda m: {"eps": m.policy.optimizer.param_groups[0]["eps"]}),
    "double_q": (True, False, attrgetter("learner.objective.double_q")),
    "dueling": (True, False, has(DuelingHead)),
    "layer_norm": (True, False, has(nn.LayerNorm)),
    "frame_differences": (True, False, lambda model: model.q_net.features_extractor.mixing is not None),
    "quantiles": (3, 4, lambda model: model.q_net.q_net[-2].unflattened_size[0]),
    "advantage_learning": (0.5, 0.0, attrgetter("learner.objective.advantage_learning")),
    "prioritized_replay": (True, False, lambda model: hasattr(model.batch, "slots")),
    "priority_alpha": (0.5, 0.7, attrgetter("replay_buffer.priorities.alpha")),
    "priority_beta_steps": (500, 900, beta_steps),
    "target_score": (1000.0, 2000.0, target("target_score")),
    "target_statistic": ("min", "mean", target("statistic")),
    "target_check_freq": (5000, 6000, target("period")),
    "target_games": (5, 6, target("n_games")),
    "show_above": (300.0, 400.0, lambda model: callback(model, callbacks.ShowGameCallback).threshold),
    "algorithm": ("sb3_nature.NatureDQN", f"{__name__}.Subclass", dotted),
    "policy": ("sb3_nature.policies.Nips2013Policy", "sb3_nature.policies.NaturePolicy", lambda m: dotted(m.policy)),
    "n_timesteps": (40, 48, lambda model: model.num_timesteps - model._num_timesteps_at_start),
    "n_envs": (2, 1, attrgetter("env.num_envs")),
    "frame_stack": (4, 2, lambda model: model.env.observation_space.shape[0]),
    "stats_window_size": (7, 9, attrgetter("ep_info_buffer.maxlen")),
    "normalize": (False, True, lambda model: model.get_vec_normalize_env() is not None),
    "env_wrapper": with_argument("Wrapper", "size", lambda model: model.env.get_attr("size")[0]),
    "vec_env_wrapper": with_argument("VecWrapper", "width", attrgetter("env.width")),
    "callback": with_argument("Callback", "height", lambda model: callback(model, Callback).height),
    "env_kwargs": ({"mark": (1, 2)}, {"mark": (3, 4)}, lambda model: {"mark": model.env.get_attr("mark")[0]}),
    "monitor_kwargs": (
        {"allow_early_resets": True},
        {"allow_early_resets": 2},
        lambda model: {"allow_early_resets": model.env.get_attr("allow_early_resets")[0]},
    ),
    # The model reads these from its attributes at each use.
    "learning_starts": (16, 20, None),
    "tau": (0.5, 0.25, None),
    "gradient_steps": (2, 1, None),
    "optimize_memory_usage": (True, False, None),
    "target_update_interval": (12, 24, None),
    "exploration_initial_eps": (0.9, 0.8, None),
    "exploration_steps": (4, 8, None),
    "priority_beta": (0.3, 0.1, None),
}
FIRST = {name: row[0] for name, row in TABLE.items()}
FIXED = [name for name in TABLE if config.SETTINGS[name].fixed]
CHANGES = {name: row[1] for name, row in TABLE.items() if name not in FIXED}
CART, BRIEF = "CartPole-v1", ["target_score:None", "learning_starts:32"]


def params(values):
    return [f"{name}:{value!r}" for name, value in values.items()]


@pytest.fixture
def assert_in_force(monkeypatch, capsys):
    """Returns a check that the last run printed and stored some settings, and trained with them."""
    models, update, save = [], Learner.update, NatureManager.save_trained_model
    seen = {}
    monkeypatch.setattr(Learner, "update", lambda me, batch: seen.update(learner=me, batch=batch) or update(me, batch))
    monkeypatch.setattr(NatureManager, "save_trained_model", lambda me, model: models.append(model) or save(me, model))

    def check(run, values):
        model, printed = models.pop(), re.findall("^Settings: (.*)", capsys.readouterr().out, re.MULTILINE)[-1]
        vars(model).update(learner=seen.pop("learner"), batch=seen.pop("batch"))
        idle = [] if values["prioritized_replay"] else ["priority_alpha", "priority_beta_steps"]
        live = {name: (TABLE[name][2] or attrgetter(name))(model) for name in values if name not in idle}
        assert live == {name: values[name] for name in live}
        assert [name for name in values if f" {name}={values[name]}," not in f" {printed},"] == []
        assert Run(run).settings.items() >= values.items()

    return check


def first_run(folder, *words):
    (folder / "first.yml").write_text(yaml.safe_dump({"Dots-v0": {**FIRST, "env_kwargs": {}}}))
    return train("Dots-v0", folder, "-conf", folder / "first.yml", "--env-kwargs", "mark:(1,2)", *words)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    return first_run(tmp_path_factory.mktemp("earlier"), "--save-replay-buffer")


def beside(what, earlier, folder):
    """Returns a copy of the earlier run's zip, in a folder with only that beside it."""
    (folder := folder / "copied").mkdir()
    for name in ["Dots-v0.zip", *what]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(earlier / name, folder / name)
    return folder / "Dots-v0.zip"


def test_the_table_has_every_setting():
    assert set(config.SETTINGS) - set(TABLE) == {"fine_tune", "exploration_fraction"}  # each has a test below


def test_the_declared_defaults_are_dqns():
    stock = inspect.signature(DQN).parameters
    assert {name: each.default for name, each in settings.STOCK.items()} == {
        n: stock[n].default for n in settings.STOCK
    }


def test_a_new_run_and_its_resume_hold_every_setting(assert_in_force, tmp_path):
    assert_in_force(run := first_run(tmp_path), FIRST)
    command("resume", run, "-n", 80)
    assert_in_force(run, {name: value for name, value in FIRST.items() if name != "n_timesteps"})


@pytest.mark.slow
@pytest.mark.parametrize("replay", [["checkpoint/state.npz"], ["replay_buffer.pkl"], []], ids=str)
@pytest.mark.parametrize("share", [0, 0.5, 0.8, 1])
def test_i_and_its_resume_hold_the_changes_and_keep_the_rest(share, replay, earlier, assert_in_force, tmp_path):
    rng = random.Random(f"{share}{replay}")
    changes = {name: value for name, value in CHANGES.items() if rng.random() < share}
    run = train("Dots-v0", tmp_path, "-i", beside(replay, earlier, tmp_path), params=params(changes))
    assert_in_force(run, FIRST | changes)
    command("resume", run, "-n", 120)
    assert_in_force(run, {name: value for name, value in (FIRST | changes).items() if name != "n_timesteps"})


@pytest.mark.parametrize("name", FIXED)
def test_i_refuses_to_change_a_fixed_setting(name, earlier, tmp_path):
    with pytest.raises(SystemExit, match=f"`{name}: .* is not valid with -i"):
        train("Dots-v0", tmp_path, "-i", earlier / "Dots-v0.zip", params=params({name: TABLE[name][1]}))
    assert not list(tmp_path.glob("dqn/*"))


def test_i_takes_a_fixed_setting_that_says_what_the_model_had_by_default(tmp_path):
    run = train(CART, tmp_path, "-n", 40, params=BRIEF)
    assert train(CART, tmp_path, "-n", 40, "-i", Run(run).model_zip, params=["optimizer:adam"]) != run


def test_of_the_two_ways_to_time_epsilon_the_later_holds(tmp_path):
    run = train(CART, tmp_path, "-n", 80, params=[*BRIEF, "exploration_fraction:2", "exploration_final_eps:0"])
    assert plain_attributes(Run(run).model_zip)["exploration_rate"] == pytest.approx(0.5)
    run = train(CART, tmp_path, "-n", 80, "-i", Run(run).model_zip, params=["exploration_steps:512"])
    assert plain_attributes(Run(run).model_zip)["exploration_rate"] == pytest.approx(1 - (160 - 32) / 512)


def test_a_model_goes_to_another_game_only_with_fine_tune(earlier, tmp_path, capsys):
    gym.register("OtherDots-v0", Dots, max_episode_steps=20)
    with pytest.raises(SystemExit, match="-params fine_tune:true"):
        train("OtherDots-v0", tmp_path, "-i", earlier / "Dots-v0.zip")
    run = train("OtherDots-v0", tmp_path, "-i", earlier / "Dots-v0.zip", "-n", 8, params=["fine_tune:true"])
    assert "with 0 steps in the replay" in capsys.readouterr().out
    before, after = (NatureDQN.load(Run(each).model_zip) for each in (earlier, run))
    assert after.game == "OtherDots" and th.equal(before.q_net.q_net[0].weight, after.q_net.q_net[0].weight)


def test_a_tuple_in_the_envs_arguments_is_a_tuple_in_evaluate(earlier, monkeypatch):
    marks, reset = set(), Dots.reset
    monkeypatch.setattr(Dots, "reset", lambda env, **options: marks.add(env.mark) or reset(env, **options))
    command("evaluate", earlier, "--episodes", 1)
    assert marks == {(1, 2)}


def test_two_optimisers_in_one_config_are_refused(tmp_path):
    with pytest.raises(SystemExit, match="`optimizer: adam` contradicts the optimizer_class in policy_kwargs"):
        train("PongNoFrameskip-v4", tmp_path, params=["policy_kwargs:'dict(optimizer_class=RMSpropTFLike)'"])


def test_an_empty_frame_stack_is_none_and_a_loss_may_be_in_capitals():
    block = config.clean(yaml.safe_load("{policy: MlpPolicy, n_timesteps: 8, frame_stack: , loss: MSE}"))
    assert block == {"policy": "MlpPolicy", "n_timesteps": 8, "loss": "mse"}


@pytest.mark.slow
@pytest.mark.parametrize("n_envs", [1, 3, 5])
def test_checkpoints_and_evaluations_do_not_change_a_run(n_envs, tmp_path, two_threads):
    block = {"policy": FIRST["policy"], "n_timesteps": 120, "frame_stack": 4, "learning_starts": 16, "batch_size": 4}
    block |= {"n_envs": n_envs, "learning_rate": 0.01, "exploration_steps": 0}
    (tmp_path / "mine.yml").write_text(yaml.safe_dump({"Dots-v0": block}))
    busy = ["--save-freq", 9, "--eval-freq", 21, "--eval-episodes", 1]
    runs = [train("Dots-v0", tmp_path, "-conf", tmp_path / "mine.yml", *words) for words in ([], busy)]
    assert th.equal(*(weights(NatureDQN.load(Run(run).model_zip)) for run in runs))


def test_a_falling_rate_ends_at_0_and_a_longer_resume_says_where_it_goes_on(tmp_path, monkeypatch, capsys):
    rates, update = [], Learner.update
    monkeypatch.setattr(
        Learner, "update", lambda me, batch: rates.append(me.step.optimizer.param_groups[0]["lr"]) or update(me, batch)
    )
    run = train(CART, tmp_path, "-n", 70, params=[*BRIEF, "learning_rate:lin_0.1"])  # it ends at step 80
    assert rates == pytest.approx([0.1 * (1 - 48 / 70), 0.1 * (1 - 64 / 70), 0])
    command("resume", run, "-n", 160)
    assert "The learning rate goes on at 0.05, and falls to 0 at step 160." in capsys.readouterr().out


def test_resume_names_another_processor_or_timetable(tmp_path, two_threads, monkeypatch, capsys):
    run = first_run(tmp_path)
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: "other-maker")
    command("resume", run, "-n", 48, "--num-threads", 1)
    notice = re.search("Rounding will differ.*", capsys.readouterr().out)[0]
    assert "other-maker" in notice and "timetable overlapped is now inline" in notice


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            [],
            "Learning DQN with a dueling head, layer norm, 32-step returns, squared error, a stop at a target score",
        ),
        (["-conf", "paper", "-params", "loss:huber"], "Learning plain DQN, to"),
    ],
)
def test_the_start_up_line_names_what_is_not_plain_dqn_and_a_run_within_its_warm_up_says_so(
    words, expected, tmp_path, capsys
):
    train(CART, tmp_path, "-n", 16, *words)
    printed = capsys.readouterr().out
    assert expected in printed and "This run learned nothing" in printed


@pytest.fixture
def stopped(tmp_path):
    with signal_at(160):
        train(CART, tmp_path, "-conf", "paper", "-n", 320, params=["learning_starts:40"])
    return tmp_path / f"dqn/{CART}_1"


def test_an_edit_of_the_record_takes_effect_and_is_printed_and_reported(stopped, tmp_path, capsys):
    edit_config(stopped, n_timesteps=400, learning_rate=0.125, gamma=0.5)
    command("resume", stopped)
    printed, model = capsys.readouterr().out, NatureDQN.load(Run(stopped).model_zip)
    assert (model.num_timesteps, model.gamma, model.policy.optimizer.param_groups[0]["lr"]) == (400, 0.5, 0.125)
    assert re.findall("`.*` changes from.*", printed) == [
        "`gamma` changes from 0.99 to 0.5.",
        "`learning_rate` changes from lin_0.01 to 0.125.",
    ]
    command("report", tmp_path)
    assert "with gamma, learning_rate changed at step 160" in (tmp_path / "summary.csv").read_text()


@pytest.mark.parametrize(
    "edit",
    [
        {"policy_kwargs": {"net_arch": [64, 64], "activation_fn": "torch.nn.Tanh"}},
        {"env_kwargs": {"sutton_barto_reward": True}},
        {"dueling": True},
    ],
    ids=str,
)
def test_an_edit_that_a_run_cannot_follow_is_refused(edit, stopped):
    edit_config(stopped, **edit)
    with pytest.raises(SystemExit, match=f"`{next(iter(edit))}` in .* cannot change within a run"):
        command("resume", stopped)


def test_i_takes_the_newest_replay_and_none_of_another_game_or_reward(tmp_path, capsys):
    def replay_size(env_id, model_zip, *words):
        train(env_id, tmp_path, "-i", model_zip, "-n", 8, *words)
        return re.findall(r"with (\d+) steps in the replay", capsys.readouterr().out)

    run = train(CART, tmp_path, "-n", 80, "--save-replay-buffer", params=BRIEF)
    with signal_at(160):
        command("resume", run, "-n", 320)
    assert replay_size(CART, Run(run).model_zip) == ["160"]
    assert replay_size(CART, Run(run).model_zip, "--env-kwargs", "sutton_barto_reward:True") == ["0"]
    gym.register("OtherPole-v0", gym.spec(CART).entry_point)
    other = train("OtherPole-v0", tmp_path, "-i", Run(run).model_zip, "-n", 8, params=["fine_tune:true"])
    capsys.readouterr()
    assert replay_size("OtherPole-v0", Run(other).model_zip.rename(run / "other.zip")) == ["0"]


@pytest.mark.slow
def test_fine_tuning_takes_the_new_games_crop(tmp_path):
    run = train("PongNoFrameskip-v4", tmp_path, "-n", 4, "--env-kwargs", "full_action_space:True")
    run = train("AssaultNoFrameskip-v4", tmp_path, "-i", Run(run).model_zip, "-n", 4, params=["fine_tune:true"])
    assert Run(run).settings["env_wrapper"] == [{"sb3_nature.wrappers.NatureAtari": {"crop": None}}]
