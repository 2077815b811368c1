"""The map from the user's actions to what learners see: codes 0, 1, ..., or numbers in [-1, 1]."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from foretree.data.cells import (
    CellError,
    Coded,
    Label,
    LabelCodes,
    as_array,
    is_blank,
    label_key,
    suggestion,
)
from foretree.data.names import by_name, lookup
from foretree.support.errors import InputError

MAX_ACTIONS = 1_000
#: More distinct whole numbers than this could as well be doses as labels, so the user must say.
MAX_GUESSED_LABELS = 10
#: Environments write the largest float32, or float64, where they mean no bound.
_UNBOUNDED = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class DiscreteActions:
    """A choice among labels. A label's code is its place in `labels`."""

    labels: tuple[Label, ...]

    def __post_init__(self) -> None:
        _check_count(len(self.labels))
        if not all(isinstance(label, Label) and not is_blank(label) for label in self.labels):
            raise InputError("Action labels must be text, numbers or booleans, and not blank.")
        if len(set(self.labels)) < len(self.labels):
            raise InputError(f"action_space names an action twice: {list(self.labels)}.")

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_numbers(self) -> bool:
        return all(isinstance(label, int | float) for label in self.labels)

    @cached_property
    def _codes(self) -> LabelCodes:
        return LabelCodes(self.labels)

    def _code(self, label: Any) -> int:
        return int(self._codes.get(label, -1))

    @cached_property
    def _array(self) -> np.ndarray:
        return _label_array(self.labels)

    def encode(self, actions: Any) -> np.ndarray:
        """The code of each label."""
        column = Coded.of(actions)
        codes = column.map(self._code, np.int32)
        if codes.min(initial=0) < 0:
            row = int(codes.argmin())
            label = column.values[column.places[row]]
            hint = suggestion(label, self.labels)
            raise CellError(row, "action", f"holds {label!r}, which is not in action_space. {hint}")
        return codes

    def label(self, code: int) -> Any:
        """One action, as a policy gives it."""
        return self.labels[code]

    def sent(self, code: int) -> Any:
        """One action, as an environment takes it."""
        return self.labels[code]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The label of each code."""
        return np.asarray(self._array.take(codes))

    def mask(self, allowed: Any, n_rows: int) -> np.ndarray:
        """Allowed actions as (rows, actions) booleans.

        They are given as flags in the order of `labels` (for all rows, or for each), as flags by
        label (a mapping, a data frame or one of its rows), or as labels.
        """
        named = allowed if isinstance(allowed, Mapping) else by_name(allowed)
        if named is not None:
            mask = np.zeros((n_rows, len(self)), bool)
            for code, values in zip(self._named(list(named)), named.values(), strict=True):
                if (flags := as_array(values)).shape not in ((), (1,), (n_rows,)):
                    raise InputError(f"allowed has {flags.size} flags for {n_rows} row(s).")
                mask[:, code] = _truths(flags)
            return mask
        given = as_array(list(allowed) if isinstance(allowed, Set | Iterator) else allowed)
        if given.ndim < 2 and not self._are_flags(given):
            given = np.isin(np.arange(len(self)), self._named(given))
        if given.shape not in ((len(self),), (1, len(self)), (n_rows, len(self))):
            raise InputError(f"allowed must have shape ({n_rows}, {len(self)}), not {given.shape}.")
        return np.broadcast_to(_truths(given), (n_rows, len(self)))

    def _are_flags(self, given: np.ndarray) -> bool:
        """Whether a flat sequence is a flag for each action, rather than some labels."""
        if given.dtype == bool:
            return given.size == len(self) or not isinstance(self.labels[0], bool)
        if given.size != len(self) or not _is_binary(given):
            return False
        # Gymnasium's masks are int8. Other zeros and ones are labels if they can be: [0, 1].
        codes = set(map(self._code, given.ravel().tolist()))
        return given.dtype == np.int8 or -1 in codes or len(codes) < given.size

    def _named(self, labels: Any) -> np.ndarray:
        try:
            return self.encode(labels)
        except CellError as error:
            raise InputError(f"allowed {error.problem}") from None


@dataclass(frozen=True)
class JointActions(DiscreteActions):
    """A choice in each of several columns. Each combination has a label: `fan=2, damper=0`."""

    names: tuple[str, ...]
    choices: tuple[tuple[Label, ...], ...]  #: for each label, what each column holds

    def __post_init__(self) -> None:
        super().__post_init__()
        parts = [part for choice in self.choices for part in choice]
        if list(map(len, self.choices)) != [len(self.names)] * len(self) or not all(
            isinstance(part, Label) for part in parts
        ):
            raise InputError(f"Each action needs a label for each of {list(self.names)}.")

    @classmethod
    def of(cls, names: Iterable[str], choices: Iterable[Iterable[Any]]) -> Self:
        names, rows = tuple(names), tuple(tuple(map(_plain, choice)) for choice in choices)
        labels = (", ".join(f"{n}={x}" for n, x in zip(names, row, strict=False)) for row in rows)
        return cls(tuple(labels), names, rows)

    def encode(self, actions: Any) -> np.ndarray:
        """The code of each label, or of each row of columns by name or in order."""
        if isinstance(actions, Coded):
            return super().encode(actions)
        if not hasattr(actions, "dtype") and (named := by_name(actions)) is not None:
            return super().encode(combined(lookup([(name, ()) for name in self.names], named)))
        rows = as_array(actions)
        if rows.shape[-1:] != (len(self.names),) or rows.flat[0] in self.labels:
            return super().encode(rows)
        return super().encode(combined(rows.reshape(-1, len(self.names)).T))

    def label(self, code: int) -> Any:
        return dict(zip(self.names, self.choices[code], strict=True))

    def is_by_column(self, action: Any) -> bool:
        """Whether `action` is one action as `Policy.act` gives it."""
        return isinstance(action, Mapping) and action.keys() == set(self.names)

    def by_column(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        """What each column holds for each code."""
        columns = zip(*self.choices, strict=True)
        return {
            name: _label_array(column).take(codes)
            for name, column in zip(self.names, columns, strict=True)
        }

    @cached_property
    def _parts(self) -> tuple[list[LabelCodes], dict[tuple[int, ...], int]]:
        """Each column's own labels, and each action by their codes."""
        columns = [LabelCodes(dict.fromkeys(each)) for each in zip(*self.choices, strict=True)]
        rows = (tuple(map(LabelCodes.get, columns, choice)) for choice in self.choices)
        return columns, {row: code for code, row in enumerate(rows)}

    def _code(self, label: Any) -> int:
        if not isinstance(label, tuple):
            pairs = (piece.partition("=") for piece in str(label).split(","))
            named = {name.strip(): value for name, _, value in pairs}
            if label in self.labels or named.keys() != set(self.names):
                return super()._code(label)
            label = tuple(map(named.get, self.names))
        columns, codes = self._parts
        return codes.get(tuple(map(LabelCodes.get, columns, label)), -1)


