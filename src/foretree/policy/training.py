"""What a policy remembers of its training, so that it is never judged on those rows by accident.

It keeps hashes, not rows.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import label_key
from foretree.data.transitions import Transitions
from foretree.trees.grow import row_hashes

#: If fewer than this share of hashes repeat, a match in another log is no coincidence.
RARE = 0.02


@dataclass(frozen=True, eq=False)
class Training:
    """Sorted hashes of the training rows and episodes, and how to train the same way again."""

    rows: np.ndarray
    episodes: np.ndarray
    with_rewards: bool  #: rewards count only where states and actions do not tell rows apart
    #: The public function's name under "learner", and its keywords; None if it cannot be redone.
    recipe: dict[str, Any] | None

    @classmethod
    def of(cls, data: Transitions, recipe: dict[str, Any] | None) -> Self:
        rows, episodes = marks(data, with_rewards=False)
        if with_rewards := bool(repeating(rows) >= RARE):
            rows, episodes = marks(data, with_rewards=True)
        return cls(np.sort(rows), np.sort(episodes), with_rewards, recipe)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"with_rewards": self.with_rewards, "recipe": self.recipe}
        return settings, {"rows": self.rows, "episodes": self.episodes}

    @classmethod
    def from_parts(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        rows, episodes = (
            arrays[name].astype(np.uint64, casting="equiv").ravel() for name in ("rows", "episodes")
        )
        return cls(rows, episodes, bool(settings["with_rewards"]), settings["recipe"])


def marks(data: Transitions, with_rewards: bool) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row, and of each episode in the order of their ids.

    Numbers count in single precision, so that a trip through a text file changes nothing.
    """
    acted, observed = data.actions, data.observations
    if isinstance(space := data.action_space, DiscreteActions):  # by label: codes vary with the log
        names = [zlib.crc32(label_key(label).encode()) >> 8 for label in space.labels]
        acted = np.array(names)[data.encoded_actions]
    if data.schema.dtype == "uint8":
        observed = observed.astype(np.uint8, copy=False)
    rows = np.zeros(len(data), np.uint64)
    for part in (observed, acted, *[data.rewards] * with_rewards):
        if part.dtype != np.uint8:
            with np.errstate(over="ignore"):
                part = part.astype(np.float32) + np.float32(0)  # -0 becomes 0
            part[np.isnan(part)] = np.nan
        rows = _stirred(rows + row_hashes(part.reshape(len(data), -1)))
    places = np.unique(data.episodes, return_inverse=True)[1]
    episodes = np.zeros(places.max() + 1, np.uint64)
    np.add.at(episodes, places, rows)
    return rows, episodes


def repeating(hashes: np.ndarray) -> float:
    """The share of hashes that equal another: about the chance that a fresh one would."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def _stirred(hashes: np.ndarray) -> np.ndarray:
    """Not linear, so that sums of different hashes do not coincide."""
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
