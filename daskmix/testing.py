"""The contract that every family must keep, as a check for its author's own tests."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from daskmix.core.arrays import Array, Columns, Data, Floats, Integers
from daskmix.core.protocols import Assignment, Components, Family, Gate
from daskmix.core.tile import Tile, join
from daskmix.diagnostics.bootstrap import Resampler
from daskmix.em.coordinates import Coordinates
from daskmix.em.state import EMState
from daskmix.estimators.mixtures import Mixture, load
from daskmix.gates.constant import Constant
from daskmix.gates.logistic import Logistic
from daskmix.mixture.model import Expectation, Model
from daskmix.model.arguments import family_from

__all__ = ["check_family"]

_COMPONENTS, _ROWS, _DRAWS = 3, 120, 4000


def check_family(
    family: Family | dict[str | tuple[str, ...], Family | str] | str,
    X: Data = None,
    *,
    labels: Columns = None,
    log_density: Callable[[dict[str, Floats], Floats], Floats] | None = None,
    noise: bool | float = False,
    **inputs: Columns,
) -> None:
    """Check that a family keeps the contract on which fitting, saving and inference rest.

    The checks run with constant and logistic weights, on complete rows and with missing values.
    They need no test framework. The first that fails raises an ``AssertionError`` that names it.

    Parameters
    ----------
    family : Family, name, or dict of those by column
    X : array or table, optional
        A hundred or so complete rows from three overlapping groups, and no other columns. By
        default, made-up reals, positive amounts, counts, fractions or flags, whichever the family
        allows.
    labels : array of shape (rows,), optional
        Each row's group. By default, k-means finds the groups.
    log_density : callable, optional
        An independent formula to compare with, such as SciPy's. It is given one component's
        parameters by name and (rows, d) values, and returns their (rows,) log densities.
        Any inputs are at their defaults.
    noise : bool or float, default=False
        As in ``dm.Mixture``. The last of the three groups is then the noise.
    **inputs : names in X, or arrays aligned with its rows
        The family's ``row_inputs``. Any that it requires need ``X`` too.

    Examples
    --------
    >>> from scipy import stats
    >>> check_family("poisson", log_density=lambda p, x: stats.poisson(p["rates"]).logpmf(x).sum(1))
    """
    family = family_from(family)
    if X is None:
        X, labels = _made_up_rows(family)
    estimator = Mixture(family, _COMPONENTS - bool(noise), noise=noise, max_iter=1, tol=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the fit stops far from its maximum
        estimator.set_params(init_params="kmeans", progress=False).fit(
            X, init_labels=labels, **inputs
        )
        labels = np.unique(
            estimator.predict(X, **inputs) if labels is None else labels, return_inverse=True
        )[1]
        _run(_a_saved_model_is_the_same, "", estimator, X, inputs)
        _run(_standard_errors_can_be_had, "", estimator, X, inputs)
    with estimator.fitted_.passes_over(X, inputs=inputs) as (engine, _):
        tile = join(engine.answer([_Rows()])[0])
    resampler, rng = Resampler(estimator.fitted_, False), np.random.default_rng(0)
    covariates = rng.normal(labels - 1.0, 2)[None]
    for missing in (False, True):
        rows = _with_missing_values(tile, estimator, rng) if missing else tile
        for gate in (Constant(), Logistic()):
            own = replace(rows, covariates=covariates if gate.takes_covariates else None)
            case = _Case(resampler, gate, own, labels)
            setting = f", under {gate}" + (", with missing values" if missing else "")
            for check in _CHECKS:
                _run(check, setting, case)
    term = estimator.fitted_.components
    _run(_random_rows_follow_the_marginals, "", term)
    if log_density is not None:
        _run(_the_density_is_the_given_one, "", term, replace(tile, inputs={}), log_density)


def _run(check: Callable[..., None], setting: str, *arguments: object) -> None:
    try:
        check(*arguments)
    except Exception as error:
        name = check.__name__.replace("_", " ").strip()
        raise AssertionError(f"it does not hold that {name}{setting}: {error}") from error


def _require(holds: bool | np.bool_, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _made_up_rows(family: Family) -> tuple[Data, Integers]:
    import pandas as pd

    rng, labels = np.random.default_rng(0), np.arange(_ROWS) % _COMPONENTS

    def reals() -> Floats:
        return rng.normal(2 * rng.permutation(_COMPONENTS)[labels] - 2)

    def column(member: Family) -> Array:
        x = reals()
        counts, flags = 1.0 * rng.poisson(3 * np.exp(x / 3)), 1.0 * (rng.logistic(x / 3) > 0)
        if member.categorical:
            return np.digitize(rng.logistic(x / 2), [-0.7, 0.7]) * 1.0
        kinds = [x, np.exp(x / 3), 1 / (1 + np.exp(-x / 2)), 1 + np.exp(x / 3)]
        for values in [counts, counts + 1, flags] if member.discrete else kinds:
            if not member.support or member.allows(values[None]).all():
                return values
        raise ValueError(f"no made-up rows suit {type(member).__name__}; pass some as X")

    table = {name: reals() for name in family.conditions}
    for names, member in family.members:
        unnamed = ["response"] if member.conditions else list("abcd")
        table |= {name: column(member) for name in names or unnamed}
    return pd.DataFrame(table), labels


class _Rows:
    """A query for the encoded rows."""

    width = 1

    def __call__(self, tile: Tile) -> list[Tile]:
        return [tile.take(slice(None))]


def _with_missing_values(tile: Tile, estimator: Mixture, rng: np.random.Generator) -> Tile:
    """A quarter of the cells, but no predictor and no whole row."""
    encoding = estimator.fitted_.encoding
    missing = rng.random(tile.x.shape) < 0.25
    missing[np.isin(encoding.features, encoding.schema.predictors)] = False
    missing[:, missing.all(axis=0)] = False
    return replace(tile, x=np.where(missing, np.nan, tile.x), gaps=True)


@dataclass
class _Case:
    resampler: Resampler
    gate: Gate
    tile: Tile
    labels: Integers

    def __post_init__(self) -> None:
        self.family = self.resampler.fitted.family
        self.data_summary = self.resampler.subset(self.tile).data_summary
        self.first = self.start(self.tile, self.labels)
        self.model = self.first.update(self.first(self.tile).statistics)

    def start(self, tile: Tile, labels: Integers) -> Model:
        """The model that one M-step from the labels gives."""
        responsibilities = (np.arange(_COMPONENTS)[:, None] == labels) * tile.frequencies
        assignment, parts = (
            Assignment(responsibilities, responsibilities.sum(axis=1)),
            (self.gate, self.family),
        )
        return Model(tuple(part.start(tile, assignment, self.data_summary) for part in parts))


def _assert_same(found: Expectation, expected: Expectation) -> None:
    assert_allclose(found.log_likelihood, expected.log_likelihood, rtol=1e-12)
    for one, other in zip(found.statistics, expected.statistics, strict=True):
        assert_allclose(one.about(other), other.values, atol=1e-9, rtol=1e-10)


def _any_split_of_the_rows_gives_the_same_statistics(case: _Case) -> None:
    order = np.random.default_rng(2).permutation(len(case.tile))
    pieces = np.split(order, [1, len(order) // 3])
    first, second, third = (case.model(case.tile.take(rows)) for rows in pieces)
    _assert_same(first + (second + third), case.model(case.tile))


def _a_weight_equals_repeated_rows(case: _Case) -> None:
    weights = 1 + np.arange(len(case.tile)) % 4
    repeated = case.tile.take(np.repeat(np.arange(len(case.tile)), weights))
    weighted = replace(case.tile, weights=weights * 1.0)
    _assert_same(case.model(weighted), case.model(repeated))
    one, other = (
        case.start(weighted, case.labels),
        case.start(repeated, case.labels.repeat(weights)),
    )
    assert_allclose(one(weighted).log_likelihood, other(weighted).log_likelihood, rtol=1e-8)


def _an_update_never_lowers_the_objective(case: _Case) -> None:
    """One that is not exact may need to be shortened."""
    state = EMState(case.model, case.model(case.tile))
    for _ in range(8):
        earlier, model = state, state.next_model
        for _ in range(1 if model.components.exact else 30):
            if (gain := (state := EMState(model, model(case.tile))).gain_over(earlier)) > -1e-9:
                break
            model = earlier.model.toward(model, 0.5)
        _require(gain > -1e-9, f"it fell by {-gain:.3g}")


def _natural_parameters_give_the_slope_of_the_likelihood(case: _Case) -> None:
    """Fisher's identity, about the anchors of another model, along a line of statistics."""
    far = case.first(case.tile)
    coordinates = Coordinates(EMState(case.first, far))
    here, there = (
        coordinates.flatten(far.statistics),
        coordinates.flatten(case.model(case.tile).statistics),
    )
    low, middle, high = (
        case.model.update(coordinates.unflatten(here + step * (there - here)))
        for step in (0.499, 0.5, 0.501)
    )
    statistics = coordinates.flatten(middle(case.tile).statistics)
    rise = high(case.tile).log_likelihood - low(case.tile).log_likelihood
    expected = (coordinates.natural(high) - coordinates.natural(low)) @ statistics
    assert_allclose(rise, expected, rtol=1e-4, atol=1e-9)


