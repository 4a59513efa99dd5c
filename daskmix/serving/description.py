"""The OpenAPI description of ``POST /predict`` for one model."""

from collections.abc import Mapping
from datetime import UTC, datetime

from daskmix.core.design import Numeric
from daskmix.data.block import Level
from daskmix.data.encoding.covariates import Categories, Knots
from daskmix.model.fitted import FittedMixture
from daskmix.serving.rows import input_columns, kinds_of

_NUMBER = {"type": ["number", "null"]}
_DATE = {"type": ["string", "null"], "description": "ISO 8601; UTC unless it has a zone."}


def levels_of(fitted: FittedMixture) -> dict[str, tuple[Level, ...]]:
    """The levels of each categorical column that a row must have."""
    columns = *fitted.encoding.coded, *fitted.encoding.covariates
    levels = {each.name: each.levels for each in columns if isinstance(each, Categories)}
    keys, labels = input_columns(fitted.encoding.schema), fitted.encoding.label_levels
    return levels | {keys[name][0]: labels[name] for name in keys.keys() & labels.keys()}


def example_row(fitted: FittedMixture) -> dict[str, Level]:
    """A typical row of the first component."""
    encoding, levels = fitted.encoding, levels_of(fitted)
    means = fitted.components.marginals()[0][:1]
    means = means if encoding.prepared is None else encoding.prepared.restore(means)
    values = dict(zip(encoding.schema.features, means[0].tolist(), strict=True))
    for support in encoding.validator.supports:
        for name in support.columns or encoding.schema.numeric:
            if not support.allows(means[:, [encoding.schema.features.index(name)]]).all():
                values[name] = round(values[name])
    for name, keys in input_columns(encoding.schema).items():
        values = dict.fromkeys(keys, encoding.schema.declared[name].default) | values
    for each in encoding.covariates:
        if isinstance(each, Numeric | Knots):
            middle = each.centre if isinstance(each, Numeric) else each.knots[len(each.knots) // 2]
            values.setdefault(each.name, middle)

    def example(name: str, kind: str) -> Level:
        if kind == "categorical":
            return levels[name][0]
        value = values.get(name, 0)
        if kind == "datetime":
            return datetime.fromtimestamp(round(value), UTC).isoformat()
        return float(f"{value:.6g}")

    return {name: example(name, kind) for name, kind in kinds_of(encoding.schema).items()}


def predict_operation(
    fitted: FittedMixture, components: list[str], max_bytes: int, max_rows: int
) -> dict[str, object]:
    levels, example = levels_of(fitted), example_row(fitted)
    columns = {
        name: {"enum" if fitted.encoding.unseen == "error" else "examples": [*levels[name], None]}
        if kind == "categorical"
        else (_DATE if kind == "datetime" else _NUMBER)
        for name, kind in kinds_of(fitted.encoding.schema).items()
    }
    row = {"title": "Row", "type": "object", "properties": columns, "required": list(columns)}
    answer = {
        "title": "Answer",
        "type": "object",
        "properties": {
            "label": {"type": "integer", "description": "-1 for a row that cannot be scored."},
            "component": {"enum": [*components, None]},
            "probabilities": {
                "type": ["object", "null"],
                "properties": dict.fromkeys(components, _NUMBER),
            },
            "log_density": _NUMBER,
            "anomaly_score": _NUMBER | {"description": "Minus the log density."},
            **({"anomaly": {"type": "boolean"}} if fitted.threshold else {}),
        },
    }
    cause = _content({"type": "object", "properties": {"detail": {"type": "string"}}})
    examples = {"one row": {"value": example}, "a batch": {"value": [example, example]}}
    return {
        "summary": "Membership probabilities and anomaly scores",
        "description": "Send a row, or a list of rows. Null is missing. Other keys are ignored.",
        "operationId": "predict",
        "requestBody": {"required": True, **_content(_one_or_many(row), examples=examples)},
        "responses": {
            "200": {"description": "One answer for each row", **_content(_one_or_many(answer))},
            "413": {"description": f"Over {max_bytes:,} bytes or {max_rows:,} rows", **cause},
            "422": {"description": "Bad input, with the cause", **cause},
        },
    }


def _one_or_many(schema: Mapping[str, object]) -> dict[str, object]:
    return {"oneOf": [schema, {"type": "array", "items": schema}]}


def _content(schema: Mapping[str, object], **more: object) -> dict[str, object]:
    return {"content": {"application/json": {"schema": schema, **more}}}
