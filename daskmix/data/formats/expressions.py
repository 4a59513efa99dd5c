"""Steps in the query plan of a Dask DataFrame, which keep results with their rows.

The methods with a leading underscore are those that Dask asks of any expression.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import expr, new_collection
from dask.task_spec import Task, TaskRef

from daskmix.core.errors import DataError


class _RowWise(expr.Elemwise):
    _parameters = ["frame", "function", "meta"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    @property
    def _projection_columns(self) -> list[Hashable]:
        return [label for frame in self.dependencies() for label in frame.columns]

    def _divisions(self) -> Any:
        return self.frame.divisions

    def _task(self, name: Any, index: int) -> Task:
        parts = (TaskRef((frame._name, index)) for frame in (self.frame, *self.operands[3:]))
        return Task(name, self.operand("function"), index, *parts)


def map_frames(
    function: Callable[..., Any], frames: Sequence[dd.DataFrame], meta: pd.DataFrame | pd.Series
) -> Any:
    """``function(number, *partitions)`` of the frames, which must treat each row by itself.

    ``map_partitions`` would not do. Dask moves ``head`` below a sort for the columns of a frame
    but not for a mapped result, and may shuffle once more for a subset of the columns.
    """
    first, *others = (frame.expr for frame in frames)
    return new_collection(_RowWise(first, function, meta, *others))


def with_sort_keys(frame: dd.DataFrame) -> dd.DataFrame:
    """A choice of columns with those that the rows were sorted by, without which ``head`` fails."""
    whole = frame.expr
    while isinstance(whole, expr.Projection) and whole.frame.ndim == 2:
        whole = whole.frame
    sorts = [step for step in whole.walk() if type(step).__name__ == "SortValues"]
    keys = [key for step in sorts for key in step.by if key in whole.columns]
    return new_collection(whole)[list(dict.fromkeys([*frame.columns, *keys]))] if keys else frame


def _same(part: Any) -> Any:
    return part


class _Detached(expr.Blockwise):
    _parameters = ["frame"]  # noqa: RUF012
    operation = staticmethod(_same)

    def _simplify_up(self, parent: Any, dependents: Any) -> None:
        waiting, seen = [self], set()
        while waiting:
            step = waiting.pop()
            if isinstance(step, expr.MaybeAlignPartitions) and self._has_repeats():
                raise DataError(
                    "this result cannot be assigned to a frame whose index has repeats, since its "
                    "covariates were given by position; make them columns of the frame, or give "
                    "the frame a unique index"
                )
            later = {ref() for ref in dependents.get(step._name, ())} - seen - {None}
            seen |= later
            waiting += later

    def _has_repeats(self) -> bool:
        index = new_collection(self.frame).index
        return bool(index.nunique(dropna=False).compute() < len(index))


def guard_alignment(result: dd.DataFrame | dd.Series) -> Any:
    """A result that is no expression of its frame, and refuses to be misaligned with it.

    Without divisions, Dask aligns the two by shuffling both, which mixes up rows of one label.
    """
    if result.known_divisions or result.npartitions == 1:
        return result
    return new_collection(_Detached(result.expr))