@dataclass(frozen=True)
class ArrayActions(JointActions):
    """Gymnasium's `MultiDiscrete` or `MultiBinary`: joint actions that are arrays of integers."""

    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @classmethod
    def between(cls, low: np.ndarray, counts: np.ndarray) -> Self:
        """Each number takes `counts` values from `low`, whose shape and type an action has."""
        _check_count(math.prod(counts.ravel().tolist()))
        ranges = (
            range(int(x), int(x) + int(n)) for x, n in zip(low.flat, counts.flat, strict=True)
        )
        joint = cls.of(_names(None, low.size), product(*ranges))
        return replace(joint, shape=low.shape, dtype=str(low.dtype))

    def encode(self, actions: Any) -> np.ndarray:
        if isinstance(actions, np.ndarray) and actions.dtype.kind in "iu":
            actions = actions.reshape(-1, len(self.names))
        return super().encode(actions)

    def label(self, code: int) -> Any:
        return self.arrays(np.array([code]))[0]

    sent = label

    def arrays(self, codes: np.ndarray) -> np.ndarray:
        """The action of each code, as the environment takes it."""
        return np.array([self.choices[c] for c in codes], self.dtype).reshape(-1, *self.shape)

    def _code(self, label: Any) -> int:
        return super()._code(label if isinstance(label, str | tuple) else (label,))


