"""A controller in a graph: the caller passes its memory from one run to the next.

The steps are those of `Loops`, run on tensors. A memory of zeros is that of a fresh controller.
"""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from foretree.export.control import scan
from foretree.export.cores import continuous_choice, dueling_values
from foretree.export.tensor import take
from foretree.export.trees import GraphForest
from foretree.models.autoregression import Autoregression
from foretree.planning.limits import Actuator
from foretree.planning.rollout import rollout
from foretree.policy.controller import MOST_BLANKS, Loops
from foretree.policy.core import Recurrent
from foretree.policy.policy import Policy
from foretree.policy.predictive import PredictiveCore
from foretree.policy.remembering import RememberingCore
from foretree.regressors.networks import Array


def sizes(policy: Policy) -> tuple[int, ...]:
    """The numbers in one loop's memory, and in its action; nothing if it needs no memory."""
    if not policy.has_memory:
        return ()
    blank = _blank(policy)
    return 2 + sum(part.size for part in _parts(blank)), blank.advised.size


def advised(policy: Policy, memory: Array) -> Array:
    """The last decision that a memory holds."""
    return _unflat(_blank(policy), memory[:, 2:]).advised


def advanced(
    policy: Policy,
    choose: Callable[[Array, Array], Array],
    features: Array,
    blanks: Array,
    allowed: Array | None,
    memory: Array,
    applied: Array,
) -> tuple[dict[str, Array], Array]:
    """`Controller.act`. `blanks` marks the failed sensors' features; `choose` is a plain core's.

    Returns the outputs by role, and the rows that get no action. There the memory stays as it was.
    """
    blank, running = _blank(policy), memory[:, :1] > 0
    policy = replace(policy, core=_traced(policy.core, choose))
    unread = blanks.any(axis=1, keepdims=True)
    count = np.where(unread, memory[:, 1:2] + 1, 0.0)
    failed = unread
    if isinstance(policy.core, Recurrent):
        failed = unread & (~running | (count > MOST_BLANKS))
        features = np.where(blanks, np.nan, features.astype(float))
    fresh = _flat(Loops.started(policy, features, applied))
    later = _flat(_unflat(blank, memory[:, 2:]).observed(policy, features, applied))
    loops = _unflat(blank, np.where(running, later, fresh))
    if allowed is not None:
        allowed = allowed | failed
    loops = loops.decided(policy, features, allowed)
    following = np.concatenate([0.0 * count + 1, count, _flat(loops)], axis=1)
    outputs = {"advised": loops.advised, "next_memory": np.where(failed, memory, following)}
    if allowed is not None and isinstance(policy.core, PredictiveCore):
        outputs["q_values"] = policy.core.values(loops.memory)
    elif allowed is not None and isinstance(policy.core, RememberingCore):
        outputs["q_values"] = policy.core.control(loops.memory)[0]
    return outputs, failed[:, 0]


def _blank(policy: Policy) -> Loops:
    """One loop, for the shapes of its parts."""
    return Loops.started(policy, np.zeros((1, policy.schema.n_features)))


def _parts(loops: Loops) -> list[Array]:
    return [*loops.actuator, loops.advised, *loops.memory]


def _flat(loops: Loops) -> Array:
    return np.concatenate([part.reshape(len(part), -1) for part in _parts(loops)], axis=1)


def _unflat(like: Loops, flat: Array) -> Loops:
    parts, start = [], 0
    for part in _parts(like):
        end = start + part.size
        parts.append(flat[:, start:end].reshape(len(flat), *part.shape[1:]))
        start = end
    memory = type(like.memory)(*parts[3:]) if like.memory else ()
    return Loops(Actuator(*parts[:2]), parts[2], memory)


def _traced(core: Any, choose: Callable[[Array, Array], Array]) -> Any:
    """The core, with what is compiled exchanged for nodes of the graph."""
    if not isinstance(core, Recurrent):
        return SimpleNamespace(choose=choose)
    if isinstance(core, RememberingCore):
        given: Any = core.within
        within: Any = SimpleNamespace(
            choose=lambda features, _: continuous_choice(given, features),
            q_values=lambda features: dueling_values(given, features),
        )
        return replace(core, within=within)
    assert isinstance(core, PredictiveCore)
    forest: Any = core.forecast.forest and GraphForest(core.forecast.forest)
    planner = replace(core.planner, model=_GraphModel(*core.planner.model))
    return replace(core, planner=planner, forecast=core.forecast._replace(forest=forest))


class _GraphModel(Autoregression):
    def free_run(
        self, memories: Array, rows: Array, members: Any = 0, offsets: Array = 0.0
    ) -> Array:
        placement = np.arange(width := rows.shape[2])
        placement[self.outputs] = width + np.arange(len(self.outputs))

        def row(state: tuple[Array, Array], time: Array) -> Array:
            given = np.concatenate([take(rows, time, axis=1), state[1]], axis=1)
            return take(given, placement, axis=1)

        def sample(state: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
            memories = self.memory.step(state[0], row)
            values = self.predict(memories) + offsets[:, 0]
            return (memories, values), values

        start = memories, take(rows[:, 0], self.outputs, axis=1)
        return rollout(sample, row, start, rows.shape[1], scan=scan)[1][0].transpose(1, 0, 2)
