"""The keys and values in a cluster's configuration file, whatever the file holds."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

MOST_BYTES = 2**16
# PyYAML lets these escape from deep nesting, wrong escapes and values that do not suit their tags.
_FAULTS = (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError, RecursionError)


def parsed(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """The mapping in a YAML or JSON file. Its values are single, or lists of single ones."""
    with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111  (never raises)
        text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is longer than {MOST_BYTES:,} bytes, which is the limit")
    _check_layout(_through(yaml.compose, text))
    return _through(yaml.load, text)


def _through(stage: Callable[..., Any], text: bytes) -> Any:
    try:
        return stage(text, yaml.SafeLoader)
    except _FAULTS as error:  # its own message quotes the file
        mark = getattr(error, "problem_mark", None)
        raise ValueError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def _check_layout(root: Any) -> None:
    """Before any value is built, since nested aliases can stand for billions of items."""
    if not isinstance(root, yaml.MappingNode) or root.tag != yaml.SafeLoader.DEFAULT_MAPPING_TAG:
        raise ValueError("it must hold keys and values, such as 'kind: processes'")
    if any(key.value == "apiVersion" for key, _ in root.value):
        raise ValueError("this is a manifest; apply it with kubectl, then use 'kind: existing'")
    seen = set()
    for key, value in root.value:
        line = key.start_mark.line + 1
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(each, yaml.ScalarNode) for each in (key, *items)):
            raise ValueError(
                f"line {line} must give a key one value or a plain list; put text that holds "
                "': ' in quotes"
            )
        if key.value in seen:
            raise ValueError(f"the key at line {line} is given twice; keep one")
        seen.add(key.value)
