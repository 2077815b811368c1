"""A reward given as an SQL expression over columns. Polars parses it, so no code is run."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from foretree.data.cells import label_key, name_key, suggestion
from foretree.logs.table import Table
from foretree.support.errors import InputError

MAX_LENGTH = 2_000
_ADVICE = (
    'Write SQL, such as -abs(T1 - 45) or -pow(error, 2), with "double quotes" round odd names.'
)


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    expression: pl.Expr
    now: dict[str, str]  #: the column for each name in the text
    ahead: dict[str, str]  #: likewise for `next_` names that the following row supplies

    def evaluate(self, table: Table, last: np.ndarray) -> np.ndarray:
        """Each row's reward. Rows marked `last` have no following row, so may get NaN."""
        columns = {name: self._operand(table, column) for name, column in self.now.items()}
        for name, column in self.ahead.items():
            columns[name] = self._operand(table, column).shift(-1).set(pl.Series(last), None)
        try:
            result = pl.DataFrame(columns).select(self.expression.cast(pl.Float64)).to_series()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot work out the reward {self.text!r}: {reason}") from error
        if len(result) not in (1, len(table)):
            raise InputError(f"The reward {self.text!r} must give one number for each row.")
        return np.broadcast_to(result.to_numpy(), len(table))

    def _operand(self, table: Table, name: str) -> pl.Series:
        """A column as wide numbers, which do not wrap round, or as labels spelt like the text."""
        column = table.values(name)
        if column.dtype.is_numeric():
            return column.cast(pl.Float64).fill_nan(None)
        quoted = {each.replace("''", "'") for each in re.findall(r"'((?:[^']|'')*)'", self.text)}
        if column.dtype != pl.String or not quoted:
            return column
        spellings = {label_key(each): each for each in sorted(quoted)}
        others = set(column.unique().drop_nulls()) - quoted
        return column.replace({x: spellings.get(label_key(x), x) for x in others})


def reward_source(table: Table, text: str) -> str | Formula:
    """The column called `text`, or else the formula that it spells."""
    if found := table.find(text):
        return found
    # A subquery could read other files.
    if len(text) > MAX_LENGTH or re.search(r"(?i)\b(select|from|with|table)\b", _unquoted(text)):
        raise InputError(
            f"reward must be a column, or an expression of up to {MAX_LENGTH:,} characters "
            "with no query in it."
        )
    try:
        expression = pl.sql_expr(f"({_quoted(table, text)})")  # bare, "a b" would rename a
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The reward {text!r} is not a column of {table.title}. "
            f"{suggestion(text, table.names)} Nor is it an expression ({reason}). {_ADVICE}"
        ) from error
    now, ahead = {}, {}
    for name in expression.meta.root_names():
        if column := table.find(name):
            now[name] = column
        elif name_key(name).startswith("next_") and (column := table.find(name[len("next_") :])):
            ahead[name] = column
        else:
            raise table.lacks(name, "reward")
    return Formula(text, expression, now, ahead)


def _unquoted(text: str) -> str:
    return re.sub(r"'[^']*'|\"[^\"]*\"", "", text)


def _quoted(table: Table, text: str) -> str:
    """`text` with quotes round the names of nested fields, such as state.angle."""
    return re.sub(
        r"'[^']*'|\"[^\"]*\"|([^\W\d]\w*(?:\.\w+)+)",
        lambda m: f'"{m[1]}"' if m[1] and table.find(m[1].removeprefix("next_")) else m[0],
        text,
    )
