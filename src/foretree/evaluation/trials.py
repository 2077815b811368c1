"""Measuring a policy by running it in an environment."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import listing
from foretree.data.history import parts
from foretree.envs.experience import Env, Experience
from foretree.estimators.intervals import RULE_OF_THREE, Sample, unseen_margin
from foretree.estimators.target_policy import TargetPolicy, drawn, restacked
from foretree.estimators.trajectories import Trajectories, discount_horizon
from foretree.evaluation.estimate import Estimate
from foretree.policy.policy import Policy
from foretree.support.errors import InputError
from foretree.support.progress import progress_bar

#: Where neither a time limit nor the discount ends an episode.
_LONGEST = 10_000
_ALL_EQUAL = (
    "All earned the same. An outcome rarer than {:.1%} may have been missed, however large."
)


def from_environment(
    policy: object,
    env: Env,
    *,
    discount: float,
    horizon: int | None,
    episodes: int,
    batched: bool,
    seed: int,
    progress: bool | None,
) -> Estimate:
    """The mean return of so many episodes."""
    limit = env.spec.max_episode_steps if env.spec else None
    horizon = horizon or limit or discount_horizon(discount) or _LONGEST
    horizon = min(horizon, limit or horizon)
    # Another stream than that of `train` with the same seed, whose starts the policy has met.
    experience = Experience(gym.wrappers.TimeLimit(env, horizon), seed + 2**31)
    target = TargetPolicy(policy, experience.schema, experience.action_space, batched)
    decide = _decider(target, experience)
    rng, space = np.random.default_rng([seed, 2]), experience.action_space
    with progress_bar("Running episodes", episodes, progress) as advance:
        while len(experience.curve) < episodes:
            decision = decide()
            if not isinstance(space, DiscreteActions):
                action = space.decode(decision)[0]
            elif decision.sum() < 1 - 1e-6:
                raise InputError(
                    f"The policy takes an action that the environment lacks. "
                    f"It has: {listing(space.labels)}."
                )
            else:
                action = space.labels[drawn(decision, rng)[0]]
            advance(int(experience.step(action)))
    data = experience.transitions()
    log = Trajectories.of(data)
    if limit is None and data.truncated.any():  # the environment may keep a limit of its own
        horizon = min(horizon, int(log.step.max()) + 1)
    returns = log.returns(discount, horizon)
    sample = Sample(returns[None], unseen_margin(np.ptp(returns) or abs(returns[0]), episodes))
    return Estimate(
        reliable=True,
        reason=f"The policy was run for {episodes:,} episodes.",
        **sample.interval()._asdict(),
        discount=discount,
        horizon=horizon,
        episodes=episodes,
        notes=() if np.ptp(returns) else (_ALL_EQUAL.format(min(1, RULE_OF_THREE / episodes)),),
        method="episodes",
        methods={"episodes": sample.value},
        trials=data,
    )


def _decider(target: TargetPolicy, experience: Experience) -> Callable[[], np.ndarray]:
    """What gives the next decision. A policy with memory starts each episode without any."""
    policy, space = target.policy, experience.action_space

    def afresh() -> np.ndarray:
        allowed = experience.allowed
        return target(experience.stacked, None if allowed is None else allowed[None])

    if not (isinstance(policy, Policy) and policy.needs_controller):
        return afresh
    theirs, controller = policy.action_space, policy.controller()
    if isinstance(theirs, DiscreteActions) != isinstance(space, DiscreteActions):
        return afresh  # which says what is wrong
    schema = parts(policy.schema)[0] if policy.schema.history else policy.schema

    def remembering() -> np.ndarray:
        if not experience.episode_steps:
            controller.reset()
        row, allowed = restacked(experience.stacked, experience.schema, schema), experience.allowed
        if allowed is not None and isinstance(theirs, DiscreteActions):
            allowed = target.decisions(theirs.labels) @ allowed > 0
        return target.decisions([controller.act(schema.unstack(row), allowed=allowed)])

    return remembering
