"""Which pixels the agent's value depends on: the gradient of its best Q-value, as in Wang et al. 2016, Figure 2."""

import cv2
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import QNetwork

_BLUR_PIXELS = 2.0
_COLOUR, _MOST_OPACITY = np.array([255, 30, 200]), 0.75


def saliency(network: QNetwork, obs: np.ndarray) -> np.ndarray:
    """Return (height, width), from 0 to 1: the size of that gradient, summed over the stacked frames and blurred.

    :param obs: (1, frames, height, width)
    """
    with th.enable_grad():
        pixels = th.tensor(obs, dtype=th.float32, requires_grad=True)
        (gradient,) = th.autograd.grad(network(pixels).max(), pixels)
    heat = cv2.GaussianBlur(gradient[0].abs().sum(0).numpy(), (0, 0), _BLUR_PIXELS)
    return heat / max(heat.max(), 1e-30)


def overlaid(image: np.ndarray, heat: np.ndarray, rows: tuple[float, float] = (0, 1)) -> np.ndarray:
    """Tint an RGB image where the heat is high.

    :param rows: the part of the image that the heat covers, from top to bottom, as shares of its height
    """
    top, bottom = (round(share * len(image)) for share in rows)
    opacity = _MOST_OPACITY * cv2.resize(heat**2, (image.shape[1], bottom - top))[..., None]
    tinted = image.copy()
    tinted[top:bottom] = image[top:bottom] * (1 - opacity) + _COLOUR * opacity
    return tinted


def rows_seen(env: VecEnv) -> tuple[float, float] | None:
    """Return the rows of an Atari screen that the agent's image shows, as `overlaid` takes them, if they are known."""
    size = env.observation_space.shape[1:]  # type: ignore[index]
    if env.has_attr("game_record"):
        view = env.get_attr("_resize")[0]
        return (view.top / view.rows, view.bottom / view.rows) if view.shape[:2] == size else None
    stock = env.has_attr("ale") and env.has_attr("_skip") and env.has_attr("height")  # SB3's `WarpFrame`
    return (0, 1) if stock and (env.get_attr("height")[0], env.get_attr("width")[0]) == size else None
