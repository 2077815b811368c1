"""A policy's action and Q-values for each row of a table, and whether the row is unusual."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from foretree.data import history
from foretree.data.actions import ActionSpace, DiscreteActions, JointActions, as_labels
from foretree.data.cells import CellError, listing
from foretree.data.schema import Schema
from foretree.data.transitions import Reading
from foretree.features.camera import shrunk_schema
from foretree.logs.decisions import declared_labels, read_actions, read_allowed
from foretree.logs.episodes import Episodes, arrange
from foretree.logs.footage import parts_for
from foretree.logs.observations import stack_for
from foretree.logs.options import Names, Options, listed
from foretree.logs.readings import on_clock
from foretree.logs.roles import Keys
from foretree.logs.sources import read_table, without_blank_rows
from foretree.logs.table import Table
from foretree.logs.write import columns
from foretree.policy.allowed import ASK
from foretree.policy.batches import advice, unanswered
from foretree.policy.controller import NONE_LEFT
from foretree.policy.explanation import noticing, unusual_rows
from foretree.policy.policy import Policy
from foretree.policy.sensors import failure_note
from foretree.policy.watching import along
from foretree.support.errors import InputError


def act_on_table(
    policy: Policy,
    source: Any,
    *,
    observation: Names | None = None,
    allowed: Names | None = None,
    keep: Names | None = None,
    **options: Any,
) -> tuple[pl.DataFrame, list[str], int]:
    """The columns in `keep`, the action, the Q-values and `unusual`, row by row.

    With them come notes, and the number of rows that a failed sensor leaves without an action.

    `observation` names the columns that stand for the policy's, in its order. `episode`, `time`
    and `max_gap` matter only to a policy with memory or history. The rest is as for `read_log`.
    """
    camera, ordered_by_time = policy.camera, policy.needs_controller
    policy = policy.behind_camera
    schema = shrunk_schema(camera.schema) if camera else noticing(policy.schema)
    fields = (
        sum((part.fields for part in history.parts(schema)), ())
        if schema.history
        else schema.fields
    )
    expected = [name for field in fields for name in (field.name, *field.columns)]
    labels = [field.name for field in fields if field.categories is not None]
    named, verbatim = [*expected, *listed(observation)], [*labels, *listed(keep)]
    whole = read_table(source, Options(**options, observation=named, categorical=verbatim))
    # A blank row keeps its place: all its sensors may have failed. Text may end in empty lines.
    typed = len(whole.names) == 1 or all(part.typed for part in whole.parts)
    table, reading = whole if typed else without_blank_rows(whole), whole.reading
    if len(table) < len(whole) and table.origins is not None and not schema.history:
        table = whole.take(np.arange(table.origins[-1] + 1))
    if table.options.pivot or table.options.interval:
        table = on_clock(table)
    names = None if observation is None else table.select(observation, "observation")
    if ordered_by_time:
        episodes, order = _recorded(table, policy)
        back = order.argsort()
    if camera is not None:
        parts, schema = parts_for(table, schema, names), policy.schema
        features, entries = camera.features(parts), None
        if camera.remembers:
            applied = _applied(policy, episodes.table, Reading())
            entries = along(camera, policy.action_space, features[order], applied, episodes.steps)[
                back
            ]
        stacked = camera.stacked(features, entries, camera.others(parts))
    elif schema.history:
        stacked = _with_history(episodes, schema, names)[back]
    else:
        stacked = stack_for(table, schema, names)
    if allowed is None and any(part.layout for part in table.parts):
        allowed = table.matching("allowed_*") or None
    space, masks = policy.action_space, [] if allowed is None else table.select(allowed, "allowed")
    mask = read_allowed(table, masks, space) if masks else None
    cells = schema.failed(stacked)
    if policy.has_memory:
        ordered = stacked[order], None if mask is None else mask[order]
        actions, values, failed = (
            each[back] for each in _remembering(policy, episodes, *ordered, reading)
        )
    else:
        failed = np.asarray(cells.any(axis=1))
        actions, values = _afresh(policy, policy.schema.features(stacked), mask, failed)
    if isinstance(space, DiscreteActions) and (stuck := actions.ravel() < 0).any():
        if masks and not policy.limits:
            table.refuse(stuck, masks[0], "allows no action that the log tried.")
        problem = NONE_LEFT if policy.limits else ASK
        raise InputError(f"Row {stuck.argmax() + 1:,} of {table.title}: {problem}")
    answers = _columns(space, actions, values)
    if failed.any():
        answers = [column.scatter(np.flatnonzero(failed), None) for column in answers]
        reading.notes.append(failure_note(schema, cells & failed[:, None]))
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


def _afresh(
    policy: Policy, features: np.ndarray, mask: np.ndarray | None, failed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(policy.action_space, DiscreteActions):
        return policy.core.decide(features, policy.mask(features, mask, failed))
    chosen = policy.core.choose(features, None)
    return policy.action_space.decode(chosen), policy.core.q_values(features, chosen)


def _recorded(table: Table, policy: Policy) -> tuple[Episodes, np.ndarray]:
    """The table in order of time, and the place in `table` of each of those rows."""
    keys, reading = Keys.of(table), table.reading
    if not keys.grouped and policy.schema.history:
        raise InputError(
            f"This policy looks at earlier rows, and {table.title} has no episode column. "
            "Set episode to a column or to 'per-file'."
        )
    if not keys.grouped:
        keys = replace(keys, per_file=True)
        reading.notes.append(
            "This policy has a memory, so each file was taken as one run, in order of time. If it "
            "is not, set episode to a column or to 'per-row'."
        )
    flags = tuple(filter(None, map(table.find, ("terminated", "truncated"))))
    episodes = arrange(table, keys, flags=flags, pairing=True)
    if reading.unused:
        raise InputError(f"Remove the {reading.unused_lines()[0]}.")
    origins = None if episodes.table.origins is table.origins else episodes.table.origins
    return episodes, np.arange(len(table)) if origins is None else origins.argsort().argsort()


def _with_history(episodes: Episodes, schema: Schema, names: list[str] | None) -> np.ndarray:
    observed, action = history.parts(schema)
    now, acted = stack_for(episodes.table, observed, names), stack_for(episodes.table, action)
    return history.lagged(now, acted, episodes.steps, schema.history)


def _remembering(
    policy: Policy,
    episodes: Episodes,
    stacked: np.ndarray,
    mask: np.ndarray | None,
    reading: Reading,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A controller's actions and Q-values, and the rows with none. Each gap resets it."""
    features, cells = policy.schema.features(stacked), policy.schema.failed(stacked)
    mask, starts = policy.mask(features, mask), episodes.steps == 0
    failed = unanswered(policy, np.asarray(cells.any(axis=1)), starts)
    if bridged := int(cells[~failed].any(axis=1).sum()):
        reading.notes.append(f"In {bridged:,} row(s), the model stood in for a blank reading.")
    features = np.where(cells[:, policy.schema.feature_columns], np.nan, features)
    applied = np.roll(_applied(policy, episodes.table, reading), 1, axis=0)
    applied[starts] = np.nan
    rows = features[~failed], starts.cumsum()[~failed], applied[~failed]
    answers = advice(policy, *rows, None if mask is None else mask[~failed])
    actions, values = (np.zeros((len(failed), *each.shape[1:])) for each in answers)
    actions[~failed], values[~failed] = answers
    return actions, values, failed


