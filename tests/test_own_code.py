"""Code that was written for SB3's DQN means the same under NatureDQN."""

import copy
import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import At, Sprites, small, weights
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.dqn.policies import QNetwork
from torch import nn
from torch.nn.utils import prune

from sb3_nature import NatureDQN
from sb3_nature.arena import Arena
from sb3_nature.buffers import FrameReplayBuffer
from sb3_nature.policies import Nips2013Policy

pytestmark = pytest.mark.usefixtures("plain_extractors")

# With so large an eps, Adam does not blow up the rounding of tiny gradients.
ADAM = {"learning_rate": 0.01, "policy_kwargs": {"optimizer_kwargs": {"eps": 0.01}}}
GREEDY = {"exploration_fraction": 1e-9, "exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}


class Held:
    """References that are taken before learning, so that a change need not go through the model."""

    def __init__(self, model, with_arrays):
        self.net, self.target, self.optimizer = model.q_net, model.q_net_target, model.policy.optimizer
        self.cnn, self.dense = self.net.features_extractor.cnn, self.net.features_extractor.linear[0]
        self.data, self.spare = self.target.features_extractor.cnn[2].weight.data, nn.Linear(256, 3)
        self.sgd = th.optim.SGD(self.net.parameters(), 0.01, momentum=0.5)
        self.array = self.target.features_extractor.linear[0].weight.detach().numpy() if with_arrays else None


def new_optimizer(model, kind=th.optim.Adam, **options):
    model.policy.optimizer = kind(model.q_net.parameters(), **options)


def new_last_layer(model, held):
    held.net.q_net[-1] = held.spare
    new_optimizer(model, eps=0.01)


def average_into_target(model, held):
    mix = th.no_grad()(lambda *_: held.target.features_extractor.linear[0].weight.lerp_(held.dense.weight, 0.5))
    model.policy.optimizer.register_step_post_hook(mix)


def scale_rewards(model, held):
    sample = model.replay_buffer.sample
    model.replay_buffer.sample = lambda *a, **k: (batch := sample(*a, **k))._replace(rewards=3 * batch.rewards)


CHANGES = {
    "discount": lambda model, held: setattr(model, "gamma", 0.3),
    "clip": lambda model, held: setattr(model, "max_grad_norm", 0.01),
    "batch size": lambda model, held: setattr(model, "batch_size", 3),
    "more updates": lambda model, held: setattr(model, "gradient_steps", 2),
    "soft target": lambda model, held: setattr(model, "tau", 0.2),
    "rate": lambda model, held: setattr(model, "lr_schedule", lambda left: 0.03 * left),
    "adam's eps": lambda model, held: held.optimizer.param_groups[0].update(eps=0.1),
    "weight decay": lambda model, held: held.optimizer.param_groups[0].update(weight_decay=0.1),
    "adam's state cleared": lambda model, held: held.optimizer.state.clear(),
    "adam's momentum": lambda model, held: [s["exp_avg"].data.fill_(0.01) for s in held.optimizer.state.values() if s],
    "a held optimiser": lambda model, held: setattr(model.policy, "optimizer", held.sgd),
    "an unknown optimiser": lambda model, held: new_optimizer(model, th.optim.Adamax, eps=0.01),
    "an optimiser of the head": lambda model, held: setattr(
        model.policy, "optimizer", th.optim.SGD(held.net.q_net.parameters())
    ),
    "an optimiser's hook": average_into_target,
    "a reset layer": lambda model, held: held.cnn[0].reset_parameters(),
    "weights through data": lambda model, held: held.dense.weight.data.mul_(1.5),
    "weights in new memory": lambda model, held: held.net.load_from_vector(1.2 * held.net.parameters_to_vector()),
    "the target through data": lambda model, held: held.data.mul_(4),
    "the target through numpy": lambda model, held: np.multiply(held.array, 8, out=held.array),
    "the target loaded": lambda model, held: held.target.features_extractor.linear[0].bias.data.add_(1),
    "a written gradient": lambda model, held: (
        held.dense.weight.grad is not None and held.dense.weight.grad.data.fill_(1)
    ),
    "a frozen torso": lambda model, held: held.net.features_extractor.requires_grad_(False),
    "a frozen head": lambda model, held: held.net.q_net[-1].weight.requires_grad_(False),
    "all thawed": lambda model, held: held.net.requires_grad_(True),
    "a new last layer": new_last_layer,
    "dropout": lambda model, held: held.net.q_net.insert(0, nn.Dropout(0.3)),
    "another activation": lambda model, held: held.cnn.__setitem__(1, nn.Tanh()),
    "a hook on a convolution": lambda model, held: held.cnn[2].register_forward_hook(lambda _, x, y: 2 * y),
    "a hook on the head": lambda model, held: held.net.q_net.register_forward_pre_hook(lambda _, x: x[0] + 1),
    "a hook on the target": lambda model, held: held.target.register_forward_hook(lambda _, x, y: y + 1),
    "a hook on a gradient": lambda model, held: (
        held.dense.weight.requires_grad and held.dense.weight.register_hook(th.neg)
    ),
    "a replaced forward": lambda model, held: setattr(held.cnn[3], "forward", th.sigmoid),
    "unscaled pixels": lambda model, held: setattr(held.target, "normalize_images", False),
    "the buffer's sample": scale_rewards,
}


class Script(BaseCallback):
    """Makes changes at set steps, and gives any algorithm the same transitions and batches."""

    def __init__(self, held, changes):
        super().__init__()
        self.held, self.changes = held, changes

    def _on_training_start(self):
        th.default_generator.manual_seed(0)

    def _on_step(self):
        self.locals["buffer_actions"][:], self.locals["rewards"][:] = self.n_calls % 3, self.n_calls % 5 / 4
        if name := self.changes.get(self.n_calls):
            CHANGES[name](self.model, self.held)
        return True

    def _on_rollout_end(self):
        np.random.seed(self.n_calls)


def assert_like_stock(changes, threads, steps):
    results = []
    for kind in (DQN, NatureDQN):
        th.set_num_threads(threads if kind is NatureDQN else 1)
        model = small(kind, target_update_interval=44, **ADAM)
        start, held = weights(model), Held(model, "the target through numpy" in changes.values())
        results.append(weights(model.learn(steps, Script(held, changes))))
    assert (results[0] - results[1]).norm() < 2e-4 * (results[0] - start).norm(), changes


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_from_a_callback_gives_stock_sb3s_weights(name, two_threads):
    assert_like_stock({29: name}, threads=2, steps=40)


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_at_random_steps_give_stock_sb3s_weights(seed, two_threads):
    rng = np.random.default_rng(seed)
    changes = dict(zip(rng.choice(np.arange(1, 70), 7, replace=False), rng.choice(list(CHANGES), 7), strict=True))
    assert_like_stock(changes, threads=1 + seed % 2, steps=80)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("through", ["torch", "numpy", "a hook", "predict"])
def test_the_very_next_action_follows_a_change(through, threads, two_threads):
    th.set_num_threads(threads)
    model = small(**GREEDY, learning_starts=0, train_freq=16)
    head = model.q_net.q_net[0]
    head.bias.data[0] = 10
    bias, lift = head.bias.detach().numpy() if through == "numpy" else None, th.tensor([0, 0, 99.0])
    change = {
        "torch": lambda model: head.bias.data.add_(lift),
        "numpy": lambda model: bias.__setitem__(2, 99),
        "a hook": lambda model: head.register_forward_hook(lambda _, x, y: y + lift),
        "predict": lambda model: setattr(model, "predict", lambda *a, **k: (np.array([2]), None)),
    }[through]
    assert model.learn(32, At([21], change)).replay_buffer.actions[:32].ravel().tolist() == [0] * 21 + [2] * 11


def test_an_own_train_makes_the_only_updates_and_play_follows_them(two_threads):
    class Plain(NatureDQN):
        train = DQN.train

    options = {**GREEDY, **ADAM, "learning_starts": 0}
    ours, stock = (
        small(kind, **options).learn(60, At(range(99), lambda m: np.random.seed(m.num_timesteps)))
        for kind in (Plain, DQN)
    )
    assert ours._n_updates == 15 and "Plain has its own train()" in str(ours.plan)
    assert (
        np.array_equal(ours.replay_buffer.actions, stock.replay_buffer.actions)
        and len(set(ours.replay_buffer.actions.flat)) > 1
    )
    th.testing.assert_close(weights(ours), weights(stock))


def test_train_is_asked_for_every_update_at_any_n_envs():
    class Counting(NatureDQN):
        asked = 0

        def train(self, gradient_steps, batch_size=100):
            self.asked += gradient_steps

    model = small(Counting, env=make_vec_env(Sprites, 8))
    before = weights(model)
    assert model.learn(96).asked == 20 and th.equal(weights(model)[:999], before[:999])


class Always2(QNetwork):
    def _predict(self, observation, deterministic=True):
        return th.full((len(observation),), 2)


class MaskingPolicy(Nips2013Policy):
    def _predict(self, obs, deterministic=True):
        return th.full((len(obs),), 2)


class MaskingNetworkPolicy(Nips2013Policy):
    def make_q_net(self):
        return Always2(**self._update_features_extractor(self.net_args))


class MaskingDQN(NatureDQN):
    def predict(self, observation, *args, **kwargs):
        return np.full(len(observation), 2), None


@pytest.mark.parametrize("parts", [(MaskingDQN,), (NatureDQN, MaskingPolicy), (NatureDQN, MaskingNetworkPolicy)])
def test_an_own_choice_of_actions_counts_in_training_and_in_evaluation(parts):
    model = small(*parts, **GREEDY, learning_starts=0).learn(40)
    assert set(model.replay_buffer.actions[:40].flat) == {2}
    games = Arena(Sprites).play(model, 3, 0.0, [0])
    assert [game.score for game in games] == [0, 0, 0]  # action 2 never pays


def test_an_own_sample_action_that_calls_predict_explores_at_the_training_rate():
    class Stock(NatureDQN):
        _sample_action = DQN._sample_action

    model = small(Stock, learning_starts=0, gradient_steps=0, exploration_final_eps=1.0).learn(150)
    assert np.bincount(model.replay_buffer.actions[:150].ravel()).min() > 30


def test_an_own_learning_rate_hook_leaves_the_rates_to_the_user(two_threads):
    class Scheduled(NatureDQN):
        def _update_learning_rate(self, optimizers):
            pass

    model = small(Scheduled)
    model.policy.optimizer.param_groups[0]["lr"], before = 0.0, weights(model)
    assert th.equal(weights(model.learn(36)), before) and model._n_updates == 5


def test_a_pruned_network_trains_and_plays_games():
    model = small()
    prune.l1_unstructured(layer := model.q_net.features_extractor.cnn[2], "weight", 0.5)
    model.learn(32)
    assert (layer.weight == 0).float().mean() == 0.5 and "a Conv2d has a hook" in str(model.plan)
    assert len(Arena(Sprites).play(model, 2, 0.0, [0])) == 2


def test_networks_that_share_their_extractor_give_stock_sb3s_weights(two_threads):
    results = []
    for kind in (DQN, NatureDQN):
        model = small(kind, target_update_interval=999, **ADAM)
        model.q_net_target.features_extractor = model.q_net.features_extractor
        results.append(weights(model.learn(48, Script(None, {}))))
    th.testing.assert_close(*results, atol=1e-5, rtol=0)


def test_bytes_that_are_no_image_are_scaled_in_training_as_in_the_module(two_threads):
    results = [
        weights(small(kind, env=Sprites(high=1), **ADAM).learn(48, Script(None, {}))) for kind in (DQN, NatureDQN)
    ]
    th.testing.assert_close(*results, atol=1e-5, rtol=0)


def test_a_buffers_own_get_samples_is_used_under_priorities():
    class Doubling(FrameReplayBuffer):
        def _get_samples(self, *args, **kwargs):
            return (batch := super()._get_samples(*args, **kwargs))._replace(rewards=batch.rewards + 100)

    model = small(env=make_vec_env(Sprites, 2), replay_buffer_class=Doubling, prioritized_replay=True).learn(24)
    assert model.logger.name_to_value["train/td_error"] > 99


def test_a_changed_discount_reaches_n_step_returns():
    changed = small(n_steps=3).learn(40, At([5], lambda model: setattr(model, "gamma", 0.5)))
    assert th.equal(weights(changed), weights(small(n_steps=3, gamma=0.5).learn(40)))


def test_a_hand_written_loop_of_rollouts_and_train_gives_stock_sb3s_weights():
    results = []
    for kind in (DQN, NatureDQN):
        model = small(kind, **ADAM)
        _, callback = model._setup_learn(99, Script(None, {}))
        for _ in range(4):
            model.collect_rollouts(model.env, callback, model.train_freq, model.replay_buffer)
            model.q_net_target.features_extractor.cnn[0].weight.data.mul_(2)
            model.train(2, 8)
        results.append(weights(model))
    th.testing.assert_close(*results, atol=1e-5, rtol=0)


def test_a_deep_copy_of_a_model_trains_its_own_weights():
    model = small().learn(24)
    model.train(1, 8)
    twin, before = copy.deepcopy(model), weights(model)
    for each in (twin, model):
        assert th.equal(weights(each), before)
        np.random.seed(0)
        each.train(2, 8)
    assert th.equal(weights(twin), weights(model))


def test_a_stock_zip_keeps_its_epsilon_and_its_updates_per_step():
    stock = DQN("MlpPolicy", make_vec_env("CartPole-v1", 4), n_steps=2, learning_starts=96, exploration_final_eps=0.3)
    stock.save(file := io.BytesIO())
    ours = NatureDQN.load(file, make_vec_env("CartPole-v1", 4)).learn(416)
    assert (ours._n_updates, ours.exploration_rate) == (stock.learn(416)._n_updates, 0.3)


@pytest.mark.parametrize("options", [{}, {"exploration_steps": 5000}])
def test_an_assigned_exploration_schedule_is_used(options):
    model = NatureDQN("MlpPolicy", "CartPole-v1", **options)
    model.exploration_schedule = lambda left: 0.25
    assert model.learn(8).exploration_rate == 0.25


def test_epsilon_has_dqns_default():
    assert NatureDQN("MlpPolicy", "CartPole-v1").learn(80).exploration_rate == 0.05


def shifted_actions():
    return gym.wrappers.TransformAction(Sprites(), lambda action: action - 1, gym.spaces.Discrete(3, start=1))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: small(frame_differences=True, policy_kwargs={"features_extractor_class": NatureCNN}), "in NatureCNN"),
        (lambda: small(policy="MlpPolicy", frame_differences=True), "`frame_differences` would do nothing"),
        (lambda: small(policy="MlpPolicy", layer_norm=True, policy_kwargs={"net_arch": []}), "no LayerNorm"),
        (lambda: small(policy=MaskingNetworkPolicy, dueling=True), "no DuelingHead"),
        (lambda: small(policy="MlpPolicy", precision="bf16"), "would do nothing"),
        (lambda: small(env=shifted_actions()), "numbers its actions from 0"),
    ],
)
def test_what_would_do_nothing_or_go_wrong_is_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_stored_model_with_an_option_that_does_nothing_still_opens():
    model = NatureDQN("MlpPolicy", "CartPole-v1", frame_differences=True, _init_setup_model=False)
    model._setup_model()
    model.save(file := io.BytesIO())
    assert th.equal(weights(NatureDQN.load(file)), weights(model))


