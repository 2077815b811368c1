"""`fit` for a log of time series: practice, a planner and a rival compete in held-out replays.

Practice is delivered unless another candidate is shown to gain on it (safe policy improvement;
Thomas, Theocharous and Ghavamzadeh, 2015).
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.estimators.replay import UNCOVERED, Course, Mean, Replay, Stretches
from foretree.learners.predictive import calmest, predictive_core
from foretree.models.cloning import Clone
from foretree.models.plant import Plant
from foretree.planning.limits import MoveLimits
from foretree.planning.objective import Band, Objective
from foretree.policy.controller import in_loops
from foretree.policy.policy import Policy
from foretree.policy.predictive import PredictiveCore

CONFIDENCE = 0.95  #: one-sided, that a policy which departs from practice gains on it
_STEPS = 3_000  # replayed for each candidate, in each member


class Trial(NamedTuple):
    policy: Policy
    gain: Mean
    course: Course
    shown: bool


@dataclass(frozen=True, eq=False)
class Contest:
    """Candidates are replayed on the same stretches."""

    replay: Replay
    stretches: Stretches

    def trial(self, policy: Policy) -> Trial:
        replay, every = self.replay, self.stretches.in_every_member()
        course = replay.run(in_loops(policy), every)
        gains = course.totals(penalised=True) - replay.logged(every).totals(penalised=True)
        gain = Mean.of(gains, self.stretches)
        shown = gain.bound(1 - CONFIDENCE) > 0 and replay.uncovered(course) <= UNCOVERED
        return Trial(policy, gain, course, shown)

    def value(self, policy: Policy, forgetting: bool = False) -> float:
        """`forgetting` asks the policy afresh at each step, as `Policy.act` does."""
        actor = (lambda rows, _: policy.core.choose(rows, None)) if forgetting else in_loops(policy)
        return float(self.replay.run(actor, self.stretches).totals().mean())


def fit_plant(
    plant: Plant,
    rival: Callable[[], Policy],
    *,
    discount: float,
    limits: MoveLimits,
    keep: Mapping[str, Band],
    horizon: int | None,
    rng: np.random.Generator,
) -> Policy:
    """`rival` fits the learner that has no memory, but whose values reach past any horizon."""
    data, dynamics = plant.data, plant.dynamics
    objective = Objective(plant.signals, data.action_space, data.action_names, plant.reward, keep)
    replay, clones = Replay(plant, objective), Clone.candidates(plant.dynamics, plant.held_out, rng)
    contest = Contest(replay, Stretches.of(plant, discount, len(data), _STEPS, rng))
    core = predictive_core(plant, objective, clones[0], discount, limits, horizon, rng)
    planning = Policy(core, data.schema, data.action_space, discount, limits=limits)
    practices = [replace(planning, core=replace(core, clone=x.model, plans=False)) for x in clones]
    practice = max(practices, key=contest.value) if dynamics.shown else practices[0]
    assert isinstance(practice.core, PredictiveCore)

    trials = []
    if dynamics.shown:
        planning = replace(planning, core=replace(core, clone=practice.core.clone))
        half = contest.stretches.part(slice(None, None, 2))
        trials.append(contest.trial(calmest(planning, replay, half)))
    settled = plant.runs_on and dynamics.remembers and any(each.shown for each in trials)
    if not (settled or keep) and (dynamics.shown or clones[0].is_random):
        trials.append(contest.trial(replace(rival(), limits=limits)))
    # Where actions were simply drawn at random, there is no practice to keep.
    best = max(trials, key=lambda each: (each.shown, each.gain.value), default=None)
    if best is None or not (best.shown or clones[0].is_random):
        return _described(practice, plant, "cloned practice", _no_gain(plant, clones[0], best))
    if not best.shown and len(trials) > 1:
        best = trials[-1]
    if not isinstance(best.policy.core, PredictiveCore):
        return replace(best.policy, notes=(*best.policy.notes, _gained(plant, best)))
    return _described(best.policy, plant, "predictive control", _planned(contest, best))


def _described(policy: Policy, plant: Plant, method: str, notes: Iterator[str]) -> Policy:
    core, dynamics = policy.core, plant.dynamics
    assert isinstance(core, PredictiveCore)
    settings = {
        "method": method,
        "horizon": core.horizon,
        "move_cost": float(core.planner.move_cost),
        **dynamics.summary(),
    }
    return replace(policy, settings=settings, notes=(*notes, dynamics.description()))


def _unit(plant: Plant) -> str:
    return "a step" if plant.runs_on else "an episode"


def _gained(plant: Plant, trial: Trial) -> str:
    if not trial.shown:
        return "The logged actions were random, so there is no practice to keep."
    return (
        f"Replayed on held-out parts of the log, it gained {trial.gain.value:.3g} {_unit(plant)} "
        f"on logged practice (at least {trial.gain.bound(1 - CONFIDENCE):.3g}, with "
        f"{CONFIDENCE:.0%} confidence)."
    )


def _planned(contest: Contest, trial: Trial) -> Iterator[str]:
    plant, core = contest.replay.plant, trial.policy.core
    assert isinstance(core, PredictiveCore)
    yield f"The policy looks {core.horizon} steps ahead in a model of the log."
    yield _gained(plant, trial)
    if plant.dynamics.remembers:
        few = replace(contest, stretches=contest.stretches.part(slice(None, None, 4)))
        remembering = trial.course.totals()[: len(contest.stretches.rows) : 4].mean()
        yield (
            f"Memory matters, so run it with policy.controller(). It then earns {remembering:.3g} "
            f"{_unit(plant)}; asked afresh at each step, with policy.act, it earns "
            f"{few.value(trial.policy, forgetting=True):.3g}."
        )
    objective = contest.replay.objective
    outside = trial.course.mean(objective.violations(trial.course.steps[..., objective.reads]) > 0)
    for (name, (low, high)), share in zip(objective.keep.items(), outside, strict=True):
        yield f"{name} is expected outside {low:g} to {high:g} in {share:.1%} of steps."


def _no_gain(plant: Plant, clone: Clone, best: Trial | None) -> Iterator[str]:
    """Why practice is delivered, and what data would help.

    A standard error falls as the dither times the square root of the rows.
    """
    if best is None:
        why = "the log does not show what the action does"
    elif best.gain.bound(1 - CONFIDENCE) > 0:
        why = "a better policy would go where the log has not been"
    else:
        why = "no other policy was shown to gain on it"
    yield f"The policy is a copy of logged practice, since {why}."
    if best is not None and best.gain.bound(CONFIDENCE) < 0:
        return
    signals, space, settling = plant.signals, plant.data.action_space, plant.settling(1.0)
    hold, steps = max(settling // 10, 1), max(len(plant.data), 20 * settling)
    if isinstance(space, DiscreteActions):
        dither = "override the action at random about a tenth of the time"
    else:
        spreads = np.subtract(space.high, space.low) / 2 / signals.actuators.scale
        sizes = np.maximum(2 * clone.dither * spreads, np.subtract(space.high, space.low) / 20)
        moves = " and ".join(
            f"±{size:.2g} to {name}" for size, name in zip(sizes, space.names, strict=True)
        )
        dither = f"add a random {moves}"
    yield (
        f"To learn more, {dither}, drawn anew every {hold} step(s), and log about {steps:,} steps. "
        "Changing any setpoint now and then also helps."
    )
