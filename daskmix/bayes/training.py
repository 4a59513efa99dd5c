"""Running a variational fit, and doubting its default priors."""

import warnings
from typing import cast

from daskmix.core.queries import drive
from daskmix.data.source import Source
from daskmix.families.gaussian.variational import VariationalTerm
from daskmix.fitting.points import Point
from daskmix.fitting.training import History, Training
from daskmix.fitting.variational import VariationalFit
from daskmix.model.fitted import Fitted
from daskmix.model.plain_text import printable

_WARNED_INFLATION = 10


class VariationalTraining(Training):
    def run(self, source: Source) -> Fitted:
        # Components that the rows cannot support stay empty, so no size is too large.
        with self.opened(source, warn_of_size=False) as data:
            history = _Bounds(self.settings, data.progress, report=self.verbosity.iteration)
            run = VariationalFit(data.sample, self.settings, data.rng, history).run(data.start)
            point, converged = drive(run, data.engine)
        fitted = data.fitted(self.parts, point, converged, history.ending_at(point))
        if doubt := prior_caution(fitted, _WARNED_INFLATION):
            warnings.warn(doubt, UserWarning, stacklevel=3)
        return fitted


class _Bounds(History):
    """Keeps and shows the bound, in place of the log-likelihood."""

    measure = "lower bound"

    def value_at(self, point: Point) -> float:
        return point.objective

    bound_at = value_at


def prior_caution(fitted: Fitted, limit: float) -> str | None:
    """The default prior is as wide as all the data, which swamps narrow clusters far apart."""
    term = cast(VariationalTerm, fitted.components)
    if term.family.belief.scale is not None:
        return None
    ample = term.counts > 10 * (term.means.shape[1] + 1)
    factors = (term.inflation() * ample[:, None] * ~term.floors.redundant).max(axis=0)
    if factors.max() < limit:
        return None
    name = printable(fitted.encoding.features[int(factors.argmax())])
    return (
        f"the default priors, which follow the spread of all the data, make a component's variance "
        f"in {name} at least {min(factors.max(), 1e6):,.0f} times that of its rows; give a "
        "smaller covariance_prior and mean_precision_prior."
    )
