"""Judging a policy on a plant: it is run, with its memory, in models of the log."""

from dataclasses import replace

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.history import with_lags
from foretree.data.split import FOLDS
from foretree.data.transitions import Transitions
from foretree.estimators.held_out import CannotTell
from foretree.estimators.replay import UNCOVERED, Actor, Course, Mean, Replay, Stretches
from foretree.estimators.target_policy import TargetPolicy, drawn
from foretree.estimators.trajectories import discount_horizon
from foretree.evaluation.estimate import LOGGED, Estimate, Operation
from foretree.evaluation.gains import in_words
from foretree.features.signals import runs_of
from foretree.models.plant import Plant, obstacle
from foretree.planning.objective import Objective
from foretree.policy.controller import in_loops
from foretree.policy.policy import Policy
from foretree.policy.predictive import PredictiveCore

METHOD = "counterfactual_replay"
_STEPS = 6_000  # replayed in each member
_TREND = 600  # the most steps that are kept for a report


def plant_to_replay(
    targets: list[TargetPolicy], data: Transitions, discount: float, seed: int
) -> Plant | None:
    """The log's model, where only a replay can judge: the policy or the plant has a memory, or
    continuous actions come in a few long runs. Other methods take each row for a whole state."""
    if obstacle(data) or not data.rewards.any():
        return None
    policy = targets[0].policy
    recipe = (isinstance(policy, Policy) and policy.training and policy.training.recipe) or {}
    named = recipe.get("disturbances")
    plant = Plant.of(data, discount, np.random.default_rng([seed, 4]), named)
    remembers = any(isinstance(x.policy, Policy) and x.policy.has_memory for x in targets)
    amounts = not isinstance(data.action_space, DiscreteActions)
    return plant if remembers or plant.needs_memory or (amounts and plant.runs_on) else None


def from_replay(
    targets: list[TargetPolicy],
    plant: Plant,
    discount: float,
    horizon: int | None,
    rng: np.random.Generator,
) -> Estimate:
    """`targets` are the policy and, unless that is logged practice, its baseline.

    A process that runs on has no starts to speak of. There the return is that from a typical
    moment, which is the long-run reward of a step times the sum of the discounts.
    """
    data, core = plant.data, getattr(targets[0].policy, "core", None)
    keep = core.planner.objective.keep if isinstance(core, PredictiveCore) else {}
    replay = Replay(
        plant, Objective(plant.signals, data.action_space, data.action_names, plant.reward, keep)
    )
    stretches = Stretches.of(
        plant, discount, horizon or discount_horizon(discount) or len(data), _STEPS, rng
    )
    if not plant.runs_on:
        horizon = stretches.rows.shape[1]
    horizon = horizon or discount_horizon(discount) or int(np.bincount(runs_of(data)).max())
    estimate = Estimate(
        reliable=False, reason="", discount=discount, horizon=horizon, episodes=len(stretches.rows)
    )
    try:
        _require_supported(plant, discount)
        every = stretches.in_every_member()
        logged, courses = (
            replay.logged(every),
            [_covered(replay, each, every, rng) for each in targets],
        )
    except CannotTell as error:
        return replace(estimate, reason=str(error))
    baseline = courses[1] if courses[1:] else logged
    value = Mean.of(courses[0].totals(), stretches)
    gain = Mean.of(courses[0].totals() - baseline.totals(), stretches)
    figures = np.array([*value.interval(), *gain.interval(), logged.totals().mean()])
    names = "value", "low", "high", "gain", "gain_low", "gain_high", "logged"
    steps = float(np.sum(discount ** np.arange(horizon, dtype=float))) if plant.runs_on else 1.0
    totals = dict(zip(names, (steps * figures).tolist(), strict=True))
    per_step = dict(zip(names, figures.tolist(), strict=True)) if plant.runs_on else None
    parts = "stretches of the log" if plant.runs_on else "logged episodes"
    return replace(
        estimate,
        reliable=True,
        reason=(
            f"The policy was run on {len(stretches.rows)} {parts}, with their disturbances and "
            f"noise, in models that never saw where they start. {plant.dynamics.description()}"
        ),
        baseline=in_words(targets[1]) if targets[1:] else LOGGED,
        method=METHOD,
        methods={METHOD: totals["value"]},
        per_step=per_step,
        operation=_operation(replay, logged, courses[0]),
        **totals,
    )


