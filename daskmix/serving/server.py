"""The server behind ``daskmix serve``: uvicorn, with a time limit for stalled clients."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

_LEAST_BYTES = 1024  # in each period, so that a trickle counts as a stall
_SECONDS_TO_FINISH = 3


def run_server(app: FastAPI, listener: socket.socket, timeout: float, access_log: bool) -> None:
    """Serve until a signal comes. A stalled client is dropped within ``timeout`` seconds."""
    config = uvicorn.Config(
        _with_direct_predictions(app),
        http=type("Connection", (_Connection,), {"period": timeout / 2}),
        ws="none",  # an upgraded connection would go unwatched
        log_level="info" if access_log else "warning",
        access_log=access_log,
        timeout_graceful_shutdown=2 * _SECONDS_TO_FINISH,
    )
    uvicorn.Server(config).run([listener])


def _with_direct_predictions(app: FastAPI) -> ASGIApp:
    """FastAPI's own middleware and routing take as long as the model does for one row."""
    endpoint = app.state.predict_endpoint

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        predicts = scope.get("path") == "/predict" and scope["method"] == "POST"
        await (endpoint if predicts else app)(scope, receive, send)

    return dispatch


class _Connection(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """A connection that is cut after a whole period in which it only waited for its client."""

    period: float
    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._begin_period()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)

    def shutdown(self) -> None:
        super().shutdown()
        self._timer.cancel()
        self._timer = self.loop.call_later(_SECONDS_TO_FINISH, self.transport.abort)

    def _begin_period(self) -> None:
        self._received, self._before = 0, self._state()
        self._timer = self.loop.call_later(self.period, self._end_period)

    def _state(self) -> tuple[object, int]:
        """The latest request, and the bytes of answers that the client has yet to take."""
        return self.cycle, self.transport.get_write_buffer_size()

    def _end_period(self) -> None:
        request, unsent = self.cycle, self.transport.get_write_buffer_size()
        computing = request and not (request.more_body or request.response_started or unsent)
        if computing or self._received >= _LEAST_BYTES or self._state() != self._before:
            self._begin_period()
        else:
            self.transport.abort()
