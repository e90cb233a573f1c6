"""`train`, `Run` and `make_env`; zips and callback folders as runs; and the agents that need no folder."""

import json
import shutil
import signal
import sys

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
import torch as th
import yaml
from conftest import QUICK, At, atari, command, copied, in_process, train, weights
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_nature
from sb3_nature import NatureDQN, Run, callbacks, checkpoints, shipped
from sb3_nature.arena import Arena
from sb3_nature.buffers import ArrayReplayBuffer, FrameReplayBuffer
from sb3_nature.errors import Interrupted, UserError
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.wrappers import MountainCarShaping
from sb3_nature.zoo.agents import load_agent

BRIEF = {"n_timesteps": 1200, "eval_freq": -1, "device": "cpu"}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRUST_REMOTE_CODE", raising=False)  # without it, the zoo downloads nothing


def greedy_score(model, env):
    """Plays a game of an env whose games are all alike, with SB3's `predict` alone."""
    obs, score, done = env.reset(), 0, False
    while not done:
        obs, (reward,), (done,), _ = env.step(model.predict(obs, deterministic=True)[0])
        score += reward
    return score


class Corridor(gym.Env):
    """Pays its `width` for going right. Every game is the same."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Discrete(2)

    def __init__(self, width=1, seen_as="numbers", render_mode=None):
        numbers, self.width, self.seen_as, self.render_mode = gym.spaces.Box(0, 30, (1,)), width, seen_as, render_mode
        self.observation_space = {
            "numbers": numbers,
            "cell": gym.spaces.Discrete(31),
            "from -5": gym.spaces.Discrete(36, start=-5),
            "screen": gym.spaces.Box(0, 255, (40, 60, 3), np.uint8),
            "parts": gym.spaces.Dict(cell=gym.spaces.Discrete(31), rest=gym.spaces.Tuple([numbers])),
        }[seen_as]

    def render(self):
        screen = np.zeros((40, 60, 3), np.uint8)
        screen[:, self.time] = 255
        return screen

    def _seen(self):
        numbers = np.float32([self.time])
        parts = {"cell": self.time, "rest": (numbers,)}
        return {
            "numbers": numbers,
            "cell": self.time,
            "from -5": self.time - 5,
            "screen": self.render(),
            "parts": parts,
        }[self.seen_as]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._seen(), {}

    def step(self, action):
        self.time += 1
        return self._seen(), float(self.width * (1 + action) + self.time % 3), self.time == 30, False, {}


gym.register("Corridor-v0", Corridor)


def test_train_gives_the_commands_weights_and_a_new_run_each_time(tmp_path):
    by_command = train("CartPole-v1", tmp_path / "zoo", "-n", 1200, params=["double_q:true", "gamma:0.5"])
    runs = [sb3_nature.train("CartPole-v1", seed=0, double_q=True, gamma=0.5, **BRIEF) for _ in range(2)]
    assert [run.folder.as_posix() for run in runs] == ["logs/dqn/CartPole-v1_1", "logs/dqn/CartPole-v1_2"]
    assert th.equal(weights(runs[1].load_model()), weights(Run(by_command).load_model()))
    assert "double_q:True" in (runs[0].folder / "CartPole-v1/command.txt").read_text()
    assert runs[0].resume(n_timesteps=1400).load_model().num_timesteps == 1408  # a whole rollout of 16


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"gama": 0.5}, "nearest valid key is `gamma`"),
        ({"n_timesteps": 0}, "n_timesteps"),
        ({"conf": "quick"}, "The presets are"),
        ({"env_id": "Cartpole-v1"}, "nearest is CartPole-v1"),
        ({"gym_packages": "no_such_envs"}, "no_such_envs"),
    ],
)
def test_a_mistake_in_python_is_an_exception_and_not_an_exit(tmp_path, keywords, message):
    with pytest.raises(UserError, match=message):
        sb3_nature.train(**{"env_id": "CartPole-v1", **keywords})
    assert not list(tmp_path.glob("logs/dqn/*"))


def test_make_env_gives_what_the_wrappers_give_by_hand():
    ours, by_hand = (
        sb3_nature.make_env("SeaquestNoFrameskip-v4", n_envs=2, seed=3),
        atari("SeaquestNoFrameskip-v4", 2, 3),
    )
    assert np.array_equal(ours.reset(), by_hand.reset().transpose(0, 3, 1, 2))
    rewards = [
        [env.step(np.array([[13, 1][step > 30]] * 2))[1].tolist() for step in range(300)] for env in (ours, by_hand)
    ]
    assert rewards[0] == rewards[1] and np.max(rewards) == 1  # clipped, as for training
    assert type(NatureDQN("CnnPolicy", ours).replay_buffer) is FrameReplayBuffer


@pytest.mark.parametrize("seen_as", ["numbers", "cell", "from -5", "screen", "parts"])
def test_fast_learns_an_own_env_whatever_it_shows(seen_as):
    quick = {"learning_starts": 100, "n_envs": 1, "train_freq": 4, "batch_size": 16, "n_steps": 1, "gamma": 0.0}
    options = {"env_kwargs": {"seen_as": seen_as}, "learning_rate": 3e-3, **BRIEF, "n_timesteps": 700}
    run = sb3_nature.train("Corridor-v0", "fast", seed=0, **quick, **options)
    assert type(run.load_model().replay_buffer) is (FrameReplayBuffer if seen_as == "screen" else ArrayReplayBuffer)
    assert run.evaluate(episodes=1)["mean"] >= 85  # always right gives 90, and always left 60


def test_a_bare_zip_plays_the_env_that_it_learned_on(tmp_path):
    def make():
        env = gym.wrappers.TimeLimit(gym.wrappers.FrameStackObservation(gym.make("Corridor-v0", width=7), 2), 20)
        return VecFrameStack(make_vec_env(lambda: env), 3)

    model = NatureDQN("MlpPolicy", make(), seed=0).learn(200)
    model.save("my agent")
    command("evaluate", "my agent.zip", "--episodes", 2)
    assert (
        json.loads((tmp_path / "my agent.evaluation.json").read_text())["scores"] == [greedy_score(model, make())] * 2
    )
    command("video", "my agent")
    assert imageio_ffmpeg.count_frames_and_secs("my agent.video.mp4")[0] == 20
    command("plot", "my agent.zip")
    assert (tmp_path / "my agent.plot.png").exists()


@pytest.mark.parametrize("ours", [True, False])
def test_a_zip_keeps_the_arguments_of_the_atari_wrappers(ours):
    def make():
        if ours:
            options = {"crop": (10, 94), "frame_skip": 3, "action_repeat_probability": 0.5, "noop_max": 7}
            return atari("Seaquest-v4", wrapper=options)
        return VecFrameStack(make_atari_env("SeaquestNoFrameskip-v4", wrapper_kwargs={"frame_skip": 5}), 4)

    NatureDQN("CnnPolicy", make()).save("model")
    seen = []
    for env in (
        NatureDQN._wrap_env(make()),
        NatureDQN._wrap_env(load_agent(Run("model.zip")._stored).make_env()),
    ):
        env.seed(5)
        seen.append([env.reset(), *(env.step(np.array([step % 6]))[0] for step in range(60))])
    assert np.array_equal(*seen)


def test_an_env_that_a_zip_cannot_describe_is_refused_and_can_be_given():
    def make(**env_kwargs):
        env = gym.make("Corridor-v0", **env_kwargs)
        return gym.wrappers.TransformObservation(env, lambda obs: 30 - obs, env.observation_space)

    model = NatureDQN("MlpPolicy", make(), seed=0)
    model.save("model")
    with pytest.raises(UserError, match=r"could not note how to make TransformObservation.*env="):
        Run("model.zip").evaluate()
    assert Run("model.zip", env=make).evaluate(1)["mean"] == greedy_score(model, make_vec_env(make))


def test_gymnasiums_normalisation_is_resumed_and_copied_for_evaluations_and_never_played_without_its_statistics():
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("Corridor-v0"))

    model, evaluation = NatureDQN("MlpPolicy", make(), seed=0), callbacks.GameEvalCallback(make, "out", 20, 1)
    evaluation.on_learn_exit = lambda: None  # keeps its envs
    model.learn(20, [evaluation, callbacks.RunCheckpointCallback("out")])
    checkpoints.resume(resumed := NatureDQN("MlpPolicy", make(), seed=0), "out")
    for env in (resumed.env, evaluation._arena._envs[0]):
        assert env.get_attr("obs_rms")[0].mean == pytest.approx([10], abs=0.01)  # of 0 to 20
    with pytest.raises(UserError, match="statistics of `NormalizeObservation`"):
        Run("out").evaluate()


def test_train_never_falls_back_to_stock_dqn_which_could_not_resume():
    assert sb3_nature.train("Corridor-v0", n_timesteps=40, eval_freq=-1).resume(80).load_model().num_timesteps == 80


def test_a_stock_atari_zip_is_not_played_at_16_frames_a_step():
    DQN("CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4), buffer_size=1).save("stock")
    with pytest.raises(UserError, match="would skip again"):
        Run("stock.zip", "ALE/Pong-v5").evaluate()


def test_a_shipped_agent_trains_on_with_the_settings_that_it_was_trained_with():
    agent = next(Run("Breakout").folder.glob("*.zip"))
    model = sb3_nature.train("BreakoutNoFrameskip-v4", trained_agent=agent, **{**BRIEF, "n_timesteps": 8}).load_model()
    assert (model.n_steps, model.loss, model.learning_starts, model.n_envs) == (3, "mse", 5000, 8)


def test_a_stock_zip_needs_its_env_named_and_the_right_one():
    model = DQN("MlpPolicy", "Corridor-v0", seed=0)
    model.save("stock")
    for words, message in ([[], "does not name its env"], [["--env", "CartPole-v1"], "Give the env that it was"]):
        with pytest.raises(SystemExit, match=message):
            command("evaluate", "stock.zip", *words)
    assert Run("stock.zip", "Corridor-v0").evaluate(1)["mean"] == greedy_score(model, make_vec_env("Corridor-v0"))


def test_qr_dqn_runs_play_by_the_mean_of_their_quantiles(tmp_path):
    words = ["--algo", "qrdqn", "--env", "Corridor-v0", "-n", 300, "--eval-freq", -1, "--seed", 1]
    (tmp_path / "qr.yml").write_text(
        "default: {policy: MlpPolicy, n_timesteps: 1, policy_kwargs: 'dict(n_quantiles=5)'}"
    )
    in_process("train", *words, "-conf", "qr.yml")
    run, model = Run(), QRDQN.load("logs/qrdqn/Corridor-v0_1/Corridor-v0.zip")
    obs = th.arange(30.0)[:, None]
    assert th.allclose(load_agent(run._stored).player(obs), model.quantile_net(obs).mean(1))
    assert run.evaluate(1)["mean"] == greedy_score(model, make_vec_env("Corridor-v0"))
    assert run.video(panel=True).exists() and run.plot().exists()


def notebook_cell(steps, seed, env="Corridor-v0"):
    model = NatureDQN("MlpPolicy", env, seed=seed)
    return model.learn(steps, all_callbacks())


def all_callbacks():
    return [
        callbacks.RollingStatsCallback("out"),
        callbacks.HeldOutQCallback("out", 100),
        callbacks.GameEvalCallback(lambda: gym.make("Corridor-v0"), "out", 100, 1),
        callbacks.RunCheckpointCallback("out"),
    ]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_running_a_cell_again_starts_a_new_run_and_loses_nothing(tmp_path):
    notebook_cell(700, seed=0).save("out/mine")
    before = contents(tmp_path / "out")
    model = notebook_cell(200, seed=1)
    assert contents(tmp_path / "out/earlier_1") == before
    assert np.load("out/evaluations.npz")["timesteps"].tolist() == [100, 200]
    assert th.equal(weights(Run("out").load_model()), weights(model))
    assert Run("out").load_model(best=True).seed == 1
    assert Run("out").evaluate(1)["mean"] == greedy_score(model, make_vec_env("Corridor-v0"))


def test_resuming_into_another_folder_keeps_what_that_held(tmp_path):
    notebook_cell(200, seed=0)
    copied("out", "start")
    before = (tmp_path / "out/checkpoint/state.npz").read_bytes()
    checkpoints.resume(model := NatureDQN("MlpPolicy", "Corridor-v0", seed=0), "start")
    model.learn(100, all_callbacks(), reset_num_timesteps=False)
    assert (tmp_path / "out/earlier_1/checkpoint/state.npz").read_bytes() == before


def test_a_folder_that_is_being_trained_is_not_taken_over():
    def second_run(_):
        with pytest.raises(UserError, match="still being trained"):
            notebook_cell(100, seed=1)
        tried.append(True)

    tried = []
    NatureDQN("MlpPolicy", "Corridor-v0").learn(60, [At([50], second_run), *all_callbacks()])
    assert tried


def test_in_a_notebook_an_interrupt_saves_and_the_live_model_goes_on_as_if_unbroken(tmp_path, monkeypatch):
    whole = notebook_cell(700, seed=0)
    expected = [pd.read_csv(f"out/{name}.csv") for name in ("rolling", "held_out_q")]
    shutil.rmtree("out")
    monkeypatch.setattr("sb3_nature.callbacks.checkpoint.in_notebook", lambda: True)
    model = NatureDQN("MlpPolicy", "Corridor-v0", seed=0)
    with pytest.raises(Interrupted, match=r"step 620\. The run is saved in out"):
        model.learn(700, [At([618], lambda _: signal.raise_signal(signal.SIGINT)), *all_callbacks()])
    assert plain_attributes("out/last_model.zip")["num_timesteps"] == 620
    model.learn(80, all_callbacks(), reset_num_timesteps=False)
    assert th.equal(weights(model), weights(whole)) and not (tmp_path / "out/earlier_1").exists()
    assert pd.read_csv("out/rolling.csv")[["step", "reward"]].equals(expected[0][["step", "reward"]])
    assert pd.read_csv("out/held_out_q.csv").equals(expected[1])


def test_a_callback_folder_keeps_the_normalisation():
    env = VecNormalize(make_vec_env("Corridor-v0"), norm_reward=False)
    model = NatureDQN("MlpPolicy", env, seed=0).learn(300, callbacks.RunCheckpointCallback("out"))
    env.training = False
    assert np.array_equal(load_agent(Run("out")._stored).make_env().reset(), env.reset())
    assert Run("out").evaluate(1)["mean"] == greedy_score(model, env)
    with pytest.raises(UserError, match="VecNormalize"):
        Run("out/last_model.zip").evaluate()


def test_a_time_limit_outside_our_wrapper_ends_a_game_with_its_real_score():
    def make():
        return gym.wrappers.TimeLimit(MountainCarShaping(gym.make("MountainCar-v0")), 25)

    model = NatureDQN("MlpPolicy", make()).learn(50, rolling := callbacks.RollingStatsCallback())
    assert list(rolling.rewards) == [-25, -25] == [game.score for game in Arena(make).play(model, 2, 0, [0])]


def enjoy(env_id, *words):
    in_process("enjoy", "--env", env_id, "--no-render", "-n", 3, *words)


def test_enjoy_without_a_folder_plays_the_newest_run_and_before_there_is_one_our_agent(tmp_path, capsys):
    enjoy("PongNoFrameskip-v4")
    assert "Pong agent that comes with sb3_nature" in capsys.readouterr().out
    for folder in ("logs", "logs/later"):
        newest = train("PongNoFrameskip-v4", tmp_path / folder, "-n", 8, params=QUICK)
    enjoy("PongNoFrameskip-v4")
    assert f"Loading {newest.relative_to(tmp_path) / 'PongNoFrameskip-v4.zip'}" in capsys.readouterr().out


def test_the_zoos_published_agents_are_downloaded_on_request_and_where_we_have_none(monkeypatch):
    def download(*args, **kwargs):
        raise ConnectionError

    import rl_zoo3.enjoy  # noqa: F401

    for module in ("enjoy", "load_from_hub"):
        monkeypatch.setattr(sys.modules[f"rl_zoo3.{module}"], "download_from_hub", download)
    with pytest.raises(ConnectionError):
        enjoy("PongNoFrameskip-v4", "-f", "rl-trained-agents")
    with pytest.raises(SystemExit, match=r"no DQN run of CartPole-v1 under logs/.*download failed"):
        enjoy("CartPole-v1")


def test_the_shipped_agents_are_small_and_hold_only_numbers():
    assert shipped.games() == ["Breakout", "Pong", "Seaquest"]
    assert sum(path.stat().st_size for path in shipped.FOLDER.glob("*.*")) < 6e6
    for game in shipped.games():
        assert {array.dtype for array in np.load(shipped.FOLDER / f"{game}.npz").values()} == {np.dtype("float16")}
        assert "!!python" not in yaml.dump(shipped.description(game))


@pytest.mark.slow
@pytest.mark.parametrize(("game", "random_play"), [("Breakout", 1.7), ("Pong", -20.7), ("Seaquest", 68.4)])
def test_a_shipped_agent_plays_about_as_well_as_it_says(game, random_play):
    said = shipped.description(game)["score"]
    assert Run(game.lower()).evaluate(episodes=2)["mean"] > (said + random_play) / 2
