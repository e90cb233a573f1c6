"""A tree of plain data and arrays as one file, with no pickle. `docs/formats.md` describes it."""

import json
import zipfile
from collections.abc import Collection
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_nature.errors import CheckpointError
from sb3_nature.system.files import replacing

FORMAT = 3
_INDEX = "index.json"
_BLOBS_PER_WRITE = 2048  # joined at a time, so that no second copy of the replay is ever held


def _write_array(archive: zipfile.ZipFile, array: np.ndarray) -> str:
    name = f"{len(archive.filelist)}.npy"
    with archive.open(name, "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)
    return name


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # the checksum is tested at the end of a member
    return array


def _write_blobs(archive: zipfile.ZipFile, blobs: list[bytes]) -> str:
    name = _write_array(archive, np.fromiter(map(len, blobs), np.int64, len(blobs)))
    with archive.open(f"{name}.bin", "w", force_zip64=True) as member:
        for start in range(0, len(blobs), _BLOBS_PER_WRITE):
            member.write(b"".join(blobs[start : start + _BLOBS_PER_WRITE]))
    return name


def _read_blobs(archive: zipfile.ZipFile, name: str) -> list[bytes]:
    lengths = _read_array(archive, name)
    blobs = []
    with archive.open(f"{name}.bin") as member:
        for start in range(0, len(lengths), _BLOBS_PER_WRITE):
            ends = [0, *accumulate(lengths[start : start + _BLOBS_PER_WRITE].tolist())]
            data = member.read(ends[-1])
            blobs += [data[first:last] for first, last in pairwise(ends)]
        member.read()
    return blobs


def _encode(archive: zipfile.ZipFile, value: Any) -> Any:
    """Return `value` as JSON. Whatever is not a number, text or null becomes `{kind: content}`."""
    match value:
        case th.Tensor():
            return {"tensor": _write_array(archive, value.detach().to("cpu", copy=True).numpy())}
        case np.ndarray():
            return {"array": _write_array(archive, value)}
        case np.generic():
            return {"scalar": [value.dtype.name, value.item()]}
        case bytes():
            return {"bytes": _write_blobs(archive, [value])}
        case [bytes(), *_] if isinstance(value, list):
            return {"blobs": _write_blobs(archive, value)}
        case dict():
            return {"dict": [[key, _encode(archive, each)] for key, each in value.items()]}
        case list() | tuple():
            return {"list" if isinstance(value, list) else "tuple": [_encode(archive, each) for each in value]}
    return value


def _decode(archive: zipfile.ZipFile, value: Any) -> Any:
    match value:
        case {"tensor": name}:
            return th.from_numpy(_read_array(archive, name))
        case {"array": name}:
            return _read_array(archive, name)
        case {"scalar": [kind, number]}:
            return np.dtype(kind).type(number)
        case {"bytes": name}:
            return _read_blobs(archive, name)[0]
        case {"blobs": name}:
            return _read_blobs(archive, name)
        case {"dict": items}:
            return {key: _decode(archive, each) for key, each in items}
        case {"list": items}:
            return [_decode(archive, each) for each in items]
        case {"tuple": items}:
            return tuple(_decode(archive, each) for each in items)
    return value


def write(path: Path, sections: dict[str, Any]) -> None:
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        index = {"format": FORMAT, "sections": {name: _encode(archive, each) for name, each in sections.items()}}
        archive.writestr(_INDEX, json.dumps(index))


def read(path: Path, without: Collection[str] = ()) -> dict[str, Any]:
    """Return the sections once every checksum in them has passed, or raise `CheckpointError`."""
    if not path.is_file():
        raise CheckpointError(f"There is no checkpoint at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] <= FORMAT:
                return {name: _decode(archive, each) for name, each in index["sections"].items() if name not in without}
    except (PermissionError, MemoryError) as error:
        raise CheckpointError(f"Could not load {path}: {error!r}.") from error
    except Exception as error:  # damage can surface as almost any exception of the zip, JSON or NumPy readers
        raise CheckpointError(
            f"{path} is damaged, and nothing was loaded ({error}). Copy it again from its source, "
            "or go on from the run's model zip with the zoo's -i."
        ) from error
    raise CheckpointError(
        f"{path} has format {index['format']}, and this version reads up to {FORMAT}. Upgrade sb3-nature."
    )
