"""Whether a policy gains on logged practice, where the log is one of episodes that end."""

import numpy as np

from foretree.data.split import Split
from foretree.data.transitions import Transitions
from foretree.estimators.headline import headline
from foretree.estimators.held_out import CannotTell, HeldOutPolicies
from foretree.estimators.intervals import Interval
from foretree.estimators.methods import LoggedProcess, Methods
from foretree.estimators.target_policy import TargetPolicy
from foretree.estimators.trajectories import Trajectories
from foretree.policy.policy import Policy


def gain_on_practice(
    policy: Policy, data: Transitions, rng: np.random.Generator
) -> Interval | None:
    """By the estimators of `evaluate`, in models of their own; None if they cannot tell."""
    log, target = Trajectories.of(data), TargetPolicy(policy, data.schema, data.action_space)
    folds, horizon = Split.of(np.arange(len(log)), rng).folds, log.default_horizon(policy.discount)
    try:
        process = LoggedProcess(log, folds, False, policy.discount, horizon, rng)
        methods = Methods(process, HeldOutPolicies(log, [target], folds))
        return headline(methods).sample.minus(methods.logged).interval()
    except CannotTell:
        return None
