"""Answering rows, and letting requests that arrive together share one E-step."""

import asyncio
from collections.abc import Sequence
from typing import Any

from daskmix.core.errors import DataError
from daskmix.engine.tiling import spans
from daskmix.estimators.general import Mixture
from daskmix.mixture.predictions import Prediction
from daskmix.serving.rows import block_of
from daskmix.serving.single import SingleRow, has_short_way

Answer = dict[str, Any]
_BLANK: Answer = {
    "label": -1,
    "component": None,
    "probabilities": None,
    "log_density": None,
    "anomaly_score": None,
}


class Scorer:
    """Gives what ``predict``, ``predict_proba`` and ``score_samples`` give, as JSON values."""

    def __init__(self, model: Mixture) -> None:
        self.encoding, self.components = model._fitted.encoding, [*map(str, model._labels)]
        self._predict = Prediction(model._fitted.model, ("probability", "log_density"))
        self._width = self._predict.width + len(self.encoding.features)
        self._single = SingleRow(model._fitted) if has_short_way(model._fitted) else None

    def at_once(self, row: dict[str, Any]) -> Answer | None:
        """The answer, if the row can take the short way."""
        found = self._single(row) if self._single else None
        return found and self._answer(found[0].index(max(found[0])), *found)

    def __call__(self, rows: Sequence[Any]) -> list[Answer]:
        block = block_of(rows, self.encoding.schema)
        answers = [_BLANK] * len(rows)
        for span in spans(len(rows), self._width) if len(rows) > 1024 else [None]:
            first = span.start if span else 0
            tile = self.encoding(block[span] if span else block, first)
            if not len(tile):
                continue
            shares, densities = self._predict(tile)
            places = range(len(tile)) if tile.kept is None else tile.kept.tolist()
            found = places, shares.argmax(axis=0).tolist(), shares.T.tolist(), densities.tolist()
            for place, label, own, density in zip(*found, strict=True):
                answers[first + place] = self._answer(label, own, density)
        return answers

    def _answer(self, label: int, shares: list[float], density: float) -> Answer:
        return {
            "label": label,
            "component": self.components[label],
            "probabilities": dict(zip(self.components, shares, strict=True)),
            "log_density": density,
            "anomaly_score": -density,
        }


class Pool:
    """Scores together the single rows that came in one turn of the event loop. None waits for more.

    It takes those with no short way. The general one costs as much for one row as for a hundred.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._waiting: dict[Any, list[tuple[Any, asyncio.Future[Answer]]]] = {}

    def __call__(self, row: Any) -> "asyncio.Future[Answer]":
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting[loop] = []
            loop.call_soon(lambda: self._answer(self._waiting.pop(loop)))
        self._waiting[loop].append((row, future := loop.create_future()))
        return future

    def _answer(self, waiting: list[tuple[Any, "asyncio.Future[Answer]"]]) -> None:
        if not (waiting := [each for each in waiting if not each[1].cancelled()]):
            return
        try:
            answers = self._scorer([row for row, _ in waiting])
        except Exception as error:
            if len(waiting) > 1 and isinstance(error, DataError):  # a bad row fails only itself
                self._answer(waiting[: len(waiting) // 2])
                self._answer(waiting[len(waiting) // 2 :])
            else:
                for _, future in waiting:
                    future.set_exception(error)
        else:
            for (_, future), answer in zip(waiting, answers, strict=True):
                future.set_result(answer)
