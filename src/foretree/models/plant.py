"""All that is learned of a log of time series, for planning and for judging policies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.formula import Formula
from foretree.data.history import without_history
from foretree.data.split import LEAST_BLOCKS, some_rows
from foretree.data.transitions import Transitions
from foretree.features.signals import MOST_FLAGS, Series, Signals, in_order, runs_of
from foretree.models.autoregression import Autoregression
from foretree.models.delays import LONGEST_DELAY
from foretree.models.dynamics import Dynamics
from foretree.models.outcomes import fit_reward
from foretree.models.setpoints import paired
from foretree.models.validation import SIGNIFICANT, HeldOut, advantage

MOST_SIGNALS = 64
#: Budgets for the steps past the dead time that are looked ahead. Shorter runs are no time series.
FEWEST_STEPS, _STEPS, _LINEAR_STEPS = 12, 100, 400
_SCREENED_ROWS = 10_000  # a budget
_SETTLED = 0.95  # the share of its effect by which an action counts as having had it
_MARGIN = 0.1  # of a signal's logged range: how far beyond it a value still counts as covered


def too_wide(data: Transitions) -> str | None:
    """Why no model of signals can be fitted to this log, if none can."""
    schema, space = without_history(data).schema, data.action_space
    if schema.n_features + min(len(space), MOST_FLAGS) > MOST_SIGNALS:
        return f"the observation and action make more than {MOST_SIGNALS} numbers"
    return None


def can_be_modelled(data: Transitions) -> bool:
    """Whether the log is narrow enough for a model, and has the rows to hold some out."""
    return len(data) >= FEWEST_STEPS * LEAST_BLOCKS and not too_wide(data)


def obstacle(data: Transitions) -> str | None:
    """Why a policy cannot be planned or replayed on this log, if it cannot."""
    space = data.action_space
    if reason := too_wide(data):
        return reason
    if data.allowed is not None and not data.allowed.all():
        return "a model cannot tell which actions will be allowed"
    if isinstance(space, DiscreteActions) and len(space) > MOST_FLAGS and not space.are_numbers:
        return f"there are more than {MOST_FLAGS} actions, and they are not amounts"
    data = in_order(data)[0]
    lengths = np.bincount(runs := runs_of(data))
    if np.median(lengths[runs]) < FEWEST_STEPS or len(data) < FEWEST_STEPS * LEAST_BLOCKS:
        return "the runs are too short"
    if (lengths[runs[data.terminated]] < lengths.max()).any():
        return "episodes end at different steps"
    return None


@dataclass(frozen=True, eq=False)
class Plant:
    data: Transitions  #: in order of time, and without history
    held_out: HeldOut
    dynamics: Dynamics
    reward: Formula | Autoregression
    reward_members: Autoregression | None  #: of a learned reward, as those of the dynamics

    @classmethod
    def of(
        cls,
        data: Transitions,
        discount: float,
        rng: np.random.Generator,
        disturbances: Sequence[str] | None = None,
    ) -> Self:
        """Learn a log's dynamics and, unless it has a formula, its reward."""
        data, signals, held_out = _prepared(data, discount, rng)
        dynamics = Dynamics.of(signals, held_out, rng, disturbances)
        if data.formula is not None:
            return cls(data, held_out, dynamics, data.formula, None)
        return cls(data, held_out, dynamics, *fit_reward(signals, held_out, data.rewards, rng)[:2])

    @property
    def signals(self) -> Signals:
        return self.dynamics.signals

    @cached_property
    def runs_on(self) -> bool:
        """Whether the log is a few stretches of one process, rather than a sample of episodes."""
        episodes, runs = self.data.episodes, self.held_out.series.runs
        inner = np.diff(runs) == 0
        joined = (inner & (episodes[1:] != episodes[:-1])).any()
        few = len(np.unique(episodes)) < LEAST_BLOCKS
        return bool(joined or few) and not self.data.terminated.any()

    @property
    def needs_memory(self) -> bool:
        """Whether the observation is clearly not the whole state: the past tells of the next row.

        A gain in free runs alone is no sign of that. Under feedback, the logged actions give away
        the very states that such a run does not see.
        """
        dynamics = self.dynamics
        return dynamics.shown and (dynamics.past_helps or bool(dynamics.delays.any()))

    @property
    def is_episodic(self) -> bool:
        """Whether it is fully observed episodes, in which the model holds for a few steps."""
        holds = self.dynamics.shown and not self.dynamics.unsupported(FEWEST_STEPS)
        return holds and not (self.runs_on or self.needs_memory)

    @cached_property
    def covered(self) -> np.ndarray:
        """(2, signals): the range about which the log says something.

        A measurement's takes in its setpoint's, since practice too would go there in time.
        """
        signals, moved = self.signals, self.dynamics.mean.outputs
        low, high = signals.scaler.unscaled(signals.limits)
        for output, other in np.argwhere(paired(signals, self.held_out.series)):
            if output in moved and other not in moved:
                low[output], high[output] = min(low[[output, other]]), max(high[[output, other]])
        low, high = signals.scaler.scaled(np.array([low, high]))
        # What neither the model nor the reward reads cannot mislead them.
        matters = np.isin(np.arange(len(signals)), self.dynamics.mean.reads)
        matters |= ~np.isin(np.arange(len(signals)), moved) | self._earning
        slack = np.where(signals.varies & matters, _MARGIN * (high - low), np.inf)
        return np.array([low - slack, high + slack])

    @property
    def _earning(self) -> np.ndarray:
        """The mask of the observed signals that the reward may depend on."""
        signals, columns = self.signals, self.signals.schema.columns
        names = self.reward.names if isinstance(self.reward, Formula) else columns
        places = [j for j, name in enumerate(columns) if {name, f"next_{name}"} & set(names)]
        return np.pad(np.isin(signals.columns, places), (0, len(signals) - signals.width))

    def settling(self, discount: float) -> int:
        """The steps until an action has had most of its effect, or the discount leaves little."""
        dynamics = self.dynamics
        delay, most = (
            int(dynamics.delays.max()),
            _LINEAR_STEPS if dynamics.family == "linear" else _STEPS,
        )
        longest = min(delay + min(_reach(discount), most), int(self.held_out.series.lengths.max()))
        sizes = np.abs(dynamics.step_responses(longest)[0]).max(axis=2, initial=0)
        settled = (sizes >= _SETTLED * sizes.max(axis=1, keepdims=True)).argmax(axis=1).max()
        return int(min(max(settled + 1, delay + FEWEST_STEPS), longest))


