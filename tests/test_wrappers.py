import gymnasium as gym
import numpy as np
import pytest
from conftest import python
from PIL import Image
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, NoopResetEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature.vec_envs import ParallelVecEnv, SerialVecEnv
from sb3_nature.vec_envs.stacking import PackedStack, speed_up_stacking
from sb3_nature.wrappers import GrayResizeCrop, MountainCarShaping, NatureAtari
from sb3_nature.wrappers.images import ResizeCrop, to_grey


def pillow(rgb, size=(84, 110), rows=slice(17, 101)):
    return np.asarray(Image.fromarray(rgb).convert("L").resize(size, Image.BILINEAR))[rows, :, None]


def actions(env, count):
    return np.random.default_rng(0).integers(env.action_space.n, size=count)


@pytest.mark.parametrize("game", ["Seaquest", "AirRaid"])
def test_the_image_equals_pillows_to_the_bit(game):
    env = GrayResizeCrop(gym.make(f"{game}NoFrameskip-v4"))
    env.reset(seed=0)
    for action in actions(env, 150):
        image = env.step(action)[0]
        assert np.array_equal(image, pillow(env.unwrapped.ale.getScreenRGB()))
    assert image in env.observation_space and image.shape == (84, 84, 1)


@pytest.mark.parametrize(
    ("game", "options", "view"),
    [
        ("Seaquest", {}, {}),
        ("AirRaid", {}, {}),
        ("Asteroids", {"crop": None}, {"size": (84, 84), "rows": slice(None)}),
        ("BankHeist", {"screen_size": 42}, {"size": (42, 55), "rows": slice(8, 50)}),
    ],
)
def test_the_protocol_equals_sb3s_noops_and_rgb_maximum_followed_by_pillow(game, options, view):
    ours = NatureAtari(gym.make(f"{game}NoFrameskip-v4"), terminal_on_life_loss=False, clip_reward=False, **options)
    naive = MaxAndSkipEnv(NoopResetEnv(gym.make(f"{game}NoFrameskip-v4")))
    assert np.array_equal(ours.reset(seed=3)[0], pillow(naive.reset(seed=3)[0], **view))
    for action in actions(ours, 250):
        (image, reward, *_), (rgb, expected, *_) = ours.step(action), naive.step(action)
        assert np.array_equal(image, pillow(rgb, **view))
        assert reward == expected


def test_the_grey_of_every_colour_equals_pillows():
    rgb = np.arange(2**24, dtype=np.uint32).view(np.uint8).reshape(4096, 4096, 4)[..., :3]
    assert np.array_equal(to_grey(rgb), Image.fromarray(rgb).convert("L"))


def test_any_image_at_any_size_equals_pillows_to_the_bit():
    rng = np.random.default_rng(0)
    for _ in range(150):
        height, width, rows, columns = map(int, rng.integers(1, rng.choice([6, 260]), size=4))
        top = int(rng.integers(rows))
        noise = rng.choice([0, 255, *rng.integers(256, size=2)], size=(height, width)).astype(np.uint8)
        grey = noise[np.sort(rng.integers(height, size=height))]  # some rows repeat, as on a screen
        expected = pillow(grey, (columns, rows), slice(top, None))
        assert np.array_equal(ResizeCrop((rows, columns), (top, rows))(grey), expected)


def test_a_wrapper_below_that_changes_the_screen_is_not_bypassed():
    raw = gym.make("PongNoFrameskip-v4")
    env = NatureAtari(gym.wrappers.TransformObservation(raw, lambda rgb: 255 - rgb, None), max_pool=False)
    env.reset(seed=0)
    assert np.array_equal(env.step(0)[0], pillow(255 - raw.unwrapped.ale.getScreenRGB()))


@pytest.mark.parametrize(
    ("env_id", "sticky"),
    [("PongNoFrameskip-v4", 0), ("Pong-v4", 0), ("Pong-v0", 0.25), ("ALE/Pong-v5", 0.25)],
)
def test_every_id_plays_four_frames_a_step_and_keeps_its_sticky_actions(env_id, sticky):
    env = NatureAtari(gym.make(env_id))
    env.reset(seed=0)
    ale = env.unwrapped.ale
    start = ale.getEpisodeFrameNumber()
    for _ in range(25):
        env.step(2)
    assert 1 <= start <= 30
    assert ale.getEpisodeFrameNumber() - start == 100
    assert ale.getFloat("repeat_action_probability") == sticky


