"""Standard errors by differencing SciPy's log densities, in plain parameters of its own."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats


@dataclass
class Oracle:
    """``unpack`` maps a vector, which is zero at the fit, to parameters named as in ``params_``."""

    size: int
    unpack: object
    by_row: object
    """From those parameters to each row's log-likelihood."""
    log_prior: object = lambda params: 0.0

    def errors(self, weights=1.0, step=2e-4):
        """For each kind, the errors by name."""

        def rows(vector):
            return self.by_row(self.unpack(vector))

        def hessian(function):
            ups, downs = (np.array([function(sign * a) for a in axes]) for sign in (1, -1))
            own, out = ups + downs, np.zeros((self.size, self.size))
            middle = function(np.zeros(self.size))
            for a, b in zip(*np.tril_indices(self.size), strict=True):
                both = function(axes[a] + axes[b]) + function(-axes[a] - axes[b])
                out[a, b] = out[b, a] = (both - own[a] - own[b] + 2 * middle) / (2 * step**2)
            return out

        axes = step * np.eye(self.size)
        scores = np.array([rows(a) - rows(-a) for a in axes]) / (2 * step)
        prior = -hessian(lambda vector: self.log_prior(self.unpack(vector)))
        inverse = np.linalg.inv(prior - hessian(lambda vector: np.sum(weights * rows(vector))))
        outer = (scores * weights) @ scores.T
        covariances = {
            "observed": inverse,
            "outer_product": np.linalg.inv(outer + prior),
            "sandwich": inverse @ outer @ inverse,
        }
        moved = [(self.unpack(a), self.unpack(-a)) for a in axes]
        slopes = {
            name: np.array([up[name] - down[name] for up, down in moved]) / (2 * step)
            for name in moved[0][0]
        }
        return {
            kind: {
                name: np.sqrt(np.einsum("a...,ab,b...->...", each, covariance, each))
                for name, each in slopes.items()
            }
            for kind, covariance in covariances.items()
        }


class Steps:
    """Deals out a vector. Without one, it only counts."""

    def __init__(self, vector=None):
        self.vector, self.used = vector, 0

    def __call__(self, *shape):
        self.used += (size := int(np.prod(shape)))
        if self.vector is None:
            return np.zeros(shape)
        return self.vector[self.used - size : self.used].reshape(shape)

    def by_letter(self, letter, components, size):
        own = (
            np.zeros((1, size))
            if letter == "I"
            else self(*[1 if letter == "E" else components, size])
        )
        return np.broadcast_to(own, (components, size))


def oracle(move, by_row, **prior):
    """``move`` maps ``Steps`` to parameters."""
    move(counter := Steps())
    return Oracle(counter.used, lambda vector: move(Steps(vector)), by_row, **prior)


def moved_shares(shares, steps):
    free = steps(*shares.shape[:-1], shares.shape[-1] - 1)
    return special.softmax(np.log(shares) + np.insert(free, 0, 0, axis=-1), axis=-1)


def moved_covariances(code, covariances, steps):
    """Volume times shape, turned to an orientation, as mclust defines them."""
    count, d, _ = covariances.shape
    axes = np.linalg.eigh(covariances if code[2] == "V" else covariances[[0] * count])[1]
    axes = np.eye(d) if code[2] == "I" else axes
    spectra = (axes.mT @ covariances @ axes).diagonal(0, 1, 2)
    logs = steps.by_letter(code[0], count, 1)
    logs = logs + steps.by_letter(code[1], count, d - 1) @ linalg.helmert(d)
    turns = np.zeros((count, d, d))
    turns[:, *np.triu_indices(d, 1)] = steps.by_letter(code[2], count, d * (d - 1) // 2)
    turns = turns - turns.mT
    axes = axes @ np.linalg.solve(np.eye(d) - turns, np.eye(d) + turns)
    return (axes * (spectra * np.exp(logs))[:, None, :]) @ axes.mT


def elliptical(x, means, matrices, df=None):
    """(K, rows) log densities of the observed cells."""
    seen = x == x
    padded = np.where(seen[:, :, None] & seen[:, None, :], matrices[:, None], np.eye(x.shape[1]))
    centred, cells = np.nan_to_num(x - means[:, None])[..., None], seen.sum(axis=1)
    if seen.all():
        padded = padded[:, :1]
    distances = (centred * (np.linalg.inv(padded) @ centred)).sum(axis=(2, 3))
    logs = -np.linalg.slogdet(padded)[1] / 2
    if df is None:
        return logs - distances / 2 + cells * stats.norm.logpdf(0)
    df = df[:, None]
    logs = logs + special.gammaln((df + cells) / 2) - special.gammaln(df / 2)
    return logs - cells / 2 * np.log(df * np.pi) - (df + cells) / 2 * np.log1p(distances / df)


def mixed(weights, densities):
    """(rows,) from (K,) or (K, rows) weights."""
    return np.logaddexp.reduce(np.log(weights).reshape(len(weights), -1) + densities)
