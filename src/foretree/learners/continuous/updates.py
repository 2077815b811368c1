"""The compiled update of the actor and its critics.

An action's worth has two estimates. A pair of Q networks learns one from real steps, as in soft
actor-critic (Haarnoja et al., 2018). The other looks ahead through the noisy model, and is
differentiated through it (stochastic value gradients; Heess et al., 2015). With `trust` as lambda,
their lambda-return is the score that the actor climbs. The value network learns a mix with less of
the model in it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from foretree.learners.continuous.actors import Distribution
from foretree.learners.continuous.ensemble import LearnedEnvironment
from foretree.learners.continuous.fitting import adam, clipped, descend
from foretree.planning.lookahead import scenario_score
from foretree.planning.rollout import rollout
from foretree.regressors.networks import Array, Network, forward, rescaled
from foretree.support.jitted import jit

#: The learning rate is this over the networks' width (Yang et al., 2022).
RATE_TIMES_WIDTH, WEIGHT_DECAY = 0.15, 0.03
TEMPERATURE_RATE, LOG_TEMPERATURES = 0.02, (-8.0, 1.0)
#: The share of the way that the target network moves in an update: on real steps, which can make
#: it chase its own errors, and on whole look-aheads, which leave it little say.
TARGET_RATES = 0.03, 0.5
LONGEST_HORIZON = 8  #: unless the user sets another
#: The deviations between the two Q networks that an action's value loses.
PESSIMISM = 0.5
#: A value is passed back through many steps, and so is the model's bias. So values take the model's
#: word only as far as it holds for this many steps in a row (compare Amos et al., 2021).
BELIEF_STEPS = 4
#: One look-ahead in so many starts where an earlier one ended, so values are learned there too.
CONTINUED = 3


class ActorCritic(NamedTuple):
    """The actor and critics as they learn. A value is `shift + scale *` a critic's output."""

    actor: Network
    value: Network
    q_pair: Network
    target: Network  #: a moving average of `value`
    moments: Any  #: the optimizer's
    log_temperature: Array  #: what entropy is worth to the actor, in units of `scale`
    shift: Array
    scale: Array
    error: Array  #: the value network's latest root mean square error, in the rewards' units

    def target_values(self, states: Array) -> Array:
        return self.shift + self.scale * _applied(self.target, states)[..., 0]


class Scoring(NamedTuple):
    """How a score is made."""

    discount: Array
    value_bounds: Array
    trust: Array  #: the weight of each further step of the look-ahead, against the critic's word
    caution: Array  #: the score lost for each unit of deviation among the members' scores
    entropy: Array  #: that the temperature steers the actor to


class RealSteps(NamedTuple):
    """Stored rows, and what followed: `ReplayBuffer.returns`."""

    states: Array
    actions: Array
    returns: Array
    discounts: Array
    last_states: Array


class Batch(NamedTuple):
    """What one update learns from."""

    starts: Array  #: (members, rows, state)
    action_noise: Array  #: (horizon, members, rows, action)
    state_noise: Array  #: (horizon, members, rows, state)
    steps: RealSteps | None  #: for the Q networks; without them, the look-ahead alone counts
    runs: RealSteps | None  #: for the value network, whose loss on them has the weight below
    run_weight: Array


def q_values(pair: Network, states: Array, actions: Array) -> Array:
    """(2, ...) from networks with layer normalisation, which bounds them far from the data.

    Networks with an output for each one-hot action see only the states.
    """
    xp, one_hot = states.__array_namespace__(), pair[0].weights.shape[-2] == states.shape[-1]
    hidden = states if one_hot else xp.concat([states, actions], axis=-1)
    hidden = hidden.reshape(-1, hidden.shape[-1])
    for weights, biases in pair[:-1]:
        # Centring the weights does for less work what centring their outputs would.
        hidden = hidden @ (weights - weights.mean(axis=-1, keepdims=True)) + biases
        hidden = xp.maximum(hidden, 0) / xp.sqrt((hidden**2).mean(axis=-1, keepdims=True) + 1e-6)
    outputs = (hidden @ pair[-1].weights + pair[-1].biases).reshape(2, *states.shape[:-1], -1)
    return (outputs * actions).sum(axis=-1) if one_hot else outputs[..., 0]


def lambda_return(rewards: Array, discounts: Array, values: Array, trust: Array) -> Array:
    """After each step (last axis), go on with chance `trust`, or else take the value reached."""
    stopped = rewards + (1 - trust) * discounts * values
    return scenario_score(stopped, trust * discounts, values[..., -1])


@partial(jit, static_argnames=("distribution", "curious"))
def improve_control(
    control: ActorCritic,
    model: LearnedEnvironment,
    objective: Scoring,
    batches: Batch,
    pace: Array,
    distribution: Distribution,
    curious: bool,
) -> ActorCritic:
    """One update of the actor and critics for each of `batches`."""
    optimizer = adam(pace * RATE_TIMES_WIDTH / control.actor[0].weights.shape[-1], WEIGHT_DECAY)
    whole = objective.trust**LONGEST_HORIZON
    target_rate = (1 - whole) * TARGET_RATES[0] + whole * TARGET_RATES[1]

    def update(carry: tuple[ActorCritic, Array], batch: Batch) -> tuple[Any, Array]:
        now, ends = carry
        batch = batch._replace(starts=batch.starts.at[:, : ends.shape[1]].set(ends))
        networks = now.actor, now.value, now.q_pair
        gradients, (ends, entropy, summary) = jax.grad(_loss, has_aux=True)(
            networks, now, model, objective, batch, distribution, curious
        )
        # One scenario through an unstable part of the model must not swamp Adam's averages.
        limited = optax.clip_by_global_norm(1.0).update(gradients[0], optax.EmptyState())[0]
        (actor, value, q_pair), moments = descend(
            optimizer, networks, now.moments, (limited, *gradients[1:])
        )
        warming = TEMPERATURE_RATE * (objective.entropy - entropy).clip(-1, 1)
        now = now._replace(
            actor=actor,
            value=value,
            q_pair=q_pair,
            target=optax.incremental_update(value, now.target, target_rate),
            moments=moments,
            log_temperature=(now.log_temperature + warming).clip(*LOG_TEMPERATURES),
        )
        return (now, ends[:, ::-CONTINUED]), summary

    first = control, batches.starts[-1, :, ::-CONTINUED]
    (control, _), summaries = jax.lax.scan(update, first, batches)
    reward_range = jnp.ptp(objective.value_bounds) * (1 - objective.discount)
    return _renormalized(control, reward_range, *summaries.mean(axis=0))


