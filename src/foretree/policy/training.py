"""What a policy remembers of its training, so that it is never judged on those rows by accident.

It keeps hashes, not rows. Files store them, so the way that they are computed must never change.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import label_key
from foretree.data.transitions import Transitions
from foretree.regressors.trees.grow import row_hashes

#: If fewer than this share of hashes repeat, a match in another log is no coincidence.
RARE = 0.02
_ROUGH_COLUMNS = 6


@dataclass(frozen=True, eq=False)
class Training:
    """Sorted hashes of the training rows and episodes, and how to train the same way again."""

    rows: np.ndarray
    episodes: np.ndarray
    rough: np.ndarray  #: of each row's cell in a coarse grid, which rounding seldom changes
    grid: np.ndarray  #: (3, columns): which columns of state and action, their origins and steps
    with_rewards: bool  #: rewards count only where states and actions do not tell rows apart
    #: The public function's name under "learner", and its keywords; None if it cannot be redone.
    recipe: dict[str, Any] | None

    @classmethod
    def of(cls, data: Transitions, recipe: dict[str, Any] | None) -> Self:
        rows, episodes = marks(data, with_rewards=False)
        if with_rewards := bool(repeating(rows) >= RARE):
            rows, episodes = marks(data, with_rewards=True)
        grid = _grid(data)
        rough = np.sort(rough_marks(data, grid))
        return cls(np.sort(rows), np.sort(episodes), rough, grid, with_rewards, recipe)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"with_rewards": self.with_rewards, "recipe": self.recipe}
        return settings, {
            name: getattr(self, name) for name in ("rows", "episodes", "rough", "grid")
        }

    @classmethod
    def from_parts(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        rows, episodes, rough = (
            arrays[name].astype(np.uint64, casting="equiv").ravel()
            for name in ("rows", "episodes", "rough")
        )
        grid = arrays["grid"].astype(float).reshape(3, -1)
        return cls(rows, episodes, rough, grid, bool(settings["with_rewards"]), settings["recipe"])


def marks(data: Transitions, with_rewards: bool) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row, and of each episode in the order of their ids.

    Numbers count in single precision, so that a trip through a text file changes nothing.
    """
    observed = data.observations
    if data.schema.dtype == "uint8":
        observed = observed.astype(np.uint8, copy=False)
    if data.origins is not None:  # a camera's arithmetic may round otherwise on another machine
        observed = data.origins[:, None].copy().view(np.uint8)
    rows = _hashed(observed, _acted(data), *[data.rewards] * with_rewards)
    places = np.unique(data.episodes, return_inverse=True)[1]
    episodes = np.zeros(places.max() + 1, np.uint64)
    np.add.at(episodes, places, rows)
    return rows, episodes


def rough_marks(data: Transitions, grid: np.ndarray) -> np.ndarray:
    """Hashes that mostly survive rounding, and a change of the reward's units."""
    (places, origins, steps), observed = grid, data.observations.reshape(len(data), -1)
    actions, width = _acted(data).reshape(len(data), -1), observed.shape[1]
    columns = [observed[:, j] if j < width else actions[:, j - width] for j in places.astype(int)]
    quarter = np.searchsorted(
        np.quantile(data.rewards, [0.25, 0.5, 0.75], method="lower"), data.rewards
    )
    return _hashed(np.floor((np.column_stack(columns) - origins) / steps), quarter)


def repeating(hashes: np.ndarray) -> float:
    """The share of hashes that equal another: about the chance that a fresh one would."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def _grid(data: Transitions) -> np.ndarray:
    """For the first action, and the columns with the most distinct values."""
    sample = data[:: 1 + len(data) // 500]
    observed = sample.observations.reshape(len(sample), -1)
    table = np.nan_to_num(np.column_stack([observed, _acted(sample)]).astype(float))
    distinct = np.count_nonzero(np.diff(np.sort(table[:, : observed.shape[1]], axis=0), axis=0), 0)
    places = np.append(np.argsort(-distinct, kind="stable")[:_ROUGH_COLUMNS], observed.shape[1])
    steps = table[:, places].std(axis=0) / 8
    steps[steps == 0] = 1
    if isinstance(data.action_space, DiscreteActions):
        steps[-1] = 1
    # The odd shift keeps the cells' edges off round numbers.
    return np.array([places, table[:, places].mean(axis=0) + steps / np.pi, steps])


def _acted(data: Transitions) -> np.ndarray:
    """Actions as numbers. Those of labels come from their text, since codes vary with the log."""
    if not isinstance(space := data.action_space, DiscreteActions):
        return data.actions
    numbers = [zlib.crc32(label_key(label).encode()) >> 8 for label in space.labels]
    return np.asarray(np.array(numbers)[data.encoded_actions])


def _hashed(*parts: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        if part.dtype != np.uint8:
            with np.errstate(over="ignore"):
                part = part.astype(np.float32) + np.float32(0)  # -0 becomes 0
            part[np.isnan(part)] = np.nan
        rows += row_hashes(part.reshape(len(rows), -1))
        for _ in range(2):  # not linear, so that sums of different hashes do not coincide
            rows = (rows ^ (rows >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return rows
