"""Gradient descent on networks, in JAX, for the published algorithm and the defaults alike."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from foretree.policy.agent import ENDING, FINAL_REWARD, REWARD
from foretree.regressors.networks import Array, Network, forward

Tree = TypeVar("Tree")


class ModelBatch(NamedTuple):
    """Transitions as a model learns them. Leading axes are (rows,) or (members, rows)."""

    states: Array
    actions: Array
    changes: Array  #: next state minus state; ignored where `terminated`, as it may be padding
    rewards: Array
    terminated: Array


def weighted_mean(values: Array, weights: Array) -> Array:
    """The mean over rows of (..., rows, columns). A row of weight 0 may hold anything finite."""
    weights = weights[..., None].astype(values.dtype)
    return (values * weights).sum(axis=-2) / jnp.maximum(weights.sum(axis=-2), 1e-6)


def model_errors(model: Network, steps: ModelBatch, weights: Array) -> Array:
    """Each member's mean loss on each output (members, outputs), over the rows with weight.

    It is the squared error, except for the ending, where it is the cross-entropy.
    """
    outputs = forward(model, jnp.concat([steps.states, steps.actions], axis=-1))
    return output_errors(outputs, steps, weights)


def output_errors(outputs: Array, steps: ModelBatch, weights: Array) -> Array:
    """`model_errors`, from the model's outputs."""
    ended = steps.terminated.astype(bool)
    changes = jnp.where(ended[..., None], 0, steps.changes)
    going_on = jnp.concat([changes, steps.rewards[..., None]], axis=-1)
    final = outputs[..., FINAL_REWARD] - steps.rewards
    log_odds = outputs[..., ENDING]
    surprise = jax.nn.softplus(jnp.where(ended, -log_odds, log_odds))
    return jnp.concat(
        [
            weighted_mean((outputs[..., : REWARD + 1] - going_on) ** 2, weights * ~ended),
            weighted_mean(final[..., None] ** 2, weights * ended),
            weighted_mean(surprise[..., None], weights),
        ],
        axis=-1,
    )


def adam(rate: Array = 1.0, decay: float = 0.0) -> optax.GradientTransformation:
    """AdamW. On one flat vector, it compiles to few kernels."""
    return optax.flatten(optax.adamw(rate, b2=0.99, weight_decay=decay))


def new_moments(parameters: Any) -> Any:
    """Adam's zeros, made by NumPy: JAX would compile a kernel for each shape."""
    shapes = jax.eval_shape(adam().init, parameters)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def descend(
    optimizer: optax.GradientTransformation, parameters: Tree, moments: Any, gradients: Tree
) -> tuple[Tree, Any]:
    """One update: the new parameters, and the optimizer's new moments."""
    updates, moments = optimizer.update(gradients, moments, parameters)
    return optax.apply_updates(parameters, updates), moments


def minimize(
    loss: Callable[[Tree, Any], Array],
    optimizer: optax.GradientTransformation,
    parameters: Tree,
    moments: Any,
    batches: Any,
) -> tuple[Tree, Any]:
    """One update on `loss(parameters, batch)` for each batch along the first axis of `batches`.

    It is one scan: under `jax.jit` it compiles once for each shape of `batches`.
    """

    def update(carry: tuple[Tree, Any], batch: Any) -> tuple[tuple[Tree, Any], None]:
        return descend(optimizer, *carry, jax.grad(loss)(carry[0], batch)), None

    return jax.lax.scan(update, (parameters, moments), batches)[0]


def to_numpy(tree: Tree) -> Tree:
    """The same record with NumPy arrays, as a policy holds it."""
    return jax.tree.map(lambda array: np.array(array, np.float32), tree)


def is_finite(tree: Any) -> bool:
    """Whether every number in a network or record is finite."""
    return all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(tree))


def clipped(values: Array, bounds: Array) -> Array:
    """Values within `bounds`, with the slope of the unclipped: a plateau would teach nothing."""
    within = values.clip(*bounds)
    if isinstance(values, np.ndarray):
        return within
    return jax.lax.stop_gradient(within) + (values - jax.lax.stop_gradient(values))
