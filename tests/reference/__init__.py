"""Fits of real data that were found without daskmix."""

import json
from pathlib import Path

import pandas as pd
import pytest

_HERE = Path(__file__).parent
CASES = {case["name"]: case for case in json.loads((_HERE / "cases.json").read_text())}


def cases(*kinds):
    """The cases of the given kinds, as pytest parameters."""
    return [pytest.param(case, id=name) for name, case in CASES.items() if case["kind"] in kinds]


def table(name):
    """A data set, by the name of its file."""
    return pd.read_csv(_HERE / name)
