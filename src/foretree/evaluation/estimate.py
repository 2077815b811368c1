"""What `evaluate` returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from foretree.support.text import titled


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimate:
    """A policy's discounted return from the logged starts, over `horizon` steps.

    The value, the gain and their 95% intervals are None unless the estimate is `reliable`.
    An environment has no logged behaviour, so there the gain is None too.
    """

    reliable: bool
    reason: str  #: what the headline rests on, or why there is none
    value: float | None = None
    low: float | None = None
    high: float | None = None
    gain: float | None = None  #: the value, less that of the logged behaviour
    gain_low: float | None = None
    gain_high: float | None = None
    logged: float | None = None  #: the value of the logged behaviour
    discount: float
    horizon: int
    episodes: int  #: how many were used to judge
    method: str | None = None  #: the one of `methods` that gave the headline
    #: Each method's own figure, unvetted, or None where it has none. `notes` then say why.
    methods: dict[str, float | None] = field(default_factory=dict)
    effective_sample_size: float | None = None  #: in episodes, under importance weights
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """The answer in a few words."""
        if not self.reliable:
            return "Cannot tell"
        if self.gain_low is None or self.gain_high is None:
            return "Measured in the environment"
        if self.gain_low > 0:
            return "Better than logged practice"
        if self.gain_high < 0:
            return "Worse than logged practice"
        return "No clear difference from logged practice"

    def rounded(self, figure: float, signed: bool = False) -> str:
        """A figure to the precision that the value's interval warrants."""
        assert self.low is not None and self.high is not None  # noqa: PT018
        scale = max(self.high - self.low, 1e-4 * max(abs(self.low), abs(self.high))) or 1.0
        decimals = 1 - math.floor(math.log10(scale))
        sign = "+" if signed else ""
        if not -9 < decimals < 9:
            return f"{figure:{sign}.4g}"
        return f"{round(figure, decimals) + 0.0:{sign},.{max(decimals, 0)}f}"

    def facts(self) -> list[tuple[str, str]]:
        """Titled lines for people. Without a reliable headline they hold no figure of the value."""

        def interval(*figures: Any, signed: bool = False) -> str:
            return "{} (95% interval {} to {})".format(*(self.rounded(x, signed) for x in figures))

        lines = []
        if self.reliable:
            lines.append(("Value", interval(self.value, self.low, self.high)))
            if self.logged is not None:
                gain = interval(self.gain, self.gain_low, self.gain_high, signed=True)
                lines += [("Logged", self.rounded(self.logged)), ("Gain", gain)]
            steps = f"{self.horizon:,} step{'s' * (self.horizon > 1)}"
            lines.append(("Meaning", f"the return over {steps}, at discount {self.discount:g}"))
        lines.append(("Basis" if self.reliable else "Reason", self.reason))
        if self.reliable and len(self.methods) > 1:
            figures = (
                f"{name.replace('_', ' ')} {self.rounded(figure)}"
                for name, figure in self.methods.items()
                if figure is not None
            )
            lines.append(("Methods", "; ".join(figures)))
        return lines + [("Note", note) for note in self.notes]

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}

    def __repr__(self) -> str:
        return titled([("Verdict", self.verdict), *self.facts()])


class CannotTell(Exception):
    """Ends an evaluation early. Its message becomes the estimate's reason."""
