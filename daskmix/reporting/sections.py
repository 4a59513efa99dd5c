"""What the report says and shows, section by section."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from daskmix.model.fitted import FittedMixture
from daskmix.model.plain_text import format_rows, printable
from daskmix.model.tables import TextTable, by_component, pair_table, table_of
from daskmix.plot.canvas import axes_for
from daskmix.plot.columns import PlotColumn
from daskmix.plot.contour_plots import default_pair, draw_contours
from daskmix.plot.curves import convergence
from daskmix.plot.features import Feature, features_of
from daskmix.plot.histograms import draw_histogram
from daskmix.plot.merge_tree import tree
from daskmix.plot.mixing_weights import draw_weights
from daskmix.plot.plot_data import CERTAIN, PlotData
from daskmix.plot.projections import draw_pca, draw_tsne
from daskmix.plot.quantiles import draw_qq

_MOST_PAIRS = 15
# The browser sets the text, in its own fonts. The salt makes the same picture the same bytes.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "daskmix"}


class Picture(NamedTuple):
    description: str
    address: str
    """A data URL. An SVG that is shown as an image can run nothing and fetch nothing."""


class Section(NamedTuple):
    title: str
    text: str = ""
    tables: Sequence[TextTable] = ()
    pictures: Sequence[Picture] = ()


def picture(
    description: str,
    draw: Callable[..., object],
    *arguments: object,
    size: tuple[float, float] = (6.6, 3.8),
) -> Picture:
    """What ``draw(ax, *arguments)`` draws, whatever the user's style. It opens no window."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure, file = Figure(figsize=size, layout="constrained"), BytesIO()
        draw(axes_for(figure.subplots()), *arguments)
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    address = f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
    return Picture(printable(description), address)


def about_the_model(data: PlotData, tables: Sequence[TextTable]) -> Section:
    if not len(pairs := pair_table(data.fitted, data.grouping.labels)):
        return Section("The model", tables=tables)
    cells = [
        [name.replace("_", " ") for name in pairs],
        *(
            [format(cell, ".3g" if isinstance(cell, float) else "") for cell in row]
            for row in pairs[:_MOST_PAIRS].round({"overlap": 3, "confusion": 3}).to_numpy(object)
        ),
    ]
    remark = (
        "Overlap is the area under both densities. Confusion is the share of the two groups' "
        "rows that are more probable in the other one."
    )
    if "distance" in pairs:
        remark += (
            " Distance is between the means, in pooled standard deviations. The gap between the "
            "means and the variance ratio are on the feature that best tells the two apart."
        )
    title = "Pairs" if len(pairs) <= _MOST_PAIRS else f"The {_MOST_PAIRS} pairs that overlap most"
    return Section("The model", tables=[*tables, table_of(title, cells, remark)])


def about_the_rows(data: PlotData) -> Section:
    assert data.scores is not None
    (log_likelihood, certain, counts, _), report = data.scores, data.fitted.report
    grouping = data.grouping
    totals = [
        ["", "these rows", "the fit"],
        ["rows", format_rows(data.weight), format_rows(report.n_samples)],
        ["log-likelihood", f"{log_likelihood:,.3f}", f"{report.log_likelihood:,.3f}"],
        [
            "log-likelihood per row",
            f"{log_likelihood / data.weight:,.4f}",
            f"{report.log_likelihood / report.n_samples:,.4f}",
        ],
    ]
    shares = [
        [label, *(f"{share:.2%}" for share in np.divide(sizes, sum(sizes)))]
        for label, sizes in (
            ("these rows", counts),
            ("the fit", grouping.sum(np.array(report.counts))),
        )
    ]
    share = certain / data.weight
    return Section(
        "These rows",
        f"{share:.1%} of the rows are in one {grouping.noun} with probability over {CERTAIN}. "
        f"The shares below divide each row among the {grouping.noun}s by its probabilities, so "
        "they can differ from those at the top of the page.",
        [
            table_of("Likelihood", totals),
            by_component("Shares", grouping.labels, shares, "", grouping.noun),
        ],
    )


def about_features(data: PlotData, features: Sequence[Feature]) -> Section:
    pictures = []
    for each in sorted(features, key=lambda each: bool(each.levels)):  # pairs stay side by side
        if each in data.binned:
            pictures.append(picture(f"Histogram of {each.name}", draw_histogram, data, each))
            if not (each.levels or np.isnan(data.values(each)).all()):
                pictures.append(picture(f"QQ plot of {each.name}", draw_qq, data, each))
    text = (
        "Histograms count all the rows. QQ plots show a uniform sample; where the model fits, most "
        "of their dots lie within the band."
    )
    if len(features) < (total := sum(each.modelled for each in features_of(data.fitted))):
        text += f" {len(features)} of the {total:,} features are shown."
    if empty := [each.name for each in features if each not in data.binned]:
        text += f" These rows have no values of {', '.join(map(repr, empty))}."
    return Section("Features", text, pictures=pictures)


def about_separation(data: PlotData, tsne: bool) -> Section:
    pictures, count, noun = [], len(data.fitted.encoding.features), data.grouping.noun
    if len(pair := default_pair(data.fitted)) == 2:
        description = f"The {noun}s in {pair[0].name} and {pair[1].name}"
        pictures.append(picture(description, draw_contours, data, pair))
    if count > 2:
        pictures.append(picture("The rows on their principal axes", draw_pca, data))
    if tsne and count > 1:
        pictures.append(picture("The rows laid out by t-SNE", draw_tsne, data))
    text = f"Each dot is a row of a uniform sample, in the colour of its most probable {noun}."
    return Section("Separation", text, pictures=pictures)


def about_the_tree(fitted: FittedMixture) -> Section:
    description = "How the components join into clusters"
    joined = fitted.tree is not None and fitted.n_components > 1
    pictures = [picture(description, lambda ax: tree(fitted, ax=ax))] if joined else []
    text = (
        "Components join at the depth of the valley in the density between them. The dashed line "
        "is where the tree is cut by default, so a merge near it is a close call."
    )
    return Section("Merge tree", text, pictures=pictures)


def about_weights(data: PlotData) -> Section:
    pictures = [
        picture(f"The {data.grouping.noun}s' shares against {each.name}", draw_weights, data, each)
        for each in data.binned
        if isinstance(each, PlotColumn)
    ]
    text = "Observed shares are mean membership probabilities, over all the rows at each value."
    if data.fitted.gated:
        text += " The fitted weights are averaged over the same rows."
    return Section("Weights", text, pictures=pictures)


def about_convergence(fitted: FittedMixture) -> Section:
    description = "The log-likelihood after each iteration"
    history = fitted.report.history  # a search often leaves the iterations nothing to gain
    iterated = len(history) > 1 and np.ptp(history) > 0.01 and fitted.stream is None
    pictures = [picture(description, lambda ax: convergence(fitted, ax=ax))] if iterated else []
    return Section("Convergence", pictures=pictures)
