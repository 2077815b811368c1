"""Arithmetic over named columns, written in SQL and computed in floating point.

A formula is a tree of the operations below. Each uses only NumPy's operators, ufuncs and `where`,
so a formula runs on arrays of any shape and on anything that traces NumPy. A blank is NaN, and a
condition is 1, 0 or blank, as in SQL's three-valued logic.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foretree.data.cells import TRUTH, Coded, folded, is_blank
from foretree.support.errors import InputError

#: A number, ("column", name), ("text", label), or an operation's name and its operands.
Node = float | tuple[Any, ...]
MAX_DEPTH = 200
_UNARY = "negative abs sign sqrt exp log1p log10 floor ceil trunc sin cos tan tanh"


def _truth(holds: Any, fails: Any) -> Any:
    return np.where(holds, 1.0, np.where(fails, 0.0, np.nan))


def _is_text(value: Any) -> bool:
    return isinstance(value, str | Coded) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "OU"
    )


def _mapped(labels: Any, function: Callable[[Any], float]) -> np.ndarray:
    column = Coded.of(labels)
    numbers = column.map(lambda x: np.nan if is_blank(x) else function(x), float)
    return numbers if labels is column else numbers.reshape(np.shape(labels))


def _number(value: Any) -> Any:
    """Labels such as `on` or `7` count as the numbers that they spell."""
    return _mapped(value, lambda x: float(TRUTH.get(folded(x), x))) if _is_text(value) else value


def _equal(a: Any, b: Any) -> Any:
    if _is_text(a) and _is_text(b):
        codes: dict[Any, int] = {}
        a, b = (_mapped(each, lambda x: codes.setdefault(x, len(codes))) for each in (a, b))
    a, b = _number(a), _number(b)
    return _truth(a == b, (a < b) | (a > b))


def _is_null(x: Any) -> Any:
    return np.where(np.isnan(_mapped(x, lambda _: 0) if _is_text(x) else x), 1.0, 0.0)


def _round(x: Any, digits: Any = 0.0) -> Any:
    """Halves go away from zero, as in SQL and in spreadsheets."""
    scale = np.power(10.0, digits)
    return np.sign(x) * np.floor(np.abs(x) * scale + 0.5) / scale


#: Each operation, by the name that a stored formula gives it, with its number of operands.
OPERATIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "null": (0, lambda: np.nan),
    "pi": (0, lambda: np.pi),
    **{name: (1, getattr(np, name)) for name in _UNARY.split()},
    **{name: (2, getattr(np, name)) for name in ("add", "subtract", "multiply", "divide")},
    "cbrt": (1, lambda x: np.sign(x) * np.power(np.abs(x), 1 / 3)),
    "ln": (1, np.log),
    "log2": (1, lambda x: np.log(x) / math.log(2)),
    "asin": (1, np.arcsin),
    "acos": (1, np.arccos),
    "atan": (1, np.arctan),
    "degrees": (1, lambda x: x * (180 / math.pi)),
    "radians": (1, lambda x: x * (math.pi / 180)),
    "not": (1, lambda x: _equal(x, 0.0)),
    "is_null": (1, _is_null),
    "mod": (2, np.fmod),
    "pow": (2, np.power),
    "log": (2, lambda base, x: np.log(x) / np.log(base)),
    "atan2": (2, np.arctan2),
    "round": (2, _round),
    "greatest": (2, np.fmax),
    "least": (2, np.fmin),
    "coalesce": (2, lambda a, b: np.where(np.isnan(a), b, a)),
    "nullif": (2, lambda a, b: np.where(a == b, np.nan, a)),
    "equal": (2, _equal),
    "less": (2, lambda a, b: _truth(a < b, a >= b)),
    "at_most": (2, lambda a, b: _truth(a <= b, a > b)),
    "and": (2, lambda a, b: _truth((abs(a) > 0) & (abs(b) > 0), (a == 0) | (b == 0))),
    "or": (2, lambda a, b: _truth((abs(a) > 0) | (abs(b) > 0), (a == 0) & (b == 0))),
    "if": (3, lambda condition, yes, no: np.where(abs(condition) > 0, yes, no)),
}


@dataclass(frozen=True)
class Formula:
    """An expression such as `-abs(T1 - 45)`, as a function of columns."""

    text: str  #: as the user wrote it
    tree: Node

    @classmethod
    def parse(cls, text: str) -> Self:
        from foretree.data.sql import parsed  # loading a policy needs no parser

        return cls(text, _checked(parsed(text)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(_names(self.tree)))

    def __call__(self, columns: Mapping[str, Any]) -> Any:
        """The value for `columns`, which broadcast together. Labels are compared exactly."""
        try:
            with np.errstate(all="ignore"):
                result = _number(_value(self.tree, columns))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"Cannot work out {self.text!r}: text can only be compared with text, by = or <>."
            ) from error
        if self.names:
            return result
        return np.full(np.broadcast_shapes(*(each.shape for each in columns.values())), result)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same formula over columns that are called otherwise."""

        def rename(node: tuple[Any, ...]) -> Node:
            return ("column", names.get(node[1], node[1])) if node[0] == "column" else node

        return replace(self, tree=_rewritten(self.tree, rename))

    def relabelled(self, meaning: Callable[[str, str], str | float]) -> Self:
        """With `meaning(column, label)` for each quoted label that is compared with a column.

        That gives a label its spelling in the column, or its code where the column holds codes.
        """

        def relabel(node: tuple[Any, ...]) -> Node:
            sides = {each[0]: each[1] for each in node[1:] if isinstance(each, tuple) and each[1:]}
            if node[0] != "equal" or sides.keys() != {"column", "text"}:
                return node
            label = meaning(sides["column"], sides["text"])
            other = ("text", label) if isinstance(label, str) else float(label)
            return ("equal", ("column", sides["column"]), other)

        return replace(self, tree=_rewritten(self.tree, relabel))

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, "tree": self.tree}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        if not isinstance(stored, dict) or not isinstance(stored.get("text"), str):
            raise InputError("A stored formula must have a text and a tree.")
        return cls(stored["text"], _checked(stored.get("tree")))


