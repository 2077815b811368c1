"""Whether a log tried different actions in similar states. If not, it cannot compare them."""

from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.history import without_history
from foretree.data.split import Split, some_rows
from foretree.data.transitions import Transitions
from foretree.models.practice import Practice, dither
from foretree.support.parallel import one_blas_thread

_LEAST_ROWS, _ROWS, _CELLS = 30, 1_500, 200_000
#: Amounts follow a fixed rule if nine in ten are predicted to within this share of their deviation.
_NO_DITHER = 0.045
_TRIED = "different actions were tried in similar states"
_NEVER = "different actions were hardly ever tried in similar states"


class Variety(NamedTuple):
    suffices: bool  #: false if the state all but fixes the action
    summary: str

    @property
    def problems(self) -> list[str]:
        return [f"No policy can be learned with confidence: {self.summary}."] * (not self.suffices)


def variety(data: Transitions) -> Variety:
    """By the model of logged practice, on held-out rows of a sample."""
    actions, discrete = data.encoded_actions, isinstance(data.action_space, DiscreteActions)
    if (actions == actions[0]).all():
        return Variety(False, "only one action was ever taken")
    if discrete and data.propensities is not None and data.propensities.min() >= 1:
        return Variety(False, f"{_NEVER}, since every propensity is 1")
    if len(data) < _LEAST_ROWS:
        return Variety(True, f"too few rows to tell whether {_TRIED}")
    # Earlier actions foretell a test signal, which says nothing of how it was chosen.
    data, rng = without_history(data), np.random.default_rng(0)
    rows = some_rows(len(data), min(_ROWS, max(200, _CELLS // data.schema.n_features)), rng)
    states, actions = data.schema.features(data.observations[rows]), actions[rows]
    split, fixed = Split.of(data.episodes[rows], rng), False
    with one_blas_thread():
        if discrete and (j := _deciding_feature(states, actions, rng)) is not None:
            name = data.schema.columns[data.schema.feature_columns[j]]
            return Variety(False, f"{_NEVER}, since column {name!r} gives away the action")
        if discrete:
            fixed = _is_a_rule(states, np.unique(actions, return_inverse=True)[1], split, rng)
        elif varying := [each for each in actions.T if np.ptp(each)]:
            fixed = all(_is_a_function(states, each, split, rng) for each in varying)
    return Variety(not fixed, _NEVER if fixed else _TRIED)


def _deciding_feature(
    states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
) -> int | None:
    """A feature that a few thresholds turn into the action, if there is one."""
    order = rng.permutation(len(actions))
    states, actions = states[order], actions[order]
    changes = np.count_nonzero(np.diff(actions[states.argsort(axis=0)], axis=0), axis=0)
    by_chance, best = np.count_nonzero(np.diff(actions)), int(changes.argmin())
    return best if changes[best] < min(2 * len(set(actions)), by_chance / 4) else None


def _is_a_rule(
    states: np.ndarray, actions: np.ndarray, split: Split, rng: np.random.Generator
) -> bool:
    """A model errs only at a rule's borders: seldom, and never in the surer half of its guesses."""
    counts = np.bincount(actions)
    chances = Practice.of(states, actions, len(counts), split, rng).chances
    guesses, sureness = chances.argmax(axis=1), chances.max(axis=1)
    wrong = guesses != actions
    return bool(4 * wrong.sum() < len(actions) - counts.max()) and not any(
        (wrong & at & (sureness >= np.median(sureness[at]))).any()
        for at in np.unique(guesses)[:, None] == guesses
    )


def _is_a_function(
    states: np.ndarray, amounts: np.ndarray, split: Split, rng: np.random.Generator
) -> bool:
    """A controller is smooth between the limits at which it saturates, so it is judged there."""
    free = (amounts > amounts.min()) & (amounts < amounts.max())
    free |= free.sum() < _LEAST_ROWS
    errors = dither(states[free], amounts[free], Split(*(each[free] for each in split)), rng)
    return bool(np.quantile(np.abs(errors), 0.9) < _NO_DITHER * amounts.std())
