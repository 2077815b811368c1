"""Terms for a smooth Q-function: main effects and pairs of columns and the action (Wahba, 1990)."""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions
from foretree.features.scaling import Scaler

_DEGREE = 4  #: of a column's polynomial, and of the product of two
_TERMS, _CELLS = 200, 10**7  #: the most terms, and the most rows times terms

#: A term is the product of two columns of a table that starts with ones.
_Group = list[tuple[int, int]]


class Basis(NamedTuple):
    """Each term has about unit variance in the log. The first is constant."""

    logged: np.ndarray  #: (rows, terms) for each row's state and action
    chosen: np.ndarray  #: (points, terms) for each point's state and the policy's decision
    groups: np.ndarray  #: (terms,) those of one column, or of one pair, share a number
    is_linear: np.ndarray  #: (terms,) those of a plain regression with a line for each action
    has_action: np.ndarray  #: (terms,)

    @classmethod
    def of(
        cls, data: Transitions, states: np.ndarray, decisions: np.ndarray, rows_per_fit: int
    ) -> Self | None:
        """Ever finer terms join while they fit the budget. None if the linear ones do not."""
        count = len(data)
        most = min(_TERMS, _CELLS // count, rows_per_fit // 2)
        varying = np.flatnonzero(np.ptp(states[:count], axis=0))
        if len(varying) >= most or (effects := _effects(data, decisions, most)) is None:
            return None
        shapes = [_polynomials(states[:, column], count) for column in varying]
        blocks = [np.ones((len(states), 1)), *shapes]
        edges = np.cumsum([block.shape[1] for block in blocks] + [e.width for e in effects])
        columns = [list(range(a, b)) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
        of_state = [[(j, degree) for degree, j in enumerate(c, 1)] for c in columns[: len(shapes)]]
        of_action = [
            list(zip(c, effect.degrees, strict=True))
            for c, effect in zip(columns[len(shapes) :], effects, strict=True)
        ]
        groups: list[_Group] = []
        tiers = _tiers(of_state, of_action)
        for tier in tiers:
            if sum(map(len, groups + tier)) <= most:
                groups += [group for group in tier if group]
            elif not groups:
                return None
        first, second = np.array([term for group in groups for term in group]).T
        logged = np.hstack([x[:count] for x in blocks] + [effect.logged for effect in effects])
        chosen = np.hstack(blocks + [effect.chosen for effect in effects])
        return cls(
            logged[:, first] * logged[:, second],
            chosen[:, first] * chosen[:, second],
            np.repeat(np.arange(len(groups)), list(map(len, groups))),
            np.arange(len(first)) < sum(map(len, tiers[0])),
            np.maximum(first, second) >= edges[len(shapes)],
        )


def _tiers(
    states: list[list[tuple[int, int]]], actions: list[list[tuple[int, int]]]
) -> list[list[_Group]]:
    """Groups of terms, simplest first. Each variable is a list of columns with their degrees."""

    def products(pairs: list, low: int, high: int) -> list[_Group]:
        return [[(i, j) for i, m in a for j, n in b if low <= m + n <= high] for a, b in pairs]

    alone = [([(0, 0)], variable) for variable in states + actions]
    modifiers = [(state, action) for state in states for action in actions]
    others = [*combinations(states, 2)]
    return [
        [[(0, 0)], *products(alone, 1, 1), *products(modifiers, 2, 2)],
        products(alone, 2, _DEGREE),
        products(modifiers, 3, _DEGREE),
        products(others, 2, 2),
        products(others, 3, _DEGREE),
    ]


class _ActionTerms(NamedTuple):
    """Columns that describe the action, at the rows and as the policy decides at the points."""

    logged: np.ndarray
    chosen: np.ndarray
    degrees: list[int]

    @property
    def width(self) -> int:
        return len(self.degrees)


def ordered_amounts(data: Transitions) -> np.ndarray | None:
    """Discrete labels as numbers, if they are such, and more were tried than a curve has terms."""
    space = data.action_space
    if not isinstance(space, DiscreteActions) or any(isinstance(x, str) for x in space.labels):
        return None
    is_many = np.count_nonzero(data.action_counts()) > _DEGREE + 1
    return np.array(space.labels, float) if is_many else None


def _effects(data: Transitions, decisions: np.ndarray, most: int) -> list[_ActionTerms] | None:
    """Amounts get polynomials, and so do many numeric labels. Other labels get an effect each."""
    space, count, codes = data.action_space, len(data), data.encoded_actions
    if not isinstance(space, DiscreteActions):
        tables = [_polynomials(x, count) for x in np.vstack([codes, decisions]).T]
        return [_ActionTerms(x[:count], x[count:], list(range(1, x.shape[1] + 1))) for x in tables]
    tried = np.flatnonzero(data.action_counts())
    if len(tried) > most:
        return None
    flags = np.eye(len(space))[:, tried]
    flags = Scaler.standardizing(flags[codes])(flags).astype(float)
    if (amounts := ordered_amounts(data)) is None:
        parts = [(flags[:, 1:], [1] * (len(tried) - 1))]
    else:
        table = _polynomials(np.append(amounts[codes], amounts), count)[count:]
        # The lowest amount is often none at all, which no smooth curve leads up to. Flags of the
        # highest degree enter alone, and in no pair.
        lowest = amounts[tried].argmin()
        parts = [
            (table, list(range(1, table.shape[1] + 1))),
            (flags[:, [lowest]], [1]),
            (np.delete(flags, lowest, axis=1), [_DEGREE] * (len(tried) - 1)),
        ]
    return [_ActionTerms(table[codes], decisions @ table, degrees) for table, degrees in parts]


def _polynomials(values: np.ndarray, count: int) -> np.ndarray:
    """Of degree 1, 2, ..., orthonormal over the first `count` values, and flat beyond their range.

    Powers above the square are those of a squashed value, so that outliers do not rule them.
    """
    known = values[:count]
    z = Scaler.standardizing(known).scaled(values.clip(known.min(), known.max()).astype(float))
    powers = np.column_stack([(z if k <= 2 else np.tanh(z / 2)) ** k for k in range(_DEGREE + 1)])
    triangle = np.asarray(np.linalg.qr(powers[:count] / np.sqrt(count), mode="r"))
    rank = int(np.append(np.abs(np.diag(triangle)) > 1e-6, False).argmin())
    return np.asarray(powers[:, :rank] @ np.linalg.inv(triangle[:rank, :rank]))[:, 1:]
