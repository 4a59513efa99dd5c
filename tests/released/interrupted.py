"""The calls whose checkpoints are stored. They use only options that the first release had."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import daskmix as dm
from daskmix.data.source import Roles
from daskmix.online.updates import Updater, update_resumably

RELEASE = Path(__file__).parent / "9b60574"
MODELS, TABLE = RELEASE / "models", str(RELEASE / "table.csv")
SLOW = {"algorithm": "em", "init_params": "random_from_data", "tol": 1e-5}
ONE = {"features": ["a"]}


@dataclass(frozen=True)
class Counts(dm.Poisson):
    """A family of the user's own, with an option."""

    unit: str = "day"


def _warm(name, **arguments):
    """A released model, which other rows move."""
    return dm.load(MODELS / f"{name}.json").set_params(warm_start=True, **arguments)


_COLUMNS = {"count": "poisson", "amount": "gamma", "plan": "categorical", "a": dm.Regression(["c"])}
_PREPARED = dm.Preparation((0.01, 0.99), standardize=True)
_FAR = {"algorithm": "em", "tol": 1e-9}
_UNEVEN = {"sample_weight": 1 + np.arange(400) % 3}
FITS = {
    "gaussian": (lambda: dm.GaussianMixture(2, **SLOW), ONE),
    "prior": (
        lambda: dm.GaussianMixture(
            2, prior="default", gate=dm.Dirichlet(2), preparation=_PREPARED, **SLOW
        ),
        ONE | {"sample_weight": "amount"},
    ),
    "noise": (
        lambda: dm.GaussianMixture(
            2, noise=True, means_init=np.array([[0], [5]]), fixed=["means"], **_FAR
        ),
        ONE,
    ),
    "gated": (
        lambda: dm.Mixture(dm.StudentT(5), 2, component_names=["low", "high"], **SLOW),
        ONE | {"covariates": ["region", "count", dm.Spline("b", 2), dm.Periodic("c", 7, 1)]},
    ),
    "mixed": (lambda: dm.Mixture(_COLUMNS, 2, **SLOW), {}),
    "factors": (
        lambda: dm.Mixture("factor_analyzer", 2, algorithm="em", init_params="kmeans", tol=0.01),
        {"features": ["a", "b", "c"]},
    ),
    "own": (lambda: dm.Mixture(Counts("week"), 2, **SLOW), {"features": ["count"]}),
    "bayesian": (lambda: dm.BayesianGaussianMixture(2, verbose=1, **SLOW), ONE),
    "selection": (lambda: dm.GaussianMixture(tol=1e-9), ONE),
    "warm_gated": (lambda: _warm("gated", **_FAR), _UNEVEN),
    "warm_noise": (lambda: _warm("noise", **_FAR), _UNEVEN),
    "warm_prepared": (lambda: _warm("prepared", **_FAR), _UNEVEN),
    "warm_student": (lambda: _warm("student", family=dm.StudentT(9), **_FAR), _UNEVEN),
}


def run(name, **arguments):
    make, roles = FITS[name]
    model = make().set_params(**arguments)
    if name == "selection":
        return dm.select(model, TABLE, n_components=[2, 3], **roles).best
    return model.fit(TABLE, **roles)


def update(folder):
    model = dm.load(MODELS / "stream.json")
    updater = Updater(model.get_arguments(), Roles(), None, 100)
    model.fitted_ = update_resumably(
        updater, model.fitted_, [TABLE], folder, lambda fitted: fitted.save("updated.json")
    )
    return model
