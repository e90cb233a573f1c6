import copy
import time

import numpy as np
import pytest
import torch as th
from conftest import atari, weights
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import NatureCNN
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_nature import NatureDQN, config_files
from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.callbacks import RollingStatsCallback
from sb3_nature.losses import best_value, td_errors, td_loss, td_target
from sb3_nature.networks import DuelingHead, NatureExtractor, Nips2013Extractor
from sb3_nature.optimizers import OPTIMIZERS, NatureRMSprop, SparseGradient, Stepper
from sb3_nature.policies import NaturePolicy, Nips2013Policy
from sb3_nature.updates import InterleavedUpdate, OverlappedUpdate, Update, choose_precision, choose_update
from sb3_nature.updates.sparse import SparsePasses
from sb3_nature.vec_envs import ParallelVecEnv, SerialVecEnv


def filled(env=None, policy="CnnPolicy", **options):
    model = NatureDQN(
        policy, env or atari("SeaquestNoFrameskip-v4"), learning_starts=200, seed=0, device="cpu", **options
    )
    model.learn(200)
    with th.no_grad():  # so that the two networks differ, and pick different actions
        for weight in model.q_net_target.parameters():
            weight.mul_(1 + th.randn_like(weight))
    return model


def gradient(model):
    return th.cat([weight.grad.flatten() for weight in model.q_net.parameters()])


@pytest.fixture(params=[np.array, th.tensor], ids=["arrays", "tensors"])
def array(request):
    return request.param


def test_only_nonterminal_transitions_bootstrap(array):
    values = best_value(array([[2.0, 6.0], [2.0, 6.0]]))
    assert td_target(array([[1.0], [1.0]]), values, array([[0.0], [1.0]]), 0.5).tolist() == [[4.0], [1.0]]


def test_double_q_values_the_trained_networks_choice(array):
    assert best_value(array([[2.0, 6.0]]), chooser_q=array([[9.0, 1.0]])).tolist() == [[2.0]]


def test_advantage_learning_lowers_the_target_of_all_but_the_best_action(array):
    q, actions, targets = array([[2.0, 6.0]] * 2), array([[0], [1]]), array([[1.0], [1.0]])
    assert td_errors(q, actions, targets, 0.0).tolist() == [[1.0], [5.0]]
    assert td_errors(q, actions, targets, 0.5).tolist() == [[3.0], [5.0]]


@pytest.mark.parametrize(("kind", "stock"), [("huber", F.smooth_l1_loss), ("mse", F.mse_loss)])
def test_the_loss_and_its_gradient_equal_torchs(kind, stock, array):
    th.manual_seed(0)
    q, actions = th.randn(40, 5, requires_grad=True), th.randint(5, (40, 1))
    targets, weights = th.randn(40, 1), th.rand(40, 1)
    expected = (weights * stock(q.gather(1, actions), targets, reduction="none")).mean()
    expected.backward()
    values, actions, targets, weights = (array(each.tolist()) for each in (q, actions, targets, weights))
    loss, gradient = td_loss(values, actions, td_errors(values, actions, targets, 0.0), kind, weights)
    assert float(loss) == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, q.grad, atol=1e-7)


def test_the_dueling_head_adds_the_value_to_centred_advantages():
    head = DuelingHead(1, 2)
    head.load_state_dict({"weight": th.tensor([[10.0], [1.0], [3.0]]), "bias": th.zeros(3)})
    assert head(th.ones(1, 1)).tolist() == [[9.0, 11.0]]


def test_the_extractors_have_the_papers_layers():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    stock, ours = NatureCNN(space), NatureExtractor(space)
    ours.load_state_dict(stock.state_dict())
    assert th.equal(ours(images := th.rand(2, 4, 84, 84)), stock(images))
    shapes = [tuple(weight.shape) for weight in Nips2013Extractor(space).parameters()][::2]
    assert shapes == [(16, 4, 8, 8), (32, 16, 4, 4), (256, 2592)]


