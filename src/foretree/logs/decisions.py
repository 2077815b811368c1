"""The actions that were taken, and those that were allowed."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from foretree.data.actions import (
    MAX_GUESSED_LABELS,
    ActionSpace,
    ContinuousActions,
    DiscreteActions,
    JointActions,
    combined,
    declared_space,
    is_declared,
)
from foretree.data.cells import CellError, Coded, label_key, listing
from foretree.logs import numerals
from foretree.logs.observations import nested_numbers
from foretree.logs.table import Table, coded
from foretree.support.errors import InputError

#: The columns that say which actions are allowed, by label or in a list.
Mask = Mapping[Any, str] | list[str]


def read_actions(table: Table, names: list[str], declared: ActionSpace | str | None) -> Any:
    """Labels, tuples of labels, or (rows, numbers)."""
    columns = [_column(table, name, declared) for name in names]
    if len(columns) == 1:
        return columns[0]
    continuous = isinstance(declared, ContinuousActions) or declared == "continuous"
    if not continuous and any(isinstance(x, Coded) or x.dtype == bool for x in columns):
        return combined(columns)
    return np.hstack(columns)


def declared_labels(names: list[str], space: Any) -> dict[str, tuple[str, ...]]:
    """For each of the action's columns, the text labels that were declared for it."""
    space = declared_space(space, tuple(names)) if is_declared(space) else None
    if not isinstance(space, DiscreteActions):
        return {}
    columns = (
        zip(*space.choices, strict=True) if isinstance(space, JointActions) else [space.labels]
    )
    return {
        name: tuple(dict.fromkeys(map(str, labels)))
        for name, labels in zip(names, columns, strict=False)
        if any(isinstance(label, str) for label in labels)
    }


def holds_amounts(table: Table, names: list[str]) -> bool:
    """Whether the action is sums of money, too many to be a list of prices."""
    paid = [
        n
        for n in names
        if table.is_text(n) and numerals.currencies(table.raw(n).head(100).cast(pl.String))
    ]
    distinct = (table.text(name).unique() for name in paid)
    return any(len(x) > MAX_GUESSED_LABELS and numerals.readings(x)[0].count() for x in distinct)


def _column(table: Table, name: str, declared: ActionSpace | str | None) -> Any:
    if table.raw(name).dtype.is_nested():
        numbers = nested_numbers(table, name).reshape(len(table), -1)
    else:
        discrete = isinstance(declared, DiscreteActions) or declared == "discrete"
        worded = table.is_text(name) and (declared is None or discrete)
        if worded and (labels := _labels(table, name, declared)) is not None:
            return labels
        column = table.values(name)
        if (column.dtype.is_integer() or column.dtype == pl.Boolean) and not column.has_nulls():
            return column.to_numpy()[:, None]
        numbers = table.numbers(name)[:, None]
    table.refuse(~np.isfinite(numbers).all(axis=1), name, "is blank or infinite.")
    return numbers


def _labels(table: Table, name: str, declared: ActionSpace | str | None) -> Coded | None:
    """A text column as labels, unless it holds numbers."""
    labels = table.categories(name)
    if None in labels.values:
        problem = "holds {}, a blank. If that is a label, list it in action_space."
        table.refuse(table.raw(name).cast(pl.String).str.strip_chars() == "", name, "is blank.")
        table.refuse(table.text(name).is_null(), name, problem)
    if table.labels.get(name):
        return labels
    if set(map(label_key, labels.values)) <= {"true", "false"}:
        return Coded([label_key(label) == "true" for label in labels.values], labels.places)
    distinct = pl.Series(labels.values)
    point, comma = numerals.readings(distinct)
    numeric = point.is_not_null() | comma.is_not_null()
    if not numeric.all():
        # A few odd cells among numbers are slips, and many amounts with units are no labels.
        amounts = len(distinct) > MAX_GUESSED_LABELS and numerals.has_units(distinct)
        doubtful = amounts or numerals.is_mostly(numeric, distinct)
        return None if doubtful and declared is None and name not in table.labels else labels
    # Where the source has types, text such as "007" is meant as text.
    typed = all(part.typed for part in table.parts)
    if typed and declared is None and distinct.str.contains(r"^-?\d+$").all():
        return labels
    return None


