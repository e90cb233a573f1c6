import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import atari, weights
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_nature import NatureDQN
from sb3_nature.buffers import FrameReplayBuffer
from sb3_nature.callbacks import RollingStatsCallback
from sb3_nature.errors import Diverged
from sb3_nature.networks import Nips2013Extractor

pytestmark = pytest.mark.usefixtures("plain_extractors")


class Spy(BaseCallback):
    def __init__(self, look):
        super().__init__()
        self.look, self.seen = look, {}

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.seen[self.model.num_timesteps] = self.look(self.model)


def cartpole(n_envs=1, **options):
    return NatureDQN("MlpPolicy", make_vec_env("CartPole-v1", n_envs), **{"seed": 0, "device": "cpu", **options})


@pytest.mark.parametrize("n_envs", [1, 2, 3, 8, 32])
def test_there_is_one_update_per_four_steps_at_any_n_envs(n_envs):
    model = cartpole(n_envs, learning_starts=96).learn(480)
    assert model._n_updates == (480 - 96) // 4
    assert {float(state["step"]) for state in model.policy.optimizer.state.values()} == {96}


@pytest.mark.parametrize("options", [{"train_freq": (2, "episode"), "gradient_steps": 3}, {"gradient_steps": -1}])
def test_one_env_gets_as_many_updates_as_under_stock_sb3(options):
    class TenSteps(gym.Wrapper):
        def step(self, action):
            obs, reward, _, truncated, info = self.env.step(self.env._elapsed_steps % 2)
            return obs, reward, False, truncated, info

    models = [kind("MlpPolicy", TenSteps(gym.make("CartPole-v1", 10)), **options) for kind in (DQN, NatureDQN)]
    stock, ours = (model.learn(300)._n_updates for model in models)
    assert ours == stock > 0


@pytest.mark.parametrize(("n_envs", "steps"), [(1, [100, 200, 300]), (8, [104, 200, 304])])
def test_the_target_is_copied_every_interval_of_agent_steps(n_envs, steps):
    spy = Spy(lambda model: float(model.q_net_target.q_net[0].weight.detach().sum()))
    cartpole(n_envs, learning_starts=0, target_update_interval=100).learn(320, spy)
    at, sums = list(spy.seen), list(spy.seen.values())
    assert [at[i] for i in range(1, len(at)) if sums[i] != sums[i - 1]] == steps


def test_without_a_target_network_nothing_is_copied():
    model = cartpole(learning_starts=0, target_update_interval=10, target_network=False)
    before = model.q_net_target.q_net[0].weight.clone()
    assert th.equal(model.learn(100).q_net_target.q_net[0].weight, before)
    assert not th.equal(model.q_net.q_net[0].weight, before)


@pytest.mark.parametrize("length", [400, 1200])
def test_epsilon_falls_from_the_end_of_the_warm_up_whatever_the_length(length):
    spy = Spy(lambda model: model.exploration_rate)
    cartpole(learning_starts=100, exploration_steps=200, exploration_final_eps=0.1, gradient_steps=0).learn(length, spy)
    assert [spy.seen[step] for step in (40, 100, 200, 300, 400)] == pytest.approx([1, 1, 0.55, 0.1, 0.1])


def test_a_given_exploration_fraction_brings_back_sb3s_schedule():
    spies = [Spy(lambda model: model.exploration_rate) for _ in range(2)]
    cartpole(exploration_steps=5, exploration_fraction=0.5).learn(400, spies[0])
    DQN("MlpPolicy", "CartPole-v1", exploration_fraction=0.5).learn(400, spies[1])
    assert spies[0].seen == spies[1].seen


def test_each_env_draws_its_own_epsilon_coin():
    model = cartpole(64, learning_starts=0, gradient_steps=0, exploration_steps=0, exploration_final_eps=0.5)
    model.q_net.q_net[-1].bias.data[0] = 1e3
    in_training = model.learn(64 * 30).replay_buffer.actions[:30].mean(axis=(1, 2))
    predicted = [model.predict(np.zeros((64, 4)))[0].mean() for _ in range(30)]
    for shares in (in_training, predicted):  # with one coin for all, each share would be 0 or about 0.5
        assert min(shares) > 0.05 and np.mean(shares) == pytest.approx(0.25, abs=0.04)


