"""The report: one HTML page that needs nothing else."""

from html import escape
from typing import Any

from daskmix import __version__
from daskmix.core.arrays import Columns, Data, FilePath, Seed
from daskmix.core.atomic import replacing
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.schema.names import as_list
from daskmix.data.writing.overwrite_guard import checked_target
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.model.tables import overview, templates
from daskmix.plot.features import modelled_feature, most_telling
from daskmix.plot.look import look_at
from daskmix.reporting import sections
from daskmix.reporting.judgement import about_distances, about_errors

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
    features: Any = None,
    against: Any = None,
    judge: bool = False,
    tsne: bool = False,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> Page:
    """One self-contained HTML page about a model, and how it fits the rows of ``X``.

    It takes one pass, or two if outliers or skew stretch a column. The page holds no script and
    requests nothing. Its pictures show some of the rows.

    Parameters
    ----------
    model : fitted estimator
    X : path, URL, array or table
        The rows of the fit, or others.
    output : path, optional
        The file to write. A write that fails leaves any old file whole.
    title : str, optional
    features : list of str, optional
        Those that get a histogram and a QQ plot. By default, the 8 in which the components differ
        most.
    against : list of str, optional
        The columns of ``X`` to draw the shares against. By default, the first 8 covariates.
    judge : bool, default=False
        Adds Kolmogorov-Smirnov distances and, on the rows of the fit, standard errors. They take
        three to five more passes.
    tsne : bool, default=False
        Adds a t-SNE view, which takes some seconds.
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``.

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
        chosen = sorted(most_telling(fitted)[:_MOST_FEATURES], key=lambda each: each.at)
    else:
        chosen = [modelled_feature(fitted, name) for name in as_list(features) or ()]
    columns = fitted.encoding.schema.covariates[:_MOST_COVARIATES] if against is None else against
    look = look_at(
        fitted,
        X,
        covariates,
        sample_weight,
        random_state,
        inputs=inputs,
        features=chosen,
        against=[*dict.fromkeys(as_list(columns) or ())],
        score=True,
    )
    shown = overview(look.fitted, look.names)
    components, *coefficients = shown["tables"]
    parts = [
        sections.about_the_model(look, components),
        sections.about_the_rows(look),
        sections.about_features(look, chosen),
        sections.about_clusters(look, tsne),
        sections.about_weights(look, coefficients),
        sections.about_convergence(fitted),
    ]
    filled = [each for each in parts if each.tables or each.pictures]
    if judge:
        reading = {"covariates": covariates, "sample_weight": sample_weight, **inputs}
        filled += [about(fitted, X, look, **reading) for about in (about_distances, about_errors)]
    template = templates().get_template("reporting/page.html")
    page = Page(template.render(title=title, model=shown, sections=filled, version=__version__))
    if target is not None:
        with replacing(target) as draft:
            draft.write_text(page, "utf-8", "backslashreplace")
    return page
