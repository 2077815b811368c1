"""`fit` for a log of time series: practice, a planner and a rival compete in held-out replays.

Practice is delivered unless another candidate is shown to gain on it (safe policy improvement;
Thomas, Theocharous and Ghavamzadeh, 2015).
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.history import without_history
from foretree.data.transitions import Transitions
from foretree.estimators.improvement import gain_on_practice
from foretree.estimators.replay import UNCOVERED, Course, Mean, Replay, Stretches
from foretree.features.signals import Signals, in_order
from foretree.learners.predictive import calmest, predictive_core, replanned
from foretree.models.cloning import Clone
from foretree.models.plant import FEWEST_STEPS, Plant
from foretree.models.validation import HeldOut
from foretree.planning.limits import MoveLimits
from foretree.planning.objective import Band, Objective
from foretree.policy.controller import in_loops
from foretree.policy.policy import Policy
from foretree.policy.predictive import PredictiveCore

CONFIDENCE = 0.95  #: one-sided, that a policy which departs from practice gains on it
PRACTICE, _NOT_SHOWN = "cloned practice", "no other policy was shown to gain on it"
_POOR_COPY = (
    "No policy was shown to gain on the log, but a copy of logged practice could not be relied on "
    "either. Replayed on held-out episodes, this policy did better than the copy."
)
_MOST_WORK = 3_000_000  # multiplications in one decision
_STEPS = 3_000  # replayed for each candidate, in each member


class Trial(NamedTuple):
    policy: Policy
    gain: Mean
    course: Course
    covered: bool  #: whether it stays within the logged range

    @property
    def gains(self) -> bool:
        return self.gain.bound(1 - CONFIDENCE) > 0

    @property
    def loses(self) -> bool:
        return not self.gain.bound(CONFIDENCE) >= 0

    @property
    def shown(self) -> bool:
        return self.gains and self.covered


@dataclass(frozen=True, eq=False)
class Contest:
    """Candidates are replayed on the same stretches."""

    replay: Replay
    stretches: Stretches

    def trial(self, policy: Policy) -> Trial:
        replay, every = self.replay, self.stretches.in_every_member()
        course = replay.run(in_loops(policy), every)
        gains = course.totals(penalised=True) - replay.logged(every).totals(penalised=True)
        covered = replay.uncovered(course) <= UNCOVERED
        return Trial(policy, Mean.of(gains, self.stretches), course, covered)

    def planners(self, planning: Policy, clones: list[Clone]) -> list[Trial]:
        """The calmest planner and, if it gains by going too far, one held to the logged range."""
        plant, half = self.replay.plant, self.stretches.part(slice(None, None, 2)).doubting()
        free = self.trial(calmest(planning, self.replay, half))
        if free.covered or not free.gains:
            return [free]
        confined = self.replay.objective.confined(plant.covered, plant.dynamics.mean.outputs)
        # A clone that adds to its own last action would let the planner's bounds creep outward.
        plain = min(clones, key=lambda each: each.model.memory.signals.max(initial=0)).model
        return [free, self.trial(replanned(free.policy, plain, objective=confined))]

    def beats_a_poor_copy(self, trial: Trial, practice: Policy) -> bool:
        """Whether the clone is no safe fallback, and the trial did better than it.

        A log of several controllers has no one copy: their mean can be worse than any of them. A
        model that cannot be followed to an episode's end cannot rule that out.
        """
        copy = self.trial(practice)
        is_poor = copy.loses or not copy.covered
        is_poor |= trial.covered and self.replay.reach < self.stretches.rows.shape[1]
        return is_poor and trial.gain.value > copy.gain.value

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
    clones = Clone.candidates(plant.signals, plant.held_out, rng)
    core = predictive_core(plant, objective, clones[0], discount, limits, horizon, rng)
    planning = Policy(core, data.schema, data.action_space, discount, limits=limits)
    practices = [replace(planning, core=replace(core, clone=x.model, plans=False)) for x in clones]
    contest = Contest(
        Replay(plant, objective), Stretches.of(plant, discount, len(data), _STEPS, rng)
    )
    is_usable, trials = dynamics.shown and not dynamics.unsupported(core.horizon), []
    practice = practices[0]
    if is_usable and plant.signals.is_flags:
        practice = max(practices, key=contest.value)
    if is_usable and core.planner.work <= _MOST_WORK:
        trials = contest.planners(
            replanned(planning, clones[practices.index(practice)].model), clones
        )

    is_random, is_won = clones[0].is_random, any(each.shown for each in trials)
    # The rival cannot keep to a band, nor match a planner where the state is hidden for good.
    enters = not (keep or (is_won and plant.runs_on and dynamics.remembers))
    if enters and (is_usable or is_random or plant.is_episodic):
        last = contest.trial(replace(rival(), limits=limits))
        trials += [last] * (is_usable or is_random)
        is_won = any(each.shown for each in trials)
        if (
            not (is_won or is_random)
            and plant.is_episodic
            and contest.beats_a_poor_copy(last, practice)
        ):
            return replace(last.policy, notes=(*last.policy.notes, _POOR_COPY))
    best = max(trials, key=lambda each: (each.shown, each.gain.value), default=None)
    if best and is_won:
        return _delivered(contest, best)
    # Where actions were simply drawn at random, there is no practice to keep.
    if is_random and trials and not trials[-1].loses:
        return _delivered(contest, trials[-1])
    if plant.runs_on:  # a copy takes over a running loop, and a slow one is seldom at rest
        signals = plant.signals.under_way(plant.held_out.series)
        practice = replanned(practice, objective=replace(objective, signals=signals))
    return _described(practice, plant, PRACTICE, _no_gain(plant, clones[0], best))


def fit_episodes(
    data: Transitions, learner: Callable[[], Policy], limits: MoveLimits, rng: np.random.Generator
) -> Policy:
    """The learner's policy for continuous actions that cannot be replayed, or else practice."""
    policy = replace(learner(), limits=limits)
    ordered = in_order(without_history(data))[0]
    signals = Signals.of(ordered)
    held_out = HeldOut.of(signals.series(ordered), FEWEST_STEPS, rng)
    clone = Clone.candidates(signals, held_out, rng)[0]
    if clone.is_random:
        return policy
    if (gain := gain_on_practice(policy, data, rng)) is not None and gain.low > 0:
        note = (
            f"On the log, it gains {gain.value:.3g} an episode on logged practice (95% interval "
            f"{gain.low:.3g} to {gain.high:.3g})."
        )
        return replace(policy, notes=(*policy.notes, note))
    plant = Plant.of(data, policy.discount, rng)
    objective = Objective(signals, data.action_space, data.action_names, plant.reward, {})
    core = predictive_core(plant, objective, clone, policy.discount, limits, None, rng)
    practice = Policy(
        replace(core, plans=False),
        ordered.schema,
        data.action_space,
        policy.discount,
        limits=limits,
    )
    why = "the log cannot tell how good another policy is" if gain is None else _NOT_SHOWN
    return replace(practice, settings={"method": PRACTICE}, notes=tuple(_copied(plant, clone, why)))


