"""``daskmix show``"""

import json
from typing import Any

import click

from daskmix.cli import guard, options
from daskmix.cli.reading import saved_model

_REPORTED = (
    *("log_likelihood", "n_samples", "n_skipped", "n_iter", "n_passes", "converged"),
    *("n_components", "n_parameters", "resumed_from_pass"),
)


def fit_facts(model: Any) -> dict[str, Any]:
    """What ``--json`` tells of any fit."""
    return {name: getattr(model, f"{name}_", None) for name in _REPORTED}


def print_model(model: Any, as_json: bool) -> None:
    if not as_json:
        click.echo(model.summary())
        return
    fitted = model.fitted_
    variables = fitted.variables() | fitted.noise_variables()
    facts: dict[str, Any] = fit_facts(model) | {
        "features": fitted.encoding.features,
        "gate_columns": fitted.encoding.design_columns if fitted.gated else [],
        "degenerate": model.degenerate_.tolist(),
        "components": fitted.labels(model.component_names or ()),
        "params": {name: values.tolist() for name, (_, values) in variables.items()},
    }
    if hasattr(model, "active_"):
        facts |= {name: getattr(model, f"{name}_") for name in ("lower_bound", "n_active")}
        facts["active"] = model.active_.tolist()
    click.echo(json.dumps(facts))


@click.command()
@click.argument("model", type=guard.INPUT)
@options.as_json
def show(model: str, as_json: bool) -> None:
    """Print the summary of a saved MODEL."""

    print_model(saved_model(model), as_json)
