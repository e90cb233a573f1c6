"""The base of callbacks that write into a run folder, which may hold an earlier run."""

import itertools
import shutil
from pathlib import Path
from typing import Any, ClassVar

from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, is_zoo_folder

_OUR_FILES = (
    *(names.ROLLING, names.CURVES, names.HELD_OUT_Q, names.PERIODIC_EVALUATIONS, names.EVALUATION, names.SCORE),
    *(names.BEST_MODEL, names.LAST_MODEL, names.NORMALIZATION, str(Path(names.CHECKPOINT).parent)),
)


def set_aside(folder: Path, only: str | None = None) -> None:
    """Move a run's files into a new `earlier_N` inside its folder. The user's own zips are copied there."""
    kept = next(path for number in itertools.count(1) if not (path := folder / f"{names.EARLIER}{number}").exists())
    kept.mkdir()
    for name in [only] if only else _OUR_FILES:
        if (folder / name).exists():
            (folder / name).rename(kept / name)
    for path in () if only else folder.glob("*.zip"):  # the code that is run again may load them, or save over them
        shutil.copyfile(path, kept / path.name)
    print(f"This is a new run. What {folder} held of the one before is now in {kept}.", flush=True)


class FolderCallback(BaseCallback):
    """A model that goes on learning goes on with its files. Any other starts anew, and nothing is overwritten."""

    folder: Any
    #: The file that this kind of callback writes
    file: ClassVar[str]

    def _start_over(self) -> None:
        """Forget the run before."""

    def _is_resumed(self) -> bool:
        states = getattr(self.model, "callback_states", ())
        return self._is_resumed_here() or any(name.startswith(f"{type(self).__name__}.") for name in states)

    def _is_resumed_here(self) -> bool:
        return getattr(self.model, "restored_from", None) == self.folder.resolve()

    def _goes_on(self) -> bool:
        """Return whether the model has been writing here, and take over from the callback that did so."""
        for before in getattr(self.model, "callbacks", ()) if self.model.num_timesteps else ():
            if type(before) is type(self) and before.folder.resolve() == self.folder.resolve():
                self.load_state_dict(before.state_dict())  # type: ignore[attr-defined]
                return True
        return False

    def _make_room(self) -> None:
        if is_zoo_folder(self.folder):  # its other files belong to the zoo's run
            return set_aside(self.folder, only=self.file)
        with Run(self.folder, "").held():
            set_aside(self.folder)

    def _init_callback(self) -> None:
        if self.folder and not (self._is_resumed() or self._goes_on()):
            self._start_over()
            if (self.folder / self.file).exists():
                self._make_room()
