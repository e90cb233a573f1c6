"""A run's score: one evaluation, of its last model, by the standard protocol."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_nature.protocol import EVALUATION_EPSILON
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, read_json
from sb3_nature.system.files import write_text

GAMES = 30


def weights_checksum(model_zip: Path) -> int | None:
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(model_zip) as archive:
        return archive.getinfo("policy.pth").CRC
    return None


def _of_release_0_4(run: Run) -> dict[str, Any]:
    """Those had only `evaluation.json`, whatever its protocol. A sweep's had as many games as the sweep asked for."""
    result = read_json(run.file(names.EVALUATION))
    in_study = any((parent / names.STUDY).exists() for parent in run.folder.resolve().parents[3:4])
    epsilon = EVALUATION_EPSILON if run.is_atari else 0.0
    standard = (
        result.get("model", run.model_zip.name) == run.model_zip.name and result.get("epsilon", epsilon) == epsilon
    )
    enough = in_study or len(result.get("scores", range(GAMES))) >= GAMES
    return result if result.get("format", 1) == 1 and standard and enough else {}


def read_score(run: Run) -> dict[str, Any]:
    """Return the evaluation that is the run's score, or nothing if there is none of the model as it is now."""
    result, steps = read_json(run.file(names.SCORE)) or _of_release_0_4(run), run.status().get("steps")
    if "weights_checksum" in result and (now := weights_checksum(run.model_zip)) is not None:
        return result if result["weights_checksum"] == now else {}
    return {} if steps and result.get("run_steps", steps) != steps else result


def write_evaluation(run: Run, result: dict[str, Any], standard: bool) -> bool:
    """Write `evaluation.json`, and return whether the result is now the run's score.

    :param standard: it is by the protocol. It still replaces no score of as many games, so no seed can be picked.
    """
    score = read_score(run)
    if becomes_score := standard and len(result["scores"]) > len(score.get("scores", ())):
        score = result
    for name, content in ((names.SCORE, score), (names.EVALUATION, result)):
        if content:
            write_text(run.file(name), json.dumps(content, indent=1) + "\n")
    return becomes_score or score.get("scores") == result["scores"]