def _an_exact_update_maximises_the_expected_log_density(case: _Case) -> None:
    term, expectation = case.model.components, case.model(case.tile)
    counts, statistics = expectation.counts, expectation.statistics[1]
    best, rng = term.update(statistics), np.random.default_rng(3)

    def height(term: Components) -> float:
        return float((term.natural(statistics) * statistics.values).sum() - term.penalty(counts))

    for _ in range(6 if term.exact else 0):
        weights = 1 + 1e-3 * rng.uniform(-1, 1, len(case.tile))
        other = term.update(case.model(replace(case.tile, weights=weights)).statistics[1])
        _require(height(other) <= height(best) + 1e-9, "nearby parameters are better")


def _impossible_statistics_give_a_usable_term(case: _Case) -> None:
    """Solvers extrapolate, and components become empty."""
    model, tile = case.model, case.tile
    term, statistics = model.components, model(tile).statistics[1]
    one_row = tile.take([int(np.isnan(tile.x[0]).argmin())])
    lonely = model.take(np.array([0, 0, 2 * case.family.background]))(one_row).statistics[1]
    posterior = model.posterior(tile)
    posterior.assignment.responsibilities[1] = posterior.assignment.counts[1] = 0
    empty = model.collect(tile, posterior).statistics[1]
    wild = [statistics + empty * -factor for factor in (1.2, 0.999)]
    with np.errstate(divide="raise", over="raise", invalid="raise"):
        for each in [*wild, statistics + lonely * -60, statistics * -1, lonely, empty]:
            found = term.update(each)
            arrays = found.state() | {
                "natural": found.natural(each),
                "log_density": found.log_density(tile).by_both,
                "unearned": found.unearned(np.full(_COMPONENTS, 40.0), 1.0),
            }
            for name, values in arrays.items():
                _require(values is None or np.isfinite(values).all(), f"{name} is not finite")


