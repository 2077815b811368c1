"""Which columns are the observation, when the user does not say."""

import difflib
import re

import numpy as np
import polars as pl

from foretree.data.cells import listing, name_key
from foretree.data.transitions import Reading
from foretree.logs.endings import FLAG_NAMES
from foretree.logs.episodes import Episodes, is_clock, may_count
from foretree.logs.images import holds_images
from foretree.logs.layout import CONVENTIONAL
from foretree.logs.leaks import Cells, Outcomes, persists
from foretree.logs.rewards import RewardFormula
from foretree.logs.roles import Roles, is_next, twin
from foretree.logs.table import Table, coded
from foretree.support.errors import InputError

#: With fewer rows, values that count up or never repeat say nothing about a column.
ENOUGH_ROWS = 30
_SAMPLE = 10_000
_INDEX = re.compile(
    r"unnamed:_\d+|index|idx|row|row_?(number|no|nr|id)|#|level_0|__index_level_\d+__"
)
_ID = re.compile(r"(.+[_.])?(id|uuid)")
_PROPENSITY = re.compile(r".*propensity.*|action_prob(ability)?|pscore")


def twinned(table: Table, roles: Roles) -> list[str]:
    """The columns with a `next_` twin and no other role."""
    taken = roles.columns
    free = [n for n in table.names if n not in taken and name_key(n) not in CONVENTIONAL]
    twins = {name: found for name in free if not is_next(name) and (found := twin(table, name))}
    single = {name_key(n): n for n in free if n not in twins and not is_next(n)}
    claimed = set(twins.values())
    for name in free:
        base = name_key(name).removeprefix("next_")
        if twins and is_next(name) and name not in claimed and not table.find(base):
            for near in difflib.get_close_matches(base, single, n=1, cutoff=0.8):
                raise InputError(
                    f"{table.title} has a column {name!r} but no {base!r}. Did you mean it as the "
                    f"twin of {single[near]!r}? Rename it, or list it in ignore."
                )
    return [name for name in twins if not is_clock(table, name)]


def default_columns(
    episodes: Episodes,
    roles: Roles,
    twins: list[str],
    outcomes: Outcomes,
    rows: np.ndarray | None,
    reading: Reading,
) -> list[str]:
    """The twinned columns; without any, all that describe the state. `outcomes` are of `rows`."""
    table = episodes.table
    taken = roles.columns.union(filter(None, (twin(table, name) for name in twins)))
    formula = roles.reward if isinstance(roles.reward, RewardFormula) else None
    operands = set(formula.now.values()) | set(formula.ahead.values()) if formula else set()
    kept, leaks, weak, paired = [], {}, {}, set(twins)
    for name in table.names:
        if name in taken:
            continue
        if twins and name not in paired:
            reading.left_out[name] = "no next_ twin"
        elif not twins and (reason := _bookkeeping(episodes, name)):
            reading.left_out[name] = reason
        elif (cells := _comparable(table, name, rows)) is None:
            kept.append(name)
        elif (not twins or _is_suspect(name, cells, roles, outcomes)) and (
            role := outcomes.given_away(
                cells,
                labels=table.column(name).dtype == pl.String,
                reward=name not in operands,
            )
        ):
            leaks[name] = f"gives away the {role}"
        elif not twins and _numbers_rows(table, cells, rows):
            weak[name] = "index"
        else:
            kept.append(name)
    if formula and not twins:
        parts = _outcome_operands(table, roles, formula, outcomes, rows)
        weak |= {name: "gives away the reward" for name in kept if name in parts}
        kept = [name for name in kept if name not in parts]
    if not kept and (weak or len(table) < ENOUGH_ROWS):
        kept = list(weak or leaks)
    reading.left_out |= {name: why for name, why in (weak | leaks).items() if name not in kept}
    if not kept:
        why = listing(f"{name} ({reason})" for name, reason in reading.left_out.items())
        raise InputError(
            f"{table.title} has no column to observe. Left out: {why or 'none'}. Name the columns "
            "in observation; if there is just one state, add a constant column."
        )
    return kept


