"""How much less sure a gate is at a period's covariates than at those it was fitted on."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.data.encoding.bases import Knots, Periodic
from daskmix.data.encoding.covariates import Categories
from daskmix.data.encoding.encoder import Encoding


def leverage(encoding: Encoding, means: Floats, overall: Floats) -> float:
    """One, plus the squared distance of the (q,) design's ``means`` from the training rows'.

    A model file holds only each covariate's centre and scale, or its quantiles. Cycles are taken
    as evenly covered, and a level as no more common than evenly or than ``overall`` in new data.
    """
    total = 1.0
    for covariate, place in encoding.design:
        own = means[place]
        if isinstance(covariate, Categories):
            own, usual = (np.append(each, 1 - each.sum()) for each in (own, overall[place]))
            total += (own**2 / np.clip(usual, 1e-12, 1 / len(own))).sum() - 1
        elif isinstance(covariate, Periodic):
            total += 2 * float(own @ own)
        elif knots := covariate.knots if isinstance(covariate, Knots) else covariate.quantiles:
            places = np.linspace(0, len(knots) - 1, 16 * len(knots))
            design = covariate.encode(np.interp(places, np.arange(len(knots)), knots))
            offset = own - design.mean(axis=1)
            total += float(offset @ np.linalg.lstsq(np.atleast_2d(np.cov(design)), offset)[0])
        else:
            total += float(own @ own)
    return float(total)
