"""What a saved model says about itself, read without loading it."""

import json
import zipfile
from pathlib import Path
from typing import Any

from sb3_nature.errors import UserError


def plain_attributes(path: Path | str) -> dict[str, Any]:
    """Return the attributes in a model's zip. Those that SB3 pickled stay encoded."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        return {name: each.get("with_sb3_nature", each) if type(each) is dict else each for name, each in data.items()}
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{path} is not a whole SB3 model ({error}). Use another zip, or resume the run.") from error


def is_ours(path: Any) -> bool:
    """Return whether `path` names the zip of a `NatureDQN`."""
    if not isinstance(path, str | Path):
        return False
    file = next((each for each in (Path(path), Path(f"{path}.zip")) if each.is_file()), None)
    return file is not None and "sb3_nature_format" in plain_attributes(file)
