"""Plain text for people."""

import math
import textwrap
from collections.abc import Iterable


def titled(lines: Iterable[tuple[str, str]]) -> str:
    """Each text wrapped beside its title. Those with no text are left out."""
    return "\n".join(
        textwrap.fill(
            text,
            100,
            initial_indent=f"{title:13}",
            subsequent_indent=" " * 13,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for title, text in lines
        if text
    )


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low` and below `high`."""
    low, high = float(low), float(high)
    first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(first, first + 17):
        for value in (round((low + high) / 2, digits), round(low, digits)):
            if low <= value < high:
                return value
    return low
