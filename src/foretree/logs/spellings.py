"""Which spellings of a label are surely one: `Left` and `left.`, but not `Aa` and `aa`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from foretree.data.cells import label_key

_SHORT_WORDS = frozenset({"on", "no", "up", "go", "ok", "in", "hi", "lo"})


def spelling_groups(labels: Iterable[str]) -> list[list[str]]:
    """The labels that share their letters with another, each group in the given order."""
    groups = defaultdict[str, list[str]](list)
    for label in labels:
        groups[label_key(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]


def is_one_label(spellings: list[str]) -> bool:
    """Whether they differ at most as the capitals of words do.

    In a code, a unit or a genotype (`b1`, `mW`, `AAbb`), letter case can be the whole meaning.
    """
    letters = {tuple(re.findall(r"[^\W\d_]+", tidy(each))) for each in spellings}
    text = "".join(next(iter(letters))).casefold()
    is_word = text in _SHORT_WORDS or (len(text) > 2 and not re.fullmatch(r"((.)\2+)+", text))
    usual = all(w in (w.lower(), w.upper(), w.title()) for words in letters for w in words)
    return len(letters) == 1 or (is_word and usual)


def tidy(label: str) -> str:
    return unicodedata.normalize("NFC", label.replace("\0", "").strip())
