"""A reward given as a formula over a table's columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import TRUTH, Coded, folded, label_key, name_key, suggestion
from foretree.data.formula import Formula
from foretree.logs.table import Table, coded
from foretree.support.errors import InputError


@dataclass(frozen=True, eq=False)
class RewardFormula:
    formula: Formula
    now: dict[str, str]  #: the column for each name in the formula
    ahead: dict[str, str]  #: likewise for `next_` names that the following row supplies

    def evaluate(self, table: Table, last: np.ndarray) -> np.ndarray:
        """Each row's reward. Rows marked `last` have no following row, so may get NaN."""
        columns = {name: table.values(column) for name, column in self.now.items()}
        for name, column in self.ahead.items():
            columns[name] = table.values(column).shift(-1).set(pl.Series(last), None)
        operands = {name: _operand(table, column) for name, column in columns.items()}
        return np.broadcast_to(self.formula(operands), len(table))

    def over(self, names: dict[str, str]) -> Formula | None:
        """The formula in terms of other names for the table's columns, if those are enough."""
        own = self.now | {name: f"next_{column}" for name, column in self.ahead.items()}
        if not names.keys() >= set(own.values()):
            return None
        return self.formula.renamed({name: names[column] for name, column in own.items()})


def reward_source(table: Table, text: str) -> str | RewardFormula:
    """The column called `text`, or else the formula that it spells."""
    if found := table.find(text):
        return found
    try:
        formula = Formula.parse(text)
    except InputError as error:
        hint = suggestion(text, table.names)
        raise InputError(f"The reward is not a column of {table.title}. {hint} {error}") from None
    now, ahead = {}, {}
    for name in formula.names:
        if column := table.find(name):
            now[name] = column
        elif name_key(name).startswith("next_") and (column := table.find(name[len("next_") :])):
            ahead[name] = column
        else:
            raise table.lacks(name, "reward")
    source = RewardFormula(formula, now, ahead)
    spelt = formula.relabelled(lambda name, label: _meaning(table, (now | ahead)[name], label))
    return replace(source, formula=spelt)


def _meaning(table: Table, name: str, label: str) -> str | float:
    """A quoted label as the column holds it."""
    column = table.values(name)
    if column.dtype == pl.String:
        spellings = {label_key(each): each for each, _ in coded(column).tally()}
        return str(spellings.get(label_key(label), label))
    try:
        return float(TRUTH.get(folded(label), label))
    except ValueError:
        raise InputError(f"The reward compares {label!r} with the numbers in {name!r}.") from None


def _operand(table: Table, column: pl.Series) -> Any:
    if column.dtype == pl.String:
        labels = coded(column)
        spellings = {label_key(each): each for each, _ in labels.tally()}
        return Coded([each and spellings[label_key(each)] for each in labels.values], labels.places)
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(f"{table.title}: the reward needs a number or label in {column.name!r}.")
    return column.cast(pl.Float64).to_numpy()
