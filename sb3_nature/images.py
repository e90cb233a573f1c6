"""From the emulator's screen to the agent's grey image, equal to Pillow's to the bit."""

from collections.abc import Sequence

import cv2
import numpy as np
from ale_py import ALEInterface
from PIL import Image

from sb3_nature import settings

TUTORIAL_SIZE = (110, 84)
TUTORIAL_CROP = (17, 101)


def to_grey(rgb: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(rgb).convert("L"))


def _pair(name: str, value: Sequence[int], expected: str) -> tuple[int, int]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise settings.refuse(name, value, expected)
    return settings.whole(0, 4096)(name, value[0]), settings.whole(0, 4096)(name, value[1])


class ResizeCrop:
    """Pillow's bilinear resize, then a choice of rows. OpenCV's resizes are up to 75 grey levels away from it.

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

    def scaled(self, factor: float) -> "ResizeCrop":
        """Return the same view of the screen at another resolution."""
        rows, height = round(self.rows * factor), round(self.shape[0] * factor)
        top = min(round(self.top * factor), rows - height)
        return ResizeCrop((rows, round(self.columns * factor)), (top, top + height))

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        image = Image.frombuffer("L", grey.shape[::-1], grey, "raw", "L", 0, 1)
        resized = np.asarray(image.resize((self.columns, self.rows), Image.Resampling.BILINEAR))
        return resized[self.top : self.bottom, :, None].copy()


class RgbScreen:
    """Frames taken from the env's RGB observations."""

    def grab(self, observation: np.ndarray) -> np.ndarray:
        return observation

    def rgb_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(first, second)

    def grey_maximum(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return to_grey(self.rgb_maximum(first, second))


class PaletteScreen:
    """The same result as `RgbScreen` in a third of the time, from the emulator's one byte per pixel.

    ALE's own grey screen is no substitute: it differs from Pillow's in some games, and the maximum of two grey
    frames is not the grey of their RGB maximum. So the grey of each pair of colours is tabled. ALE does not
    publish its palette; each colour is read from the RGB screen the first time it shows.
    """

    _UNSEEN = 255

    def __init__(self, ale: ALEInterface) -> None:
        self._ale = ale
        self._colours = np.full((256, 3), self._UNSEEN, np.uint8)
        self._tabulate()

    def _tabulate(self) -> None:
        self._pair_grey = to_grey(np.maximum(self._colours[:, None], self._colours[None]))
        self._grey = self._pair_grey.diagonal().copy()

    def grab(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the current screen as palette indices and as grey."""
        indices = self._ale.getScreen()
        grey = cv2.LUT(indices, self._grey)
        if grey.max() == self._UNSEEN:
            self._colours[indices] = self._ale.getScreenRGB()
            self._tabulate()
            grey = cv2.LUT(indices, self._grey)
        return indices.ravel(), grey

    def rgb_maximum(self, first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        colours = [self._colours.take(indices, axis=0) for indices, _ in (first, second)]
        return np.maximum(*colours).reshape(*second[1].shape, 3)

    def grey_maximum(self, first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        changed = (first[0] != second[0]).nonzero()[0]
        grey = second[1].copy()
        grey.ravel()[changed] = self._pair_grey[first[0][changed], second[0][changed]]
        return grey
