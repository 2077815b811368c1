"""From a table in order to `Transitions`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from foretree.data import history as past
from foretree.data.actions import (
    ContinuousActions,
    DiscreteActions,
    declared_space,
    infer_space,
    is_declared,
)
from foretree.data.cells import CellError, Coded, all_finite
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Reading, Transitions, sealed
from foretree.logs import choice, observations
from foretree.logs.decisions import read_actions, read_allowed
from foretree.logs.endings import Endings, usable_rows
from foretree.logs.episodes import Episodes
from foretree.logs.layout import Layout
from foretree.logs.leaks import Outcomes
from foretree.logs.rewards import RewardFormula
from foretree.logs.roles import Roles, twin
from foretree.logs.table import Table
from foretree.support.errors import InputError

#: The columns that say which actions are allowed, by label or in a list.
Mask = Mapping[Any, str] | list[str] | None
MAX_HISTORY_BYTES = 2**35


def mask_columns(table: Table, allowed: Any, next_allowed: Any) -> tuple[Mask, Mask]:
    """The columns for `allowed` and `next_allowed`; the second by default the first's twins."""

    def resolved(given: Any, option: str) -> Mask:
        if isinstance(given, Mapping):
            return {label: table.select(name, option)[0] for label, name in given.items()}
        return None if given is None else table.select(given, option)

    now, following = resolved(allowed, "allowed"), resolved(next_allowed, "next_allowed")
    if now is None and following is not None:
        raise InputError("next_allowed needs allowed too.")
    if now is not None and following is None:
        twins = [twin(table, name) for name in (now if isinstance(now, list) else now.values())]
        if all(twins):
            found = list(filter(None, twins))
            following = found if isinstance(now, list) else dict(zip(now, found, strict=True))
    return now, following


