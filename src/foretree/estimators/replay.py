"""What a policy would have earned on the very stretches of time that were logged.

The disturbances are replayed from the log, and so are the model's errors (counterfactual
simulation; Buesing et al., 2019). The logged actions would therefore give back the logged rows
exactly, and a policy's gain is free of the noise that it shares with them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from foretree.data.split import FOLDS, LEAST_BLOCKS, some_rows
from foretree.models.outcomes import steps_of
from foretree.models.plant import FEWEST_STEPS, Plant
from foretree.models.selection import MEMBERS
from foretree.models.validation import GUESS
from foretree.planning.objective import Objective
from foretree.planning.rollout import rollout

#: From each loop's features, and the encoded action that the log took before the loop's start (NaN
#: if none), to encoded actions. It is called once for each step, and keeps any memory that it
#: needs.
Actor = Callable[[np.ndarray, np.ndarray], np.ndarray]
#: The most of a policy's steps that may lie outside what the log covers.
UNCOVERED = 0.05
_State = tuple[np.ndarray, np.ndarray]  # the model's memories, and the outputs' change from the log


class Stretches(NamedTuple):
    """Parts of a log to replay. Each starts in a row that its member never saw."""

    rows: np.ndarray  #: (stretches, steps); past its run's end, the last row repeats
    weights: np.ndarray  #: (stretches, steps): what each step counts; 0 while the loop settles
    members: np.ndarray

    @classmethod
    def of(
        cls, plant: Plant, discount: float, horizon: int, steps: int, rng: np.random.Generator
    ) -> Self:
        """About so many `steps` in all, spread over the log.

        Episodes count by their discounted return, over the steps that most of them have. A process
        that runs on counts by its mean reward, once the loop has settled: using up what the log had
        stored, such as heat, must not pass for a gain.
        """
        held_out, series = plant.held_out, plant.held_out.series
        starts = (
            np.flatnonzero(np.diff(held_out.ends, prepend=0)) if plant.runs_on else series.starts
        )
        if plant.runs_on:
            settling = plant.settling(discount)
            length = int(np.median(held_out.ends[starts] - starts))
            length = min(length, max(steps // LEAST_BLOCKS, settling))
        else:
            settling, length = 0, min(horizon, int(np.median(series.lengths[series.runs])))
            starts = starts[series.lengths >= length]
        starts = starts[some_rows(len(starts), max(LEAST_BLOCKS, steps // length), rng)]
        room = (np.searchsorted(series.runs, series.runs[starts], side="right") - starts)[:, None]
        skipped = np.minimum(settling, room // 2)
        places = np.arange(min(room.max(), skipped.max() + length))
        counted = (places >= skipped) & (places < np.minimum(room, skipped + length))
        weights = (
            counted / counted.sum(axis=1).mean() if plant.runs_on else counted * discount**places
        )
        rows = starts[:, None] + np.minimum(places, room - 1)
        return cls(rows, weights, held_out.groups[starts] % FOLDS)

    def part(self, picked: slice) -> Self:
        return type(self)(*(each[picked] for each in self))

    def repeated(self, count: int) -> Self:
        """All of them, so many times over."""
        return type(self)(*(np.concatenate([each] * count) for each in self))

    def doubting(self) -> Self:
        """With every other one in its fold's last member, the one that doubts the model's form."""
        odd = np.arange(len(self.members)) % 2
        return self._replace(members=self.members + odd * (MEMBERS - FOLDS))

    def in_every_member(self) -> Self:
        """All of them, once for each member of their fold."""
        count = MEMBERS // FOLDS
        members = (self.members + FOLDS * np.arange(count)[:, None]).ravel()
        return self.repeated(count)._replace(members=members)


class Course(NamedTuple):
    """What happened along some stretches. Each array is (stretches, steps, ...)."""

    stretches: Stretches
    steps: np.ndarray  #: the signals of the observation, the action and the next observation
    rewards: np.ndarray
    penalties: np.ndarray  #: for leaving the objective's bands

    def totals(self, penalised: bool = False) -> np.ndarray:
        """Each stretch's return, or its mean reward."""
        worth = self.rewards - self.penalties if penalised else self.rewards
        return np.asarray(
            (np.where(self.stretches.weights > 0, worth, 0) * self.stretches.weights).sum(axis=1)
        )

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of `values` (stretches, steps, ...) over the steps that count."""
        return np.asarray(values[self.stretches.weights > 0].mean(axis=0))


@dataclass(frozen=True, eq=False)
class Replay:
    plant: Plant
    objective: Objective

    @cached_property
    def _steps(self) -> np.ndarray:
        return steps_of(self.plant.held_out.series, self.plant.signals.width)

    @cached_property
    def reach(self) -> float:
        """The steps over which free runs beat a guess in every column; at least a few."""
        validation = self.plant.dynamics.validation
        lost = validation.leads[validation.errors.max(axis=1) >= GUESS]
        return (
            max(lost[0] // 2, FEWEST_STEPS + self.plant.dynamics.dead_time) if len(lost) else np.inf
        )

    def logged(self, stretches: Stretches) -> Course:
        steps, rewards = self._steps[stretches.rows], self.plant.data.rewards[stretches.rows]
        return Course(stretches, steps, rewards, self._worth(steps, stretches.members)[1])

    def run(self, actor: Actor, stretches: Stretches) -> Course:
        """The model runs twice, on the actor's steps and on the logged ones. The log is then
        changed by the difference."""
        plant, logged = self.plant, self.logged(stretches)
        model, signals, series = plant.dynamics.members, plant.signals, plant.held_out.series
        starts, places = np.unique(stretches.rows[:, 0], return_inverse=True)
        before = plant.data.encoded_actions[starts - 1].astype(float)
        before[np.isin(starts, series.starts)] = np.nan
        steps, count, width = logged.steps.copy(), len(signals), signals.width
        members, loops = np.tile(stretches.members, 2), np.arange(len(steps))[:, None]
        # In each fold's last member, a change of action works as late as the log allows.
        late = (stretches.members >= MEMBERS - FOLDS)[:, None] * plant.dynamics.slack

        def act(state: _State, t: int) -> np.ndarray:
            """The two rows for the model. The actor's own goes into `steps`."""
            now, theirs = steps[:, t], logged.steps[:, t, :count]
            now[:, model.outputs] += state[1]
            actions = actor(signals.as_features(now[:, :width]), before[places])
            now[:, width:count] = signals.acted(actions)
            then = loops, (t - late).clip(0), np.arange(width, count)
            changes = np.where(t >= late, steps[then] - logged.steps[then], 0.0)
            return np.vstack([np.hstack([now[:, :width], theirs[:, width:] + changes]), theirs])

        def sample(state: _State, rows: np.ndarray) -> tuple[_State, np.ndarray]:
            ours, theirs = np.split(model.free_run(state[0], rows[:, None], members)[:, 0], 2)
            return (model.memory.step(state[0], rows), ours - theirs), ours - theirs

        start = np.tile(series.memories(model.memory, starts)[places], (2, 1)), 0.0
        (deviations,) = rollout(sample, act, start, steps.shape[1])[1]
        steps[..., count + model.outputs] += np.stack(deviations, axis=1)
        rewards, penalties = self._worth(steps, stretches.members)
        rewards += logged.rewards - self._worth(logged.steps, stretches.members)[0]
        return Course(stretches, steps, rewards, penalties)

    def uncovered(self, course: Course) -> float:
        """The share of steps with an observation or an action that the log does not cover.

        Late in an episode, where held-out free runs have lost the state, that is the model's drift.
        """
        rows, (low, high) = course.steps[..., : len(self.plant.signals)], self.plant.covered
        counted = (course.stretches.weights > 0) & (course.stretches.members < FOLDS)[:, None]
        if not self.plant.runs_on:
            counted &= np.arange(counted.shape[1]) < self.reach
        return float(((rows < low) | (rows > high)).any(axis=-1)[counted].mean())

    def _worth(self, steps: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and penalties. A learned reward is that of each stretch's own member."""
        values, learned = steps[..., self.objective.reads], self.plant.reward_members
        rewards = np.array(self.objective.rewards(values))
        if learned is not None:
            for member in np.unique(members):
                objective = replace(self.objective, reward=learned.member(member))
                rewards[members == member] = objective.rewards(values[members == member])
        return rewards, self.objective.penalties(values) + np.zeros(rewards.shape)


class Mean(NamedTuple):
    """A mean over stretches, with Student's interval."""

    value: float
    error: float
    freedom: float

    @classmethod
    def of(cls, totals: np.ndarray, stretches: Stretches) -> Self:
        """From the totals of `stretches.in_every_member()`.

        The variance is that between stretches, plus that of the model. The first member of each
        fold was fitted on all of the other folds, and the rest on resamples of them, one in another
        family and with the longest plausible dead time.
        """
        totals, folds = totals.reshape(-1, len(stretches.members)), stretches.members
        shifts = [
            (totals[1:] - totals[0])[:, folds == fold].mean(axis=1) for fold in np.unique(folds)
        ]
        variances = np.array([totals[0].var(ddof=1) / len(folds), np.square(shifts).mean()])
        # Welch and Satterthwaite's degrees of freedom, for a sum of variances.
        shares = variances / (variances.sum() or 1)
        freedom = 1 / ((shares**2 / [len(folds) - 1, np.size(shifts)]).sum() or 1)
        return cls(float(totals[0].mean()), float(np.sqrt(variances.sum())), float(freedom))

    def interval(self) -> tuple[float, float, float]:
        """The value, and its 95% interval."""
        return self.value, self.bound(0.025), self.bound(0.975)

    def bound(self, chance: float) -> float:
        """The value that the truth lies below with this chance."""
        return float(self.value + stdtrit(self.freedom, chance) * self.error)
