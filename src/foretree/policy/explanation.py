"""Why a policy chose an action, and whether it had seen such a state, in the user's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import Label, is_blank, listing
from foretree.data.schema import ONE_HOT, Field, Schema
from foretree.policy.core import Core, Foresight
from foretree.policy.familiar import Familiar
from foretree.support.text import titled

UNSEEN = -1  #: the code of a category that the policy never saw; it has the features of a blank
_MOST_NUMBERS = 64  # larger fields are images
_PRINTED = 8


@dataclass(frozen=True)
class Scenario:
    """What the policy's model expects if it takes `action` now and then follows the policy."""

    action: Any
    score: float  #: the discounted rewards, plus the value of where it leads
    rewards: tuple[float, ...]  #: of each step, should the episode get that far
    ending: float  #: the chance of ending within these steps, or of leaving what the model knows
    leads_to: Mapping[str, Any]  #: each column after the last step; images are left out


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of `Policy.explain`. Print it, or read its fields."""

    action: Any  #: what `act` gives
    value: float  #: its Q-value
    q_values: Mapping[Label, float]  #: -inf if never tried; empty for continuous actions
    runner_up: Any  #: the next best allowed action, or None
    margin: float | None  #: by how much that lost, in units of reward, caution included
    scenarios: tuple[Scenario, ...]  #: one for each allowed candidate; none without a look-ahead
    unusual: bool | None  #: whether the state is unlike the training data; None if not known
    unusual_columns: tuple[str, ...]

    def __repr__(self) -> str:
        ranked = sorted(self.q_values.items(), key=lambda pair: -pair[1])
        q_values = (f"{a} {q:.4g}" if q > -np.inf else f"{a} (never tried)" for a, q in ranked)
        margin = "" if self.margin is None else f"{self.margin:.3g} over {_shown(self.runner_up)}"
        state = {
            None: "not known: the policy has no summary of its training data",
            False: "no: the state is like the training data",
            True: f"yes, in {listing(self.unusual_columns)}. Treat the action as a guess.",
        }
        scenarios = sorted(self.scenarios, key=lambda each: -each.score)[:_PRINTED]
        return titled(
            [
                ("Action", f"{_shown(self.action)} (Q-value {self.value:.4g})"),
                ("Q-values", listing(q_values, _PRINTED)),
                ("Margin", margin),
                ("Unusual", state[self.unusual]),
                *(("Scenario", _told(each)) for each in scenarios),
            ]
        )


class _Noticing(Field):
    def _code(self, cell: Any) -> float:
        return np.nan if is_blank(cell) else self._codes.get(cell, UNSEEN)


def noticing(schema: Schema) -> Schema:
    """A schema that stacks a category never seen as `UNSEEN`, rather than as a blank.

    It holds no feature constant, so that a change in one is seen as unusual.
    """
    fields = tuple(_Noticing(f.name, f.shape, f.categories) for f in schema.fields)
    return replace(schema, fields=fields, constants=())


def unusual_rows(familiar: Familiar, schema: Schema, stacked: np.ndarray) -> np.ndarray:
    """Whether each observation, stacked by `noticing(schema)`, is unlike the training data."""
    strange = _strange_cells(schema, stacked).any(axis=1)
    return np.asarray(strange | familiar.unusual(schema.features(stacked)))


def _strange_cells(schema: Schema, stacked: np.ndarray) -> np.ndarray:
    """(rows, columns): new categories, and blanks in columns that never had any."""
    rows = stacked.reshape(len(stacked), len(schema.columns))
    strange, coded = schema.failed(rows), list(schema.categorical)
    strange[:, coded] |= rows[:, coded] == UNSEEN
    return np.asarray(strange)


def column_fields(schema: Schema) -> list[Field]:
    """The field of each of `schema.columns`."""
    return [field for field in schema.fields for _ in range(field.size)]


def explained(
    core: Core,
    schema: Schema,
    space: ActionSpace,
    familiar: Familiar | None,
    stacked: np.ndarray,
    allowed: np.ndarray | None,
) -> Explanation:
    """The explanation for one observation, stacked by `noticing(schema)`."""
    features = schema.features(stacked)
    candidates, merits = core.weigh(features)
    if allowed is not None:
        merits = np.where(allowed[0], merits, -np.inf)
    first, *others = np.argsort(-merits, kind="stable")
    second = others[0] if others and merits[others[0]] > -np.inf else None
    actions: list[Any]
    if isinstance(space, DiscreteActions):
        actions = list(space.labels)
        q_values = dict(zip(actions, core.q_values(features)[0].tolist(), strict=True))
        value = q_values[actions[first]]
    else:
        actions, q_values = list(space.decode(candidates)), {}
        value = float(core.q_values(features, candidates[first][None])[0])
    foresight = core.foresee(features)
    scenarios = [] if foresight is None else _scenarios(foresight, schema, actions, merits)
    blamed = [] if familiar is None else _blamed(familiar, noticing(schema), stacked)
    return Explanation(
        action=actions[first],
        value=value,
        q_values=MappingProxyType(q_values),
        runner_up=None if second is None else actions[second],
        margin=None if second is None else float(merits[first] - merits[second]),
        scenarios=tuple(scenarios),
        unusual=None if familiar is None else bool(blamed),
        unusual_columns=tuple(blamed),
    )


def _blamed(familiar: Familiar, schema: Schema, stacked: np.ndarray) -> list[str]:
    places = np.flatnonzero(_strange_cells(schema, stacked)[0])
    row = schema.features(stacked)[0]
    # A strange cell also distorts the row's distances, so then only the plain limits count.
    culprits = familiar.outside(row) if places.size else familiar.culprits(row)
    fields, names = column_fields(schema), schema.columns
    named = (
        names[j] if fields[j].size <= _MOST_NUMBERS else fields[j].name
        for j in (*places, *schema.feature_columns[culprits])
    )
    return list(dict.fromkeys(named))


def _scenarios(
    foresight: Foresight, schema: Schema, actions: list[Any], merits: np.ndarray
) -> list[Scenario]:
    return [
        Scenario(
            actions[place],
            float(score),
            tuple(rewards.tolist()),
            float(1 - np.prod(1 - endings)),
            MappingProxyType(_by_column(schema, arrival)),
        )
        for place, score, rewards, endings, arrival in zip(*foresight, strict=True)
        if merits[place] > -np.inf
    ]


def _by_column(schema: Schema, features: np.ndarray) -> dict[str, Any]:
    """Predicted features as values. None for a blank, or if no common category is likely."""
    values: dict[str, Any] = {}
    for j, (name, field) in enumerate(zip(schema.columns, column_fields(schema), strict=True)):
        if field.size > _MOST_NUMBERS:
            continue
        own = features[schema.feature_columns == j]
        if field.categories is None:
            values[name] = None if (own[1:] > 0.5).any() else float(own[0])
        else:
            own = own[:ONE_HOT]
            values[name] = field.categories[own.argmax()] if (own > 0.5).any() else None
    return values


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray | np.floating):
        numbers = listing(f"{x:.4g}" for x in np.ravel(value))
        return numbers if value.size == 1 else f"({numbers})"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _told(scenario: Scenario) -> str:
    rewards = listing((f"{reward:.3g}" for reward in scenario.rewards), _PRINTED)
    state = listing((f"{name} {_shown(x)}" for name, x in scenario.leads_to.items()), _PRINTED)
    return (
        f"{_shown(scenario.action)}: score {scenario.score:.4g}; rewards {rewards}; "
        f"{scenario.ending:.0%} chance of ending{state and '; leads to '}{state}"
    )
