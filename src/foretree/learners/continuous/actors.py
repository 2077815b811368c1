"""How an actor's outputs become random actions that a gradient can pass through."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from foretree.regressors.networks import Array

#: The range of the noise before the tanh, as logarithms of its deviation.
_LEAST_NOISE, _MOST_NOISE = -4.5, 0.5
_LOG_GAUSSIAN_WIDTH = float(np.log(2 * np.pi * np.e) / 2)


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian that a tanh squashes into [-1, 1] (Haarnoja et al., 2018).

    The outputs are its means, and then the numbers that set its deviations.
    """

    size: int

    @property
    def outputs(self) -> int:
        return 2 * self.size

    @property
    def entropies(self) -> tuple[float, float]:
        """The entropy to start from, and to end with: for each number of the action."""
        return 0.2, -1.0

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal((*shape, self.size), np.float32)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """The actions (..., size), and their entropy (...) for each number."""
        xp = outputs.__array_namespace__()
        means, spread = outputs[..., : self.size], outputs[..., self.size :]
        share = 0.5 + 0.5 * xp.tanh(spread + 0.8)  # at first, about as wide as a uniform choice
        log_deviation = _LEAST_NOISE + share * (_MOST_NOISE - _LEAST_NOISE)
        raw = means + xp.exp(log_deviation) * noise
        log_slope = 2 * (float(np.log(2)) - xp.logaddexp(raw, -raw))
        return xp.tanh(raw), (log_deviation + log_slope).mean(axis=-1) + _LOG_GAUSSIAN_WIDTH


@dataclass(frozen=True)
class Categorical:
    """One-hot actions from logits, with straight-through gradients (Bengio et al., 2013)."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    @property
    def entropies(self) -> tuple[float, float]:
        """The entropy to start from, and to end with, as shares of the most there can be."""
        return 0.7, 0.25

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=(*shape, self.size)).astype(np.float32)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """The actions (..., size), and their entropy (...)."""
        xp = outputs.__array_namespace__()
        logits = outputs - outputs.max(axis=-1, keepdims=True)
        logits -= xp.log(xp.exp(logits).sum(axis=-1, keepdims=True))
        chances = xp.exp(logits)
        actions = xp.eye(self.size, dtype=outputs.dtype)[(logits + noise).argmax(axis=-1)]
        if xp is jnp:
            actions += chances - jax.lax.stop_gradient(chances)
        return actions, -(chances * logits).sum(axis=-1) / float(np.log(max(self.size, 2)))


Distribution = Gaussian | Categorical