def _taking_components_reorders_them(case: _Case) -> None:
    order = np.array([1, 0, 2] if case.family.background else [2, 0, 1])
    before, after = (model.posterior(case.tile) for model in (case.model, case.model.take(order)))
    assert_allclose(after.assignment[0], before.assignment[0][order], atol=1e-12)


def _a_fit_leaves_valid_parameters(case: _Case) -> None:
    invalid = case.model.components.invalid_parameters()
    _require(not invalid, f"{', '.join(invalid)} would be refused in a model file")


_CHECKS = (
    _any_split_of_the_rows_gives_the_same_statistics,
    _a_weight_equals_repeated_rows,
    _an_update_never_lowers_the_objective,
    _natural_parameters_give_the_slope_of_the_likelihood,
    _an_exact_update_maximises_the_expected_log_density,
    _impossible_statistics_give_a_usable_term,
    _taking_components_reorders_them,
    _a_fit_leaves_valid_parameters,
)


def _a_saved_model_is_the_same(model: Mixture, X: Data, inputs: dict[str, Columns]) -> None:
    kinds = [type(member) for _, member in model.fitted_.family.members]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.json"))
        loaded = load(path, families=kinds)
    _require(loaded.fitted_.parts == model.fitted_.parts, "the options differ")
    assert_array_equal(loaded.score_samples(X, **inputs), model.score_samples(X, **inputs))
    assert_array_equal(loaded.sample(5)[0], model.sample(5)[0])
    _require(loaded.summary() == model.summary(), "the summaries differ")
    _require(loaded.params_.equals(model.params_), "the parameters differ")


def _standard_errors_can_be_had(model: Mixture, X: Data, inputs: dict[str, Columns]) -> None:
    model.standard_errors(X, **inputs)


def _random_rows_follow_the_marginals(whole: Components) -> None:
    rng = np.random.default_rng(4)
    for term, _, modelled in whole.column_groups():
        if term.response_distribution():
            continue
        x, (means, spreads) = term.draw(0, _DRAWS, rng), term.marginals()
        for j in range(len(modelled)):
            if marginal := term.marginal_distribution(j):
                points = np.quantile(x[:, j], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
                below = (x[:, j, None] <= points).mean(axis=0)
                assert_allclose(marginal.cdf(points)[0], below, atol=3 / _DRAWS**0.5)
            error = abs(x[:, j].mean() - means[0, j]) / max(x[:, j].std(), spreads[0, j], 1e-300)
            _require(error < 6 / _DRAWS**0.5, f"the mean of feature {j} differs")


def _the_density_is_the_given_one(
    term: Components, tile: Tile, log_density: Callable[[dict[str, Floats], Floats], Floats]
) -> None:
    by_both, by_component, by_row, _ = term.log_density(tile)
    for k, found in enumerate(cast(Floats, by_both)):
        own = {name: values[k] for name, (_, values) in term.parameters().items()}
        rest = (0 if by_component is None else by_component[k]) + (0 if by_row is None else by_row)
        assert_allclose(found + rest, log_density(own, tile.x.T), rtol=1e-9, atol=1e-9)
