import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from conftest import atari, filled, gradient, small, weights
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from torch.nn import functional as F

from sb3_nature.losses import ByAutograd, Objective, QLearning, QuantileRegression
from sb3_nature.networks import Nips2013Extractor

pytestmark = pytest.mark.usefixtures("plain_extractors")


@pytest.fixture(params=["arrays", "tensors"])
def either_library(request, monkeypatch):
    if request.param == "tensors":  # as on a GPU
        monkeypatch.setattr("sb3_nature.losses.quickest", lambda value: value)


def batch_of(**fields):
    return SimpleNamespace(next_observations=None, discounts=0.5, **{k: th.tensor(v) for k, v in fields.items()})


def giving(*rows):
    return lambda obs: th.tensor(rows)


@pytest.mark.parametrize("objective", [QLearning(), Objective()])
def test_only_nonterminal_transitions_bootstrap(objective, either_library):
    batch = batch_of(rewards=[[1.0], [1.0]], dones=[[0.0], [1.0]])
    assert objective.targets(batch, giving([2.0, 6.0], [2.0, 6.0]), None).tolist() == [[4.0], [1.0]]  # 1 + 0.5 * 6


def test_double_q_values_the_trained_networks_choice(either_library):
    batch = batch_of(rewards=[[0.0]], dones=[[0.0]])
    assert QLearning(double_q=True).targets(batch, giving([2.0, 6.0]), giving([9.0, 1.0])).tolist() == [[1.0]]


@pytest.mark.parametrize(("share", "errors"), [(0.0, [[1.0], [5.0]]), (0.5, [[3.0], [5.0]])])
def test_advantage_learning_lowers_the_target_of_all_but_the_best_action(share, errors):
    found = QLearning("mse", False, share).gradient(
        th.tensor([[2.0, 6.0]] * 2), batch_of(actions=[[0], [1]]), np.ones((2, 1))
    )
    assert found.errors.tolist() == errors


class Squared(Objective):
    def losses(self, outputs, batch, targets):
        return F.mse_loss(outputs.gather(1, batch.actions), targets, reduction="none")


class NaiveQuantiles(Objective):
    """One transition, and one pair of quantiles, at a time."""

    def __init__(self, loss, share):
        self.loss, self.share = loss, share

    def targets(self, batch, target, online):
        quantiles, best = target(None), (online if self.double_q else target)(None).mean(1).argmax(1)
        chosen = th.stack([rows[:, action] for rows, action in zip(quantiles, best, strict=True)])
        return batch.rewards + (1 - batch.dones) * batch.discounts * chosen

    def losses(self, outputs, batch, targets):
        found = []
        for rows, (action,), goals in zip(outputs, batch.actions, targets, strict=True):
            q, count = rows.mean(0).detach(), len(goals)
            pairs = [
                (i, ours, goal - self.share * (q.max() - q[action]))
                for i, ours in enumerate(rows[:, action])
                for goal in goals
            ]
            found.append(
                sum(abs((i + 0.5) / count - float(goal < ours)) * self.loss(ours, goal) for i, ours, goal in pairs)
                / count
            )
        return th.stack(found)


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize(
    ("closed", "textbook", "shape"),
    [
        (QLearning("huber"), Objective(), (9, 5)),
        (QLearning("mse"), Squared(), (9, 5)),
        (QuantileRegression("huber"), NaiveQuantiles(F.smooth_l1_loss, 0.0), (9, 3, 5)),
        (QuantileRegression("mse", advantage_learning=0.5), NaiveQuantiles(F.mse_loss, 0.5), (9, 3, 5)),
    ],
)
def test_each_closed_form_equals_its_textbook_form(closed, textbook, shape, double_q, either_library):
    th.manual_seed(0)
    outputs, of_target, of_online = 2 * th.randn(3, *shape)
    batch = SimpleNamespace(next_observations=None, actions=th.randint(5, (9, 1)), dones=th.rand(9, 1).round())
    batch.rewards, batch.discounts, batch.weights = th.rand(3, 9, 1)
    textbook.double_q, results = double_q, []
    for objective in (type(closed)(closed.kind, double_q, closed.advantage_learning), ByAutograd(textbook)):
        results.append(
            objective.gradient(outputs, batch, objective.targets(batch, lambda _: of_target, lambda _: of_online))
        )
    assert float(results[0].loss) == pytest.approx(float(results[1].loss), rel=1e-5)
    th.testing.assert_close(results[0].at_outputs, results[1].at_outputs)


