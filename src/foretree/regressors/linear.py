"""Linear regression from sums of squares and products, with priors that the data scale.

Nothing here is tuned on held-out rows, so those stay free to judge the result.
"""

from typing import Any, NamedTuple

import numpy as np

from foretree.support.compiled import kernel

_EFFECTS, _SWEEPS = 16, 12  # budgets of `sparse`
_ROUNDING = 1e-10  # the share of the targets' squares that counts as noise even in an exact fit
_LOG_ROUNDING = -25.0  # log odds against the likeliest, below which a term counts for nothing


class NormalEquations(NamedTuple):
    """All that a linear fit needs of terms X (rows, terms), targets y and weights W."""

    gram: np.ndarray  #: X'WX
    cross: np.ndarray  #: X'Wy
    square: float  #: y'Wy
    mass: float  #: the sum of the weights, which should average 1

    def only(self, kept: np.ndarray) -> "NormalEquations":
        """Those of some terms, given by index."""
        return self._replace(gram=self.gram[np.ix_(kept, kept)], cross=self.cross[kept])

    def less(self, coefficients: np.ndarray) -> "NormalEquations":
        """Those of what a fit leaves unexplained."""
        cross = self.cross - self.gram @ coefficients
        square = self.square - coefficients @ (self.cross + cross)
        return self._replace(cross=cross, square=max(square, _ROUNDING * self.square))


def ridge(moments: NormalEquations, variances: np.ndarray) -> np.ndarray:
    """Ridge regression's coefficients, averaged over penalties by their evidence (MacKay, 1992).

    Coefficients have prior variances in proportion to `variances`.
    """
    spread = np.sqrt(variances)
    sizes, directions = np.linalg.eigh(moments.gram * spread * spread[:, None])
    if moments.square <= 0 or sizes.sum() <= 0:
        return np.zeros(len(spread))
    sizes = np.where(sizes > _ROUNDING * sizes[-1], sizes, 0)
    along = (directions.T @ (spread * moments.cross)) * (sizes > 0)
    # From a signal as large as a tenth of one row's noise, to an all but exact fit.
    penalties = sizes.sum() * np.logspace(1, -10, 45)[:, None]
    gains = along / (sizes + penalties)
    left = np.maximum(moments.square - gains @ along, _ROUNDING * moments.square)
    evidence = -0.5 * (moments.mass * np.log(left) + np.log1p(sizes / penalties).sum(axis=1))
    return np.asarray(spread * (directions @ (softmax(evidence) @ gains)))


def sparse(moments: NormalEquations, prior: np.ndarray) -> np.ndarray:
    """The posterior mean under a sum of single effects (SuSiE; Wang et al., 2020).

    Each effect is one term, drawn with probability `prior`, or with even odds none at all. Unlike
    the lasso, it leaves a clear effect whole, and averages over terms that explain it alike.
    """
    gram, cross, square, count = moments
    sizes = np.diag(gram)
    if square <= 0 or not (usable := sizes > _ROUNDING * sizes.max()).any():
        return np.zeros(len(cross))
    inverse = usable / np.where(usable, sizes, 1)
    log_prior = np.log(prior / prior[usable].sum())
    # The share of the targets' variance that an effect may explain: from four rows' worth to all.
    shares = np.geomspace(min(4 / count, 1), 1, 6)
    state = effects, _ = np.zeros((2, _EFFECTS, len(cross)))
    noise, left = square / count, cross.copy()
    for _ in range(_SWEEPS):
        ratios = shares * square / noise
        offsets = log_prior - np.log1p(ratios)[:, None] / 2 - np.log(len(shares))
        count_used = _sweep(gram, inverse, offsets, ratios / (1 + ratios), noise, left, *state)
        residual = square - effects.sum(axis=0) @ (cross + left)
        before, noise = noise, max(residual, _ROUNDING * square) / max(count - count_used, 1)
        if abs(np.log(noise / before)) * count < 0.2:  # the log-likelihood has settled
            break
    return np.asarray(effects.sum(axis=0))


@kernel
def _sweep(
    gram: Any, inverse: Any, offsets: Any, kept: Any, noise: float,
    left: Any, effects: Any, explained: Any,
) -> int:  # fmt: skip
    """Refit each effect in turn to what the others have `left` of X'Wy, until one finds nothing.

    `offsets` are the prior log odds by size and term, and `kept` each size's shrinkage. It returns
    the number of effects before the last.
    """
    (n_sizes, n_terms), last = offsets.shape, 0
    factors = np.empty((n_sizes, n_terms))
    for number in range(len(effects)):
        for j in range(n_terms):
            last = number if effects[number, j] else last
    for number in range(len(effects)):
        effect, own, top = effects[number], explained[number], 0.0
        for j in range(n_terms):
            left[j] += own[j]
            effect[j] = own[j] = 0
            for size in range(n_sizes):
                factors[size, j] = offsets[size, j] + kept[size] * left[j] ** 2 * inverse[j] / (
                    2 * noise
                )
                top = max(top, factors[size, j])
        total = none = np.exp(-top)
        for size in range(n_sizes):
            for j in range(n_terms):
                if factors[size, j] - top > _LOG_ROUNDING:
                    odds = np.exp(factors[size, j] - top)
                    effect[j] += odds * kept[size]
                    total += odds
        for j in range(n_terms):
            if effect[j]:
                effect[j] = value = effect[j] / total * left[j] * inverse[j]
                for k in range(n_terms):
                    own[k] += gram[j, k] * value
        for j in range(n_terms):
            left[j] -= own[j]
        if none > total / 2 and number >= last:
            break
    return number


def softmax(scores: np.ndarray) -> np.ndarray:
    """Probabilities along the last axis, in proportion to the exponentials of `scores`."""
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def logistic(terms: np.ndarray, classes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Multinomial logistic regression's (terms, classes) coefficients, each with a unit prior."""
    from scipy.optimize import minimize

    rows = np.arange(len(terms))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        chances = softmax(terms @ flat.reshape(start.shape))
        misfit = flat @ flat / 2 - np.log(chances[rows, classes] + 1e-300).sum()
        chances[rows, classes] -= 1
        return misfit / len(rows), (flat + (terms.T @ chances).ravel()) / len(rows)

    options = {"maxiter": 40, "gtol": 0.01 / np.sqrt(len(rows))}
    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(start.shape))
