"""Stored transitions in the networks' units, and batches of fixed shapes drawn from them."""

from collections.abc import Callable

import numpy as np

from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.scaling import Scaler
from foretree.learners.continuous.encoding import encoded, fit_encoder, pixel_mask
from foretree.learners.continuous.exploration import novelty, rank_scores
from foretree.learners.continuous.fitting import Steps
from foretree.policy.agent import FINAL_REWARD, REWARD
from foretree.regressors.networks import Network, rescaled

#: Endings, and other steps, each fill at least this share of a model's batch, however rare.
RAREST = 1 / 16
_CERTAIN = 20.0  # the log-odds of something that always happened


class Replay:
    """All the data so far. It stays in NumPy, so JAX never sees it grow.

    Args:
        actions: The data's actions as the agent sees them.
        previous: The last encoder, which the new one stays close to.
        curious: Whether to replace the rewards by the novelty of the states reached.
    """

    def __init__(
        self,
        data: Transitions,
        schema: Schema,
        actions: np.ndarray,
        previous: Scaler | None,
        curious: bool = False,
    ) -> None:
        ended = data.terminated
        self.features = schema.features(data.observations)
        self.encoder = fit_encoder(self.features, pixel_mask(schema), previous)
        self.states = encoded(self.encoder, self.features)
        self.next_states = self.states.copy()  # what follows an ending may be padding
        following = schema.features(data.next_observations[~ended])
        self.next_states[~ended] = encoded(self.encoder, following)
        self.actions, self.ended = actions.astype(np.float32), ended
        self.rewards = novelty(rank_scores(self.next_states)) if curious else data.rewards
        continued = np.isclose(self.next_states[:-1], self.states[1:], atol=1e-5).all(axis=1)
        #: Whether the next row carries on from this one.
        self.linked = np.append(continued & ~(ended | data.truncated)[:-1], False)

        # A model learns outputs of unit size; `in_units` gives them back their own.
        outcomes = np.column_stack([self.next_states - self.states, self.rewards])
        going_on = outcomes if ended.all() else outcomes[~ended]
        final = self.rewards[ended] if ended.any() else self.rewards
        share = float(ended.mean())
        mixed = 0 < share < 1
        self._ending_share = float(np.clip(share, RAREST, 1 - RAREST)) if mixed else share
        # Odds learned from oversampled endings are too high by just the factor of oversampling.
        odds = _CERTAIN * (2 * share - 1)
        if mixed:
            odds = _log_odds(share) - _log_odds(self._ending_share)
        self._shift = np.array([*going_on.mean(axis=0), final.mean(), odds])
        self._scale = np.array([*going_on.std(axis=0), final.std(), mixed])
        unit = np.where(self._scale > 0, self._scale, 1)
        changes = (outcomes[:, :-1] - self._shift[:REWARD]) / unit[:REWARD]
        output = np.where(ended, FINAL_REWARD, REWARD)
        rewards = (self.rewards - self._shift[output]) / unit[output]
        self._steps = Steps(
            self.states, self.actions, changes.astype(np.float32), rewards.astype(np.float32), ended
        )

    def __len__(self) -> int:
        return len(self.states)

    def in_units(self, model: Network) -> Network:
        """A model that learned from `batches`, with its outputs in the data's units."""
        return rescaled(model, self._scale.astype(np.float32), self._shift.astype(np.float32))

    def translation(self, older: Scaler) -> Callable[[np.ndarray], np.ndarray]:
        """The affine map from these states to those of an older encoder."""
        rows = slice(None, None, 1 + len(self) // 1024)
        design = np.column_stack([self.states[rows], np.ones_like(self.states[rows, 0])])
        solution = np.linalg.lstsq(design, older(self.features[rows]), rcond=1e-5)[0]
        return lambda states: states @ solution[:-1] + solution[-1]

    def batches(self, rng: np.random.Generator, rows: np.ndarray, shape: tuple[int, ...]) -> Steps:
        """Random ones of `rows` for a model to learn from, with rare endings oversampled."""
        endings, others = rows[self.ended[rows]], rows[~self.ended[rows]]
        count = round(shape[-1] * self._ending_share) if len(endings) else 0
        counts = (count, shape[-1] - count) if len(others) else (shape[-1], 0)
        parts = zip((endings, others), counts, strict=True)
        chosen = np.concat([rng.choice(part, (*shape[:-1], n)) for part, n in parts if n], axis=-1)
        return Steps(*(column[chosen] for column in self._steps))

    def scattered(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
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


def _log_odds(chance: float) -> float:
    return float(np.log(chance / (1 - chance)))
