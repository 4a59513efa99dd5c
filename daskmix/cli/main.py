"""The ``daskmix`` command, and how its failures reach the user."""

import signal
import warnings
from typing import Any

import click

from daskmix import __version__
from daskmix.cli.convert import convert
from daskmix.cli.drift import drift
from daskmix.cli.errors import errors
from daskmix.cli.fit import fit
from daskmix.cli.guard import protect
from daskmix.cli.judge import goodness_of_fit, profile, stability
from daskmix.cli.posterior import posterior
from daskmix.cli.predict import predict
from daskmix.cli.report import report
from daskmix.cli.select import select
from daskmix.cli.serve import serve
from daskmix.cli.show import show
from daskmix.cli.update import update
from daskmix.engine.signals import signals_unwind


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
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


@click.group(
    cls=_Commands,
    commands=[
        protect(each)
        for each in (
            fit,
            predict,
            show,
            convert,
            select,
            errors,
            goodness_of_fit,
            profile,
            stability,
            report,
            drift,
            serve,
            update,
            posterior,
        )
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Fit mixture models to data larger than memory.

    Exit status: 0 finished, 1 failed, 2 usage, 3 not converged (the model is written),
    4 drift found, 128 + signal interrupted.
    """
