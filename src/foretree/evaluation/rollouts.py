"""Running the policy in models of the log, each fitted on a resample of its episodes.

A model's step is a smooth prediction of motion and reward, plus what that prediction missed on a
similar logged row. So noise, jumps and endings are the log's own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.evaluation.episodes import Episodes
from foretree.evaluation.seen import Judging
from foretree.evaluation.weights import Course
from foretree.fqi.dynamics import motion_of
from foretree.fqi.problem import some_rows, spread_rows
from foretree.policy.model import Motion
from foretree.trees.forest import Forest
from foretree.trees.grow import Limits, Table, distinct_rows
from foretree.workers import map_tasks

MODELS = 6
_COLUMNS, _MOTION_ROWS, _ROWS, _TREES = 32, 2_000, 50_000, 8
_STEPS, _LEAST_STARTS = 40_000, 40  #: imagined steps in all, unless that leaves too few starts


class Steps(NamedTuple):
    """The log's rows as numbers. A state ends with its step, which is 0 unless that matters."""

    states: np.ndarray
    actions: np.ndarray  #: codes, or encoded numbers
    outcomes: np.ndarray  #: the change of state, and then the reward
    ends: np.ndarray
    n_actions: int  #: 1 for continuous ones

    def inputs(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Motion` takes them: with a column for the reward, and any continuous action."""
        columns = [states, np.zeros(len(states))]
        if actions.ndim == 1:
            return np.column_stack(columns), actions
        return np.column_stack([*columns, actions]), np.zeros(len(states), int)


class Rollouts(NamedTuple):
    terms: np.ndarray  #: (models, episodes): their mean over episodes is the estimate
    uncovered: float  #: the share of imagined decisions that the log does not cover
    scale: float  #: the mean discounted sum of the rewards' sizes


@dataclass(frozen=True, eq=False)
class _Model:
    motion: Motion
    trees: Forest
    rows: np.ndarray  #: each tree's rows, ordered by leaf
    edges: np.ndarray  #: where each node's rows begin in `rows`
    misses: np.ndarray  #: for every row of the log

    @classmethod
    def of(cls, shared: tuple[Steps, np.ndarray], item: tuple[np.ndarray, int]) -> Self:
        (steps, episode), (used, seed) = shared, item
        rng, inside = np.random.default_rng(seed), used[episode]
        inputs, codes = steps.inputs(steps.states, steps.actions)
        width = steps.outcomes.shape[1]
        rows = np.flatnonzero(inside)
        rows = rows[some_rows(len(rows), _ROWS, rng)]
        smooth = rows if steps.ends[rows].all() else rows[~steps.ends[rows]]
        smooth = smooth[spread_rows(inputs[smooth], _MOTION_ROWS, rng)]
        changes = np.pad(steps.outcomes[smooth], ((0, 0), (0, inputs.shape[1] - width)))
        motion = motion_of(
            inputs[smooth],
            changes,
            codes[smooth],
            steps.n_actions,
            rng,
            n_waves=160,
            most_jitter=0.01,
        )
        predicted = motion(inputs, codes)[0]
        misses = steps.outcomes - (predicted - inputs)[:, :width]
        misses[steps.ends, :-1] = 0
        # Similar rows share their action and ending first, and then the size of their misses.
        spread = steps.outcomes[rows].std(axis=0)
        sizes = np.abs(misses[rows] / np.where(spread > 0, spread, np.inf)).max(axis=1)
        targets = np.column_stack(
            [10 * codes[rows], 10 * steps.ends[rows], sizes + 1e-6 * rng.normal(size=len(rows))]
        )
        seen = np.column_stack([inputs, predicted[:, :width], codes])[rows]
        trees = Table(seen).grow(
            targets, n_trees=_TREES, rng=rng, limits=Limits(min_samples_split=5)
        )[0]
        leaves = (trees.apply(seen) + trees.roots[0, :, None]).ravel()
        edges = np.append(0, np.cumsum(np.bincount(leaves, minlength=len(trees.nodes))))
        return cls(motion, trees, rows[leaves.argsort(kind="stable") % len(rows)], edges, misses)

    def step(
        self, steps: Steps, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes, and the logged row that each one borrows from."""
        inputs, codes = steps.inputs(states, actions)
        predicted, width = (
            self.motion(inputs, codes)[0][:, : self.misses.shape[1]],
            self.misses.shape[1],
        )
        tree = rng.integers(_TREES, size=len(states))
        leaves = self.trees.apply(np.column_stack([inputs, predicted, codes]))
        leaves = leaves[tree, np.arange(len(states))] + self.trees.roots[0, tree]
        like = self.rows[rng.integers(self.edges[leaves], self.edges[leaves + 1])]
        return predicted - inputs[:, :width] + self.misses[like], like


def logged_steps(log: Episodes, timed: bool) -> Steps | None:
    """None unless the observations are a few measurements, with no blanks, that seldom repeat."""
    data, schema = log.data, log.data.schema
    if len(schema.columns) > _COLUMNS or log.allowed is not None and not log.allowed.all():
        return None
    points = np.column_stack([log.observations.reshape(len(log.origin), -1), log.clock * timed])
    states = points[: len(data)].astype(float)
    changes = np.where(data.terminated[:, None], 0, points[log.after] - states)
    labels = [
        j
        for j, name in enumerate(schema.columns)
        if name in {f.name for f in schema.fields if f.categories}
    ]
    discrete = isinstance(data.action_space, DiscreteActions)
    repeats = len(distinct_rows(states[:, :-1])[0]) < len(states) / 2
    if (
        np.isnan(points).any()
        or changes[:, labels].any()
        or (repeats and (discrete or changes.any()))
    ):
        return None
    outcomes = np.column_stack([changes, data.rewards])
    return Steps(
        states,
        data.encoded_actions,
        outcomes,
        data.terminated,
        len(data.action_space) if discrete else 1,
    )


def roll_out(
    judging: Judging,
    steps: Steps,
    course: Course,
    rng: np.random.Generator,
) -> Rollouts:
    """Each model runs the policy from the same logged starts.

    A model takes half of the episodes, or for a cross-fitted policy the fold that it did not see.
    """
    (log, targets, groups), (uncovered, discount, horizon) = judging[:3], course[2:]
    if len(targets) == 1:
        halves = [rng.permutation(len(log)) % 2 for _ in range(MODELS // 2)]
        used = [half == side for half in halves for side in range(2)]
    else:
        used = [groups == group for group in range(len(targets))]
    seeds = rng.integers(2**63, size=len(used)).tolist()
    models = map_tasks(_Model.of, (steps, log.episode), zip(used, seeds, strict=True))
    length = min(horizon, 3 * len(log.data) // len(log) + 1) if steps.ends.any() else horizon
    picked = some_rows(len(log), max(_LEAST_STARTS, _STEPS // (len(models) * length)), rng)
    states = np.tile(steps.states[log.starts[picked]], (len(models), 1))
    running, totals = np.arange(len(states)), np.zeros((4, len(states)))
    low, high = steps.states.min(axis=0), (steps.states + steps.outcomes[:, :-1]).max(axis=0)
    low, high = (
        np.minimum(low, (steps.states + steps.outcomes[:, :-1]).min(axis=0)),
        np.maximum(high, steps.states.max(axis=0)),
    )
    margin, schema = 0.02 * (high - low), log.data.schema
    for step in range(horizon):
        owners = running // len(picked)
        decisions = np.empty((len(states), len(log.data.action_space)))
        outcomes, like = (
            np.empty((len(states), steps.outcomes.shape[1])),
            np.empty(len(states), int),
        )
        for number, target in enumerate(targets):
            if (at := owners % len(targets) == number).any():
                decisions[at] = target(states[at, :-1].reshape(-1, *schema.shape))
        actions = decisions if steps.actions.ndim > 1 else drawn(decisions, rng)
        for number, model in enumerate(models):
            if (at := owners == number).any():
                outcomes[at], like[at] = model.step(steps, states[at], actions[at], rng)
        outside = ((states < low - margin) | (states > high + margin)).any(axis=1)
        rewards = outcomes[:, -1]
        totals[:, running] += discount**step * np.array(
            [rewards, np.abs(rewards), np.maximum(outside, uncovered[like]), np.ones(len(like))]
        )
        goes_on = ~steps.ends[like]
        states = (states + outcomes[:, :-1]).clip(low - 2 * margin, high + 2 * margin)[goes_on]
        if not len(running := running[goes_on]):
            break
    returns = totals[0].reshape(len(models), -1)
    means = returns.mean(axis=1, keepdims=True)
    terms = means.repeat(len(log), axis=1)
    terms[:, picked] += (returns - means) * len(log) / len(picked)
    return Rollouts(terms, totals[2].sum() / totals[3].sum(), totals[1].mean())


def drawn(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An action's code for each row of probabilities."""
    sums = chances.cumsum(axis=1)
    return np.asarray((sums > rng.random((len(sums), 1)) * sums[:, -1:]).argmax(axis=1))
