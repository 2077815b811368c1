"""`identify`: the model of a log, with no reward needed."""

from collections.abc import Sequence

import numpy as np

from foretree.data.formula import Formula
from foretree.data.history import without_history
from foretree.data.split import LEAST_BLOCKS
from foretree.data.transitions import Transitions, require_transitions
from foretree.features.signals import Signals, in_order
from foretree.identification.endings import Ending
from foretree.identification.excerpts import Excerpt, FreeRuns
from foretree.identification.system import SystemModel, log_digest
from foretree.identification.transfer import combined
from foretree.models.autoregression import Autoregression
from foretree.models.dynamics import Dynamics
from foretree.models.outcomes import fit_reward
from foretree.models.plant import FEWEST_STEPS, MOST_SIGNALS, too_wide
from foretree.models.structure import named
from foretree.models.validation import GROUPS, HeldOut
from foretree.planning.objective import Objective
from foretree.support.errors import InputError, require_whole
from foretree.support.parallel import one_blas_thread

_HORIZON = 500  # a budget
_NARROWER = "Choose fewer columns with observation, or leave some out with ignore."


def identify(
    data: Transitions,
    *,
    seed: int = 0,
    horizon: int | None = None,
    disturbances: Sequence[str] | None = None,
) -> SystemModel:
    """A model of what a log's measurements do next, given their past and the action.

    Read a log that has no reward with `read_log(..., reward=0)`.

    Args:
        horizon: The length of the held-out free runs on which models compete. By default 500 steps,
            and never more than a held-out block has.
        disturbances: All the columns that the action does not move. By default they are found.
    """
    require_transitions(data)
    require_whole("seed", seed, 0)
    require_whole("horizon", horizon := _HORIZON if horizon is None else horizon)
    digest = log_digest(data)
    if reason := too_wide(data):
        raise InputError(f"There are too many columns for a model: {reason}. {_NARROWER}")
    data, rng = in_order(without_history(data))[0], np.random.default_rng([seed, 5])
    # Threaded linear algebra would make the result depend on the number of cores.
    with one_blas_thread():
        signals = Signals.of(data)
        held_out = HeldOut.of(signals.series(data), int(horizon), rng)
        _require_enough(signals, held_out, disturbances)
        dynamics = Dynamics.of(signals, held_out, rng, disturbances)
        combination, folds = None, None
        if dynamics.shown and dynamics.remembers:
            dynamics, combination, folds = combined(dynamics, held_out)
        reward, members, error = _reward(data, signals, held_out, rng)
        ending = Ending.of(held_out, data.terminated, rng) if data.terminated.any() else None
        return SystemModel(
            dynamics,
            combination,
            Objective(signals, data.action_space, data.action_names, reward, {}),
            error,
            ending,
            Excerpt.of(data, held_out, dynamics.members, members, rng),
            FreeRuns.of(held_out, folds or dynamics.members, rng),
            len(data),
            data.step_seconds,
            digest,
        )


def _require_enough(
    signals: Signals, held_out: HeldOut, disturbances: Sequence[str] | None
) -> None:
    if len(signals) > MOST_SIGNALS:
        raise InputError(
            f"There are too many actions for a model: with the observation, their labels make more "
            f"than {MOST_SIGNALS} numbers."
        )
    movable = signals.varies & ~named(signals, disturbances or ())
    if not (wanted := np.flatnonzero(movable[: signals.width])).size:
        raise InputError("There is nothing to model: every column is constant, or a disturbance.")
    known = ~np.isnan(held_out.series.following[held_out.rows][:, wanted]).any(axis=1)
    if known.sum() < 2 * GROUPS:
        raise InputError(
            f"There is too little data for a model. Of {len(held_out.groups):,} row(s), "
            f"{known.sum():,} can be learned from: a row must be followed by a reading of every "
            f"column, and some are kept as gaps between held-out blocks. Log at least "
            f"{FEWEST_STEPS * LEAST_BLOCKS} such rows."
        )


def _reward(
    data: Transitions, signals: Signals, held_out: HeldOut, rng: np.random.Generator
) -> tuple[Formula | Autoregression, Autoregression | None, float | None]:
    """The reward; and for a learned one, its members and their held-out error."""
    if data.formula is not None:
        return data.formula, None, None
    if data.rewards.min() == data.rewards.max():
        return Formula(f"{data.rewards[0]:g}", float(data.rewards[0])), None, None
    return fit_reward(signals, held_out, data.rewards, rng)