class Log:
    """A table in order, and which of its rows are transitions."""

    def __init__(
        self,
        episodes: Episodes,
        roles: Roles,
        endings: Endings,
        twins: dict[str, str],
        carried: bool,
        reading: Reading,
    ) -> None:
        self.episodes, self.roles, self.twins, self.reading = episodes, roles, twins, reading
        self.table, self.breaks, self.terminated = (
            episodes.table,
            episodes.breaks,
            endings.terminated,
        )
        self.closing = endings.closing
        has_next = ~(self._blank_ends() if carried else self.breaks)
        usable, self.truncated = usable_rows(episodes, endings, has_next, reading)
        self.places = None if usable.all() else np.flatnonzero(usable)
        self.rows = slice(None) if self.places is None else usable

    def transitions(
        self,
        observed: list[str] | None,
        action_space: Any,
        clip_actions: bool,
        layout: Layout | None,
    ) -> Transitions:
        roles, rows = self.roles, self.rows
        actions, space = self._actions(action_space, clip_actions)
        rewards = self._rewards()
        if observed is None:
            numbers = actions.places[:, None] if isinstance(actions, Coded) else actions
            first, returns = self.episodes.first, np.asarray(self.reading.returns)
            if not isinstance(rows, slice):
                returns = returns[rows[first]]
            outcomes = Outcomes(numbers, rewards, first[rows], returns)
            observed = choice.default_columns(
                self.episodes, roles, list(self.twins), outcomes, self.places, self.reading
            )
        schema, now, following = self._observations(observed)
        if layout is not None and (restored := layout.restored(schema, now, following)):
            schema, now, following = restored
        try:
            return Transitions(
                sealed(now),
                actions,
                sealed(rewards),
                sealed(following),
                sealed(self.terminated[rows]),
                truncated=self.truncated[rows],
                episodes=sealed(self.episodes.ids[rows]),
                propensities=roles.propensity and self.table.numbers(roles.propensity)[rows],
                action_space=space,
                schema=schema.fitted_to(now),
                reading=self.reading,
            ).replaced(**self._description(schema))
        except CellError as error:
            name = {"action": roles.action[0], "propensity": roles.propensity}.get(error.column)
            hint = " If the plant clipped it, set clip_actions." * ("outside" in error.problem)
            raise self._fault(error.row, name or error.column, error.problem + hint) from None

    def extended(self, data: Transitions, masks: tuple[Mask, Mask], history: int) -> Transitions:
        """`data` with its allowed actions and its history."""
        schema, now, following = data.schema, data.observations, data.next_observations
        if history:
            fields, acted = self._as_observed(data)
            if 16 * (history + 1) * (now.size + acted.size) > MAX_HISTORY_BYTES:
                raise InputError(f"history={history} would take over {MAX_HISTORY_BYTES:,} bytes.")
            now = past.lagged(now, acted, self.episodes.steps[self.rows], history)
            following = past.advanced(now, acted, following)
            schema = past.extended(schema, fields, history).fitted_to(now)
        return Transitions(
            sealed(now),
            data.actions,
            data.rewards,
            sealed(following),
            data.terminated,
            truncated=data.truncated,
            episodes=data.episodes,
            propensities=data.propensities,
            action_space=data.action_space,
            schema=schema,
            reading=self.reading,
            **self._allowed(data, *masks),
        ).replaced(**self._description(schema))

    def _description(self, schema: Schema) -> dict[str, Any]:
        """What the log tells of its columns, beyond their values."""
        source, formula = self.roles.reward, None
        if isinstance(source, RewardFormula):
            # The numbers of a column that is taken as categories are not kept.
            coded = {schema.columns[j] for j in schema.categorical}
            observed = [
                name
                for name in schema.columns
                if name in self.table.names
                and (name not in coded or self.table.values(name).dtype == pl.String)
            ]
            names = {self.twins.get(name, f"next_{name}"): f"next_{name}" for name in observed}
            formula = source.over(names | {name: name for name in observed + self.roles.action})
        return {
            "formula": formula,
            "action_names": tuple(self.roles.action),
            "reward_name": source if isinstance(source, str) else source.formula.text,
            "step_seconds": self.episodes.step_seconds,
        }

    def _fault(self, row: int, name: str, problem: str) -> InputError:
        return self.table.fault(row if self.places is None else self.places[row], name, problem)

    def _unexcused(self, blank: np.ndarray) -> np.ndarray:
        """Blank cells, but for those that the log always leaves where there is no transition."""
        unused = np.ones(len(blank), bool)
        unused[self.rows] = False
        always = blank[unused & self.episodes.last].all() or self.closing.any()
        return np.asarray(blank & ~(unused & always))

    def _next_places(self) -> np.ndarray:
        """For each usable row, the one that follows it; at a break, itself."""
        places = np.arange(len(self.table)) if self.places is None else self.places
        return np.asarray(places + ~self.breaks[self.rows])

    def _blank_ends(self) -> np.ndarray:
        """Last rows whose `next_` columns were left empty."""
        rows = np.flatnonzero(self.episodes.last & ~self.terminated)
        for name in self.twins.values():
            if not len(rows):
                break
            cells = self.table.only(name).take(rows).column(name)
            rows = rows[
                (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null().to_numpy()
            ]
        blank = np.zeros(len(self.table), bool)
        blank[rows] = True
        return blank

    def _actions(self, declared: Any, clip: bool) -> tuple[Any, Any]:
        names = self.roles.action
        table = self.table.only(*names)
        for name in names:
            if table.raw(name).has_nulls():
                table.refuse(
                    self._unexcused(table.raw(name).is_null().to_numpy()), name, "is blank."
                )
        if is_declared(declared):
            declared = declared_space(declared, tuple(names))
        actions = read_actions(
            table if self.places is None else table.take(np.asarray(self.rows)), names, declared
        )
        try:
            space = infer_space(actions, declared, tuple(names))
        except InputError as error:
            raise InputError(f"{table.title}, column {', '.join(names)}: {error}") from None
        if clip and isinstance(space, ContinuousActions) and actions.shape[1] == len(space):
            clipped = actions.clip(space.low, space.high)
            count = (clipped != actions).any(axis=1).sum()
            self.reading.notes.append(f"{count:,} action(s) were clipped to action_space.")
            actions = clipped
        return actions, space

    def _rewards(self) -> np.ndarray:
        source = self.roles.reward
        if isinstance(source, RewardFormula):
            rewards, name = source.evaluate(self.table, self.breaks), source.formula.text
        else:
            rewards, name = self.table.numbers(source), source
        known = rewards
        if not all_finite(rewards):
            wrong = np.isinf(rewards) | self._unexcused(np.isnan(rewards))
            self.table.refuse(wrong, name, "is blank or infinite, but it is the reward.")
            known = np.nan_to_num(rewards)
        self.reading.returns = np.add.reduceat(known, np.flatnonzero(self.episodes.first))
        return rewards[self.rows]

    def _observations(self, names: list[str]) -> tuple[Schema, np.ndarray, np.ndarray]:
        table = self._without_padding(names)
        twins = [self.twins[name] for name in names if name in self.twins]
        columns = [observations.read_column(table, name) for name in names]
        later = [observations.read_column(table, name) for name in twins]
        schema = observations.learn_schema(names, columns, later)
        own = [name in self.twins for name in names]
        picks = [self.places] if all(own) else [self.places, self._next_places()]
        now, *following = observations.stack(table, schema, names, columns, *picks)
        if not twins:
            return schema, now, following[0]
        part = replace(schema, fields=tuple(compress(schema.fields, own)))
        # A terminal row's next observation may be anything; `Transitions` checks the others.
        (carried,) = observations.stack(table, part, twins, later, self.places, finite=False)
        if all(own):
            return schema, now, carried
        numbers = np.repeat(own, [field.size for field in schema.fields])
        following[0][:, numbers] = carried.reshape(len(carried), -1)
        return schema, now, following[0]

    def _without_padding(self, names: list[str]) -> Table:
        """The table with categories' twins marked, and no filler where no next state is needed."""
        table, unneeded = self.table, np.ones(len(self.table), bool)
        unneeded[self.rows] = self.terminated[self.rows]
        changed, labels = [], []
        for name in filter(self.twins.__contains__, names):
            following = table.raw(self.twins[name])
            if following.dtype.is_numeric() and table.raw(name).dtype.is_numeric():
                continue
            own = table.column(name)
            if own.dtype == pl.String or own.dtype.is_nested():
                filler = following.is_null()
            else:
                filler = (
                    ~following.cast(pl.String).str.contains(r"\d").fill_null(True)
                    & own.dtype.is_numeric()
                )
            if own.dtype == pl.String and not observations.holds_images(own):
                labels.append(following.name)
            elif (filler := filler & pl.Series(unneeded)).any():
                stand_in = pl.when(filler).then(table.raw(name)).otherwise(following)
                changed.append(pl.select(stand_in.alias(following.name)).to_series())
        return table.replacing(changed).with_labels(labels)

    def _as_observed(self, data: Transitions) -> tuple[tuple[Field, ...], np.ndarray]:
        """The action as fields of an observation, and their numbers."""
        space, names = data.action_space, self.roles.action
        if isinstance(space, DiscreteActions):
            return (Field(names[0], (), tuple(map(str, space.labels))),), data.encoded_actions
        shape = () if len(names) == len(space) else (len(space),)
        return tuple(Field(name, shape) for name in names), data.actions

    def _allowed(self, data: Transitions, now: Mask, following: Mask) -> dict[str, Any]:
        if now is None:
            return {}
        mask = read_allowed(self.table, now, data.action_space)
        if following is not None:
            later = read_allowed(self.table, following, data.action_space)[self.rows]
        else:
            later = mask[self._next_places()] | self.breaks[self.rows, None]
        taken = mask[self.rows][np.arange(len(data)), data.encoded_actions]
        if not taken.all():
            problem = "holds an action that the allowed columns forbid."
            raise self._fault(int(taken.argmin()), self.roles.action[0], problem)
        return {"allowed": mask[self.rows], "next_allowed": later}
