"""The default agent as it learns, shared by `fit` and `train`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.scaling import Scaler
from foretree.learners.continuous import trust
from foretree.learners.continuous.fitting import is_finite, to_numpy
from foretree.learners.continuous.replay import Replay
from foretree.learners.continuous.updates import (
    IMAGINED,
    SCATTERED,
    STORED,
    Control,
    Starts,
    World,
    improve_control,
    improve_model,
    model_losses,
    optimizer,
)
from foretree.planning.bellman import value_bounds
from foretree.policy.agent import Agent
from foretree.policy.networks import MAX_HORIZON, NetworkCore, within_reach
from foretree.policy.policy import Policy
from foretree.regressors.networks import rescaled
from foretree.support.errors import DivergenceError, InputError, require_whole

MEMBERS = 4
BURST = 25  #: updates in one compiled call; Ctrl-C is heard between calls
MODEL_ROWS = 64  #: for each member in one update
LONGEST_HORIZON = 8
DECISION_HORIZON = 2  #: each further step would add a quarter to the time of a decision
#: Above this, a loop that the model wrongly finds rewarding could be worth any amount.
HIGHEST_DISCOUNT = 0.999
#: The deviation of the noise on a scenario's first state. Without it, the actor and critic would
#: learn only the thin trails that the data has left.
START_NOISE = 0.2


def check_choices(horizon: int | None, candidates: int, width: int | None) -> None:
    """Refuse unusable settings, before any step is spent."""
    require_whole("candidates", candidates)
    if width is not None:
        require_whole("width", width)
    if horizon is not None:
        require_whole("horizon", horizon)
        if horizon > MAX_HORIZON:
            raise InputError(f"horizon must be at most {MAX_HORIZON:,}, not {horizon!r}.")


class Learner:
    """Networks that learn from whatever data they were last shown.

    Args:
        caution: The score lost for each unit of deviation among the members' scores.
        reach: The part of the action space to keep to, as `NetworkCore` takes it.
        curious: Whether to seek new states instead of the data's rewards.
    """

    def __init__(
        self,
        data: Transitions,
        *,
        discount: float,
        seed: int,
        horizon: int | None,
        candidates: int,
        width: int | None,
        caution: float = 0.0,
        reach: np.ndarray | None = None,
        curious: bool = False,
    ) -> None:
        self.rng = np.random.default_rng([seed, 2])
        self.schema, self.action_space = data.schema, data.action_space
        self.asked_discount, self.discount = discount, min(float(discount), HIGHEST_DISCOUNT)
        self.fixed_horizon, self.caution, self.reach = horizon, caution, reach
        self.longest = int(horizon or LONGEST_HORIZON)
        self.curious = curious
        self.replay = self._replay(data, None)
        sizes = self.replay.states.shape[1], len(data.action_space)
        width = int(width or (64 if sum(sizes) <= 32 else 128))
        self.settings = {
            "seed": int(seed),
            "candidates": int(candidates),
            "width": width,
            "members": MEMBERS,
        }
        agent = Agent.new(self.rng, *sizes, (width, width), MEMBERS)
        self.model, self.memory = agent.model, _new_memory(agent.model)
        rewards = self.replay.rewards
        steps = 1 / (1 - self.discount * (1 - data.terminated.mean()))
        with np.errstate(over="ignore"):
            shift, scale = np.array([rewards.mean() * steps, rewards.std() * steps], np.float32)
        self.control = Control(
            agent.actor,
            agent.critic,
            _new_memory((agent.actor, agent.critic)),
            shift,
            np.float32(max(scale, 1e-3 * abs(shift)) or 1),
            np.zeros((MEMBERS, IMAGINED.stop, sizes[0]), np.float32),
            np.float32(0),
        )
        # Evenly spaced in each number and paired at random: a Latin hypercube, bounds included.
        levels = np.linspace(-1, 1, candidates - 1, dtype=np.float32)
        self.candidates = self.rng.permuted(levels[:, None].repeat(sizes[1], axis=1), axis=0)
        self.errors = np.zeros(self.longest)

    def show(self, data: Transitions) -> None:
        """Learn from `data`, which is the old data and more. The new rows first test the model."""
        agent, older = self.agent, self.replay
        self.replay = self._replay(data, older.encoder)
        fresh = np.arange(len(older), len(data))
        with np.errstate(all="ignore"):
            translate = self.replay.translation(older.encoder)
            errors = trust.drift(agent, self.replay, fresh, self.longest, translate)
        self.errors = (self.errors + errors) / 2  # one round's rows are too few to go by

    def learn_model(self, bursts: int, held_out: np.ndarray | None = None) -> Iterator[None]:
        """Fit the model, yielding after each burst of updates.

        With a mask of `held_out` rows, each member keeps the weights that did best on those, and
        the model's drift is measured on them.
        """
        replay, rows = self.replay, np.arange(len(self.replay))
        learned, tested = (rows, rows) if held_out is None else (rows[~held_out], rows[held_out])
        test = None if held_out is None else replay.batches(self.rng, tested, (1, 1024))
        kept, lowest = to_numpy(self.model), np.full(MEMBERS, np.inf)
        for pace in _paces(bursts):
            batches = replay.batches(self.rng, learned, (BURST, MEMBERS, MODEL_ROWS))
            self.model, self.memory = improve_model(self.model, self.memory, batches, pace)
            if test is not None:
                losses = np.asarray(model_losses(self.model, test))
                better, lowest = (losses < lowest)[:, None, None], np.fmin(losses, lowest)
                kept = jax.tree.map(partial(np.where, better), to_numpy(self.model), kept)
            yield
        if test is not None:
            self.model = kept
        with np.errstate(all="ignore"):
            self._require_finite("model", self.agent.model)
            if test is not None or not self.errors.any():  # else `show` has measured it
                self.errors = trust.drift(self.agent, replay, tested, self.longest)

    def learn_control(self, bursts: int) -> Iterator[None]:
        """Improve the actor and critic in the model, yielding after each burst of updates."""
        replay, world = self.replay, self.world
        # Members can only be compared on the same states; else, more states are better.
        shape = BURST, 1 if self.caution else MEMBERS, STORED.stop
        for pace in _paces(bursts):
            rows = self.rng.integers(len(replay), size=shape)
            noise = pace * self.rng.uniform(-0.5, 0.5, (*shape, replay.actions.shape[1]))
            states = replay.states[rows]
            states[:, :, : SCATTERED.stop] = replay.scattered(
                self.rng, (*shape[:2], SCATTERED.stop)
            )
            states = states + self.rng.normal(0, START_NOISE, states.shape)
            columns = states, noise, *replay.returns(rows, self.longest, self.discount)
            starts = Starts(*(np.float32(c).repeat(MEMBERS // shape[1], axis=1) for c in columns))
            self.control = improve_control(self.control, world, starts, pace, self.longest)
            self._require_finite("actor and critic", self.control._replace(memory=None))
            yield

    @property
    def horizon(self) -> int:
        return int(self.fixed_horizon or trust.trusted_horizon(self.errors))

    @property
    def agent(self) -> Agent:
        """The networks as they are now, in NumPy and in the data's units."""
        actor, critic, _, shift, scale, *_ = to_numpy(self.control._replace(memory=None))
        with np.errstate(all="ignore"):  # `_require_finite` reports an overflow, with its cause
            model = self.replay.in_units(to_numpy(self.model))
        return Agent(actor, rescaled(critic, scale, shift), model)

    @property
    def world(self) -> World:
        states, rewards = self.replay.states, self.replay.rewards
        low, high = states.min(axis=0), states.max(axis=0)
        low = np.minimum(low, self.replay.next_states.min(axis=0))
        high = np.maximum(high, self.replay.next_states.max(axis=0))
        # A little room beyond the data lets the actor aim for what is just out of reach.
        slack = 0.1 * (high - low)
        numbers = (
            [low - slack, high + slack],
            [rewards.min(), rewards.max()],
            value_bounds(rewards, self.discount),
            self.discount,
            self.horizon,
            self.caution,
            trust.actual_share(self.errors),
        )
        return World(self.agent.model, *(np.array(each, np.float32) for each in numbers))

    def policy(self, method: str, notes: tuple[str, ...] = ()) -> Policy:
        """The policy of the networks as they are now."""
        horizon, share = self.horizon, trust.actual_share(self.errors)
        core = NetworkCore(
            self.replay.encoder,
            self.agent,
            self.candidates,
            min(horizon, DECISION_HORIZON),
            self.discount,
            float(self.control.error),  # a smaller gain could be the critic's own error
            self.reach,
            np.array(value_bounds(self.replay.rewards, self.discount)),
        )
        settings = {
            "method": method,
            "transitions": len(self.replay),
            "horizon": horizon,
            "decision_horizon": core.horizon,
            "model_errors": [float(f"{error:.3g}") for error in self.errors],
            "actual_share": round(share, 4),
            **self.settings,
        }
        reason = "as set" if self.fixed_horizon else f"of at most {self.longest}"
        notes = (
            f"Learning looked {horizon} step(s) ahead ({reason}). There, the model's squared error "
            f"is {self.errors[horizon - 1]:.1%} of the states' variance; by default the look-ahead "
            f"stops before {trust.TOLERANCE:.0%}.",
            f"Actual returns had a weight of {share:.1%} in the critic's targets.",
            *notes,
        )
        if self.discount < self.asked_discount:
            notes += (f"Values are discounted by {self.discount}, which keeps them bounded.",)
        if self.replay.encoder.scale.ndim > 1:
            features, size = self.replay.encoder.scale.shape
            notes += (f"Principal components reduce {features:,} features to {size}.",)
        return Policy(core, self.schema, self.action_space, self.asked_discount, settings, notes)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that has been learned, the optimizers' memories too, as JSON and arrays."""
        settings = {
            "rows": len(self.replay),
            "schema": self.schema.to_json(),
            "settings": self.settings,
            "rng": self.rng.bit_generator.state,
        }
        leaves = jax.tree.leaves(self._learned())
        return settings, {str(place): np.asarray(leaf) for place, leaf in enumerate(leaves)}

    def restore(
        self, settings: dict[str, Any], arrays: dict[str, np.ndarray], data: Transitions
    ) -> None:
        """Become the learner that gave these parts, when it had been shown `data`."""
        leaves = [arrays[str(place)] for place in range(len(arrays))]
        learned = jax.tree.unflatten(jax.tree.structure(self._learned()), leaves)
        self.model, self.memory, self.control, self.candidates, self.errors, encoder = learned
        self.schema, self.settings = Schema.from_json(settings["schema"]), settings["settings"]
        self.rng.bit_generator.state = settings["rng"]
        self.replay = self._replay(data, encoder)

    def _learned(self) -> tuple[Any, ...]:
        networks = self.model, self.memory, self.control
        return *networks, self.candidates, self.errors, self.replay.encoder

    def _replay(self, data: Transitions, previous: Scaler | None) -> Replay:
        actions = data.encoded_actions
        actions = actions if self.reach is None else within_reach(actions, self.reach)
        return Replay(data, self.schema, actions, previous, self.curious)

    def _require_finite(self, part: str, numbers: Any) -> None:
        if not is_finite(numbers):
            raise DivergenceError(
                f"Learning diverged after {len(self.replay):,} transitions: numbers in the {part} "
                f"overflowed. The largest reward has size {np.abs(self.replay.rewards).max():.3g}, "
                f"and the largest observation {np.abs(self.replay.features).max():.3g}. If those "
                "are extreme, rescale or clip them; if not, set a shorter horizon."
            )


def _paces(bursts: int) -> np.ndarray:
    """The full learning rate for half of the bursts, then less and less, so that weights settle."""
    return np.minimum(1, 2 - (2 * np.arange(bursts) + 1) / bursts).astype(np.float32)


def _new_memory(parameters: Any) -> Any:
    """Adam's zeros, made by NumPy: JAX would compile a kernel for each shape."""
    shapes = jax.eval_shape(optimizer().init, parameters)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
