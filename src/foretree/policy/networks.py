"""Policies made of networks: for continuous actions, an actor checked by a look-ahead."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.features.scaling import Scaler
from foretree.planning.lookahead import Scenarios, best, look_ahead, with_random
from foretree.policy.agent import REWARD, Agent
from foretree.policy.core import Core, Foresight
from foretree.regressors.networks import Array, Layer, Network, forward
from foretree.support.errors import InputError

MAX_HORIZON = 1_000
TOO_FAR = "An observation is too far from the data for the networks to compute."
_BLOCK = 512  # rows looked ahead from at once, which bounds the memory that a batch takes


@dataclass(frozen=True, eq=False)
class NetworkCore(Core):
    """Takes the best of the actor's action and some fixed ones. All arrays are NumPy's."""

    kind = "networks"
    encoder: Scaler
    agent: Agent  #: with rewards and values in the user's units
    candidates: np.ndarray  #: (others, numbers) in [-1, 1]; with none, the actor decides alone
    horizon: int
    discount: float
    margin: float = 0.0  #: by how much a candidate must beat the actor's action, in every member
    #: (2, numbers): the middle and half-width of the encoded actions that the agent's [-1, 1] spans
    reach: np.ndarray | None = None
    value_bounds: np.ndarray | None = None  #: the least and the most that a Q-value can be

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        if not len(features):
            return np.empty((0, self.candidates.shape[1]))
        if len(features) > _BLOCK:
            return np.concatenate([self.choose(rows, None) for rows in _blocks(features)])
        with np.errstate(all="ignore"):  # a score that overflows never wins
            states = self.encoder(features)
            actions = self.agent.act(states)
            if len(self.candidates):
                candidates = with_random(actions, self.candidates)
                actions = best(candidates, self._gains(states, candidates))
        if np.isnan(actions).any():
            raise InputError(TOO_FAR)
        return self._encoded(actions)

    def weigh(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            states = self.encoder(features)
            candidates = with_random(self.agent.act(states), self.candidates)
            gains = self._gains(states, candidates)[0]
        return self._encoded(candidates[0]), np.where(np.isnan(gains), -np.inf, gains)

    def foresee(self, features: np.ndarray) -> Foresight:
        scale = self.encoder.scale
        with np.errstate(all="ignore"):
            states = self.encoder(features)
            candidates = with_random(self.agent.act(states), self.candidates)
            seen = self.scenarios(states, candidates)
            parts = seen.scores, seen.rewards, seen.endings, seen.last_states - states
            scores, rewards, chances, change = (x[:, 0].mean(axis=0, dtype=float) for x in parts)
            change = change / scale if scale.ndim == 1 else change @ np.linalg.pinv(scale)
        return Foresight(np.arange(len(scores)), scores, rewards, chances, features + change)

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        assert actions is not None
        if not len(features):
            return np.empty(0)
        if self.reach is not None:
            actions = within_reach(actions, self.reach)
        blocks = zip(_blocks(features), _blocks(actions[:, None].astype(np.float32)), strict=True)
        scores = [self.scenarios(self.encoder(x), a).scores for x, a in blocks]
        values = np.concatenate(scores, axis=1)[..., 0].mean(axis=0, dtype=float)
        return np.asarray(values if self.value_bounds is None else values.clip(*self.value_bounds))

    def _encoded(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(
            actions if self.reach is None else self.reach[0] + self.reach[1] * actions
        )

    def _gains(self, states: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """(rows, candidates): the least gain over the actor's action, which gets `margin`."""
        scores = self.scenarios(states, candidates).scores
        gains = (scores - scores[..., :1]).min(axis=0)
        gains[:, 0] = self.margin
        return np.asarray(gains)

    def scenarios(self, states: np.ndarray, candidates: np.ndarray) -> Scenarios:
        """(members, rows, candidates, ...): each member of the model looks ahead by itself."""
        agent, members = self.agent, len(self.agent.model[0].weights)
        return look_ahead(
            states,
            np.broadcast_to(candidates, (members, *candidates.shape)),
            actor=agent.act,
            critic=agent.value,
            model=agent.predict_each,
            horizon=self.horizon,
            discount=self.discount,
        )

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"candidates": self.candidates, **self.encoder._asdict()}
        optional = {"reach": self.reach, "value_bounds": self.value_bounds}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        arrays |= _layers(self.agent._asdict())
        settings = {"discount": float(self.discount), "margin": float(self.margin)}
        return {"horizon": int(self.horizon), **settings}, arrays

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        encoder, candidates = _encoder(arrays, n_features), arrays["candidates"]
        if candidates.shape[1:] != (n_actions,) or (np.abs(candidates) > 1).any():
            raise ValueError("its candidates do not match its actions")
        horizon, discount = settings["horizon"], settings["discount"]
        if type(horizon) is not int or not 1 <= horizon <= MAX_HORIZON or not 0 <= discount <= 1:
            raise ValueError("its horizon or discount is out of range")
        margin, reach, bounds = settings["margin"], arrays.get("reach"), arrays.get("value_bounds")
        if not margin >= 0 or (bounds is not None and bounds.shape != (2,)):
            raise ValueError("its margin or the bounds of its values are malformed")
        if reach is not None and reach.shape != (2, n_actions):
            raise ValueError("its reach does not match its actions")
        size, members = encoder.scale.shape[-1], arrays["model/0/weights"].shape[:1]
        agent = Agent(
            _network(arrays, "actor", (), size, n_actions),
            _network(arrays, "critic", (), size, 1),
            _network(arrays, "model", members, size + n_actions, size - REWARD),
        )
        return cls(encoder, agent, candidates, horizon, discount, margin, reach, bounds)


