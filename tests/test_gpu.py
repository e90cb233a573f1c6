import numpy as np
import pytest
import torch as th
from conftest import QUICK, At, atari, train, weights

from sb3_nature import NatureDQN, cli
from sb3_nature.learning.timetables.graphs import Graph

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
EXTENSIONS = {"double_q": True, "dueling": True, "layer_norm": True, "n_steps": 3, "advantage_learning": 0.5}


def warmed_up(steps=600, n_envs=1, **options):
    model = NatureDQN("CnnPolicy", atari(n_envs=n_envs), learning_starts=steps, seed=0, device="cuda", **options)
    return model.learn(steps)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "nature_rmsprop", "target_network": False},
        {**EXTENSIONS, "quantiles": 32},
        {"train_freq": 40, "gradient_steps": 10},
    ],
)
def test_100_captured_updates_equal_100_called_ones_under_a_falling_learning_rate(options, monkeypatch, capsys):
    def run():
        model = warmed_up(learning_rate=lambda left: 1e-4 * left, exploration_final_eps=1.0, **options)
        with th.backends.cudnn.flags(enabled=True, deterministic=True):
            return weights(model), weights(model.learn(400, reset_num_timesteps=False))

    start, graphed = run()
    assert "without a CUDA graph" not in capsys.readouterr().out
    monkeypatch.setattr(Graph, "__call__", lambda graph, quick, plain: plain())
    _, called = run()
    assert (graphed - called).norm() < 0.01 * (called - start).norm()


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
    model = warmed_up(0, n_envs=4, gradient_steps=0, exploration_fraction=0.0, exploration_final_eps=0.0)
    for layer in model.q_net.modules():
        if isinstance(layer, th.nn.Linear | th.nn.Conv2d):
            th.nn.init.kaiming_normal_(layer.weight)
    batch = model.learn(400).replay_buffer.transitions(np.arange(400))
    q = model.q_net(batch.observations)
    assert (q.amax(1, keepdim=True) - q.gather(1, batch.actions)).max() < 1e-2 * q.abs().max()


def test_an_update_does_not_wait_for_the_card():
    def forbid_waits(model):
        model.finish_updates()
        th.cuda.set_sync_debug_mode("error")
        try:
            model.train(20, 32)
        finally:
            th.cuda.set_sync_debug_mode("default")

    model = warmed_up().learn(80, At([660], forbid_waits), reset_num_timesteps=False)
    assert {float(state["step"]) for state in model.policy.optimizer.state.values()} == {40}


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
