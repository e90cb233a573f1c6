"""From the emulator's screen to the agent's grey image, equal to Pillow's to the bit."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from ale_py import ALEInterface

from sb3_nature import settings
from sb3_nature.kernels import pixels

TUTORIAL_SIZE = (110, 84)
TUTORIAL_CROP = (17, 101)


def to_grey(rgb: np.ndarray) -> np.ndarray:
    return pixels.to_grey(np.ascontiguousarray(rgb))


def _pair(name: str, value: Sequence[int], expected: str) -> tuple[int, int]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise settings.refuse(name, value, expected)
    return settings.whole(0, 4096)(name, value[0]), settings.whole(0, 4096)(name, value[1])


@cache
def _bilinear(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output pixel's first source pixel, and the fixed-point weights from there on.

    The filter is a triangle that reaches the neighbouring centres of the coarser grid.
    """
    scale = source / target
    centres = (np.arange(target)[:, None] + 0.5) * scale
    weights = np.maximum(1 - np.abs((np.arange(source) - centres + 0.5) * (1 / max(scale, 1))), 0)
    weights = (0.5 + weights / weights.cumsum(axis=1)[:, -1:] * 2**pixels.FRACTION_BITS).astype(np.int32)
    window = (weights > 0).sum(axis=1).max()
    firsts = np.minimum((weights > 0).argmax(axis=1), source - window)
    return firsts, np.take_along_axis(weights, firsts[:, None] + np.arange(window), axis=1)


class ResizeCrop:
    """Pillow's bilinear resize, made quicker, then a choice of rows. OpenCV's are up to 75 levels off.

    :param size: (rows, columns) after the resize
    :param crop: (first row kept, first row dropped after it), or None for all rows
    """

    def __init__(self, size: Sequence[int], crop: Sequence[int] | None) -> None:
        self.rows, self.columns = _pair("size", size, "[rows, columns]")
        if not (self.rows and self.columns):
            raise settings.refuse("size", size, "[rows, columns], each at least 1")
        expected = f"[top, bottom] with 0 <= top < bottom <= {self.rows}, or null for the whole image"
        self.top, self.bottom = (0, self.rows) if crop is None else _pair("crop", crop, expected)
        if not self.top < self.bottom <= self.rows:
            raise settings.refuse("crop", crop, expected)
        self.shape = (self.bottom - self.top, self.columns, 1)

    def scaled(self, factor: float) -> ResizeCrop:
        """Return the same view of the screen at another resolution."""
        rows, height = round(self.rows * factor), round(self.shape[0] * factor)
        top = min(round(self.top * factor), rows - height)
        return ResizeCrop((rows, round(self.columns * factor)), (top, top + height))

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        tops, down = _bilinear(grey.shape[0], self.rows)
        kept = slice(self.top, self.bottom)
        return pixels.resize(grey, *_bilinear(grey.shape[1], self.columns), tops[kept], down[kept])


class RgbScreen:
    """Frames taken from the env's RGB observations."""

    def grab(self, observation: np.ndarray) -> np.ndarray:
        return observation

    def rgb_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(first, second)

    def grey_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return to_grey(self.rgb_maximum(first, second))


class PaletteScreen:
    """The same result as `RgbScreen`, more quickly, from the emulator's one byte per pixel.

    ALE's own grey screen is no substitute: it differs from Pillow's in some games, and the maximum of two grey
    frames is not the grey of their RGB maximum. So the grey of each pair of colours is tabled. ALE does not
    publish its palette; each colour is read from the RGB screen the first time it shows.
    """

    def __init__(self, ale: ALEInterface) -> None:
        self._ale = ale
        self._colours = np.zeros((256, 3), np.uint8)
        self._known = np.zeros(256, bool)
        self._pair_grey = np.zeros((256, 256), np.uint8)

    def grab(self, observation: np.ndarray) -> np.ndarray:
        """Return the current screen as palette indices."""
        indices = self._ale.getScreen()
        if not pixels.all_known(indices, self._known):
            self._colours[indices], self._known[indices] = self._ale.getScreenRGB(), True
            self._pair_grey = to_grey(np.maximum(self._colours[:, None], self._colours[None]))
        return indices

    def rgb_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(self._colours.take(first, axis=0), self._colours.take(second, axis=0))

    def grey_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return pixels.look_up_pairs(first, second, self._pair_grey)
