"""``select`` takes whatever ``fit`` takes, and refuses by name what it cannot sweep."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.checkpoints import entries
from daskmix.checkpoints import journal as checkpoint
from daskmix.cli.main import main
from daskmix.fitting import data_summary
from tests.samples import blobs, three_blobs

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
X, GROUP = blobs([250, 150], [[0, 0, 0], [7, 3, 0]])
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    count=RNG.poisson(2 + 12 * GROUP),
    amount=RNG.gamma(9, 1 + 9 * GROUP),
    line=(1 - 2 * GROUP) * 3 * X[:, 2] + RNG.normal(0, 0.3, 400),
    level=np.where(RNG.random(400) < 0.2 + 0.6 * GROUP, "u", "v"),
    hint=GROUP + RNG.normal(size=400),
    gappy=np.where(RNG.random(400) < 0.3, np.nan, X[:, 1]),
    known=np.where(np.arange(400) < 30, 1 - GROUP, -1),
)
AB, ABC = {"features": ["a", "b"]}, {"features": ["a", "b", "c"]}
TYPES = {"covariance_type": ["full", "VII"]}
CASES = {
    "poisson": (dm.Mixture("poisson"), {"features": ["count"]}),
    "gamma": (dm.Mixture("gamma"), {"features": ["amount"]}),
    "student": (dm.Mixture(dm.StudentT("shared")), AB | TYPES),
    "factors": (dm.Mixture(dm.FactorAnalyzer(1)), ABC),
    "regression": (dm.Mixture(dm.Regression(["c"])), {"features": ["line"]}),
    "mixed": (dm.Mixture({("a", "b"): "gaussian", "level": "categorical"}), TYPES),
    "gate": (dm.GaussianMixture(), AB | {"covariates": ["hint", "level"]}),
    "gaps": (dm.GaussianMixture(), {"features": ["a", "gappy"]} | TYPES),
    "noise": (dm.GaussianMixture(noise=True), AB | TYPES),
    "prior": (dm.GaussianMixture(prior="default"), AB | {"covariance_type": ["diag", "full"]}),
    "named start": (dm.GaussianMixture(init_params="kmeans", algorithm="em"), AB),
    "one axis": (
        dm.GaussianMixture(preparation=dm.Preparation(principal_components=1)),
        ABC | {"covariance_type": "all"},
    ),
    "winsorized": (dm.GaussianMixture(preparation=dm.Preparation(winsorize=(0.02, 0.98))), AB),
}


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 200)


@pytest.mark.parametrize("beyond", [False, True], ids=["in the sample", "beyond it"])
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_model_finds_two_groups_and_saves(request, name, beyond):
    if beyond:
        request.getfixturevalue("small_sample")
    estimator, arguments = CASES[name]
    found = dm.select(estimator, TABLE, n_components=[1, 2, 3], **arguments)
    assert found.best.n_components_ == 2 and not hasattr(estimator, "fitted_")
    assert not found.table.status.str.startswith("failed").any()
    found.best.save("model.json")
    assert dm.load("model.json").bic(TABLE) == pytest.approx(found.table.bic.min(), abs=0.03)


@pytest.mark.parametrize("name", ["mixed", "gate", "gaps", "noise", "regression"])
def test_stability_serves_every_kind_of_model(name):
    estimator, arguments = CASES[name]
    weights = {"sample_weight": 1 + np.arange(400) % 3, "criterion": "stability"}
    found = dm.select(estimator, TABLE, n_components=[2, 3], **arguments | weights)
    assert found.best.n_components_ == 2 and found.table.stability.between(0, 1).all()


@pytest.mark.parametrize("criterion", ["bic", "holdout", "stability"])
def test_known_labels_keep_their_numbers(small_sample, criterion):
    arguments = AB | {"known_labels": "known", "criterion": criterion}
    best = dm.select(dm.GaussianMixture(), TABLE, n_components=[2, 3], **arguments).best
    assert best.means_[0, 0] > 5 and best.means_[1, 0] < 2


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (dm.GaussianMixture(), {"n_components": []}, "empty"),
        (dm.GaussianMixture(), {"n_components": [0, 1]}, "n_components must be"),
        (dm.GaussianMixture(), {"n_components": range(1, 10**12)}, "at most 1,000"),
        (dm.GaussianMixture(), {"criterion": "mdl"}, "criterion must be"),
        (dm.GaussianMixture(), {"criterion": "stability", "n_components": 1}, "always stable"),
        (dm.GaussianMixture(), {"folds": 1}, "folds must be"),
        (dm.GaussianMixture(), {"covariance_type": ["full", "XYZ"]}, "XYZ"),
        (dm.GaussianMixture(), {"weights": "w"}, "sample_weight"),
        (dm.GaussianMixture(), {"init_labels": "l"}, "leave out init_labels"),
        (dm.GaussianMixture(means_init=[[0]]), {}, "leave out means_init"),
        (dm.GaussianMixture(component_names=["a"]), {}, "component_names"),
        (dm.Mixture("poisson"), {"covariance_type": "all"}, "Poisson has no covariance_type"),
        (dm.BayesianGaussianMixture(), {}, "its own number"),
        (dm.GaussianMixture, {}, "needs a dm.GaussianMixture"),
    ],
)
def test_what_cannot_be_swept_is_refused_unread(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        dm.select(estimator, "no such file.csv", **{"n_components": [1, 2]} | arguments)


@pytest.mark.parametrize("criterion", ["icl", "holdout"])
def test_an_interrupted_sweep_resumes_to_the_same_table(small_sample, monkeypatch, criterion):
    def sweep(folder):
        estimator = dm.GaussianMixture(checkpoint=folder)
        return dm.select(estimator, x, n_components=[2, 3, 4], criterion=criterion)

    def interrupting(journal, queries):
        if journal._count == 4:
            raise KeyboardInterrupt
        return answer(journal, queries)

    x, answer = three_blobs(apart=5.0)[0], checkpoint.Journal.answer
    monkeypatch.setattr(entries, "SECONDS_BETWEEN_WRITES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Journal, "answer", interrupting)
        sweep("saved")
    resumed, undisturbed = sweep("saved"), sweep(None)
    assert resumed.best.resumed_from_pass_ >= 5
    pd.testing.assert_frame_equal(resumed.table, undisturbed.table, check_exact=True)


def test_a_cluster_gives_the_same_table(small_sample):
    import dask.array as da
    from distributed import Client

    def sweep():
        x = da.from_array(X, chunks=(200, 3))
        return dm.select(dm.GaussianMixture(), x, n_components=[1, 2], criterion="holdout").table

    expected = sweep()
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with Client(processes=False, n_workers=1, host="127.0.0.1", protocol="tcp", **loopback):
        pd.testing.assert_frame_equal(sweep(), expected)


def run(line):
    TABLE.to_csv("rows.csv", index=False)
    return CliRunner().invoke(main, ["select", "rows.csv", *shlex.split(line)])


def test_the_command_writes_the_model_the_table_and_the_plot():
    files = "-o model.json --table table.csv --plot bic.png"
    result = run(f"-k 1-3,500 --features a,b --covariance full,EII --json {files}")
    facts = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (facts["n_components"], facts["covariance_type"]) == (2, "EII")
    assert facts["bic"] == pytest.approx(dm.load("model.json").bic(TABLE))
    assert len(facts["table"]) == len(pd.read_csv("table.csv")) == 8
    assert Path("bic.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_prints_the_ranking_and_the_summary():
    lines = run("-k 1-3 --features count --family poisson --criterion aic").stdout.splitlines()
    assert "aic" in lines[1] and lines[2].split()[0] == "2"


def test_the_command_points_out_an_edge():
    line = "-k 1-2 --features a,b --criterion stability --plot stability.svg"
    assert "higher is better" in (printed := run(line).stdout) and "--n-clusters auto" in printed
    assert json.loads(run(f"{line} --json").stdout)["edge"] == "upper"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-k 3-1", 2, "range like 1-9"),
        ("-k 1-2 --covariance full,round", 2, "round"),
        ("-k 1-2 --family poisson --covariance all", 2, "does not apply"),
        ("-k 1-2 --plot bic.txt", 2, ".png"),
        ("-k 1-2 --table rows.csv", 1, "overwrite"),
        ("-k 1-2 --table same -o same", 2, "different files"),
    ],
)
def test_bad_options_give_a_message(line, status, message):
    result = run(line)
    assert result.exit_code == status and message in result.output
