"""`evaluate`: how good a policy is, or why the log cannot tell."""

from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from foretree.data.split import LEAST_BLOCKS
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, opened
from foretree.estimators.headline import INCOMPLETE
from foretree.estimators.held_out import CannotTell
from foretree.estimators.target_policy import TargetPolicy
from foretree.estimators.trajectories import Trajectories
from foretree.evaluation.estimate import Estimate
from foretree.evaluation.gains import from_log
from foretree.evaluation.refits import held_out_policies
from foretree.evaluation.replayed import from_replay, plant_to_replay
from foretree.evaluation.subgroups import require_column, with_subgroups
from foretree.evaluation.trials import from_environment
from foretree.evaluation.watched import Recorded, behind_cameras, has_camera
from foretree.planning.bellman import check_discount
from foretree.policy.policy import Policy
from foretree.policy.watching import Watching
from foretree.support.errors import InputError, require_whole
from foretree.support.parallel import one_blas_thread
from foretree.support.progress import progress_bar

MAX_HORIZON = 100_000
EPISODES = 100


def evaluate(
    policy: Any,
    data: Transitions | str | Env,
    *,
    baseline: Any = None,
    by: str | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    batched: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> Estimate:
    """The policy's value, with a 95% interval and its gain over the log; or "cannot tell".

    Episodes that trained the policy are recognised. They are left out or, on its own training
    log, the policy is trained again without each part of it.

    Args:
        policy: A `Policy`; one action, to be taken always; or a function of one observation (an
            array, or a dict by column name) that gives an action, or each action's probability (in
            the order of the log's labels, or as a dict by label).
        data: A log. Given a Gymnasium id or environment instead, it runs episodes.
        baseline: What the gain is measured from, in any form that `policy` takes. By default it is
            logged practice, and the gain over the best single action is a second claim.
        by: An observed column. Episodes are also judged in groups, by its value at their start.
        discount: By default the policy's.
        horizon: The steps that count. By default those of the longest episode, or the time limit.
        episodes: How many to run in an environment; by default 100.
        batched: Whether the function takes and answers many observations at once.
        progress: Whether to show a bar; by default, only in a terminal.
    """
    if not isinstance(data, Transitions | str | gym.Env):
        raise InputError(
            f"data must be Transitions or an environment, not {type(data).__name__}. See read_log."
        )
    policy, baseline = _owner(policy), _owner(baseline)
    require_whole("seed", seed, 0)
    if horizon is not None:
        require_whole("horizon", horizon)
        if (horizon := int(horizon)) > MAX_HORIZON:
            raise InputError(f"horizon must be at most {MAX_HORIZON:,}, not {horizon:,}.")
    discount = _discount(policy, data, discount)
    if not isinstance(data, Transitions):
        if baseline is not None or by is not None:
            raise InputError("baseline and by apply to a log, not to an environment.")
        require_whole("episodes", episodes := EPISODES if episodes is None else episodes, 2)
        with opened(data) as env:
            if has_camera(policy):
                env = Watching(env, policy.camera, policy.action_space)
                policy = policy.behind_camera
            return from_environment(
                policy,
                env,
                discount=discount,
                horizon=horizon,
                episodes=episodes,
                batched=batched,
                seed=seed,
                progress=progress,
            )
    if episodes is not None:
        raise InputError("episodes applies to an environment. A log's are all used.")
    policy, baseline, data = behind_cameras(policy, baseline, data, batched)
    if by is not None:
        require_column(data.schema, by)
    targets = [
        TargetPolicy(each, data.schema, data.action_space, batched)
        for each in ([policy] if baseline is None else [policy, baseline])
    ]
    log, rng = Trajectories.of(data), np.random.default_rng(seed)
    for target in targets:
        target(data.observations[:2])  # one that does not fit the log is refused before the work
    # Threaded linear algebra would make the result depend on the number of cores.
    with one_blas_thread(), progress_bar("Evaluating", None, progress):
        # Many episodes can show for themselves whether the observation is complete enough. A model
        # with memory would take steady differences between people for slow effects, where they
        # show in a reward that is not a formula of the measurements.
        remembers = any(isinstance(x.policy, Policy) and x.policy.has_memory for x in targets)
        from_rows = cache(partial(_from_rows, targets, log, discount, horizon, by, rng))
        many = not remembers and len(log) >= LEAST_BLOCKS
        if many and (by is not None or (data.formula is None and from_rows().reason != INCOMPLETE)):
            return from_rows()
        recorded = any(isinstance(x.policy, Recorded) for x in targets)  # a replay has no frames
        if recorded or not (plant := plant_to_replay(targets, data, discount, seed)):
            return from_rows()
        if by is not None:
            raise InputError("by compares episodes, so it does not apply to a replayed plant.")
        return from_replay(targets, plant, discount, horizon, rng)


def _from_rows(
    targets: list[TargetPolicy],
    log: Trajectories,
    discount: float,
    horizon: int | None,
    by: str | None,
    rng: np.random.Generator,
) -> Estimate:
    """By the methods that take each row's observation for the whole state."""
    horizon = horizon or log.default_horizon(discount)
    try:
        policies = held_out_policies(targets, log, horizon, rng)
    except CannotTell as error:
        return Estimate(reason=str(error), discount=discount, horizon=horizon, episodes=0)
    estimate = from_log(policies, discount, horizon, rng)
    return estimate if by is None else with_subgroups(estimate, policies, by, rng)


def _owner(policy: Any) -> Any:
    """`policy.act` is no way around the check of training rows."""
    owner = getattr(policy, "__self__", None)
    return owner if isinstance(owner, Policy) and owner.training else policy


def _discount(policy: Any, data: object, discount: float | None) -> float:
    if discount is None and isinstance(policy, Policy):
        return float(policy.discount)
    if discount is None and isinstance(data, Transitions) and data.terminated.all():
        return 1.0
    if discount is None:
        raise InputError("Set discount: only a foretree policy brings its own.")
    check_discount(discount)
    return float(discount)
