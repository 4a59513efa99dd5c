"""What ``drift`` found, as tables, text and JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskmix.estimators.general import Mixture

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
    models: Mapping[Any, Mixture]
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
            table.to_string(index=False, float_format="{:.4f}".format, na_rep="-"),
            "",
            f"An alarm needs a p-value below {self.alpha:g} and a change above: {limits}.",
        ]
        if found:
            alarms = self.alarms.drop(columns="drifted").dropna(axis="columns", how="all")
            shown = alarms.nsmallest(_MOST_LINES, "p_value").sort_index().fillna({"component": ""})
            formats = {"size": "{:.3g}".format, "p_value": "{:.1g}".format}
            text = shown.to_string(
                index=False, formatters=formats, float_format="{:.6g}".format, na_rep="-"
            )
            lines += ["", text]
            if len(alarms) > len(shown):
                lines.append(f"and {len(alarms) - len(shown):,} more alarms")
        return "\n".join(lines)

    __repr__ = summary

    def to_dict(self) -> dict[str, Any]:
        """Everything but the models, as JSON values."""

        def records(frame: pd.DataFrame) -> Any:
            # pandas' own JSON would round small p-values and variances to zero
            text = json.dumps(frame.to_dict("records"))
            return json.loads(text, parse_constant=lambda _: None)

        return {
            "drifted": self.drifted,
            "alpha": self.alpha,
            "thresholds": records(pd.DataFrame([self.thresholds]))[0],
            "n_passes": self.n_passes,
            "periods": records(self.table.reset_index()),
            "details": records(self.details),
        }
