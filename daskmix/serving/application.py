"""The web application around a model."""

from typing import Any

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.routing import Route

from daskmix import __version__
from daskmix.core.options import check_number
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.serving.description import example_row, levels_of, predict_operation
from daskmix.serving.endpoint import PredictEndpoint
from daskmix.serving.rows import kinds_of
from daskmix.serving.scoring import Scorer


def create_app(
    model: ModelLike, *, max_bytes: int = 4_000_000, max_rows: int = 10_000, unseen: str = "error"
) -> FastAPI:
    """A FastAPI application with ``POST /predict``, ``GET /model``, ``/health`` and ``/docs``.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
        A later fit of the estimator does not change what is served.
    max_bytes, max_rows : int
        A request with more is refused with status 413.
    unseen : {"error", "missing"}, default="error"
        Whether a level that the fit did not see is refused with status 422, or is taken as null.
        With ``"missing"``, a row with a null covariate is scored with weights averaged over it.
        With ``"missing"``, a row with a null covariate is scored too, with averaged weights.

    Notes
    -----
    A row is a JSON object with every feature, covariate and per-row input by name; other keys are
    ignored. Unnamed features are ``x0``, ``x1``, ... and unnamed covariates ``z0``, ``z1``, ...
    Numbers are in the input's units, durations in seconds, and dates in UTC unless they have a
    zone. A row with no feature, or with a null covariate or predictor, gets the label -1 and nulls.
    One bad row fails its whole batch.

    For a model with clusters, ``label``, ``component`` and ``probabilities`` refer to the clusters.
    If the model has an anomaly threshold, each answer has the flag ``anomaly``.

    ``/predict`` is a bare ASGI route, so middleware applies to it but FastAPI's dependencies
    do not.
    """
    check_number("max_bytes", max_bytes, least=1, whole=True)
    check_number("max_rows", max_rows, least=1, whole=True)
    fitted = fitted_mixture(model).with_unseen(unseen)
    scorer = Scorer(fitted)
    # Kernels are compiled on first use, which no request should wait for.
    example = example_row(fitted)
    scorer.answer_one(example)
    scorer([example])
    scorer([example, example | {fitted.encoding.schema.features[0]: None}])

    # The page's scripts are served from here too, so that it works without the internet.
    app: FastAPI = FastAPIOffline(title="daskmix", version=__version__, redoc_url=None)
    endpoint = app.state.predict_endpoint = PredictEndpoint(scorer, max_bytes, max_rows)
    app.router.routes.insert(0, Route("/predict", endpoint, methods=["POST"]))

    @app.get("/health", summary="Whether the server is up")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model", summary="The model's columns and components, and the limits")
    async def describe_model() -> dict[str, Any]:
        return {
            "columns": kinds_of(fitted.encoding.schema),
            "levels": levels_of(fitted),
            "weights": dict(zip(scorer.components, fitted.grouping.shares.tolist(), strict=True)),
            "anomaly_threshold": fitted.threshold and fitted.threshold.log_density,
            "unseen": unseen,
            "example": example,
            "max_bytes": max_bytes,
            "max_rows": max_rows,
        }

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    generated = app.openapi
    operation = predict_operation(fitted, scorer.components, max_bytes, max_rows)

    def openapi() -> dict[str, Any]:
        document = generated()
        return document | {"paths": {"/predict": {"post": operation}, **document["paths"]}}

    app.openapi = openapi  # type: ignore[method-assign]
    return app