def _value(node: Node, columns: Mapping[str, Any]) -> Any:
    if not isinstance(node, tuple):
        return node
    if node[0] == "text":
        return node[1]
    if node[0] != "column":
        operands = [_value(each, columns) for each in node[1:]]
        takes_text = node[0] in ("equal", "is_null")
        return OPERATIONS[node[0]][1](*(operands if takes_text else map(_number, operands)))
    if node[1] not in columns:
        raise InputError(f"The formula needs a column {node[1]!r}.")
    column = columns[node[1]]
    # Whole numbers would wrap round, and booleans would add up to true.
    return column if _is_text(column) else column * 1.0


def _checked(node: Any, depth: int = 0) -> Node:
    if depth > MAX_DEPTH:
        raise InputError(f"A formula may be up to {MAX_DEPTH} operations deep.")
    match node:
        case int() | float() if abs(node) < 1e308:
            return float(node)
        case ["column" | "text" as kind, str(word)]:
            return kind, word
        case [str(name), *operands] if name in OPERATIONS and OPERATIONS[name][0] == len(operands):
            return name, *(_checked(each, depth + 1) for each in operands)
    raise InputError(f"A formula cannot hold {node!r:.60}.")


def _names(node: Any) -> Iterator[str]:
    if isinstance(node, tuple):
        if node[0] == "column":
            yield node[1]
        for each in node[1:]:
            yield from _names(each)


def _rewritten(node: Any, change: Callable[[tuple[Any, ...]], Node]) -> Any:
    if not isinstance(node, tuple):
        return node
    return change(tuple(_rewritten(each, change) for each in node))
