"""The networks of the published algorithm, and what they learn from one episode."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from foretree.data.transitions import Transitions
from foretree.features.scaling import Scaler
from foretree.learners.continuous.fitting import ModelBatch, minimize, model_errors, to_numpy
from foretree.planning.lookahead import look_ahead, with_random
from foretree.policy.agent import ENDING, FINAL_REWARD, REWARD, Agent
from foretree.regressors.networks import Array, rescaled
from foretree.support.errors import DivergenceError

OPTIMIZERS = {"sgd": optax.sgd, "adam": optax.adam}
#: Rows in one update. A fixed shape compiles once, and it bounds the size of a summed gradient.
BATCH = 32
#: Inputs and targets are of about unit size, so a weight beyond this has blown up.
WEIGHT_LIMIT = 1e3
WARMUP_UPDATES = 3_000
#: In the warm-up, a feature's deviation and a state's length are at most these. That lets one rate
#: suit two features as well as a picture: larger states make SGD unstable, smaller ones slow.
FEATURE_DEVIATION, STATE_LENGTH = 1.5, 5.0


class Episode(NamedTuple):
    """What happened, and for each step the action (in [-1, 1]) that the actor should learn."""

    data: Transitions
    best_actions: np.ndarray


class Lesson(NamedTuple):
    """Rows of an episode, in the networks' units."""

    steps: ModelBatch
    best_actions: Array
    returns: Array


def actual_returns(rewards: np.ndarray, discount: float) -> np.ndarray:
    """Each step's discounted rewards to the end of the episode. Nothing follows a time limit."""
    returns = np.array(rewards, float)
    for step in reversed(range(len(returns) - 1)):
        returns[step] += discount * returns[step + 1]
    return returns


