"""What ``drift`` found, as tables, text and JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskmix.core.json_values import json_values
from daskmix.model.plain_text import printable

_MOST_LINES = 20


@dataclass(frozen=True, repr=False, eq=False)
class Drift:
    """The comparison of new rows with a model.

    Attributes
    ----------
    table : DataFrame
        One row for each period: its ``rows``, the largest change that each check found, whether
        it ``drifted``, and the checks that raised an alarm, as ``alarms``.
    details : DataFrame
        One row for each comparison: ``period``, ``check``, ``component``, ``measure``,
        ``baseline``, ``new``, ``refitted``, ``size``, ``p_value`` and ``drifted``. P-values are
        adjusted for all the comparisons in all the periods.
    models : dict
        For each period that was fitted again, its model. Components keep their numbers and names.
    alpha : float
    thresholds : dict
    n_passes : int
        Over the new rows.
    """

    table: pd.DataFrame
    details: pd.DataFrame
    models: Mapping[Any, Any]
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

    @property
    def shares(self) -> pd.DataFrame:
        """The rows of ``details`` on the components' shares."""
        return self._of("shares")

    @property
    def parameters(self) -> pd.DataFrame:
        """The rows of ``details`` on the components' parameters."""
        return self._of("parameters")

    @property
    def fit(self) -> pd.DataFrame:
        """The rows of ``details`` on the mean log-likelihood."""
        return self._of("fit")

    @property
    def predictions(self) -> pd.DataFrame:
        """The rows of ``details`` on the labels and their confidence."""
        return self._of("predictions")

    @property
    def missing(self) -> pd.DataFrame:
        """The rows of ``details`` on skipped rows and each column's missing values."""
        return self._of("missing")

    @property
    def levels(self) -> pd.DataFrame:
        """The rows of ``details`` on levels that the fit did not see."""
        return self._of("levels")

    def _of(self, check: str) -> pd.DataFrame:
        rows = self.details[self.details["check"] == check]
        return rows.drop(columns="check").reset_index(drop=True)

    def summary(self) -> str:
        """The verdict, each period's largest changes, and the strongest alarms, as text."""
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
            shown = alarms.nsmallest(_MOST_LINES, "p_value").sort_index().fillna({"component": ""})
            formats = {"size": "{:.3g}".format, "p_value": "{:.1g}".format}
            lines += ["", _as_text(shown, "{:.6g}", formats)]
            if len(alarms) > len(shown):
                lines.append(f"and {len(alarms) - len(shown):,} more alarms")
        return "\n".join(lines)

    __repr__ = summary

    def to_dict(self) -> dict[str, Any]:
        """Everything but the models, as JSON values."""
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


def _as_text(table: pd.DataFrame, floats: str, formats: dict[str, Any]) -> str:
    """The names of periods, components and columns may hold what a terminal would obey."""
    names = dict.fromkeys(["period", "component", "measure"], lambda name: printable(str(name)))
    return table.to_string(
        index=False, formatters=names | formats, float_format=floats.format, na_rep="-"
    )
