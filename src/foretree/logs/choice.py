"""Which columns are the observation, when the user does not say.

A column is left out for its role or for what it holds, never for its name. Where it may be either
a cause or a result of the action, the user is asked.
"""

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs.endings import FLAG_NAMES
from foretree.logs.header import NAMELESS
from foretree.logs.images import holds_images
from foretree.logs.leaks import ENOUGH_ROWS, Outcomes, sample_rows
from foretree.logs.options import CONVENTIONAL
from foretree.logs.rewards import RewardFormula
from foretree.logs.roles import Roles
from foretree.logs.table import Table, coded
from foretree.logs.times import is_clock
from foretree.support.errors import InputError

LEAK, CHANCE, NO_TWIN, LATE = (
    *("gives away the reward", "the logged action's chance; see propensity"),
    *("no next_ twin", "after the last action"),
)
_IDENTIFIER = re.compile(r"(.+[_.])?(id|uuid|index)")
_PROPENSITY = re.compile(r"propensity_?score|action_prob(ability)?|pscore")
_END_OF_INTERVAL = re.compile(r"\]\((TimeStep|Hourly|Daily)\)$")
_REMEDY = (
    "If it was known before the action, set measured='before' or name it in observation. "
    "If not, list it in ignore."
)


def twinned(table: Table, roles: Roles) -> list[str]:
    """The columns with a `next_` twin and no other role."""
    taken, later = roles.columns, set(table.twins.values())
    free = [n for n in table.names if n not in taken and name_key(n) not in CONVENTIONAL]
    twins = [name for name in free if name in table.twins and name not in later]
    single = {name_key(n): n for n in free if n not in table.twins and n not in later}
    for key, name in single.items() if twins else ():
        others = [each for each in single if not each.startswith("next_")]
        base = key.removeprefix("next_")
        for near in difflib.get_close_matches(base, others, n=1, cutoff=0.8) * (base != key):
            raise InputError(
                f"{table.title} has a column {name!r} but no {base!r}. Did you mean it as the "
                f"twin of {single[near]!r}? Rename it, or list it in ignore."
            )
    return [name for name in twins if not is_clock(table, name)]


def observable(table: Table, used: set[str], twins: list[str], last: np.ndarray) -> list[str]:
    """The twinned columns; without any, all that can describe a state. `last` ends episodes."""
    taken = used.union(twins, map(table.twins.get, twins))
    free = [name for name in table.names if name not in taken]
    reasons = {name: NO_TWIN if twins else no_state(table, name, last) for name in free}
    if not twins and all(reasons.values()):  # then what numbers the rows may be a position
        reasons |= {name: None for name in free if reasons[name] == "row number"}
    if twins and not any(name_key(table.twins[name]).startswith("next_") for name in twins):
        for name in (name for name in free if not no_state(table, name, last)):
            raise InputError(
                f"{table.title}: {table.twins[twins[0]]!r} looks like the next value of "
                f"{twins[0]!r}, but {name!r} has no such twin. Set observation to the columns that "
                "were known before the action."
            )
    table.reading.left_out |= {name: why for name, why in reasons.items() if why}
    kept = twins or [name for name in free if not reasons[name]]
    for name in kept:
        named = _IDENTIFIER.fullmatch(name_key(name)) and table.values(name).dtype.is_numeric()
        if named and table.raw(name).n_unique() >= max(last.sum(), ENOUGH_ROWS):
            table.reading.notes.append(
                f"{name!r} is observed. If it is only an id, list it in ignore."
            )
    return kept


def no_state(table: Table, name: str, last: np.ndarray) -> str | None:
    """Why a column cannot be part of the state, if it cannot."""
    stored, key = table.raw(name), name_key(name)
    if name in table.twins.values():
        return "about the next step"
    if key in CONVENTIONAL:
        return "named like a role"
    if is_clock(table, name):
        return "timestamp"
    if stored.null_count() == len(table):
        return "empty"
    if stored.dtype in (pl.Binary, pl.Object) or (
        stored.dtype == pl.List and stored.list.len().drop_nulls().n_unique() > 1
    ):
        return "neither numbers nor labels"
    if stored.dtype.is_nested() or name in table.labels:
        return None
    with suppress(InputError):
        if key in FLAG_NAMES and np.array_equal(flags := table.flags(name), flags & last):
            return "end flag" if flags.all() or not last.all() else None
    column = table.values(name)
    if column.dtype == pl.String:
        unique = column.n_unique()
        many = unique >= ENOUGH_ROWS and unique > 0.9 * column.count()
        return "identifier or free text" if many and not holds_images(column) else None
    if not column.dtype.is_numeric():
        return None
    rows = sample_rows(len(table))
    numbers = column.gather(rows).cast(pl.Float64).to_numpy()
    if not (np.isfinite(numbers) & (numbers == np.floor(numbers))).all():
        return None
    if key.startswith(name_key(NAMELESS)):
        return "index with no name"
    orders = [rows] if table.origins is None else [rows, table.origins[rows]]
    counts = len(rows) >= ENOUGH_ROWS and any(np.ptp(numbers - each) == 0 for each in orders)
    return "row number" if counts else None


