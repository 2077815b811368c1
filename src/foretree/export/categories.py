"""Text to category codes in a graph, forgiving the spellings that `label_key` forgives.

ONNX cannot normalise text without a locale, so each category becomes a regular expression for all
of its spellings.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from foretree.data.cells import label_key
from foretree.policy.explanation import UNSEEN
from foretree.regressors.networks import Array

_SPACE = r"[\pZ\t-\r\x1c-\x1f\x85]"  # what `str.split` splits at
_NOTHING = r"[^\s\S]"  # for a column that the log left blank
#: Variant characters, such as full-width letters, make an expression ten times as large. They are
#: spelled out up to this many characters in one category, and in all of a column's categories.
_LONGEST, _MOST_TEXT = 200, 20_000


def category_codes(text: Array, categories: Sequence[str]) -> Array:
    """Each row's place in `categories`, NaN for a blank, or `UNSEEN` for an unknown one."""
    is_small = sum(map(len, categories)) <= _MOST_TEXT
    keys = Counter(map(label_key, categories))
    patterns = [
        _spellings(each, is_small and len(each) <= _LONGEST)
        if keys[label_key(each)] == 1
        else _escaped(each.strip())  # only its spelling tells it from another
        for each in categories
    ]
    patterns = patterns or [_NOTHING]
    # Laid out in a square, n categories are told apart by 2 sqrt(n) expressions.
    side = math.isqrt(len(patterns)) + 1
    lines = [patterns[start : start + side] for start in range(0, len(patterns), side)]
    columns = [patterns[start::side] for start in range(min(side, len(patterns)))]
    line, column = (_matches(text, groups) for groups in (lines, columns))
    codes = (side * line.argmax(axis=1) + column.argmax(axis=1)).astype(np.float32)
    others = np.where(_matches(text, [[""]])[:, 0] > 0, np.float32("nan"), np.float32(UNSEEN))
    return np.where(line.max(axis=1) > 0, codes, others)


def _matches(text: Array, groups: list[list[str]]) -> Array:
    """(rows, groups): 1 where a row is one of a group's categories."""
    found, text = [], text[:, None]
    for group in groups:
        pattern = f"{_SPACE}*{_either(group)}{_SPACE}*"
        text.graph.make_room(len(pattern.encode()))
        found.append(text.then("RegexFullMatch", pattern=pattern, dtype=bool))
    return np.concatenate(found, axis=1).astype(np.int32)


def _spellings(category: str, variants: bool) -> str:
    """An expression for texts with this category's key. No other text matches it."""
    key, dot = label_key(category), _character(".")
    pieces = (_piece(piece, variants) for piece in re.findall("ss|.", key))
    endings = {"": "", ".": dot, ".0": f"{dot}{_character('0')}+"}
    allowed = [pattern for ending, pattern in endings.items() if label_key(key + ending) == key]
    loose = "".join(pieces) + _either(allowed)
    return _either([_escaped(category.strip()), loose])


@cache
def _piece(piece: str, variants: bool) -> str:
    """A character, whole or as a letter and its accents; or `ss`, which may be one character."""
    if piece == " ":
        return _SPACE + "+"
    parts = unicodedata.normalize("NFD", piece)
    apart = "".join(_character(part, variants) for part in parts)
    return apart if len(parts) == 1 else _either([_character(piece, variants), apart])


def _character(folded: str, variants: bool = True) -> str:
    """Any one character that folds to this; without `variants`, by its letter case alone."""
    origins = "".join(c for c in _origins()[folded] if variants or c.casefold() == folded)
    return f"[{_escaped(origins or folded)}]"


@cache
def _origins() -> dict[str, str]:
    """For each folded text, the characters of Unicode's basic plane that become it."""
    origins = defaultdict[str, str](str)
    for character in map(chr, [*range(1, 0xD800), *range(0xE000, 0x10000)]):
        origins[unicodedata.normalize("NFKC", character).casefold()] += character
    return origins


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or not c.isascii() else f"\\x{ord(c):02x}" for c in text)


def _either(patterns: Sequence[str]) -> str:
    return f"(?:{'|'.join(patterns)})"
