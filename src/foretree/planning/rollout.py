"""The one rollout: an actor and a model of the system take turns.

It runs NumPy arrays, JAX's, and the tensors of an ONNX graph alike. Only the loop differs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foretree.regressors.networks import Array

#: What every model of dynamics offers: `sample(states, actions, *noise)` gives the next states, and
#: then the step's outcomes, such as rewards and chances of ending. Noise is an argument, so that
#: policies can be compared on the same draws; a model of the expected step takes none.
Model = Callable[..., tuple[Any, ...]]
#: From a state and a time, to the next state and the step's outcomes.
Step = Callable[[Any, Array], tuple[Any, Sequence[Array]]]
#: A loop in the form of `jax.lax.scan`.
Scan = Callable[[Step, Any, np.ndarray], tuple[Any, Sequence[Any]]]


def in_turn(step: Step, states: Any, times: np.ndarray) -> tuple[Any, Sequence[Any]]:
    """Python's own loop. A step may drop the runs that have ended; it stops when none is left."""
    outcomes = []
    for time in times.tolist():
        states, outcome = step(states, time)
        outcomes.append(outcome)
        if not len(states):
            break
    return states, list(zip(*outcomes, strict=True))


def rollout(
    sample: Model,
    actor: Callable[[Any, Array], Any],
    states: Any,
    horizon: int,
    noise: Sequence[Array] = (),
    scan: Scan = in_turn,
) -> tuple[Any, Sequence[Any]]:
    """The states after `horizon` steps, and each of the outcomes of `sample` by step.

    Args:
        actor: From the states and the step's number to the actions.
        states: An array, or a tuple of arrays if there is a memory.
        noise: Arrays (horizon, ...), of which each step gets its own draws.
        scan: `jax.lax.scan` and the export's loop hold a step once, and not once for each time.
    """

    def step(states: Any, time: Array) -> tuple[Any, Sequence[Array]]:
        following, *outcomes = sample(states, actor(states, time), *(x[time] for x in noise))
        return following, outcomes

    return scan(step, states, np.arange(horizon))


def free_runs(
    sample: Model,
    states: np.ndarray,
    actions: np.ndarray,
    successors: np.ndarray,
    starts: np.ndarray,
    horizon: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A model is fed its own predictions and the logged actions, from each of the rows `starts`.

    `successors` are each row's next, or -1. Returns the rows (horizon, ...) that the runs pass,
    with -1 once a record has stopped, and where each row is predicted to arrive.
    """
    rows = [starts]
    while len(rows) < horizon:
        rows.append(np.where(rows[-1] < 0, -1, successors[rows[-1]]))

    def moved(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (following := sample(states, actions)[0]), following

    (arrivals,) = rollout(moved, lambda _, time: actions[rows[time]], states[starts], horizon)[1]
    return np.array(rows), np.array(arrivals)
