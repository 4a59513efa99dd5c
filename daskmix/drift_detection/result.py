"""What ``drift`` found, as tables, text and JSON."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskmix.core.json_values import json_values
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator
from daskmix.model.plain_text import printable

_MOST_LINES = 20


def _rows_for(check: str) -> property:
    def rows(drift: "Drift") -> pd.DataFrame:
        own = drift.details[drift.details["check"] == check]
        return own.drop(columns="check").reset_index(drop=True)

    return property(rows, doc=f"The rows of ``details`` for the check {check!r}.")


@dataclass(frozen=True, repr=False, eq=False)
class Drift:
    """The comparison that ``drift`` returns. It is true if any check raised an alarm.

    Attributes
    ----------
    table : DataFrame
        One row for each period: its ``rows``, the largest change that each check found, whether
        it ``drifted``, and the checks that raised an alarm, as ``alarms``.
    details : DataFrame
        One row for each comparison: ``period``, ``check``, ``component`` (or ``cluster``),
        ``measure``, ``baseline``, ``new``, ``refitted``, ``size``, ``p_value`` and ``drifted``.
        P-values are adjusted for all the comparisons in all the periods, and are NaN where
        nothing was tested.
        They test only the part of a change that exceeds an allowance for bias, so a large change
        can have a p-value of 1. A ``reference`` removes most of that of ``predictions``.
        For a parameter, ``new`` comes from one EM step, which understates a change where
        components overlap, and ``refitted`` is the period's own maximum.
    shares, parameters, fit, predictions, missing, levels : DataFrame
        The rows of ``details`` for the check of that name.
    models : dict
        For each period that was fitted again, its model. Components keep their numbers and names.
    alpha : float
        The limit on the chance of any false alarm.
    thresholds : dict
        For each check, the size that a change must exceed to raise an alarm.
    n_passes : int
        The passes over the new rows.
    """

    table: pd.DataFrame
    details: pd.DataFrame
    models: Mapping[Hashable, Estimator | FittedMixture]
    alpha: float
    thresholds: Mapping[str, float]
    n_passes: int

    @property
    def drifted(self) -> bool:
        """Whether any check raised an alarm in any period."""
        return bool(self.table["drifted"].any())

    def __bool__(self) -> bool:
        return self.drifted

    @property
    def alarms(self) -> pd.DataFrame:
        """The rows of ``details`` that raised an alarm."""
        return self.details[self.details["drifted"]]

    shares = _rows_for("shares")
    parameters = _rows_for("parameters")
    fit = _rows_for("fit")
    predictions = _rows_for("predictions")
    missing = _rows_for("missing")
    levels = _rows_for("levels")

    def summary(self) -> str:
        """Return the verdict, each period's largest changes, and the strongest alarms, as text."""
        found, periods = int(self.table["drifted"].sum()), len(self.table)
        verdict = "Drift found" if found else "No drift found"
        if periods > 1:
            verdict += f" in {found or 'any'} of {periods:,} periods"
        table = self.table.drop(columns="drifted").reset_index()
        table["rows"] = table["rows"].map("{:,.0f}".format)
        limits = ", ".join(f"{check} {limit:g}" for check, limit in self.thresholds.items())
        lines = [
            f"{verdict}.",
            "",
            _as_text(table, "{:.4f}", {}),
            "",
            f"An alarm needs a p-value below {self.alpha:g} and a change above: {limits}.",
        ]
        if found:
            alarms = self.alarms.drop(columns="drifted").dropna(axis="columns", how="all")
            shown = alarms.nsmallest(_MOST_LINES, "p_value").sort_index()
            shown = shown.fillna({"component": "", "cluster": ""})
            formats = {"size": "{:.3g}".format, "p_value": "{:.1g}".format}
            lines += ["", _as_text(shown, "{:.6g}", formats)]
            if len(alarms) > len(shown):
                lines.append(f"and {len(alarms) - len(shown):,} more alarms")
        return "\n".join(lines)

    __repr__ = summary

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the models, as JSON values."""
        return json_values(
            {
                "drifted": self.drifted,
                "alpha": self.alpha,
                "thresholds": dict(self.thresholds),
                "n_passes": self.n_passes,
                "periods": self.table,
                "details": self.details.to_dict("records"),
            }
        )


def _as_text(table: pd.DataFrame, floats: str, formats: Mapping[str, Callable[..., str]]) -> str:
    """Lay out a table, quoting any control characters in the names that come from the data."""
    names = dict.fromkeys(
        ["period", "component", "cluster", "measure"], lambda name: printable(str(name))
    )
    return table.to_string(
        index=False, formatters={**names, **formats}, float_format=floats.format, na_rep="-"
    )
