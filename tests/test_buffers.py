import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import atari
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_nature import NatureDQN
from sb3_nature.buffers import ArrayReplayBuffer, FrameReplayBuffer
from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.buffers.priorities import Priorities
from sb3_nature.checkpoints import archive
from sb3_nature.errors import ReplayTooLarge
from sb3_nature.system import machine

ACTIONS = spaces.Discrete(5)


def stacks(depth=4):
    return spaces.Box(0, 255, (depth, 6, 7), np.uint8)


def history(rng, n_envs, depth, steps):
    """Yields the arguments of `add` for random episodes that end, time out or are cut by a reset."""

    def frame():
        return rng.integers(0, 2 if rng.random() < 0.1 else 256, (1, 6, 7), dtype=np.uint8) * (rng.random() > 0.1)

    def start():
        first = frame()
        return np.concatenate([first * (rng.random() < 0.3)] * (depth - 1) + [first])

    obs = np.stack([start() for _ in range(n_envs)])
    for _ in range(steps):
        next_obs = np.stack([np.concatenate([stack[1:], frame()]) for stack in obs])
        dones = rng.random(n_envs) < 0.2
        infos = [{"TimeLimit.truncated": bool(done and rng.random() < 0.4)} for done in dones]
        yield obs, next_obs, rng.integers(5, size=n_envs), rng.normal(size=n_envs), dones, infos
        fresh = dones | (rng.random(n_envs) < 0.02)
        obs = np.stack([start() if new else stack for new, stack in zip(fresh, next_obs, strict=True)])


