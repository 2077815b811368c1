"""The policy to be judged, whatever its form, in the terms of the log or environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, ContinuousActions, DiscreteActions, JointActions
from foretree.data.cells import CellError, Label
from foretree.data.names import UNNAMED
from foretree.data.schema import Schema
from foretree.policy.policy import Policy
from foretree.regressors.trees.grow import distinct_rows
from foretree.support.errors import InputError


@dataclass(frozen=True, eq=False)
class TargetPolicy:
    """Maps stacked observations to decisions.

    A discrete decision is a probability for each action; they sum to less than 1 if the policy
    takes an action that `space` lacks. A continuous decision is the encoded action.
    """

    policy: Any
    schema: Schema
    space: ActionSpace
    batched: bool = False  #: whether a user's function takes many observations at once
    #: For a `Policy`, in place of its core's `choose`: one that takes each row for a loop.
    choose: Callable[[np.ndarray, Any], np.ndarray] | None = None

    @property
    def is_constant(self) -> bool:
        """Whether it was given as one action, to be taken always."""
        return not isinstance(self.policy, Policy) and not callable(self.policy)

    def __call__(self, stacked: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        if isinstance(self.policy, Policy):
            return self._ours(self.policy, stacked, allowed)
        if self.is_constant:
            return self.decisions([self.policy]).repeat(len(stacked), axis=0)
        return self.decisions(self._answers(self.policy, stacked))

    def decisions(self, answers: Any) -> np.ndarray:
        """Answers in the user's terms, one for each observation, as decisions."""
        if isinstance(self.space, ContinuousActions):
            return _amounts(answers, self.space)
        if isinstance(self.space, JointActions) and self.space.is_by_column(answers[0]):
            answers = self.space.decode(self.space.encode(list(answers)))
        if not _is_numeric(answers) and any(isinstance(each, Mapping) for each in answers):
            answers = [x if isinstance(x, Mapping) else {_label(x): 1} for x in answers]
            labels = list({label: None for answer in answers for label in answer})
            table = _chances([[answer.get(x, 0) for x in labels] for answer in answers])
            return np.asarray(table @ _one_hot(labels, self.space))
        if np.ndim(answers[0]) == 0:
            return _one_hot(answers, self.space)
        if (table := _chances(answers)).shape[1:] != (len(self.space),):
            raise InputError(
                f"The policy must give one action, or a probability for each of "
                f"{list(self.space.labels)}; it gave {answers[0]!r}."
            )
        return table

    def _ours(self, policy: Policy, stacked: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        if isinstance(policy.action_space, DiscreteActions) != isinstance(
            self.space, DiscreteActions
        ):
            kind = "discrete" if isinstance(policy.action_space, DiscreteActions) else "continuous"
            raise InputError(
                f"The policy's actions are {kind}, and the log's are not. Set action_space to "
                f"{kind!r} when reading it."
            )
        features = policy.schema.features(restacked(stacked, self.schema, policy.schema))
        alone, choose = allowed is None and not self.choose, self.choose or policy.core.choose
        first, places = distinct_rows(features) if alone else (slice(None),) * 2
        theirs = policy.action_space
        if isinstance(theirs, ContinuousActions):
            assert isinstance(self.space, ContinuousActions)
            actions = theirs.decode(choose(features[first], None))
            if sorted(theirs.names) == sorted(self.space.names):
                order = [theirs.names.index(name) for name in self.space.names]
                actions = actions.reshape(len(actions), -1)[:, order]
            return _amounts(actions, self.space)[places]
        assert isinstance(self.space, DiscreteActions)
        labels = _one_hot(theirs.labels, self.space)
        mask = None if allowed is None else allowed @ labels.T > 0
        if policy.allowed_actions is not None and policy.allowed_actions.forest is not None:
            mask = policy.mask(features[first], mask)  # as `act` does
        codes = choose(features[first], mask)
        return np.asarray((labels[codes] * (codes >= 0)[:, None])[places])

    def _answers(self, function: Callable[[Any], Any], stacked: np.ndarray) -> Any:
        """The function is asked at every row, repeats included, so it may draw its actions."""
        named = {
            name: values.astype(int) if _counts(values) else values
            for name, values in self.schema.unstack(stacked).items()
        }
        lone = next(iter(named.values())) if _is_array(self.schema) else None
        if not self.batched:
            if lone is not None:
                return [function(row) for row in lone]
            rows = zip(*named.values(), strict=True)
            return [function(dict(zip(named, row, strict=True))) for row in rows]
        if isinstance(answers := function(named if lone is None else lone), Mapping):
            rows = zip(*(np.broadcast_to(x, len(stacked)) for x in answers.values()), strict=True)
            answers = [dict(zip(answers, row, strict=True)) for row in rows]
        answers = np.asarray(answers)
        if answers.shape[:1] != (len(stacked),):
            raise InputError(
                f"The policy gave answers of shape {answers.shape} for {len(stacked)} observations."
            )
        return answers


def drawn(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An action's code for each row of probabilities."""
    sums = chances.cumsum(axis=1)
    return np.asarray((sums > rng.random((len(sums), 1)) * sums[:, -1:]).argmax(axis=1))


def restacked(stacked: np.ndarray, ours: Schema, theirs: Schema) -> np.ndarray:
    """Observations in another schema: by name or, where one side has no names, by place."""
    if ours.fields == theirs.fields:
        return stacked
    try:
        return theirs.stack(ours.unstack(stacked))[0]
    except InputError as error:
        nameless = UNNAMED in (ours.fields[0].name, theirs.fields[0].name)
        plain = all(field.categories is None for field in ours.fields + theirs.fields)
        if nameless and plain and len(ours.columns) == len(theirs.columns):
            return theirs.stack(stacked.reshape(len(stacked), *theirs.shape))[0]
        hint = f" Read the log with history={theirs.history}." * (theirs.history != ours.history)
        raise InputError(f"The log does not hold what the policy observes. {error}{hint}") from None


def _is_numeric(answers: Any) -> bool:
    return isinstance(answers, np.ndarray) and answers.dtype != object


def _is_array(schema: Schema) -> bool:
    return len(schema.fields) == 1 and schema.fields[0].name == UNNAMED


def _counts(values: np.ndarray) -> bool:
    """Whether a column is of whole numbers, which a function may well use as indices."""
    return (
        values.ndim == 1
        and values.dtype.kind == "f"
        and bool((np.abs(values) < 2**53).all() and (values == np.floor(values)).all())
    )


def _one_hot(labels: Any, space: DiscreteActions) -> np.ndarray:
    """A row of zeros stands for a label that `space` lacks."""
    labels = [_label(x) for x in (labels.tolist() if isinstance(labels, np.ndarray) else labels)]
    codes = {}
    for label in labels:
        if label not in codes:
            try:
                codes[label] = int(space.encode([label])[0])
            except CellError:
                codes[label] = -1
    return np.asarray(np.array([codes[x] for x in labels])[:, None] == np.arange(len(space)), float)


def _label(answer: Any) -> Label:
    if isinstance(answer, np.generic | np.ndarray) and answer.size == 1:
        answer = answer.item()
    if not isinstance(answer, Label) or answer != answer:
        raise InputError(f"The policy gave {answer!r}, which is not an action's label.")
    return answer


def _chances(answers: Any) -> np.ndarray:
    try:
        table = np.array(answers, float)
    except (TypeError, ValueError):
        raise InputError("The policy must give equally many probabilities each time.") from None
    wrong = ~((table >= 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) < 1e-3))
    if wrong.any():
        raise InputError(
            "The policy must give one action, or probabilities that sum to 1; it gave "
            f"{table[wrong.argmax()].tolist()}."
        )
    return np.asarray(table / table.sum(axis=1, keepdims=True))


def _amounts(answers: Any, space: ContinuousActions) -> np.ndarray:
    try:
        actions = np.array(answers, float).reshape(len(answers), len(space))
    except (TypeError, ValueError):
        actions = np.array(np.nan)
    if not np.isfinite(actions).all():
        raise InputError(
            f"The policy must give {len(space)} finite number(s) for each observation: "
            f"{', '.join(space.names)}. Its first answer was {answers[0]!r}."
        )
    return space.encode(actions)
