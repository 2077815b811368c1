"""Which column plays which part."""

from dataclasses import dataclass

from foretree.data.cells import name_key
from foretree.logs.rewards import RewardFormula
from foretree.logs.table import Names, Table, listed
from foretree.support.errors import InputError

PER_ROW, PER_FILE, ROW_ORDER = "per-row", "per-file", "row-order"


@dataclass(frozen=True)
class Keys:
    """What groups a table's rows into episodes, and what orders them."""

    episode: list[str]
    time: list[str]
    per_row: bool
    per_file: bool
    row_order: bool  #: whether the order in the file settles what `time` does not

    @classmethod
    def of(cls, table: Table, episode: Names | None, time: Names | None) -> "Keys":
        episodes, words = _with_words(table, episode, "episode", "episode", (PER_ROW, PER_FILE))
        times, order = _with_words(table, time, "time", "step", (ROW_ORDER,))
        return cls(episodes, times, PER_ROW in words, PER_FILE in words, bool(order))

    @property
    def grouped(self) -> bool:
        return bool(self.episode or self.per_row or self.per_file)


@dataclass(frozen=True)
class Roles:
    keys: Keys
    action: list[str]
    reward: str | RewardFormula
    terminated: str | None
    truncated: str | None
    propensity: str | None
    allowed: list[str]  #: with `next_allowed`
    ignored: list[str]

    def __post_init__(self) -> None:
        if self.reward in self.action:
            raise InputError(f"Column {self.reward!r} cannot be both the action and the reward.")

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


def one_column(table: Table, given: str | None, option: str) -> str | None:
    """The column given for `option`, or else the one called so, if there is one."""
    if given is None:
        return table.find(option)
    if len(found := table.select(given, option)) > 1:
        raise InputError(f"{option} must be one column, not {found}.")
    return found[0]


def _with_words(
    table: Table, given: Names | None, option: str, usual: str, known: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """An option's columns, and those of its entries that are words with a meaning of their own."""
    if given is None:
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