class StockTrain(NatureDQN):
    def train(self, gradient_steps, batch_size=100):
        DQN.train(self, gradient_steps, batch_size)


class Calling(NatureDQN):
    def train(self, gradient_steps, batch_size=100):
        if self.num_timesteps > 20:
            super().train(gradient_steps, batch_size)


class Reading(StockTrain):
    def train(self, gradient_steps, batch_size=100):
        super().train(gradient_steps * (1 + self.double_q), batch_size)


@pytest.mark.parametrize("name", ["double_q", "prioritized_replay", "target_network"])
def test_a_setting_that_an_own_train_passes_by_is_refused(name):
    options = {name: name != "target_network"}
    with pytest.raises(ValueError, match=f"`{name}: .*` would do nothing"):
        small(StockTrain, **options).learn(28)
    assert small(Calling, **options).learn(28)._n_updates == 2


def test_an_own_train_may_carry_out_a_setting_itself():
    assert small(Reading, double_q=True).learn(28)._n_updates == 6


def test_a_subclasss_attribute_with_a_settings_name_is_not_overwritten_or_misread():
    assert small(type("Double", (NatureDQN,), {"double_q": True})).objective.double_q
    with pytest.raises(ValueError, match="Keep your number under another name"):
        small().learn(28, At([18], lambda model: setattr(model, "loss", 0.5)))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["policy", "q_net"])
def test_a_compiled_module_gives_stock_sb3s_weights(part, two_threads):
    results = []
    for kind in (DQN, NatureDQN):
        start = weights(model := small(kind, **ADAM))
        setattr(model, part, th.compile(getattr(model, part), backend="eager"))
        results.append(weights(model.learn(60, Script(None, {}))))
    assert (results[0] - results[1]).norm() < 2e-4 * (results[0] - start).norm()
