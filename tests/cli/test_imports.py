"""Commands do without the libraries that are slow to import, and make the same models."""

import subprocess
import sys

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import daskmix as dm

SCRIPT = """
import sys
from daskmix.cli.main import main
main("fit rows.parquet -k 2 -o model.json".split(), standalone_mode=False)
main("predict model.json rows.parquet -o out.parquet".split(), standalone_mode=False)
assert not (found := {"sklearn", "scipy.stats", "xarray", "zarr"} & set(sys.modules)), found
"""


def test_a_fit_and_a_prediction_need_no_scikit_learn(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal([[0], [7]] * 50, size=(100, 2)))
    rows.add_prefix("x").to_parquet(path := tmp_path / "rows.parquet")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    loaded, fitted = dm.load(tmp_path / "model.json"), dm.GaussianMixture(2).fit(path)
    assert type(loaded) is dm.GaussianMixture
    assert isinstance(loaded, BaseEstimator)
    assert loaded.get_params() == fitted.get_params()
    np.testing.assert_array_equal(loaded.means_, fitted.means_)


CONVERT = """
import sys
from daskmix.cli.main import main
main("convert rows.parquet rows.zarr".split(), standalone_mode=False)
assert not (found := {"dask.array", "numba", "scipy", "xarray"} & set(sys.modules)), found
"""


def test_converting_a_table_needs_no_library_for_cubes(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5]}).to_parquet(tmp_path / "rows.parquet")
    subprocess.run([sys.executable, "-c", CONVERT], cwd=tmp_path, check=True)
    assert dm.GaussianMixture().fit(tmp_path / "rows.zarr").means_ == 2


KERNELS = """
import sys
import numpy as np
import daskmix as dm
x = np.random.default_rng(0).poisson([[2, 3], [20, 9]] * 50) + 0.0
x[3, 0] = np.nan
for family in "gaussian", "student_t", "poisson", "factor_analyzer":
    model = dm.Mixture(family, 2).fit(x)
    print(model.log_likelihood_, model.sample(20_000)[0].sum())
print("numba.np.arraymath" in sys.modules)
"""


def test_kernels_from_the_cache_need_no_compiler():
    command = [sys.executable, "-c", KERNELS]
    first, second = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert second == [*first[:-1], "False"]
