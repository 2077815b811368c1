"""Which column plays which part."""

from dataclasses import dataclass
from typing import Self

from foretree.data.cells import name_key
from foretree.logs.decisions import Mask, columns_of, mask_columns
from foretree.logs.layout import WEIGHT
from foretree.logs.options import RUN, listed
from foretree.logs.rewards import RewardFormula, reward_source
from foretree.logs.table import Table
from foretree.support.errors import InputError

PER_ROW, PER_FILE, ONE_RUN, ROW_ORDER = "per-row", "per-file", "one-run", "row-order"
_GROUPINGS = PER_ROW, PER_FILE, ONE_RUN


@dataclass(frozen=True)
class Keys:
    """What groups a table's rows into episodes, and what orders them."""

    episode: list[str]
    time: list[str]
    per_row: bool
    per_file: bool
    one_run: bool
    row_order: bool  #: whether the order in the file settles what `time` does not

    @classmethod
    def of(cls, table: Table) -> Self:
        episodes, words = _with_words(table, "episode", "episode", _GROUPINGS)
        times, order = _with_words(table, "time", "step", (ROW_ORDER,))
        per_row, per_file, one_run = (word in words for word in _GROUPINGS)
        if RUN in table.names and not (per_row or one_run):  # no episode spans two
            episodes, per_file = [RUN, *episodes], per_file or len(table.parts) > 1
        return cls(episodes, times, per_row, per_file, one_run, bool(order))

    @property
    def grouped(self) -> bool:
        return bool(self.episode or self.per_row or self.per_file or self.one_run)


@dataclass(frozen=True)
class Roles:
    keys: Keys
    action: list[str]
    reward: str | RewardFormula
    terminated: str | None
    truncated: str | None
    propensity: str | None
    masks: list[Mask]  #: for `allowed`, and for `next_allowed` if it has columns of its own
    ignored: list[str]

    @classmethod
    def of(cls, table: Table) -> Self:
        given, keys, masks = table.options, Keys.of(table), mask_columns(table)
        action = table.select("action" if given.action is None else given.action, "action")
        reward = reward_source(table, "reward" if given.reward is None else given.reward)
        if reward in action:
            raise InputError(f"Column {reward!r} cannot be both the action and the reward.")
        ended, cut, chance = (_one(table, x) for x in ("terminated", "truncated", "propensity"))
        ignored = [WEIGHT, RUN, *table.chosen("ignore")]
        return cls(keys, action, reward, ended, cut, chance, masks, ignored)

    @property
    def allowed(self) -> list[str]:
        return [name for mask in self.masks for name in columns_of(mask)]

    @property
    def reward_name(self) -> str:
        return self.reward if isinstance(self.reward, str) else self.reward.formula.text

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.terminated, self.truncated)))

    @property
    def columns(self) -> set[str]:
        single = (self.reward, self.terminated, self.truncated, self.propensity)
        several = self.action + self.allowed + self.ignored + self.keys.episode + self.keys.time
        return {name for name in (*single, *several) if isinstance(name, str)}


def _one(table: Table, option: str) -> str | None:
    if len(found := table.chosen(option)) > 1:
        raise InputError(f"{option} must be one column, not {found}.")
    return found[0] if found else None


def _with_words(
    table: Table, option: str, usual: str, known: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """An option's columns, and those of its entries that are words with a meaning of their own."""
    if (given := getattr(table.options, option)) is None:
        return listed(table.find(usual)), []
    entries = [
        piece.strip()
        for entry in listed(given)
        for piece in ([entry] if table.find(entry) else entry.split(","))
    ]
    words = {entry: name_key(entry).replace("_", "-") for entry in entries if not table.find(entry)}
    columns = [entry for entry in entries if words.get(entry) not in known]
    given_words = [word for word in words.values() if word in known]
    return table.select(columns, option) if columns else [], given_words
