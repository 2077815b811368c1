"""Plain text for people."""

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
