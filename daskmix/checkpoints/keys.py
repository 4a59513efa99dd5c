"""The fingerprint that names a checkpoint: a digest of all that decides the result.

Format 2 knows classes by their tags, and leaves out whatever is at its default. So code can move,
and classes can gain options, without changing a fingerprint. Format 1 spelled out every module
and every option. Its fingerprints are worked out from the tables here, which must never change.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

from daskmix.checkpoints.tags import TAGS, stored_name, tag_of
from daskmix.core.json_values import ExactEncoder, attributes_of, encode_exact
from daskmix.core.protocols import Term
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.data.source import Roles, Schema

DISPLAY_ARGUMENTS = frozenset({"verbose", "verbose_interval"})
_INCIDENTAL = frozenset({"cache_bytes", "checkpoint", "device", "max_time", "progress"})


@dataclass(frozen=True)
class Call:
    """An estimator's name and arguments, as a part of what is fingerprinted."""

    estimator: str
    values: Mapping[str, object]
    defaults: Mapping[str, object]


@dataclass(frozen=True)
class Stored:
    """The contents of a model file, or its encoding alone, as a part of what is fingerprinted."""

    content: Mapping[str, Any]

    def essentials(self) -> dict[str, object]:
        """The contents, less any keys that later versions added, since those decide nothing."""

        def only(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
            return {name: each for name, each in values.items() if name in names}

        encoding = only(
            self.content["encoding"], {"schema", "covariates", "prepared", "coded", "labels"}
        )
        encoding["covariates"] = [only(each, _COVARIATE) for each in encoding["covariates"]]
        if "report" not in self.content:
            return encoding
        report = only(self.content["report"], _REPORT)
        return only(self.content, _MODEL) | {"encoding": encoding, "report": report}


def digest(value: object, encode: ExactEncoder = encode_exact) -> str:
    return hashlib.sha256(json.dumps(encode(value)).encode()).hexdigest()


def fingerprint(identity: object) -> str:
    return digest(identity, _Format2())


def format1_fingerprint(identity: object) -> str:
    return digest(identity, _Format1())


def _options(record: Any) -> tuple[dict[str, Any], set[str]]:
    """A dataclass's values by their stored names, and which of those are not at their defaults."""
    if isinstance(record, Call):
        values = {name: each for name, each in record.values.items() if name not in _INCIDENTAL}
        defaults = record.defaults
    else:
        kind = type(record)
        values = {stored_name(kind, name): getattr(record, name) for name in attributes_of(record)}
        defaults = {
            stored_name(kind, each.name): (
                each.default if each.default_factory is MISSING else each.default_factory()
            )
            for each in fields(record)
        }
    if isinstance(record, Roles):  # each input is an option, and the parts stand for the rest
        del values["inputs"], values["declared"]
        values |= dict.fromkeys(COMPONENT_LABELS) | {**record.inputs}
        defaults = {**defaults, **dict.fromkeys(COMPONENT_LABELS)}
    elif isinstance(record, Schema):
        del values["inputs"]
    return values, {
        name
        for name, each in values.items()
        if defaults.get(name, MISSING) is MISSING or digest(each) != digest(defaults[name])
    }


class _Format2(ExactEncoder):
    """Knows a class by its tag, and lists only the options that were changed."""

    def record(self, value: object) -> object:
        if isinstance(value, Stored):
            return self(value.essentials())
        if isinstance(value, Term):
            return {"state": {name: self(each) for name, each in sorted(value.state().items())}}
        values, changed = _options(value)
        if isinstance(value, Call):
            tag, changed = value.estimator, changed - DISPLAY_ARGUMENTS
        elif (tag := tag_of(type(value))) == "Schema":
            changed -= {"selectors"}  # they find the columns, whose values are in the checksum
        return {"tag": tag, "options": {name: self(values[name]) for name in sorted(changed)}}


class _Format1(ExactEncoder):
    """Knows a class by its module in the first release, and lists every option."""

    def record(self, value: object) -> object:
        if isinstance(value, Stored):
            return self(value.essentials())
        kind = type(value)
        path = f"{kind.__module__}:{kind.__qualname__}"  # of a user's own class
        built_in = path.startswith("daskmix.") or kind in TAGS
        if isinstance(value, Term):
            if built_in and kind.__name__ in _TERMS:
                path = _path(_TERMS[kind.__name__])
            return {"term": path, "state": self(value.state())}
        values, changed = _options(value)
        if isinstance(value, Call):
            known = _ARGUMENTS[value.estimator]
            changed -= DISPLAY_ARGUMENTS - known.keys()
            return self(_as_released(values, changed, known))
        if (tag := tag_of(kind) if built_in else None) in _RECORDS:
            module, known = _RECORDS[tag]
            path, values = _path(f"{module}/{tag}"), _as_released(values, changed, known)
        if tag == "Schema":
            values["selectors"] = {k: v for k, v in values["selectors"].items() if k in _SELECTORS}
        return {
            "class": path,
            "fields": {name: self(each) for name, each in values.items()},
        }


def _as_released(
    values: dict[str, object], changed: set[str], known: dict[str, object]
) -> dict[str, object]:
    """What the same call gave then: an option that is left alone has the default of that time."""
    names = sorted(changed | (known.keys() & values.keys()))
    return {
        name: values[name] if name in changed or known[name] is ... else known[name]
        for name in names
    }


def _path(place: str) -> str:
    """The tables use slashes, so that no search for an import finds and changes them."""
    module, _, name = place.rpartition("/")
    return f"daskmix.{module.replace('/', '.')}:{name}"


_TERMS = {
    "CategoricalTerm": "families/categorical/CategoricalTerm",
    "FactorTerm": "families/factor/FactorTerm",
    "GaussianTerm": "families/gaussian/GaussianTerm",
    "FixedTerm": "families/held/HeldTerm",
    "IndependentTerm": "families/independent/IndependentTerm",
    "MixedTerm": "families/mixed/MixedTerm",
    "NoisyTerm": "families/noise/NoisyTerm",
    "RegressionTerm": "families/regression/RegressionTerm",
    "StudentTerm": "families/student/StudentTerm",
    "VariationalTerm": "families/variational/VariationalTerm",
    "ConstantTerm": "gates/constant/ConstantTerm",
    "_FixedWeights": "gates/constant/_HeldTerm",
    "DirichletTerm": "gates/dirichlet/DirichletTerm",
    "LogisticTerm": "gates/logistic/LogisticTerm",
    "WeightsTerm": "gates/variational/WeightsTerm",
}
# The fields and their defaults in format 1, with an ellipsis where there was no default.
_COVARIANCES = {"covariance_type": "full", "reg_covar": "auto"}
_GAUSSIAN: dict[str, object] = {
    **_COVARIANCES,
    **dict.fromkeys(["min_eigenvalue", "prior", "min_separation"]),
    "dtype": "float64",
}
_RECORDS: dict[str | None, tuple[str, dict[str, object]]] = {
    "Categorical": ("families/categorical", {}),
    "Exponential": ("families/exponential", {}),
    "FactorAnalyzer": ("families/factor", {"n_factors": 1}),
    "Gamma": ("families/gamma", {}),
    "Gaussian": ("families/gaussian", _GAUSSIAN),
    "Held": ("families/held", {"inner": ..., "only": ...}),
    "Mixed": ("families/mixed", {"groups": ...}),
    "Noisy": ("families/noise", {"inner": ..., "hypervolume": None}),
    "Poisson": ("families/poisson", {}),
    "Regression": ("families/regression", {"predictors": ..., "shared_variance": False}),
    "StudentT": ("families/student", {"df": 4, **_COVARIANCES}),
    "VariationalGaussian": (
        "families/variational",
        {**_GAUSSIAN, "belief": (1.0, None, None, None), "n_components": 1},
    ),
    "Constant": ("gates/constant", {"held": False}),
    "Dirichlet": ("gates/dirichlet", {"concentration": ...}),
    "Logistic": ("gates/logistic", {"l2": 0.01}),
    "VariationalWeights": (
        "gates/variational",
        {"process": ..., "concentration": ..., "n_components": ..., "by_size": False},
    ),
    "Preparation": (
        "data/preparation",
        {"winsorize": None, "standardize": False, "principal_components": None},
    ),
    "Spline": ("data/bases", {"name": ..., "df": 4}),
    "Periodic": ("data/bases", {"name": ..., "period": ..., "harmonics": 2}),
    "Schema": (
        "data/source",
        {
            **dict.fromkeys(["covariates", "kinds", "coded", "predictors", "unmodelled"], ()),
            **{"features": ..., "named": False, "selectors": {}},
        },
    ),
    "Roles": (
        "data/source",
        {
            **dict.fromkeys(["features", "feature_dims", "covariates", "sample_weight"]),
            **dict.fromkeys(["init_labels", "known_labels"]),
            **{"predictors": (), "categorical": False, "by_name": False},
        },
    ),
}
_SELECTORS = {
    *("variables", "others", "weights", "known_labels", "anonymous", "numbered", "positions"),
    *("width", "unused", "ndim", "feature_dims"),
}
_COVARIATE = {
    *("type", "name", "centre", "scale", "origin", "unit", "levels", "knots", "datetime"),
    *("period", "harmonics"),
}
_REPORT = {
    *("log_likelihood", "counts", "n_samples", "n_skipped", "n_iter", "n_passes", "converged"),
    *("history", "resumed_from_pass"),
}
_MODEL = {"estimator", "arguments", "parts", "terms", "encoding", "report", "stream"}
_SHARED: dict[str, object] = {
    **dict.fromkeys(["init_params", "n_init", "algorithm"], "auto"),
    **dict.fromkeys(["component_names", "preparation"]),
    **{"n_components": 1, "tol": 1e-3, "max_iter": 1000, "random_state": 0, "warm_start": False},
}
_FREQUENTIST: dict[str, object] = {
    **_SHARED,
    **dict.fromkeys(["gate", "min_weight", "merge_within"]),
    **{"noise": False, "fixed": ()},
}
_ARGUMENTS: dict[str, dict[str, object]] = {
    "Mixture": {**_FREQUENTIST, "family": ...},
    "GaussianMixture": {
        **_FREQUENTIST,
        **_GAUSSIAN,
        **dict.fromkeys(["weights_init", "means_init", "precisions_init"]),
    },
    "BayesianGaussianMixture": {
        **_SHARED,
        **_COVARIANCES,
        **dict.fromkeys(["weight_concentration_prior", "mean_precision_prior", "mean_prior"]),
        **dict.fromkeys(["degrees_of_freedom_prior", "covariance_prior"]),
        "weight_concentration_prior_type": "dirichlet_process",
        **{"verbose": 0, "verbose_interval": 10},
    },
}