def mask_columns(table: Table) -> list[Mask]:
    """The columns for `allowed` and `next_allowed`, if any; the second by default the twins."""
    allowed, next_allowed = table.options.allowed, table.options.next_allowed
    if allowed is None:
        if next_allowed is not None:
            raise InputError("next_allowed needs allowed too.")
        return []
    now = _mask(table, allowed, "allowed")
    if next_allowed is not None:
        return [now, _mask(table, next_allowed, "next_allowed")]
    if len(twins := [table.twins[x] for x in columns_of(now) if x in table.twins]) < len(now):
        return [now]
    return [now, twins if isinstance(now, list) else dict(zip(now, twins, strict=True))]


def _mask(table: Table, given: Any, option: str) -> Mask:
    if isinstance(given, Mapping):
        return {label: table.select(name, option)[0] for label, name in given.items()}
    return table.select(given, option)


def columns_of(mask: Mask) -> list[str]:
    return mask if isinstance(mask, list) else list(mask.values())


def read_allowed(table: Table, columns: Mask, space: ActionSpace) -> np.ndarray:
    """(rows, actions) booleans, from a flag column for each action or one column of lists."""
    if not isinstance(space, DiscreteActions):
        raise InputError("allowed applies to discrete actions only.")
    if isinstance(columns, list):
        if len(columns) == 1 and (
            table.is_text(columns[0]) or table.raw(columns[0]).dtype.is_nested()
        ):
            return _listed(table, columns[0], space)
        columns = _by_label(columns, space)
    return space.mask({label: table.flags(name) for label, name in columns.items()}, len(table))


def _by_label(names: list[str], space: DiscreteActions) -> dict[Any, str]:
    """Each action's column: the one whose name ends in its label, or else the one in its place."""
    written = {name.partition("allowed_")[2]: name for name in names}  # as by `write_log`
    found = {label: written[str(label)] for label in space.labels if str(label) in written}
    for label in sorted(
        set(space.labels) - set(found), key=lambda each: (-len(str(each)), str(each))
    ):
        ending = re.compile(rf"(^|[_. ]){re.escape(label_key(label))}$")
        free = (name for name in names if name not in found.values())
        if name := next((name for name in free if ending.search(label_key(name))), None):
            found[label] = name
    if len(found) == len(space):
        return found
    if len(names) != len(space) or any(
        names.index(n) != space.labels.index(x) for x, n in found.items()
    ):
        raise InputError(
            f"allowed needs a column for each action ({listing(space.labels)}), in that order or "
            f"with a name that ends in its label; got {listing(names)}."
        )
    return dict(zip(space.labels, names, strict=True))


def _listed(table: Table, name: str, space: DiscreteActions) -> np.ndarray:
    """From lists of labels, lists of flags, or text such as `left|right`."""
    if table.is_text(name):
        pieces = table.text(name).str.extract_all(r"""[^,;|\[\]"' ][^,;|\[\]"']*""")
    else:
        pieces = table.raw(name).cast(pl.List(pl.String))
    lengths = pieces.list.len().fill_null(0).to_numpy().astype(int)
    rows = np.repeat(np.arange(len(table)), lengths)
    labels = coded(pieces.filter(pl.Series(lengths > 0)).explode())
    keys = set(map(label_key, labels.values))
    if keys <= {"0", "1", "true", "false"} and np.isin(lengths, (0, len(space))).all():
        mask = np.zeros((len(table), len(space)), bool)
        flags = labels.map(lambda cell: label_key(cell) in ("1", "true"), bool)
        mask[lengths > 0] = flags.reshape(-1, len(space))
        return mask
    if keys <= {"0", "1", "true", "false"} and not keys <= set(map(label_key, space.labels)):
        wrong = ~np.isin(lengths, (0, len(space)))
        table.refuse(wrong, name, f"must hold a flag for each of the {len(space)} actions.")
    try:
        codes = space.encode(labels)
    except CellError as error:
        raise table.fault(rows[error.row], name, error.problem) from None
    mask = np.zeros((len(table), len(space)), bool)
    mask[rows, codes] = True
    return mask