def _require_supported(plant: Plant, discount: float) -> None:
    dynamics = plant.dynamics
    if not dynamics.shown:
        raise CannotTell(dynamics.description())
    settling = plant.settling(discount)
    if reason := dynamics.unsupported(settling):
        raise CannotTell(reason)


def _covered(
    replay: Replay, target: TargetPolicy, stretches: Stretches, rng: np.random.Generator
) -> Course:
    course = replay.run(_actor(target, replay.plant, rng), stretches)
    if (uncovered := replay.uncovered(course)) > UNCOVERED:
        raise CannotTell(
            f"Run in a model of the log, {uncovered:.1%} of the policy's steps have a measurement "
            "or an action beyond the logged range."
        )
    if not np.isfinite(course.totals()).all():
        raise CannotTell(
            "Run in a model of the log, the policy leads where the reward has no value."
        )
    return course


def _actor(target: TargetPolicy, plant: Plant, rng: np.random.Generator) -> Actor:
    """The target in loops of its own, with any history that the log was read with."""
    policy, space, signals = target.policy, target.space, plant.signals
    loops = in_loops(policy) if isinstance(policy, Policy) and policy.has_memory else None
    rows = actions = None

    def act(features: np.ndarray, before: np.ndarray) -> np.ndarray:
        nonlocal rows, actions
        stacked, asked = signals.stacked(signals.observed(features)), target
        if target.schema.history:
            stacked = rows = with_lags(target.schema, stacked, rows, actions)
        if loops is not None:
            applied = before if policy.action_space == space else None
            asked = replace(target, choose=lambda own, _: loops(own, applied))
        decisions = asked(stacked)
        if not isinstance(space, DiscreteActions):
            actions = space.in_units(decisions)
            return np.asarray(decisions.clip(-1, 1))
        if (decisions @ (plant.data.action_counts() > 0) < 1 - 1e-6).any():
            raise CannotTell("The policy takes an action that the log never tried.")
        actions = drawn(decisions, rng)
        return np.asarray(actions)

    return act


def _operation(replay: Replay, logged: Course, course: Course) -> Operation:
    """Both courses in the plant's own terms."""
    plant, objective, stretches = replay.plant, replay.objective, course.stretches
    signals, space, both = plant.signals, plant.data.action_space, (logged, course)
    acted = [each.steps[..., signals.width : len(signals)] for each in both]
    if isinstance(space, DiscreteActions):
        names = [", ".join(plant.data.action_names)]
        codes = [signals.nearness(x.reshape(-1, x.shape[-1])).argmax(axis=1) for x in acted]
        actions = [space.decode(x).reshape(*stretches.rows.shape, 1) for x in codes]
    else:
        names, actions = (
            list(space.names),
            [space.in_units(signals.actuators.unscaled(x)) for x in acted],
        )
    amounts = not isinstance(space, DiscreteActions) or space.are_numbers
    pairs = [(x, np.concatenate([x[:, :1], x[:, :-1]], axis=1)) for x in actions]
    travel = [course.mean(np.abs(x - 1.0 * y) if amounts else x != y) for x, y in pairs]
    outside = [x.mean(objective.violations(x.steps[..., objective.reads]) > 0) for x in both]

    # The trend is of the stretch with the median gain, so it is neither the best nor the worst.
    gains = (course.totals() - logged.totals())[stretches.members < FOLDS]
    shown = np.argsort(gains)[len(gains) // 2]
    steps = np.flatnonzero(stretches.weights[shown] > 0)[:_TREND]
    observed = [
        signals.schema.unstack(signals.stacked(x.steps[shown, steps, : signals.width]))
        for x in both
    ]
    columns = [
        [x for part in each.values() for x in part.reshape(len(steps), -1).T] for each in observed
    ]
    trends = dict(zip(signals.schema.columns, zip(*columns, strict=True), strict=True))
    trends |= {
        name: (actions[0][shown, steps, j], actions[1][shown, steps, j])
        for j, name in enumerate(names)
    }
    return Operation(
        travel=dict(zip(names, np.transpose(travel).tolist(), strict=True)),
        out_of_band=dict(zip(objective.keep, np.transpose(outside).tolist(), strict=True)),
        bands=dict(objective.keep),
        moved=tuple(plant.dynamics.moved),
        step_seconds=plant.data.step_seconds,
        first_row=int(stretches.rows[shown, steps[0]]),
        trends=trends,
    )