def assert_same_samples(ours, stock, seed):
    batches = []
    for buffer in (ours, stock):
        np.random.seed(seed)
        batches.append(buffer.sample(24))
    for got, expected in zip(*batches, strict=True):
        th.testing.assert_close(got, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", [FrameReplayBuffer, ArrayReplayBuffer])
@pytest.mark.parametrize("seed", range(16))
def test_samples_equal_sb3s_after_every_step_of_a_random_history(kind, seed, monkeypatch):
    monkeypatch.setattr("sb3_nature.buffers.frames._RELEASE_PERIOD", 3)
    rng = np.random.default_rng(seed)
    n_envs, depth, size = int(rng.integers(1, 5)), int(rng.integers(2, 6)), int(rng.choice([1, 2, 7, 40]))
    options = {"n_steps": int(rng.integers(2, 7)), "gamma": 0.9} if seed % 2 else {}
    ours = kind(size, stacks(depth), ACTIONS, "cpu", n_envs, **options)
    stock = (NStepReplayBuffer if options else ReplayBuffer)(size, stacks(depth), ACTIONS, "cpu", n_envs, **options)
    for number, step in enumerate(history(rng, n_envs, depth, 90)):
        ours.add(*step)
        stock.add(*step)
        assert_same_samples(ours, stock, number)
        if number == 50:
            ours = pickle.loads(pickle.dumps(ours))


@pytest.mark.slow
def test_samples_of_real_games_with_lost_lives_and_time_limits_equal_sb3s():
    buffers = []
    for kind in (FrameReplayBuffer, ReplayBuffer):
        env = atari(n_envs=2, env_kwargs={"max_num_frames_per_episode": 350})
        model = NatureDQN("CnnPolicy", env, buffer_size=300, learning_starts=900, replay_buffer_class=kind, seed=0)
        buffers.append(model.learn(800).replay_buffer)
    assert 0 < buffers[1].timeouts.sum() < buffers[1].dones.sum()
    for seed in range(60):
        assert_same_samples(*buffers, seed)


def test_a_three_step_return_stops_at_an_ending_and_bootstraps_at_a_time_limit():
    buffer = ArrayReplayBuffer(10, spaces.Box(0, 99, (1,)), ACTIONS, "cpu", n_steps=3, gamma=0.5)
    for step, ending in enumerate([None, None, None, "end", None, "limit", None]):
        info = {"TimeLimit.truncated": ending == "limit"}
        buffer.add(
            np.array([step]), np.array([step + 0.5]), np.array([0]), np.array([8]), np.array([bool(ending)]), [info]
        )
    batch = buffer.transitions(np.array([0, 2, 4, 6]))
    assert batch.rewards.flatten().tolist() == [14, 12, 12, 8]
    assert batch.next_observations.flatten().tolist() == [2.5, 3.5, 5.5, 6.5]
    assert batch.dones.flatten().tolist() == [0, 1, 0, 0]
    assert batch.discounts.flatten().tolist() == [0.125, 0.25, 0.25, 0.5]


def test_a_return_does_not_run_on_into_the_game_after_a_reset():
    model = NatureDQN("MlpPolicy", "CartPole-v1", n_steps=3, gamma=0.5, seed=0).learn(4).learn(4)
    assert model.replay_buffer.transitions(np.arange(5)).rewards.flatten().tolist() == [1.75, 1.75, 1.5, 1, 1.75]


def test_frames_are_kept_once_and_released_after_the_wrap():
    model = NatureDQN("CnnPolicy", atari("PongNoFrameskip-v4"), buffer_size=500, learning_starts=9999, seed=0)
    buffer = model.learn(2052).replay_buffer
    assert 500 < buffer.next_id - buffer.first_id < 520
    assert sum(map(len, buffer.state_dict()["frames"])) < 500 * 400


def test_a_busy_screen_takes_about_a_kilobyte_a_step_and_its_checkpoint_gives_the_same_samples(tmp_path):
    model = NatureDQN("CnnPolicy", atari("MsPacmanNoFrameskip-v4", 2), buffer_size=600, learning_starts=9999, seed=0)
    buffer = model.learn(1100).replay_buffer
    archive.write(tmp_path / "state", state := buffer.state_dict())
    stored = sum(map(len, state["frames"] + state["keys"])) / len(state["frames"])
    assert stored < buffer.bytes_per_step() < 1200  # alone, a frame of this game compresses to 2,700 bytes
    loaded = FrameReplayBuffer(600, model.observation_space, model.action_space, model.device, 2)
    loaded.load_state_dict(archive.read(tmp_path / "state"))
    assert_same_samples(loaded, buffer, 0)


def test_a_pickle_from_before_frames_had_keys_opens_and_goes_on(monkeypatch):
    ours, stock = (kind(40, stacks(), ACTIONS, "cpu") for kind in (FrameReplayBuffer, ReplayBuffer))
    monkeypatch.setattr("sb3_nature.buffers.frames._BUSY_SHARE", np.inf)
    for number, step in enumerate(history(np.random.default_rng(0), 1, 4, 30)):
        if number == 20:
            del ours._keys, ours._current_keys
            ours = pickle.loads(pickle.dumps(ours))
            monkeypatch.undo()
        ours.add(*step)
        stock.add(*step)
    assert_same_samples(ours, stock, 0)


def test_frames_that_are_not_stacked_are_refused_with_the_fix():
    with pytest.raises(ValueError, match="frame_stack: 4"):
        FrameReplayBuffer(10, stacks(1), ACTIONS)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_replay_that_is_filled_by_hand_with_any_pairs_samples_and_reads_as_sb3s(n_steps, monkeypatch):
    monkeypatch.setattr("sb3_nature.buffers.frames._RELEASE_PERIOD", 3)
    rng, options = np.random.default_rng(0), {"n_steps": n_steps, "gamma": 0.9} if n_steps > 1 else {}
    ours = FrameReplayBuffer(20, stacks(), ACTIONS, "cpu", 2, **options)
    stock = (NStepReplayBuffer if options else ReplayBuffer)(20, stacks(), ACTIONS, "cpu", 2, **options)
    indices = [
        3,
        -1,
        (2, 1),
        (4, 0, -1),
        slice(None),
        slice(8, 2, -2),
        ([5, 0, 5], [1, 0, 0]),
        (..., 2),
        np.arange(10) < 4,
    ]
    for number, (obs, next_obs, *rest) in enumerate(history(rng, 2, 4, 30)):
        step = obs, rng.integers(256, size=obs.shape) if rng.random() < 0.4 else next_obs, *rest
        ours.add(*step)
        stock.add(*step)
        assert_same_samples(ours, stock, number)
        for index in indices:
            assert np.array_equal(ours.observations[index], stock.observations[index])
            assert np.array_equal(ours.next_observations[index], stock.next_observations[index])
    (mirror := DeviceReplay(ours, rows=10)).catch_up()
    th.testing.assert_close(mirror.transitions(th.arange(20)), ours.transitions(np.arange(20)))
    with pytest.raises(ValueError, match="can only be read"):
        ours.observations[0] = 0


def test_gymnasiums_frame_stack_gets_the_compressed_replay_and_gives_sb3s_samples():
    def replay(kind):
        env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Breakout-v5", frameskip=1))
        model = NatureDQN(
            "CnnPolicy", gym.wrappers.FrameStackObservation(env, 4), 0, 400, 999, replay_buffer_class=kind, seed=0
        )
        return model.learn(300).replay_buffer

    ours = replay(None)
    assert ours.bytes_per_step() < 1000 and 300 < ours.next_id < 310
    assert_same_samples(ours, replay(ReplayBuffer), 0)


@pytest.mark.parametrize("size", [6, 14, 60])
def test_a_saved_replay_goes_into_one_of_another_size_with_its_newest_steps(size):
    source, resized, stock = (FrameReplayBuffer(n, stacks(), ACTIONS, "cpu", 2) for n in (20, size, size))
    steps = list(history(np.random.default_rng(0), 2, 4, 27))
    for step in steps[:24]:
        source.add(*step)
    resized.load_state_dict(source.state_dict())
    for step in steps[24 - min(10, size // 2) : 24]:
        stock.add(*step)
    for step in steps[24:]:
        assert_same_samples(resized, stock, 0)
        resized.add(*step)
        stock.add(*step)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * th.cuda.is_available()])
@pytest.mark.parametrize("images", [True, False])
def test_a_devices_copy_of_the_replay_gives_the_hosts_batches_across_wrap_around(images, device):
    policy, env = ("CnnPolicy", atari(n_envs=3)) if images else ("MlpPolicy", "CartPole-v1")
    model = NatureDQN(policy, env, buffer_size=150, n_steps=4, learning_starts=9999, seed=0, device=device).learn(90)
    mirror = DeviceReplay(model.replay_buffer, rows=150)
    for _ in range(6):
        mirror.catch_up()
        slots = np.arange(model.replay_size)
        on_device = mirror.transitions(th.from_numpy(slots).to(device))
        th.testing.assert_close(on_device, model.replay_buffer.transitions(slots))
        model.learn(90, reset_num_timesteps=False)


@pytest.fixture(params=["arrays", "tensors"])
def either_library(request, monkeypatch):
    if request.param == "tensors":  # as on a GPU
        monkeypatch.setattr("sb3_nature.buffers.priorities.quickest", lambda tensor: tensor)


def test_draws_match_the_priorities_and_weights_undo_them(either_library):
    priorities = Priorities(50, alpha=0.5, device=th.device("cpu"))
    priorities.admit(0, 23)
    errors = th.arange(1.0, 21.0)[:, None] ** 2
    priorities.update(th.arange(20), -errors)
    priorities.admit(22, 23)
    expected = np.array([*range(1, 21), 1, 1, 20.0])
    priorities.beta.fill_(0.7)
    uniform = th.rand(2, 300_000, generator=th.Generator().manual_seed(0))
    slots, weights = (each.numpy() for each in priorities.draw(uniform))  # a tensor as NumPy's index crashes under Wine
    np.testing.assert_allclose(np.bincount(slots) / len(slots), expected / expected.sum(), atol=0.002)
    np.testing.assert_allclose(weights[:, 0], expected[slots] ** -0.7, rtol=1e-4)


def test_the_extreme_random_numbers_draw_no_empty_slot(either_library):
    priorities = Priorities(1000, alpha=1, device=th.device("cpu"))
    priorities.admit(0, 100)
    almost_one = np.nextafter(np.float32(1), np.float32(0))
    assert priorities.draw(th.tensor([[0, almost_one], [0, almost_one]]))[0].tolist() == [0, 99]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's control groups")
def test_a_replay_past_the_containers_limit_is_refused_early_with_a_size_that_fits(tmp_path, monkeypatch):
    NatureDQN("CnnPolicy", atari()).learn(4)  # compiling takes memory too
    limit = str(machine.psutil.Process().memory_info().rss + 300_000_000)
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text(limit)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    model = NatureDQN("CnnPolicy", atari("MsPacmanNoFrameskip-v4"), learning_starts=50_000, seed=0)
    with pytest.raises(ReplayTooLarge, match=r"buffer_size to at most [12]\d\d000\."):
        model.learn(10_000_000)
    assert model.num_timesteps == 1000
    model.learn(1100)  # a short run never fills the buffer
