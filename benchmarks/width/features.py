"""What is timed: each feature from Python and from the command line, and its peer."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sklearn.mixture import BayesianGaussianMixture

import daskmix as dm
from benchmarks.width import peers
from benchmarks.width.interfaces import INTERFACES
from benchmarks.width.peers import in_r, pomegranate, scikit_fit, scikit_method

SPARE = 2  # components beyond the true number, where a method chooses how many to use


class Feature(NamedTuple):
    kind: str
    """Of table."""
    job: Callable
    """``job(table, X, folder)`` prepares the call to time."""
    command: str | None = None
    """The same from the command line, in the folder, where ``model.json`` suits the table."""
    peer: peers.Peer | None = None
    interfaces: tuple[str, ...] = tuple(INTERFACES)
    rows: int | None = None
    """The most rows that it is timed on, if it takes them a batch at a time."""

    def offers(self, interface):
        return interface in self.interfaces and (interface != "cli" or self.command is not None)


def fitted(table):
    return dm.GaussianMixture(table.k, progress=False).fit(table.first(5000).frame)


def _fit(kind, family, flags, peer=None, role=None):
    def job(table, X, _):
        chosen = dm.Regression(table.extras) if family == "regression" else family
        roles = {role: table.extras[0] if role == "sample_weight" else table.extras} if role else {}
        return partial(dm.Mixture(chosen, table.k, progress=False).fit, X, **roles)

    return Feature(kind, job, "fit {data} -k {k} -o out.json -q " + flags, peer)


def _method(name, command, peer):
    def job(table, X, _):
        method = getattr(fitted(table), name)
        return lambda: result.compute() if hasattr(result := method(X), "compute") else result

    return Feature("real", job, command, peer)


def _predicting(name, result):
    command = "predict model.json {data} -o out.parquet --results " + result
    return _method(name, command, scikit_method(name))


def _bayesian(table, X, _):
    return partial(dm.BayesianGaussianMixture(table.k + SPARE, progress=False).fit, X)


def _streamed(table, X, _):
    return lambda: dm.GaussianMixture(table.k, progress=False).partial_fit(X, batch_rows=200_000)


def _select(table, X, _):
    sizes = range(1, table.k + SPARE + 1)
    return partial(dm.select, dm.GaussianMixture(progress=False), X, n_components=sizes)


def _convert(_, X, folder):
    return lambda: shutil.rmtree(dm.convert(X, folder / "converted.zarr"))


def _serve(table, *_):
    from daskmix.serving import create_app

    return peers.posting(create_app(fitted(table)), table)


_GATED = "flexmix(x ~ 1, k = k, model = FLXMCmvnorm(diagonal = FALSE), "
_GATED += "concomitant = FLXPmultinom(~ z), data = list(x = x, z = z))"
_BOOTSTRAP = in_r(  # a fiftieth of its default number of resamples
    "mclust",
    "MclustBootstrap(fit, nboot = 20, verbose = FALSE)",
    before='fit <- Mclust(drop(x), k, if (ncol(x) > 1) "VVV" else "V", verbose = FALSE)',
    times=50,
)

FEATURES = {
    "full": _fit("real", dm.Gaussian(), "", scikit_fit()),
    "diag": _fit(
        "real", dm.Gaussian("diag"), "--covariance diag", scikit_fit(covariance_type="diag")
    ),
    "student": _fit("real", dm.StudentT(), "--family student_t"),
    "factors": _fit("wide", dm.FactorAnalyzer(1), "--family factor_analyzer"),
    "poisson": _fit("counts", "poisson", "--family poisson", pomegranate("Poisson")),
    "exponential": _fit("waits", "exponential", "--family exponential", pomegranate("Exponential")),
    "gamma": _fit("amounts", "gamma", "--family gamma", pomegranate("Gamma")),
    "categorical": _fit(
        "levels", "categorical", "--family categorical", pomegranate("Categorical")
    ),
    "regression": _fit(
        "lines",
        "regression",
        "--family regression --predictors {extras}",
        in_r("flexmix", "flexmix(y ~ ., data.frame(y = x[, 1], z), k = k)"),
    ),
    "gated": _fit(
        "gated", "gaussian", "--covariates {extras}", in_r("flexmix", _GATED), "covariates"
    ),
    "weighted": _fit(
        "weighted", "gaussian", "--weights {extras}", pomegranate("Normal"), "sample_weight"
    ),
    "gaps": _fit("gaps", "gaussian", ""),
    "bayesian": Feature(
        "real",
        _bayesian,
        "fit {data} -k {most} --bayesian -o out.json -q",
        scikit_fit(BayesianGaussianMixture, SPARE),
    ),
    "partial_fit": Feature("real", _streamed, "update {data} -k {k} -o out.json -q"),
    "predict": _predicting("predict", "label"),
    "predict_proba": _predicting("predict_proba", "probability"),
    "score": _method("score", None, scikit_method("score")),
    "sample": Feature(
        "real",
        lambda table, *_: partial(fitted(table).sample, len(table.x)),
        peer=scikit_method("sample"),
        interfaces=("numpy",),
    ),
    "select": Feature("real", _select, "select {data} -k 1-{most} -q", peers.SWEEP),
    "errors": _method("standard_errors", "errors model.json {data}", _BOOTSTRAP),
    "convert": Feature("real", _convert, "convert {data} out.zarr", peers.WRITER),
    "report": Feature(
        "real",
        lambda table, X, _: partial(dm.report, fitted(table), X),
        "report model.json {data} -o out.html",
    ),
    "serve": Feature("real", _serve, None, peers.SERVER, ("numpy",), peers.SERVER.rows),
}
