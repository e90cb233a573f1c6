import time

import numpy as np
import pytest
import torch as th
from conftest import At, atari, small, weights
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback

from sb3_nature import NatureDQN
from sb3_nature.callbacks import RollingStatsCallback
from sb3_nature.learning.learner import Learner
from sb3_nature.learning.passes.sparse import KernelTorso
from sb3_nature.learning.timetables import Overlapped
from sb3_nature.policies import NaturePolicy, Nips2013Policy
from sb3_nature.vec_envs import ParallelVecEnv, SerialVecEnv

pytestmark = pytest.mark.usefixtures("plain_extractors")

GREEDY = {"exploration_fraction": 0.0, "exploration_final_eps": 0.0, "learning_rate": 0.01}


@pytest.mark.parametrize(("avx512", "onednn", "expected"), [(1, 1, "bf16"), (1, 0, "fp32"), (0, 1, "fp32")])
def test_auto_is_bf16_only_for_torchs_convolutions_where_both_tests_find_it(avx512, onednn, expected, monkeypatch):
    four_frames, two_frames = small(), small()
    two_frames.policy = Nips2013Policy(spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Discrete(3), float)
    two_frames._create_aliases()
    monkeypatch.setattr(th.cpu, "_is_avx512_bf16_supported", lambda: avx512)
    monkeypatch.setattr(th.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn)
    assert (two_frames.plan.precision, four_frames.plan.precision) == (expected, "fp32")


@pytest.mark.parametrize(
    "options",
    [{}, {"double_q": True, "prioritized_replay": True}, {"target_network": False}, {"optimizer": "nature_rmsprop"}],
)
def test_overlapped_updates_equal_inline_ones_to_the_bit_on_the_same_play(options, two_threads):
    results = {}
    for threads in (1, 2):
        th.set_num_threads(threads)
        model = small(exploration_final_eps=1.0, gradient_steps=2, learning_rate=lambda left: left / 100, **options)
        results[model.plan.timetable] = weights(model.learn(80))
    assert th.equal(results["inline"], results["overlapped"])


def test_the_same_seed_gives_the_same_weights_whatever_the_threads_timing(two_threads, monkeypatch):
    first, rng, gradients = weights(small(**GREEDY).learn(120)), np.random.default_rng(0), KernelTorso._dense_gradient
    monkeypatch.setattr(KernelTorso, "_dense_gradient", lambda *a: time.sleep(rng.random() / 100) or gradients(*a))
    assert th.equal(first, weights(small(**GREEDY).learn(120)))
    assert th.get_num_threads() == 2


def test_a_callback_finds_every_update_whole_and_looking_does_not_change_the_run(two_threads, tmp_path):
    model, seen = small(**GREEDY), []
    weight, state = model.q_net.q_net[0].weight, model.policy.optimizer.state  # taken before there is a watch
    look = At(
        range(21, 200),
        lambda model: seen.append((bool(weight.grad.any()), model._n_updates - int(state[weight]["step"]))),
    )
    model.learn(200, [look, CheckpointCallback(50, str(tmp_path))])
    assert set(seen) == {(True, 0)}
    unwatched = small(**GREEDY).learn(200)
    assert th.equal(weights(model), weights(unwatched))
    assert np.array_equal(model.replay_buffer.actions, unwatched.replay_buffer.actions)


def test_a_callback_that_only_logs_never_waits_for_an_update(two_threads, monkeypatch):
    waits = []
    monkeypatch.setattr(Overlapped, "settle", lambda self: waits.append(1))
    log = At(range(100), lambda model: model.logger.record("mine", model.exploration_rate + model.replay_size))
    assert small(prioritized_replay=True).learn(100, [log, RollingStatsCallback(verbose=0)])._n_updates == 21
    assert not waits


def spread(policy=Nips2013Policy, n_envs=4, kind=ParallelVecEnv, **options):
    options = {"learning_starts": 40, "train_freq": 8, "target_update_interval": 48, **options}
    return NatureDQN(policy, atari(n_envs=n_envs, vec_env_cls=kind), seed=0, device="cpu", **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "interleaved"),
        ({"kind": SerialVecEnv}, "overlapped"),
        ({"n_envs": 2}, "overlapped"),
        ({"policy": NaturePolicy}, "overlapped"),
        ({"gradient_steps": -1}, "overlapped"),
    ],
)
def test_only_light_updates_are_interleaved_and_only_with_emulators_elsewhere(options, expected, two_threads):
    model = spread(**options)
    assert model.plan.timetable == expected
    model.env.close()


@pytest.mark.slow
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
    monkeypatch.setattr(Learner, "update", lambda *a: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.learn(80)
    assert model.env.get_attr("frame_skip") == [4] * 4
    model.env.close()


def test_an_error_on_the_helper_thread_reaches_the_caller(two_threads, monkeypatch):
    monkeypatch.setattr(KernelTorso, "backward", lambda *a: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        small().learn(40)
