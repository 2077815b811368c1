"""Multilayer perceptrons, for NumPy and JAX arrays alike.

The records are named tuples, so JAX can differentiate them as they are.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Array = Any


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
    return last_hidden(network, inputs) @ network[-1].weights + network[-1].biases


def last_hidden(network: Network, inputs: Array) -> Array:
    """What the last layer of `forward` is given."""
    tanh = inputs.__array_namespace__().tanh
    for weights, biases in network[:-1]:
        inputs = inputs @ weights + biases
        inputs = inputs + inputs * tanh(inputs)  # SiLU of twice the input, in three operations
    return inputs


def rescaled(network: Network, scale: Any, shift: Any = 0.0) -> Network:
    """The network whose outputs are `scale` times those of this one, plus `shift`."""
    weights, biases = network[-1]
    return (*network[:-1], Layer(weights * scale, biases * scale + shift))