def sampled(table: Table, names: list[str], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Those columns that hold one number or label, in `rows`, with labels as codes."""
    columns = {name: table.column(name).gather(rows) for name in names}
    return {
        name: (coded(x).places if x.dtype == pl.String else x.to_numpy()).astype(float)
        for name, x in columns.items()
        if x.dtype.is_numeric() or x.dtype in (pl.String, pl.Boolean)
    }


@dataclass(frozen=True, eq=False)
class Timing:
    """Tells columns that were known before the action from its results, on a sample of rows."""

    table: Table  #: the whole log
    rows: np.ndarray
    numbers: dict[str, np.ndarray]  #: the candidates in `rows`, as `sampled` gives them
    roles: Roles
    outcomes: Outcomes  #: of `rows`

    @property
    def asks(self) -> bool:
        """False once the user has said when the readings were taken."""
        return self.table.options.measured is None

    def known_before(self, names: list[str]) -> list[str]:
        """`names` without those that must be results. Asks about those that may be."""
        results, places = (
            dict.fromkeys(self._result_in_formula(names), LEAK),
            self.table.names.index,
        )
        low, *_, high = sorted(map(places, self.roles.action * 2))
        for name in names:
            if self.outcomes.discrete and self.roles.keys.per_row and low < places(name) < high:
                self._doubt(name, "stands between the actions. If those are stages, set stages.")
            if name in results or (column := self.numbers.get(name)) is None:
                continue
            if self._is_reward(name, column):
                results[name] = LEAK
            elif self.outcomes.marks_action(column) and not self._is_forced(column):
                self._doubt(name, "gives away the action, as its cause or as its result.")
            elif _PROPENSITY.fullmatch(name_key(name)) and ((column > 0) & (column <= 1)).all():
                problem = f"may be the logged action's chance. If so, set propensity={name!r}."
                if self.outcomes.is_propensity(column):
                    results[name] = CHANCE
                    continue
                if self.outcomes.goes_with_action(column):
                    self._doubt(name, problem)
                self.table.reading.problems.append(f"Column {name!r} is observed, but {problem}")
        self.table.reading.left_out |= results
        return [name for name in names if name not in results]

    def check_row_order(self, names: list[str]) -> None:
        """Ask if the readings that the reward depends on seem to follow their row's action."""
        source, outcomes = self.roles.reward, self.outcomes
        if not self.asks or outcomes.follows.sum() < max(ENOUGH_ROWS, 0.9 * len(self.rows)):
            return  # no long runs
        suspects = names
        if isinstance(source, RewardFormula):
            names = [name for name in names if name in source.columns]
            costs = not set(self.roles.action).isdisjoint(source.columns)
            suspects = list(source.ahead.values()) or names * (not costs)
        columns = {n: self.numbers[n] for n in names if self.table.column(n).dtype.is_numeric()}
        for name in filter(columns.__contains__, suspects):
            others = list(columns.values())
            if isinstance(source, str):
                others = [columns[name]] * outcomes.fixes_reward(columns[name])
            if _END_OF_INTERVAL.search(name):
                sign = "is named as by EnergyPlus, which writes a row at the end of its interval"
            elif others and outcomes.answers_action(columns[name], others):
                sign = "moves with the action in its own row, and later rows show no answer to it"
            else:
                continue
            raise InputError(
                f"{self.table.title}: column {name!r} {sign}. If a row's readings were taken after "
                "its action, at the end of the interval, set measured='after'. If the action was "
                "chosen from them, set measured='before'."
            )

    def _is_reward(self, name: str, column: np.ndarray) -> bool:
        """Whether a column holds the reward. If it were known before, no action could matter."""
        source, outcomes = self.roles.reward, self.outcomes
        if isinstance(source, RewardFormula) and name in source.columns:
            return False
        if not outcomes.copies_reward(column, self.table.column(name).dtype == pl.String):
            return outcomes.totals_reward(column)
        if outcomes.persists(column) or outcomes.is_steered(column):
            self._doubt(name, "gives away the reward, as a state that earns it or a result.")
            return False
        return True

    def _is_forced(self, column: np.ndarray) -> bool:
        """Whether `column` only tells what was allowed, which is known before the action."""
        if not self.roles.allowed:
            return False
        offers = self.table.only(*self.roles.allowed).frame[self.rows].hash_rows()
        return pl.DataFrame([offers, pl.Series(column)]).n_unique() == offers.n_unique()

    def _result_in_formula(self, names: list[str]) -> list[str]:
        """The column of a formula such as `start - final` that the action brings about."""
        source, outcomes, place = self.roles.reward, self.outcomes, self.table.names.index
        if not isinstance(source, RewardFormula) or source.ahead:
            return []
        numbers = dict(self.numbers)
        terms = {n: numbers.pop(n) for n in names if n in source.columns & numbers.keys()}
        # An action may help some and harm others, and so leave a result's mean where it was.
        states = [x for x in numbers.values() if np.ptp(x) > 0 and not outcomes.goes_with_action(x)]
        states = states if outcomes.first.sum() >= ENOUGH_ROWS else []  # a run's rows are alike
        moved = [name for name, x in terms.items() if outcomes.goes_with_action(x, *states)]
        right = [name for name in terms if place(name) > min(map(place, self.roles.action))]
        later = [name for name in moved if name in right]
        if not outcomes.first.all():
            lasting = [n for n in moved if n not in later and outcomes.carries_over(terms[n])]
            lasting += [
                n for n in moved if outcomes.persists(terms[n]) or outcomes.is_steered(terms[n])
            ]
            moved, later = ([n for n in each if n not in lasting] for each in (moved, later))
        elif source.columns <= terms.keys() and len(ends := later or moved or [*terms][-1:]) == 1:
            # Were they all known before, the reward would be the same for every action.
            if right[-1:] in ([], ends):
                return ends
            moved = [*terms]  # the numbers point to one, and the order of the columns to another
        unclear = moved if source.columns.isdisjoint(self.roles.action) else later
        if unclear and self.asks:
            raise InputError(
                f"{self.table.title}: the reward reads {unclear}, which may be causes of the "
                "action or its results. List the results in ignore, and set measured='before' if "
                "any are not."
            )
        return []

    def _doubt(self, name: str, problem: str) -> None:
        if self.asks:
            raise InputError(f"{self.table.title}: column {name!r} {problem} {_REMEDY}")
