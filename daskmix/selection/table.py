"""The table of a selection by likelihood: what each candidate reached, or why it has no value."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from daskmix.selection.comparison import TIE, CandidateFit
from daskmix.selection.criteria import Criterion

EXPLOIT = "exploits a floor, rounding or a handful of rows"


def table_of(
    candidate_fits: Sequence[CandidateFit], best: CandidateFit, criterion: Criterion, families: int
) -> pd.DataFrame:
    """A row for each candidate. They are in order of size and, within a size, of family."""
    rows = [_row(each, best, criterion) for each in candidate_fits]
    if criterion.held_out:
        return pd.DataFrame(rows).drop(columns="log_likelihood")
    for first in range(families):
        _carry_upwards([row for row in rows[first::families] if row["status"] == "ok"], criterion)
    return pd.DataFrame(rows)


def _row(each: CandidateFit, best: CandidateFit, criterion: Criterion) -> dict[str, Any]:
    fits, value, status = each.fits, math.nan, "ok"
    if not fits:
        status = f"failed: {each.error}"
    elif each.loss < best.loss - 2 * TIE or _rests_on_a_floor(each, best, criterion):
        status = EXPLOIT
    elif criterion.held_out:
        value = -each.loss / sum(fit.score[1] for fit in fits if fit.score is not None)
    else:
        value = 2 * each.loss
    return {
        criterion.name: value,
        "log_likelihood": each.log_likelihood if fits else math.nan,
        "n_parameters": fits[0].state.model.n_parameters if fits else None,
        "full_data": bool(fits) and all(fit.on_all_rows for fit in fits),
        "converged": bool(fits) and all(fit.converged for fit in fits),
        "chosen": each is best,
        "status": status,
    }


def _rests_on_a_floor(each: CandidateFit, best: CandidateFit, criterion: Criterion) -> bool:
    """A floor that every fit needs, or that holds a true point mass, is no exploit.

    Nor is one that earns less than a component costs, which cannot bend the curve.
    """
    floored = any(fit.state.model.degenerate.any() for fit in each.fits)
    cost = criterion.parameter_penalty * each.fits[0].state.model.n_parameters / each.components
    return floored and each.penalty > best.penalty + max(cost, 1)


def _carry_upwards(rows: list[dict[str, Any]], criterion: Criterion) -> None:
    """Give a row the fit of the size below if that is likelier: spare components can be empty.

    The rows are of one family, in order of size.
    """
    for below, row in pairwise(rows):
        extra = row["n_parameters"] - below["n_parameters"]
        if extra > 0 and below["log_likelihood"] > row["log_likelihood"] and not row["chosen"]:
            value = below[criterion.name] + 2 * criterion.parameter_penalty * extra
            row |= {name: below[name] for name in ("log_likelihood", "full_data")}
            row |= {criterion.name: value, "converged": False}