def test_frame_differences_are_four_times_each_change_and_a_quarter_of_the_newest_frame():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    plain, differencing = (Nips2013Extractor(space, frame_differences=flag) for flag in (False, True))
    differencing.load_state_dict(plain.state_dict())
    x = th.rand(2, 4, 84, 84)
    th.testing.assert_close(differencing(x), plain(th.cat([4 * (x[:, 1:] - x[:, :-1]), x[:, 3:] / 4], dim=1)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(th.float64, 1e-12), (th.float32, 3e-6)])
def test_the_papers_rmsprop_follows_the_rule_worked_in_numpy(dtype, tolerance):
    rng = np.random.default_rng(0)
    w, m, v = rng.normal(size=(7, 150)), 0, 0
    weight = th.nn.Parameter(th.tensor(w, dtype=dtype))
    optimizer = NatureRMSprop([weight])
    for _ in range(20):
        summed = rng.normal(size=w.shape) * rng.choice([0.001, 1, 30])
        m, v = 0.95 * m + 0.05 * summed, 0.95 * v + 0.05 * summed**2
        w = w - 0.00025 * summed / np.sqrt(v - m**2 + 0.01)
        weight.grad = th.tensor(summed / 32, dtype=dtype)  # SB3's loss is a mean
        optimizer.step()
    np.testing.assert_allclose(weight.detach(), w, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [th.float64, th.float32])
def test_the_2013_presets_rmsprop_adds_its_constant_under_the_root(dtype):
    block = config_files.block_for(config_files.PRESETS["paper2013"], "BreakoutNoFrameskip-v4", True)
    weight = th.nn.Parameter(th.zeros(2, dtype=dtype))
    optimizer = OPTIMIZERS[block["optimizer"]]([weight], block["learning_rate"], **block["optimizer_kwargs"])
    weight.grad = th.tensor([1e-4, 1.0], dtype=dtype)
    optimizer.step()
    assert weight.tolist() == pytest.approx([-2e-4 * 1e-4 / (1e-10 + 1e-6) ** 0.5, -2e-4 / (0.01 + 1e-6) ** 0.5])


@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 0.01}, {"weight_decay": 1}, {"amsgrad": True}])
def test_the_quick_adam_step_equals_torchs_also_where_units_die_and_revive(options):
    def run(make_step):
        th.manual_seed(0)
        tensors = [th.nn.Parameter(th.randn(shape)) for shape in [(3,), (5, 100), ()]]
        optimizer = th.optim.Adam(tensors, **options)
        for weight in tensors:
            weight.grad = th.empty_like(weight)
        step = make_step(optimizer)
        for count in range(300):
            alive = [False, True, count < 10, count < 10 or count > 280, count > 250]
            for weight in tensors:
                weight.grad.normal_()
            tensors[1].grad *= th.tensor(alive)[:, None]
            if count == 270:  # as a callback might, to the units that are at rest
                optimizer.state[tensors[1]]["exp_avg"][2:4] = 1
            step(SparseGradient(tensors[1], np.array([sum(bit << i for i, bit in enumerate(alive))])))
        return [tensors, optimizer.state_dict()["state"]]

    ours = run(lambda optimizer: Stepper(optimizer).step)
    th.testing.assert_close(ours, run(lambda optimizer: lambda _: optimizer.step()), atol=1e-5, rtol=1e-5)
    # A resumed run does not know which units were at rest.
    th.testing.assert_close(ours, run(lambda optimizer: lambda rows: Stepper(optimizer).step(rows)), atol=0, rtol=0)


