"""The actor, critic and model as small networks. They take NumPy and JAX arrays alike.

All of them work on states: features that an `Encoder` has brought to about unit size. Actions are
in [-1, 1]. The records are named tuples, so JAX can differentiate them as they are.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.lookahead import Array, Scenarios, look_ahead

#: A model's outputs are the change of state, and then these.
REWARD, FINAL_REWARD, ENDING = -3, -2, -1


class Layer(NamedTuple):
    """An affine map. The layers of an ensemble have one more axis in front, for its members."""

    weights: Array  #: (inputs, outputs)
    biases: Array  #: (1, outputs)


Network = tuple[Layer, ...]


def new_network(
    rng: np.random.Generator,
    sizes: Sequence[int],
    *,
    members: int | None = None,
    output_gain: float = 1.0,
) -> Network:
    """Random layers between `sizes`, inputs first. With `output_gain=0`, every output is 0."""
    front = () if members is None else (members,)
    gains = [0.7] * (len(sizes) - 2) + [output_gain]
    return tuple(
        Layer(
            rng.normal(0, gain / np.sqrt(inputs), (*front, inputs, outputs)).astype(np.float32),
            np.zeros((*front, 1, outputs), np.float32),
        )
        for gain, (inputs, outputs) in zip(gains, pairwise(sizes), strict=True)
    )


def forward(network: Network, inputs: Array) -> Array:
    """Rows (rows, inputs) to (rows, outputs); for an ensemble, to (members, rows, outputs)."""
    tanh = inputs.__array_namespace__().tanh
    for weights, biases in network[:-1]:
        inputs = inputs @ weights + biases
        inputs = inputs + inputs * tanh(inputs)  # SiLU of twice the input, in three operations
    return inputs @ network[-1].weights + network[-1].biases


def rescaled(network: Network, scale: Any, shift: Any = 0.0) -> Network:
    """The network whose outputs are `scale` times those of this one, plus `shift`."""
    weights, biases = network[-1]
    return (*network[:-1], Layer(weights * scale, biases * scale + shift))


class Encoder(NamedTuple):
    """Features to states. It runs in NumPy's float64, so that a large offset costs no precision."""

    shift: np.ndarray  #: (features,)
    scale: np.ndarray  #: a factor for each feature (features,), or a projection (features, state)

    @classmethod
    def standardizing(cls, features: np.ndarray) -> Self:
        """Gives these rows mean 0 and deviation 1. A constant column keeps about its own units."""
        shift, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        varies = features.min(axis=0) < features.max(axis=0)
        return cls(shift, 1 / np.where(varies, spread, np.maximum(np.abs(shift), 1.0)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        centred = features - self.shift
        states = centred * self.scale if self.scale.ndim == 1 else centred @ self.scale
        return np.asarray(states, np.float32)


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
        return (
            states.__array_namespace__()
            .tanh(forward(self.actor, _rows(states)))
            .reshape(*states.shape[:-1], -1)
        )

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

    def look_ahead(
        self, states: Array, candidates: Array, horizon: int, discount: float
    ) -> Scenarios:
        """What would follow each of the candidates (..., candidates, numbers)."""
        return look_ahead(
            states,
            candidates,
            actor=self.act,
            critic=self.value,
            model=self.predict,
            horizon=horizon,
            discount=discount,
        )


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
