"""The ``daskmix`` command, which checks every command's paths and reports its failures."""

import functools
import signal
import warnings
from itertools import permutations
from typing import Any

import click

from daskmix import __version__
from daskmix.cli.commands.convert import convert
from daskmix.cli.commands.diagnostics import goodness_of_fit, profile, stability
from daskmix.cli.commands.drift import drift
from daskmix.cli.commands.edit import combine, cut, rename, threshold
from daskmix.cli.commands.effects import effects
from daskmix.cli.commands.errors import errors
from daskmix.cli.commands.fit import fit
from daskmix.cli.commands.posterior import posterior
from daskmix.cli.commands.predict import predict
from daskmix.cli.commands.report import report
from daskmix.cli.commands.select import select
from daskmix.cli.commands.serve import serve
from daskmix.cli.commands.show import show
from daskmix.cli.commands.update import update
from daskmix.cli.options import (
    FILE,
    FOLDER,
    INPUT,
    REVISED_MODEL,
    UPDATED_MODEL,
    InputPath,
    OutputPath,
)
from daskmix.engine.signals import signals_unwind

_MODELS = ("model", "earlier_model")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """Bad input gives a message and not a traceback."""
        with signals_unwind(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {message}", err=True
            )
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly
            except (ValueError, OSError, ImportError, MemoryError) as error:
                raise click.ClickException(str(error)) from error
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                ctx.exit(128 + signal.SIGINT)


def _protect(command: click.Command) -> click.Command:
    """Make the command check its paths first."""
    run = command.callback
    assert run is not None

    @functools.wraps(run)
    def checked(**arguments: object) -> None:
        _check_paths(command, arguments)
        run(**arguments)

    command.callback = checked
    return command


def _check_paths(command: click.Command, arguments: dict[str, Any]) -> None:
    """Refuse outputs that would overwrite an input, or each other."""
    given = [
        (parameter, text)
        for parameter in command.params
        if isinstance(parameter.type, InputPath | OutputPath)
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
        if kind is REVISED_MODEL:
            spared = [own for each, own in given if each.type is INPUT and each.name not in _MODELS]
        path = checked_target(text, spared, replaced=kind is not FOLDER)
        if path.name.endswith(ROWS_SUFFIX):
            raise click.ClickException(
                f"{text} would overwrite a stream's rows, or pass for them; choose another path"
            )
        if kind in (FILE, REVISED_MODEL, UPDATED_MODEL) and path.is_dir():
            raise click.ClickException(f"cannot write {text}: it is a folder; name a file")
        written.append((parameter, path))
    for (one, outer), (other, inner) in permutations(written, 2):
        if one.type is not FOLDER and inner.is_relative_to(outer):
            raise click.UsageError(f"{one.opts[0]} and {other.opts[0]} must be different files")


_COMMANDS = [
    *(fit, select, update, posterior),
    *(combine, cut, rename, threshold),
    *(predict, serve, show, convert),
    *(errors, effects, goodness_of_fit, stability, profile, drift, report),
]


@click.group(
    cls=_Commands,
    commands=[_protect(each) for each in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__)
def main() -> None:
    """Fit mixture models to data larger than memory.

    Exit status: 0 finished, 1 failed, 2 usage, 3 not converged (the model is written),
    4 drift found, 128 + signal interrupted.
    """
