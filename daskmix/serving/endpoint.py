"""``POST /predict``, as a bare ASGI application: FastAPI's validation costs more than the model."""

from typing import Any

from pydantic_core import from_json, to_json
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from daskmix.core.errors import DataError
from daskmix.engine.threads import single_threaded_blas
from daskmix.serving.scoring import Batcher, Scorer

_BYTES_FOR_A_THREAD = 16_384  # a larger body would keep other requests waiting
_LONGEST_CAUSE = 1000


class _TooLarge(DataError):
    pass


class PredictEndpoint:
    """Reads a request's body within the limits, and answers it or says what is wrong."""

    def __init__(self, scorer: Scorer, max_bytes: int, max_rows: int) -> None:
        self._scorer, self._batcher = scorer, Batcher(scorer)
        self._max_bytes, self._max_rows = max_bytes, max_rows

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if (body := await self._body(scope, receive)) is None:
                return
            if len(body) > _BYTES_FOR_A_THREAD:
                content = await run_in_threadpool(self._answer_large, body)
            elif isinstance(given := _parse(body), dict):
                content = self._batcher.answer_now(given) or await self._batcher(given)
            else:
                content = self._answer(given)
            status = 200
        except DataError as error:
            status = 413 if isinstance(error, _TooLarge) else 422
            content = to_json({"detail": str(error)[:_LONGEST_CAUSE]})
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(content)),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    async def _body(self, scope: Scope, receive: Receive) -> bytearray | None:
        """The body, or None if the client has gone. No more than the limit is ever read."""
        for name, value in scope["headers"]:
            if name == b"content-length":
                self._check_size(int(value))
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            self._check_size(len(body))
            if not message.get("more_body"):
                return body
        return None

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise _TooLarge(f"the body is over {self._max_bytes:,} bytes; send smaller batches")

    def _answer_large(self, body: bytearray) -> bytes:
        with single_threaded_blas():
            return self._answer(_parse(body))

    def _answer(self, given: Any) -> bytes:
        if not isinstance(given, list):
            return self._scorer([given])
        if len(given) > self._max_rows:
            raise _TooLarge(
                f"the batch has {len(given):,} rows, and the limit is {self._max_rows:,}; "
                "send smaller batches"
            )
        return b"[%s]" % (self._scorer(given) if given else b"")


def _parse(body: bytearray) -> Any:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        advice = ""
        if b"NaN" in body or b"Infinity" in body:
            advice = "; JSON has no NaN or Infinity, so write a gap as null"
        raise DataError(f"the body is not valid JSON ({error}){advice}") from None
