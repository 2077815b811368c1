"""A 95% interval for a mean over episodes, that also holds for few, skewed or rare outcomes."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Sample(NamedTuple):
    """An estimate as the mean of one term for each episode, and what those terms cannot show."""

    terms: np.ndarray  #: (refits, episodes): each row is a whole estimate, from another resample
    #: Half-widths to add: for outcomes too rare to have been seen, and for the method's bias.
    unseen: float = 0.0
    bias: float = 0.0
    inflation: float = 1.0  #: a factor on the variance

    @property
    def value(self) -> float:
        return float(self.terms.mean())

    @property
    def width(self) -> float:
        _, low, high = self.interval()
        return high - low

    def minus(self, other: "Sample") -> "Sample":
        """The difference, paired by episode. The two may have been refitted unequally often."""
        paired = other.terms[np.arange(len(self.terms)) % len(other.terms)]
        paired = paired + (other.terms.mean(axis=0) - paired.mean(axis=0))
        unseen, bias = max(self.unseen, other.unseen), self.bias + other.bias
        return Sample(self.terms - paired, unseen, bias, self.inflation)

    def interval(self) -> Interval:
        """Student's interval over episodes, plus the spread among refits.

        Heavy tails lower the degrees of freedom (Satterthwaite), and skew lengthens one side
        (Johnson, 1978).
        """
        value, terms = self.value, self.terms.mean(axis=0)
        count, spread = len(terms), float(terms.std())
        shape = (terms - value) / (spread or 1.0)
        freedom = min(count - 1, 2 * count / max(float((shape**4).mean()) - 1, 1e-9))
        error = spread * np.sqrt(self.inflation / (count - 1))
        widths = [stdtrit(freedom, 0.975) * error, self.unseen]
        if (refits := len(self.terms)) > 1:
            widths.append(stdtrit(max(refits - 1, 3), 0.975) * self.terms.mean(axis=1).std())
        half = float(np.linalg.norm(widths)) + float(self.bias) + 1e-9 * abs(value)
        lean = float(error * (shape**3).mean() * (2 * 1.96**2 + 1) / (6 * np.sqrt(count)))
        return Interval(value, value - half + min(lean, 0), value + half + max(lean, 0))
