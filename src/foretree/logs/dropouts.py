"""Episodes whose end is not known, and the weights that make up for them.

Each row that remains counts for those like it that left: inverse probability of censoring weights
(Robins and Rotnitzky, 1992). That removes the bias if leaving depends only on what the log holds.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.split import FOLDS, Split
from foretree.logs.episodes import Episodes, rows_since
from foretree.support.errors import InputError

REMEDY = "If such episodes are dropouts, whose outcome is unknown, set dropouts."


@dataclass(frozen=True, eq=False)
class Dropouts:
    """Where episodes were lost to view. Each is a mask of the table's rows."""

    before: np.ndarray  #: the state is known, but not the action
    after: np.ndarray  #: the action is known, but not what came of it
    gone: np.ndarray  #: those rows, and the later ones of their episodes

    @classmethod
    def at(cls, before: np.ndarray, after: np.ndarray, first: np.ndarray) -> Self:
        """Only an episode's first loss counts."""
        losses = np.cumsum(lost := before | after)
        losses -= (losses - lost)[first][np.cumsum(first) - 1]
        return cls(before & (losses == 1), after & ~before & (losses == 1), losses > 0)


def find_dropouts(
    episodes: Episodes,
    terminated: np.ndarray,
    unacted: np.ndarray,
    rewards: np.ndarray,
    columns: list[str],
) -> Dropouts:
    """`unacted` marks rows with no action, and `columns` are those that describe the state."""
    table, first, last = episodes.table, episodes.first, episodes.last
    after = np.isnan(rewards) & ~unacted & (terminated | ~episodes.breaks)
    # Where more is blank than the action, it is the step before whose result is not known.
    blanks = sum((table.blanks(name) for name in columns), np.zeros(len(table)))
    steps, unseen = rows_since(first), np.zeros(len(table), bool)
    for step in np.unique(steps[unacted]):
        usual = blanks[(steps == step) & ~unacted]
        unseen |= unacted & (steps == step) & (blanks > (np.median(usual) if len(usual) else 0))
    after[:-1] |= unseen[1:] & ~last[:-1] & ~unacted[:-1]
    short = last & (steps < steps.max()) & ~unacted
    if not (unacted | after).any() or lacks_outcome(episodes, rewards).any():
        after |= short & (rewards == 0) & (not rewards[~last].any())
    after |= (short | (last & episodes.stops_early)) & ~terminated
    return Dropouts.at(unacted, after, first)


def lacks_outcome(episodes: Episodes, rewards: np.ndarray) -> np.ndarray:
    """The last rows of short episodes, if only full-length ones end in a measured outcome."""
    last = episodes.last
    if rewards[:1000][~last[:1000]].any() or rewards[~last].any():
        return np.zeros_like(last)
    steps = rows_since(episodes.first)
    short, outcomes = last & (steps < steps.max()), rewards[steps == steps.max()]
    measured = len(np.unique(outcomes)) > 2 and np.mean(outcomes != 0) > 0.9
    return np.asarray(short & measured & (not rewards[short].any()))


def ask_about_dropouts(episodes: Episodes, rows: np.ndarray) -> None:
    if rows.any():
        raise InputError(
            f"{rows.sum():,} episode(s) stop early with no outcome, the first at "
            f"{episodes.table.place(int(rows.argmax()))}. {REMEDY} If they ended there, set "
            "dropouts to false (--no-dropouts)."
        )


def censoring_weights(
    dropouts: Dropouts, rows: np.ndarray, first: np.ndarray, states: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """For each of `rows`, 1 / its chance of staying in view up to and including its result.

    `rows` are all that were at risk, `states` their features and `actions` their regressors.
    """
    before, after, steps = dropouts.before[rows], dropouts.after[rows], rows_since(first)[rows]
    episodes, surprise = np.cumsum(first)[rows], np.zeros(len(rows))
    for left, at_risk, regressors in (
        (before, np.ones(len(rows), bool), actions[:, :0]),
        (after, ~before, actions),
    ):
        # A step at which nobody left, as before a trial's last stage, has no risk.
        if len(np.unique(steps)) <= FOLDS:
            at_risk = at_risk & np.isin(steps, steps[left])
        if left.any():
            known = np.column_stack([states, steps])[at_risk]
            risk = _risk(known, regressors[at_risk], left[at_risk], episodes[at_risk])
            surprise[at_risk] -= np.log1p(-risk)
    totals, starts = np.cumsum(surprise), np.diff(episodes, prepend=-1) > 0
    return np.asarray(np.exp(totals - (totals - surprise)[starts][np.cumsum(starts) - 1]))


def _risk(
    states: np.ndarray, actions: np.ndarray, left: np.ndarray, episodes: np.ndarray
) -> np.ndarray:
    """Each row's chance of leaving: a mixture of classifiers, weighted on held-out episodes.

    Stacking by log loss (Wolpert, 1992), with the weights found by expectation maximisation.
    """
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    plain = np.column_stack([states := StandardScaler().fit_transform(states), actions])
    leaf = max(int(len(left) ** 0.5 / 2), 1)
    candidates: list[tuple[Any, np.ndarray]] = [
        (LogisticRegression(max_iter=1_000), plain),
        (ExtraTreesClassifier(50, min_samples_leaf=leaf, max_features=None, random_state=0), plain),
    ]
    if 0 < states.shape[1] * actions.shape[1] < len(left):
        products = (states[:, :, None] * actions[:, None, :]).reshape(len(left), -1)
        candidates.append((LogisticRegression(max_iter=1_000), np.hstack([plain, products])))
    split = Split.of(episodes, np.random.default_rng(0))
    folds = [(split.training(fold), split.held_out(fold)) for fold in np.unique(split.folds)]
    if not all(0 < left[training].sum() < training.sum() for training, _ in folds):
        return np.full(len(left), min(left.mean(), 1 - 1 / len(left)))
    held_out, fitted = np.empty((2, len(left), len(candidates) + 1))
    fitted[:, -1] = left.mean()
    for training, rows in folds:
        held_out[rows, -1] = left[training].mean()
    for j, (model, x) in enumerate(candidates):
        for training, rows in folds:
            held_out[rows, j] = model.fit(x[training], left[training]).predict_proba(x[rows])[:, 1]
        # Trees remember their own rows; a regression fitted to all of them balances better.
        is_linear = isinstance(model, LogisticRegression)
        fitted[:, j] = model.fit(x, left).predict_proba(x)[:, 1] if is_linear else held_out[:, j]
    likelihoods = np.where(left[:, None], held_out, 1 - held_out)
    shares = np.full(held_out.shape[1], 1 / held_out.shape[1])
    for _ in range(500):
        shares *= (likelihoods / (likelihoods @ shares)[:, None]).mean(axis=0)
    return np.asarray(np.minimum(fitted @ shares, 1 - 1 / len(left)))
