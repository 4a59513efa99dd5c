"""The calendars of climate models, whose years have other lengths than ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.schema.table import Column
from daskmix.data.source import Schema

DAYS_A_YEAR = {
    "standard": 365.2425,
    "julian": 365.25,
    "noleap": 365.0,
    "all_leap": 366.0,
    "360_day": 360.0,
}


def calendars_of(covariates: Sequence[Column]) -> dict[str, Any]:
    """What a schema remembers of the calendars of its covariates."""
    found = {each.name: _calendar(each) for each in covariates if each.kind == "datetime"}
    return {"calendars": found} if found else {}


def require_calendars(covariates: Sequence[Column], fitted: Schema) -> None:
    """Times are seconds since 1970 in their own calendar, so two calendars drift apart."""
    known = fitted.selectors.get("calendars", {})
    for column in covariates:
        if column.name in known and (found := _calendar(column)) != known[column.name]:
            raise DataError(
                f"the covariate {column.name!r} had the {known[column.name]} calendar in the fit, "
                f"but has the {found} calendar here; convert it, as with xarray's convert_calendar"
            )


def _calendar(column: Column) -> str:
    data = column.variable.data
    if getattr(data, "dtype", None) != np.dtype("O"):
        return "standard"
    first = np.asarray(data[(slice(0, 1),) * len(data.shape)]).ravel()
    name = getattr(first[min(column.position, first.size - 1)], "calendar", None)
    return str(name) if name in DAYS_A_YEAR else "standard"
