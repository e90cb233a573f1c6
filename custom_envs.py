"""rl-zoo3 imports a module of this name when it starts. That is how its commands find sb3_nature."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

if os.environ.get("SB3_NATURE", "").lower() != "off":
    try:
        import sb3_nature.zoo  # noqa: F401
    except ImportError as error:  # the zoo would swallow it, and train stock DQN without a word
        raise RuntimeError(f"sb3_nature cannot load ({error}). Reinstall it, or set SB3_NATURE=off.") from error

# A user's own `custom_envs` further along the path still loads, in place of this one.
_others = [entry for entry in sys.path if os.path.realpath(entry) != os.path.dirname(os.path.realpath(__file__))]
if (
    (_spec := PathFinder.find_spec(__name__, _others))
    and _spec.loader
    and not hasattr(sys.modules[__name__], "_chained")
):
    sys.modules[__name__] = module_from_spec(_spec)
    sys.modules[__name__]._chained = True  # type: ignore[attr-defined]
    _spec.loader.exec_module(sys.modules[__name__])
