"""Checking the arguments that users pass."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_number(
    name: str,
    value: object,
    *,
    least: float = 0,
    below: float = math.inf,
    whole: bool = False,
    or_one_of: Collection[str | None] = (),
) -> None:
    """Refuse a value that is neither a number in the range nor one of the special values."""
    if isinstance(value, str | None) and value in or_one_of:
        return
    kind = Integral if whole else Real
    if isinstance(value, kind) and not isinstance(value, bool) and least <= value < below:  # type: ignore[operator]
        return
    wanted = f"a {'whole number' if whole else 'number'} of at least {least:g}"
    if below < math.inf:
        wanted += f" and below {below:g}"
    raise ValueError(
        f"{name} must be {' or '.join([wanted, *map(repr, or_one_of)])}, not {value!r}"
    )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; not {value!r}")