def test_a_hook_on_adam_is_called_at_each_step_from_when_it_is_added():
    weight, calls = th.nn.Parameter(th.ones(2)), []
    weight.grad, stepper = th.ones(2), Stepper(th.optim.Adam([weight]))
    for count in range(6):
        if count == 3:
            stepper.optimizer.register_step_post_hook(lambda *_: calls.append(1))
        stepper.step()
    assert len(calls) == 3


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
    assert (gradient(ours) - gradient(stock)).norm() < 1e-4 * gradient(stock).norm()
    assert (weights(ours) - weights(stock)).norm() < 1e-3 * (weights(stock) - start).norm()


@pytest.mark.parametrize("target_network", [True, False])
@pytest.mark.parametrize("images", [True, False])
def test_all_options_together_give_the_gradient_of_a_naive_loss(images, target_network):
    options = {"double_q": True, "dueling": True, "layer_norm": True, "advantage_learning": 0.5, "n_steps": 3}
    options |= {
        "frame_differences": True,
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

    Update(model.recipe).learn_from(batch, 1e-4)
    assert (gradient(model) - expected).norm() < 1e-4 * expected.norm()
    new_priorities = model.replay_buffer.priorities.table.take(batch.slots)
    th.testing.assert_close(new_priorities, th.cat(errors).detach().abs() ** 0.6, atol=1e-3, rtol=1e-3)


def test_double_q_targets_are_the_same_with_a_hook_on_the_trained_network_alone():
    model = filled(double_q=True, precision="fp32")
    batch = model.replay_buffer.sample(8)
    expected = Update(model.recipe).targets(batch)
    model.q_net.features_extractor.register_forward_hook(lambda *_: None)
    th.testing.assert_close(Update(model.recipe).targets(batch), expected)


class DevicesOfArguments(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen |= {each.device.type for each in tree_leaves((args, kwargs)) if isinstance(each, th.Tensor)}
        return function(*args, **(kwargs or {}))


def test_an_update_on_a_device_passes_no_value_to_or_from_the_host():
    """A CUDA graph could hold neither. Torch's `meta` device has no values, and so refuses a read."""
    options = {"double_q": True, "advantage_learning": 0.5, "n_steps": 3, "prioritized_replay": True}
    model = NatureDQN("CnnPolicy", atari(), buffer_size=10, device="meta", **options)
    model.policy.optimizer = NatureRMSprop(model.q_net.parameters())  # moving to `meta` made new weights
    model.policy.optimizer.step()  # with no gradient yet
    update, replay = Update(model.recipe), DeviceReplay(model.replay_buffer, rows=10)
    with DevicesOfArguments() as devices:
        loss = update.learn_from(replay.sample(8), 1e-4)
    assert devices.seen == {"meta"}
    assert loss.is_meta and all(weight.grad.is_meta for weight in model.q_net.parameters())


def test_bf16_gradients_point_as_fp32s_and_the_weights_stay_fp32():
    model = filled()
    batch, gradients = model.replay_buffer.sample(8), []
    for model.precision in ("fp32", "bf16"):
        Update(model.recipe).learn_from(batch, 0.0)
        gradients.append(gradient(model))
    assert th.cosine_similarity(*gradients, dim=0) > 0.99 and not th.equal(*gradients)
    assert weights(model).dtype == th.float32


@pytest.mark.parametrize(("avx512", "onednn", "expected"), [(1, 1, "bf16"), (1, 0, "fp32"), (0, 1, "fp32")])
def test_auto_is_bf16_only_for_torchs_convolutions_where_both_tests_find_it(avx512, onednn, expected, monkeypatch):
    two_frames, four_frames = (
        NaturePolicy(spaces.Box(0, 255, (frames, 84, 84), np.uint8), spaces.Discrete(2), float) for frames in (2, 4)
    )
    monkeypatch.setattr(th.cpu, "_is_avx512_bf16_supported", lambda: avx512)
    monkeypatch.setattr(th.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn)
    assert (choose_precision(two_frames), choose_precision(four_frames)) == (expected, "fp32")


@pytest.mark.parametrize("options", [{}, {"double_q": True, "prioritized_replay": True}, {"target_network": False}])
def test_overlapped_updates_equal_plain_ones_to_the_bit(options):
    results = []
    for kind in (Update, OverlappedUpdate):
        model = filled(policy=Nips2013Policy, **options)
        with (update := kind(model.recipe)).running():
            losses = [update.run(2, 8, rate) for rate in (1e-3, 1e-4, 1e-5)]
        results.append((weights(model), losses))
    assert th.equal(results[0][0], results[1][0])
    assert results[0][1] == pytest.approx(results[1][1])


def test_the_same_seed_gives_the_same_weights_whatever_the_threads_timing(two_threads, monkeypatch):
    def run():
        options = {"learning_starts": 40, "batch_size": 4, "exploration_steps": 0, "target_update_interval": 50}
        return weights(NatureDQN(Nips2013Policy, atari(), seed=0, device="cpu", **options).learn(200))

    first, rng, gradients = run(), np.random.default_rng(0), SparsePasses._dense_gradient
    monkeypatch.setattr(SparsePasses, "_dense_gradient", lambda *a: time.sleep(rng.random() / 100) or gradients(*a))
    assert th.equal(first, run())
    assert th.get_num_threads() == 2


def spread(policy=Nips2013Policy, n_envs=4, kind=ParallelVecEnv, **options):
    options = {"learning_starts": 40, "train_freq": 8, "target_update_interval": 48, **options}
    return NatureDQN(policy, atari(n_envs=n_envs, vec_env_cls=kind), seed=0, device="cpu", **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, InterleavedUpdate),
        ({"kind": SerialVecEnv}, OverlappedUpdate),
        ({"n_envs": 2}, OverlappedUpdate),
        ({"policy": NaturePolicy}, OverlappedUpdate),
        ({"gradient_steps": -1}, OverlappedUpdate),
    ],
)
def test_only_light_updates_are_interleaved_and_only_with_emulators_elsewhere(options, expected, two_threads):
    model = spread(**options)
    assert type(choose_update(model.recipe)) is expected
    model.env.close()


