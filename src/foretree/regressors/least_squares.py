"""Least squares from each group's sums of products, so that a refit needs no pass over the rows.

Also networks of one hidden layer of cosines, drawn at random (Rahimi and Recht, 2007) or fitted by
variable projection (Golub and Pereyra, 1973; Kaufman, 1975).
"""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS

TINY_PENALTY = 1e-4  #: just enough to solve where standardized columns repeat one another


class Moments(NamedTuple):
    """Group g belongs to fold g % `FOLDS`."""

    grams: np.ndarray  #: (groups, terms, terms)
    crosses: np.ndarray  #: (groups, terms, targets)
    squares: np.ndarray  #: (groups, targets)

    @classmethod
    def of(cls, basis: np.ndarray, targets: np.ndarray, groups: np.ndarray, count: int) -> Self:
        parts = [(basis[groups == group], targets[groups == group]) for group in range(count)]
        sums = [(x.T @ x, x.T @ y, np.square(y).sum(axis=0)) for x, y in parts]
        return cls(*map(np.array, zip(*sums, strict=True)))

    def part(self, terms: np.ndarray, targets: np.ndarray | slice = slice(None)) -> Self:
        """The moments of some terms and targets."""
        grams = self.grams.take(terms, 1).take(terms, 2)  # unlike indexing, this stays contiguous
        crosses = self.crosses[:, terms][:, :, targets]
        return type(self)(grams, crosses, self.squares[:, targets])

    def solved(
        self, counts: np.ndarray, penalties: np.ndarray, pull: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Ridge weights (terms, targets), with each group counted so many times.

        `penalties` are (terms, targets), or (terms, 1) for all. `pull` is added to the crosses.
        """
        gram, cross = (np.tensordot(counts, x, 1) for x in (self.grams, self.crosses))
        weights, cross = np.empty_like(cross), cross + pull
        for penalty in {each.tobytes(): each for each in penalties.T}.values():
            targets = np.broadcast_to((penalty == penalties.T).all(axis=1), cross.shape[1])
            weights[:, targets] = np.linalg.solve(gram + np.diag(penalty), cross[:, targets])
        return weights

    def errors(self, weights: np.ndarray, groups: slice) -> np.ndarray:
        """Sums of squared errors (groups, targets)."""
        grams, crosses, squares = (each[groups] for each in self)
        errors = squares + (weights * (grams @ weights - 2 * crosses)).sum(axis=1)
        return np.asarray(np.maximum(errors, 1e-12 * squares))  # rounding could make it negative

    def held_out(self, penalties: np.ndarray) -> np.ndarray:
        """Each group's `errors` under the fit without its fold."""
        folds = np.arange(len(self.squares)) % FOLDS
        return self.of_folds([self.solved(folds != fold, penalties) for fold in range(FOLDS)])

    def of_folds(self, weights: list[np.ndarray]) -> np.ndarray:
        """Each group's `errors` under the weights of its fold."""
        errors = np.empty_like(self.squares)
        for fold in range(FOLDS):
            errors[fold::FOLDS] = self.errors(weights[fold], slice(fold, None, FOLDS))
        return errors

    def best_penalties(self, candidates: np.ndarray) -> np.ndarray:
        """Of `candidates` (candidates, terms), each target's with the least held-out error."""
        errors = np.array([self.held_out(each[:, None]).sum(axis=0) for each in candidates])
        return np.asarray(candidates[errors.argmin(axis=0)].T)


def leave_one_out_ridge(
    basis: np.ndarray, targets: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ridge regression for single rows, with each target's penalty of least leave-one-out error.

    Returns the weights, those errors, and a root of the weights' covariance for a mean target.
    """
    sizes, directions = np.linalg.eigh(basis.T @ basis)
    rotated = basis @ directions
    gains = 1 / (sizes.clip(0) + penalties[:, None])
    candidates = gains[:, :, None] * (rotated.T @ targets)
    leverage = gains @ np.square(rotated).T
    left_out = (targets - rotated @ candidates) / np.maximum(1 - leverage, 1e-9)[:, :, None]
    best, columns = np.abs(left_out).mean(axis=1).argmin(axis=0), np.arange(targets.shape[1])
    misses = left_out[best, :, columns].T
    variances = np.square(misses).mean(axis=0) @ gains[best] / len(columns)
    return directions @ candidates[best, :, columns].T, misses, directions * np.sqrt(variances)


def random_frequencies(inputs: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(inputs + 1, count), with the phases last, for inputs of about unit size.

    Each cosine involves few inputs, so that inputs which do not matter spoil few of them.
    """
    involved = rng.random((inputs, count)).argsort(axis=0) < rng.integers(1, 7, count)
    directions = rng.normal(size=(inputs, count)) * involved
    directions *= np.exp(rng.uniform(-2, 2, count)) / np.linalg.norm(directions, axis=0)
    return np.vstack([directions, rng.uniform(0, 2 * np.pi, count)])


def cosines(inputs: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    return np.asarray(np.cos(inputs @ frequencies[:-1] + frequencies[-1]))


def fitted_frequencies(
    linear: np.ndarray,
    inputs: np.ndarray,
    targets: np.ndarray,
    frequencies: np.ndarray,
    penalty: float,
    steps: int,
) -> np.ndarray:
    """Improve `frequencies` for a ridge regression on `linear` terms and cosines of `inputs`.

    Each of the Levenberg-Marquardt `steps` solves for the output weights exactly. Targets count by
    the logarithm of their error, so a noisy one does not drown those that can be exact.
    """
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    lines = np.linalg.qr(np.vstack([linear, 1e-4 * np.eye(linear.shape[1])]))[0][: len(linear)]
    targets = targets - lines @ (lines.T @ targets)

    def projected(frequencies: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        hidden = np.cos(inputs @ frequencies)
        hidden -= lines @ (lines.T @ hidden)
        gram = hidden.T @ hidden + penalty * np.eye(hidden.shape[1])
        weights = np.linalg.solve(gram, hidden.T @ targets)
        misses = targets - hidden @ weights
        sizes = np.square(misses).sum(axis=0) + penalty * np.square(weights).sum(axis=0) + 1e-30
        whitened = hidden @ np.linalg.inv(np.linalg.cholesky(gram)).T
        return np.log(sizes).sum(), whitened, weights / np.sqrt(sizes), misses / np.sqrt(sizes)

    (loss, hidden, weights, misses), damping = projected(frequencies), 1.0
    for _ in range(steps):
        sines = -np.sin(inputs @ frequencies)
        # Lagged inputs are so alike that single precision would stall the descent.
        slopes = (inputs.T.copy()[:, None] * sines.T.copy()).reshape(-1, len(inputs))
        explained = slopes @ np.hstack([lines, hidden])
        curvature = slopes @ slopes.T - explained @ explained.T
        curvature *= np.tile(weights @ weights.T, (len(frequencies),) * 2)
        gradient = (inputs.T @ (sines * (misses @ weights.T))).ravel()
        unit = np.eye(len(gradient)) * (np.trace(curvature) / len(gradient) + 1e-30)
        for _ in range(8):
            change = np.linalg.solve(curvature + damping * unit, gradient)
            trial = projected(moved := frequencies + change.reshape(frequencies.shape))
            if trial[0] < loss:
                break
            damping *= 4
        else:
            break
        frequencies, (loss, hidden, weights, misses), damping = moved, trial, damping / 5
    return frequencies


def descended_frequencies(
    inputs: np.ndarray, targets: np.ndarray, count: int, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """Frequencies for a network too wide for `fitted_frequencies`, by Adam on batches of rows."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))]).astype(np.float32)
    targets = (targets / targets.std(axis=0).clip(1e-30)).astype(np.float32)
    first = rng.normal(size=(inputs.shape[1], count)) / np.sqrt(2 * inputs.shape[1])
    first[-1] = rng.uniform(0, 2 * np.pi, count)
    layers = [first.astype(np.float32), np.zeros((count, targets.shape[1]), np.float32)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    for step, rows in enumerate(rng.integers(len(inputs), size=(steps, 256))):
        hidden = np.cos(angles := inputs[rows] @ layers[0])
        misses = hidden @ layers[1] - targets[rows]
        gradients = -inputs[rows].T @ (np.sin(angles) * (misses @ layers[1].T)), hidden.T @ misses
        for layer, mean, square, gradient in zip(layers, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += max(0.01, 1 / (step + 1)) * (gradient**2 - square)
            layer -= 0.01 * (1 - step / steps) * mean / (np.sqrt(square) + 1e-8)
    return layers[0].astype(float)
