"""What sets the groups of a regression apart: how the response follows the predictors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.plot.features import Feature, features_of
from daskmix.plot.marginals import term_of
from daskmix.plot.plot_data import PlotData
from daskmix.reporting.wording import Words, format_number, name_of

_ROWS, _MOST_LEVELS = 500, 30


class Effect(NamedTuple):
    """Each group's mean change in a response: for a unit or a level of a predictor, or overall."""

    response: Feature
    predictors: Sequence[Feature]
    sizes: Floats
    contrast: float
    """How far the groups' responses differ through it, in residual standard deviations."""
    level: int | None = None
    overall: bool = False

    def words(self, group: int) -> Words:
        size, predictor = self.sizes[group], self.predictors[0]
        amount = format_number(abs(size), np.abs(self.sizes).max() / 30)
        response, name = name_of(self.response.name), name_of(predictor.name)
        side = f" is {amount} {'higher' if size > 0 else 'lower'}"
        if self.overall:
            others = " and other predictors" if len(self.predictors) > 1 else ""
            return "", response, f"{side} than average for the same ", name, others
        if self.level is not None:
            level, first = name_of(predictor.levels[self.level]), name_of(predictor.levels[0])
            return "", response, f"{side} with ", name, " “", level, "” than with “", first, "”"
        if amount == "0":
            return "", response, " hardly changes with ", name, ""
        verb = "rises" if size > 0 else "falls"
        return "", response, f" {verb} by {amount} for each unit of ", name, ""


def strongest_effect(data: PlotData) -> Effect | None:
    """The effect in which the groups differ most, if the model has a regression."""
    return max(_effects(data), key=lambda each: each.contrast, default=None)


def _effects(data: PlotData) -> Iterator[Effect]:
    features, grouping = features_of(data.fitted), data.grouping
    for response in features if data.fitted.encoding.schema.predictors else ():
        term, at = term_of(data, response)
        if (line := term.response_distribution()) is None or at[0] != response.at:
            continue
        x, predictors = data.sample.x[at, :_ROWS], [features[j] for j in at[1:]]
        weights, noise = data.sample.frequencies[:_ROWS], line.spreads.mean()
        means = grouping.mean(np.average(line.means(x), 1, weights))
        if len(means) > 1:
            offsets = means - np.average(means, weights=grouping.shares[: len(means)])
            yield Effect(response, predictors, offsets, np.ptp(offsets) / noise / 2, overall=True)
        for place, predictor in enumerate(predictors, 1):
            values, pair = x[place], x[:, :1].repeat(2, axis=1)
            for level in range(1, len(predictor.levels))[:_MOST_LEVELS] or [None]:
                spread = np.std(values if level is None else values == level)
                pair[place] = (
                    (values[0], values[0] + (spread or 1.0)) if level is None else (0, level)
                )
                sizes = grouping.mean(np.diff(line.means(pair))[:, 0])
                sizes = sizes / (spread or 1.0) if level is None else sizes
                yield Effect(response, [predictor], sizes, np.ptp(sizes) * spread / noise, level)
