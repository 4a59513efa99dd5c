"""Where a command runs."""

import functools
from collections.abc import Callable
from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard


def on_cluster(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--cluster`` to a command."""

    @click.option(
        "--cluster", type=guard.INPUT, metavar="FILE", help="A cluster configuration to run on."
    )
    @functools.wraps(command)
    def running(*arguments: Any, cluster: str | None, **options: Any) -> Any:
        if cluster is None:
            return command(*arguments, **options)
        with dm.cluster(cluster):
            return command(*arguments, **options)

    return running
