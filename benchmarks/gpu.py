"""Time an EM iteration on a GPU, beside the CPU path and other libraries on the same GPU.

    python -m benchmarks.gpu [--only daskmix,gmmx] [--shapes 8x8,32x32]

All work in float64 with full covariances. A time is the difference between a long fit and a short
one, so it leaves out compiling and starting. Each library has a process, and the GPU, to itself.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings

import numpy as np

from benchmarks.problems import clusters
from benchmarks.timing import per_iteration, seconds

OWN_BYTES = 2**32
RIVAL_BYTES = (2**31, 2**33)  # of the (rows, K, d) array that some of them form
RIVALS = ("gmmx", "torchgmm", "sklearn-cupy", "sklearn-torch")


def problem(rows, d, k, xp=np):
    """Overlapping clusters, so that few responsibilities are zero, and a start."""
    x, _ = clusters(2**16, d, k, separation=3)
    start = np.full(k, 1 / k), x[:k].copy(), np.tile(np.eye(d), (k, 1, 1))
    return xp.tile(xp.asarray(x), (rows // len(x), 1)), start


def own(x, start, steps, **arguments):
    import daskmix as dm

    names = ("weights_init", "means_init", "precisions_init")
    model = dm.GaussianMixture(len(start[0]), algorithm="em", tol=0, progress=False, **arguments)
    model.set_params(**dict(zip(names, start, strict=True)))
    return per_iteration(lambda n: model.set_params(max_iter=n).fit(x), steps) / len(x)


def time_daskmix(d, k):
    import cupy

    rows = OWN_BYTES // (8 * d)
    x, start = problem(rows, d, k)
    found = {
        "daskmix": own(cupy.asarray(x), start, 40 if d <= 8 else 12),
        "daskmix on the rivals' rows": own(cupy.asarray(x[: rival_rows(d, k)[-1]]), start, 40),
        "streamed": own(x, start, 8, device="cuda", cache_bytes=0),
        "cpu": own(x[: rows // 4], start, 8 if d <= 8 else 3),
    }
    return found | ceilings(cupy)


def ceilings(cupy):
    """Bytes a second to the device and within it, and float64 operations a second."""
    import cupyx

    def best(work):
        return seconds(lambda: (work(), cupy.cuda.Device().synchronize()), 4)[0]

    pinned, (a, b) = cupyx.zeros_pinned(2**26), cupy.random.random((2, 8192, 8192))
    return {
        "copy": pinned.nbytes / best(lambda: b.ravel().set(pinned)),
        "memory": 2 * a.nbytes / best(lambda: cupy.copyto(b, a)),
        "arithmetic": 2 * len(a) ** 3 / best(lambda: a @ b),
    }


def gmmx_fit(rows, d, k):
    import gmmx
    import jax

    jax.config.update("jax_enable_x64", True)
    gmmx.gmm.check_shape = lambda *_: None  # it would refuse anything but float32
    x, (weights, means, covariances) = problem(rows, d, k, jax.numpy)
    model = gmmx.GaussianMixtureModelJax.from_squeezed(means, covariances, weights)
    return lambda n: jax.block_until_ready(gmmx.EMFitter(n, tol=-1).fit(x, model).log_likelihood)


def torchgmm_fit(rows, d, k):
    import torch
    from torchgmm.bayes import GaussianMixture

    torch.set_default_dtype(torch.float64)
    x, (_, means, _) = problem(rows, d, k)
    x, means = torch.asarray(x, device="cuda"), torch.asarray(means)
    trainer = {"accelerator": "gpu", "devices": 1, "precision": 64, "enable_progress_bar": False}
    return lambda n: GaussianMixture(
        k,
        covariance_type="full",
        init_means=means,
        convergence_tolerance=0,
        batch_size=rows // 2,  # given one batch, it takes two passes for an iteration
        trainer_params={**trainer, "max_epochs": n},
    ).fit(x)


def sklearn_fit(rows, d, k, move):
    import sklearn
    from sklearn.mixture import GaussianMixture

    sklearn.set_config(array_api_dispatch=True)
    x, start = problem(rows, d, k)
    x, weights, means, precisions = map(move, (x, *start))
    given = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    return lambda n: GaussianMixture(k, tol=0, max_iter=n, init_params="random", **given).fit(x)


def rival_rows(d, k):
    """Sizes to try: a rival is credited with its best."""
    return [nbytes // (8 * d * k) for nbytes in RIVAL_BYTES]


def time_rival(name, d, k):
    def move(array):
        if name == "sklearn-cupy":
            return __import__("cupy").asarray(array)
        return __import__("torch").asarray(array, device="cuda")

    makers = {"gmmx": gmmx_fit, "torchgmm": torchgmm_fit}
    make = makers.get(name, lambda *shape: sklearn_fit(*shape, move))
    return {name: min(per_iteration(make(rows, d, k), 5) / rows for rows in rival_rows(d, k))}


def report(d, k, found):
    print(f"\nd = {d}, K = {k}")
    for name, value in found.items():
        if name not in ("copy", "memory", "arithmetic"):
            print(f"  {name:28} {value * 1e9:9.3f} ns a row {1e-6 / value:9.1f} million rows/s")
    if (ours := found.get("daskmix")) is None:
        return
    # The least work: each row read once, and two triangular products for each component.
    limits = 8 * d / found["memory"], 2 * k * d * (d + 3) / found["arithmetic"]
    print(
        f"  limits: copy {found['copy'] / 1e9:.1f} GB/s, memory {found['memory'] / 1e9:.0f} GB/s "
        f"({limits[0] / ours:.0%} used), arithmetic {found['arithmetic'] / 1e12:.1f} TFLOP/s "
        f"({limits[1] / ours:.0%} used)"
    )
    targets = [
        ("speed over the CPU path", found["cpu"] / ours, 10),
        ("share of the copy rate", 8 * d / found["streamed"] / found["copy"], 0.6),
    ]
    if rivals := [found[name] for name in RIVALS if name in found]:
        targets.append(("speed over the fastest rival", min(rivals) / ours, 2))
    for what, value, target in targets:
        print(f"  {what}: {value:.2f} (target {target}: {'met' if value >= target else 'MISSED'})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=",".join(["daskmix", *RIVALS]))
    parser.add_argument("--shapes", default="8x8,32x32,64x16", help="features x components")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    shapes = [tuple(map(int, shape.split("x"))) for shape in options.shapes.split(",")]
    if name := options.child:
        warnings.simplefilter("ignore")
        found = [time_daskmix(*s) if name == "daskmix" else time_rival(name, *s) for s in shapes]
        print(json.dumps(found))
        return
    results = [{} for _ in shapes]
    for name in options.only.split(","):
        command = [sys.executable, "-m", __spec__.name, "--child", name, "--shapes", options.shapes]
        env = os.environ | {"SCIPY_ARRAY_API": "1"} if "sklearn" in name else None
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        if done.returncode:
            print(f"{name} did not run:\n{done.stderr[-1000:]}", file=sys.stderr)
            continue
        for result, found in zip(results, json.loads(done.stdout.splitlines()[-1]), strict=True):
            result |= found
        print(name, done.stdout.splitlines()[-1], file=sys.stderr, flush=True)
    for shape, result in zip(shapes, results, strict=True):
        report(*shape, result)


if __name__ == "__main__":
    main()
