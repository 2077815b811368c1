"""The compiled updates of the default agent. Every shape is fixed, so each compiles once."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from foretree.learners.continuous.fitting import Steps, descend, minimize, model_errors
from foretree.planning.lookahead import Array, Step, look_ahead
from foretree.policy.agent import ENDING, REWARD, Agent
from foretree.regressors.networks import Network, forward, rescaled
from foretree.support.jitted import jit

#: Beyond this size before its tanh, an action is pulled back, or its gradient would vanish.
SATURATION = 2.0
#: Where each member's scenarios start: at the ends of earlier ones, near the data, and in it.
IMAGINED, SCATTERED, STORED = slice(0, 10), slice(10, 18), slice(18, 32)


def optimizer(pace: Array = 1.0, decay: float = 0.0) -> optax.GradientTransformation:
    """Adam at `pace` times its full rate. On one flat vector, it compiles to few kernels."""
    return optax.flatten(optax.adamw(3e-3 * pace, b2=0.99, weight_decay=decay))


@jit
def model_losses(model: Network, steps: Steps) -> Array:
    """Each member's loss. Roots keep a noisy output from drowning those that can be exact."""
    errors = model_errors(model, steps, jnp.ones_like(steps.rewards))
    roots = jnp.sqrt(errors[:, :ENDING] + 1e-4)
    # The reward is one output among many, but its errors go straight into every score.
    return roots.sum(axis=1) + 0.3 * steps.states.shape[-1] * roots[:, REWARD] + errors[:, ENDING]


@jit
def improve_model(model: Network, memory: Any, batches: Steps, pace: Array) -> tuple[Network, Any]:
    """One update for each of `batches` (updates, members, rows)."""

    def loss(model: Network, steps: Steps) -> Array:
        return model_losses(model, steps).sum()

    return minimize(loss, optimizer(pace, decay=0.03), model, memory, batches)


