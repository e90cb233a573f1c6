"""Showing things in a Jupyter or Colab notebook. IPython is imported only where it already runs."""

import sys
import warnings
from pathlib import Path
from typing import Any

# The zoo's libraries look for a widget to draw progress bars with, which our progress line does not need.
warnings.filterwarnings("ignore", "IProgress not found")


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class StatusLine:
    """One line that a notebook shows in its newest form. A terminal or a log gets each form, one below the other."""

    def __init__(self) -> None:
        self._display: Any = None

    def show(self, text: str) -> None:
        if not in_notebook():
            print(text, flush=True)
        elif self._display:
            self._display.update({"text/plain": text}, raw=True)
        else:
            from IPython.display import display

            self._display = display({"text/plain": text}, raw=True, display_id=True)


def show_file(path: Path) -> None:
    """Put a picture or a video into the notebook itself, so that it is still there when that is handed in."""
    if not in_notebook():
        return
    from IPython import display

    if (kind := path.suffix.lower()) == ".mp4":
        display.display(display.Video(filename=path, embed=True))
    elif kind in (".png", ".gif", ".jpg", ".jpeg", ".svg"):
        display.display((display.SVG if kind == ".svg" else display.Image)(filename=path))
