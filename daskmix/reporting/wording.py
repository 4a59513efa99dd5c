"""Numbers and sentences as the first screen writes them."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from daskmix.plot.canvas import shorten

Words: TypeAlias = tuple[str, ...]
"""Plain text and the user's names in turn. It begins and ends with plain text."""
_REST = " for the rest"


def name_of(name: object) -> str:
    return shorten(name, 40)


def format_number(value: float, precision: float = math.inf) -> str:
    """A number to three digits, or to as many as show a difference of ``precision``."""
    if not 1e-6 <= abs(value) < 1e15:
        text = f"{0 if abs(value) < precision < math.inf else value + 0.0:.3g}"
    else:
        places = -math.floor(math.log10(abs(value) / 100))
        if 0 < precision < math.inf:
            needed = -math.floor(math.log10(max(precision, abs(value) * 1e-13)))
            places = max(needed, min(places, 0))
        text = f"{round(value, places) + 0.0:,.{max(places, 0)}f}"
        text = text.rstrip("0").rstrip(".") if "." in text else text
    return text.replace("-", "\N{MINUS SIGN}")


def format_total(total: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if 1 <= abs(total) / size < 1000:
            return f"{format_number(total / size)} {word}"
    return format_number(total, 1 if abs(total) >= 100 else math.inf)


def format_share(share: float) -> str:
    """A percentage that is 0 or 100 only if the share is."""
    share = round(share, 12) + 0.0
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    places = 1 if 0 < abs(share) < 0.0995 or 0.99 < share < 1 else 0
    return f"{share:.{places}%}".replace("-", "\N{MINUS SIGN}")


def comparison(own: str, others: str) -> str:
    """A group's figure beside that of all the other rows."""
    return f" ({own}, against {others}{_REST})"


def sentence(
    clauses: Sequence[Words], opening: str = "", brief: bool = False, last_joint: str = " and "
) -> Words:
    """The clauses as one sentence. Comparisons are cut short after the first, or if ``brief``."""
    words = [opening]
    for at, (first, *others) in enumerate(clauses):
        words[-1] += ("" if not at else last_joint if at == len(clauses) - 1 else ", ") + first
        words += others
    words[0] = words[0][:1].upper() + words[0][1:]
    words[-1] += "."
    comparisons = [at for at in range(0, len(words), 2) if _REST in words[at]]
    for at in comparisons if brief else comparisons[1:]:
        words[at] = words[at].replace(_REST, "").replace(", against", " against")
    medians = [at for at in range(0, len(words), 2) if "(typically " in words[at]]
    for at in medians if brief else medians[1:]:
        words[at] = words[at].replace("(typically ", "(")
    return tuple(words)
