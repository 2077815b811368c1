"""Stored transitions in the networks' units, and batches of fixed shapes drawn from them."""

import numpy as np

from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.memory import Memory
from foretree.features.scaling import Scaler
from foretree.learners.continuous.encoding import encoded, fit_encoder, pixel_mask
from foretree.learners.continuous.exploration import novelty
from foretree.learners.continuous.fitting import ModelBatch
from foretree.learners.continuous.hidden_state import with_memory
from foretree.regressors.networks import Network, rescaled

#: Endings, and other steps, each fill at least this share of a model's batch, however rare.
RAREST = 1 / 16
_CERTAIN = 20.0  # the log-odds of something that always happened


class ReplayBuffer:
    """All the data so far. It stays in NumPy, so JAX never sees it grow.

    Args:
        actions: The data's actions as the agent sees them.
        previous: The last encoder, which the new one stays close to.
        memory: What states hold of the past, if anything.
    """

    def __init__(
        self,
        data: Transitions,
        schema: Schema,
        actions: np.ndarray,
        previous: Scaler | None,
        memory: Memory | None = None,
    ) -> None:
        ended = data.terminated
        now, later = features_of(data, schema, actions, memory)
        pixels = pixel_mask(schema) if memory is None else np.zeros(now.shape[1], bool)
        self.encoder = fit_encoder(now, pixels, previous)
        self.states, self.next_states = encoded(self.encoder, now), encoded(self.encoder, later)
        self.actions, self.ended = actions.astype(np.float32), ended
        self.rewards = data.rewards
        continued = np.isclose(self.next_states[:-1], self.states[1:], atol=1e-5).all(axis=1)
        #: Whether the next row carries on from this one.
        self.linked = np.append(continued & ~(ended | data.truncated)[:-1], False)

        # A model learns outputs of unit size; `in_units` gives them back their own.
        outcomes = np.column_stack([self.next_states - self.states, self.rewards])
        parts = outcomes[~ended | ended.all()], outcomes[ended | ~ended.any(), -1:]
        going, final = map(Scaler.standardizing, parts)
        scaled = going(outcomes)
        rewards = np.where(ended, final(self.rewards), scaled[:, -1])
        self._steps = ModelBatch(self.states, self.actions, scaled[:, :-1], rewards, ended)
        share = float(ended.mean())
        mixed = 0 < share < 1
        self._ending_share = float(np.clip(share, RAREST, 1 - RAREST)) if mixed else share
        # Odds learned from oversampled endings are too high by just the factor of oversampling.
        odds = _CERTAIN * (2 * share - 1)
        if mixed:
            odds = _log_odds(share) - _log_odds(self._ending_share)
        varies = np.concat([*(np.ptp(each, axis=0) > 0 for each in parts), [mixed]])
        spreads = varies / np.concat([going.scale, final.scale, [1]])
        with np.errstate(over="ignore"):  # the learner reports that, with its cause
            #: (2, outputs): the scale and the shift from a model's outputs to the data's units.
            self.units = np.array([spreads, [*going.shift, *final.shift, odds]], np.float32)

    def __len__(self) -> int:
        return len(self.states)

    def in_units(self, model: Network) -> Network:
        """A model that learned from `batches`, with its outputs in the data's units."""
        return rescaled(model, *self.units)

    @property
    def state_bounds(self) -> np.ndarray:
        """(2, state). A little room beyond the data lets an actor aim just out of reach."""
        low = np.minimum(self.states.min(axis=0), self.next_states.min(axis=0))
        high = np.maximum(self.states.max(axis=0), self.next_states.max(axis=0))
        return np.array([low - (high - low) / 10, high + (high - low) / 10])

    def batches(
        self, rng: np.random.Generator, pools: list[np.ndarray], shape: tuple[int, ...]
    ) -> ModelBatch:
        """Random rows (..., members, rows) to learn from, with rare endings oversampled.

        The members draw from one of the `pools` of rows each, or all from the only one.
        """
        *front, members, size = shape

        def drawn(rows: np.ndarray) -> np.ndarray:
            endings, others = rows[self.ended[rows]], rows[~self.ended[rows]]
            count = round(size * self._ending_share) if len(endings) else 0
            counts = (count, size - count) if len(others) else (size, 0)
            parts = zip((endings, others), counts, strict=True)
            each = *front, members // len(pools)
            return np.concat([rng.choice(part, (*each, n)) for part, n in parts if n], axis=-1)

        chosen = np.concat([drawn(rows) for rows in pools], axis=-2)
        return ModelBatch(*(column[chosen] for column in self._steps))

    def recombined(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Rare stored states, with some of their numbers taken from other states.

        Good control makes the data narrow. These keep the way back from elsewhere in practice.
        """
        pool = self.states[rng.integers(len(self), size=512)]
        weights = novelty(pool) + 1e-9
        rare = pool[rng.choice(len(pool), shape, p=weights / weights.sum())]
        others = pool[rng.integers(len(pool), size=shape)]
        return np.where(rng.random(rare.shape) < 1 / 3, others, rare)

    def returns(
        self, rows: np.ndarray, length: int, discount: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What really followed each of `rows`, for `length` steps or until its record stops.

        That is the discounted rewards, the discount on the last state's value, and that state.
        Only an ending makes the discount 0; a time limit does not.
        """
        total, weight = self.rewards[rows], np.full(rows.shape, float(discount))
        for _ in range(length - 1):
            more = self.linked[rows]
            rows = rows + more
            total = total + more * weight * self.rewards[rows]
            weight = np.where(more, weight * discount, weight)
        return total, weight * ~self.ended[rows], self.next_states[rows]


def features_of(
    data: Transitions,
    schema: Schema,
    actions: np.ndarray,
    memory: Memory | None = None,
    start: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The features before and after each row from `start`. An ending's padding is not read."""
    rows = slice(start if memory is None else 0, None)
    now, going = schema.features(data.observations[rows]), ~data.terminated[rows]
    later = now.copy()
    later[going] = schema.features(data.next_observations[rows][going])
    if memory is None:
        return now, later
    now, later = with_memory(memory, data, now, later, actions)
    return now[start:], later[start:]


def _log_odds(chance: float) -> float:
    return float(np.log(chance / (1 - chance)))
