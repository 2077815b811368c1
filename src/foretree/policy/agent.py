"""Maire's actor, critic and model as small networks. They take NumPy and JAX arrays alike.

All of them work on states: features that a `Scaler` has brought to about unit size. Actions are
in [-1, 1].
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foretree.regressors.networks import Array, Network, forward, new_network

#: A model's outputs are the change of state, and then these.
REWARD, FINAL_REWARD, ENDING = -3, -2, -1


class Agent(NamedTuple):
    """The three parts of Maire's agent. Their methods take any leading batch axes."""

    actor: Network  #: state to action, before a tanh squashes it
    critic: Network  #: state to value
    #: An ensemble, of one member or more. State and action to the change of state, the reward if
    #: the episode goes on, the reward if it ends, and the log-odds that it ends.
    model: Network

    @classmethod
    def new(
        cls,
        rng: np.random.Generator,
        state_size: int,
        action_size: int,
        hidden: Sequence[int],
        members: int = 1,
    ) -> Self:
        """An agent whose actor answers the middle of the bounds, and whose critic answers 0."""
        model_sizes = [state_size + action_size, *hidden, state_size - REWARD]
        return cls(
            new_network(rng, [state_size, *hidden, action_size], output_gain=0),
            new_network(rng, [state_size, *hidden, 1], output_gain=0),
            new_network(rng, model_sizes, members=members, output_gain=0.1),
        )

    def act(self, states: Array) -> Array:
        actions = states.__array_namespace__().tanh(forward(self.actor, _rows(states)))
        return actions.reshape(*states.shape[:-1], -1)

    def value(self, states: Array) -> Array:
        return forward(self.critic, _rows(states)).reshape(states.shape[:-1])

    def predict(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The next states, rewards and chances of ending, by the mean of the members' outputs."""
        inputs = states.__array_namespace__().concat([states, actions], axis=-1)
        outputs = forward(self.model, _rows(inputs))
        mean = outputs.sum(axis=0) / len(outputs)
        return outcome(states, mean.reshape(*states.shape[:-1], -1))

    def predict_each(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """Like `predict`, but each member takes its own part of the first axis (members, ...)."""
        inputs = states.__array_namespace__().concat([states, actions], axis=-1)
        outputs = forward(self.model, inputs.reshape(len(inputs), -1, inputs.shape[-1]))
        return outcome(states, outputs.reshape(*states.shape[:-1], -1))


def outcome(states: Array, outputs: Array) -> tuple[Array, Array, Array]:
    """A model's outputs as next states, expected rewards and chances of ending."""
    ending = 0.5 + 0.5 * states.__array_namespace__().tanh(0.5 * outputs[..., ENDING])
    reward = outputs[..., REWARD]
    return (
        states + outputs[..., :REWARD],
        reward + ending * (outputs[..., FINAL_REWARD] - reward),
        ending,
    )


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])
