"""The sections that ``judge=True`` adds to the report. They cost further passes."""

import warnings
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Columns, Data
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.diagnostics.goodness_of_fit import goodness_of_fit
from daskmix.model.fitted import FittedMixture
from daskmix.model.plain_text import to_precision
from daskmix.model.tables import TextTable, table_of
from daskmix.plot.plot_data import PlotData
from daskmix.reporting.sections import Section
from daskmix.uncertainty.standard_errors import same_rows, uncertainty_of

if TYPE_CHECKING:
    from xarray import DataArray

_MOST_OF_A_KIND = 60


def about_distances(model: FittedMixture, X: Data, data: PlotData, **reading: Columns) -> Section:
    title = "Goodness of fit"
    try:
        found = goodness_of_fit(model, X, n_bootstrap=0, random_state=data.seed, **reading)
    except ValueError as refusal:
        return Section(title, f"There are no distances: {refusal}")
    worst = found.table.dropna(subset="distance").sort_values("distance", ascending=False)
    cells = [["feature", "the model", "one component"]]
    for name, *distances in worst[["distance", "single_distance"]].itertuples():
        cells.append([name, *(f"{round(each, 12):.3g}" for each in distances)])
    text = (
        "The largest difference between each feature's fitted and observed distribution functions."
    )
    notes = " ".join(f"Note: {note}" for note in found.notes)
    return Section(title, text, [table_of("Kolmogorov-Smirnov distances", cells, notes)])


def about_errors(model: FittedMixture, X: Data, data: PlotData, **reading: Columns) -> Section:
    title, fitted = "Standard errors", data.fitted
    assert data.scores is not None
    # A stream's likelihood is an estimate, and that of labelled rows includes their labels.
    comparable = not fitted.stream and KNOWN_LABELS.name not in fitted.encoding.schema.remembered
    if comparable and not same_rows(fitted.report, data.scores.log_likelihood):
        return Section(title, "There are none, as these rows do not give the fit's likelihood.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            errors = uncertainty_of(model, X, **reading).standard_errors()
        except ValueError as refusal:
            return Section(title, f"There are none: {refusal}")
    notes = [f"Note: {each.message}." for each in caught if each.category is UserWarning]
    tables = [_table(str(name), values, errors[name]) for name, values in model.params().items()]
    text = " ".join(["From the observed information.", *notes])
    return Section(title, text, [each for each in tables if len(each.cells) > 1])


def _table(name: str, values: "DataArray", errors: "DataArray") -> TextTable:
    """A line for each entry that is free, and that is not the mirror image of another."""
    free = errors.to_numpy() != 0
    dims = [str(dim) for dim in values.dims]
    if dims and dims[-1].endswith("other_feature"):
        free = np.triu(free)
    cells = [[", ".join(dims), "estimate", "standard error"]]
    for place in islice(map(tuple, np.argwhere(free)), _MOST_OF_A_KIND):
        value, error = float(values[place]), float(errors[place])
        label = ", ".join(str(values[d].values[at]) for d, at in zip(dims, place, strict=True))
        cells.append(
            [label, to_precision(value, 10 * error), f"{error:.2g}" if error > 0 else "none"]
        )
    remark = f"The first {_MOST_OF_A_KIND} of {free.sum():,}."
    return table_of(name, cells, remark if free.sum() > _MOST_OF_A_KIND else "")
