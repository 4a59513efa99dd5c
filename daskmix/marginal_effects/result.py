"""What ``dm.effects`` returns, and how it is printed."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskmix.model.plain_text import PrintableResult, align_table, format_rows, with_notes

_CHANGES_SHOWN = 8  # of one covariate


@dataclass(frozen=True, repr=False)
class Effects(PrintableResult):
    """The tables that ``effects`` returns. Print it for a summary, or give it to ``plot.effects``.

    In the tables of a clustered model, the column ``component`` is called ``cluster``.

    Attributes
    ----------
    table : DataFrame
        A row for each ``covariate``, ``change`` and ``component``, with the ``effect`` in
        percentage points, its ``standard_error``, the ``lower`` and ``upper`` ends of its interval,
        and its ``p_value``. A change is either a ``step`` along the slope, or from a ``reference``
        to a ``value``. Over the components, the effects of a change sum to zero.
    curves : DataFrame
        A row for each ``covariate``, ``value`` and ``component``, with the average ``share``, from
        0 to 1, if all the rows had that value, and its interval from ``lower`` to ``upper``.
    categorical : list of str
        The covariates whose values are levels or flags.
    shares : DataFrame
        Each component's ``share`` of the rows in the fit.
    rows : float
        The weight of the rows that were averaged over.
    level : float
        The probability of each interval.
    noisy : bool
        Whether the last component is the noise.
    notes : list of str
        Cautions about the intervals.
    """

    table: pd.DataFrame
    curves: pd.DataFrame
    categorical: list[str]
    shares: pd.DataFrame
    rows: float
    level: float
    noisy: bool
    notes: list[str]

    def __str__(self) -> str:
        count, hidden = len(self.shares), []
        cells = [
            [str(self.shares.index.name), *map(str, self.shares.index)],
            ["share", *(f"{share:.1%}" for share in self.shares["share"])],
        ]
        for name, own in self.table.groupby("covariate", sort=False):
            figures = own[["effect", "lower", "upper"]].to_numpy().reshape(-1, count, 3)
            # The largest effects would be those of the rarest levels, so the intervals decide.
            surely = np.fmax(figures[..., 1], -figures[..., 2]).max(axis=1)
            for at in np.sort(np.argsort(-surely, kind="stable")[:_CHANGES_SHOWN]):
                label = f"{name}: {own['change'].iloc[at * count]}"
                cells.append([label, *(_cell(*each) for each in figures[at])])
            if len(figures) > _CHANGES_SHOWN:
                hidden.append(
                    f"of the {len(figures):,} changes in {name!r}, the {_CHANGES_SHOWN} clearest "
                    "are shown; table holds the rest."
                )
        lines = [
            f"Average effects on the shares of {format_rows(self.rows)} rows, in percentage points "
            f"({100 * self.level:g}% intervals)",
            "",
            *align_table(cells, "table"),
        ]
        return with_notes(lines, [*hidden, *self.notes])


def _cell(effect: float, lower: float, upper: float) -> str:
    """An effect, to the digits that its interval makes worth showing."""
    if not upper >= lower:
        return f"{effect:+.1f} (no interval)"
    digits = min(max(-math.floor(math.log10(max(upper - lower, 1e-9) / 4)), 1), 4)
    return f"{effect:+z.{digits}f} ({lower:z.{digits}f} to {upper:z.{digits}f})"