@dataclass(frozen=True, eq=False)
class DuelingCore(Core):
    """For discrete actions: a state's value plus each action's advantage (Wang et al., 2016)."""

    kind = "dueling networks"
    encoder: Scaler
    value: Network
    advantages: Network
    value_bounds: np.ndarray  #: the least and the most that a state can be worth

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self.of_states(self.encoder(features))
        if np.isnan(values).any():
            raise InputError(TOO_FAR)
        return np.asarray(values)

    def of_states(self, states: Array) -> Array:
        """`q_values` of encoded states."""
        advantages = forward(self.advantages, states).astype(float)
        value = forward(self.value, states).astype(float).clip(*self.value_bounds)
        return value + (advantages - advantages.max(axis=1, keepdims=True))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        networks = _layers({"value": self.value, "advantages": self.advantages})
        return {}, {"value_bounds": self.value_bounds, **self.encoder._asdict(), **networks}

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        encoder = _encoder(arrays, n_features)
        if (bounds := arrays["value_bounds"]).shape != (2,):
            raise ValueError("the bounds of its values are malformed")
        size = encoder.scale.shape[-1]
        value = _network(arrays, "value", (), size, 1)
        return cls(encoder, value, _network(arrays, "advantages", (), size, n_actions), bounds)


def within_reach(actions: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Encoded actions as an agent with this reach sees them."""
    return np.asarray((actions - reach[0]) / np.where(reach[1] > 0, reach[1], 1))


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _layers(networks: dict[str, Network]) -> dict[str, np.ndarray]:
    return {
        f"{part}/{depth}/{name}": array
        for part, network in networks.items()
        for depth, layer in enumerate(network)
        for name, array in layer._asdict().items()
    }


def _encoder(arrays: dict[str, np.ndarray], n_features: int) -> Scaler:
    """The stored encoder, once all of `arrays` are found to be finite."""
    if not all(a.dtype.kind == "f" and np.isfinite(a).all() for a in arrays.values()):
        raise ValueError("its networks hold something other than finite numbers")
    shift, scale = arrays["shift"], arrays["scale"]
    if shift.shape != (n_features,) or scale.shape[:1] != shift.shape or scale.ndim > 2:
        raise ValueError("its encoder does not match its observations")
    return Scaler(shift, scale)


def _network(
    arrays: dict[str, np.ndarray], part: str, front: tuple[int, ...], inputs: int, outputs: int
) -> Network:
    """The stored layers of one part, which must lead from `inputs` to `outputs`."""
    layers: list[Layer] = []
    while (prefix := f"{part}/{len(layers)}/") + "weights" in arrays:
        weights, biases = (arrays[prefix + name] for name in Layer._fields)
        width = weights.shape[-1]
        expected = (*front, inputs, width), (*front, 1, width)
        if (weights.shape, biases.shape) != expected or not weights.size:
            raise ValueError(f"the layers of its {part} do not fit together")
        layers.append(Layer(weights, biases))
        inputs = width
    if not layers or inputs != outputs:
        raise ValueError(f"its {part} does not match its observations and actions")
    return tuple(layers)