class World(NamedTuple):
    """What the actor and critic learn in: the model, and how far to believe it."""

    model: Network  #: in the data's units
    state_bounds: Array  #: (2, state)
    reward_bounds: Array
    value_bounds: Array
    discount: Array
    horizon: Array
    caution: Array  #: the score lost for each unit of deviation among the members' scores
    actual_share: Array  #: the weight of actual returns in the critic's target

    def predict(self, agent: Agent, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """Each member's step, kept within what the data has shown to be possible."""
        following, reward, ending = agent.predict_each(states, actions)
        return following.clip(*self.state_bounds), _clipped(reward, self.reward_bounds), ending


class Starts(NamedTuple):
    """Stored states to look ahead from (updates, members, rows), and what really followed."""

    states: Array
    noise: Array  #: on the first action; from -0.5 to 0.5, which keeps it within bounds
    returns: Array
    discounts: Array
    last_states: Array


class Control(NamedTuple):
    """The actor and critic as they learn. A value is `shift + scale *` the critic's output."""

    actor: Network
    critic: Network
    memory: Any  #: the optimizer's
    shift: Array
    scale: Array
    imagined: Array  #: (members, rows, state): where earlier scenarios ended
    error: Array  #: the critic's latest root mean square error, in the rewards' units


@partial(jit, static_argnames="longest")
def improve_control(
    control: Control, world: World, batches: Starts, pace: Array, longest: int
) -> Control:
    """One update of actor and critic for each of `batches`, at horizons of up to `longest`."""

    def update(now: Control, batch: Starts) -> tuple[Control, Array]:
        networks = now.actor, now.critic
        gradients, (imagined, summary) = jax.grad(_loss, has_aux=True)(
            networks, now, world, batch, longest
        )
        # One scenario through an unstable part of the model must not swamp Adam's averages.
        limited = optax.clip_by_global_norm(1.0).update(gradients[0], optax.EmptyState())[0]
        (actor, critic), memory = descend(
            optimizer(0.8 * pace), networks, now.memory, (limited, gradients[1])
        )
        return now._replace(actor=actor, critic=critic, memory=memory, imagined=imagined), summary

    control, summaries = jax.lax.scan(update, control, batches)
    # Follow the targets' mean and spread without changing any value (van Hasselt's PopArt).
    mean, variance, squared_error = summaries.mean(axis=0)
    least = 1e-2 * (jnp.ptp(world.reward_bounds) + 1e-3 * jnp.abs(world.reward_bounds).max())
    spread = jnp.maximum(jnp.sqrt(variance).clip(0.5, 4.0), (least + 1e-30) / control.scale)
    return control._replace(
        critic=rescaled(control.critic, 1 / spread, -mean / spread),
        shift=control.shift + control.scale * mean,
        scale=control.scale * spread,
        error=control.scale * jnp.sqrt(squared_error),
    )


def _loss(
    networks: tuple[Network, Network], now: Control, world: World, batch: Starts, longest: int
) -> tuple[Array, tuple[Array, Array]]:
    """The actor climbs the look-ahead's score, and the critic learns it.

    Only `networks` is differentiated. The critic that ends each scenario is `now`'s, held fixed.
    Beside the loss come the next imagined starts, and the targets' mean, variance and error.
    """
    actor, critic = networks
    agent = Agent(actor, rescaled(now.critic, now.scale, now.shift), world.model)
    states = jnp.concat([now.imagined, batch.states[:, IMAGINED.stop :]], axis=1)

    def value(states: Array) -> Array:
        return _clipped(agent.value(states), world.value_bounds)

    raw = forward(actor, states)
    # The noise is symmetric, so it does not move the best action, and it fades at the bounds.
    action = jnp.tanh(raw)
    action += batch.noise * jax.lax.stop_gradient(1 - action**2)
    scenarios = look_ahead(
        states,
        action[..., None, :],
        actor=agent.act,
        critic=value,
        model=partial(world.predict, agent),
        horizon=longest,
        discount=world.discount,
        repeat=partial(_as_one_step, world.horizon),
    )
    scores = (scenarios.scores[..., 0] - now.shift) / now.scale
    scores -= world.caution * jnp.sqrt(scores.var(axis=0) + 1e-8)
    saturation = (jax.nn.relu(jnp.abs(raw) - SATURATION) ** 2).mean()

    actual = (batch.returns + batch.discounts * value(batch.last_states) - now.shift) / now.scale
    share = world.actual_share * (jnp.arange(states.shape[1]) >= STORED.start)
    targets = jax.lax.stop_gradient(scores + share * (actual - scores))
    squared_error = ((forward(critic, states)[..., 0] - targets) ** 2).mean()

    # Later scenarios start where some of these ended, so the critic learns where it is consulted.
    going = scenarios.discounts.prod(axis=-1) > 0.5 * world.discount**world.horizon
    last = jnp.where(going, scenarios.last_states[..., 0, :], batch.states)
    last = jnp.where(world.caution > 0, last[:1], last)  # members compare scores of the same states
    summary = jnp.stack([targets.mean(), targets.var(), squared_error])
    loss = 0.01 * saturation - scores.mean() + squared_error
    return loss, (last[:, 2::3], summary)


def _as_one_step(
    horizon: Array, step: Step, states: Array, count: int
) -> tuple[Array, list[Array], list[Array]]:
    """The look-ahead's later steps, merged. Masking those past `horizon` saves a recompilation."""

    def body(carry: tuple[Array, Array, Array], index: Array) -> tuple[Any, None]:
        states, total, weight = carry
        following, reward, discount = step(states)
        moved = following, total + weight * reward, weight * discount
        return jax.tree.map(partial(jnp.where, index < horizon), moved, carry), None

    zeros = jnp.zeros_like(states[..., 0])
    states, total, weight = jax.lax.scan(body, (states, zeros, zeros + 1), jnp.arange(count) + 1)[0]
    return states, [total], [weight]


def _clipped(values: Array, bounds: Array) -> Array:
    """Values within `bounds`, with the slope of the unclipped: a plateau would teach nothing."""
    clipped = values.clip(*bounds)
    if isinstance(values, np.ndarray):
        return clipped
    return jax.lax.stop_gradient(clipped) + (values - jax.lax.stop_gradient(values))
