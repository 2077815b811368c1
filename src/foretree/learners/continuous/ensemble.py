"""A probabilistic ensemble (Chua et al., 2018): each member predicts a step and its noise.

A member's outputs are those that set the noise on the change of state, then those of `Agent.model`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from foretree.learners.continuous.fitting import (
    ModelBatch,
    adam,
    clipped,
    minimize,
    output_errors,
    weighted_mean,
)
from foretree.policy.agent import ENDING, REWARD, outcome
from foretree.regressors.networks import Array, Layer, Network, forward, last_hidden
from foretree.support.jitted import jit

LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.03
#: Of a change of unit size. Below this, a more exact output gets no more of the network.
LEAST_DEVIATION = 0.01


def without_noise(ensemble: Network) -> Network:
    """The members' mean predictions, as `Agent.model` takes them."""
    weights, biases = ensemble[-1]
    size = (weights.shape[-1] + REWARD) // 2
    return (*ensemble[:-1], Layer(weights[..., size:], biases[..., size:]))


def deviations(outputs: Array) -> Array:
    """The noise that these outputs stand for, as a share of the change's deviation in the data."""
    return LEAST_DEVIATION + 2 * jax.nn.sigmoid(outputs)


class LearnedEnvironment(NamedTuple):
    """An ensemble in the data's units, kept within what the data has shown to be possible."""

    ensemble: Network
    units: Array  #: as `ReplayBuffer.units`
    state_bounds: Array  #: (2, state)
    reward_bounds: Array

    def sample(
        self, states: Array, actions: Array, noise: Array, curious: bool
    ) -> tuple[Array, Array, Array]:
        """Each member's next states, rewards and chances of ending, for rows (members, rows, ...).

        If `curious`, the reward is the members' disagreement (Pathak et al., 2019).
        """
        size, (scale, shift) = states.shape[-1], self.units
        inputs = jnp.concat([states, actions], axis=-1)
        outputs = forward(self.ensemble, inputs)
        following, reward, ending = outcome(states, outputs[..., size:] * scale + shift)
        spread = stop_gradient(deviations(outputs[..., :size])) * scale[:REWARD]
        if curious:
            each = forward(self.ensemble, inputs.reshape(-1, inputs.shape[-1]))[..., size:REWARD]
            reward = jnp.sqrt(each.var(axis=0).mean(axis=-1) + 1e-12).reshape(reward.shape)
        following = (following + spread * noise).clip(*self.state_bounds)
        return following, clipped(reward, self.reward_bounds), ending


@jit
def member_losses(ensemble: Network, batch: ModelBatch) -> Array:
    """Each member's loss on its mean predictions."""
    inputs = jnp.concat([batch.states, batch.actions], axis=-1)
    return _losses(forward(without_noise(ensemble), inputs), batch)


def _losses(outputs: Array, batch: ModelBatch) -> Array:
    """Roots keep a noisy output from drowning those that can be exact."""
    errors = output_errors(outputs, batch, jnp.ones_like(batch.rewards))
    roots = jnp.sqrt(errors[:, :ENDING] + LEAST_DEVIATION**2)
    # The reward is one output among many, but its errors go straight into every score.
    return roots.sum(axis=1) + 0.3 * batch.states.shape[-1] * roots[:, REWARD] + errors[:, ENDING]


def _training_loss(ensemble: Network, batch: ModelBatch) -> Array:
    """The noise is fitted by a Laplace likelihood, which reaches its own last layer only.

    Sharing the hidden layers makes the means far less exact (Stirn et al., 2023).
    """
    hidden = last_hidden(ensemble, jnp.concat([batch.states, batch.actions], axis=-1))
    (weights, biases), size = ensemble[-1], batch.states.shape[-1]
    means = hidden @ weights[..., size:] + biases[..., size:]
    noise = deviations(stop_gradient(hidden) @ weights[..., :size] + biases[..., :size])
    misses = stop_gradient(jnp.abs(means[..., :REWARD] - batch.changes))
    surprise = 2**0.5 * misses / noise + jnp.log(noise)
    return _losses(means, batch).sum() + weighted_mean(surprise, ~batch.terminated).sum()


@jit
def improve_model(
    ensemble: Network, moments: Any, batches: ModelBatch, pace: Array
) -> tuple[Network, Any]:
    """One update for each of `batches` (updates, members, rows)."""
    optimizer = adam(LEARNING_RATE * pace, WEIGHT_DECAY)
    return minimize(_training_loss, optimizer, ensemble, moments, batches)