def combined(columns: Iterable[Any]) -> Coded:
    """Columns of labels as one column of tuples."""
    first, *rest = map(Coded.of, columns)
    values, places = [(value,) for value in first.values], first.places
    for column in rest:
        width = len(column.values)
        pairs = Coded.of(places.astype(np.int64) * width + column.places)
        values = [(*values[pair // width], column.values[pair % width]) for pair in pairs.values]
        places = pairs.places
    return Coded(values, places)


@dataclass(frozen=True)
class ContinuousActions:
    """Numbers between bounds, which learners see scaled to [-1, 1]."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str = "float64"

    def __post_init__(self) -> None:
        low, high = self._bounds
        if not len(low) == len(high) == len(self.names) == np.prod(self.shape):
            raise InputError("Each number in an action needs one low bound and one high bound.")
        if not ((low > -_UNBOUNDED) & (high < _UNBOUNDED) & (low <= high)).all():
            raise InputError(
                f"Actions need finite bounds, low first; got {self.low} to {self.high}. Give the "
                "limits that the actuator really has."
            )

    def __len__(self) -> int:
        return len(self.low)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low, float), np.array(self.high, float)

    def encode(self, actions: Any) -> np.ndarray:
        """Actions in the user's units as (rows, numbers), with the bounds at -1 and 1."""
        rows = as_array(actions)
        if rows.dtype == object or rows.size % len(self):
            raise InputError(
                f"A continuous action is {len(self)} number(s): {', '.join(self.names)}."
            )
        return np.asarray(self.scaled(rows.reshape(-1, len(self))))

    def scaled(self, rows: Any) -> Any:
        """`encode` for (rows, numbers) that need no check."""
        low, high = self._bounds
        return (2 * rows - (low + high)) / np.where(high > low, high - low, 1)

    def in_units(self, scaled: Any) -> Any:
        """The inverse of `scaled`, never outside the bounds."""
        low, high = self._bounds
        return np.minimum(np.maximum((scaled * (high - low) + (low + high)) / 2, low), high)

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse of `encode`, as (rows, *shape), never outside the bounds."""
        return np.asarray(self.in_units(scaled), self.dtype).reshape(-1, *self.shape)


ActionSpace = DiscreteActions | ContinuousActions


def bounded(
    low: Iterable[float], high: Iterable[float], names: tuple[str, ...] | None = None
) -> ContinuousActions:
    """Actions that are a row of numbers, each between its bounds."""
    lows, highs = tuple(map(float, low)), tuple(map(float, high))
    return ContinuousActions(lows, highs, _names(names, len(lows)), (len(lows),))


def is_declared(action_space: Any) -> bool:
    """Whether `action_space` gives the space itself, rather than leave some of it to the log."""
    return action_space is not None and not (
        isinstance(action_space, str) and action_space in ("discrete", "continuous")
    )


def declared_space(declared: Any, names: tuple[str, ...] | None = None) -> ActionSpace:
    """The space of a Gymnasium `Discrete` or `Box`, or of a list of labels."""
    if isinstance(declared, ContinuousActions) and names and len(names) == len(declared):
        return replace(declared, names=names)
    if isinstance(declared, ActionSpace):
        return declared
    if isinstance(declared, list | tuple | range | np.ndarray):
        if names and len(names) > 1 and all(np.ndim(each) == 1 for each in declared):
            return JointActions.of(names, list[Any](declared))
        return DiscreteActions(tuple(map(_plain, declared)))
    from gymnasium import spaces

    if isinstance(declared, spaces.Discrete):
        numbers = tuple(range(int(declared.start), int(declared.start + declared.n)))
        labelled = getattr(declared, "actions", None)  # as those of a model's environment are
        return labelled if isinstance(labelled, DiscreteActions) else DiscreteActions(numbers)
    if isinstance(declared, spaces.MultiDiscrete) and names and declared.shape == (len(names),):
        _check_count(math.prod(declared.nvec.tolist()))
        return JointActions.of(
            names, product(*map(range, declared.start, declared.start + declared.nvec))
        )
    if isinstance(declared, spaces.MultiDiscrete):
        return ArrayActions.between(declared.start, declared.nvec)
    if isinstance(declared, spaces.MultiBinary):
        return ArrayActions.between(np.zeros(declared.shape, np.int8), np.full(declared.shape, 2))
    if isinstance(declared, spaces.Box) and np.issubdtype(declared.dtype, np.floating):
        low, high = (tuple(bound.ravel().tolist()) for bound in (declared.low, declared.high))
        return ContinuousActions(
            low, high, _names(names, len(low)), declared.shape, str(declared.dtype)
        )
    raise InputError(
        "action_space must be a list of labels, 'discrete', 'continuous', or Gymnasium's Discrete, "
        f"MultiDiscrete, MultiBinary or a Box of floats; got {declared!r}."
    )


def infer_space(
    actions: np.ndarray | Coded, declared: Any, names: tuple[str, ...] | None = None
) -> ActionSpace:
    """The space of logged actions (rows, columns), asking for `declared` where it is not clear."""
    if is_declared(declared):
        return declared_space(declared, names)
    if not isinstance(actions, Coded) and actions.dtype.kind in "iuf":
        fractions = actions.dtype.kind == "f" and bool((actions != np.floor(actions)).any())
        if declared == "continuous" or (declared is None and fractions):
            return bounded(map(np.min, actions.T), map(np.max, actions.T), names)
    elif declared == "continuous":
        raise InputError("Continuous actions must be numbers.")
    column = as_labels(actions)
    if declared is not None or isinstance(column.values[0], str):  # else they may be amounts
        _check_count(len(column.values))
    labels = list(dict.fromkeys(column.values))
    joint = isinstance(labels[0], tuple)
    columns = list(map(_whole, zip(*labels, strict=True) if joint else [labels]))
    for values in map(set, columns if declared is None else ()):
        numbers = not any(isinstance(value, str) for value in values)
        if numbers and (len(values) > MAX_GUESSED_LABELS or float in map(type, values)):
            raise InputError(
                f"The actions are {len(values):,} different {'whole ' * (not joint)}numbers, which "
                "could be labels or amounts. Set action_space to 'discrete' or 'continuous', or to "
                "the labels or bounds."
            )
    choices = sorted(zip(*columns, strict=True), key=lambda row: list(map(_rank, row)))
    if joint:
        return JointActions.of(_names(names, len(columns)), choices)
    return DiscreteActions(tuple(label for (label,) in choices))


def as_labels(actions: np.ndarray | Coded) -> Coded:
    """Actions (rows, columns) as one column: of labels, or of tuples if there are several."""
    several = not isinstance(actions, Coded) and actions.shape[1] > 1
    return combined(np.asarray(actions).T) if several else Coded.of(actions)


def _whole(labels: Any) -> list[Any]:
    """2.0 as 2, unless it stands beside fractions."""
    fractions = any(isinstance(x, float) and not x.is_integer() for x in labels)
    return [int(x) if isinstance(x, float) and not fractions else x for x in labels]


def _label_array(labels: tuple[Label, ...]) -> np.ndarray:
    return np.array(labels, None if len(set(map(type, labels))) == 1 else object)


def _is_binary(values: np.ndarray) -> bool:
    return values.dtype != object and bool(((values == 0) | (values == 1)).all())


def _truths(flags: np.ndarray) -> np.ndarray:
    if flags.dtype != bool and not _is_binary(flags):
        raise InputError("allowed must hold true or false for each action, or be a list of labels.")
    return flags.astype(bool, copy=False)


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_ACTIONS:
        raise InputError(f"There are {count:,} actions; 1 to {MAX_ACTIONS:,} are allowed.")


def _rank(label: Label) -> tuple[Any, ...]:
    return (1, label_key(label), label) if isinstance(label, str) else (0, label)


def space_to_json(space: ActionSpace) -> dict[str, Any]:
    return asdict(space)


def space_from_json(stored: dict[str, Any]) -> ActionSpace:
    if "choices" in stored:
        parts = stored["names"], stored["choices"]
        if "shape" not in stored:
            return JointActions.of(*parts)
        return replace(ArrayActions.of(*parts), shape=tuple(stored["shape"]), dtype=stored["dtype"])
    kind: Any = DiscreteActions if "labels" in stored else ContinuousActions
    space: ActionSpace = kind(
        **{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    )
    return space


def _names(names: tuple[str, ...] | None, count: int) -> tuple[str, ...]:
    if names is not None and len(names) == count:
        return names
    return ("action",) if count == 1 else tuple(f"action_{i}" for i in range(count))


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label
