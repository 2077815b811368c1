"""A model in words: what was chosen, and how far it can be followed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from foretree.data.cells import listing
from foretree.data.formula import Formula
from foretree.models.dynamics import Dynamics

if TYPE_CHECKING:
    from foretree.identification.responses import Response
    from foretree.identification.system import SystemModel


@dataclass(frozen=True)
class ColumnError:
    """Root mean square errors of held-out free runs. A category's are those of its flags."""

    leads: list[int]  #: in steps. Each error is over the steps since the lead before it
    errors: list[float]  #: in the column's units
    spread: float  #: the column's standard deviation: the error of always guessing its mean

    def __str__(self) -> str:
        first, last = (
            f"{self.errors[k]:.3g} ({self.errors[k] / self.spread:.1%} of its spread)"
            for k in (0, -1)
        )
        later = f", and {last} after {self.leads[-1]:,}" if self.leads[1:] else ""
        useless = " That is no better than its mean." * (self.errors[-1] >= self.spread)
        return f"off by {first} after 1 step{later}.{useless}"


def column_errors(dynamics: Dynamics) -> dict[str, ColumnError]:
    signals, outputs, validation = dynamics.signals, dynamics.mean.outputs, dynamics.validation
    spreads, found = 1 / signals.sensors.scale[outputs], {}
    for column in np.unique(signals.columns[outputs]):
        own = signals.columns[outputs] == column
        errors = np.linalg.norm((validation.errors * spreads)[:, own], axis=1)
        found[signals.schema.columns[column]] = ColumnError(
            validation.leads.tolist(), errors.tolist(), float(np.linalg.norm(spreads[own]))
        )
    return found


def summary(model: "SystemModel") -> Iterator[tuple[str, str]]:
    """Titles and texts."""
    yield "Model", f"From {model.rows:,} rows. {model.dynamics.description()}"
    for place, (name, error) in enumerate(model.errors.items()):
        yield "" if place else "Held out", f"{name}: {error}"
    yield from outcomes(model)
    title = "Responses"
    for action, columns in model.responses.items():
        for column, each in columns.items():
            settled = f"gain {each.gain} {each.step}, time constant {each.time_constant} and "
            figures = f"{settled * each.settles}dead time {each.dead_time} steps"
            yield title, f"{action} on {column}: {figures}. {caution(each)}".strip()
            title = ""
    if model.responses and model.step_seconds:
        yield "", f"A step is {model.step_seconds:g} s."


def outcomes(model: "SystemModel") -> Iterator[tuple[str, str]]:
    """What is said of constant columns, the reward and the ending."""
    if constant := [x for x in model.columns if x not in model.moved + model.disturbances]:
        yield "Constant", f"{listing(constant)}: never varied, so nothing was learned or tested."
    reward, ending = model.objective.reward, model.ending
    if model.reward_error is not None:
        yield "Reward", f"Learned. {_against(model.reward_error, 'its mean')}"
    elif isinstance(reward, Formula) and reward.names:
        yield "Reward", f"The formula {reward.text}."
    elif isinstance(reward, Formula) and reward({}):
        yield "Reward", f"Constant, at {reward.text}."
    if ending is not None:
        yield (
            "Ending",
            f"{ending.rate:.2%} of steps end an episode. {_against(ending.error, 'that rate')}",
        )


def caution(response: "Response") -> str:
    """Why the three figures do not tell the whole response, if they do not."""
    if not response.settles:
        return (
            f"It does not settle in {len(response.curve) - 1} steps, so only the gain over the "
            f"time constant is known: {response.gain.value / response.time_constant.value:.3g} "
            f"a step, {response.step}."
        )
    if response.gain.low <= 0 <= response.gain.high:
        return "The log does not show which way it ends up."
    low, high = response.band
    if ((response.first_order < low) | (response.first_order > high)).mean() > 0.5:
        return f"A first-order curve misses the response by {response.misfit:.1%}."
    return ""


def _against(error: float, guess: str) -> str:
    if error >= 1:
        return f"On held-out rows, nothing predicts it better than {guess}."
    return f"On held-out rows, the error is {error:.0%} of that of always guessing {guess}."
