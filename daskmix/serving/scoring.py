"""Answering rows, and letting requests that arrive together share one E-step."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json

from daskmix.core.errors import DataError
from daskmix.engine.tiling import spans
from daskmix.mixture.predictions import Prediction
from daskmix.model.fitted import FittedMixture
from daskmix.serving.rows import block_of
from daskmix.serving.single import SingleRow, has_short_way

_BLANK = (
    b'{"label":-1,"component":null,"probabilities":null,"log_density":null,"anomaly_score":null}'
)


class Scorer:
    """Gives what ``predict``, ``predict_proba`` and ``score_samples`` give, as JSON.

    Numbers are put in a form, as a dict for each row would take longer than all else.
    """

    def __init__(self, fitted: FittedMixture) -> None:
        self.encoding, self.components = fitted.encoding, [*map(str, fitted.labels)]
        self._predict = Prediction(fitted.model, ("probability", "log_density"))
        self._width = self._predict.width + len(self.encoding.features)
        self._single = SingleRow(fitted) if has_short_way(fitted) else None
        names = [*map(to_json, self.components)]
        self._heads = [b'"label":%d,"component":%s' % pair for pair in enumerate(names)]
        shares = b",".join(name.replace(b"%", b"%%") + b":%s" for name in names)
        self._form = b'{%s,"probabilities":{' + shares + b'},"log_density":%s,"anomaly_score":%s}'

    def at_once(self, row: dict[str, Any]) -> bytes | None:
        """The answer, if the row can take the short way."""
        if not (found := self._single and self._single(row)):
            return None
        shares, density = found
        head = self._heads[shares.index(max(shares))]
        return self._form % (head, *_spelled([*shares, density, -density]))

    def __call__(self, rows: Sequence[Any], separator: bytes = b",") -> bytes:
        """An object for each row. None holds a line break."""
        block = block_of(rows, self.encoding.schema)
        forms, cells = [_BLANK] * len(rows), []
        for span in spans(len(rows), self._width) if len(rows) > 1024 else [None]:
            first = span.start if span else 0
            tile = self.encoding(block[span] if span else block, first)
            if not len(tile):
                continue
            shares, densities = self._predict(tile)
            labels = shares.argmax(axis=0)
            own = _spelled(np.vstack([labels, shares, densities, -densities]).T.ravel().tolist())
            own[:: len(shares) + 3] = map(self._heads.__getitem__, labels.tolist())
            cells += own
            for place in range(len(tile)) if tile.kept is None else tile.kept.tolist():
                forms[first + place] = self._form
        return separator.join(forms) % tuple(cells)


def _spelled(numbers: list[float]) -> list[bytes]:
    return to_json(numbers, inf_nan_mode="null")[1:-1].split(b",")


class Pool:
    """Scores together the single rows that came in one turn of the event loop. None waits for more.

    It takes those with no short way. The general one costs as much for one row as for a hundred.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._waiting: dict[Any, list[tuple[Any, asyncio.Future[bytes]]]] = {}

    def __call__(self, row: Any) -> "asyncio.Future[bytes]":
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting[loop] = []
            loop.call_soon(lambda: self._answer(self._waiting.pop(loop)))
        self._waiting[loop].append((row, future := loop.create_future()))
        return future

    def _answer(self, waiting: list[tuple[Any, "asyncio.Future[bytes]"]]) -> None:
        if not (waiting := [each for each in waiting if not each[1].cancelled()]):
            return
        try:
            answers = self._scorer([row for row, _ in waiting], b"\n").split(b"\n")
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
