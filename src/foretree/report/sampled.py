"""A bounded sample of a log, beside what the policy would have done there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import CellError, listing
from foretree.data.schema import Field, Schema
from foretree.data.split import Split
from foretree.data.transitions import Transitions
from foretree.estimators.target_policy import TargetPolicy, restacked
from foretree.policy.explanation import column_fields, noticing, unusual_rows
from foretree.policy.policy import Policy
from foretree.report.drawing import number, short

_ROWS, _CELLS, _OPTIONS = 3000, 2**23, 50  # budgets
#: Continuous actions count as the same if each number is within this share of its range.
TOLERANCE = 0.1
_MOST_NUMBERS = 64  # fields with more, and with two axes or more, are images


class Column(NamedTuple):
    """One of the observation's columns. Categories are codes, and blanks are NaN."""

    place: int
    name: str
    categories: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class SampledDecisions:
    """Rows in random order. Actions are codes (rows,), or encoded numbers (rows, numbers)."""

    target: TargetPolicy
    rows: np.ndarray  #: (rows, columns), stacked by the policy's schema
    allowed: np.ndarray | None
    logged: np.ndarray
    held_out: np.ndarray  #: booleans: the rows that test rules, rather than make them
    unusual: float | None  #: the share that is unlike the policy's training data
    stages: np.ndarray | None  #: each row's, from 0, if episodes are a few stages
    effort: float  #: below 1 for a policy whose decisions are costly: ask it that much less

    @classmethod
    def of(cls, policy: Any, data: Transitions, stages: np.ndarray | None = None) -> Self:
        """`policy` is a Policy, or one discrete action's label."""
        ours = isinstance(policy, Policy)
        schema, effort = (policy.schema, _effort(policy)) if ours else (data.schema, 1.0)
        count = min(len(data), int(_ROWS * effort), max(_CELLS // len(schema.columns), 600))
        rng = np.random.default_rng(0)
        part = data[picked := rng.choice(len(data), count, replace=False)]
        unusual = None
        if ours and policy.familiar is not None:
            noticed = restacked(part.observations, data.schema, noticing(schema))
            unusual = float(unusual_rows(policy.familiar, schema, noticed).mean())
        rows = restacked(part.observations, data.schema, schema).reshape(count, -1)
        space, logged, allowed = _shared_actions(policy, part)
        order, held_out = np.argsort(picked), np.empty(count, bool)
        held_out[order] = Split.of(part.episodes[order], rng).held_out(0)
        stages = None if stages is None else stages[picked]
        return cls(
            TargetPolicy(policy, schema, space),
            rows,
            allowed,
            logged,
            held_out,
            unusual,
            stages,
            effort,
        )

    @property
    def schema(self) -> Schema:
        return self.target.schema

    @property
    def discrete(self) -> bool:
        return isinstance(self.target.space, DiscreteActions)

    @cached_property
    def chosen(self) -> np.ndarray:
        """The policy's action in each row."""
        return self.ask(self.rows, np.arange(len(self.rows)))

    def ask(self, rows: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """The policy's actions in altered copies of the rows `origins`; -1 if none is allowed."""
        allowed = None if self.allowed is None else self.allowed[origins]
        decisions = self.target(rows.reshape(len(rows), *self.schema.shape), allowed)
        if not self.discrete:
            return decisions
        return np.where(decisions.any(axis=1), decisions.argmax(axis=1), -1)

    @cached_property
    def features(self) -> np.ndarray:
        return self.schema.features(self.rows)

    def options(self, actions: np.ndarray) -> np.ndarray:
        """Actions that stand for these: the commonest, or the median and a random few."""
        if self.discrete:
            return commonest(actions)[:_OPTIONS]
        return np.vstack([np.median(actions, axis=0), actions[:_OPTIONS]])

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether two actions are the same, row by row."""
        if self.discrete:
            return np.asarray(first == second)
        return np.asarray((np.abs(first - second) <= 2 * TOLERANCE).all(axis=-1))

    def typical(self, actions: np.ndarray) -> np.ndarray:
        """The commonest action, or the median of the largest group of nearly equal ones."""
        options = self.options(actions)
        if self.discrete:
            return np.asarray(options[0])
        near = self.same(options[:, None], actions)
        return np.asarray(np.median(actions[near[near.sum(axis=1).argmax()]], axis=0))

    def amounts(self, actions: np.ndarray) -> np.ndarray:
        """Continuous actions in the user's units, also where they are out of bounds."""
        space = self.target.space
        assert not isinstance(space, DiscreteActions)
        return np.asarray(space.low + (actions + 1) / 2 * np.subtract(space.high, space.low))

    def named(self, action: Any) -> str:
        """One action in words."""
        space = self.target.space
        if isinstance(space, DiscreteActions):
            return short(space.labels[action]) if action >= 0 else "(no allowed action)"
        parts = zip(space.names, self.amounts(action), space.low, space.high, strict=True)
        return listing((f"{short(x)} ≈ {number(y, high - low)}" for x, y, low, high in parts), 8)

    @cached_property
    def images(self) -> list[tuple[Field, np.ndarray]]:
        """Each image, and the places of its pixels."""
        fields = self.schema.fields
        owners = np.repeat(np.arange(len(fields)), [field.size for field in fields])
        return [(f, np.flatnonzero(owners == i)) for i, f in enumerate(fields) if is_image(f)]

    def column(self, place: int) -> Column:
        field, name = column_fields(self.schema)[place], self.schema.columns[place]
        if is_image(field):
            index = np.unravel_index(int(name.rpartition("_")[2]), field.shape)
            name = f"{field.name}[{', '.join(map(str, index))}]"
        return Column(int(place), short(name), field.categories)


def is_image(field: Field) -> bool:
    return field.size > _MOST_NUMBERS and sum(side > 1 for side in field.shape) > 1


def commonest(codes: np.ndarray) -> np.ndarray:
    """The distinct codes, commonest first."""
    distinct, counts = np.unique(codes, return_counts=True)
    return np.asarray(distinct[np.argsort(-counts, kind="stable")])


def _effort(policy: Policy) -> float:
    """A look-ahead costs in proportion to its steps times its candidates."""
    candidates = len(getattr(policy.core, "candidates", policy.actions))
    return float(np.clip(40 / (1 + candidates * getattr(policy.core, "horizon", 0)), 0.1, 1))


def _shared_actions(
    policy: Any, data: Transitions
) -> tuple[ActionSpace, np.ndarray, np.ndarray | None]:
    """A space for the actions of both, and the log's actions and allowed flags in that space."""
    space = data.action_space
    theirs = policy.action_space if isinstance(policy, Policy) else DiscreteActions((policy,))
    if isinstance(space, DiscreteActions) and isinstance(theirs, DiscreteActions):
        extra = tuple(label for label in theirs.labels if not _holds(space, label))
        allowed = None if data.allowed is None else np.pad(data.allowed, [(0, 0), (0, len(extra))])
        return DiscreteActions(space.labels + extra), data.encoded_actions, allowed
    mixed = isinstance(space, DiscreteActions) or isinstance(theirs, DiscreteActions)
    if mixed or len(space) != len(theirs):
        return space, data.encoded_actions, None  # `TargetPolicy` will say what is wrong
    assert not isinstance(space, DiscreteActions) and not isinstance(theirs, DiscreteActions)  # noqa: PT018
    actions = data.actions
    if sorted(space.names) == sorted(theirs.names):
        actions = actions[:, [space.names.index(name) for name in theirs.names]]
    return theirs, theirs.encode(actions), None


def _holds(space: DiscreteActions, label: Any) -> bool:
    try:
        space.encode([label])
    except CellError:
        return False
    return True
