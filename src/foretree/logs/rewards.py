"""A reward given as a formula over a table's columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import TRUTH, Coded, LabelCodes, folded, name_key, suggestion
from foretree.data.formula import Formula
from foretree.logs.table import Table
from foretree.support.errors import InputError


@dataclass(frozen=True, eq=False)
class RewardFormula:
    formula: Formula
    now: dict[str, str]  #: the column for each name in the formula
    ahead: dict[str, str]  #: likewise for `next_` names that the following row supplies

    @property
    def columns(self) -> set[str]:
        return {*self.now.values(), *self.ahead.values()}

    def evaluate(self, table: Table, last: np.ndarray) -> np.ndarray:
        """Each row's reward. Rows marked `last` have no following row, so may get NaN."""
        operands = {name: _operand(table, column) for name, column in self.now.items()}
        for name, column in self.ahead.items():
            if isinstance(own := _operand(table, column), Coded):
                places = np.where(last, len(own.values), np.roll(own.places, -1))
                operands[name] = Coded([*own.values, None], places)
            else:
                operands[name] = np.where(last, np.nan, np.roll(own, -1))
        return np.broadcast_to(self.formula(operands), len(table))

    def lacks_reading(self, table: Table) -> np.ndarray:
        """The rows for which a cell that it reads is blank."""
        ahead = [np.roll(table.blanks(name), -1) for name in self.ahead.values()]
        return np.any([np.zeros(len(table)), *map(table.blanks, self.now.values()), *ahead], axis=0)

    def measured_after(self, actions: list[str]) -> "RewardFormula":
        """For rows whose readings follow their action: unless it says which, it means those."""
        if self.ahead:
            return self
        ahead = {name: column for name, column in self.now.items() if column not in actions}
        return replace(self, now={n: c for n, c in self.now.items() if n not in ahead}, ahead=ahead)

    def over(self, names: dict[str, str]) -> Formula | None:
        """The formula in terms of other names for the table's columns, if those are enough."""
        own = self.now | {name: f"next_{column}" for name, column in self.ahead.items()}
        if not names.keys() >= set(own.values()):
            return None
        return self.formula.renamed({name: names[column] for name, column in own.items()})


def read_rewards(table: Table, source: str | RewardFormula, last: np.ndarray) -> np.ndarray:
    """Each row's reward, or NaN. Rows marked `last` have no following row."""
    return table.numbers(source) if isinstance(source, str) else source.evaluate(table, last)


def reward_source(table: Table, given: str | float) -> str | RewardFormula:
    """The column called so, or else the formula that it spells."""
    text = str(given)
    if isinstance(given, str) and (found := table.find(text)):
        return found
    try:
        formula = Formula.parse(text)
    except InputError as error:
        hint = suggestion(text, table.names)
        raise InputError(f"The reward is not a column of {table.title}. {hint} {error}") from None
    now, ahead = dict[str, str](), dict[str, str]()
    for name in formula.names:
        if column := table.find(name):
            now[name] = column
        elif name_key(name).startswith("next_") and (column := table.find(name[len("next_") :])):
            (now if column in table.twins else ahead)[name] = table.twins.get(column, column)
        else:
            raise table.lacks(name, "reward")
    source = RewardFormula(formula, now, ahead)
    spelt = formula.relabelled(lambda name, label: _meaning(table, (now | ahead)[name], label))
    return replace(source, formula=spelt)


def _meaning(table: Table, name: str, label: str) -> str | float:
    """A quoted label as the column holds it."""
    if table.column(name).dtype == pl.String:
        labels = list(filter(None, table.categories(name).values))
        code = LabelCodes(labels).get(label)
        if code is None:
            table.reading.notes.append(
                f"The reward looks for {label!r}, which {name!r} never holds."
            )
            return label
        return str(labels[code])
    try:
        return float(TRUTH.get(folded(label), label))
    except ValueError:
        raise InputError(f"The reward compares {label!r} with the numbers in {name!r}.") from None


def _operand(table: Table, name: str) -> Any:
    if (column := table.column(name)).dtype == pl.String:
        return table.categories(name)
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(f"{table.title}: the reward needs a number or a label in {name!r}.")
    return table.numbers(name)
