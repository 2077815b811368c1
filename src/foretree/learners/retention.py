"""Not forgetting: an earlier policy is delivered while real episodes show it to be better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from foretree.data.schema import Schema
from foretree.policy.core import core_class
from foretree.policy.files import under
from foretree.policy.policy import Policy
from foretree.runs.checkpoint import State

#: The variance that the level gains over a whole run, as multiples of one return's own.
_DRIFTS = np.geomspace(0.1, 1e3, 9)
_UNKNOWN = 1e6  # the variance of the first level
#: With fewer points, the variance of their luck has no finite estimate. More would be slow.
_FEWEST_POINTS, _MOST_POINTS = 4, 200
#: Until then, a policy is out of date before its episodes end.
EARLY_STEPS = 1_000


def smoothed_levels(times: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of each expected return, if that moves as a random walk.

    This is the local level model (Durbin and Koopman, 2012). How much of the scatter is luck and
    how much is change is not known either, so each answer counts by its likelihood.
    """
    count, unit = len(returns), returns.std() or 1.0
    centred, times = (returns - returns.mean()) / unit, (times - times[0]) / (np.ptp(times) or 1)
    walks = _DRIFTS[:, None, None] * np.minimum.outer(times, times)
    totals = walks + _UNKNOWN + np.eye(count)
    inverses = np.linalg.inv(totals)
    lucks = inverses @ centred
    squares = lucks @ centred + 1e-12
    deviances = (count - 1) * np.log(squares) + np.linalg.slogdet(totals)[1]
    chances = np.exp((deviances.min() - deviances) / 2)
    chances /= chances.sum()
    luck = chances @ lucks
    within = np.tensordot(chances * squares / max(count - 3, 1), np.eye(count) - inverses, 1)
    between = (lucks - luck).T * chances @ (lucks - luck)
    return returns - unit * luck, unit**2 * (within + between)


@dataclass(frozen=True)
class BestSoFar:
    """The returns of a run's policies, and the policy whose expected return was highest."""

    points: tuple[tuple[float, float], ...] = ()  #: steps so far, and a mean return
    policy: Policy | None = None
    time: float = 0.0  #: the steps so far when `policy` earned its return
    is_ahead: bool = False  #: whether it beats the latest policies by over a standard error
    level: float = 0.0  #: the expected return of the better of the two
    error: float = np.inf  #: the standard error of `level`

    def after(self, policy: Policy, steps: int, returns: Sequence[float]) -> Self:
        """With the `returns` that `policy` has just earned."""
        if not returns or steps <= EARLY_STEPS:
            return self
        points = (*self.points, (float(steps), float(np.mean(returns))))
        if len(points) > _MOST_POINTS:  # the oldest says least, unless it is the best
            points = points[1:] if points[0][0] != self.time else points[:1] + points[2:]
        return replace(self, points=points)._judged(policy)

    def _judged(self, latest: Policy | None = None) -> Self:
        times, means = np.array(self.points).T
        levels, covariance = smoothed_levels(times, means)
        policy, best = self.policy, int(np.searchsorted(times, self.time))
        if latest is not None and (policy is None or levels[-1] >= levels[best]):
            policy, best = latest, -1
        if len(times) < _FEWEST_POINTS:
            return replace(self, policy=policy, time=times[best])
        doubt = covariance[best, best] + covariance[-1, -1] - 2 * covariance[best, -1]
        is_ahead = bool(levels[best] - levels[-1] > np.sqrt(max(doubt, 0)))
        at = best if is_ahead else -1
        error = np.sqrt(max(covariance[at, at], 0))
        return type(self)(self.points, policy, times[best], is_ahead, levels[at], error)

    def to_parts(self) -> State:
        header, arrays = to_state(self.policy)
        return header | {"points": self.points, "time": float(self.time)}, arrays

    @classmethod
    def from_parts(cls, state: State, like: Policy) -> Self:
        """The inverse of `to_parts`, for policies with the actions and discount of `like`."""
        if not (points := tuple(map(tuple, state[0]["points"]))):
            return cls()
        return cls(points, from_state(state, like), state[0]["time"])._judged()


def to_state(policy: Policy | None) -> State:
    """What a checkpoint needs of a policy that may not be the one delivered."""
    if policy is None:
        return {}, {}
    core, arrays = policy.core.to_parts()
    header: dict[str, Any] = {
        "kind": policy.core.kind,
        "core": core,
        "schema": policy.schema.to_json(),
        "settings": dict(policy.settings),
        "notes": policy.notes,
    }
    return header, arrays


def from_state(state: State, like: Policy) -> Policy:
    """The inverse of `to_state`, for a policy with the actions and discount of `like`."""
    header, arrays = state
    schema, space = Schema.from_json(header["schema"]), like.action_space
    core = core_class(header["kind"]).from_stored(header["core"], arrays, schema, space)
    return Policy(core, schema, space, like.discount, header["settings"], tuple(header["notes"]))


def joined(**parts: State) -> State:
    """Several states as one, from which `part` takes each again."""
    arrays = {f"{name}/{k}": v for name, (_, each) in parts.items() for k, v in each.items()}
    return {name: header for name, (header, _) in parts.items()}, arrays


def part(state: State, name: str) -> State:
    return state[0][name], under(name, state[1])
