"""Dotted class names in the settings that the zoo reads as Python, for any algorithm."""

import ast
import builtins
import pkgutil
import sys
from typing import Any

from sb3_nature import settings

_PYTHON_KEYS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")


def dotted_name(kind: Any) -> Any:
    """Return the name by which a class can be imported. Anything else is unchanged."""
    if not isinstance(kind, type):
        return kind
    module, name = kind.__module__, kind.__qualname__
    return f"{module}.{name}" if getattr(sys.modules.get(module), name, None) is kind else kind


def _evaluate(key: str, text: str) -> Any:
    """Read Python as the zoo does, with its names, such as `nn` and `th`, and import any other module that is named."""
    names = dict(vars(sys.modules["rl_zoo3.exp_manager"]))
    known = {*names, *vars(builtins)}
    try:
        for node in ast.walk(ast.parse(text.strip(), mode="eval")):
            root, *rest = path = ast.unparse(node).split(".")
            if isinstance(node, ast.Attribute) and all(map(str.isidentifier, path)) and root not in known:
                pkgutil.resolve_name(".".join([root, *rest]))
                names[root] = sys.modules[root]
        return eval(text.strip(), names)
    except (SyntaxError, NameError, ImportError, AttributeError) as error:
        raise settings.refuse(key, text, f"Python whose classes can be imported ({error})") from error


def _names_a_class(key: str) -> bool:
    return str(key).endswith(("_class", "_fn"))


def _resolved(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _resolved(name, each) for name, each in value.items()}
    return _evaluate(key, value) if isinstance(value, str) and _names_a_class(key) else value


def with_classes(block: dict[str, Any]) -> dict[str, Any]:
    """Return the block with the classes themselves where it names them."""
    found = {key: block[key] for key in _PYTHON_KEYS if key in block}
    found = {key: _evaluate(key, value) if isinstance(value, str) else value for key, value in found.items()}
    return block | {key: _resolved(key, value) for key, value in found.items()}


def with_names(value: Any) -> Any:
    """Undo `with_classes` for one value."""
    if isinstance(value, dict):
        return {
            key: with_names(each) if _names_a_class(key) or isinstance(each, dict) else each
            for key, each in value.items()
        }
    return dotted_name(value)
