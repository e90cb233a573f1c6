import gc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from conftest import atari, weights
from matplotlib.figure import Figure
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor

from sb3_nature import NatureDQN, callbacks
from sb3_nature.arena import Arena
from sb3_nature.wrappers import NatureAtari


def cartpole(**options):
    return NatureDQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu", **options)


def make_cartpole():
    return Monitor(gym.make("CartPole-v1"))


def test_each_row_is_a_whole_game_with_its_real_score_and_its_length_in_steps(tmp_path, capsys):
    env = atari("SeaquestNoFrameskip-v4", n_envs=2, monitor_dir=str(tmp_path))
    NatureDQN("CnnPolicy", env, learning_starts=9999, seed=0).learn(2400, callbacks.RollingStatsCallback())
    rows, monitor = pd.read_csv(tmp_path / "rolling.csv"), load_results(str(tmp_path))
    assert " ".join(rows) == "episode step seconds reward length rolling_reward loss rolling_loss epsilon updates"
    assert sorted(rows.reward) == sorted(monitor.r) and rows.reward.max() >= 40
    assert np.abs(np.sort(rows.length) * 4 - np.sort(monitor.l)).max() <= 30  # the no-ops
    assert rows.loss.isna().all() and (tmp_path / "curves.png").stat().st_size > 5000
    assert f"step 2,400 | game {len(rows)} | score {rows.reward.iloc[-1]:g}" in capsys.readouterr().out


def test_a_monitor_outside_the_wrapper_does_not_turn_lives_into_games():
    env = VecFrameStack(VecMonitor(DummyVecEnv([lambda: NatureAtari(gym.make("BreakoutNoFrameskip-v4"))])), 4)
    model = NatureDQN("CnnPolicy", env, learning_starts=9999, seed=0).learn(
        700, rolling := callbacks.RollingStatsCallback()
    )
    assert rolling.games == model._episode_num // 5 > 0


@pytest.mark.parametrize("kind", [DQN, NatureDQN])
def test_the_loss_is_the_mean_since_the_row_before_and_the_window_is_100_games(kind, tmp_path):
    losses = {}

    class Recording(kind):
        def train(self, *args, **kwargs):
            super().train(*args, **kwargs)
            losses[self.num_timesteps] = self.logger.name_to_value["train/loss"]

    model = Recording("MlpPolicy", "CartPole-v1", learning_starts=1500, train_freq=8, exploration_final_eps=1, seed=0)
    model.learn(3000, callbacks.RollingStatsCallback(tmp_path))
    rows = pd.read_csv(tmp_path / "rolling.csv")
    spans = zip([0, *rows.step], rows.step, strict=False)
    expected = pd.Series(
        [pd.Series([v for s, v in losses.items() if a <= s < b], dtype=float).mean() for a, b in spans]
    )
    assert len(rows) > 110 and rows.loss[rows.step < 1500].isna().all()
    np.testing.assert_allclose(rows.loss, expected, rtol=1e-5)
    np.testing.assert_allclose(rows.rolling_loss, expected.rolling(100, min_periods=1).mean(), rtol=1e-4)
    np.testing.assert_allclose(rows.rolling_reward, rows.reward.rolling(100, min_periods=1).mean(), rtol=1e-6)


def test_a_second_run_in_a_folder_keeps_the_first_ones_log_and_a_continued_run_adds_to_it(tmp_path):
    cartpole().learn(300, callbacks.RollingStatsCallback(tmp_path))
    first = (tmp_path / "rolling.csv").read_text()
    model = cartpole().learn(100, callbacks.RollingStatsCallback(tmp_path))
    model.learn(200, callbacks.RollingStatsCallback(tmp_path), reset_num_timesteps=False)
    rows = pd.read_csv(tmp_path / "rolling.csv")
    assert (tmp_path / "earlier_1/rolling.csv").read_text() == first
    assert list(rows.episode) == list(range(1, model._episode_num + 1))


def test_redrawing_the_curves_leaves_no_figures_in_memory(tmp_path):
    def figures():
        return sum(type(each) is Figure for each in gc.get_objects())

    gc.collect()
    before = figures()
    cartpole().learn(40, rolling := callbacks.RollingStatsCallback(tmp_path))
    assert rolling.games and figures() == before


