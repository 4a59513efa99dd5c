"""The steps of a weekly refit, which need no Airflow. Each can be run again safely.

A folder holds, for each week named by its Monday:

    data/2024-01-01.parquet      the week's rows, which something else delivers
    candidates/2024-01-01.json   the model fitted to them
    drift/2024-01-01.json        how they compare with the last published model
    published/2024-01-01.json    the candidate, once it is accepted
    current.json                 the newest published model, for ``daskmix serve``
"""

import json
from pathlib import Path

import daskmix as dm


class Withheld(Exception):
    """The candidate needs a person's look before it is published."""


def refit(folder, week):
    """Starting from the last model keeps each tier's number and name, and saves the search."""
    if previous := _last_published(folder, week):
        model = dm.load(previous).set_params(warm_start=True)
    else:
        model = dm.Mixture(dm.Gamma(), 2, component_names=["regular", "high-value"])
    model.fit(_data(folder, week), features=["spend"]).save(_file(folder, "candidates", week))


def check_drift(folder, week):
    """Whether the week's rows have drifted from the last published model."""
    if not (previous := _last_published(folder, week)):
        return False
    found = dm.drift(previous, _data(folder, week))
    print(found.summary())
    _file(folder, "drift", week).write_text(json.dumps(found.to_dict()))
    return found.drifted


def publish(folder, week, drifted, accept_drift=False):
    model = dm.load(_file(folder, "candidates", week))
    if not model.converged_:
        raise Withheld(f"the fit of {week} did not converge")
    if drifted and not accept_drift:
        report = _file(folder, "drift", week)
        raise Withheld(f"the rows of {week} have drifted; see {report}, then set accept_drift")
    model.save(_file(folder, "published", week))
    # A run for an earlier week must not displace a later model. Saving is atomic.
    newest = max(Path(folder, "published").glob("*.json"))
    dm.load(newest).save(Path(folder, "current.json"))


def _data(folder, week):
    return Path(folder, "data", f"{week}.parquet")


def _file(folder, kind, week):
    Path(folder, kind).mkdir(exist_ok=True)
    return Path(folder, kind, f"{week}.json")


def _last_published(folder, week):
    earlier = (path for path in Path(folder, "published").glob("*.json") if path.stem < week)
    return max(earlier, default=None)
