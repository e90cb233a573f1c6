import copy

import numpy as np
import pytest
import torch as th
from conftest import QUICK, atari, train, weights

from sb3_nature import NatureDQN, cli
from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.updates import GraphedUpdate, Update

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
EXTENSIONS = {"double_q": True, "dueling": True, "layer_norm": True, "n_steps": 3, "advantage_learning": 0.5}


@pytest.fixture(autouse=True)
def true_fp32():
    with th.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def warmed_up(steps=600, n_envs=1, **options):
    model = NatureDQN("CnnPolicy", atari(n_envs=n_envs), learning_starts=steps, seed=0, device="cuda", **options)
    return model.learn(steps)


@pytest.mark.parametrize("options", [{}, {"optimizer": "nature_rmsprop", "target_network": False}, EXTENSIONS])
def test_100_captured_updates_equal_100_eager_ones_under_a_falling_learning_rate(options, monkeypatch):
    graphed_model, eager_model = warmed_up(**options), warmed_up(**options)
    start = weights(eager_model)
    graphed, eager = GraphedUpdate(graphed_model.recipe), Update(eager_model.recipe)
    slots = th.zeros(32, dtype=th.int64, device="cuda")
    monkeypatch.setattr(DeviceReplay, "sample", lambda self, size: self.transitions(slots))
    rng = np.random.default_rng(0)
    for rate in np.linspace(1e-4, 0, 100).tolist():
        drawn = rng.integers(600, size=32)
        slots.copy_(th.from_numpy(drawn))
        graphed.run(1, 32, rate)
        graphed.finish()
        eager.learn_from(eager_model.replay_buffer.transitions(drawn), rate)
    moved, gap = (weights(eager_model) - start).norm(), (weights(graphed_model) - weights(eager_model)).norm()
    print(f"gap {gap:.3g}, moved {moved:.3g}")
    assert gap < 0.01 * moved


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("options", [{}, {**EXTENSIONS, "prioritized_replay": True, "precision": "bf16"}])
def test_learning_makes_every_update_with_the_replay_on_the_card_or_off_it(fits, options, monkeypatch):
    if not fits:
        monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (0, 0))
    model = warmed_up(400, n_envs=8, **options)
    start = weights(model)
    model.learn(800, reset_num_timesteps=False)
    assert {float(state["step"]) for state in model.policy.optimizer.state.values()} == {200}
    assert (weights(model) - start).norm() > 0.1


def test_captured_action_choice_equals_the_policy():
    model = warmed_up(100, n_envs=4)
    for layer in model.q_net.modules():
        if isinstance(layer, th.nn.Linear | th.nn.Conv2d):
            th.nn.init.kaiming_normal_(layer.weight)
    update, rng = GraphedUpdate(model.recipe), np.random.default_rng(0)
    on_cpu = copy.deepcopy(model.q_net).cpu()
    for _ in range(8):
        obs = rng.integers(256, size=(4, 4, 84, 84), dtype=np.uint8)
        assert update.greedy(obs, np.ones(4, bool)).tolist() == on_cpu(th.from_numpy(obs)).argmax(1).tolist()


def test_an_update_does_not_wait_for_the_card():
    update = GraphedUpdate(warmed_up().recipe)
    update.run(5, 32, 1e-4)
    update.finish()
    th.cuda.set_sync_debug_mode("error")
    try:
        update.run(20, 32, 1e-4)
        update.before_env_step()
    finally:
        th.cuda.set_sync_debug_mode("default")
    update.finish()
    assert {float(state["step"]) for state in update.optimizer.state.values()} == {25}


@pytest.mark.parametrize(
    ("env_id", "preset"),
    [("PongNoFrameskip-v4", name) for name in ("paper", "paper2013", "tutorial", "fast")]
    + [("CartPole-v1", "tutorial")],
)
def test_each_preset_goes_from_gpu_to_cpu_and_back(env_id, preset, tmp_path):
    run = train(env_id, tmp_path, "-conf", preset, "-n", 400, "--device", "cuda", "--eval-freq", -1, params=QUICK)
    seen = []
    for total, device in ((560, "cpu"), (720, "cuda")):
        cli.main(["resume", str(run), "-n", str(total), "--device", device])
        seen.append(NatureDQN.load(run / f"{env_id}.zip", device="cpu"))
    assert seen[1].num_timesteps >= 720 > seen[0].num_timesteps >= 560
    assert seen[1]._n_updates > seen[0]._n_updates