def _applied(policy: Policy, table: Table, reading: Reading) -> np.ndarray:
    """Each row's action in the table, as amounts or a code; NaN where there is none."""
    space = policy.action_space
    applied = np.full((len(table), 1 if isinstance(space, DiscreteActions) else len(space)), np.nan)
    names = [name for name in map(table.find, policy.action_names) if name is not None]
    if len(names) < len(policy.action_names):
        reading.notes.append(
            f"The table has no column {listing(policy.action_names)} to say what was applied, so "
            "each row is taken to follow from the advice before it."
        )
        return applied
    table = table.with_labels(declared_labels(names, space))
    if not (known := ~np.any([table.blanks(name) for name in names], axis=0)).any():
        return applied
    actions = read_actions(table := table.take(known), names, space)
    try:
        discrete = isinstance(space, DiscreteActions)
        applied[known] = space.encode(as_labels(actions))[:, None] if discrete else actions
    except CellError as error:
        raise table.fault(error.row, names[0], error.problem) from None
    return applied


def _columns(space: ActionSpace, actions: np.ndarray, values: np.ndarray) -> list[pl.Series]:
    """`actions` are codes, or amounts in the user's units."""
    if not isinstance(space, DiscreteActions):
        numbers = actions.astype(space.dtype).reshape(len(actions), -1).T
        named = map(pl.Series, space.names if len(space) > 1 else ["action"], numbers)
        return [*named, pl.Series("q", values)]
    # An action that was never tried has no value.
    values, codes = np.where(np.isfinite(values), values, np.nan), actions.astype(int).ravel()
    q_values = (
        pl.Series(f"q_{x}", values[:, j], nan_to_null=True) for j, x in enumerate(space.labels)
    )
    labels = (
        space.by_column(codes)
        if isinstance(space, JointActions)
        else {"action": space.decode(codes)}
    )
    return [*(each for pair in labels.items() for each in columns(*pair)), *q_values]