def may_need_memory(
    data: Transitions, discount: float, rng: np.random.Generator, disturbances: Sequence[str] | None
) -> bool:
    """A quick screen for `Plant.needs_memory`, by linear fits to a sample of rows.

    No fit is exact, and the past tells a little about its errors. Given enough rows, that would be
    significant even where the observation is the whole state.
    """
    _, signals, held_out = _prepared(data, discount, rng)
    rows = held_out.rows[some_rows(len(held_out.rows), _SCREENED_ROWS, rng)]
    dynamics = Dynamics.of(signals, replace(held_out, rows=rows), rng, disturbances, ("linear",))
    return dynamics.past_helps or (dynamics.shown and bool(dynamics.delays.any()))


def _prepared(
    data: Transitions, discount: float, rng: np.random.Generator
) -> tuple[Transitions, Signals, HeldOut]:
    data = in_order(without_history(data))[0]
    signals = Signals.of(data)
    series = signals.series(data)
    series = series.joined(_continued(series, signals.width))
    return data, signals, HeldOut.of(series, _reach(discount) + LONGEST_DELAY, rng)


def _continued(series: Series, width: int) -> np.ndarray:
    """For each run but the last, whether the next takes up where it left off, as days do.

    Judged apart, each day could spend what the one before had stored. Starts must lie clearly
    nearer to the ends just before them than to other ends, and within two steps' reach.
    """
    ends = series.following[series.starts[1:] - 1, :width]
    starts, joined = series.rows[series.starts[1:], :width], np.zeros(len(ends), bool)
    if len(ends) < LEAST_BLOCKS - 1 or np.isnan(ends).any(axis=1).mean() > 0.5:
        return joined
    reach = np.nanmax(np.abs(series.following - series.rows)[:, :width], axis=0, initial=0)
    clocks = np.ptp(starts, axis=0) == 0
    clocks &= np.nanmedian(np.abs(ends - np.nanmedian(ends, axis=0)), axis=0) == 0
    own, other = (
        np.nan_to_num(np.abs(starts - each)[:, ~clocks], nan=np.inf)
        for each in (ends, np.roll(ends, len(ends) // 2, axis=0))
    )
    known = np.isfinite(own + other).all(axis=1)
    if advantage(own[known], other[known]) > 2 * SIGNIFICANT:
        joined = (own <= 2 * reach[~clocks]).all(axis=1)
    return joined if joined.mean() > 0.5 else joined & False


def _reach(discount: float) -> int:
    """Twice the discount's time constant: later steps have a seventh of the weight in all."""
    return round(2 / max(1 - discount, 1 / _LINEAR_STEPS))
