"""What the report says, section by section."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskmix.model.fitted import FittedMixture
from daskmix.model.tables import TextTable, by_component, pair_table, table_of
from daskmix.plot.columns import Column
from daskmix.plot.curves import convergence
from daskmix.plot.features import Feature, features_of
from daskmix.plot.histograms import draw_histogram
from daskmix.plot.look import SURE, Look
from daskmix.plot.planes import default_pair, draw_contours
from daskmix.plot.projections import draw_pca, draw_tsne
from daskmix.plot.quantiles import draw_qq
from daskmix.plot.shares import draw_weights
from daskmix.reporting.pictures import Picture, picture

_MOST_PAIRS = 15


class Section(NamedTuple):
    title: str
    text: str = ""
    tables: Sequence[TextTable] = ()
    pictures: Sequence[Picture] = ()


def about_the_model(look: Look, components: TextTable) -> Section:
    if look.fitted.components.n_components == 1:
        return Section("The model", tables=[components])
    pairs = pair_table(look.fitted, look.names)
    cells = [
        [name.replace("_", " ") for name in pairs],
        *(
            [format(cell, ".3g" if isinstance(cell, float) else "") for cell in row]
            for row in pairs[:_MOST_PAIRS].round({"overlap": 3, "confusion": 3}).to_numpy(object)
        ),
    ]
    remark = (
        "Overlap is the area under both densities. Confusion is the share of the two components' "
        "rows that are more probable in the other one."
    )
    if "distance" in pairs:
        remark += (
            " Distance is between the means, in pooled standard deviations. The gap between the "
            "means and the variance ratio are on the feature that best tells the two apart."
        )
    title = "Pairs" if len(pairs) <= _MOST_PAIRS else f"The {_MOST_PAIRS} pairs that overlap most"
    return Section("The model", tables=[components, table_of(title, cells, remark)])


def about_the_rows(look: Look) -> Section:
    assert look.scores is not None
    (log_likelihood, sure, counts), report = look.scores, look.fitted.report
    totals = [
        ["", "these rows", "the fit"],
        ["rows", f"{look.weight:,.12g}", f"{report.n_samples:,.12g}"],
        ["log-likelihood", f"{log_likelihood:,.3f}", f"{report.log_likelihood:,.3f}"],
        [
            "log-likelihood per row",
            f"{log_likelihood / look.weight:,.4f}",
            f"{report.log_likelihood / report.n_samples:,.4f}",
        ],
    ]
    shares = [
        [label, *(f"{share:.2%}" for share in np.divide(sizes, sum(sizes)))]
        for label, sizes in (("these rows", counts), ("the fit", report.counts))
    ]
    return Section(
        "These rows",
        f"{sure / look.weight:.1%} of the rows are in one component with probability over {SURE}.",
        [table_of("Likelihood", totals), by_component("Shares", look.names, shares, "")],
    )


def about_features(look: Look, features: Sequence[Feature]) -> Section:
    pictures = []
    for each in sorted(features, key=lambda each: bool(each.levels)):  # pairs stay side by side
        if each in look.binned:
            pictures.append(picture(f"Histogram of {each.name}", draw_histogram, look, each))
            if not (each.levels or np.isnan(look.values(each)).all()):
                pictures.append(picture(f"QQ plot of {each.name}", draw_qq, look, each))
    text = (
        "Histograms count all the rows. QQ plots show a uniform sample; where the model fits, most "
        "of their dots lie within the band."
    )
    if len(features) < (total := sum(each.modelled for each in features_of(look.fitted))):
        text += f" {len(features)} of the {total:,} features are shown."
    if empty := [each.name for each in features if each not in look.binned]:
        text += f" These rows have no values of {', '.join(map(repr, empty))}."
    return Section("Features", text, pictures=pictures)


def about_clusters(look: Look, tsne: bool) -> Section:
    pictures, count = [], len(look.fitted.encoding.features)
    if len(pair := default_pair(look.fitted)) == 2:
        description = f"The components in {pair[0].name} and {pair[1].name}"
        pictures.append(picture(description, draw_contours, look, pair))
    if count > 2:
        pictures.append(picture("The rows on their principal axes", draw_pca, look))
    if tsne and count > 1:
        pictures.append(picture("The rows laid out by t-SNE", draw_tsne, look))
    text = "Each dot is a row of a uniform sample, in the colour of its most probable component."
    return Section("Clusters", text, pictures=pictures)


def about_weights(look: Look, tables: Sequence[TextTable]) -> Section:
    pictures = [
        picture(f"The components' shares against {each.name}", draw_weights, look, each)
        for each in look.binned
        if isinstance(each, Column)
    ]
    text = "Observed shares are mean membership probabilities, over all the rows at each value."
    if look.fitted.gated:
        text += " The fitted weights are averaged over the same rows."
    return Section("Weights", text * bool(pictures), tables, pictures)


def about_convergence(fitted: FittedMixture) -> Section:
    def draw(ax: Any) -> None:
        convergence(fitted, ax=ax)

    description = "The log-likelihood after each iteration"
    history = fitted.report.history  # a search often leaves the iterations nothing to gain
    iterated = len(history) > 1 and np.ptp(history) > 0.01 and fitted.stream is None
    return Section("Convergence", pictures=[picture(description, draw)] if iterated else [])
