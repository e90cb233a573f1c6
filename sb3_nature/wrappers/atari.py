"""The 2015 paper's Atari protocol, as one Gymnasium wrapper."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import ALEState
from ale_py.env import AtariEnv
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import StickyActionEnv
from stable_baselines3.common.monitor import Monitor

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.protocol import FRAMES_PER_SECOND
from sb3_nature.wrappers.base import Step, TrainingRewardWrapper, layers
from sb3_nature.wrappers.gray import require_rgb
from sb3_nature.wrappers.images import TUTORIAL_CROP, TUTORIAL_SIZE, PaletteScreen, ResizeCrop, RgbScreen

_BLIND_WRAPPERS = (
    Monitor,
    StickyActionEnv,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
)


class NatureAtari(TrainingRewardWrapper):
    """The Atari protocol of the 2015 paper, with the tutorial's image.

    A game starts with 1 to `noop_max` idle frames. Then each step is::

        frame     1   2   3   4      the action is held and the rewards are summed
        image             \\___/      RGB maximum -> grey -> resize -> crop

    The emulator's own frame skip is turned off, so every id of a game plays `frame_skip` frames a step.
    The id's sticky actions stay.

    :param env: an Atari env with RGB observations
    :param noop_max: most idle frames at the start of a game; 0 for none
    :param frame_skip: emulator frames per step
    :param screen_size: side of the image; `crop` is scaled to match
    :param terminal_on_life_loss: end the episode at a lost life; the next `reset` goes on with the same game
    :param clip_reward: give the sign of the reward
    :param action_repeat_probability: sticky actions, on top of the id's own
    :param crop: rows kept of the 110x84 image, or None to resize the whole screen to a square
    :param max_pool: take the maximum of the last two frames, which undoes flicker
    :param fire_on_reset: press FIRE, then action 2, after each reset, as `AtariWrapper` does and the paper does not
    """

    def __init__(
        self,
        env: gym.Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
        crop: Sequence[int] | None = TUTORIAL_CROP,
        max_pool: bool = True,
        fire_on_reset: bool = False,
    ) -> None:
        atari = env.unwrapped
        if not isinstance(atari, AtariEnv):
            raise UserError(
                f"NatureAtari needs an Atari game such as SeaquestNoFrameskip-v4, not {atari}. "
                "For another env with RGB images use GrayResizeCrop."
            )
        require_rgb(env, "NatureAtari")
        if not isinstance(env.action_space, spaces.Discrete):
            raise UserError("DQN needs discrete actions. Make the Atari env without `continuous=True`.")
        if sticky := settings.number(0, 1)("action_repeat_probability", action_repeat_probability):
            env = StickyActionEnv(env, sticky)
        super().__init__(env)

        gym.utils.RecordConstructorArgs.__init__(
            self,
            noop_max=noop_max,
            frame_skip=frame_skip,
            screen_size=screen_size,
            terminal_on_life_loss=terminal_on_life_loss,
            clip_reward=clip_reward,
            action_repeat_probability=0.0,  # the wrapper below does that
            crop=crop,
            max_pool=max_pool,
            fire_on_reset=fire_on_reset,
        )

        actions = atari.get_action_meanings()
        self.noop_max = settings.whole(0, 1000)("noop_max", noop_max) if actions[0] == "NOOP" else 0
        self.frame_skip = settings.whole(1, 60)("frame_skip", frame_skip)
        self.terminal_on_life_loss = settings.flag("terminal_on_life_loss", terminal_on_life_loss)
        self.clip_reward = settings.flag("clip_reward", clip_reward)
        self.max_pool = settings.flag("max_pool", max_pool)
        self.fire_on_reset = settings.flag("fire_on_reset", fire_on_reset) and actions[1] == "FIRE"
        view = ResizeCrop((84, 84) if crop is None else TUTORIAL_SIZE, crop)
        self._resize = view.scaled(settings.whole(8, 512)("screen_size", screen_size) / 84)
        self.observation_space = spaces.Box(0, 255, self._resize.shape, np.uint8)
        self.metadata = {**env.metadata, "render_fps": round(FRAMES_PER_SECOND / self.frame_skip)}

        self._atari = atari
        atari._frameskip = 1
        self._screen: Any = RgbScreen()
        if all(isinstance(layer, _BLIND_WRAPPERS) for layer in layers(env)[:-1]):
            # Nothing below looks at observations, so the emulator is spared drawing four RGB screens a step.
            atari._obs_type = "ram"
            atari.observation_space = spaces.Box(0, 255, (atari.ale.getRAMSize(),), np.uint8)
            self._screen = PaletteScreen(atari.ale)

        self._game_start: dict[str, Any] = {}
        self._actions = bytearray()
        self._score = 0.0
        self._game_over = True
        self._life_lost = False

    def _frames(self, action: int, count: int, pool: bool) -> tuple[float, bool, bool]:
        """Hold an action for `count` frames or to the end of the game, and keep the resulting image and info."""
        total = 0.0
        before = None
        for remaining in reversed(range(count)):
            observation, reward, terminated, truncated, self._info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
            if pool and remaining == 1:
                before = self._screen.grab(observation)
        self._show(observation, before)
        self._score += total
        self._game_over = terminated or truncated
        return total, terminated, truncated

    def _show(self, observation: np.ndarray, before: Any = None) -> None:
        last = self._screen.grab(observation)
        self._pair = last if before is None else before, last
        self._image = self._resize(self._screen.grey_maximum(*self._pair))

    def _act(self, action: int) -> tuple[float, bool, bool]:
        self._actions.append(action)
        return self._frames(action, self.frame_skip, self.max_pool)

    def _new_game(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        # A copy of the emulator taken mid-game drifts once restored. One taken just before a reset does not,
        # so a game is remembered as that copy and the actions since.
        self._game_start = {
            "seed": seed,
            "emulator": self._atari.ale.cloneState(include_rng=True).__getstate__(),
            "random": self._atari.np_random.bit_generator.state,
        }
        self._actions.clear()
        self._score, self._game_over = 0.0, False
        observation, self._info = self.env.reset(seed=seed, options=options)
        if self.noop_max:
            self._frames(0, int(self._atari.np_random.integers(1, self.noop_max + 1)), pool=False)
        else:
            self._show(observation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None or not self._life_lost:
            self._new_game(seed, options)
        self._life_lost = False
        for action in (1, 2) if self.fire_on_reset else ():
            if not self._game_over:
                self._act(action)
        if self._game_over:
            self._new_game(None, options)
        return self._image, self._info

    def step(self, action: int) -> Step:
        lives = self._info["lives"]
        reward, terminated, truncated = self._act(int(action))
        # Q*bert shows no lives for some frames before it ends; that ending must not be counted twice.
        lost = self.training and self.terminal_on_life_loss and 0 < self._info["lives"] < lives
        self._life_lost = lost and not self._game_over
        self._info["score_so_far"] = self._score
        if self._game_over:
            self._info["game_score"] = self._score
        if self.training and self.clip_reward:
            reward = float((reward > 0) - (reward < 0))
        return self._image, reward, terminated or lost, truncated, self._info

    def render(self) -> Any:
        """Draw the maximum of the step's last two frames: a single one would miss what flickers."""
        frame = self.env.render()
        return self._screen.rgb_maximum(*self._pair) if self.render_mode == "rgb_array" else frame

    def game_record(self) -> dict[str, Any]:
        """Return what `replay_game` needs to bring another copy of this env to the present moment."""
        return {**self._game_start, "actions": bytes(self._actions), "ram": self._atari.ale.getRAM()}

    def replay_game(self, record: dict[str, Any]) -> bool:
        """Play a recorded game again. Return whether it ended as recorded, which another ALE version may not."""
        try:
            self._atari.ale.restoreState(ALEState(record["emulator"]))
        except Exception:  # ALE reports another version's state as any of several errors
            return False
        self._atari.np_random.bit_generator.state = record["random"]
        self._new_game(record["seed"])
        self._life_lost = False
        for action in record["actions"]:
            if not self._game_over:
                self._act(action)
        return np.array_equal(self._atari.ale.getRAM(), record["ram"])
