"""Building the predictive controller for a plant, and choosing how calm it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.estimators.replay import Replay, Stretches
from foretree.models.autoregression import Autoregression
from foretree.models.causality import has_feedback
from foretree.models.cloning import Clone
from foretree.models.forecast import Forecast
from foretree.models.plant import Plant
from foretree.planning.grid import Grid
from foretree.planning.limits import MoveLimits
from foretree.planning.objective import Objective
from foretree.planning.predictive import Planner
from foretree.policy.controller import in_loops
from foretree.policy.policy import Policy
from foretree.policy.predictive import PredictiveCore

MOVE_COSTS = 0.01 * 4.0 ** np.arange(4)
_KEPT_GAIN = 0.98  # the share of the best gain that a calmer controller must keep to be preferred
_MOVES, _FEWEST_BLOCKS = 14, 5  # budgets: the numbers in a plan, and its blocks


def predictive_core(
    plant: Plant,
    objective: Objective,
    clone: Clone,
    discount: float,
    limits: MoveLimits,
    horizon: int | None,
    rng: np.random.Generator,
) -> PredictiveCore:
    """The core that plans wherever the log covers the state, at a middling cost of moves."""
    dynamics, signals, space = plant.dynamics, plant.signals, plant.data.action_space
    horizon, width, acted = horizon or plant.settling(discount), signals.width, len(dynamics.delays)
    delay, blocks = min(dynamics.dead_time, horizon - 1), max(_MOVES // acted, _FEWEST_BLOCKS)
    grid = Grid(horizon, delay, limits.min_hold, blocks, discount)
    planner = Planner(dynamics.mean, objective, grid, _noise(plant, grid), MOVE_COSTS[1])
    disturbances = signals.varies[:width] & ~np.isin(np.arange(width), dynamics.mean.outputs)
    forecast = Forecast.of(plant.held_out, disturbances, grid.intervals, rng)
    # A test signal is no practice to return to.
    responds = has_feedback(dynamics.members, plant.held_out, width)
    covered = plant.covered[:, :width] if responds else np.full((2, width), [[-np.inf], [np.inf]])
    tried = (
        plant.data.action_counts() > 0 if isinstance(space, DiscreteActions) else np.zeros(0, bool)
    )
    span = signals.limits[:, width:]
    if not isinstance(space, DiscreteActions):
        bounds = signals.acted(np.array([[-1.0], [1.0]]))
        # Not quite all of the margin, so that rounding never takes an action for one beyond it.
        wider = span + 0.99 * (plant.covered[:, width:] - span)
        span = np.where(signals.varies[width:], wider, span).clip(*bounds)
    reach = np.full(acted, np.inf)
    if limits.max_move and not signals.is_flags:
        reach = np.array(limits.max_move) * signals.actuators.scale
        if not isinstance(space, DiscreteActions):
            reach /= np.subtract(space.high, space.low).clip(1e-300) / 2
    return PredictiveCore(
        planner,
        forecast,
        clone.model,
        covered,
        tried,
        span,
        reach,
        min(2 / horizon, 0.5),
        dynamics.shown,
    )


def calmest(policy: Policy, replay: Replay, stretches: Stretches) -> Policy:
    """The policy with the largest cost of moves that keeps nearly all of the best gain."""
    together = in_loops(replanned(policy, move_cost=MOVE_COSTS.repeat(len(stretches.rows))))
    totals = replay.run(together, stretches.repeated(len(MOVE_COSTS))).totals(penalised=True)
    gains = totals.reshape(len(MOVE_COSTS), -1).mean(axis=1)
    gains = np.nan_to_num(
        gains - replay.logged(stretches).totals(penalised=True).mean(), nan=-np.inf
    )
    enough = gains >= gains.max() - (1 - _KEPT_GAIN) * abs(gains.max())
    return replanned(policy, move_cost=float(MOVE_COSTS[enough].max(initial=MOVE_COSTS[0])))


def replanned(policy: Policy, clone: Autoregression | None = None, **changes: Any) -> Policy:
    """The policy with some fields of its planner changed, and perhaps its clone of practice."""
    core = policy.core
    assert isinstance(core, PredictiveCore)
    planner = replace(core.planner, **changes)
    return replace(policy, core=replace(core, planner=planner, clone=clone or core.clone))


def _noise(plant: Plant, grid: Grid) -> np.ndarray:
    """`Planner.noise`. A label that is taken half of the time deviates by half of its pulse."""
    dynamics, signals = plant.dynamics, plant.signals
    noise, outputs = np.zeros((2, signals.width)), dynamics.mean.outputs
    noise[:, outputs] = dynamics.validation.errors[dynamics.validation.octave(grid.delay + 1)]
    if signals.is_flags:
        steps = dynamics.step_responses(grid.horizon)[0] * signals.actuators.scale[:, None, None]
        earlier = np.pad(steps, ((0, 0), (grid.hold, 0), (0, 0)))[:, : grid.horizon]
        noise[1, outputs] = np.hypot(
            noise[0, outputs], np.abs(steps - earlier).max(axis=(0, 1)) / 2
        )
    return noise
