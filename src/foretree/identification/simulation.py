"""A free run over a whole log, from its actions and disturbances."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions, JointActions
from foretree.data.cells import listing
from foretree.data.history import without_history
from foretree.data.transitions import Transitions, require_transitions
from foretree.features.signals import Signals, in_order
from foretree.identification.transfer import Combination
from foretree.models.autoregression import Autoregression
from foretree.models.dynamics import Dynamics
from foretree.support.errors import InputError, require_whole


class Simulation(NamedTuple):
    """Each array has a row for each row of the log, in the log's own order."""

    logged: np.ndarray  #: observations, stacked by the model's schema
    rows: np.ndarray  #: signals, with the outputs predicted wherever `leads` is above 0
    leads: np.ndarray  #: the steps since the last measurement that was read

    @classmethod
    def of(
        cls,
        model: Autoregression | Combination,
        signals: Signals,
        space: ActionSpace,
        data: Transitions,
        warmup: int,
    ) -> Self:
        require_transitions(data)
        require_whole("warmup", warmup)
        signals, (data, order) = _noticing_blanks(signals), in_order(without_history(data))
        try:
            logged = signals.schema.stack(data.schema.unstack(data.observations))[0]
            acted = _encoded(data, space)
        except InputError as error:
            raise InputError(f"The log does not fit the model. {error}") from None
        # Each row is said to lead to the next, so that no measurement decides where a run ends.
        series = signals.series(
            data.replaced(
                observations=logged,
                next_observations=np.roll(logged, -1, axis=0),
                encoded_actions=acted,
            )
        )
        rows, long = series.rows.copy(), series.lengths > warmup
        lasts, counts = series.starts[long] + warmup - 1, series.lengths[long] - warmup
        leads = np.zeros(len(rows), int)
        for count in np.unique(counts):
            places = lasts[counts == count, None] + np.arange(count)
            rows[places[:, :, None] + 1, model.outputs] = model.run_on(series, places)
            leads[places + 1] = 1 + np.arange(count)
        back = np.argsort(order)
        return cls(logged[back], rows[back], leads[back])

    def by_column(
        self, dynamics: Dynamics, offsets: np.ndarray | float = 0.0
    ) -> dict[str, np.ndarray]:
        """In the user's units and labels, with `offsets` added to the outputs."""
        signals, rows, count = dynamics.signals, self.rows.copy(), len(self.rows)
        rows[:, dynamics.mean.outputs] += offsets
        predicted = (self.leads > 0)[:, None] & np.isin(signals.schema.columns, dynamics.moved)
        both = signals.stacked(rows[:, : signals.width]), self.logged
        return columns_of(signals, np.where(predicted, *(x.reshape(count, -1) for x in both)))


def columns_of(signals: Signals, stacked: np.ndarray) -> dict[str, np.ndarray]:
    """Stacked observations by column, with labels for categories."""
    fields = signals.schema.unstack(stacked).values()
    columns = (column for field in fields for column in field.reshape(len(stacked), -1).T)
    return dict(zip(signals.schema.columns, columns, strict=True))


def _noticing_blanks(signals: Signals) -> Signals:
    """So that a blank number is held forward, even in a column that had none in training."""
    schema = signals.schema
    return replace(signals, schema=replace(schema, flagged=tuple(schema.numeric.tolist())))


def _encoded(data: Transitions, space: ActionSpace) -> np.ndarray:
    """The log's actions in the model's space. A step test may have been read as two labels."""
    own = data.action_space
    if isinstance(own, JointActions):
        columns = own.by_column(data.encoded_actions)
    else:
        values = data.actions.reshape(len(data), -1).T
        columns = dict(zip(getattr(own, "names", ["action"]), values, strict=True))
    names = getattr(space, "names", ("action",))
    if len(columns) != len(names):
        raise InputError(f"Its action has {len(columns)} column(s), not {listing(names)}.")
    parts = [columns[x] for x in names] if set(names) == set(columns) else [*columns.values()]
    if isinstance(space, JointActions):
        return space.encode(dict(zip(names, parts, strict=True)))
    return space.encode(parts[0] if isinstance(space, DiscreteActions) else np.column_stack(parts))