class PublishedLearner:
    """An agent and its optimizer.

    The warm-up's episodes fix the scale of states. The unit of reward is the largest return so far.
    """

    def __init__(
        self,
        warmup: list[Episode],
        rng: np.random.Generator,
        *,
        hidden: tuple[int, ...],
        optimizer: str,
        learning_rate: float,
        passes: int,
        discount: float,
    ) -> None:
        self.rng, self.passes, self.discount = rng, passes, float(discount)
        self.optimizer, self.learning_rate = optimizer, float(learning_rate)
        features = np.vstack([part for data, _ in warmup for part in data.features()])
        standard = Scaler.standardizing(features)
        longest = max(1.0, float(np.linalg.norm(standard(features), axis=1).max()))
        gain = min(FEATURE_DEVIATION, STATE_LENGTH / longest)
        self.encoder = Scaler(standard.shift, gain * standard.scale)
        self.reward_unit = max(map(self._largest_return, warmup)) or 1.0
        self._agent = Agent.new(rng, features.shape[1], warmup[0].best_actions.shape[1], hidden)
        self._memory = self._fresh_memory = OPTIMIZERS[optimizer](learning_rate).init(self._agent)

    @property
    def agent(self) -> Agent:
        """The networks in NumPy, with rewards and values in the user's units."""
        return _with_rewards_times(to_numpy(self._agent), self.reward_unit)

    def rank(
        self, features: np.ndarray, random: np.ndarray, horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """One state's candidates (the actor's action, then `random`) and their scores."""
        state = self.encoder(features)
        table = np.asarray(_rank(self._agent, state, random, horizon, self.discount), float)
        return table[:, :-1], table[:, -1] * self.reward_unit

    def warm_up(self, episodes: list[Episode]) -> None:
        """Fit the networks to the initial policy's episodes, all together.

        Their best actions are that policy's own. So the actor becomes a copy of a user's policy,
        and a zero actor, which makes no error, stays exactly zero.
        """
        lesson = jax.tree.map(lambda *parts: np.concatenate(parts), *map(self._lesson, episodes))
        shape = -(-WARMUP_UPDATES // self.passes), self.passes, BATCH
        rows = self.rng.integers(len(lesson.returns), size=shape)
        self._descend(lesson, rows, np.ones(shape), "the warm-up")
        # Adam's record of a resting actor would inflate its first steps.
        self._memory = self._fresh_memory

    def learn(self, episode: Episode) -> None:
        """Go over the episode `passes` times, in a new order each time."""
        if (largest := self._largest_return(episode)) > self.reward_unit:
            self._agent = _with_rewards_times(self._agent, self.reward_unit / largest)
            self.reward_unit = largest
        count = len(episode.data)
        batches = -(-count // BATCH)
        # Places from `count` on pad the last batch of each pass, and get no weight.
        order = np.tile(np.arange(batches * BATCH), (self.passes, 1))
        order[:, :count] = self.rng.permuted(order[:, :count], axis=1)
        order = order.reshape(batches, self.passes, BATCH)
        when = f"episode {episode.data.episodes[0] + 1}"
        self._descend(self._lesson(episode), order % count, order < count, when)

    def _descend(self, lesson: Lesson, rows: np.ndarray, weights: np.ndarray, when: str) -> None:
        """One update for each batch of `rows` (calls, passes, BATCH), undone if weights blow up."""
        # Unusually long states would make a step overshoot. A weight that depends on the state
        # alone prevents that, and leaves what there is to learn unchanged.
        squares = np.square(lesson.steps.states, dtype=float)
        usual = min(STATE_LENGTH**2, squares.shape[1] * FEATURE_DEVIATION**2)
        weights = weights / np.maximum(squares.sum(axis=1) / usual, 1)[rows]
        agent, memory = self._agent, self._memory
        for taken, counted in zip(rows, weights.astype(np.float32), strict=True):
            agent, memory, largest = _adapt(
                agent, memory, _take(lesson, taken), counted, self.learning_rate, self.optimizer
            )
        for part, size in zip(Agent._fields, np.asarray(largest), strict=True):
            if not size < WEIGHT_LIMIT:
                raise DivergenceError(
                    f"The {part}'s weights blew up in {when}. "
                    f"Try a learning_rate below {self.learning_rate:g}"
                    + (", or optimizer='adam'." if self.optimizer == "sgd" else ".")
                )
        self._agent, self._memory = agent, memory

    def _largest_return(self, episode: Episode) -> float:
        return float(np.abs(actual_returns(episode.data.rewards, self.discount)).max())

    def _lesson(self, episode: Episode) -> Lesson:
        data = episode.data
        states, following = (self.encoder(features) for features in data.features())
        rewards = data.rewards / self.reward_unit
        steps = ModelBatch(
            states, data.encoded_actions, following - states, rewards, data.terminated
        )
        return Lesson(steps, episode.best_actions, actual_returns(rewards, self.discount))


def _with_rewards_times(agent: Agent, factor: float) -> Agent:
    factors = np.ones(agent.model[-1].biases.shape[-1], np.float32)
    factors[[REWARD, FINAL_REWARD]] = factor
    return Agent(agent.actor, rescaled(agent.critic, factor), rescaled(agent.model, factors))


def _take(lesson: Lesson, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda column: column[rows].astype(np.float32), lesson)


@partial(jax.jit, static_argnames="horizon")
def _rank(agent: Agent, state: Array, random: Array, horizon: int, discount: float) -> Array:
    candidates = with_random(agent.act(state), random)
    parts: dict[str, Any] = {"actor": agent.act, "critic": agent.value, "model": agent.predict}
    scores = look_ahead(state, candidates, **parts, horizon=horizon, discount=discount).scores
    return jnp.column_stack([candidates, scores])  # one array, as each costs a transfer


def episode_loss(agent: Agent, lesson: Lesson, weights: Array) -> Array:
    """Half the sum of the three networks' errors over the rows, as in batch backpropagation.

    The networks share no weights, so descending the sum descends each one's own part.
    """
    steps = lesson.steps
    actor = ((agent.act(steps.states) - lesson.best_actions) ** 2).sum(axis=-1)
    critic = (agent.value(steps.states) - lesson.returns) ** 2
    means = model_errors(agent.model, steps, weights)[0]
    rows, endings = weights.sum(), weights @ steps.terminated
    model = (
        means[:FINAL_REWARD].sum() * (rows - endings)
        + means[FINAL_REWARD] * endings
        + means[ENDING] * rows
    )
    return (weights @ (actor + critic) + model) / 2


@partial(jax.jit, static_argnames="optimizer")
def _adapt(
    agent: Agent,
    memory: Any,
    lessons: Lesson,
    weights: Array,
    learning_rate: float,
    optimizer: str,
) -> tuple[Agent, Any, Array]:
    """One update for each batch; also gives each network's largest weight, inf if one is NaN."""
    agent, memory = minimize(
        lambda agent, batch: episode_loss(agent, *batch),
        OPTIMIZERS[optimizer](learning_rate),
        agent,
        memory,
        (lessons, weights),
    )
    sizes = [jnp.abs(jnp.concat(jax.tree.leaves(part), axis=None)) for part in agent]
    return agent, memory, jnp.stack([jnp.nan_to_num(s, nan=jnp.inf).max() for s in sizes])