def test_sb3s_own_eval_callback_leaves_the_run_unchanged():
    watcher = EvalCallback(Monitor(gym.make("CartPole-v1")), eval_freq=100, deterministic=False, verbose=0)
    assert th.equal(weights(cartpole().learn(400)), weights(cartpole().learn(400, watcher)))
    assert watcher.last_mean_reward > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"dueling": True, "layer_norm": True, "optimizer": "nature_rmsprop"}])
def test_our_zip_plays_and_trains_on_under_stock_dqn(options, tmp_path):
    model = NatureDQN("CnnPolicy", atari(), learning_starts=40, batch_size=4, device="cpu", **options).learn(60)
    model.save(tmp_path / "model")
    stock = DQN.load(tmp_path / "model", atari(), device="cpu")
    obs = model.replay_buffer.sample(8).observations
    assert type(stock) is DQN and th.equal(stock.q_net(obs), model.q_net(obs))
    assert stock.learn(48)._n_updates == 5 + 2


@pytest.mark.parametrize("kind", [DQN, QRDQN])
def test_the_parts_work_with_stock_algorithms(kind, tmp_path):
    policy = {"features_extractor_class": Nips2013Extractor, "net_arch": []}
    options = {"learning_starts": 100, "batch_size": 4, "train_freq": 16, "exploration_final_eps": 1.0}
    model = kind("CnnPolicy", atari(), replay_buffer_class=FrameReplayBuffer, policy_kwargs=policy, seed=0, **options)
    model.learn(600, callback := RollingStatsCallback(tmp_path))
    assert list(callback.rewards) == [episode["r"] for episode in model.ep_info_buffer]
    assert callback.games >= 2 and callback.losses[-1] > 0


def test_dictionary_observations_still_train():
    space = gym.spaces.Dict({"x": gym.make("CartPole-v1").observation_space})
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: {"x": x}, space)
    assert NatureDQN("MultiInputPolicy", env, exploration_steps=0).learn(200)._n_updates == 25


def test_a_model_of_another_game_is_refused(tmp_path):
    NatureDQN("CnnPolicy", atari("PongNoFrameskip-v4")).save(tmp_path / "pong")
    assert NatureDQN.load(tmp_path / "pong", atari("ALE/Pong-v5")).game == "Pong"
    with pytest.raises(ValueError, match="a model of Pong, not of Qbert"):  # both have 6 actions
        NatureDQN.load(tmp_path / "pong", atari("QbertNoFrameskip-v4"))
    with pytest.raises(ValueError, match="another game"):
        NatureDQN.load(tmp_path / "pong", atari())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: NatureDQN("MlpPolicy", "Pendulum-v1"), "discrete version"),
        (lambda: NatureDQN("CnnPolicy", "CartPole-v1"), "Use `MlpPolicy`"),
        (lambda: cartpole(dueling_head=True), "nearest valid key is `dueling`"),
        (lambda: cartpole(gamma=99), "`gamma: 99` is not valid"),
        (lambda: cartpole(2, train_freq=(1, "episode")), "Set n_envs to 1"),
        (lambda: cartpole(optimizer="sgd", optimizer_kwargs={"momentun": 0.9}), "`momentum`"),
    ],
)
def test_misuse_names_the_fix(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_weights_that_are_not_finite_never_replace_a_saved_model(tmp_path):
    model = cartpole()
    model.save(tmp_path / "model.zip")
    good = (tmp_path / "model.zip").read_bytes()
    model.q_net.q_net[0].weight.data[0, 0] = float("nan")
    with pytest.raises(Diverged):
        model.save(tmp_path / "model.zip")
    assert (tmp_path / "model.zip").read_bytes() == good
