"""The sampled step, for evaluation: a local residual bootstrap (Paparoditis and Politis, 2002).

A step is a smooth prediction of motion and reward, plus what that prediction missed on a similar
logged row. So noise, jumps and endings are the log's own.
"""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import some_rows
from foretree.models.episodic.motion import FourierRidge, LoggedSteps, spread_rows
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits

_SMOOTH_ROWS, _COSINES, _ROWS, _TREES = 4_000, 160, 50_000, 8


class SimilarRows(NamedTuple):
    """Rows are similar if they share a leaf, as in a quantile forest (Meinshausen, 2006)."""

    trees: Forest
    rows: np.ndarray  #: each tree's rows, ordered by leaf
    edges: np.ndarray  #: where each node's rows begin in `rows`

    @classmethod
    def of(
        cls, rows: np.ndarray, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> Self:
        limits = Limits(min_samples_split=5)
        trees = Grower(inputs).grow(targets, n_trees=_TREES, rng=rng, limits=limits)[0]
        leaves = (trees.apply(inputs) + trees.roots[0, :, None]).ravel()
        edges = np.append(0, np.cumsum(np.bincount(leaves, minlength=len(trees.nodes))))
        return cls(trees, rows[leaves.argsort(kind="stable") % len(rows)], edges)

    def draw(self, inputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """A row for each of `inputs`. Uniform `noise` (..., inputs) picks a tree, then its row."""
        tree, share = np.divmod(_TREES * noise, 1)
        tree = tree.astype(int)
        leaves = self.trees.apply(inputs)[tree, np.arange(len(inputs))] + self.trees.roots[0, tree]
        first, stop = self.edges[leaves], self.edges[leaves + 1]
        return np.asarray(self.rows[first + (share * (stop - first)).astype(int)])


class SampledStep(NamedTuple):
    motion: FourierRidge
    limits: np.ndarray  #: (2, columns): the range of next states in which episodes went on
    similar: SimilarRows
    misses: np.ndarray  #: by logged row: of the change, and then of the reward
    ends: np.ndarray  #: by logged row

    @classmethod
    def of(cls, steps: LoggedSteps, rows: np.ndarray, rng: np.random.Generator) -> Self:
        """Fitted on these rows alone."""
        rows = rows[some_rows(len(rows), _ROWS, rng)]
        inputs, codes = _inputs(steps.states[rows], steps.actions[rows])
        outcomes = np.column_stack([steps.changes[rows], steps.rewards[rows]])
        ends, width = steps.ends[rows], outcomes.shape[1]
        going = np.flatnonzero(~ends | ends.all())
        changes = np.pad(outcomes, ((0, 0), (0, inputs.shape[1] - width)))
        widened = steps._replace(states=inputs, actions=codes, changes=changes)
        smooth = going[spread_rows(inputs[going], _SMOOTH_ROWS, rng)]
        motion = FourierRidge.of(widened, smooth, rng, _COSINES, most_jitter=0.01)
        predicted = motion(inputs, codes)[0][:, :width]
        misses = np.zeros((len(steps.ends), width))
        misses[rows] = outcomes - (predicted - inputs[:, :width])
        misses[steps.ends, :-1] = 0
        limits = np.array([predicted[going].min(axis=0), predicted[going].max(axis=0)])
        # Similar rows share their ending first, then their action, then their misses.
        spread = outcomes.std(axis=0)
        shares = misses[rows] / np.where(spread > 0, spread, np.inf)
        sizes = np.abs(shares).max(axis=1) + 1e-6 * rng.normal(size=len(rows))
        targets = np.column_stack([5 * ends / (ends.std() or 1), 5 * codes, sizes, shares])
        targets[:, -1] *= 3  # the reward's count most
        similar = SimilarRows.of(rows, _described(inputs, codes, predicted, limits), targets, rng)
        return cls(motion, limits, similar, misses, steps.ends)

    def sample(
        self, states: np.ndarray, actions: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, rewards and endings. `noise` has a uniform draw for each row."""
        (inputs, codes), width = _inputs(states, actions), self.misses.shape[1]
        predicted = self.motion(inputs, codes)[0][:, :width]
        like = self.similar.draw(_described(inputs, codes, predicted, self.limits), noise)
        outcomes = predicted + self.misses[like]
        return outcomes[:, :-1], outcomes[:, -1], self.ends[like]


def _inputs(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the motion takes them: with zeros for the reward, and any continuous action."""
    columns = [states, np.zeros(len(states))]
    if actions.ndim == 1:
        return np.column_stack(columns), actions
    return np.column_stack([*columns, actions]), np.zeros(len(states), int)


def _described(
    inputs: np.ndarray, codes: np.ndarray, predicted: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Endings often follow sharp limits, which random cuts would miss, so those are columns too."""
    return np.column_stack([inputs, codes, predicted, predicted < limits[0], predicted > limits[1]])
