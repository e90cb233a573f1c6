"""Reading YAML within limits. A few lines of nested aliases can stand for more values than memory holds."""

from typing import Any

import yaml

from sb3_nature.errors import UserError

MOST_VALUES = 200_000  # with every alias written out; our largest file has 15,000
MOST_DEPTH = 50


def _check_size(text: bytes | str, name: str) -> None:
    sizes: dict[str, int] = {}  # by anchor
    opened: list[tuple[str | None, int]] = []  # each open list or mapping's anchor, and the count before it
    count = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            if event.anchor:
                sizes[event.anchor] = MOST_VALUES  # until it closes: a list that holds itself has no end
        elif isinstance(event, yaml.CollectionEndEvent) and (closed := opened.pop())[0]:
            sizes[closed[0]] = count - closed[1]
        elif isinstance(event, yaml.ScalarEvent) and event.anchor:
            sizes[event.anchor] = 1 + len(event.value) // 100
        count += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise UserError(
                f"{name} is too large: with its aliases written out it has more than {MOST_VALUES:,} values, or more "
                f"than {MOST_DEPTH} levels. Remove the aliases that repeat other aliases."
            )


def load_yaml(text: bytes | str, name: str, loader: Any = yaml.CSafeLoader) -> Any:
    """Return the value, or raise `UserError`. Given bytes, YAML itself deals with the encoding and a BOM.

    :param name: of the file or the option, for the message
    """
    try:
        _check_size(text, name)
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        if "in the module '__main__'" in str(error):
            raise UserError(
                f"{name} holds an object whose class is defined in your script or notebook. "
                "Go on from there, with `sb3_nature.Run(FOLDER).resume()`."
            ) from error
        raise UserError(f"{name} is not valid YAML: {error}. Look there for a tab, an odd space or a slip.") from error
