"""Whether chains have mixed: R-hat and effective sample sizes, by ranks (Vehtari et al. 2021).

Draws are (quantities, chains, draws). A quantity that never varies gets NaN.
"""

import numpy as np
from scipy import fft, special, stats

from daskmix.core.arrays import Floats


def r_hat(draws: Floats) -> Floats:
    """The larger of the values for the chains' locations and for their spreads."""
    halves = _split_chains(draws)
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    variances = (_variances(_normal_scores(each)) for each in (halves, folded))
    return np.sqrt(np.fmax(*(pooled / within for within, pooled in variances)))


def bulk_size(draws: Floats) -> Floats:
    """The effective sample size for the middle of the distribution."""
    return _effective_size(_normal_scores(_split_chains(draws)))


def tail_size(draws: Floats) -> Floats:
    """The smaller of the effective sample sizes for the 5% and 95% quantiles."""
    quantiles = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    return np.minimum(*(_effective_size(_split_chains(draws <= q) * 1.0) for q in quantiles))


def _split_chains(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Floats) -> Floats:
    ranks = stats.rankdata(draws.reshape(len(draws), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """The variance within the chains, and the pooled variance that adds their differences."""
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    within = np.where(within > 0, within, np.nan)
    return within, within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)


def _effective_size(draws: Floats) -> Floats:
    """Autocorrelations are summed in pairs, while those are positive and fall (Geyer 1992)."""
    (_, chains, length), (within, pooled) = draws.shape, _variances(draws)
    spectra = np.abs(fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)) ** 2
    covariances = fft.irfft(spectra.mean(axis=1))[:, : length // 2 * 2] / length
    correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    times = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return chains * length / np.maximum(times, 1 / np.log10(chains * length))
