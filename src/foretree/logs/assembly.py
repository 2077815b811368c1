"""From a table in order to `Transitions`."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from foretree.data import history as past
from foretree.data.actions import (
    ContinuousActions,
    DiscreteActions,
    JointActions,
    as_labels,
    declared_space,
    infer_space,
    is_declared,
)
from foretree.data.cells import CellError, Coded, all_finite
from foretree.data.names import NOTHING
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Successors, Transitions, sealed
from foretree.logs import observations
from foretree.logs.choice import Timing, sampled
from foretree.logs.decisions import Mask, holds_amounts, read_actions, read_allowed
from foretree.logs.dropouts import REMEDY, Dropouts, censoring_weights
from foretree.logs.endings import Endings, usable_rows
from foretree.logs.episodes import Episodes, rows_since
from foretree.logs.footage import as_footage
from foretree.logs.layout import WEIGHT, LogLayout
from foretree.logs.leaks import Outcomes, sample_rows
from foretree.logs.rewards import RewardFormula
from foretree.logs.roles import Roles
from foretree.logs.table import Table
from foretree.support.errors import InputError

MAX_HISTORY_BYTES = 2**35


class Log:
    """A table in order, and which of its rows are transitions."""

    def __init__(
        self,
        episodes: Episodes,
        roles: Roles,
        endings: Endings,
        rewards: np.ndarray,
        twins: dict[str, str],
        carried: bool,
        unknown: np.ndarray,
    ) -> None:
        """`unknown` marks the rows that may lack an action or a reward, and are no transitions."""
        self.episodes, self.roles, self.twins = episodes, roles, twins
        self.table, self.breaks, self.rewards = episodes.table, episodes.breaks, rewards
        self.terminated, self.closing, self.unknown = endings.terminated, endings.closing, unknown
        self.reading = self.table.reading
        has_next = ~(self._blank_ends() if carried else self.breaks)
        self.usable, self.truncated = usable_rows(episodes, endings, has_next, unknown)
        self.places = np.flatnonzero(self.usable)
        self.rows = slice(None) if self.usable.all() else self.usable  # a slice copies nothing

    def actions(self) -> tuple[Any, Any]:
        """The usable rows' actions, and their space."""
        names, declared = self.roles.action, self.table.options.action_space
        table = self.table.only(*names)
        for name in names:
            if table.raw(name).has_nulls():
                self._refuse_blanks(table.raw(name).is_null().to_numpy(), name, "is blank.")
        table = table if self.usable.all() else table.take(self.usable)
        if is_declared(declared):
            declared = declared_space(declared, tuple(names))
        elif declared is None and holds_amounts(table, names):
            declared = "continuous"
        actions = read_actions(table, names, declared)
        try:
            space = infer_space(actions, declared, tuple(names))
        except InputError as error:
            raise InputError(f"{table.title}, column {', '.join(names)}: {error}") from None
        if (
            table.options.clip_actions
            and isinstance(space, ContinuousActions)
            and actions.shape[1] == len(space)
        ):
            clipped = actions.clip(space.low, space.high)
            count = (clipped != actions).any(axis=1).sum()
            self.reading.notes.append(f"{count:,} action(s) were clipped to action_space.")
            actions = clipped
        return actions, space

    def count_returns(self) -> None:
        """Refuse a reward that is missing, and note each episode's total."""
        rewards = self.rewards
        if not all_finite(rewards):
            name, problem = self.roles.reward_name, "is blank or infinite, but it is the reward."
            self.table.refuse(np.isinf(rewards), name, problem)
            self._refuse_blanks(np.isnan(rewards), name, problem)
            rewards = np.nan_to_num(rewards)
        self.reading.returns = np.add.reduceat(rewards, np.flatnonzero(self.episodes.first))

    def timing(self, observed: list[str], actions: Any, space: Any) -> Timing:
        picks = sample_rows(len(actions))
        rows = self.places[picks]
        acted = (
            actions.places[picks] if isinstance(actions, Coded) else actions[picks].astype(float)
        )
        if isinstance(space, DiscreteActions):
            acted = np.unique(acted, axis=0, return_inverse=True)[1]
        outcomes = Outcomes.of(rows, acted, self.rewards, self.episodes.first)
        return Timing(self.table, rows, sampled(self.table, observed, rows), self.roles, outcomes)

    def transitions(
        self, observed: list[str], actions: Any, space: Any, layout: LogLayout | None
    ) -> Transitions:
        roles, rows = self.roles, self.rows
        schema, now, following = self._observations(observed, layout)
        if layout is not None and following is None:
            schema = layout.renamed(schema)
        elif layout is not None and (restored := layout.restored(schema, now, following)):
            schema, now, following = restored[0], *map(sealed, restored[1:])
        weighted = layout is not None and WEIGHT in self.table.names
        try:
            return Transitions(
                now,
                actions,
                sealed(self.rewards[rows]),
                following,
                sealed(self.terminated[rows]),
                truncated=self.truncated[rows],
                episodes=sealed(self.episodes.ids[rows]),
                propensities=roles.propensity and self.table.numbers(roles.propensity)[rows],
                action_space=space,
                weights=self.table.numbers(WEIGHT)[rows] if weighted else None,
                schema=schema.fitted_to_footage(now)
                if following is None
                else schema.fitted_to(now),
                reading=self.reading,
            )
        except CellError as error:
            name = {"action": roles.action[0], "propensity": roles.propensity}.get(error.column)
            hint = " If the plant clipped it, set clip_actions." * ("outside" in error.problem)
            raise self._fault(error.row, name or error.column, error.problem + hint) from None

    def weighted(self, data: Transitions, observed: list[str], dropouts: Dropouts) -> Transitions:
        """`data` with weights that make up for the episodes that were lost."""
        first, space = self.episodes.first, data.action_space
        at_risk = self.usable | dropouts.before | dropouts.after
        rows, acted = np.flatnonzero(at_risk), ~dropouts.before[at_risk]
        table = self.table.take(rows)
        names = observed if len(observed) == len(data.schema.fields) else None
        states = data.schema.features(observations.stack_for(table, data.schema, names))
        done = read_actions(table.take(acted), self.roles.action, space)
        if isinstance(space, DiscreteActions):
            codes = np.asarray(as_labels(done).places)
            done = np.equal.outer(codes, np.unique(codes))
        actions = np.zeros((len(rows), done.shape[1]))
        actions[acted] = done if isinstance(space, DiscreteActions) else space.encode(done)
        weights = censoring_weights(dropouts, rows, first, states, actions)[self.usable[at_risk]]
        lost = np.logical_or.reduceat(dropouts.gone, np.flatnonzero(first))
        self.reading.dropouts = int(lost.sum())
        self.reading.returns = np.where(lost, np.nan, np.asarray(self.reading.returns))
        self.reading.notes.append(
            f"The rows that remain count up to {weights.max():.3g} times, to stand for "
            f"{lost.sum():,} dropout(s). That assumes that leaving depends only on what is "
            "observed and on the action."
        )
        return data.replaced(weights=sealed(weights))

    def with_history(self, data: Transitions, length: int) -> Transitions:
        """`data` with so many earlier rows, and their actions, in each observation."""
        if data.schema.has_large_frames:
            self.reading.notes.append("history is not needed: motion is told from the frames.")
            return data
        fields, acted = past.actions_as_observed(data, self.roles.action)
        if 16 * (length + 1) * (data.observations.size + acted.size) > MAX_HISTORY_BYTES:
            raise InputError(f"history={length} would take over {MAX_HISTORY_BYTES:,} bytes.")
        steps = rows_since(np.append(True, (self.breaks | ~self.usable)[:-1]))
        now = past.lagged(data.observations, acted, steps[self.rows], length)
        return data.replaced(
            observations=sealed(now),
            next_observations=sealed(past.advanced(now, acted, data.next_observations)),
            schema=past.extended(data.schema, fields, length).fitted_to(now),
        )

    def with_allowed(
        self, data: Transitions, now: Mask, following: Mask | None = None
    ) -> Transitions:
        """`data` with the actions that were allowed, from these columns."""
        mask = read_allowed(self.table, now, data.action_space)
        if following is not None:
            later = read_allowed(self.table, following, data.action_space)[self.rows]
        else:
            after = self._after(self.places)
            later = mask[after] | self.breaks[self.rows, None]
            later |= ~later.any(axis=1, keepdims=True) & self.unknown[after, None]
        taken = mask[self.rows][np.arange(len(data)), data.encoded_actions]
        if not taken.all():
            problem = "holds an action that the allowed columns forbid."
            raise self._fault(int(taken.argmin()), self.roles.action[0], problem)
        return data.replaced(allowed=sealed(mask[self.rows]), next_allowed=sealed(later))

    def described(self, data: Transitions) -> Transitions:
        """`data` with what the log tells of its columns, beyond their values."""
        source, formula = self.roles.reward, None
        if isinstance(source, RewardFormula):
            observed = sorted(set(data.schema.columns) & set(self.table.names))
            names = {self.twins.get(name, f"next_{name}"): f"next_{name}" for name in observed}
            formula = source.over(names | {name: name for name in observed + self.roles.action})
        joint = isinstance(data.action_space, JointActions)
        return data.replaced(
            formula=formula,
            action_names=data.action_names if joint else tuple(self.roles.action),
            reward_name=self.roles.reward_name,
            step_seconds=self.episodes.step_seconds,
        )

    def _fault(self, row: int, name: str, problem: str) -> InputError:
        return self.table.fault(self.places[row], name, problem)

    def _refuse_blanks(self, blank: np.ndarray, name: str, problem: str) -> None:
        """All but those that the log always leaves where there is no transition."""
        unused, last = ~self.usable, self.episodes.last
        always = blank[unused & last & ~self.unknown].all() or self.closing.any()
        wrong = blank & ~self.unknown & ~(unused & always)
        self.table.refuse(wrong, name, problem + f" {REMEDY}" * bool((wrong & last).any()))

    def _after(self, places: np.ndarray) -> np.ndarray:
        """For each of some rows, the one that follows it; at a break, itself."""
        return np.asarray(places + ~self.breaks[places])

    def _blank_ends(self) -> np.ndarray:
        """Last rows whose `next_` columns were left empty."""
        blank = self.episodes.last & ~self.terminated
        for name in self.twins.values():
            if len(rows := np.flatnonzero(blank)):
                blank[rows] = self.table.only(name).take(rows).blanks(name)
        return blank

    def _observations(self, names: list[str], layout: LogLayout | None) -> tuple[Schema, Any, Any]:
        """Stacked, before and after each row; or else as footage, and None."""
        if not names:
            return (
                Schema((Field(NOTHING),)),
                (zeros := sealed(np.zeros((self.usable.sum(), 1)))),
                zeros,
            )
        table = self._without_padding(names)
        twins = [self.twins[name] for name in names if name in self.twins]
        columns = [observations.read_column(table, name) for name in names]
        later = [observations.read_column(table, name) for name in twins]
        schema = observations.learn_schema(names, columns, later)
        own = [name in self.twins for name in names]
        if schema.frames and (layout is None or layout.is_footage(names)):
            paired = dict(zip(compress(names, own), zip(twins, later, strict=True), strict=True))
            rows = self.places, self._after(self.places)
            return *as_footage(table, schema, columns, paired, *rows), None
        now = sealed(observations.stack(table, schema, names, columns, self.places))
        if not twins and self.breaks.all():
            return schema, now, now
        if twins:
            part = replace(schema, fields=tuple(compress(schema.fields, own)))
            # A terminal row's next observation may be anything; `Transitions` checks the others.
            carried = observations.stack(table, part, twins, later, self.places, finite=False)
            if all(own):
                return schema, now, sealed(carried)
        apart = np.flatnonzero((self.breaks | np.append(~self.usable[1:], True))[self.rows])
        places = self._after(self.places[apart])
        some = [x[places] for x in columns]
        following = Successors(
            now, apart, observations.stack(table.only(*names).take(places), schema, names, some)
        )
        if not twins and layout is None:
            return schema, now, following
        mixed = following.stacked.copy()
        if twins:
            mixed[:, np.repeat(own, [x.size for x in schema.fields])] = carried.reshape(
                len(now), -1
            )
        return schema, now, sealed(mixed)

    def _without_padding(self, names: list[str]) -> Table:
        """The table with categories' twins marked, and no filler where no next state is needed."""
        table, unneeded = self.table, ~self.usable | self.terminated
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
        return table.replacing(changed).with_labels(dict.fromkeys(labels - table.labels.keys(), ()))
