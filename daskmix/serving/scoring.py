"""Answering rows, and letting requests that arrive together share one E-step."""

import asyncio
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from pydantic_core import to_json

from daskmix.core.errors import DataError
from daskmix.engine.tiling import spans
from daskmix.model.fitted import FittedMixture
from daskmix.serving.rows import Row, RowEncoder, block_of

_FEWEST_IN_A_BATCH = 6  # fewer rows are quicker one by one
_ROWS_BETWEEN_TRIALS = 100
_BLANK = (
    b'{"label":-1,"component":null,"probabilities":null,"log_density":null,"anomaly_score":null'
)
_FLAGS = b',"anomaly":false}', b',"anomaly":true}'


class Scorer:
    """Gives what ``predict``, ``predict_proba`` and ``score_samples`` give, as JSON.

    The numbers go into a template, as building a dict for each row would take most of the time.
    """

    def __init__(self, fitted: FittedMixture) -> None:
        self.encoding, self.components = fitted.encoding, [*map(str, fitted.grouping.labels)]
        flags = ["anomaly"] if fitted.threshold else []
        self._predict = fitted.prediction("probability", "log_density", *flags)
        self._width = self._predict.width + len(self.encoding.features)
        self._encode_row = RowEncoder(self.encoding)
        names = [*map(to_json, self.components)]
        self._heads = [b'"label":%d,"component":%s' % pair for pair in enumerate(names)]
        entries = b",".join(name.replace(b"%", b"%%") + b":%s" for name in names)
        body = b'{%s,"probabilities":{' + entries + b'},"log_density":%s,"anomaly_score":%s'
        self._templates = [body + end for end in (_FLAGS if flags else [b"}"])]
        self._blank = _BLANK + (_FLAGS[0] if flags else b"}")

    def answer_one(self, row: Row) -> bytes | None:
        """The object for a complete, valid row, or None for any other."""
        if (tile := self._encode_row(row)) is None:
            return None
        probabilities, densities, *flags = self._predict(tile)
        own, density = probabilities.ravel().tolist(), densities.item()
        head = self._heads[own.index(max(own))]
        template = self._templates[flags[0].item() if flags else 0]
        return template % (head, *_as_json([*own, density, -density]))

    def __call__(self, rows: Sequence[Row], separator: bytes = b",") -> bytes:
        """A JSON object for each row. No object holds a line break."""
        block = block_of(rows, self.encoding.schema)
        templates, cells = [self._blank] * len(rows), []
        for span in spans(len(rows), self._width) if len(rows) > 1024 else [None]:
            first = span.start if span else 0
            tile = self.encoding(block[span] if span else block, first)
            if not len(tile):
                continue
            probabilities, densities, *flags = self._predict(tile)
            labels = probabilities.argmax(axis=0)
            numbers = np.vstack([labels, probabilities, densities, -densities])
            own = _as_json(numbers.T.ravel().tolist())
            own[:: len(probabilities) + 3] = map(self._heads.__getitem__, labels.tolist())
            cells += own
            places = range(len(tile)) if tile.kept is None else tile.kept.tolist()
            for place, flag in zip(places, flags[0].tolist() if flags else repeat(0), strict=False):
                templates[first + place] = self._templates[flag]
        return separator.join(templates) % tuple(cells)


def _as_json(numbers: list[float]) -> list[bytes]:
    return to_json(numbers, inf_nan_mode="null")[1:-1].split(b",")


class Batcher:
    """Scores together the single rows that arrive in one turn of the event loop.

    A batch costs little more than one row, and no request waits for others to arrive. But even
    putting an answer off to the end of the turn takes time. So after a small batch, the next rows
    are answered at once, until another batch is tried.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._rows_until_trial = scorer, 0
        self._waiting: dict[asyncio.AbstractEventLoop, list[tuple[Row, asyncio.Future[bytes]]]] = {}

    def answer_now(self, row: Row) -> bytes | None:
        """The row's answer, unless it should join a batch."""
        if not self._rows_until_trial:
            return None
        self._rows_until_trial -= 1
        return self._scorer.answer_one(row)

    def __call__(self, row: Row) -> asyncio.Future[bytes]:
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting[loop] = []
            loop.call_soon(self._end_turn, loop)
        self._waiting[loop].append((row, future := loop.create_future()))
        return future

    def _end_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self._waiting.pop(loop)
        self._rows_until_trial = _ROWS_BETWEEN_TRIALS if len(waiting) < _FEWEST_IN_A_BATCH else 0
        self._answer(waiting)

    def _answer(self, waiting: list[tuple[Row, asyncio.Future[bytes]]]) -> None:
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