def test_held_out_q_is_the_mean_max_q_of_the_first_500_states_even_after_a_shorter_warm_up(tmp_path):
    model = cartpole(learning_starts=100, gradient_steps=0).learn(700, callbacks.HeldOutQCallback(tmp_path, 100))
    expected = model.q_net(th.as_tensor(model.replay_buffer.observations[:500, 0])).amax(1).mean().item()
    log = pd.read_csv(tmp_path / "held_out_q.csv")
    assert list(log.step) == [500, 600, 700] and list(log.mean_max_q) == pytest.approx([expected] * 3, rel=1e-4)


def test_watching_a_run_does_not_change_it(tmp_path, two_threads):
    def run(watchers):
        options = {"learning_starts": 40, "batch_size": 4, "exploration_steps": 50, "device": "cpu"}
        return NatureDQN("CnnPolicy", atari(), seed=0, **options).learn(120, watchers)

    def make_env():
        return atari(env_kwargs={"max_num_frames_per_episode": 400})

    watchers = [callbacks.GameEvalCallback(make_env, tmp_path, 50, 2), callbacks.HeldOutQCallback(tmp_path, 30)]
    assert th.equal(weights(run([])), weights(run(watchers)))
    log = np.load(tmp_path / "evaluations.npz")
    assert log["timesteps"].tolist() == [52, 100] and log["ep_lengths"].tolist() == [[400, 400]] * 2


def test_a_run_that_misses_its_target_ends_with_the_best_network_tested():
    class Collapse(callbacks.TargetScoreCallback):
        def _on_period(self):
            layers = self.model.q_net.q_net
            layers[0].weight.data = th.tensor([[0, 0, -1, -1.0], [0, 0, 1, 1]]) * (self.model.num_timesteps == 200)
            layers[0].bias.data.zero_()
            return super()._on_period()

    model = cartpole(learning_starts=0, policy_kwargs={"net_arch": []}).learn(400, Collapse(make_cartpole, 501, 100))
    assert model.num_timesteps == 400
    assert evaluate_policy(model, make_cartpole(), 3)[0] > 150  # pushing the way the pole falls; the others score 9


def test_training_stops_at_the_first_test_that_reaches_the_target():
    stop = callbacks.TargetScoreCallback(make_cartpole, 8, check_freq=100, statistic="min", n_games=10)
    assert cartpole(learning_starts=150).learn(10_000, stop).num_timesteps == 156


@pytest.mark.parametrize(("threshold", "shown"), [(5, True), (400, False)])
def test_the_game_is_shown_once_the_average_passes_the_threshold(threshold, shown, monkeypatch):
    modes = []
    monkeypatch.setattr("gymnasium.envs.classic_control.CartPoleEnv.render", lambda env: modes.append(env.render_mode))
    show = callbacks.ShowGameCallback(lambda: gym.make("CartPole-v1", render_mode="human"), threshold)
    assert th.equal(weights(cartpole().learn(200, show)), weights(cartpole().learn(200)))
    assert ("human" in modes) == shown


def test_games_played_side_by_side_do_not_favour_the_short_ones():
    class ShortOrLong(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.left = self.np_random.choice([1, 100])
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.left -= 1
            return np.zeros(1, np.float32), 1.0, self.left == 0, False, {}

    network, arena = NatureDQN("MlpPolicy", ShortOrLong()).q_net, Arena(lambda: make_vec_env(ShortOrLong))
    scores = [game.score for seed in range(8) for game in arena.play(network, 40, 0.0, [seed])]
    assert np.mean(scores) == pytest.approx(50.5, abs=8)  # the first 40 to end would average about 20


def test_scores_depend_on_the_seed_and_not_on_the_cores(two_threads):
    network = NatureDQN("CnnPolicy", atari("SpaceInvadersNoFrameskip-v4"), seed=0).q_net

    def play(threads, seed):
        th.set_num_threads(threads)
        arena = Arena(lambda: atari("SpaceInvadersNoFrameskip-v4", env_kwargs={"max_num_frames_per_episode": 800}))
        return arena.play(network, 3, 0.5, [seed])

    assert play(2, 0) == play(1, 0) != play(2, 1)
