"""The model of a system: what its measurements do next, given its past and the action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.cells import listing
from foretree.data.names import resolved
from foretree.data.schema import Schema
from foretree.features.memory import Memory
from foretree.features.signals import Signals
from foretree.models.autoregression import Autoregression
from foretree.models.causality import dead_time, helps, is_stepped, moved_signals, setpoints
from foretree.models.selection import FAMILIES, NO_MEMORY, Design, Selection, Span, affordable_spans
from foretree.models.validation import GUESS, HeldOut, Validation
from foretree.support.errors import InputError

_STEP = 0.25  # of the action's spread in the log


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Predicts the signals that the action moves. The others are disturbances, and are given."""

    signals: Signals
    mean: Autoregression
    members: Autoregression  #: member k never saw fold k % `FOLDS`
    family: str
    span: Span
    delays: np.ndarray  #: (acted,) in steps
    slack: np.ndarray  #: (acted,) the steps by which the delays may be longer, for all the log says
    shown: bool  #: whether the log shows that the action moves anything
    validation: Validation
    forgetful: Validation  #: that of the best model without memory
    past_helps: bool = False  #: whether memory clearly helps at one step; not stored

    @classmethod
    def of(
        cls,
        signals: Signals,
        held_out: HeldOut,
        rng: np.random.Generator,
        disturbances: Sequence[str] | None = None,
        families: Sequence[str] = FAMILIES,
    ) -> Self:
        """`disturbances` are all the columns that the action does not move, if they are known."""
        width, varies = signals.width, signals.varies
        observed = varies & (np.arange(len(varies)) < width)
        spans = affordable_spans(held_out, int(varies.sum()))
        span = max(spans, key=lambda each: (each.slowest, -abs(each.lags - 4)))
        observed[0] |= not observed.any()  # with nothing that varies, it predicts a constant
        outside = np.pad(
            np.isin(signals.columns, places_of(signals.schema, disturbances or ())),
            (0, len(varies) - width),
        )
        following = np.pad(setpoints(signals, held_out.series), (0, len(varies) - width))
        # The plant's past can foretell a setpoint's schedule, which is no effect of the action.
        # Nor has a setpoint an effect of its own, though it could take the credit for the action's.
        stepped = is_stepped(held_out.series)
        aims = stepped & following[~stepped].any(axis=0)
        outside = aims if disturbances is None else outside
        outputs = np.flatnonzero(observed & ~outside)
        if not len(outputs):
            raise InputError("disturbances names every column, so the action would move nothing.")

        delays, slack = np.zeros((2, len(varies)), int)
        for action in _actions(signals) if span != NO_MEMORY else ():
            found = dead_time(held_out, span, outputs, varies & ~action, action, following)
            delays[action], slack[action] = found
        memory = Memory.of(delays, *np.max(spans, axis=0).tolist())
        design = Design(held_out, memory, outputs)
        moved = moved_signals(design, span, signals, following)
        shown = bool(moved.any())
        if disturbances is not None or not shown:
            moved = observed & ~outside
        used = varies & (moved | ~aims)
        for signal in np.flatnonzero(following[moved].any(axis=0) & used & ~moved):
            more = np.arange(len(used)) == signal
            tested = np.flatnonzero(moved[outputs]).tolist()
            used[signal] = any(helps(design, span, k, used & ~more, more) for k in tested)

        low, high = signals.limits[:, moved]
        design = Design(held_out, memory, np.flatnonzero(moved))
        selection = Selection(design, used, np.array([2 * low - high, 2 * high - low]), rng)
        fitted = selection.winner(spans, families, causal=True)
        return cls(
            signals,
            *fitted[:4],
            delays[width:],
            slack[width:],
            shown,
            *fitted[4:6],
            fitted.past_helps,
        )

    @property
    def remembers(self) -> bool:
        return self.span != NO_MEMORY or bool(self.delays.any())

    @property
    def dead_time(self) -> int:
        """That of the quickest action."""
        return int(min(self.delays, default=0))

    @property
    def moved(self) -> list[str]:
        """The columns that it predicts."""
        columns = self.signals.schema.columns
        return [columns[j] for j in np.unique(self.signals.columns[self.mean.outputs])]

    @property
    def disturbances(self) -> list[str]:
        """The columns that vary, and that it takes as given."""
        signals = self.signals
        varying = np.unique(signals.columns[signals.varies[: signals.width]])
        return [name for j in varying if (name := signals.schema.columns[j]) not in self.moved]

    def summary(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "memory": self.remembers,
            "dead_time": self.dead_time,
            "moved": self.moved,
            "disturbances": self.disturbances,
        }

    def description(self) -> str:
        """A sentence or two on what was chosen."""
        if not self.shown:
            return (
                "The log does not show the action's effect. Either it has none, or it was a fixed "
                "function of the measurements, as under a controller with no dither and no change "
                "of setpoint."
            )
        memory = "with memory" if self.remembers else "without memory"
        delay = f", after a dead time of {self.dead_time} step(s)" * bool(self.dead_time)
        given = f" It does not move {listing(self.disturbances)}." * bool(self.disturbances)
        return (
            f"Held-out free runs chose a {self.family} model {memory}. The action moves "
            f"{listing(self.moved)}{delay}.{given}"
        )

    def unsupported(self, horizon: int) -> str | None:
        """Why held-out free runs do not bear the model out over so many steps, if they do not."""
        errors = self.validation.errors[self.validation.octave(horizon)]
        if errors.min(initial=np.inf) < GUESS:
            return None
        return (
            f"Over the {horizon} steps that an action takes to work, held-out free runs of a model "
            f"miss {listing(self.moved)} by more than a guess would."
        )

    def step_responses(self, steps: int, members: bool = False) -> np.ndarray:
        """(members, acted, steps, outputs): the change for each unit of a small, lasting step.

        It is taken from the middle of the log, and is the mean model's unless `members`.
        """
        model, count = self.members if members else self.mean, len(self.signals)
        ensemble, pushes = len(model.weights), np.eye(count)[self.signals.width :] * _STEP
        rows = np.tile(np.vstack([pushes, -pushes])[:, None], (ensemble, steps, 1))
        memories = np.zeros((len(rows), len(model.memory.rates)))
        runs = model.free_run(memories, rows, np.arange(ensemble).repeat(2 * len(pushes)))
        up, down = runs.reshape(ensemble, 2, len(pushes), steps, -1).swapaxes(0, 1)
        return np.asarray((up - down) / (2 * _STEP))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
        """All but the signals: settings that JSON can hold, and groups of arrays."""
        settings = {x: getattr(self, x) for x in ("family", "span", "delays", "slack", "shown")}
        models = {name: getattr(self, name).to_arrays() for name in ("mean", "members")}
        errors = {name: getattr(self, name)._asdict() for name in ("validation", "forgetful")}
        return settings, models | errors

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        group: Callable[[str], dict[str, np.ndarray]],
        signals: Signals,
    ) -> Self:
        """The inverse of `to_parts`. Raises ValueError for parts that do not fit together."""
        mean, members = (
            Autoregression.from_arrays(group(x), len(signals)) for x in ("mean", "members")
        )
        own, plain = (Validation(**group(x)) for x in ("validation", "forgetful"))
        acted = len(signals) - signals.width
        delays, slack = (np.array(settings[x], int).reshape(acted) for x in ("delays", "slack"))
        shape = len(own.leads), len(mean.outputs)
        if {own.errors.shape, own.bands.shape} != {shape} or not (
            np.array_equal(mean.outputs, members.outputs) and mean.outputs.max() < signals.width
        ):
            raise ValueError("its model does not match its columns")
        chosen = str(settings["family"]), Span(*settings["span"]), delays, slack
        return cls(signals, mean, members, *chosen, bool(settings["shown"]), own, plain)


def places_of(schema: Schema, names: Sequence[str]) -> list[int]:
    """Of the columns that the user named as disturbances."""
    names = [names] if isinstance(names, str) else names
    return [schema.columns.index(resolved(x, schema.columns, "disturbances")) for x in names]


def _actions(signals: Signals) -> list[np.ndarray]:
    """A mask of signals for each number of the action that varies, or one for all its labels."""
    places = np.arange(len(signals.varies))
    acted = signals.varies & (places >= signals.width)
    if len(signals.codebook):
        return [acted] if acted.any() else []
    return [places == place for place in np.flatnonzero(acted)]