@pytest.mark.parametrize("train_freq", [2, 8])
def test_interleaved_updates_equal_plain_ones_to_the_bit_on_the_same_play(train_freq, two_threads, monkeypatch):
    waits, step_wait = [], ParallelVecEnv.step_wait
    monkeypatch.setattr(ParallelVecEnv, "step_wait", lambda env: waits.append(model._n_updates) or step_wait(env))
    results = []
    for threads in (2, 1):
        th.set_num_threads(threads)
        model, log = spread(train_freq=train_freq, batch_size=4, prioritized_replay=True), RollingStatsCallback()
        model._sample_action = lambda *args, model=model: [(model.num_timesteps // 12 + np.arange(4)) % 4] * 2
        model.learn(200, log).env.close()
        results.append((weights(model), model._n_updates, log.state_dict()["loss"], waits.copy()))
        waits.clear()
    assert th.equal(results[0][0], results[1][0]) and results[0][1:] == results[1][1:]
    assert results[0][1] == 160 // train_freq


def test_train_needs_no_open_env(two_threads):
    model = spread(batch_size=4).learn(80)
    model.env.close()
    before = model._n_updates
    model.train(1, 4)
    assert model._n_updates == before + 1


def test_an_error_in_an_interleaved_update_leaves_the_envs_usable(two_threads, monkeypatch):
    model = spread(batch_size=4)
    monkeypatch.setattr(Update, "run", lambda *a: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.learn(80)
    assert model.env.get_attr("frame_skip") == [4] * 4
    model.env.close()


def test_an_error_on_the_helper_thread_reaches_the_caller(two_threads, monkeypatch):
    monkeypatch.setattr(SparsePasses, "backward", lambda *a: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        NatureDQN(Nips2013Policy, atari(), learning_starts=8, batch_size=4, device="cpu").learn(40)
