"""How algorithms get answers without reading data themselves.

A *query* maps a tile to an answer that adds to the answers of other tiles. A *run* is a
generator that yields a list of queries and is sent their answers over all rows: one pass.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias, TypeVar

from daskmix.core.tile import Tile

T = TypeVar("T")


class Query(Protocol):
    """One that has ``only_weighs`` may be given repeated rows as one, with their total weight."""

    @property
    def width(self) -> int:
        """How many numbers for each row the query holds at once."""

    def __call__(self, tile: Tile) -> Any: ...


class Engine(Protocol):
    def answer(self, queries: Sequence[Query]) -> list[Any]:
        """Make one pass, and give each query's total."""


Run: TypeAlias = Generator[list[Query], list[Any], T]


def drive(run: Run[T], engine: Engine) -> T:
    """Give a run the answers that it asks for, until it returns."""
    answers: Any = None
    while True:
        try:
            queries = run.send(answers)
        except StopIteration as stop:
            return stop.value
        answers = engine.answer(queries)


def together(runs: Sequence[Run[T]]) -> Run[list[T]]:
    """Advance several runs side by side, so that they share their passes."""
    results: list[Any] = [None] * len(runs)

    def keeping(place: int) -> Run[None]:
        results[place] = yield from runs[place]

    waiting: list[tuple[Run[None], Any]] = [(keeping(i), None) for i in range(len(runs))]
    while True:
        asking = []
        for run, answers in waiting:
            with suppress(StopIteration):
                asking.append((run, run.send(answers)))
        if not asking:
            return results
        replies = iter((yield [query for _, queries in asking for query in queries]))
        waiting = [(run, [next(replies) for _ in queries]) for run, queries in asking]
