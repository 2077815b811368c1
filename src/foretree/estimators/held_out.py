"""Which policy each episode judges."""

from typing import NamedTuple

import numpy as np

from foretree.data.split import FOLDS, LEAST_BLOCKS
from foretree.estimators.target_policy import TargetPolicy
from foretree.estimators.trajectories import Trajectories


class CannotTell(Exception):
    """Ends an evaluation early. Its message becomes the estimate's reason."""


class HeldOutPolicies(NamedTuple):
    """An episode is judged with the one target, or with its fold's, which never saw it."""

    log: Trajectories
    targets: list[TargetPolicy]
    folds: np.ndarray  #: (episodes,)
    in_blocks: bool = False  #: whether the episodes are blocks of a few long runs
    notes: tuple[str, ...] = ()
    instability: float = np.nan  #: as a `Sample` takes it
    delivered: TargetPolicy | None = None  #: the policy itself, if refits that differ stand for it

    @property
    def groups(self) -> np.ndarray:
        """Each episode's place among the targets."""
        return self.folds % len(self.targets)

    def on(self, episodes: np.ndarray) -> "HeldOutPolicies":
        """For some of the episodes, given by their numbers in order."""
        log = Trajectories.of(self.log.data[np.isin(self.log.episode, episodes)])
        return self._replace(log=log, folds=self.folds[episodes])

    def only(self, target: TargetPolicy) -> "HeldOutPolicies":
        """With one policy for all episodes."""
        return self._replace(targets=[target], instability=np.nan)

    def by_fold(self, targets: list[TargetPolicy], disagreement: float) -> "HeldOutPolicies":
        """With a policy for each fold, which disagree with the one of interest this often.

        The jackknife's factor scales that up to the disagreement of fits on independent logs.
        """
        return self._replace(targets=targets, instability=min(1.0, (FOLDS - 1) * disagreement))

    def decisions(self) -> np.ndarray:
        """Each point's decision."""
        log = self.log
        decisions = np.empty((len(log.origin), len(log.data.action_space)))
        for group in np.unique(self.groups):
            at = self.groups[log.episode[log.origin]] == group
            decisions[at] = self.targets[group](
                log.observations[at], None if log.allowed is None else log.allowed[at]
            )
        return decisions


def too_few(count: int) -> str:
    """The reason to give for so few episodes."""
    return f"There are {count} episode(s), and an interval takes {LEAST_BLOCKS}, or a long run."
