"""How each episode ended, and which rows make a transition."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from foretree.data.cells import name_key
from foretree.data.transitions import BEFORE_GAP, CLOSING, CUT_OFF, UNKNOWN
from foretree.logs.episodes import Episodes
from foretree.logs.roles import Roles
from foretree.support.errors import InputError

#: Names of columns that look like end flags, but do not say which kind.
FLAG_NAMES = frozenset(
    {"done", "dones", "is_done", "terminal", "is_terminal", "timeout", "is_last", "end", "ended"}
)


@dataclass(frozen=True, eq=False)
class Endings:
    terminated: np.ndarray
    truncated: np.ndarray
    closing: np.ndarray  #: rows that only hold an episode's final observation


def find_endings(episodes: Episodes, roles: Roles, carried: bool) -> Endings:
    """Flags come first, then `time_limit`, then `episode_end`.

    `carried` says whether rows hold their own next observation.
    """
    table, last = episodes.table, episodes.last
    episode_end, time_limit = table.options.episode_end, table.options.time_limit
    closed = table.options.measured == "after"  # the actions have moved up from the last rows
    if roles.keys.per_row and not carried:
        return Endings(last, ~last, ~last)
    terminated, truncated = (
        table.flags(name).copy() if name else np.zeros(len(table), bool)
        for name in (roles.terminated, roles.truncated)
    )
    closing = last if closed else np.zeros_like(last) if carried else _closing(episodes, roles)
    ends = np.flatnonzero(last)
    at_limit = _at_limit(episodes, ends, closing, time_limit)
    if not roles.truncated and terminated[at_limit].all():
        terminated[at_limit] = False  # one `done` flag for both kinds of end
    truncated[at_limit] = True
    unflagged = ends[~(terminated | truncated)[ends]]
    if episode_end is None and not roles.terminated and time_limit is not None:
        episode_end = "terminal"
    if not roles.terminated:
        _ask(episodes, roles, unflagged, explained=episode_end is not None)
    if episode_end == "terminal":
        terminated[unflagged] = ~episodes.stops_early[unflagged]
    elif not (carried and roles.truncated):
        truncated[unflagged] = True
    rows = np.flatnonzero(closing & ~episodes.first)
    terminated[rows - 1] = terminated[rows] & ~episodes.breaks[rows - 1]
    terminated &= ~closing
    return Endings(terminated, truncated & ~terminated, closing)


def usable_rows(
    episodes: Episodes, endings: Endings, has_next: np.ndarray, unknown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are transitions, and the truncation flags once the others are gone.

    `unknown` marks rows whose action or result is not known, for a reason that the user gave.
    """
    usable = (has_next | endings.terminated) & ~unknown
    lost, last = ~(usable | endings.closing | unknown), episodes.last
    for rows, reason in (
        (endings.closing, CLOSING),
        (unknown & ~endings.closing, UNKNOWN),
        (lost & last, CUT_OFF),
        (lost & ~last, BEFORE_GAP),
    ):
        if rows.any():
            episodes.table.note_unused(rows, reason)
    if not usable.any():
        raise InputError(
            f"{episodes.table.title} holds no transition: no row has a next observation or ends "
            "an episode. Check episode and episode_end."
        )
    return usable, endings.truncated | (np.append(~usable[1:], False) & ~last)


def _closing(episodes: Episodes, roles: Roles) -> np.ndarray:
    """The last rows, if every episode has one that holds no action."""
    last = episodes.last
    ends = episodes.table.only(*roles.action).take(np.flatnonzero(last))
    blank = not (last & episodes.first).any() and all(ends.blanks(x).all() for x in roles.action)
    # Only the whole column shows whether a word such as None is a label.
    blank = blank and all(
        ends.raw(x).is_null().all() or episodes.table.blanks(x)[last].all() for x in roles.action
    )
    if blank and isinstance(roles.reward, str):
        rewards = episodes.table.numbers(roles.reward)
        if len(ends) == 1 and rewards[-1] == 0:
            return np.zeros_like(last)  # one blank is no pattern
        episodes.table.refuse(
            last & (np.abs(rewards) > 0),
            roles.action[0],
            "is blank, yet the row has a reward. If a row's reward is for the action in the row "
            f"before, set reward to 'next_{roles.reward}'.",
        )
    return last & blank


def _at_limit(
    episodes: Episodes, ends: np.ndarray, closing: np.ndarray, time_limit: int | None
) -> np.ndarray:
    if time_limit is None:
        return ends[:0]
    steps = ~closing + (0 if episodes.missed is None else episodes.missed)
    lengths = np.add.reduceat(steps, np.flatnonzero(episodes.first))
    if (lengths > time_limit).any():
        raise InputError(
            f"The episode that ends at {episodes.table.place(int(ends[lengths.argmax()]))} has "
            f"{lengths.max():,.0f} steps, more than time_limit, {time_limit:,}."
        )
    return np.asarray(ends[lengths == time_limit])


def _ask(episodes: Episodes, roles: Roles, unflagged: np.ndarray, explained: bool) -> None:
    """Refuse to guess why episodes end, or what a column such as `done` means."""
    table, hint, row = episodes.table, "", None
    if len(unflagged) and not explained and roles.keys.grouped and not roles.keys.per_row:
        row = int(unflagged[0])
    for name in table.names:
        if name_key(name) not in FLAG_NAMES or name in roles.columns:
            continue
        with suppress(InputError):
            unknown = table.flags(name) & ~(episodes.last & explained)
            if unknown.any():
                row = int(unknown.argmax())
                hint = (
                    f" Column {name!r} looks like an end flag: set terminated={name!r} if nothing "
                    f"follows its rows, or truncated={name!r}, or list it in ignore."
                )
    if row is not None:
        raise InputError(
            f"Nothing says why the episode at {table.place(row)} ends. Set episode_end='terminal' "
            "if nothing follows an episode's last row, episode_end='cutoff' if only the recording "
            "stopped, or time_limit if episodes of that length were cut off and shorter ones "
            f"ended.{hint}"
        )
