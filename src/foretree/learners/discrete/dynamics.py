"""Learning a model of one step, and measuring on held-out episodes how far it can be followed.

The motion is a ridge regression on random waves. It is solved in closed form, with no compiler to
wait for, and on smooth systems it is far more precise than trees. Trees give reward and ending.
"""

import numpy as np

from foretree.data.split import some_rows
from foretree.learners.discrete.problem import Problem, spread_rows
from foretree.policy.model import Model, Motion
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Limits, Table

LONGEST_HORIZON = 8
_MOTION_ROWS, _OUTCOME_ROWS, _TEST_ROWS = 8_000, 60_000, 1_000
_WAVES, _DRAWS, _TREES = 384, 6, 20
#: Ridge penalties; the largest leaves a linear model.
_PENALTIES = np.logspace(-5, 8, 14)
#: A state this share of a column's logged range beyond that range has an even chance to be lost.
_MARGIN = 0.01


def fit_motion(problem: Problem, rows: np.ndarray, rng: np.random.Generator) -> Motion:
    """From those of the rows that go on."""
    rows = rows[~problem.data.terminated[rows]]
    rows = rows[spread_rows(problem.states[problem.here[rows]], _MOTION_ROWS, rng)]
    states = problem.states[problem.here[rows]].astype(float)
    changes = problem.states[problem.there[rows]] - states
    return motion_of(states, changes, problem.actions[rows], problem.n_actions, rng)


