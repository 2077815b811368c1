"""A 95% interval for a mean over episodes, that also holds for few, skewed or rare outcomes."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

_NORMAL = 1.96
#: What n trials did not show may yet happen this many times in n (Hanley and Lippman-Hand, 1983).
RULE_OF_THREE = 3


def unseen_margin(size: float, trials: float) -> float:
    """How far an outcome of this size could move a mean, if so many trials did not show it."""
    return float(RULE_OF_THREE * size / trials)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Sample(NamedTuple):
    """An estimate as the mean of one term for each episode, and what those terms cannot show."""

    terms: np.ndarray  #: (refits, episodes): each row is a whole estimate, from another resample
    unseen: float = 0.0  #: the least half-width, for outcomes too rare to have been seen
    bias: float = 0.0  #: a half-width to add
    #: For refits, how far they disagree, from 0 to 1; NaN for a policy that was given. Each row
    #: then both trains and judges, which multiplies the variance by up to 1 plus this.
    instability: float = np.nan
    model_error: float = 0.0  #: a standard error that is independent of the terms'

    @property
    def value(self) -> float:
        return float(self.terms.mean())

    @property
    def standard_error(self) -> float:
        """That of the mean over episodes."""
        terms = self.terms.mean(axis=0)
        return float(terms.std() * np.sqrt(np.fmax(1 + self.instability, 1) / (len(terms) - 1)))

    @property
    def width(self) -> float:
        _, low, high = self.interval()
        return high - low

    def minus(self, other: "Sample") -> "Sample":
        """The difference, paired by episode. The two may have been refitted unequally often."""
        paired = other.terms[np.arange(len(self.terms)) % len(other.terms)]
        paired = paired + (other.terms.mean(axis=0) - paired.mean(axis=0))
        return Sample(
            self.terms - paired,
            max(self.unseen, other.unseen),
            self.bias + other.bias,
            float(np.fmax(self.instability, other.instability)),
            float(np.hypot(self.model_error, other.model_error)),
        )

    def weighted(self, weights: np.ndarray) -> "Sample":
        """For a weighted mean over episodes (Hájek, 1971), by linearisation."""
        means = np.average(self.terms, axis=1, weights=weights)[:, None]
        return self._replace(terms=means + (self.terms - means) * weights / weights.mean())

    def claim(self) -> Interval:
        """The interval of a gain, allowing for the winner's curse.

        Refits also agree where luck makes one choice stand out, and the folds then confirm each
        other. So they count as unstable by the chance that noise is as large as the least gain or
        loss.
        """
        _, low, high = self.interval()
        luck = 2 * ndtr(-max(low, -high, 0) / (self.standard_error or 1))
        return self._replace(instability=np.maximum(self.instability, luck)).interval()

    def interval(self) -> Interval:
        """Student's interval over episodes, plus the spread among refits.

        Heavy tails lower the degrees of freedom (Satterthwaite), and skew lengthens one side
        (Johnson, 1978).
        """
        value, terms = self.value, self.terms.mean(axis=0)
        count, spread = len(terms), float(terms.std())
        shape = (terms - value) / (spread or 1.0)
        freedom = min(count - 1, 2 * count / max(float((shape**4).mean()) - 1, 1e-9))
        error = self.standard_error
        widths = [stdtrit(freedom, 0.975) * error, _NORMAL * self.model_error]
        if (refits := len(self.terms)) > 1:
            widths.append(stdtrit(max(refits - 1, 3), 0.975) * self.terms.mean(axis=1).std())
        half = (
            max(float(np.linalg.norm(widths)), self.unseen) + float(self.bias) + 1e-9 * abs(value)
        )
        lean = float(error * (shape**3).mean() * (2 * _NORMAL**2 + 1) / (6 * np.sqrt(count)))
        return Interval(value, value - half + min(lean, 0), value + half + max(lean, 0))
