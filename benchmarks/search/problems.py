"""Random clustering problems with known labels. A seed decides everything about one."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import daskmix as dm

KINDS = {
    "full": 8,
    "diag": 2,
    "tied": 2,
    "spherical": 1,
    "mclust": 1,
    "student": 2,
    "factor": 1,
    "regression": 1.5,
    "poisson": 1,
    "gamma": 1,
    "exponential": 0.5,
    "categorical": 1.5,
    "mixed": 1,
}
"""How often each family is drawn."""
GAUSSIAN = ("full", "diag", "tied", "spherical", "mclust")
ELLIPTICAL = (*GAUSSIAN, "student", "factor")
MOST_WORK = 4e9  # rows times parameters


@dataclass
class Problem:
    kind: str
    x: object
    labels: np.ndarray
    family: object
    components: int
    traits: dict = field(default_factory=dict)
    """What was varied, for the report."""
    options: dict = field(default_factory=dict)
    roles: dict = field(default_factory=dict)

    def fit(self, from_labels=False, **options):
        model = dm.Mixture(self.family, self.components, progress=False, **self.options, **options)
        start = {"init_labels": self.labels} if from_labels else {}
        return model.fit(self.x, **self.roles, **start)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_problem(seed, most_rows=3_000_000):
    rng = np.random.default_rng([2027, seed])
    odds = np.array(list(KINDS.values()))
    kind = str(rng.choice(list(KINDS), p=odds / odds.sum()))
    k = round(2 * 30 ** (rng.random() ** 1.6))
    d = round(log_uniform(rng, 1, 50))
    d = {"factor": max(d, 5), "categorical": max(d, 8), "mclust": max(d, 2)}.get(kind, d)
    d, k = (min(d, 8), min(k, 8)) if kind == "regression" else (d, k)
    rows = round(50 * (most_rows / 50) ** (rng.random() ** 1.3))
    rows = max(min(rows, int(MOST_WORK / (k * (d + 4) ** 2))), 10 * k)
    traits = {"rows": rows, "d": d, "k": k, "separation": log_uniform(rng, 2.5, 10)}
    traits["imbalance"] = log_uniform(rng, 1, 10_000 if rng.random() < 0.5 else 10)
    traits["anisotropy"] = log_uniform(rng, 1, 100 if rng.random() < 0.5 else 3)
    problem = Problem(kind, None, None, None, k, traits)
    problem.labels = _labels(rng, problem)
    problem.x, problem.family = _rows(rng, problem, kind, d)
    _spoil(rng, problem)
    return problem


def _labels(rng, problem):
    """Every component gets at least three rows."""
    rows, k = problem.traits["rows"], problem.components
    shares = problem.traits["imbalance"] ** -rng.permutation(np.linspace(0, 1, k))
    labels = rng.choice(k, rows, p=shares / shares.sum())
    if rng.random() < 0.1 and k <= 12:
        z = problem.roles["covariates"] = rng.normal(size=(rows, 2))
        logits = np.log(shares) + z @ rng.normal(size=(2, k)) + rng.gumbel(size=(rows, k))
        labels, problem.traits["gate"] = logits.argmax(axis=1), True
    labels[rng.choice(rows, 3 * k, replace=False)] = np.arange(3 * k) % k
    return labels


def _shapes(rng, kind, k, d, anisotropy):
    """(k, d, d) square roots of the covariances."""

    def shape():
        lengths = anisotropy ** rng.uniform(-0.5, 0.5, d) * log_uniform(rng, 0.6, 1.6)
        if kind == "spherical":
            return np.eye(d) * lengths.mean()
        if kind == "factor":
            loadings = rng.normal(size=(d, 2)) * anisotropy**0.25
            return np.linalg.cholesky(loadings @ loadings.T + np.diag(rng.uniform(0.5, 2, d)))
        if kind in ("diag", "poisson", "gamma"):
            return np.diag(lengths)
        return np.linalg.qr(rng.normal(size=(d, d)))[0] * lengths

    if kind in ("tied", "mclust"):
        return np.array([shape()] * k)
    return np.array([shape() for _ in range(k)])


def _means(rng, roots, separation):
    """Each mean lies beside an earlier one, and no two are under ``separation`` sds apart."""
    covariances, means = roots @ roots.mT, np.zeros(roots.shape[:2])
    for j in range(1, len(roots)):
        pooled = np.linalg.cholesky((covariances[:j] + covariances[j]) / 2)
        inverses, stretch = np.linalg.inv(pooled), 1.0
        while True:
            beside, step = rng.integers(j), rng.normal(size=means.shape[1])
            step *= stretch * separation / np.linalg.norm(step)
            means[j] = means[beside] + pooled[beside] @ step
            gaps = np.linalg.norm(inverses @ (means[:j] - means[j])[:, :, None], axis=(1, 2))
            if gaps.min() >= 0.999 * separation:
                break
            stretch *= 1.01
    return means


def _rows(rng, problem, kind, d):
    """The rows and their family."""
    labels, k, traits = problem.labels, problem.components, problem.traits
    rows, separation = len(labels), traits["separation"]
    if kind in ELLIPTICAL:
        roots = _shapes(rng, kind, k, d, traits["anisotropy"])
        means, x = _means(rng, roots, separation), rng.normal(size=(rows, d))
        if kind == "student" or rng.random() < 0.12:
            df = traits["tails"] = 4 if kind == "student" else rng.uniform(5, 12)
            x /= np.sqrt(rng.chisquare(df, (rows, 1)) / df)
        for j in range(k):
            x[labels == j] = x[labels == j] @ roots[j].T + means[j]
        if kind not in ("spherical", "mclust") and rng.random() < 0.3:
            x *= 10 ** rng.uniform(-3, 3, d)
        if kind in ("student", "factor"):
            return x, dm.StudentT() if kind == "student" else dm.FactorAnalyzer(2)
        code = str(rng.choice(["VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]))
        prior = "default" if rng.random() < 0.08 else None
        traits["prior"] = bool(prior)
        return x, dm.Gaussian(code if kind == "mclust" else kind, prior=prior)
    if kind == "regression":
        z = rng.normal(size=(rows, d))
        lines = _means(rng, np.array([np.eye(d + 1)] * k), separation)[labels]
        errors = rng.uniform(0.5, 1.5, k)[labels] * rng.normal(size=rows)
        y = lines[:, 0] + (lines[:, 1:] * z).sum(axis=1) + errors
        return np.column_stack([y, z]), dm.Regression(list(range(1, d + 1)))
    if kind == "categorical":
        levels = int(rng.integers(2, 6))
        tables = rng.dirichlet([2 / separation] * levels, (k, d)).cumsum(axis=2)
        x = [(rng.random((rows, 1)) > tables[labels, j, :-1]).sum(axis=1) for j in range(d)]
        return np.column_stack(x).astype(float), dm.Categorical()
    if kind == "mixed":
        parts = [_rows(rng, problem, each, d // 3 + 1) for each in ("diag", "poisson", "gamma")]
        names = [tuple(f"{letter}{j}" for j in range(d // 3 + 1)) for letter in "abc"]
        table = pd.DataFrame(np.hstack([x for x, _ in parts]), columns=sum(names, ()))
        return table, dict(zip(names, (family for _, family in parts), strict=True))
    # The rest are placed on the scale on which their spread is constant.
    means = _means(rng, np.array([np.eye(d)] * k), separation)
    means -= means.min(axis=0)
    if kind == "poisson":
        return 1.0 * rng.poisson((means[labels] / 2 + 0.7) ** 2), dm.Poisson()
    if kind == "gamma":
        return rng.gamma(16, np.exp(means[labels] / 4)), dm.Gamma()
    return rng.exponential(np.exp(np.minimum(means[labels], 200))), dm.Exponential()


def _spoil(rng, problem):
    """Make the rows more like those that people have."""
    x, traits, kind = problem.x, problem.traits, problem.kind
    rows, d = x.shape

    def has(trait, chance, possible=True):
        traits[trait] = bool(rng.random() < chance and possible)
        return traits[trait]

    if has("noise", 0.1, kind in ELLIPTICAL):
        _, firsts = np.unique(problem.labels, return_index=True)
        chosen = np.setdiff1d(rng.choice(rows, max(rows // 30, 8)), firsts)
        x[chosen] = rng.uniform(x.min(axis=0), x.max(axis=0), (len(chosen), d))
        problem.labels[chosen], problem.options["noise"] = problem.components, True
    if has("rounded", 0.15, kind in ELLIPTICAL):
        largest = problem.labels == np.bincount(problem.labels).argmax()
        steps = x[largest].std(axis=0) * log_uniform(rng, 0.05, 0.7)
        x[:] = np.round(x / steps) * steps
    if has("missing", 0.15, d > 1 and kind not in ("regression", "mixed")):
        gaps = rng.random(x.shape) < rng.uniform(0.02, 0.3)
        gaps[np.arange(rows), rng.integers(d, size=rows)] = False
        x[gaps] = np.nan
    order = np.arange(rows)
    if has("repeated", 0.08):
        order = np.append(order, rng.choice(rows, rows // 2))
    if has("sorted", 0.15):
        order = order[problem.labels[order].argsort(kind="stable")]
    problem.x, problem.labels = x.take(order, axis=0), problem.labels[order]
    problem.roles = {name: values[order] for name, values in problem.roles.items()}
    if has("weights", 0.15):
        weights = rng.lognormal(0, rng.choice([0, 0.5, 1, 1.5]), len(order))
        traits["scale"] = 10.0 ** rng.choice([-6, 0, 0, 6])
        problem.roles["sample_weight"] = weights / weights.mean() * traits["scale"]
