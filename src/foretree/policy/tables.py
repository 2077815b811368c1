"""A policy's action and Q-values for each row of a table, and whether the row is unusual."""

from typing import Any

import numpy as np
import polars as pl

from foretree.data import history
from foretree.data.actions import DiscreteActions, JointActions
from foretree.data.schema import Schema
from foretree.data.transitions import Reading
from foretree.logs.decisions import read_allowed
from foretree.logs.episodes import arrange
from foretree.logs.observations import stack_for
from foretree.logs.roles import Keys
from foretree.logs.sources import begin_reading, read_table
from foretree.logs.table import Dialect, Names, Table, listed
from foretree.logs.write import columns
from foretree.policy.allowed import ASK
from foretree.policy.explanation import noticing, unusual_rows
from foretree.policy.policy import Policy
from foretree.policy.sensors import failure_note
from foretree.support.errors import InputError


def act_on_table(
    policy: Policy,
    source: Any,
    *,
    observation: Names | None = None,
    allowed: Names | None = None,
    keep: Names | None = None,
    episode: Names | None = None,
    time: Names | None = None,
    max_gap: float | None = None,
    **dialect: Any,
) -> tuple[pl.DataFrame, list[str], int]:
    """The columns in `keep`, the action, the Q-values and `unusual`, row by row.

    With them come notes, and the number of rows that a failed sensor leaves without an action.

    `observation` names the columns that stand for the policy's, in its order. `episode`, `time`
    and `max_gap` matter only to a policy with history. The rest is as for `read_log`.
    """
    schema = noticing(policy.schema)
    fields = (
        sum((part.fields for part in history.parts(schema)), ())
        if schema.history
        else schema.fields
    )
    expected = [name for field in fields for name in (field.name, *field.columns)]
    labels = [field.name for field in fields if field.categories is not None]
    given = [piece for name in listed(observation) for piece in (name, *name.split(","))]
    verbatim = (*labels, *listed(episode or "episode"), *listed(keep))
    whole = read_table(source, Dialect(**dialect, expected=(*expected, *given), verbatim=verbatim))
    # A blank row keeps its place: all its sensors may have failed. Text may end in empty lines.
    typed = len(whole.names) == 1 or all(part.typed for part in whole.parts)
    table, reading = begin_reading(whole, keep_blank_rows=typed)
    if len(table) < len(whole) and table.origins is not None and not schema.history:
        table, reading = begin_reading(whole.take(np.arange(table.origins[-1] + 1)), True)
    names = None if observation is None else table.select(observation, "observation")
    if schema.history:
        stacked = _with_history(
            table, schema, names, Keys.of(table, episode, time), max_gap, reading
        )
    else:
        stacked = stack_for(table, schema, names)
    if allowed is None and any(part.layout for part in table.parts):
        allowed = table.matching("allowed_*") or None
    cells = schema.failed(stacked)
    failed = np.asarray(cells.any(axis=1))
    answers = _answers(policy, table, policy.schema.features(stacked), allowed, failed)
    if failed.any():
        answers = [column.scatter(np.flatnonzero(failed), None) for column in answers]
        reading.notes.append(failure_note(schema, cells))
    unusual = pl.repeat(None, len(stacked), dtype=pl.Boolean, eager=True)
    if policy.familiar is not None:
        unusual = pl.Series(unusual_rows(policy.familiar, schema, stacked))
    if count := unusual.filter(~failed).sum():
        reading.notes.append(
            f"{count:,} of {len(stacked):,} rows are unlike the training data, so their actions "
            "are guesses. The last column marks them."
        )
    clash = any(column.name == "unusual" for column in answers)  # an action's number
    answers.append(unusual.alias("unusual_row" if clash else "unusual"))
    taken = {column.name for column in answers}
    kept = [
        table.raw(name).alias(f"logged_{name}" if name in taken else name)
        for name in ([] if keep is None else table.select(keep, "keep"))
    ]
    return pl.DataFrame([*kept, *answers]), reading.notes + reading.problems, int(failed.sum())


def _answers(
    policy: Policy, table: Table, features: np.ndarray, allowed: Names | None, failed: np.ndarray
) -> list[pl.Series]:
    space, mask = policy.action_space, None
    if allowed is not None:
        names = table.select(allowed, "allowed")
        mask = read_allowed(table, names, space)
    if not isinstance(space, DiscreteActions):
        chosen = policy.core.choose(features, None)
        numbers = space.decode(chosen).reshape(len(chosen), -1).T
        named = map(pl.Series, space.names if len(space) > 1 else ["action"], numbers)
        return [*named, pl.Series("q", policy.core.q_values(features, chosen))]
    chosen, values = policy.core.decide(features, policy.mask(features, mask, failed))
    if mask is not None:
        table.refuse(chosen < 0, names[0], "allows no action that the log tried.")
    elif (chosen < 0).any():
        raise InputError(f"Row {chosen.argmin() + 1:,} of {table.title}: {ASK}")
    # An action that was never tried has no value.
    values = np.where(np.isfinite(values), values, np.nan)
    q_values = (
        pl.Series(f"q_{x}", values[:, j], nan_to_null=True) for j, x in enumerate(space.labels)
    )
    actions = (
        space.by_column(chosen)
        if isinstance(space, JointActions)
        else {"action": space.decode(chosen)}
    )
    return [*(each for pair in actions.items() for each in columns(*pair)), *q_values]


def _with_history(
    table: Table,
    schema: Schema,
    names: list[str] | None,
    keys: Keys,
    max_gap: float | None,
    reading: Reading,
) -> np.ndarray:
    if not keys.grouped:
        raise InputError(
            f"This policy looks at earlier rows, and {table.title} has no episode column. "
            "Set episode to a column or to 'per-file'."
        )
    flags = tuple(filter(None, map(table.find, ("terminated", "truncated"))))
    episodes = arrange(table, keys, reading, flags=flags, pairing=True, max_gap=max_gap)
    if reading.unused:
        raise InputError(f"Remove the {reading.unused_lines()[0]}.")
    ordered, (observed, action) = episodes.table, history.parts(schema)
    now, acted = stack_for(ordered, observed, names), stack_for(ordered, action)
    rows = history.lagged(now, acted, episodes.steps, schema.history)
    return rows if ordered.origins is None else rows[np.argsort(ordered.origins)]
