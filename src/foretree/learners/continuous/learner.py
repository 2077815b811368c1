"""The default agent as it learns, shared by `fit` and `train`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.schema import Schema
from foretree.data.split import FOLDS
from foretree.data.transitions import Transitions
from foretree.features.scaling import Scaler
from foretree.learners.continuous import trust
from foretree.learners.continuous.actors import Categorical, Distribution, Gaussian
from foretree.learners.continuous.encoding import encoded
from foretree.learners.continuous.ensemble import (
    LearnedEnvironment,
    improve_model,
    member_losses,
    without_noise,
)
from foretree.learners.continuous.fitting import is_finite, new_moments, to_numpy
from foretree.learners.continuous.hidden_state import memory_of, needed_span
from foretree.learners.continuous.replay import ReplayBuffer, features_of
from foretree.learners.continuous.updates import (
    CONTINUED,
    LONGEST_HORIZON,
    ActorCritic,
    Batch,
    RealSteps,
    Scoring,
    improve_control,
    q_values,
)
from foretree.models.selection import NO_MEMORY, Span
from foretree.planning.bellman import backup, value_bounds
from foretree.policy.agent import REWARD, Agent
from foretree.policy.core import Core
from foretree.policy.networks import MAX_HORIZON, DuelingCore, NetworkCore, within_reach
from foretree.policy.policy import Policy
from foretree.policy.remembering import RememberingCore
from foretree.regressors.networks import Layer, Network, forward, new_network, rescaled
from foretree.support.errors import DivergenceError, InputError, require_whole

MEMBERS = FOLDS
#: Up to so many numbers in a state and an action, networks are 64 wide, and beyond it 128. A log
#: cannot correct a wide network's mistakes.
_SMALL, _SMALL_IN_A_LOG = 12, 32
BURST = 25  #: updates in one compiled call; Ctrl-C is heard between calls
MODEL_ROWS = 64  #: for each member in one update
_TEST_ROWS = 1024
CONTROL_ROWS = 128  #: real steps in one update, and at most so many look-aheads
#: Look-aheads, times their steps, times the weights of a hidden layer, in one update of `train`.
LOOK_AHEAD_WORK = 256 * 128**2
DECISION_HORIZON = 2  #: each further step would add a quarter to the time of a decision
#: Above this, a loop that the model wrongly finds rewarding could be worth any amount.
HIGHEST_DISCOUNT = 0.999
#: The deviation of the noise on a look-ahead's first state, where the model is trusted. Without
#: it, the actor and critic would learn only the thin trails that the data has left.
START_NOISE = 0.2
#: In `train`, this latest share of the rows is drawn three times as often as the others.
RECENT = 1 / 4
#: The actor's entropy falls most of the way within so many effective horizons of steps, for each
#: number of an action: the more there are, the longer it takes to try them together.
COOLING = 20
FIRST_LOG_TEMPERATURE = -3.0
_STORED_SHARE = 1 - 1 / CONTINUED - 1 / 4  # of the look-aheads: those that start in the data
CAUTIOUS_ENTROPY = -np.inf  #: with nothing to explore, the temperature falls to its least
TRUST_ROUNDS = 5  #: that the model's weight is averaged over: one has too few rows to go by
#: The actor delivered is the mean of those from this last share of the rounds (Polyak averaging).
AVERAGED = 1 / 25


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
        caution: The score lost for each unit of deviation among the members' scores. A cautious
            learner has no Q networks, as it cannot try the actions that they would overrate,
            and it looks ahead without noise.
        reach: The part of the action space to keep to, as `NetworkCore` takes it.
        span: How much of the past its states hold.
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
        span: Span = NO_MEMORY,
    ) -> None:
        self.rng = rng = np.random.default_rng([seed, 2])
        self.schema, self.action_space = data.schema, data.action_space
        self.asked_discount, self.discount = discount, min(float(discount), HIGHEST_DISCOUNT)
        self.fixed_horizon, self.caution, self.reach = horizon, caution, reach
        self.longest = int(horizon or LONGEST_HORIZON)
        self.distribution = distribution_of(data.action_space)
        self.span, self.memory = (
            span,
            memory_of(span, self.schema.n_features + len(self.action_space)),
        )
        self.replay = self._replay(data, None)
        states, actions = self.replay.states.shape[1], len(data.action_space)
        small = _SMALL_IN_A_LOG if caution else _SMALL
        self.width = width = int(width or (64 if states + actions <= small else 128))
        self.settings = {
            "seed": int(seed),
            "candidates": int(candidates),
            "width": width,
            "members": MEMBERS,
        }
        sizes = [states + actions, width, width, 2 * states - REWARD]
        self.ensemble = new_network(rng, sizes, members=MEMBERS, output_gain=0.1)
        self.moments = new_moments(self.ensemble)
        rewards, steps = self.replay.rewards, self._effective_horizon()
        with np.errstate(over="ignore"):
            shift, scale = np.array([rewards.mean() * steps, rewards.std() * steps], np.float32)
        self.control = self._new_control(shift, max(scale, 1e-3 * abs(shift)) or 1, not caution)
        #: Rewarded for reaching states where the members disagree.
        self.explorer = self._new_control(0, 1, False)
        self.mean_actor, self.rounds = self.control.actor, 0
        # Evenly spaced in each number and paired at random: a Latin hypercube, bounds included.
        levels = np.linspace(-1, 1, candidates - 1, dtype=np.float32)
        self.candidates = rng.permuted(levels[:, None].repeat(actions, axis=1), axis=0)
        self.errors = np.zeros(self.longest)  #: `trust.drift`, if the learner is cautious
        self.trust = 1.0  #: the weight of the look-ahead against the Q networks

    def show(self, data: Transitions) -> None:
        """Learn from `data`, which is the old data and more. The new rows are first a test.

        The model and the Q networks each predict their rewards plus the next states' values.
        """
        agent, older = self.agent, self.replay
        self.replay = replay = self._replay(data, older.encoder)
        fresh = slice(len(older), None)
        actions, ended = replay.actions[fresh], replay.ended[fresh]
        features = features_of(data, self.schema, replay.actions, self.memory, len(older))
        with np.errstate(all="ignore"):
            states, reached = (encoded(older.encoder, each) for each in features)
            actual = backup(replay.rewards[fresh], ended, agent.value(reached), self.discount)
            following, reward, ending = agent.predict(states, actions)
            foreseen = reward + self.discount * (1 - ending) * agent.value(following)
            learned = self.control.scale * q_values(self.control.q_pair, states, actions).mean(0)
            weight = trust.stacking_weight(foreseen - actual, learned - actual)
        if weight is not None:
            self.trust += (weight - self.trust) / TRUST_ROUNDS

    def learn_model(self, bursts: int, held_out: np.ndarray | None = None) -> Iterator[None]:
        """Fit the model, yielding after each burst of updates.

        With a mask (members, rows) of `held_out` rows, each member keeps the weights that did best
        on its own, and the model's drift is measured on them.
        """
        replay, rng, rows = self.replay, self.rng, self._drawn_from()
        learned, test = [rows], None
        if held_out is not None:
            learned = [rows[~each] for each in held_out]
            test = replay.batches(rng, [rows[each] for each in held_out], (MEMBERS, _TEST_ROWS))
        kept, lowest = to_numpy(self.ensemble), np.full(MEMBERS, np.inf)
        for pace in _paces(bursts):
            batches = replay.batches(rng, learned, (BURST, MEMBERS, MODEL_ROWS))
            self.ensemble, self.moments = improve_model(self.ensemble, self.moments, batches, pace)
            if test is not None:
                losses = np.asarray(member_losses(self.ensemble, test))
                better, lowest = (losses < lowest)[:, None, None], np.fmin(losses, lowest)
                kept = jax.tree.map(partial(np.where, better), to_numpy(self.ensemble), kept)
            yield
        if test is not None:
            self.ensemble = kept
        with np.errstate(all="ignore"):
            self._require_finite("model", self.agent.model)
            if self.caution:
                tested = np.ones((MEMBERS, len(rows)), bool) if held_out is None else held_out
                self.errors = trust.drift(self.agent, replay, tested, self.longest, rng)

    def learn_control(self, bursts: int) -> Iterator[None]:
        """Improve the actor and critics, yielding after each burst of updates."""
        self.rounds += 1
        earlier, step = self.mean_actor, min(1, 1 / (AVERAGED * self.rounds))
        for control in self._improved(self.control, bursts, curious=False):
            self.control = control
            self.mean_actor = jax.tree.map(
                lambda old, new: old + step * (new - old), earlier, control.actor
            )
            yield

    def learn_exploring(self, bursts: int) -> None:
        """Improve the explorer."""
        *_, self.explorer = self._improved(self.explorer, bursts, curious=True)

    def needed_span(self, data: Transitions) -> Span:
        """The memory that the rows last shown call for. Images and the like get none."""
        replay, count = self.replay, self.schema.n_features
        if replay.encoder.scale.ndim > 1:
            return self.span
        misses = self.agent.predict(replay.states, replay.actions)[0] - replay.next_states
        misses = (misses / replay.encoder.scale)[:, :count]
        features = features_of(data, self.schema, replay.actions)
        return needed_span(self.span, data, *features, replay.actions, misses)

    def act(self, features: np.ndarray, noise: np.ndarray, exploring: bool) -> np.ndarray:
        """The latest actor's action, or the explorer's, for a batch of one row."""
        actor = (self.explorer if exploring else self.control).actor
        outputs = forward(actor, self.replay.encoder(features))
        return np.asarray(self.distribution.sample(outputs, noise)[0][0])

    @property
    def horizon(self) -> int:
        if self.caution:
            return int(self.fixed_horizon or trust.trusted_horizon(self.errors))
        return int(self.fixed_horizon or trust.useful_horizon(self.trust, self.longest))

    @property
    def unexplained(self) -> float:
        """The share of the scores' variance that the state does not explain.

        It is near 1 while no state is known to be better than another. The critic then magnifies
        its own errors, so the rewards are asked too: a state's part in them may last a horizon.
        """
        if not np.ptp(self._value_bounds()):
            return 1.0
        share = float(min(1, self.control.error / self.control.scale) ** 2)
        if self.replay.ended.any():
            return share
        return max(share, 1 - trust.state_share(self.agent, self.replay) / (1 - self.discount))

    @property
    def agent(self) -> Agent:
        """The networks to deliver, without their noise and in the data's units."""
        control, (*hidden, last) = self.control, self.mean_actor
        last = Layer(*(each[:, : self.distribution.size] for each in last))
        with np.errstate(all="ignore"):  # `_require_finite` reports an overflow, with its cause
            model = self.replay.in_units(without_noise(to_numpy(self.ensemble)))
            critic = rescaled(control.target, control.scale, control.shift)
        return to_numpy(Agent((*hidden, last), critic, model))

    def policy(self, method: str, notes: tuple[str, ...] = ()) -> Policy:
        """The policy of the networks as they are now."""
        horizon = self.horizon
        settings = {
            "method": method,
            "transitions": len(self.replay),
            "horizon": horizon,
            "decision_horizon": min(horizon, DECISION_HORIZON),
            **self.settings,
        }
        reason = "as set" if self.fixed_horizon else f"of at most {self.longest}"
        looked = f"Learning looked {horizon} step(s) ahead ({reason})."
        if self.caution:
            share = trust.actual_share(self.errors)
            settings["model_errors"] = [float(f"{error:.3g}") for error in self.errors]
            settings["actual_share"] = round(share, 4)
            notes = (
                f"{looked} There, the model's squared error is {self.errors[horizon - 1]:.1%} of "
                f"the states' variance; by default the look-ahead stops before "
                f"{trust.TOLERANCE:.0%}.",
                f"Actual returns had a weight of {share:.1%} in the critic's targets.",
                *notes,
            )
        else:
            settings["trust"] = round(self.trust, 4)
            notes = (
                f"{looked} New steps were predicted best with a weight of {self.trust:.0%} on the "
                "model, and the rest on what real steps had taught.",
                *notes,
            )
        if self.discount < self.asked_discount:
            notes += (f"Values are discounted by {self.discount}, which keeps them bounded.",)
        if self.replay.encoder.scale.ndim > 1:
            features, size = self.replay.encoder.scale.shape
            notes += (f"Principal components reduce {features:,} features to {size}.",)
        core: Core = self._core()
        if self.memory is not None:
            one_hot = isinstance(self.distribution, Categorical)
            core = RememberingCore(self.memory, self._core(), len(self.action_space), one_hot)
            settings["memory"] = self.span._asdict()
            notes += (
                "One observation does not show the whole state, so the policy has a memory of "
                f"{max(self.span)} steps. In a loop, use policy.controller().",
            )
        return Policy(core, self.schema, self.action_space, self.asked_discount, settings, notes)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that has been learned, the optimizers' moments too, as JSON and arrays."""
        settings = {
            "rows": len(self.replay),
            "schema": self.schema.to_json(),
            "settings": self.settings,
            "rng": self.rng.bit_generator.state,
            "trust": self.trust,
            "rounds": self.rounds,
            "span": self.span,
        }
        leaves = jax.tree.leaves(self._learned())
        return settings, {str(place): np.asarray(leaf) for place, leaf in enumerate(leaves)}

    def restore(
        self, settings: dict[str, Any], arrays: dict[str, np.ndarray], data: Transitions
    ) -> None:
        """Become the learner that gave these parts, when it had been shown `data`."""
        leaves = [arrays[str(place)] for place in range(len(arrays))]
        *learned, encoder = jax.tree.unflatten(jax.tree.structure(self._learned()), leaves)
        self.ensemble, self.moments, self.control, self.explorer = learned[:4]
        self.mean_actor, self.candidates = learned[4:]
        self.schema, self.settings = Schema.from_json(settings["schema"]), settings["settings"]
        self.rng.bit_generator.state = settings["rng"]
        self.trust, self.rounds = settings["trust"], settings["rounds"]
        self.replay = self._replay(data, encoder)

    def start_from(self, core: NetworkCore) -> None:
        """Take a policy's actor, critic and model, which have this learner's width."""
        (actor, critic, model), control = core.agent, self.control
        scale, shift = self.replay.units
        scale = np.where(scale > 0, scale, 1)
        model = rescaled(model, 1 / scale, -shift / scale)
        size = self.replay.states.shape[1]
        self.ensemble = _padded(model, size, 0)
        self.mean_actor = _padded(actor, 0, self.distribution.size)
        value = rescaled(critic, 1 / control.scale, -control.shift / control.scale)
        self.control = control._replace(actor=self.mean_actor, value=value, target=value)

    def _core(self) -> NetworkCore | DuelingCore:
        control, agent, encoder = self.control, self.agent, self.replay.encoder
        if isinstance(self.distribution, Categorical):
            # The best actor at a temperature has logits of its advantages over that temperature.
            unit = (
                np.exp(control.log_temperature)
                * control.scale
                / np.log(max(len(self.action_space), 2))
            )
            advantages = to_numpy(rescaled(agent.actor, unit))
            return DuelingCore(encoder, agent.critic, advantages, self._value_bounds())
        return NetworkCore(
            encoder,
            agent,
            self.candidates,
            min(self.horizon, DECISION_HORIZON),
            self.discount,
            float(control.error),  # a smaller gain could be the critic's own error
            self.reach,
            self._value_bounds(),
        )

    def _new_control(self, shift: float, scale: float, with_q: bool) -> ActorCritic:
        states, distribution = self.replay.states.shape[1], self.distribution

        def network(inputs: int, outputs: int, members: int | None = None) -> Network:
            sizes = [inputs, self.width, self.width, outputs]
            return new_network(self.rng, sizes, members=members, output_gain=0)

        one_hot, actions = isinstance(distribution, Categorical), distribution.size
        q_sizes = (states, actions) if one_hot else (states + actions, 1)
        actor, value = network(states, distribution.outputs), network(states, 1)
        networks = actor, value, network(*q_sizes, members=2) if with_q else ()
        numbers = np.array([FIRST_LOG_TEMPERATURE, shift, scale, 0], np.float32)
        return ActorCritic(*networks, value, new_moments(networks), *numbers)

    def _improved(self, control: ActorCritic, bursts: int, curious: bool) -> Iterator[ActorCritic]:
        replay, (warm, cool) = self.replay, self.distribution.entropies
        rewards, values = (replay.rewards.min(), replay.rewards.max()), self._value_bounds()
        if curious:  # members that differ by a whole change's deviation know nothing
            rewards, values = (0, 1), np.array([0, 1 / (1 - self.discount)])
        numbers = self.distribution.size if isinstance(self.distribution, Gaussian) else 1
        warmth = np.exp(-len(replay) / (COOLING * numbers * self._effective_horizon()))
        entropy = CAUTIOUS_ENTROPY if self.caution else cool + warmth * (warm - cool)
        trusted = 1.0 if curious else self.trust
        with np.errstate(over="ignore"):
            bounds = _singles(replay.units, replay.state_bounds, rewards)
            objective = Scoring(*_singles(self.discount, values, trusted, self.caution, entropy))
        model, rows = LearnedEnvironment(self.ensemble, *bounds), self._drawn_from()
        for pace in _paces(bursts):
            batches = self._batches(rows, curious)
            control = improve_control(
                control, model, objective, batches, pace, self.distribution, curious
            )
            control = jax.tree.map(np.asarray, control)
            self._require_finite("actor and critic", control._replace(moments=None))
            yield control

    def _batches(self, rows: np.ndarray, curious: bool) -> Batch:
        """A burst's worth. Members can only be compared on the same draws; else, more is better."""
        rng, replay = self.rng, self.replay
        horizon = self.longest if curious else self.horizon
        count = CONTROL_ROWS if self.caution else LOOK_AHEAD_WORK // horizon // self.width**2
        count = int(np.clip(count, CONTROL_ROWS // 4, CONTROL_ROWS)) // MEMBERS
        shape = BURST, 1 if self.caution else MEMBERS, count
        # Only a model that holds for a whole look-ahead can teach anything away from the data.
        freedom = (1.0 if curious else self.trust) ** LONGEST_HORIZON
        starts = replay.states[rng.choice(rows, shape)]
        if rare := round(freedom * count / 4):
            first = -(-count // CONTINUED)
            starts[:, :, first : first + rare] = replay.recombined(rng, (*shape[:2], rare))
        starts += START_NOISE * freedom * rng.standard_normal(starts.shape, np.float32)
        steps = BURST, horizon, *shape[1:]
        action_noise = self.distribution.noise(rng, steps)
        state_noise = rng.standard_normal((*steps, starts.shape[-1]), np.float32)
        if self.caution:  # its members' disagreement stands for what is not known
            action_noise[:, 1:], state_noise[:] = 0, 0

        def real(length: int) -> RealSteps:
            drawn = rng.choice(rows, (BURST, CONTROL_ROWS))
            returns = _singles(*replay.returns(drawn, length, self.discount))
            return RealSteps(replay.states[drawn], replay.actions[drawn], *returns)

        share, copies = trust.actual_share(self.errors), MEMBERS // shape[1]
        return Batch(
            starts.repeat(copies, axis=-3),
            action_noise.repeat(copies, axis=-3),
            state_noise.repeat(copies, axis=-3),
            None if self.caution or curious else real(1),
            real(self.longest) if self.caution else None,
            np.full(BURST, share / (1 - share) * _STORED_SHARE, np.float32),
        )

    def _drawn_from(self) -> np.ndarray:
        """The rows, each as often as it should be drawn."""
        rows = np.arange(len(self.replay))
        recent = rows[int((1 - RECENT) * len(rows)) :]
        return rows if self.caution else np.concat([rows, recent, recent])

    def _effective_horizon(self) -> float:
        """The steps that count in a value, given the discount and how often episodes end."""
        return float(1 / (1 - self.discount * (1 - self.replay.ended.mean())))

    def _value_bounds(self) -> np.ndarray:
        rewards = self.replay.rewards
        if self.replay.ended.any():
            return np.array(value_bounds(rewards, self.discount))
        return np.array([rewards.min(), rewards.max()]) / (1 - self.discount)

    def _learned(self) -> tuple[Any, ...]:
        networks = self.ensemble, self.moments, self.control, self.explorer, self.mean_actor
        return *networks, self.candidates, self.replay.encoder

    def _replay(self, data: Transitions, previous: Scaler | None) -> ReplayBuffer:
        actions = data.encoded_actions
        if isinstance(self.distribution, Categorical):
            actions = np.eye(self.distribution.size, dtype=np.float32)[actions]
        elif self.reach is not None:
            actions = within_reach(actions, self.reach)
        return ReplayBuffer(data, self.schema, actions, previous, self.memory)

    def _require_finite(self, part: str, numbers: Any) -> None:
        if not is_finite(numbers):
            raise DivergenceError(
                f"Learning diverged after {len(self.replay):,} transitions: numbers in the {part} "
                f"overflowed. The largest reward has size {np.abs(self.replay.rewards).max():.3g}. "
                "If that is extreme, rescale or clip the rewards; if not, set a shorter horizon."
            )


def distribution_of(space: ActionSpace) -> Distribution:
    return (Categorical if isinstance(space, DiscreteActions) else Gaussian)(len(space))


def _paces(bursts: int) -> np.ndarray:
    """The full learning rate for half of the bursts, then less and less, so that weights settle."""
    return np.minimum(1, 2 - (2 * np.arange(bursts) + 1) / bursts).astype(np.float32)


def _singles(*numbers: Any) -> list[np.ndarray]:
    return [np.asarray(each, np.float32) for each in numbers]


def _padded(network: Network, before: int, after: int) -> Network:
    """The network with more outputs, which are 0."""
    last = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)]) for x in network[-1])
    return (*network[:-1], Layer(*last))
