"""Model predictive control: improving a plan of actions by looking ahead in a learned model.

The model is run along the last plan, and once more for a small step in each action. A change of
plan is then taken to add up those step responses (nonlinear dynamic matrix control; Garcia, 1984).
On that prediction the plan takes a few projected Newton steps (Bertsekas, 1982), and the next
decision goes on from there. Everything takes NumPy arrays, or the tensors of the ONNX export.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foretree.data.formula import Formula
from foretree.models.autoregression import Autoregression
from foretree.planning.grid import Grid
from foretree.planning.objective import Objective
from foretree.regressors.networks import Array

_NUDGE = 0.05  # the step in an action whose response is measured, in spreads like all below
#: Slopes and curvatures are differences over each of these widths. Wide ones see past a kink.
_WIDTHS = np.array([0.02, 0.1, 0.5])
_LONGEST_STEP, _STEP_SHARES = 4.0, np.array([0.0, 1, 0.4, 0.15, 0.05, 0.01])
_NEWTON_STEPS = 3
#: Three-point Gauss-Hermite quadrature, for a reward's expectation under the model's noise.
_NODES, _NODE_WEIGHTS = np.sqrt(3) * np.array([-1.0, 0, 1]), np.array([1, 4, 1]) / 6


class Outlook(NamedTuple):
    """What the objective reads in each interval, flat, as an affine function of a flat plan."""

    constant: Array  #: (rows, 1, 1, intervals x reads)
    effects: Array  #: (rows, 1, acted x blocks, intervals x reads)
    steered: Array  #: the same, for just the reads that a plan changes
    arrival: Array  #: (rows, observed) after the last step, under the plan that it was made for

    def under(self, plans: Array) -> Array:
        return self.constant + plans @ self.effects


@dataclass(frozen=True, eq=False)
class Planner:
    """A plan is (rows, acted, blocks), in signals."""

    model: Autoregression
    objective: Objective
    grid: Grid
    #: (2, observed): the error of a prediction by the time that a correction could take effect; and
    #: the same for later steps, with the ripple of discrete actions that the plan takes in part.
    noise: np.ndarray
    #: The cost of moving an action by its spread, in spreads of the reward. It grows as the square.
    move_cost: float | np.ndarray

    @property
    def work(self) -> int:
        """About how many multiplications a decision takes."""
        (_, terms, outputs), objective = self.model.weights.shape, self.objective
        rollouts = (objective.signals.codebook.shape[1] + 1) * self.grid.horizon
        rewards = _NEWTON_STEPS * len(self._stencil) * len(self.grid.weights)
        each = 0 if isinstance(objective.reward, Formula) else objective.reward.frequencies.size
        return rollouts * (terms * outputs + self.model.frequencies.size) + rewards * each

    def outlook(self, memories: Array, path: Array, offsets: Array, plan: Array) -> Outlook:
        """`path` (rows, horizon + 1, observed) holds the observation, then the disturbances."""
        grid, (rows, acted, _), width = self.grid, plan.shape, path.shape[-1]
        steps = np.take(plan, grid.block_of_step, axis=2).transpose(0, 2, 1)
        actions = steps[:, None] + _NUDGE * np.eye(acted + 1, acted, -1)[:, None]
        given = np.broadcast_to(path[:, None], (rows, acted + 1, *path.shape[1:]))
        predicted = self.model.free_run(
            _each(memories, acted + 1),
            np.concatenate([given[:, :, :-1], actions], axis=-1).reshape(
                -1, grid.horizon, width + acted
            ),
            offsets=_each(offsets, acted + 1)[:, None],
        ).reshape(rows, acted + 1, grid.horizon, -1)
        later = np.take(
            np.concatenate([given[:, :, 1:], predicted], axis=-1), self.placement, axis=-1
        )
        now = np.concatenate([given[:, :, :1], later[:, :, :-1]], axis=2)
        reads = np.take(
            np.concatenate([now, actions, later], axis=-1), self.objective.reads, axis=-1
        )
        responses = (reads[:, 1:] - reads[:, :1]) / _NUDGE
        pulses, flat = grid.pulses @ responses, (rows, 1, math.prod(plan.shape[1:]), -1)
        effects, steered = (
            pulses.reshape(flat),
            np.take(pulses, self._steered, axis=-1).reshape(flat),
        )
        planned = (grid.means @ reads[:, 0]).reshape(rows, 1, 1, -1)
        return Outlook(
            planned - plan.reshape(rows, 1, 1, -1) @ effects, effects, steered, later[:, 0, -1]
        )

    def improved(
        self, outlook: Outlook, plan: Array, previous: Array, known: Array, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """Better plans (rows, options, acted, blocks) and their scores (rows, options).

        Each option has its own bounds `low` and `high`, which broadcast against the result. The
        move from the `previous` action costs nothing where that is not `known` (rows, 1).
        """
        shape = np.broadcast_shapes(plan[:, None].shape, low.shape, high.shape)
        flat = (*shape[:2], 1, -1)
        low, high = (np.broadcast_to(each, shape).reshape(flat) for each in (low, high))
        rest = np.broadcast_to(previous[..., None], plan.shape).reshape(len(plan), 1, 1, -1)
        counted = np.where(self._is_first, known[:, :, None, None], 1.0)
        moves = self._moves * np.sqrt(self._cost * counted)
        stiffness = 2 * moves @ moves.transpose(0, 1, 3, 2)
        plans = self._feasible(plan.reshape(rest.shape), low, high)
        for _ in range(_NEWTON_STEPS):
            steps = self._newton_steps(outlook, plans, rest, stiffness, low, high)
            trials = plans[:, :, None] + steps[:, :, :, None] * _STEP_SHARES[:, None]
            trials = self._feasible(trials.reshape(*shape[:2], -1, plans.shape[-1]), low, high)
            scores = self.expected(outlook.under(trials)) @ self.grid.weights
            scores = scores - np.square((trials - rest) @ moves).sum(axis=-1)
            scores = np.where(np.isfinite(scores), scores, -np.inf)
            plans = np.take_along_axis(trials, scores.argmax(axis=2)[..., None, None], axis=2)
        return plans.reshape(shape), scores.max(axis=2)

    def expected(self, values: Array) -> Array:
        """Each interval's expected reward, from flat `values` (..., intervals x reads)."""
        objective, shape = self._aim, (-1, len(self.objective.reads))
        if not (isinstance(objective.reward, Formula) or objective.bands):  # it is smooth already
            return objective(values.reshape(*values.shape[:-1], *shape))
        values = values.reshape(*values.shape[:-1], 1, *shape)
        return (_NODE_WEIGHTS[None] @ objective(values + self._nodes))[..., 0, :]

    def _newton_steps(
        self, outlook: Outlook, plans: Array, rest: Array, stiffness: Array, low: Array, high: Array
    ) -> Array:
        """(rows, options, widths, plan). An action pressed against its bound stays there."""
        front, reads = plans.shape[:2], len(self._steered)
        values = self.expected(outlook.under(plans) + self._stencil) * self.grid.weights
        around = (
            values[:, :, 1:].reshape(*front, 2, len(_WIDTHS), reads, -1).transpose(2, 0, 1, 3, 5, 4)
        )
        centre, widths, flat = (
            values[:, :, :1, :, None],
            _WIDTHS[:, None, None],
            (*front, len(_WIDTHS), -1),
        )
        slopes = (around[0] - around[1]) / (2 * widths)
        bends = np.maximum(2 * centre - around[0] - around[1], 0.0) / widths**2
        slopes, bends = (np.where(np.isfinite(x), x, 0.0).reshape(flat) for x in (slopes, bends))

        effects = outlook.steered
        gradients = slopes @ effects.transpose(0, 1, 3, 2) - (plans - rest) @ stiffness
        curvatures = (effects[:, :, None] * bends[:, :, :, None]) @ effects.transpose(0, 1, 3, 2)[
            :, :, None
        ]
        curvatures = curvatures + stiffness[:, :, None]
        pressed = ((plans <= low) & (gradients <= 0)) | ((plans >= high) & (gradients >= 0))
        free, ridge = (
            (~pressed).astype(float),
            1e-6 * self.objective.scale * np.eye(plans.shape[-1]),
        )
        curvatures = curvatures * free[..., None] * free[..., None, :] + ridge
        steps = np.linalg.solve(curvatures, (gradients * free)[..., None])[..., 0]
        return steps / np.maximum(abs(steps).max(axis=-1, keepdims=True) / _LONGEST_STEP, 1.0)

    def _feasible(self, plans: Array, low: Array, high: Array) -> Array:
        """Flat plans within their bounds, and with labels whose chances add up to at most 1."""
        plans, signals = plans.clip(low, high), self.objective.signals
        if not signals.is_flags or len(signals.codebook) == 2:
            return plans
        shift, scale = (each[:, None] for each in signals.actuators)
        chances = plans.reshape(*plans.shape[:-1], len(shift), -1) / scale + shift
        chances = chances / np.maximum(chances.sum(axis=-2), 1.0)[..., None, :]
        return ((chances - shift) * scale).reshape(plans.shape)

    @cached_property
    def placement(self) -> np.ndarray:
        """Takes an observation from a given one followed by the model's outputs."""
        places = np.arange(width := self.objective.signals.width)
        places[self.model.outputs] = width + np.arange(len(self.model.outputs))
        return places

    @cached_property
    def _aim(self) -> Objective:
        """The quadrature already keeps its outer nodes within a band; this adds one more error."""
        return self.objective.narrowed(self.noise[0])

    @cached_property
    def _nodes(self) -> np.ndarray:
        acted = np.zeros((2, self.objective.signals.codebook.shape[1]))
        noise = np.hstack([self.noise, acted, self.noise])[:, self.objective.reads]
        noise = noise[(self.grid.intervals[:-1] >= self.grid.delay + self.grid.hold).astype(int)]
        return np.asarray(_NODES[:, None, None] * noise)

    @cached_property
    def _steered(self) -> np.ndarray:
        """The places, among the objective's reads, of the signals that a plan changes."""
        signals, moved = self.objective.signals, self.model.outputs
        steered = [*moved, *range(signals.width, len(signals)), *(moved + len(signals))]
        return np.flatnonzero(np.isin(self.objective.reads, steered))

    @cached_property
    def _is_first(self) -> np.ndarray:
        return np.asarray(np.arange(len(self._moves)) % len(self.grid.moves) == 0)

    @cached_property
    def _stencil(self) -> np.ndarray:
        """No change, then each steered signal up by each width in every interval, then down."""
        reads = np.tile(np.eye(len(self.objective.reads))[self._steered], len(self.grid.weights))
        ups = (_WIDTHS[:, None, None] * reads).reshape(-1, reads.shape[1])
        return np.vstack([0 * ups[:1], ups, -ups])

    @cached_property
    def _moves(self) -> np.ndarray:
        return np.kron(np.eye(self.objective.signals.codebook.shape[1]), self.grid.moves)

    @cached_property
    def _cost(self) -> np.ndarray:
        return np.reshape(self.move_cost * self.objective.scale, (-1, 1, 1, 1))


def _each(rows: Array, count: int) -> Array:
    """Each row so many times."""
    repeated = np.broadcast_to(rows[:, None], (len(rows), count, rows.shape[1]))
    return repeated.reshape(len(rows) * count, rows.shape[1])
