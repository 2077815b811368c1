"""The model of a system: what its measurements do next, given its past and the action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.cells import listing
from foretree.features.signals import Signals
from foretree.models.autoregression import Autoregression
from foretree.models.selection import FAMILIES, NO_MEMORY, Design, Selection, Span, affordable_spans
from foretree.models.structure import Structure
from foretree.models.validation import GUESS, HeldOut, Validation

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
        spans = affordable_spans(held_out, int(signals.varies.sum()))
        found = Structure.of(signals, held_out, spans, disturbances)
        low, high = signals.limits[:, found.moved]
        design = Design(
            held_out, found.memory, np.flatnonzero(found.moved), found.used[found.moved]
        )
        selection = Selection(design, found.used, np.array([2 * low - high, 2 * high - low]), rng)
        fit = selection.winner(spans, families, causal=True)
        chosen = fit.mean, fit.members, fit.family, fit.span, found.delays, found.slack
        return cls(signals, *chosen, found.shown, fit.validation, fit.past_helps)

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
        return settings, models | {"validation": self.validation._asdict()}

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
        own = Validation(**group("validation"))
        acted = len(signals) - signals.width
        delays, slack = (np.array(settings[x], int).reshape(acted) for x in ("delays", "slack"))
        shape = len(own.leads), len(mean.outputs)
        if {own.errors.shape, own.bands.shape} != {shape} or not (
            np.array_equal(mean.outputs, members.outputs) and mean.outputs.max() < signals.width
        ):
            raise ValueError("its model does not match its columns")
        chosen = str(settings["family"]), Span(*settings["span"]), delays, slack
        return cls(signals, mean, members, *chosen, bool(settings["shown"]), own)
