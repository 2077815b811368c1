"""What `evaluate` returns."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from foretree.data.cells import Label
from foretree.data.transitions import Transitions
from foretree.support.text import titled

LOGGED, SINGLE_ACTION = "logged practice", "the best single action"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The policy's gain over another way to act, paired by episode, with its 95% interval."""

    baseline: str
    gain: float
    gain_low: float
    gain_high: float
    #: The best single action, as most folds chose it; or the one that a budget limits.
    action: Label | None = None
    share: float | None = None  #: the most rows that may get it, under that budget

    @property
    def verdict(self) -> str:
        return _verdict(self.baseline, self.gain_low, self.gain_high)


def _verdict(baseline: str, low: float, high: float) -> str:
    if low > 0:
        return f"Better than {baseline}"
    return f"Worse than {baseline}" if high < 0 else f"No clear difference from {baseline}"


@dataclass(frozen=True, kw_only=True)
class Operation:
    """How a plant runs. Each pair is as logged, and then under the policy."""

    travel: dict[str, list[float]]  #: by action: its mean move in a step; for labels, switches
    out_of_band: dict[str, list[float]]  #: by column of the policy's `keep`: the share of steps
    bands: dict[str, tuple[float, float]]
    moved: tuple[str, ...]  #: the columns that the action moves
    step_seconds: float | None
    first_row: int  #: of the trends, in the log
    trends: dict[str, tuple[Any, ...]] = field(compare=False)  #: by column and action


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimate:
    """A policy's discounted return from the logged starts, over `horizon` steps.

    The value, the gain and their 95% intervals are None unless the estimate is `reliable`.
    An environment has no logged behaviour, so there the gain is None too.
    """

    reliable: bool = False
    reason: str = ""  #: what the headline rests on, or why there is none
    value: float | None = None
    low: float | None = None
    high: float | None = None
    gain: float | None = None  #: the value, less that of the `baseline`
    gain_low: float | None = None
    gain_high: float | None = None
    logged: float | None = None  #: the value of the logged behaviour
    #: For a process that runs on: the seven figures above, by name, as long-run rewards of a step.
    per_step: dict[str, float] | None = None
    operation: Operation | None = None  #: where the policy was replayed on a plant
    baseline: str = LOGGED  #: in words
    comparisons: tuple[Comparison, ...] = ()  #: separate claims, over other baselines
    #: Where the policy is better: a loss of this size, in this share of decisions, would undo the
    #: gain and yet might be missing from the log.
    unseen_loss: float | None = None
    unseen_share: float | None = None
    budgets: tuple[Comparison, ...] = ()  #: for a policy with a budget: the gain at other shares
    by: str | None = None  #: the column whose value at an episode's start defines the subgroups
    subgroups: dict[str, "Estimate"] = field(default_factory=dict)
    discount: float
    horizon: int
    episodes: int  #: how many were used to judge
    method: str | None = None  #: the one of `methods` that gave the headline
    #: Each method's own figure, unvetted, or None where it has none. `notes` then say why.
    methods: dict[str, float | None] = field(default_factory=dict)
    effective_sample_size: float | None = None  #: in episodes, under importance weights
    notes: tuple[str, ...] = ()
    trials: Transitions | None = field(default=None, compare=False)  #: those run in an environment

    @property
    def verdict(self) -> str:
        """The answer in a few words."""
        if not self.reliable:
            return "Cannot tell"
        if self.gain_low is None or self.gain_high is None:
            return "Measured in the environment"
        return _verdict(self.baseline, self.gain_low, self.gain_high)

    def rounded(self, figure: float, signed: bool = False) -> str:
        """A figure to the precision that the narrower interval warrants."""
        assert self.low is not None and self.high is not None  # noqa: PT018
        width = self.high - self.low
        if self.gain_low is not None and self.gain_high is not None:
            width = min(width, self.gain_high - self.gain_low)
        scale = max(width, 1e-4 * max(abs(self.low), abs(self.high))) or 1.0
        decimals = 1 - math.floor(math.log10(scale))
        sign = "+" if signed else ""
        if not -9 < decimals < 9:
            return f"{figure:{sign}.4g}"
        return f"{round(figure, decimals) + 0.0:{sign},.{max(decimals, 0)}f}"

    def interval(self, middle: Any, low: Any, high: Any, signed: bool = False) -> str:
        figures = (self.rounded(x, signed) for x in (middle, low, high))
        return "{} (95% interval {} to {})".format(*figures)

    def facts(self, unit: str = "step") -> list[tuple[str, str]]:
        """Titled lines for people. Without a reliable headline they hold no figure of the value."""
        lines = list(self._figures(unit)) if self.reliable else []
        lines.append(("Basis" if self.reliable else "Reason", self.reason))
        for name, part in self.subgroups.items():
            gain = part.gain, part.gain_low, part.gain_high
            told = f"gain {part.interval(*gain, signed=True)}" if part.reliable else "cannot tell"
            lines.append(("Subgroup", f"{self.by} {name}, {part.episodes:,} episodes: {told}"))
        if self.reliable and len(self.methods) > 1:
            figures = (
                f"{name.replace('_', ' ')} {self.rounded(figure)}"
                for name, figure in self.methods.items()
                if figure is not None
            )
            lines.append(("Methods", "; ".join(figures)))
        return lines + [("Note", note) for note in self.notes]

    def _figures(self, unit: str) -> Iterator[tuple[str, str]]:
        yield "Value", self.interval(self.value, self.low, self.high)
        if self.logged is not None:
            yield "Logged", self.rounded(self.logged)
            gain = self.interval(self.gain, self.gain_low, self.gain_high, signed=True)
            yield "Gain", gain + f" over {self.baseline}" * (self.baseline != LOGGED)
        yield from self._running()
        for each in self.comparisons:
            gain = self.interval(each.gain, each.gain_low, each.gain_high, signed=True)
            action = "" if each.action is None else f" ({each.action})"
            yield "Also", f"{each.verdict}{action}: {gain}"
        if self.budgets:
            gains = (f"{x.share:.0%}: {self.rounded(x.gain, signed=True)}" for x in self.budgets)
            yield "Budgets", f"gain if {self.budgets[0].action} goes to at most {'; '.join(gains)}"
        if self.unseen_loss is not None and self.unseen_share is not None:
            yield (
                "Rare losses",
                f"An outcome that comes once in {1 / self.unseen_share:,.0f} decisions may be "
                f"missing from this log. It would undo the gain if it cost "
                f"about {float(f'{self.unseen_loss:.2g}'):,.15g} or more.",
            )
        steps = f"{self.horizon:,} {unit}{'s' * (self.horizon > 1)}"
        start = ", from a typical moment of a long run" * (self.per_step is not None)
        yield "Meaning", f"the return over {steps}, at discount {self.discount:g}{start}"

    def rates(self) -> dict[str, "Estimate"]:
        """The long-run figures: "Per step" and, where rows have times, "Per day"."""
        seconds = self.operation and self.operation.step_seconds
        steps = {"Per step": 1.0} | ({"Per day": 86_400 / seconds} if seconds else {})
        figures: Any = self.per_step
        return {
            title: replace(self, per_step=None, **{k: count * x for k, x in figures.items()})
            for title, count in (steps.items() if figures else ())
        }

    def _running(self) -> Iterator[tuple[str, str]]:
        for title, rate in self.rates().items():
            gain = rate.interval(rate.gain, rate.gain_low, rate.gain_high, signed=True)
            yield title, f"{rate.interval(rate.value, rate.low, rate.high)}; gain {gain}"
        if self.operation is not None:
            for name, (logged, own) in self.operation.travel.items():
                yield "Travel", f"{name} moves {own:.3g} a step; as logged, {logged:.3g}"
            for name, (logged, own) in self.operation.out_of_band.items():
                yield "Out of band", f"{name}, in {own:.1%} of steps; as logged, {logged:.1%}"

    def to_json(self) -> dict[str, Any]:
        figures = asdict(replace(self, trials=None))
        del figures["trials"]
        return {
            "verdict": self.verdict,
            **figures,
            "operation": self.operation
            and {name: getattr(self.operation, name) for name in ("travel", "out_of_band")},
            "comparisons": [{"verdict": x.verdict, **asdict(x)} for x in self.comparisons],
            "subgroups": {name: part.to_json() for name, part in self.subgroups.items()},
        }

    def __repr__(self) -> str:
        return titled([("Verdict", self.verdict), *self.facts()])