def test_a_lost_life_ends_the_episode_but_not_the_game_and_the_score_is_unclipped():
    env = NatureAtari(Monitor(gym.make("SeaquestNoFrameskip-v4")))
    env.reset(seed=0)
    endings, rewards = 0, []
    for action in actions(env, 5000):
        _, reward, terminated, _, info = env.step(action)
        rewards.append(reward)
        endings += terminated
        if "episode" in info:
            break
        if terminated:
            assert env.reset()[1]["episode_frame_number"] == info["episode_frame_number"]
    assert endings == 4
    assert info["game_score"] == info["episode"]["r"] == 20 * sum(rewards) > 0


def test_a_reset_in_the_middle_of_a_life_starts_a_new_game():
    env = NatureAtari(gym.make("BreakoutNoFrameskip-v4"))
    env.reset(seed=0)
    for _ in range(20):
        env.step(0)
    assert env.reset()[1]["episode_frame_number"] <= 30


@pytest.mark.parametrize(("fire", "lives"), [(False, 5), (True, 4)])
def test_fire_is_pressed_on_reset_only_when_asked(fire, lives):
    env = NatureAtari(gym.make("BreakoutNoFrameskip-v4"), fire_on_reset=fire, terminal_on_life_loss=False)
    env.reset(seed=0)
    assert [env.step(0)[4]["lives"] for _ in range(200)][-1] == lives


@pytest.mark.parametrize("game", ["Backgammon", "Skiing", "Adventure"])
def test_games_with_no_noop_no_fire_or_a_taller_screen_play(game):
    env = NatureAtari(gym.make(f"ALE/{game}-v5"))
    assert env.reset(seed=0)[0] in env.observation_space
    assert all(env.step(action)[0] in env.observation_space for action in actions(env, 20))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: GrayResizeCrop(gym.make("CartPole-v1")), "needs RGB"),
        (lambda: GrayResizeCrop(gym.make("ALE/Pong-v5", obs_type="grayscale")), "obs_type='rgb'"),
        (lambda: GrayResizeCrop(gym.make("ALE/Pong-v5"), crop=(40, 124)), "bottom <= 110"),
        (lambda: NatureAtari(NatureAtari(gym.make("ALE/Pong-v5"))), "Apply it once"),
        (lambda: NatureAtari(gym.make("ALE/Pong-v5", continuous=True)), "without `continuous=True`"),
        (lambda: NatureAtari(gym.make("CartPole-v1")), "use GrayResizeCrop"),
        (lambda: MountainCarShaping(gym.make("CartPole-v1")), "needs MountainCar-v0"),
    ],
)
def test_misuse_names_the_fix(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_mountain_car_pays_the_squared_distance_and_a_bonus_at_the_flag():
    env = MountainCarShaping(gym.make("MountainCar-v0"))
    env.reset(seed=0)
    obs, reward, *_ = env.step(2)
    assert reward == pytest.approx((obs[0] + 0.5) ** 2)
    env.unwrapped.state = (0.49, 0.05)
    obs, reward, terminated, _, info = env.step(2)
    assert terminated and reward == pytest.approx((obs[0] + 0.5) ** 2 + 100)
    assert info["game_score"] == -2


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SerialVecEnv, ParallelVecEnv])
def test_our_vector_envs_and_frame_stack_equal_sb3s(kind):
    stock, ours = (
        VecFrameStack(make_vec_env("BreakoutNoFrameskip-v4", 3, 1, wrapper_class=NatureAtari, vec_env_cls=cls), 4)
        for cls in (None, kind)
    )
    speed_up_stacking(ours)
    assert type(ours.stacked_obs) is PackedStack
    assert np.array_equal(ours.reset(), stock.reset())
    endings = 0
    for step in actions(stock, (120, 3)):
        got, expected = ours.step(step), stock.step(step)
        np.testing.assert_equal(got[:3], expected[:3])
        np.testing.assert_equal(*([info.get("terminal_observation") for info in each[3]] for each in (got, expected)))
        endings += got[2].sum()
    assert endings > 3
    assert ours.env_method("get_action_meanings", indices=[2, 0]) == [["NOOP", "FIRE", "RIGHT", "LEFT"]] * 2
    ours.close()


@pytest.mark.slow
def test_importing_the_wrappers_loads_no_zoo_plotting_or_cluster_library(tmp_path):
    code = "import sys, sb3_nature.wrappers; print({'rl_zoo3', 'matplotlib', 'distributed'} & set(sys.modules))"
    assert python("-c", code, cwd=tmp_path).stdout.strip() == "set()"
