"""Drawing a video frame: the game, and beside it what the agent sees and thinks."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_WIDTH = 300
_MARGIN = 10
_VIEW = 168
_LEAST_ROW = 12
_BAR_LEFT, _BAR_RIGHT = 120, 240
_PAPER, _INK, _BAR, _CHOSEN = (24, 24, 28), (225, 225, 225), (90, 120, 170), (255, 190, 60)


def enlarged(screen: np.ndarray) -> np.ndarray:
    """Double a small screen, so that video compression does not smear its pixels."""
    return cv2.resize(screen, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST) if len(screen) < 300 else screen


def _as_bytes(frame: np.ndarray) -> np.ndarray:
    """Stretch an observation that is no image of 0 to 255, such as a normalised one, over that range."""
    if frame.dtype != np.uint8:
        frame = (255 * (frame - frame.min()) / max(np.ptp(frame), 1e-9)).astype(np.uint8)
    return np.ascontiguousarray(frame)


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

    def beside(self, screen: np.ndarray, obs: Any, q: np.ndarray, action: int) -> np.ndarray:
        has_image = isinstance(obs, np.ndarray) and obs.ndim == 4
        if self._background is None:
            self._background = self._lay_out(max(len(screen), self._least_height(has_image)), has_image)
        panel = self._background.copy()
        if has_image:
            view = cv2.resize(_as_bytes(obs[0, -1]), (_VIEW, _VIEW), interpolation=cv2.INTER_NEAREST)
            panel[_MARGIN : _MARGIN + _VIEW, _MARGIN : _MARGIN + _VIEW] = view[..., None]
        shares = (q - q.min()) / max(np.ptp(q), 1e-9)
        for index, (y, share) in enumerate(zip(self._tops, shares, strict=True)):
            right = _BAR_LEFT + 3 + int(share * (_BAR_RIGHT - _BAR_LEFT - 6))
            panel[y + 2 : y + self._row - 1, _BAR_LEFT:right] = _CHOSEN if index == action else _BAR
            place = (_BAR_RIGHT + 4, y + self._row // 2 + 4)
            cv2.putText(panel, f"{q[index]:.3f}", place, cv2.FONT_HERSHEY_SIMPLEX, 0.35, _INK, 1, cv2.LINE_AA)
        return np.hstack([np.pad(screen, ((0, len(panel) - len(screen)), (0, 0), (0, 0))), panel])
