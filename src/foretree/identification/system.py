"""The model of a system, as `identify` returns it."""

import hashlib
import warnings
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foretree.data.actions import space_from_json, space_to_json
from foretree.data.formula import Formula
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.signals import Signals
from foretree.identification.endings import Ending
from foretree.identification.environment import ModelEnv
from foretree.identification.excerpts import Excerpt, FreeRuns
from foretree.identification.simulation import Simulation
from foretree.identification.summary import ColumnError, column_errors, summary
from foretree.identification.transfer import Combination
from foretree.models.delays import LONGEST_DELAY
from foretree.models.dynamics import Dynamics
from foretree.planning.objective import Objective
from foretree.policy import files
from foretree.regressors.trees.forest import Forest
from foretree.support.atomic import PathLike
from foretree.support.errors import InputError, require_whole
from foretree.support.text import titled

if TYPE_CHECKING:
    from foretree.identification.responses import Response

_RESPONSE = 500  # the most steps past any dead time for which a step response is followed


@dataclass(frozen=True, eq=False, repr=False)
class SystemModel:
    """What a system's measurements do next, given their past, the action and the disturbances."""

    dynamics: Dynamics
    combination: Combination | None  #: what makes its free runs, if it has a memory
    objective: Objective
    reward_error: float | None  #: of a learned reward, held out, as a share of its spread
    ending: Ending | None
    excerpt: Excerpt
    free_runs: FreeRuns
    rows: int  #: in the log
    step_seconds: float | None
    digest: str  #: of the log

    @property
    def columns(self) -> list[str]:
        return self.dynamics.signals.schema.columns

    @property
    def moved(self) -> list[str]:
        """The columns that it predicts. The others are taken from the log."""
        return self.dynamics.moved

    @property
    def disturbances(self) -> list[str]:
        return self.dynamics.disturbances

    @property
    def shows_effect(self) -> bool:
        """Whether the log shows that the action moves anything."""
        return self.dynamics.shown

    @cached_property
    def errors(self) -> dict[str, ColumnError]:
        """For each column that it predicts, the errors of held-out free runs."""
        return column_errors(self.dynamics)

    @cached_property
    def responses(self) -> dict[str, dict[str, "Response"]]:
        """By action and then by column: the gain, time constant and dead time, with intervals.

        There are none if the log does not show the action's effect.
        """
        from foretree.identification.responses import responses_of

        if not self.shows_effect:
            return {}
        longest = np.bincount(self.excerpt.runs).max()
        steps = int(np.clip(longest, 3, _RESPONSE + LONGEST_DELAY))  # a step for each figure
        return responses_of(self.dynamics, self.objective.space, self.objective.action_names, steps)

    def simulate(self, data: Transitions, warmup: int = 50) -> dict[str, np.ndarray]:
        """By column, a value for each row of `data`.

        The first `warmup` rows of each episode, and of what follows a gap in one, are as logged.
        From there the `moved` columns run free, on the logged actions and disturbances alone.
        """
        return self.simulation(data, warmup).by_column(self.dynamics)

    def band(self, data: Transitions, warmup: int = 50) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The low and the high around `simulate`, for each column of numbers.

        By held-out free runs, they hold 90% of the rows that are so many steps past the warm-up.
        """
        simulation, validation = self.simulation(data, warmup), self.dynamics.validation
        half = validation.bands[validation.octave(simulation.leads)]
        low, high = (simulation.by_column(self.dynamics, sign * half) for sign in (-1, 1))
        return {name: (low[name], high[name]) for name in low if low[name].dtype != object}

    def simulation(self, data: Transitions, warmup: int) -> Simulation:
        model = self.combination or self.dynamics.mean
        return Simulation.of(model, self.dynamics.signals, self.objective.space, data, warmup)

    def env(self, reward: str | None = None, steps: int | None = None) -> ModelEnv:
        """A Gymnasium environment, with the model's noise and the log's disturbances.

        Args:
            reward: A formula of the columns, their `next_` twins and the action. By default, the
                log's reward.
            steps: When an episode is cut off. By default, as the log's were; for a few long runs,
                after half of one or 1,000 steps.
        """
        if steps is not None:
            require_whole("steps", steps)
        if not isinstance(reward, str | None):
            raise InputError(f"reward must be a formula in text, not {reward!r}.")
        if not self.shows_effect:
            warnings.warn(self.dynamics.description(), stacklevel=2)
        objective = self.objective if reward is None else self.objective.with_formula(reward)
        return ModelEnv(self, objective, steps)

    def to_json(self) -> dict[str, Any]:
        """What `print` says, as data."""
        figures = "gain", "time_constant", "dead_time"
        reward, ending = self.objective.reward, self.ending
        return {
            "family": self.dynamics.family,
            "memory": self.dynamics.remembers,
            "moved": self.moved,
            "disturbances": self.disturbances,
            "rows": self.rows,
            "step_seconds": self.step_seconds,
            "shows_effect": self.shows_effect,
            "constant": [x for x in self.columns if x not in self.moved + self.disturbances],
            "errors": {name: asdict(each) for name, each in self.errors.items()},
            "responses": {
                action: {
                    column: {"step": each.step, "misfit": each.misfit, "settles": each.settles}
                    | {name: getattr(each, name)._asdict() for name in figures}
                    for column, each in columns.items()
                }
                for action, columns in self.responses.items()
            },
            "reward": {
                "formula": reward.text if isinstance(reward, Formula) else None,
                "error": self.reward_error,
            },
            "ending": ending and {"rate": ending.rate, "error": ending.error},
        }

    def __repr__(self) -> str:
        return f"SystemModel({self.dynamics.family}, moved {self.moved})"

    def __str__(self) -> str:
        return titled(summary(self))

    def save(self, path: PathLike) -> None:
        """Write the model, which holds up to 20,000 rows of its log. `load` reads it."""
        signals, ending = self.dynamics.signals, self.ending
        dynamics, groups = self.dynamics.to_parts()
        objective, reward = self.objective.to_parts()
        header = {
            "kind": files.SYSTEM,
            "schema": signals.schema.to_json(),
            "actions": space_to_json(self.objective.space),
            "dynamics": dynamics,
            "objective": objective,
            "ending": ending and ending[1:],
            **{x: getattr(self, x) for x in ("reward_error", "rows", "step_seconds", "digest")},
        }
        groups |= {
            "signals": signals.to_arrays(),
            "reward": reward,
            "transfer": self.combination.to_arrays() if self.combination else {},
            "ending": ending.forest.to_arrays() if ending else {},
            "excerpt": self.excerpt._asdict(),
            "free_runs": self.free_runs._asdict(),
        }
        files.write(path, header, files.grouped(groups))

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Raises ValueError, TypeError or LookupError for parts that do not fit together."""

        def group(name: str) -> dict[str, np.ndarray]:
            return files.under(name, arrays)

        schema, space = Schema.from_json(header["schema"]), space_from_json(header["actions"])
        signals = Signals.from_arrays(group("signals"), schema, len(space))
        dynamics = Dynamics.from_parts(header["dynamics"], group, signals)
        sizes, ending = (len(signals), len(dynamics.mean.outputs)), None
        if header["ending"] is not None:
            forest = Forest.from_arrays(group("ending"), len(signals) + 1)
            ending = Ending(forest, *map(float, header["ending"]))
        error, seconds = (header[x] and float(header[x]) for x in ("reward_error", "step_seconds"))
        return cls(
            dynamics,
            Combination.from_arrays(group("transfer"), dynamics) if group("transfer") else None,
            Objective.from_parts(header["objective"], group("reward"), signals, space),
            error,
            ending,
            Excerpt.from_arrays(group("excerpt"), *sizes),
            FreeRuns.from_arrays(group("free_runs"), *sizes),
            int(header["rows"]),
            seconds,
            str(header["digest"]),
        )


def log_digest(data: Transitions) -> str:
    """Tells a model's own log from any other."""
    return hashlib.sha256(data.observations.reshape(-1).view(np.uint8).data).hexdigest()