def _renormalized(
    control: ActorCritic, reward_range: Array, mean: Array, variance: Array, squared_error: Array
) -> ActorCritic:
    """Follow the scores' mean and spread without changing any value (van Hasselt's PopArt)."""
    least = 1e-2 * reward_range + 1e-6 * jnp.abs(control.shift)  # float32 resolves no less
    least = jnp.where(reward_range > 0, least, control.scale)  # equal rewards give no unit
    spread = jnp.maximum(jnp.sqrt(variance).clip(0.5, 4.0), least / control.scale)
    moved = partial(rescaled, scale=1 / spread, shift=-mean / spread)
    return control._replace(
        value=moved(control.value),
        q_pair=control.q_pair and moved(control.q_pair),
        target=moved(control.target),
        shift=control.shift + control.scale * mean,
        scale=control.scale * spread,
        error=control.scale * jnp.sqrt(squared_error),
    )


def _loss(
    networks: tuple[Network, Network, Network],
    now: ActorCritic,
    model: LearnedEnvironment,
    objective: Scoring,
    batch: Batch,
    distribution: Distribution,
    curious: bool,
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The sum of three losses, of which each reaches one of `networks`. `now` is held fixed.

    Beside it come the look-aheads' ends, the actor's entropy, and the scores' mean and variance
    with the value network's squared error.
    """
    (actor, value, q_pair), trust = networks, objective.trust

    def target_values(states: Array) -> Array:
        return clipped(now.target_values(states), objective.value_bounds)

    def real_targets(real: RealSteps) -> Array:
        returns = real.returns + real.discounts * target_values(real.last_states)
        return (returns - now.shift) / now.scale

    def decided(states: Array, time: Array) -> tuple[Array, Array]:
        return distribution.sample(_applied(actor, states), batch.action_noise[time])

    def sample(states: Array, decision: tuple[Array, Array], noise: Array) -> tuple[Array, ...]:
        following, reward, ending = model.sample(states, decision[0], noise, curious)
        return following, *decision, reward, objective.discount * (1 - ending), following

    horizon = len(batch.state_noise)
    ends, (actions, entropies, rewards, discounts, reached) = rollout(
        sample, decided, batch.starts, horizon, [batch.state_noise], jax.lax.scan
    )
    if batch.steps is None:
        values = jnp.broadcast_to(target_values(ends), rewards.shape)
    else:
        values = target_values(reached)
    last = 1, 2, 0  # time
    scores = lambda_return(
        rewards.transpose(last), discounts.transpose(last), values.transpose(last), trust
    )
    scores = (scores - now.shift) / now.scale
    scores -= objective.caution * jnp.sqrt(scores.var(axis=0) + 1e-8)

    q_loss, worth, belief = 0.0, scores, trust**BELIEF_STEPS
    if (steps := batch.steps) is not None:
        q_loss = ((q_values(q_pair, steps.states, steps.actions) - real_targets(steps)) ** 2).mean()
        # The model shows them the actions that the actor would take now (Voelcker et al., 2025).
        some = jax.tree.map(lambda x: stop_gradient(x[0]), (batch.starts, actions[0], scores))
        q_loss += belief * ((q_values(q_pair, *some[:2]) - some[2]) ** 2).mean() / len(scores)
        pair = q_values(now.q_pair, batch.starts, actions[0])
        learned = pair.mean(axis=0) - PESSIMISM * jnp.abs(pair[0] - pair[1]) / 2
        scores, worth = (learned + weight * (scores - learned) for weight in (trust, belief))

    # A step's entropy counts as much as its reward does, so not at all after an ending.
    lasting = stop_gradient(jnp.cumprod(trust * discounts[:-1], axis=0))
    entropy = (entropies[0] + (lasting * entropies[1:]).sum(axis=0)).mean()
    actor_loss = -scores.mean() - jnp.exp(now.log_temperature) * entropy
    squared_error = ((_applied(value, batch.starts)[..., 0] - stop_gradient(worth)) ** 2).mean()
    value_loss = squared_error
    if (runs := batch.runs) is not None:
        misses = _applied(value, runs.states)[..., 0] - real_targets(runs)
        value_loss += batch.run_weight * (misses**2).mean()

    going = discounts.prod(axis=0) > 0.5 * objective.discount**horizon
    going &= jnp.linspace(1, 0, going.shape[1]) <= belief  # only these go on from their ends
    ends = jnp.where(going[..., None], ends, batch.starts)
    ends = jnp.where(objective.caution > 0, ends[:1], ends)  # members compare the same states
    summary = jnp.stack([worth.mean(), worth.var(), squared_error])
    return actor_loss + value_loss + q_loss, (ends, entropies[0].mean(), summary)


def _applied(network: Network, states: Array) -> Array:
    """`forward` with any leading axes."""
    return forward(network, states.reshape(-1, states.shape[-1])).reshape(*states.shape[:-1], -1)