def motion_of(
    states: np.ndarray,
    changes: np.ndarray,
    actions: np.ndarray,
    n_actions: int,
    rng: np.random.Generator,
    *,
    n_waves: int = _WAVES,
    most_jitter: float = np.inf,
) -> Motion:
    """For each action and column, the penalty is the one with the least leave-one-out error.

    Jitter steadies a model but flattens it. `most_jitter` is in units of a column's spread.
    """
    width, spread = states.shape[1], states.std(axis=0)
    unit = np.where(changes.any(axis=0), np.sqrt(np.square(changes).mean(axis=0)), 1)
    count = min(n_waves, max(len(states) // n_actions, 16))
    # Each wave involves few columns, so that columns which do not matter spoil few waves.
    involved = rng.random((width, count)).argsort(axis=0) < rng.integers(1, 7, count)
    waves, frequencies = (
        rng.normal(size=(width, count)) * involved,
        np.exp(rng.uniform(-2, 2, count)),
    )
    waves *= frequencies / np.linalg.norm(waves, axis=0)
    # Linear terms and slow waves are penalised least, which keeps extrapolation calm.
    amplitudes = np.append(np.full(1 + width, 300.0), frequencies**-2)
    motion = Motion(
        states.mean(axis=0),
        1 / np.where(np.ptp(states, axis=0) > 0, spread, np.inf),
        np.vstack([waves, rng.uniform(0, 2 * np.pi, count)]),
        np.zeros((n_actions, 1 + width + count, width + _DRAWS)),
    )
    for action, weights in enumerate(motion.weights):
        if (taken := actions == action).any():
            # A scenario feeds the model its own errors. Training on states that are off by as much
            # stops it from leaning on relations between columns that hold only in the log.
            inputs, targets = states[taken], changes[taken] / unit
            misses = _ridge(motion.basis(inputs) * amplitudes, targets, rng)[1] * unit
            jitter = np.fmin(3 * np.median(np.abs(misses), axis=0), most_jitter * (spread + 1e-300))
            inputs += jitter * rng.normal(size=inputs.shape)
            basis = motion.basis(inputs) * amplitudes
            weights[:] = amplitudes[:, None] * _robust_ridge(basis, targets, rng)
    motion.weights[:, :, :width] *= unit
    return motion


def _robust_ridge(basis: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weights for `targets`, and then for random draws of their error.

    Rows that are missed grossly, as at a collision or a glitch, are left out: a smooth function
    that bends to fit them is wrong everywhere else.
    """
    kept = np.ones(len(basis), bool)
    for _ in range(4):
        weights, left_out = _ridge(basis[kept], targets[kept], rng)
        misses = np.abs(targets - basis @ weights[:, : targets.shape[1]])
        misses[kept] = np.abs(left_out)
        worst = misses.max(axis=1)
        if ((sound := worst <= max(0.5, 10 * np.median(worst))) == kept).all():
            break
        kept = sound
    return weights


def _ridge(
    basis: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    sizes, directions = np.linalg.eigh(basis.T @ basis)
    rotated = basis @ directions
    gains = 1 / (sizes.clip(0) + _PENALTIES[:, None])
    candidates = gains[:, :, None] * (rotated.T @ targets)
    leverage = gains @ np.square(rotated).T
    left_out = (targets - rotated @ candidates) / np.maximum(1 - leverage, 1e-9)[:, :, None]
    best, columns = np.abs(left_out).mean(axis=1).argmin(axis=0), np.arange(targets.shape[1])
    misses = left_out[best, :, columns].T
    variances = np.square(misses).mean(axis=0) @ gains[best] / len(columns)
    draws = np.sqrt(variances[:, None] / _DRAWS) * rng.normal(size=(len(sizes), _DRAWS))
    return directions @ np.hstack([candidates[best, :, columns].T, draws]), misses


def _outcome_inputs(problem: Problem, motion: Motion, rows: np.ndarray) -> np.ndarray:
    """These use the predicted next state, not the logged one: a terminal row's may be padding."""
    states, actions = problem.states[problem.here[rows]].astype(float), problem.actions[rows]
    return Model.inputs(states, motion(states, actions)[0], actions)


def _outcome_trees(
    inputs: np.ndarray, column: np.ndarray, held: np.ndarray, rng: np.random.Generator
) -> tuple[Forest, np.ndarray]:
    """Trees whose leaves grow while that clearly helps on `held` rows, and their errors there."""
    held = held & ~held.all()
    table, column = Table(inputs[~held]), column.astype(float)

    def errors(size: int) -> np.ndarray:
        limits = Limits(min_samples_leaf=size)
        trees = table.grow(column[~held, None], n_trees=8, rng=rng, limits=limits)[0]
        return np.asarray(trees.predict(inputs[held])[:, 0, 0] - column[held])

    size, best = 1, errors(1)
    # A handful of exceptional rows is all that is known of a goal: never average those away.
    largest = np.sum(column != np.median(column)) // 8
    while (
        held.any()
        and size < largest
        and np.square(trial := errors(8 * size)).sum() < 0.99 * np.square(best).sum()
    ):
        size, best = 8 * size, trial
    limits = Limits(min_samples_leaf=size)
    return Table(inputs).grow(column[:, None], n_trees=_TREES, rng=rng, limits=limits)[0], best


def motion_errors(problem: Problem, rng: np.random.Generator) -> tuple[float, list[float]]:
    """Errors in replaying the logged actions of a held-out fold.

    First that of one step's change, as a share of that change's spread. Then those of the
    state after 1, 2, ... steps, as shares of the states' spread.
    """
    goes_on = ~problem.data.terminated
    motion = fit_motion(problem, np.flatnonzero(problem.folds != 0), rng)
    rows = np.flatnonzero((problem.folds == 0) & goes_on)
    rows = rows[spread_rows(problem.states[problem.here[rows]], _TEST_ROWS, rng)]
    leaving = np.full(len(problem.states), -1)  # for each state, a row that goes on from it
    leaving[problem.here[goes_on]] = np.flatnonzero(goes_on)
    states = problem.states[problem.here[rows]].astype(float)
    changes, drift = problem.states[problem.there[rows]] - states, list[float]()
    while len(drift) < LONGEST_HORIZON and (not drift or len(rows) >= 10):
        states = motion(states, problem.actions[rows])[0]
        misses = states - problem.states[problem.there[rows]]
        if not drift:
            step_error = _relative(misses, changes)
        drift.append(_typical(misses * motion.scale))
        rows = leaving[problem.there[rows]]
        states, rows = states[rows >= 0], rows[rows >= 0]
    return step_error, drift


def _typical(misses: np.ndarray) -> float:
    """The mean size of a row's miss, with none counting for more than 1."""
    return float(np.sqrt(np.minimum(np.square(misses).mean(axis=1), 1)).mean())


def _relative(misses: np.ndarray, truths: np.ndarray) -> float:
    """The typical miss, as a share of the spread of what was to be predicted."""
    spread = np.maximum(truths.std(axis=0), 0.01 * np.abs(truths).mean(axis=0))  # a clock has none
    return _typical(misses / np.where(spread > 0, spread, np.inf))


def fit_model(problem: Problem, rng: np.random.Generator) -> tuple[Model, float]:
    """A model from all rows, and its worst action's held-out error in the reward."""
    data = problem.data
    motion = fit_motion(problem, np.arange(len(data)), rng)
    rows = some_rows(len(data), _OUTCOME_ROWS, rng)
    inputs, held = _outcome_inputs(problem, motion, rows), problem.folds[rows] == 0
    rewards, ends = data.rewards[rows], data.terminated[rows]
    running, misses = _outcome_trees(inputs[~ends], rewards[~ends], held[~ends], rng)
    final = (
        _outcome_trees(inputs[ends], rewards[ends], held[ends], rng)[0] if ends.any() else running
    )
    endings, _ = _outcome_trees(inputs, ends, held, rng)
    taken = problem.actions[rows][held & ~ends]
    error = max(
        (_relative(misses[taken == each, None], rewards[~ends, None]) for each in np.unique(taken)),
        default=1.0,
    )

    low, high = problem.states.min(axis=0).astype(float), problem.states.max(axis=0).astype(float)
    limits = np.array([low, high, 1 / np.where(high > low, _MARGIN * (high - low), np.inf)])
    # Being lost is as bad as the worst ending, or as the worst running reward for good.
    steps = (
        1 / (1 - problem.discount) if problem.discount < 1 else np.bincount(problem.episodes).max()
    )
    worst = min(0.0, data.rewards.min(), steps * data.rewards[~data.terminated].min())
    return Model(motion, Forest.join([running, final, endings]), limits, (float(worst), 0.0)), error
