"""Text to category codes in a graph, forgiving the spellings that `label_key` forgives.

ONNX cannot normalise text without a locale, so each category becomes a regular expression for all
of its spellings.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from foretree.data.cells import label_key
from foretree.lookahead import Array


def category_codes(text: Array, categories: Sequence[str]) -> Array:
    """Each row's place in `categories`, or -1 for a blank or an unknown one."""
    patterns = [_spellings(category) for category in categories]
    # Laid out in a square, n categories are told apart by 2 sqrt(n) expressions.
    side = math.isqrt(len(patterns)) + 1
    lines = [patterns[start : start + side] for start in range(0, len(patterns), side)]
    columns = [patterns[start::side] for start in range(min(side, len(patterns)))]
    line, column = (_matches(text, groups) for groups in (lines, columns))
    return np.where(line.max(axis=1) > 0, side * line.argmax(axis=1) + column.argmax(axis=1), -1)


def _matches(text: Array, groups: list[list[str]]) -> Array:
    """(rows, groups): 1 where a row is one of a group's categories."""
    found, text = [], text[:, None]
    for group in groups:
        pattern = f"{_character(' ')}*{_either(group)}{_character(' ')}*"
        text.graph.make_room(len(pattern.encode()))
        found.append(text.then("RegexFullMatch", pattern=pattern, dtype=bool))
    return np.concatenate(found, axis=1).astype(np.int32)


def _spellings(category: str) -> str:
    """An expression for texts with this category's key. No other text matches it."""
    key, dot = label_key(category), _character(".")
    words = ("".join(map(_piece, re.findall("ss|.", word))) for word in key.split())
    endings = {"": "", ".": dot, ".0": f"{dot}{_character('0')}+"}
    allowed = [pattern for ending, pattern in endings.items() if label_key(key + ending) == key]
    loose = f"{_character(' ')}+".join(words) + _either(allowed)
    return _either([_escaped(category.strip()), loose])


@cache
def _piece(piece: str) -> str:
    """A character, whole or as a letter and its accents; or `ss`, which may be one character."""
    parts = unicodedata.normalize("NFD", piece)
    apart = "".join(map(_character, parts))
    return apart if len(parts) == 1 else _either([_character(piece), apart])


@cache
def _character(folded: str) -> str:
    """Any one character that folds to this."""
    return f"[{_escaped(_origins()[folded] or folded)}]"


@cache
def _origins() -> dict[str, str]:
    """For each folded text, the characters of Unicode's basic plane that become it."""
    origins = defaultdict[str, str](str)
    for character in map(chr, [*range(1, 0xD800), *range(0xE000, 0x10000)]):
        folded = unicodedata.normalize("NFKC", character).casefold()
        origins[" " if character.isspace() else folded] += character
    return origins


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or not c.isascii() else f"\\x{ord(c):02x}" for c in text)


def _either(patterns: Sequence[str]) -> str:
    return f"(?:{'|'.join(patterns)})"
