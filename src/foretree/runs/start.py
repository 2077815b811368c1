"""Starting from a log: its rows in an environment's terms, and joined to the steps that follow."""

import math
import warnings
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import listing
from foretree.data.names import UNNAMED
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.camera import footage_for
from foretree.support.errors import InputError


def adapted(log: Transitions, schema: Schema, space: ActionSpace) -> Transitions:
    """The log's rows as an environment with these observations and actions would give them."""
    try:
        if log.schema.history:
            raise InputError("It was read with history, which an environment does not give.")
        current: Any
        if (footage := footage_for(schema, log)) is not None:
            current, following, fitted = footage, None, schema.fitted_to_footage(footage)
        else:
            pair = log.observations, log.next_observations
            current, following = (_stacked(rows, log.schema, schema) for rows in pair)
            fitted = schema.fitted_to(current)
        last = np.arange(len(log)) == len(log) - 1
        data = Transitions(
            *(current, log.actions, log.rewards, following, log.terminated),
            truncated=log.truncated | last,
            episodes=np.unique(log.episodes, return_inverse=True)[1],
            action_space=space,
            allowed=_mask(log.allowed, log.action_space, space),
            next_allowed=_mask(log.next_allowed, log.action_space, space),
            schema=fitted,
        )
    except InputError as error:
        raise InputError(f"The log does not fit the environment. {error}") from error
    if goes_by_place(log.schema, schema):
        warnings.warn(
            "The environment's observations have no names, so they are taken to be the log's "
            f"columns in this order: {listing(log.schema.columns)}.",
            stacklevel=1,
        )
    return data


def goes_by_place(logged: Schema, schema: Schema) -> bool:
    """Whether nothing but their order says which of a log's columns is which of these."""
    count = len(logged.fields)
    unnamed = schema.fields[0].name in (UNNAMED, "0")  # an array or a tuple
    return (
        unnamed
        and 1 < count <= len(logged.columns) == len(schema.columns)
        and set(logged.columns) != set(schema.columns)
    )


def joined(log: Transitions, steps: Transitions) -> Transitions:
    """An adapted log's rows, then `steps`."""

    def both(name: str) -> np.ndarray:
        return np.concatenate([getattr(log, name), getattr(steps, name)])

    def mask(name: str) -> np.ndarray | None:
        parts = [(getattr(part, name), (len(part), len(log.action_space))) for part in (log, steps)]
        if all(given is None for given, _ in parts):
            return None
        return np.concatenate([np.ones(n, bool) if given is None else given for given, n in parts])

    observations: Any
    if log.footage is not None and steps.footage is not None:
        observations, following = log.footage + steps.footage, None
        schema = steps.schema.fitted_to_footage(observations)
    else:
        observations, following = both("observations"), both("next_observations")
        schema = steps.schema.fitted_to(observations)
    return Transitions(
        *(observations, both("actions"), both("rewards"), following, both("terminated")),
        truncated=both("truncated"),
        episodes=np.concatenate([log.episodes, steps.episodes + log.episodes.max() + 1]),
        action_space=steps.action_space,
        allowed=mask("allowed"),
        next_allowed=mask("next_allowed"),
        schema=schema,
    )


def _stacked(rows: np.ndarray, logged: Schema, schema: Schema) -> np.ndarray:
    named = logged.unstack(rows)
    same_size = len(logged.columns) == len(schema.columns)
    lone = len(named) == 1 and schema.fields[0].name == UNNAMED
    if lone and same_size and len(logged.shape) > 1 and logged.shape != schema.shape:
        raise InputError(f"Its observations have shape {logged.shape}, not {schema.shape}.")
    if goes_by_place(logged, schema) or (lone and same_size):
        flat = np.hstack([values.reshape(len(rows), -1) for values in named.values()])
        stacked = schema.stack(flat.reshape(len(rows), *schema.shape))[0]
    elif schema.fields[0].name == UNNAMED and not set(schema.columns) <= set(logged.columns):
        raise InputError(
            f"It observes {len(logged.columns):,} number(s) ({listing(logged.columns)}), but the "
            f"environment gives {math.prod(schema.shape):,}. Choose the columns with observation."
        )
    else:
        stacked = schema.stack(named)[0]
    # The same state must be the same numbers, whether it comes from the log or the environment.
    with np.errstate(invalid="ignore", over="ignore"):
        narrowed = stacked.astype(schema.dtype, copy=False)
    if schema.dtype == "uint8" and not np.array_equal(narrowed, stacked):
        raise InputError("The environment's observations are whole numbers from 0 to 255.")
    return narrowed


def _mask(mask: np.ndarray | None, logged: ActionSpace, space: ActionSpace) -> np.ndarray | None:
    if mask is None or not isinstance(logged, DiscreteActions):
        return None
    if not isinstance(space, DiscreteActions):
        raise InputError("It has allowed actions, but the environment's actions are continuous.")
    return space.mask(dict(zip(logged.labels, mask.T, strict=True)), len(mask))
