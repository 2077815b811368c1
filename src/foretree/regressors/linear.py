"""Linear regression from sums of squares and products, with priors that the data scale.

Nothing here is tuned on held-out rows, so those stay free to judge the result.
"""

from typing import Any, NamedTuple

import numpy as np

_EFFECTS, _SWEEPS = 16, 12  # budgets of `sparse`
_ROUNDING = 1e-10  # the share of the targets' squares that counts as noise even in an exact fit


class NormalEquations(NamedTuple):
    """All that a linear fit needs of terms X (rows, terms), targets y and weights W."""

    gram: np.ndarray  #: X'WX
    cross: np.ndarray  #: X'Wy
    square: float  #: y'Wy
    mass: float  #: the sum of the weights, which should average 1

    def plus(self, other: "NormalEquations", sign: int = 1) -> "NormalEquations":
        """Those with some more rows or, if `sign` is -1, without them."""
        return NormalEquations._make(
            a + sign * b for a, b in zip(*map(list[Any], (self, other)), strict=True)
        )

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
    shares = np.geomspace(min(4 / count, 1), 1, 6)[:, None]
    effects, explained = np.zeros((2, _EFFECTS, len(cross)))
    noise, left = square / count, cross.copy()
    for _ in range(_SWEEPS):
        ratios = shares * square / noise
        kept, offsets = (
            ratios / (1 + ratios),
            log_prior - np.log1p(ratios) / 2 - np.log(len(shares)),
        )
        for number in range(_EFFECTS):
            left += explained[number]
            factors = offsets + kept * (left**2 * inverse / (2 * noise))
            chances = softmax(np.append(factors, 0.0))
            effects[number] = (chances[:-1].reshape(factors.shape) * kept).sum(0) * left * inverse
            explained[number] = gram @ effects[number]
            left -= explained[number]
            if chances[-1] > 0.5 and not effects[number + 1 :].any():
                break
        residual = square - effects.sum(axis=0) @ (cross + left)
        before, noise = noise, max(residual, _ROUNDING * square) / max(count - number, 1)
        if abs(np.log(noise / before)) * count < 0.2:  # the log-likelihood has settled
            break
    return np.asarray(effects.sum(axis=0))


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
