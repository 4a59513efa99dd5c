"""A fitted model, as the commands print it."""

from typing import TYPE_CHECKING

import click

from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.model.fitted import FittedMixture

_REPORTED = (
    *("log_likelihood", "n_samples", "n_skipped", "n_iter", "n_passes", "converged"),
    *("n_components", "n_parameters", "resumed_from_pass"),
)


def fit_facts(fitted: "FittedMixture") -> dict[str, object]:
    """The entries that ``--json`` prints for any fit."""
    return dict.fromkeys(_REPORTED) | fitted.facts() | {"n_parameters": fitted.model.n_parameters}


def print_model(fitted: "FittedMixture", as_json: bool) -> None:
    if not as_json:
        click.echo(fitted.summary())
        return
    variables = fitted.variables() | fitted.noise_variables()
    facts: dict[str, object] = fit_facts(fitted) | {
        "features": fitted.encoding.features,
        "gate_columns": fitted.encoding.design.columns if fitted.gated else [],
        "degenerate": fitted.degenerate,
        "components": fitted.labels,
        "params": {name: values for name, (_, values) in variables.items()},
    }
    if tree := fitted.tree:
        facts |= {
            "clusters": fitted.grouping.labels,
            "cluster_weights": fitted.grouping.shares,
            "component_clusters": tree.clusters,
            "tree": {"merges": tree.merges, "heights": tree.heights},
        }
    if fitted.family.variational:
        active = fitted.model.components.components_in_use()
        facts |= {"lower_bound": fitted.lower_bound, "n_active": active.sum(), "active": active}
    click.echo(options.to_json(facts))
