"""Drawing a video frame: the game, and beside it what the agent sees and thinks."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_nature.commands.saliency import overlaid

_WIDTH = 300
_MARGIN = 10
_VIEW = 168
_LEAST_ROW = 12
_BAR_LEFT, _BAR_RIGHT = 120, 240
_STRIP_HEIGHT, _STRIP_SECONDS, _STRIP_LEFT = 110, 10, 56
_GAIN, _LOSS = (90, 200, 120), (220, 90, 90)
_PAPER, _INK, _BAR, _CHOSEN = (24, 24, 28), (225, 225, 225), (90, 120, 170), (255, 190, 60)


def enlarged(screen: np.ndarray) -> np.ndarray:
    """Double a small screen, so that video compression does not smear its pixels."""
    return cv2.resize(screen, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST) if len(screen) < 300 else screen


def _as_bytes(frame: np.ndarray) -> np.ndarray:
    """Stretch an observation that is no image of 0 to 255, such as a normalised one, over that range."""
    if frame.dtype != np.uint8:
        frame = (255 * (frame - frame.min()) / max(np.ptp(frame), 1e-9)).astype(np.uint8)
    return np.ascontiguousarray(frame)


def _write(image: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.35, _INK, 1, cv2.LINE_AA)


class Panel:
    """The newest frame of the agent's observation, and a bar per action from the lowest Q-value to the highest."""

    def __init__(self, action_names: Sequence[str]) -> None:
        self._names = action_names
        self._font = ImageFont.load_default(12)
        self._background: np.ndarray | None = None

    def _least_height(self, has_image: bool) -> int:
        return _MARGIN + (_VIEW + 4) * has_image + 20 + _LEAST_ROW * len(self._names)

    def _lay_out(self, height: int, has_image: bool) -> np.ndarray:
        image = Image.new("RGB", (_WIDTH, height), _PAPER)
        draw = ImageDraw.Draw(image)
        top = _MARGIN
        if has_image:
            draw.text((_VIEW + 2 * _MARGIN, top), "What the\nagent sees", _INK, self._font)
            top += _VIEW + 4
        draw.text((_MARGIN, top), "Q-value per action (gold: taken)", _INK, self._font)
        self._row = min((height - top - 20) // len(self._names), 24)
        self._tops = [top + 17 + index * self._row for index in range(len(self._names))]
        for name, y in zip(self._names, self._tops, strict=True):
            draw.text((_MARGIN, y + self._row // 2), name, _INK, self._font, anchor="lm")
        return np.asarray(image)

    def beside(
        self, screen: np.ndarray, obs: Any, q: np.ndarray, action: int, heat: np.ndarray | None = None
    ) -> np.ndarray:
        has_image = isinstance(obs, np.ndarray) and obs.ndim == 4
        if self._background is None:
            self._background = self._lay_out(max(len(screen), self._least_height(has_image)), has_image)
        panel = self._background.copy()
        if has_image:
            view = cv2.resize(_as_bytes(obs[0, -1]), (_VIEW, _VIEW), interpolation=cv2.INTER_NEAREST)
            view = cv2.cvtColor(view, cv2.COLOR_GRAY2RGB)
            panel[_MARGIN : _MARGIN + _VIEW, _MARGIN : _MARGIN + _VIEW] = view if heat is None else overlaid(view, heat)
        shares = (q - q.min()) / max(np.ptp(q), 1e-9)
        for index, (y, share) in enumerate(zip(self._tops, shares, strict=True)):
            right = _BAR_LEFT + 3 + int(share * (_BAR_RIGHT - _BAR_LEFT - 6))
            panel[y + 2 : y + self._row - 1, _BAR_LEFT:right] = _CHOSEN if index == action else _BAR
            _write(panel, f"{q[index]:.3f}", _BAR_RIGHT + 4, y + self._row // 2 + 4)
        return np.hstack([np.pad(screen, ((0, len(panel) - len(screen)), (0, 0), (0, 0))), panel])


class ValueStrip:
    """The value of the state, max Q, over the last seconds, as in Extended Data Figure 2 of Mnih et al. 2015."""

    def __init__(self, steps_per_second: float) -> None:
        self._steps = max(round(_STRIP_SECONDS * steps_per_second), 2)
        self._history: deque[tuple[float, float]] = deque(maxlen=self._steps)
        self._background: np.ndarray | None = None

    def below(self, frame: np.ndarray, value: float, reward: float) -> np.ndarray:
        """:param reward: of the step that has led to this state"""
        width, top, bottom = frame.shape[1], 26, _STRIP_HEIGHT - 16
        if self._background is None:
            image = Image.new("RGB", (width, _STRIP_HEIGHT), _PAPER)
            title = f"Value (max Q) in the last {_STRIP_SECONDS} seconds. Ticks: rewards (red if below 0)"
            ImageDraw.Draw(image).text((_MARGIN, 4), title, _INK, ImageFont.load_default(12))
            self._background = np.asarray(image)
        self._history.append((value, reward))
        values, rewards = np.array(self._history).T
        low, high = values.min(), values.max()
        xs = np.linspace(_STRIP_LEFT, width - _MARGIN, self._steps)[: len(values)].round().astype(np.int32)
        ys = (bottom - (values - low) / max(high - low, 1e-9) * (bottom - top)).round().astype(np.int32)
        strip = self._background.copy()
        for ticks, colour in ((xs[rewards > 0], _GAIN), (xs[rewards < 0], _LOSS)):
            strip[bottom + 5 : bottom + 12, np.add.outer(ticks, (-1, 0, 1)).ravel()] = colour
        cv2.polylines(strip, [np.stack([xs, ys], axis=1)], False, _CHOSEN, 1, cv2.LINE_AA)
        cv2.circle(strip, (int(xs[-1]), int(ys[-1])), 3, _CHOSEN, -1, cv2.LINE_AA)
        _write(strip, f"{high:.4g}", _MARGIN, top + 6)
        _write(strip, f"{low:.4g}", _MARGIN, bottom)
        return np.vstack([frame, strip])
