"""Fitted Q iteration with the stack, for episodes that are long or do not show their stage."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.convergence import fixed_point
from foretree.learners.discrete.effects import Decisions, StageFit
from foretree.learners.discrete.problem import ROUGH, Problem, Round
from foretree.learners.discrete.smoothing import ChosenSmoothing, choose_smoothing
from foretree.planning.bellman import best_values
from foretree.regressors.stack import blocks, standard_errors
from foretree.regressors.trees.averaging import contrasts

# Budgets: fits, their rows times actions in all, and the backups and Q-values between two fits.
_MOST_FITS, _FIT_CELLS, _BACKUPS, _BACKUP_CELLS = 6, 3 * 10**8, 300, 10**9
#: Targets have settled when they move by less than this share of the noise in them.
_SETTLED = 0.25
_HOPELESS = 3  # standard errors: a stack that starts so far behind the trees is not iterated


class Iterate(NamedTuple):
    fit: StageFit
    targets: np.ndarray
    number: int  #: from 1
    settled: bool


def challenge(
    problem: Problem, decisions: Decisions, trees: Round, choices: Choices, rng: np.random.Generator
) -> Iterate | None:
    """The stack's result, if it settles and predicts held-out rows better than the trees do.

    Each learner's own targets are the easier for it, so both are tried on both.
    """
    if trees.held_out is None or trees.smoothing is None:
        return None

    def gains(rival: np.ndarray | None, own: Iterate) -> np.ndarray:
        assert rival is not None
        return np.asarray(
            np.nan_to_num(rival**2 - own.fit.residuals**2) * decisions.dataset.weights
        )

    targets, residuals = trees.held_out
    iterates = iterated_fits(problem, decisions, targets, choices, rng)
    away = gains(residuals, next(iterates))
    if standard_errors(away, problem.split) < -_HOPELESS:
        return None
    *_, last = iterates
    if not last.settled:
        return None
    start = ChosenSmoothing.start(trees.smoothing, last.targets)
    home = gains(choose_smoothing(problem, last.targets, start, {}, rng).residuals, last)
    return last if (away + home).sum() > 0 else None


def iterated_fits(
    problem: Problem,
    decisions: Decisions,
    targets: np.ndarray,
    choices: Choices,
    rng: np.random.Generator,
) -> Iterator[Iterate]:
    """Each fit, starting with that to `targets`."""
    seed, settled = rng.integers(2**63), False
    most = np.clip(_FIT_CELLS // decisions.treatments.chances.size, 2, _MOST_FITS)
    for number in range(1, most + 1):
        fit = decisions.fit(targets, choices, np.random.default_rng(seed))
        yield Iterate(fit, targets, number, settled)
        if settled:
            return
        following = _solved(problem, decisions, fit, choices, rng)
        settled = number > 1 and bool(np.std(following - targets) <= _SETTLED * fit.residuals.std())
        # The second fit's targets still rest on the terms of the first, so it is never the last.
        if settled and number > 2:
            yield Iterate(fit, targets, number, settled)
            return
        targets = following


def _solved(
    problem: Problem,
    decisions: Decisions,
    fit: StageFit,
    choices: Choices,
    rng: np.random.Generator,
) -> np.ndarray:
    """The targets at the fixed point of linear Q-learning on the terms that the fit has found.

    Each backup would otherwise take a fit of the whole stack. Its trees stay as they are, and each
    of its coefficients may change by about its own size.
    """
    stage, data, taken = fit.stage, problem.data, decisions.treatments.taken
    noise = max(float(fit.residuals.std()), problem.tie_break)
    lines = stage.level.terms.is_linear
    sizes = np.abs(stage.level.coefficients[:, 0]) + noise * lines
    sizes[0] = 1e3 * noise  # the constant is all but free
    # Each effect's term is scaled as a whole. The constant's may also change its shape.
    shapes = noise * contrasts(len(stage.effects.coefficients.T), decisions.treatments.doses, rng).T
    profiles = np.vstack([stage.effects.coefficients, shapes])
    profiles *= stage.margins.trust * (1 - stage.margins.doubt)
    owners = np.append(np.arange(len(stage.effects.terms)), np.zeros(len(shapes), int))
    states, here, there = problem.states, problem.here, problem.there
    levels, effects = np.empty((len(states), len(sizes))), np.empty((len(states), len(owners)))
    for part in blocks(len(states), len(sizes) + len(owners)):
        levels[part] = stage.level.terms(states[part]) * sizes
        effects[part] = stage.effects.terms(states[part])[:, owners]
    # Rows of one state and action share a row of the design.
    cells, of_row = np.unique(here * problem.n_actions + taken, return_inverse=True)
    (at, acted), weights = np.divmod(cells, problem.n_actions), decisions.dataset.weights
    root = np.sqrt(np.bincount(of_row, weights))
    design = np.empty((len(cells), len(sizes) + len(profiles)))
    for part in blocks(*design.shape):
        terms = levels[at[part]], effects[at[part]] * profiles.T[acted[part]]
        design[part] = np.hstack(terms) * (root[part, None] / noise)
    inverse = np.linalg.inv(design.T @ design + np.eye(design.shape[1])) / noise
    # Each state's best Q-value, and in single precision how far below it the others are.
    tops, gaps = np.empty(len(states)), np.empty((len(states), problem.n_actions), np.float32)
    for rows in blocks(*gaps.shape):
        q_values = stage.q_values(states[rows])[:, stage.tried]
        tops[rows] = q_values.max(axis=1)
        gaps[rows] = (q_values - tops[rows, None]) / noise
    own = tops[here] + noise * gaps[here, taken].astype(float)
    allowed = None if data.next_allowed is None else data.next_allowed[:, stage.tried]
    asked, places = np.unique(there, False, True) if allowed is None else (there, slice(None))

    def step(values: np.ndarray) -> np.ndarray:
        errors = np.bincount(of_row, weights * (problem.targets(values) - own)) / root
        of_level, of_effects = np.split(inverse @ (errors @ design), [len(sizes)])
        values = (tops + levels @ of_level)[asked]
        for part in blocks(len(asked), problem.n_actions):
            changed = gaps[asked[part]] + effects[asked[part]] @ (of_effects * profiles.T / noise).T
            values[part] += noise * best_values(changed, None if allowed is None else allowed[part])
        return np.asarray(values[places].clip(*problem.bounds))

    limit = min(choices.max_iterations, _BACKUPS, max(_BACKUP_CELLS // gaps.size, 2))
    solution = fixed_point(
        step,
        tops[there],
        discount=problem.discount,
        bounds=problem.bounds,
        tolerance=ROUGH,
        limit=limit,
    )
    return problem.targets(solution.values)
