"""The check, before any command starts, that its outputs spare its inputs and each other.

A parameter says what it names by its type: ``INPUT``, or one of the kinds of ``Output``.
"""

import functools
from itertools import permutations
from typing import Any

import click


class Input(click.types.StringParamType):
    """A file, folder, pattern or URL that is read."""


class Output(click.types.StringParamType):
    """A path that is written."""


INPUT = Input()
FILE = Output()
"""A file that is replaced."""
FILE_OR_STORE = Output()
"""A file or a Zarr store that is replaced."""
UPDATED_MODEL = Output()
"""A model file that is replaced, and may be the one that the command loads."""
FOLDER = Output()
"""A folder that is added to."""


def protect(command: click.Command) -> click.Command:
    """Make the command check its paths first."""
    run = command.callback
    assert run is not None

    @functools.wraps(run)
    def checked(**arguments: Any) -> Any:
        _check(command, arguments)
        return run(**arguments)

    command.callback = checked
    return command


def _check(command: click.Command, arguments: dict[str, Any]) -> None:
    given = [
        (parameter, text)
        for parameter in command.params
        if isinstance(parameter.type, Input | Output)
        and (value := arguments[parameter.name or ""]) is not None
        for text in (value if isinstance(value, tuple) else [value])
    ]
    inputs = [text for parameter, text in given if parameter.type is INPUT]
    written = []
    for parameter, text in given:
        if (kind := parameter.type) is INPUT:
            continue
        from daskmix.data.writing.overwrite_guard import checked_target
        from daskmix.model.private_rows import ROWS_SUFFIX

        # Without -k, the first input of an update is the model.
        spared = inputs[1:] if kind is UPDATED_MODEL and not arguments["n_components"] else inputs
        path = checked_target(text, spared, replaced=kind is not FOLDER)
        if path.name.endswith(ROWS_SUFFIX):
            raise click.ClickException(
                f"{text} would overwrite a stream's rows, or pass for them; choose another path"
            )
        if kind in (FILE, UPDATED_MODEL) and path.is_dir():
            raise click.ClickException(f"cannot write {text}: it is a folder; name a file")
        written.append((parameter, path))
    for (one, outer), (other, inner) in permutations(written, 2):
        if one.type is not FOLDER and inner.is_relative_to(outer):
            raise click.UsageError(f"{one.opts[0]} and {other.opts[0]} must be different files")
