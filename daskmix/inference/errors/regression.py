"""Regression components."""

import math
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.families.regression import RegressionTerm
from daskmix.inference.errors.pieces import Chart, Derivatives, Piece, Range, Reported


class RegressionPiece(Piece):
    """The coordinates are the slopes about the component's own middle, in residual standard
    deviations, and then the log variance."""

    def __init__(self, term: RegressionTerm, component: int) -> None:
        self._term = term.take(np.array([component]))
        self._deviation = math.sqrt(term.variances[component])
        self._centring = np.eye(term.slopes.shape[1])
        self._centring[:, 0] -= term.middles[component]
        self.size = len(self._centring) + 1

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        design, (residuals,), seen = self._term.residuals(Tile(x, gaps=gaps))
        residuals = residuals / self._deviation
        both = np.vstack([design.apply(self._centring), residuals])
        present = np.ones(len(shares)) if seen is None else seen
        information = (both * (shares * present)) @ both.T
        gradient = information[-1].copy()
        gradient[-1] = (gradient[-1] - information[0, 0]) / 2
        information[-1, -1] /= 2
        scores = both[:, :wanted] * residuals[:wanted]
        scores[-1] = (scores[-1] - present[:wanted]) / 2
        return Derivatives(gradient, information, scores.T)

    def chart(self) -> Chart:
        variance = np.arange(self.size) == self.size - 1
        shared = variance & self._term.family.shared_variance
        return Chart(np.eye(self.size), 1 * variance, shared, self._term.degenerate[0])

    def reported(self) -> list[Reported]:
        """Without the response's centre, the coefficients are linear in the slopes."""
        term, axes = self._term, np.eye(self.size)
        layout = term.layout._replace(centres=np.append(0, term.layout.centres[1:]))
        steps = replace(term, layout=layout, slopes=self._deviation * self._centring)
        return [
            Reported(
                steps.parameters()["coefficients"][1].T @ axes[:-1], bounded=term.degenerate[0]
            ),
            Reported(term.variances * axes[-1:], Range.POSITIVE, term.degenerate[0]),
        ]
