"""The options of `read_log`. Its signature, its help and the command line's are made from these."""

# ruff: noqa: RUF009
import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, wraps
from numbers import Real
from typing import Any, Concatenate, ParamSpec, TypeVar

from foretree.data.cells import name_key
from foretree.support.errors import InputError, require_whole

#: One column, or several as a list or separated by commas.
Names = str | Sequence[str]
#: Columns that have a role without being named.
CONVENTIONAL = ("action", "reward", "episode", "step", "terminated", "truncated", "propensity")
#: The column that numbers the runs of a file that holds several.
RUN = "(run)"
MAX_HISTORY = 1_000
_CHOICES = {
    "episode_end": ("terminal", "cutoff"),
    "measured": ("before", "after"),
    "decimal": (".", ","),
}
Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


def _option(meaning: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user says about a log."""

    action: Names | None = _option("One or more columns of labels, or of numbers.")
    reward: str | float | None = _option("A column, SQL such as '-abs(T1 - 45)', or 0 for none.")
    observation: Names | None = _option(
        "By default the columns with a next_ twin; without twins, all that can describe a state."
    )
    episode: Names | None = _option("The columns of its id, per-row, per-file or one-run.")
    time: Names | None = _option("Columns that order an episode's rows, or row-order.")
    terminated: str | None = _option("A flag for rows after which nothing follows.")
    truncated: str | None = _option("A flag for rows where only the record stops.")
    propensity: str | None = _option("The probability with which the logged action was chosen.")
    episode_end: str | None = _option("How episodes without a flag ended: terminal or cutoff.")
    time_limit: int | None = _option("Episodes of this length were cut off; shorter ones ended.")
    action_space: Any = _option("A list of labels, a Gymnasium space, discrete or continuous.")
    clip_actions: bool = _option("Move actions outside the bounds onto them.", False)
    allowed: Names | Mapping[Any, str] | None = _option(
        "A flag column for each action, or one column that lists the allowed ones."
    )
    next_allowed: Names | Mapping[Any, str] | None = _option(
        "The same for the next state; by default from twins or the following row."
    )
    history: int = _option("How many earlier rows, with their actions, join each observation.", 0)
    ignore: Names | None = _option("Columns to leave out of the default observation.")
    categorical: Names | None = _option("Columns of labels, to be kept exactly as written.")
    max_gap: float | None = _option("Rows further apart in time (dates: seconds) are not joined.")
    measured: str | None = _option("Whether a row's readings came before or after its action.")
    stages: Names | None = _option(
        "For one row per person: the action's column at each stage. Or, for each stage, the "
        "columns that become known and then the action, such as 'age,a1'."
    )
    dropouts: bool | None = _option("Whether episodes that stop with no outcome were lost to view.")
    pivot: Names | None = _option("For one row per reading: the columns of names, then of values.")
    interval: float | str | None = _option(
        "The time between decisions, such as 5min. Each column holds its latest reading."
    )
    time_discount: float | str | None = _option(
        "For unevenly spaced rows: a discount per unit of time, such as 0.99, or 0.99/d for dates. "
        "The policy then observes elapsed, and its discount is 1."
    )
    names: Names | None = _option("The columns' names, for a file with no header.")
    footer: int | None = _option("How many last rows of each file are no data, such as totals.")
    decimal: str | None = _option("The decimal mark, if the file does not make it clear.")
    missing: Sequence[Any] | None = _option("What stands for a blank, in place of the usual words.")
    time_format: str | None = _option("For dates that are not clear, such as '%d/%m/%Y %H:%M'.")
    encoding: str | None = _option("A text file's encoding, if it is not recognised.")
    sheet: str | None = _option("The sheet of a workbook, or the data frame in R data.")

    def __post_init__(self) -> None:
        for name, (one, other) in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, one, other):
                raise InputError(f"{name} must be {one!r} or {other!r}, not {given!r}.")
        for name, least in (("time_limit", 1), ("footer", 0)):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), least)
        require_whole("history", self.history, 0)
        if self.history > MAX_HISTORY:
            raise InputError(f"history is {self.history:,}; the limit is {MAX_HISTORY:,}.")
        if (gap := self.max_gap) is not None and not (isinstance(gap, Real) and float(gap) > 0):
            raise InputError(f"max_gap must be a number above 0, not {gap!r}.")

    @cached_property
    def header(self) -> list[str]:
        """`names` as a list."""
        names = listed(self.names)
        return names[0].split(",") if len(names) == 1 else names

    @cached_property
    def numeric(self) -> set[str]:
        """The keys of columns whose numbers count, even if a file has labels for them."""
        given = self.reward, self.terminated, self.truncated, self.propensity, self.time
        coded = listed(self.action_space) if isinstance(self.action_space, list | tuple) else []
        action = (self.action or "action") if coded and not self._action_may_be_text else None
        return _keys("reward", "terminated", "truncated", "step", action, *given)

    @cached_property
    def expected(self) -> set[str]:
        """The keys of all that may be a column's name. The header is found by them."""
        given = self.action, self.observation, self.episode, self.stages, self.pivot
        return self.numeric | _keys(CONVENTIONAL, *given)

    def is_verbatim(self, column: str) -> bool:
        """Whether a column's text is never a number, so that 1.1 is not 1.10."""
        labels = listed(self.categorical)
        names = [*listed(self.episode or "episode"), *labels, *(f"next_{x}" for x in labels)]
        names += listed(self.pivot)
        names += listed(self.action or "action") if self._action_may_be_text else []
        return any(matches(x, column) for name in names for x in (name, *name.split(",")))

    @property
    def _action_may_be_text(self) -> bool:
        if isinstance(space := self.action_space, str):
            return space == "discrete"
        return isinstance(space, list | tuple) and any(isinstance(x, str) for x in space)


def as_keywords(
    kind: Callable[Keywords, Options],
) -> Callable[[Callable[[Any, Options], Result]], Callable[Concatenate[Any, Keywords], Result]]:
    """Make a function of a source and `Options` take those as keywords, and document each."""

    def decorate(function: Callable[[Any, Options], Result]) -> Any:
        @wraps(function)
        def call(source: Any, **keywords: Any) -> Result:
            return function(source, Options(**keywords))

        signature, keywords = inspect.signature(function), inspect.signature(kind).parameters
        parameters = [signature.parameters["source"], *keywords.values()]
        vars(call)["__signature__"] = signature.replace(parameters=parameters)
        lines = (f"    {each.name}: {each.metadata['help']}" for each in fields(Options))
        call.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), *lines])
        return call

    return decorate


def listed(names: Any) -> list[str]:
    """An option that is one name, several or none, as a list."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in names] if several else [str(names)]


def matches(name: str, column: str) -> bool:
    """Whether `name` is the column's, that of its whole (`name.x`, `name_0`), or its pattern."""
    key = name_key(name)
    pattern = fnmatch.translate(key) if "*" in key else re.escape(key) + r"(\..+|_\d+)?$"
    return re.match(pattern, name_key(column)) is not None


def _keys(*options: Any) -> set[str]:
    """Of each entry whole, between its commas or quotes, and word by word; also without `next_`."""
    names = [name for option in options for name in listed(option)]
    text = ",".join(names)
    names += [*text.split(","), *text.split('"')[1::2], *re.findall(r"[\w.]+", text)]
    names += re.findall(r"\w+", text)
    return {key for x in set(names) for key in (name_key(x), name_key(x).removeprefix("next_"))}
