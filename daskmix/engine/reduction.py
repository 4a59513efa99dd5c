"""Adding answers in one fixed tree, so that the total does not depend on who added what."""

from collections.abc import Iterable
from typing import Any


class Answers(list[Any]):
    """The answers of several queries, which add up place by place."""

    def __add__(self, other: Any) -> "Answers":  # type: ignore[override]
        return Answers(map(_plus, self, other))


def _plus(left: Any, right: Any) -> Any:
    """None is the answer of no rows."""
    return right if left is None else left if right is None else left + right


def tree_sum(answers: Iterable[Any]) -> Any:
    """Add neighbours in pairs, then pairs of pairs, holding only log(n) answers at a time."""
    stack: list[Any] = []
    for count, answer in enumerate(answers, start=1):
        while count % 2 == 0:
            answer, count = _plus(stack.pop(), answer), count // 2
        stack.append(answer)
    total = None
    while stack:
        total = _plus(stack.pop(), total)
    return total


def subtrees(leaves: int, largest: float) -> list[range]:
    """Split the leaves into runs whose sums, added by ``tree_sum``, give the very same total."""
    size = 1 << (max(int(largest), 1).bit_length() - 1)
    return [range(first, min(first + size, leaves)) for first in range(0, leaves, size)]
