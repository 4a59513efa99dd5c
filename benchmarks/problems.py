"""Data for the benchmarks: simulated clusters, and real data enlarged by resampling."""

from pathlib import Path

import numpy as np
import pandas as pd

FLIGHTS = Path(__file__).parents[1] / "examples" / "data" / "flights.parquet"


def clusters(rows, d, k, separation, seed=0, gated=False):
    """Correlated Gaussians of unequal size, whose closest means are ``separation`` sds apart.

    Returns the rows, and their covariates if the weights are gated.
    """
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(1, d))
    while len(means) < k:  # each new mean is placed beside an earlier one
        step = rng.normal(size=d)
        mean = means[rng.integers(len(means))] + separation * step / np.linalg.norm(step)
        if np.linalg.norm(means - mean, axis=1).min() >= 0.999 * separation:
            means = np.vstack([means, mean])
    logits, z = np.log(rng.uniform(1, 3, k)), None
    if gated:
        z = rng.normal(size=(rows, 2))
        labels = (logits + z @ rng.normal(size=(2, k)) + rng.gumbel(size=(rows, k))).argmax(axis=1)
    else:
        labels = rng.choice(k, rows, p=np.exp(logits) / np.exp(logits).sum())
    x = rng.standard_normal((rows, d))
    for j in range(k):
        shape = np.eye(d) + 0.3 * rng.normal(size=(d, d)) / np.sqrt(d)
        x[labels == j] = x[labels == j] @ shape + means[j]
    return x, z


def resampled(x, rows, step, seed=0):
    """Draw rows with replacement, and spread each value over its rounding interval."""
    rng = np.random.default_rng(seed)
    x = np.asarray(x, np.float64)
    return x[rng.integers(len(x), size=rows)] + rng.uniform(-0.5, 0.5, (rows, x.shape[1])) * step


def flights():
    return pd.read_parquet(FLIGHTS).dropna()[["dep_delay", "arr_delay"]].to_numpy()


def pixels(path=None):
    """The colours of an image: by default, one of scikit-learn's photographs."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    image = load_sample_image("china.jpg") if path is None else Image.open(path).convert("RGB")
    return np.asarray(image).reshape(-1, 3)


def temperatures(path):
    """Each sea cell's temperature in four successive quarters, from a monthly NetCDF cube."""
    import xarray

    (cube,) = xarray.open_dataset(path).data_vars.values()
    months = cube.to_numpy().reshape(len(cube), -1)
    x = np.concatenate([months[first : first + 12 : 3].T for first in range(len(months) - 11)])
    return x[~np.isnan(x).any(axis=1)]


def patches(rows, side, seed=0):
    """Grey patches of scikit-image's photographs, less their mean and their last pixel."""
    from skimage import color, data

    rng, found = np.random.default_rng(seed), []
    names = "astronaut", "camera", "chelsea", "coffee", "rocket", "grass", "gravel", "brick"
    for name in names:
        image = getattr(data, name)()
        grey = color.rgb2gray(image) * 255 if image.ndim == 3 else image
        grey = grey + rng.uniform(-0.5, 0.5, grey.shape)
        windows = np.lib.stride_tricks.sliding_window_view(grey, (side, side))
        places = rng.integers(windows.shape[:2], size=(rows // len(names), 2))
        found.append(windows[*places.T].reshape(len(places), -1))
    x = rng.permutation(np.concatenate(found))
    return np.ascontiguousarray((x - x.mean(axis=1, keepdims=True))[:, :-1])