@pytest.mark.parametrize("max_grad_norm", [10, 0.01])
@pytest.mark.parametrize("images", [True, False])
def test_an_fp32_update_equals_stock_sb3s_on_the_same_batch(images, max_grad_norm):
    policy, env = ("CnnPolicy", atari("SeaquestNoFrameskip-v4")) if images else ("MlpPolicy", "CartPole-v1")
    ours = filled(env, policy, precision="fp32", max_grad_norm=max_grad_norm)
    stock = DQN(policy, env, buffer_size=1, max_grad_norm=max_grad_norm, device="cpu")
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.replay_buffer = ours.replay_buffer
    stock.set_logger(Logger(None, []))
    start = weights(ours)
    for model in (ours, stock):
        np.random.seed(1)
        model.train(gradient_steps=1, batch_size=32)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(stock.logger.name_to_value["train/loss"], rel=1e-5)
    assert ours.logger.name_to_value["train/gradient_norm"] > 0
    assert (gradient(ours) - gradient(stock)).norm() < 1e-4 * gradient(stock).norm()
    assert (weights(ours) - weights(stock)).norm() < 1e-3 * (weights(stock) - start).norm()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_quantile_update_equals_sb3_contribs_on_the_same_batch(threads, two_threads):
    th.set_num_threads(threads)
    ours = small(quantiles=7, n_steps=3, learning_starts=60, max_grad_norm=0.5).learn(60)
    policy = {"n_quantiles": 7, "features_extractor_class": Nips2013Extractor, "net_arch": []}
    stock = small(QRDQN, "CnnPolicy", policy_kwargs=policy, max_grad_norm=0.5)
    ours.q_net_target.load_from_vector(3 * ours.q_net.parameters_to_vector())
    stock.policy.load_from_vector(ours.policy.parameters_to_vector())
    stock.replay_buffer = ours.replay_buffer
    stock.set_logger(Logger(None, []))
    obs = ours.replay_buffer.sample(5).observations
    th.testing.assert_close(ours.q_net(obs), stock.quantile_net(obs).mean(1))
    for model in (ours, stock):
        np.random.seed(1)
        model.train(gradient_steps=1, batch_size=32)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(stock.logger.name_to_value["train/loss"], rel=1e-5)
    expected = th.cat([weight.grad.flatten() for weight in stock.quantile_net.parameters()])
    assert (gradient(ours) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("target_network", [True, False])
@pytest.mark.parametrize("images", [True, False])
def test_all_options_together_give_the_gradient_of_a_naive_loss(images, target_network):
    options = {"double_q": True, "dueling": True, "layer_norm": True, "advantage_learning": 0.5, "n_steps": 3}
    options |= {
        "frame_differences": images,
        "prioritized_replay": True,
        "loss": "mse",
        "max_grad_norm": float("inf"),
        "precision": "fp32",
    }
    model = filled(*(() if images else ("CartPole-v1", "MlpPolicy")), target_network=target_network, **options)
    model.replay_buffer.priorities.update(th.arange(200), th.rand(200, 1))
    batch, online = model.replay_buffer.sample(16), copy.deepcopy(model.q_net)
    target = model.q_net_target if target_network else online
    errors = []
    for obs, action, next_obs, done, reward, discount, *_ in zip(*batch, strict=True):
        q = online(obs[None])[0]
        with th.no_grad():
            value = target(next_obs[None])[0, online(next_obs[None]).argmax()]
            goal = reward + (1 - done) * discount * value - 0.5 * (q.max() - q[action])
        errors.append(q[action] - goal)
    (batch.weights * th.stack(errors) ** 2).mean().backward()
    expected = th.cat([weight.grad.flatten() for weight in online.parameters()])

    model.replay_buffer.sample = lambda *args, **kwargs: batch
    model.train(1, 16)
    assert (gradient(model) - expected).norm() < 1e-4 * expected.norm()
    log = model.logger.name_to_value
    assert log["train/gradient_norm"] == pytest.approx(float(expected.norm()), rel=1e-3)
    assert log["train/td_error"] == pytest.approx(float(th.cat(errors).detach().abs().mean()), rel=1e-3)
    new_priorities = model.replay_buffer.priorities.table.take(batch.slots)
    th.testing.assert_close(new_priorities, th.cat(errors).detach().abs() ** 0.6, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("loss", [Squared, Squared(), f"{__name__}.Squared", {f"{__name__}.Squared": {}}, "MSE"])
def test_an_objective_trains_as_the_built_in_one_that_it_spells_out(loss, two_threads):
    options = {"double_q": True, "prioritized_replay": True, "optimizer": "sgd", "learning_rate": 0.01}
    start, expected = weights(small(**options)), weights(small(loss="mse", **options).learn(60))
    model = small(loss=loss, **options).learn(60)
    assert (weights(model) - expected).norm() < 1e-4 * (expected - start).norm()
    assert (model.plan.online.torso, model.plan.timetable) == ("the kernels", "overlapped")


def objective(**methods):
    return type("Mine", (Objective,), methods)


PENALISED = th.nn.Parameter(th.ones(1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": objective(targets=lambda *_: None), "double_q": True}, "`double_q` would do nothing"),
        ({"loss": Squared, "advantage_learning": 0.5}, "`advantage_learning` would do nothing"),
        ({"loss": Squared, "quantiles": 3}, "write Squared.targets"),
        ({"loss": objective(losses=lambda _, q, batch, y: q[:, 0] - y)}, r"shape \(8, 8\)"),
        ({"loss": objective(losses=lambda _, q, batch, y: q[:, 0] + PENALISED)}, "and from nothing else"),
        ({"loss": objective(targets=lambda _, batch, *nets: batch.rewards + batch.dones[:, 0])}, "Use keepdim=True"),
        ({"loss": objective(target=lambda *_: None)}, "Check their spelling"),
        (
            {"loss": objective(targets=lambda *given: given[-1], losses=lambda _, q, b, net: net(b.observations))},
            "works only in `targets`",
        ),
        ({"loss": "torch.nn.MSELoss"}, "a subclass of sb3_nature.losses.Objective"),
        ({"loss": "l1"}, "one of huber, mse, or a class"),
    ],
)
def test_an_objective_that_would_not_do_what_it_says_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        small(**options).learn(24)


def test_bf16_gradients_point_as_fp32s_and_the_weights_stay_fp32():
    model, gradients = filled(learning_rate=0.0, max_grad_norm=math.inf), []
    for model.precision in ("fp32", "bf16"):
        np.random.seed(0)
        model.train(1, 8)
        gradients.append(gradient(model))
    assert th.cosine_similarity(*gradients, dim=0) > 0.99 and not th.equal(*gradients)
    assert weights(model).dtype == th.float32