def _bookkeeping(episodes: Episodes, name: str) -> str | None:
    """Why a column is a record of the logging rather than of the state, if it is."""
    table, key = episodes.table, name_key(name)
    stored = table.raw(name)
    if is_next(name) or "_next_" in key:
        return "about the next step"
    if key in CONVENTIONAL or key in FLAG_NAMES or _PROPENSITY.fullmatch(key):
        return "named like a role"
    if _INDEX.fullmatch(key):
        return "index"
    if is_clock(table, name):
        return "timestamp"
    if stored.dtype in (pl.Binary, pl.Object) or (
        stored.dtype == pl.List and stored.list.len().drop_nulls().n_unique() > 1
    ):
        return "neither numbers nor labels"
    if stored.dtype.is_nested():
        return None
    if _ID.fullmatch(key):
        starts = stored.filter(pl.Series(episodes.first))
        count = stored.n_unique()
        if count == len(table) or count == len(starts) == starts.n_unique() > 1:
            return "identifier"
    column = table.values(name)
    if column.dtype == pl.String:
        unique = column.n_unique()
        many = unique >= ENOUGH_ROWS and unique > 0.9 * column.count()
        return "identifier or free text" if many and not holds_images(column) else None
    if may_count(name) and column.dtype.is_numeric():
        steps = np.diff(table.numbers(name))[~episodes.first[1:]]
        if (len(steps) and (steps > 0).all()) or table.numbers(name).min() > 1e9:
            return "timestamp"
    return None


def _comparable(table: Table, name: str, rows: np.ndarray | None) -> Cells | None:
    """A column's numbers in `rows`, with labels as codes; None if there is no such view of it."""
    column = table.column(name)
    if column.dtype == pl.String and len((labels := coded(column)).values) <= len(column) / 2:
        column = pl.Series(labels.places)
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return None

    def cells(count: int) -> np.ndarray:
        part = column.head(count) if rows is None else column.head(rows[:count][-1] + 1)
        numbers = part.cast(pl.Float64).to_numpy()
        return numbers if rows is None else numbers[rows[:count]]

    return cells


def _is_suspect(name: str, cells: Cells, roles: Roles, outcomes: Outcomes) -> bool:
    """A twin marks a column as state, which may well fix the action; so it takes more to doubt."""
    words = f"_{name_key(name)}_"
    return any(np.array_equal(cells(99), each) for each in outcomes.actions[:99].T) or any(
        f"_{name_key(role)}_" in words for role in (*roles.action, "reward")
    )


def _numbers_rows(table: Table, cells: Cells, rows: np.ndarray | None) -> bool:
    """Whether a column counts the rows, in the file or in order, whatever it is called."""
    column = cells(_SAMPLE)
    places = np.arange(len(column)) if rows is None else rows[:_SAMPLE]
    orders = [places] if table.origins is None else [places, table.origins[places]]
    counts = any(np.ptp(column - each) == 0 for each in orders)
    return bool(counts and len(column) >= ENOUGH_ROWS and column[0] % 1 == 0)


def _outcome_operands(
    table: Table, roles: Roles, formula: RewardFormula, outcomes: Outcomes, rows: np.ndarray | None
) -> set[str]:
    """The columns in the reward's formula that are results of the action rather than state.

    Those are all of them in a one-step log whose formula ignores the action (or nothing that is
    done could matter), and otherwise the terms of a plain sum such as revenue - cost.
    """
    names = set(formula.now.values())
    if roles.keys.per_row and names.isdisjoint(roles.action):
        return names
    columns = {name: _comparable(table, name, rows) for name in names}
    terms = {name: cells(_SAMPLE) for name, cells in columns.items() if cells}
    rewards, first = outcomes.rewards[:_SAMPLE], outcomes.first[:_SAMPLE]
    design = np.nan_to_num(np.column_stack([*terms.values(), np.ones(len(rewards))]))
    fitted = design @ np.linalg.lstsq(design, rewards)[0]
    if len(rewards) < 2 * design.shape[1] or np.ptp(rewards - fitted) >= 1e-6 * np.ptp(rewards):
        return set()
    return {name for name, each in terms.items() if not persists(each, first)}
