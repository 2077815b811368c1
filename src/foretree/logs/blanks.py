"""Rows that lack an action or a result: which are gaps or unknown, and which hide behind a code."""

import numpy as np
import polars as pl

from foretree.logs import choice
from foretree.logs.dropouts import Dropouts, ask_about_dropouts, find_dropouts, lacks_outcome
from foretree.logs.endings import Endings
from foretree.logs.episodes import Episodes
from foretree.logs.numerals import is_mostly, missing_codes
from foretree.logs.roles import Roles
from foretree.logs.table import Table
from foretree.support.errors import InputError


def offline(table: Table, roles: Roles, observed: list[str] | None) -> np.ndarray | None:
    """The rows that hold neither an action nor a reading. On a clock, all without an action."""
    clocked = table.options.interval is not None
    if not (clocked or any(table.raw(x).has_nulls() or _is_amount(table, x) for x in roles.action)):
        return None
    if not (blank := _unacted(table, roles)).any():
        return None
    if not clocked:
        if observed is None:
            last, used = np.ones(len(table), bool), roles.columns
            free = (x for x in table.names if x not in used and not choice.no_state(table, x, last))
            observed = [name for name in free if table.raw(name).n_unique() > 1]
        if table.options.episode_end == "cutoff" and not isinstance(roles.reward, str):
            observed = list(roles.reward.ahead.values()) or observed  # the weather may be logged on
        blank &= bool(observed)
        for name in [*observed, *([roles.reward] if isinstance(roles.reward, str) else [])]:
            blank &= table.blanks(name)
    return blank if 0 < blank.sum() < len(table) else None


def unknown_outcomes(
    episodes: Episodes, roles: Roles, endings: Endings, rewards: np.ndarray, observed: list[str]
) -> tuple[Dropouts | None, np.ndarray]:
    """Any dropouts, and the rows that may lack their action or result, as an option allows."""
    table, given = episodes.table, episodes.table.options
    if given.dropouts:
        unacted = _unacted(table, roles) & ~endings.closing
        lost = find_dropouts(episodes, endings.terminated, unacted, rewards, observed)
        return lost, lost.gone
    if given.interval is not None:
        if roles.flags:
            raise InputError("interval cannot hold end flags forward. Use episode and episode_end.")
        if isinstance(roles.reward, str):
            table.reading.notes.append(
                f"The reward {roles.reward!r} is paid at every tick, as a rate."
            )
        return None, np.isnan(rewards) & ~episodes.breaks
    unflagged = given.episode_end == "terminal" and not (given.stages or roles.terminated)
    if given.dropouts is None and unflagged:
        ask_about_dropouts(episodes, episodes.stops_early | lacks_outcome(episodes, rewards))
    failed = np.zeros(len(table), bool)
    if given.episode_end == "cutoff":  # in a run that goes on, a sensor fails now and then
        if not isinstance(roles.reward, str) and np.isnan(rewards[~episodes.breaks]).any():
            failed |= np.isnan(rewards) & roles.reward.lacks_reading(table)
        if all(_is_amount(table, name) for name in roles.action):
            failed |= _unacted(table, roles)
        failed &= ~episodes.breaks
        if 3 * failed.sum() > len(table):
            raise InputError(
                f"{failed.sum():,} rows lack an action or a reading for the reward, the first at "
                f"{table.place(int(failed.argmax()))}. If columns are logged in turn, set interval."
            )
    return None, failed


def refuse_codes(episodes: Episodes, roles: Roles, endings: Endings, observed: list[str]) -> None:
    """Ask about a number that seems to stand for a blank, unless `missing` has settled that."""
    table, reward = episodes.table, roles.reward
    is_listed = isinstance(
        table.options.action_space, list | tuple
    )  # then a code is refused anyway
    names = [*observed, *([] if is_listed else roles.action)]
    # Where episodes of several steps end, a reward such as -999 is as likely a crash's penalty.
    if episodes.first.all() or table.options.stages or not endings.terminated.any():
        names += [reward] if isinstance(reward, str) else sorted(reward.columns)
    for name in (x for x in names if table.options.missing is None and x not in table.labels):
        if _is_amount(table, name) and (codes := missing_codes(column := table.values(name))):
            problem = (
                "holds {}, far from its other numbers. If that stands for a blank, set missing to "
                f"{' and '.join(f'{x:.7g}' for x in codes)}. If it was measured, set missing to NA."
            )
            table.refuse((column.cast(pl.Float64) == codes[0]).fill_null(False), name, problem)


def _is_amount(table: Table, name: str) -> bool:
    """Whether a column starts with numbers, so that a word in it is no label."""
    if (head := table.raw(name).head(100)).dtype != pl.String or name in table.labels:
        return head.dtype.is_numeric()
    return is_mostly(head.str.contains(r"^\W*\d[\d.,eE+-]* *$"), head)


def _unacted(table: Table, roles: Roles) -> np.ndarray:
    return np.logical_or.reduce([table.blanks(name) for name in roles.action])
