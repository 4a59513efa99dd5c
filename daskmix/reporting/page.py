"""The report: one HTML page that needs nothing else."""

from collections.abc import Sequence
from html import escape
from typing import cast

from daskmix import __version__
from daskmix.core.arrays import Columns, Data, FilePath, Seed
from daskmix.core.atomic import replacing
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.schema.names import as_list
from daskmix.data.writing.overwrite_guard import checked_target
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.model.tables import TextTable, overview, templates
from daskmix.plot.features import modelled_feature, rank_features
from daskmix.plot.plot_data import gather_data
from daskmix.reporting import sections
from daskmix.reporting.diagnostics import about_distances, about_errors
from daskmix.reporting.first_screen import FirstScreen
from daskmix.reporting.grouped_rows import GroupTally

_MOST_FEATURES, _MOST_COVARIATES = 8, 8


class Page(str):
    """The text of a report. A notebook shows it as a page."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<daskmix report of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self)}"></iframe>'


def report(
    model: ModelLike,
    X: Data,
    output: FilePath | None = None,
    *,
    title: str | None = None,
    totals: Sequence[str] | str | None = None,
    features: Sequence[str | int] | str | None = None,
    against: Sequence[str] | str | None = None,
    judge: bool = False,
    tsne: bool = False,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> Page:
    """One self-contained HTML page about a model's groups, and how it fits the rows of ``X``.

    Its first screen is for any reader: a picture of the groups and, for each, its name, its share
    and a sentence on what sets it apart. There a row counts in its most probable group, as in
    ``predict``. The groups are the model's clusters if it has any, and otherwise its components.

    It takes one pass, or two if outliers or skew stretch a column. The page holds no script and
    requests nothing. Its pictures show some of the rows.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
        The rows of the fit, or others.
    output : path, optional
        The file to write. A write that fails leaves any old file whole.
    title : str, optional
    totals : str or list of str, optional
        Numeric columns of ``X``, such as revenue, whether the model uses them or not. The page
        gives each group's sum of each, and its share of the total. A missing value adds nothing,
        and a row's weight multiplies its value. Where gains and losses mostly cancel, it
        gives only the sums.
    features : list of str, optional
        Those that get a histogram and a QQ plot. By default, the 8 in which the groups differ most.
    against : list of str, optional
        The columns of ``X`` to draw the mixing weights against.
        By default, the first 8 covariates.
    judge : bool, default=False
        Adds Kolmogorov-Smirnov distances and, on the rows of the fit, standard errors. They take
        three to five more passes.
    tsne : bool, default=False
        Adds a t-SNE view, which takes some seconds.
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.

    Returns
    -------
    str
        The page.
    """
    fitted = fitted_mixture(model)
    given = *split_entries(covariates), sample_weight, *inputs.values()
    arrays = [each for each in given if not isinstance(each, str)]
    target = None if output is None else checked_target(output, [X, *arrays])
    if target is not None and target.is_dir():
        raise IsADirectoryError(f"cannot write the report to {output}: it is a folder")
    if features is None:
        chosen = sorted(rank_features(fitted)[:_MOST_FEATURES], key=lambda each: each.at)
    else:
        chosen = [modelled_feature(fitted, name) for name in as_list(features) or ()]
    columns = fitted.encoding.schema.covariates[:_MOST_COVARIATES] if against is None else against
    columns = [*dict.fromkeys(as_list(columns) or ())]
    reading = covariates, sample_weight, inputs
    summed = [*dict.fromkeys(as_list(totals) or ())]
    if not all(isinstance(name, str) for name in summed):
        raise ValueError("totals must be names of columns of X, such as 'revenue'")
    data = gather_data(
        fitted,
        X,
        *reading,
        random_state,
        features=chosen,
        against=columns,
        tally=GroupTally.of(fitted),
        totals=summed,
    )
    shown = overview(data.fitted, data.grouping.labels)
    parts = [
        sections.about_features(data, chosen),
        sections.about_weights(data),
        sections.about_separation(data, tsne),
        sections.about_the_tree(fitted),
        sections.about_the_rows(data),
        sections.about_the_model(data, cast(list[TextTable], shown["tables"])),
        sections.about_convergence(fitted),
    ]
    filled = [each for each in parts if each.tables or each.pictures]
    if judge:
        keywords = {"covariates": covariates, "sample_weight": sample_weight, **inputs}
        filled += [about(fitted, X, data, **keywords) for about in (about_distances, about_errors)]
    template = templates().get_template("reporting/page.html")
    first = FirstScreen(data, summed)
    page = Page(
        template.render(title=title, first=first, model=shown, sections=filled, version=__version__)
    )
    if target is not None:
        with replacing(target) as draft:
            draft.write_text(page, "utf-8", "backslashreplace")
    return page