def _delivered(contest: Contest, trial: Trial) -> Policy:
    plant, policy = contest.replay.plant, trial.policy
    if isinstance(policy.core, PredictiveCore):
        return _described(policy, plant, "predictive control", _planned(contest, trial))
    return replace(policy, notes=(*policy.notes, _gained(plant, trial)))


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
    if core.planner.objective.covered:
        yield (
            "It keeps to the range that the log covers. The model expects more beyond it: to show "
            "that, log a stretch a little nearer to where the reward is best."
        )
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
    if not plant.dynamics.shown:
        return _copied(plant, clone, "the log does not show what the action does")
    if best is None:
        return _copied(plant, clone, "held-out free runs do not bear a model of the log out")
    far = "a better policy would leave the logged range"
    return _copied(plant, clone, far if best.gains else _NOT_SHOWN)


def _copied(plant: Plant, clone: Clone, why: str) -> Iterator[str]:
    """That practice is delivered, and what data would help.

    A standard error falls as the dither times the root of the rows, so twice the dither for as long
    again more than halves it.
    """
    yield f"The policy is a copy of logged practice, since {why}."
    signals, space, settling = plant.signals, plant.data.action_space, plant.settling(1.0)
    hold, steps = max(settling // 10, 1), max(len(plant.data), 20 * settling)
    if isinstance(space, DiscreteActions):
        dither = "override the action at random about a tenth of the time"
    else:
        spreads = np.subtract(space.high, space.low) / 2 / signals.actuators.scale
        sizes = np.maximum(2 * clone.dither * spreads, np.subtract(space.high, space.low) / 20)
        moves = (
            f"±{x:.2g} to {name}" if x else f"amount to {name}"
            for x, name in zip(sizes, space.names, strict=True)
        )
        dither = f"add a random {' and '.join(moves)}"
    pace = f", drawn anew every {hold} steps" * (hold > 1)
    more = " Changing any setpoint now and then also helps." * plant.runs_on
    yield f"To learn more, {dither}{pace}, and log about {steps:,} steps.{more}"
