"""Fitting an autoregression: memories and families compete on held-out free runs.

Every candidate is fitted to predict one step. That stays consistent under feedback, where fitting
free runs would learn the controller instead of the plant (Forssell and Ljung, 1999).
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from foretree.data.split import FOLDS, some_rows
from foretree.features.memory import Memory
from foretree.models.autoregression import Autoregression
from foretree.models.validation import GROUPS, SIGNIFICANT, HeldOut, Validation, advantage
from foretree.regressors.least_squares import (
    TINY_PENALTY,
    Moments,
    cosines,
    descended_frequencies,
    fitted_frequencies,
    random_frequencies,
)

MEMBERS = 3 * FOLDS
FAMILIES = ("linear", "smooth", "network")
#: Budgets: terms that are linear, random cosines, their inputs, and a network's frequencies.
_TERMS, _COSINES, _INPUTS, _FREQUENCIES = 500, 160, 16, 200
_NETWORK_ROWS, _NETWORK_STEPS = 20_000, 20
_WIDE_COSINES, _WIDE_STEPS = 192, 4_000
_ONE_STEP, _EVERY = slice(1), slice(None)  # octaves of lead time
_PENALTIES = np.logspace(-9, 1, 6)


class Span(NamedTuple):
    """How much of the past a model sees."""

    lags: int  #: rows, the latest included
    slowest: int  #: the time constant of the slowest average; 1 for none


NO_MEMORY = Span(1, 1)
SPANS = NO_MEMORY, *(Span(lags, slowest) for slowest in (1, 8, 64, 512) for lags in (2, 4, 8))


def affordable_spans(held_out: HeldOut, signals: int) -> list[Span]:
    """The spans, shortest first, that fit the runs' length, the number of rows, and the budget."""
    lengths = held_out.series.lengths
    length, most = int(np.median(lengths[held_out.series.runs])), min(_TERMS, lengths.sum() // 10)
    spans = [Span(min(lags, length), min(slowest, length)) for lags, slowest in SPANS]
    sizes = [signals * (lags + slowest.bit_length() - 1) for lags, slowest in spans]
    return list(
        dict.fromkeys([NO_MEMORY, *(s for s, n in zip(spans, sizes, strict=True) if n <= most)])
    )


@dataclass(frozen=True, eq=False)
class Design:
    """The regression of some signals' next values on a memory. Terms are 1, then its entries."""

    held_out: HeldOut
    memory: Memory
    outputs: np.ndarray
    #: Whether it is of their changes, so that a prior of 0 means no change; or that, by output.
    changes: bool | np.ndarray = True

    @cached_property
    def rows(self) -> np.ndarray:
        """Those whose outcome is known."""
        rows = self.held_out.rows
        return np.asarray(
            rows[~np.isnan(self.held_out.series.following[rows][:, self.outputs]).any(1)]
        )

    @cached_property
    def basis(self) -> np.ndarray:
        series = self.held_out.series
        before = series.memories(self.memory, self.rows)
        return np.column_stack(
            [np.ones(len(before)), self.memory.step(before, series.rows[self.rows])]
        )

    @cached_property
    def targets(self) -> np.ndarray:
        series = self.held_out.series
        following, now = (x[self.rows][:, self.outputs] for x in (series.following, series.rows))
        return np.asarray(following - self.changes * now)

    @cached_property
    def groups(self) -> np.ndarray:
        return np.asarray(self.held_out.groups[self.rows])

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.basis, self.targets, self.groups, GROUPS)

    @cached_property
    def losses(self) -> Callable[[tuple[int, ...]], np.ndarray]:
        """From some terms to their held-out errors (groups, outputs), with next to no penalty."""
        moments, penalties = self.moments, TINY_PENALTY * self.prior(slice(None))[:, None]
        return cache(lambda terms: moments.part(at := np.array(terms)).held_out(penalties[at]))

    def prior(self, terms: np.ndarray | slice) -> np.ndarray:
        """Relative penalties: what comes through a time constant moves a step by its inverse."""
        return np.asarray(np.append(1, 1 / self.memory.rates)[terms] ** 2)

    def terms(self, used: np.ndarray, span: Span) -> np.ndarray:
        """The terms of the signals that are `used` (a mask), within `span`."""
        return np.flatnonzero(
            np.append(True, self.memory.entries(*span) & used[self.memory.signals])
        )


class Fitted(NamedTuple):
    """The winner. Member k never saw fold k % `FOLDS`, and later ones resample the rest."""

    mean: Autoregression
    members: Autoregression
    family: str
    span: Span
    validation: Validation
    losses: np.ndarray  #: (groups, outputs): held-out squared errors of one step
    past_helps: bool  #: whether memory clearly lowers those


class _Candidate(NamedTuple):
    family: str
    span: Span
    terms: np.ndarray
    inputs: np.ndarray
    frequencies: list[np.ndarray]  # by fold
    moments: list[Moments]  # by fold
    penalties: np.ndarray
    misses: np.ndarray
    losses: np.ndarray  # (groups, octaves, outputs); the first octave is from every row


class Selection:
    """The competition for one design.

    Args:
        used: The mask of the signals that a candidate may read.
        bounds: (2, outputs): what predictions are clipped to.
    """

    def __init__(
        self, design: Design, used: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.design, self.used, self.bounds, self.rng = design, used, bounds, rng

    def winner(
        self,
        spans: list[Span],
        families: Container[str] = FAMILIES,
        causal: bool = False,
    ) -> Fitted:
        """The shortest memory that does as well as any, and then the best family on that memory.

        If the model must be `causal`, a memory is out that is clearly worse at one step. Under
        feedback, a free run flatters one that is too short, as later actions give the loads away.
        """
        lines = [self._linear(span) for span in spans]
        sharpest = min(lines, key=lambda each: _log_loss(each, _ONE_STEP))
        line = _simplest_best([x for x in lines if not (causal and _beats(sharpest, x, _ONE_STEP))])
        entered = self._families(line, families)
        best = forgetful = reduce(_better, entered)
        if line.span != NO_MEMORY:
            forgetful = reduce(_better, self._families(lines[0], families, best))
            if not (_beats(best, forgetful, _EVERY) or _beats(best, forgetful, _ONE_STEP)):
                best, entered = forgetful, [lines[0], forgetful]
        rival = min((x for x in entered if x is not best), key=_log_loss, default=best)
        # With twice the error, it differs from the winner by more than all that the winner misses.
        if _log_loss(rival) - _log_loss(best) > np.log(2) * best.losses[0].size:
            rival = best
        validation = Validation.of(self.design.held_out.by_octave(best.misses))
        models = self._mean(best), self._members(best, rival)
        sharper = _beats(best, forgetful, _ONE_STEP)
        return Fitted(*models, best.family, best.span, validation, best.losses[:, 0], sharper)

    def _families(
        self, line: _Candidate, families: Container[str], ahead: _Candidate | None = None
    ) -> list[_Candidate]:
        """A network is costly. It enters if a curve beats the line, and is near the one `ahead`."""
        if "smooth" not in families:
            return [line, self._network(line)] if "network" in families else [line]
        smooth = self._smooth(line)
        promising = _beats(smooth, line, _ONE_STEP)
        if ahead is not None:
            gained, left = (
                _log_loss(x, _ONE_STEP) - _log_loss(y, _ONE_STEP)
                for x, y in ((line, smooth), (smooth, ahead))
            )
            promising &= gained > left
        if not (promising and "network" in families):
            return [line, smooth]
        # A few fitted cosines cannot follow many signals.
        return [
            line,
            smooth,
            self._network(line, "wide" in families and self.used.sum() > _INPUTS / 2),
        ]

    def _linear(self, span: Span) -> _Candidate:
        terms = self.design.terms(self.used, span)
        moments = self.design.moments.part(terms)
        penalties = moments.best_penalties(_PENALTIES[:, None] * self.design.prior(terms))
        nothing = np.zeros(0, np.int64), [np.zeros((1, 0))] * FOLDS
        return self._judged("linear", span, terms, *nothing, [moments] * FOLDS, penalties)

    def _smooth(self, line: _Candidate) -> _Candidate:
        """Slow cosines are penalised least, which keeps extrapolation calm."""
        inputs = self._inputs(line.span)
        frequencies = random_frequencies(len(inputs), _COSINES, self.rng)
        roughness = np.square(frequencies[:-1]).sum(axis=0) ** 2
        moments = self._moments(line.terms, inputs, frequencies)
        penalties = self._penalties(line, [moments], np.logspace(-5, 5, 6)[:, None] * roughness)
        parts = inputs, [frequencies] * FOLDS, [moments] * FOLDS, penalties
        return self._judged("smooth", line.span, line.terms, *parts)

    def _network(self, line: _Candidate, wide: bool = False) -> _Candidate:
        design, inputs = self.design, self._inputs(line.span)
        count = _WIDE_COSINES if wide else int(np.clip(_FREQUENCIES // (len(inputs) + 1), 4, 16))
        # A prior under which a weight is about as large as what is to be predicted.
        shares = line.losses[:, 0].sum(axis=0) / (design.moments.squares.sum(axis=0) + 1e-30)
        penalty, networks = float(shares.min()) + 1e-9, []
        for fold in range(FOLDS):
            rows = np.flatnonzero(design.groups % FOLDS != fold)
            rows = rows if wide else rows[some_rows(len(rows), _NETWORK_ROWS, self.rng)]
            seen, targets = design.basis[np.ix_(rows, 1 + inputs)], design.targets[rows]
            if wide:
                steps = min(_WIDE_STEPS, len(rows))
                networks.append(descended_frequencies(seen, targets, count, steps, self.rng))
                continue
            start = self.rng.normal(size=(len(inputs) + 1, count)) / np.sqrt(len(inputs))
            start[-1] = self.rng.uniform(0, 2 * np.pi, count)
            linear = design.basis[np.ix_(rows, line.terms)]
            networks.append(
                fitted_frequencies(linear, seen, targets, start, penalty, _NETWORK_STEPS)
            )
        moments = [self._moments(line.terms, inputs, each) for each in networks]
        penalties = np.vstack([line.penalties, np.full((count, len(design.outputs)), penalty)])
        return self._judged("network", line.span, line.terms, inputs, networks, moments, penalties)

    def _inputs(self, span: Span) -> np.ndarray:
        """Every signal's latest value, and other recent entries within a budget."""
        memory = self.design.memory
        entries = self.design.terms(self.used, span)[1:] - 1
        lateness = (memory.ages + 1 / memory.rates)[entries]
        order = np.argsort(lateness, kind="stable")
        return np.asarray(entries[order[lateness[order] <= 4]][: max(_INPUTS, self.used.sum())])

    def _moments(self, terms: np.ndarray, inputs: np.ndarray, frequencies: np.ndarray) -> Moments:
        design = self.design
        basis = np.hstack(
            [design.basis[:, terms], cosines(design.basis[:, 1 + inputs], frequencies)]
        )
        return Moments.of(basis, design.targets, design.groups, GROUPS)

    def _penalties(self, line: _Candidate, moments: list[Moments], grid: np.ndarray) -> np.ndarray:
        linear = np.tile(line.penalties.min(axis=1), (len(grid), 1))
        return moments[0].best_penalties(np.hstack([linear, grid]))

    def _judged(self, family: str, span: Span, *parts: np.ndarray | list) -> _Candidate:
        candidate = _Candidate(family, span, *parts, np.empty(0), np.empty(0))  # type: ignore[call-arg, arg-type]
        weights = [self._solved(candidate, fold, 1.0) for fold in range(FOLDS)]
        held_out = self.design.held_out
        misses = held_out.misses(self._model(candidate, candidate.frequencies, weights))
        losses = held_out.losses(misses)
        for fold, moments in enumerate(candidate.moments):
            losses[fold::FOLDS, 0] = moments.errors(weights[fold], slice(fold, None, FOLDS))
        return candidate._replace(misses=misses, losses=losses)

    def _solved(
        self,
        candidate: _Candidate,
        fold: int,
        counts: np.ndarray | float,
        pull: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        counts = counts * (np.arange(GROUPS) % FOLDS != fold)
        return candidate.moments[fold].solved(counts, candidate.penalties, pull)

    def _members(self, best: _Candidate, rival: _Candidate) -> Autoregression:
        """The folds' fits, then a resample of each, then one of the runner-up among the families.

        A resample is a Bayesian bootstrap of the groups (Rubin, 1981), pulled toward a draw from
        the prior. So where the log says nothing, the members disagree (Osband et al., 2018).
        """
        noise = best.losses[:, 0].sum(axis=0) / len(self.design.rows)
        weights = [self._solved(best, fold, 1.0) for fold in range(FOLDS)]
        for each, fold in product((best, rival), range(FOLDS)):
            pull = np.sqrt(noise * each.penalties) * self.rng.normal(size=each.penalties.shape)
            weights.append(self._solved(each, fold, self.rng.exponential(size=GROUPS), pull))
        # The member with fewer cosines is filled up with idle ones.
        widest = max(best, rival, key=lambda each: len(each.penalties))
        rows, count = widest.frequencies[0].shape
        frequencies = [
            np.pad(x, ((0, rows - x.shape[0]), (0, count - x.shape[1])))
            for x in (*best.frequencies, *best.frequencies, *rival.frequencies)
        ]
        weights = [np.pad(x, ((0, len(widest.penalties) - len(x)), (0, 0))) for x in weights]
        return self._model(widest, frequencies, weights)

    def _mean(self, best: _Candidate) -> Autoregression:
        """Fitted on every row. The folds' networks are averaged, which makes one wide network."""
        if best.family != "network":
            weights = best.moments[0].solved(np.ones(GROUPS), best.penalties)
            return self._model(best, best.frequencies[:1], [weights])
        parts = np.array([each.solved(np.ones(GROUPS), best.penalties) for each in best.moments])
        linear, hidden = np.split(parts / FOLDS, [len(best.terms)], axis=1)
        return self._model(
            best, [np.hstack(best.frequencies)], [np.vstack([linear.sum(0), *hidden])]
        )

    def _model(
        self, candidate: _Candidate, frequencies: list[np.ndarray], weights: list[np.ndarray]
    ) -> Autoregression:
        """From weights for the targets to weights for values, on just enough memory."""
        memory, outputs = self.design.memory, self.design.outputs
        linear, hidden = np.split(np.array(weights), [len(candidate.terms)], axis=1)
        every = np.zeros((len(weights), 1 + len(memory.rates), len(outputs)))
        every[:, candidate.terms] = linear
        latest = (memory.sources[:, None] == outputs) & (memory.rates[:, None] == 1)
        every[:, 1:] += latest & self.design.changes
        kept = every[:, 1:].any(axis=(0, 2)) | (memory.ages < 0)
        kept[0] |= not kept.any()  # an ONNX graph cannot carry an empty memory
        every = np.concatenate([every[:, np.append(True, kept)], hidden], axis=1)
        inputs = (np.cumsum(kept) - 1)[candidate.inputs]
        parts = outputs, inputs, np.array(frequencies), every, self.bounds
        return Autoregression(memory.part(kept, len(self.used)), *map(np.ascontiguousarray, parts))


def _beats(one: _Candidate, other: _Candidate, leads: slice, errors: float = SIGNIFICANT) -> bool:
    return advantage(one.losses[:, leads], other.losses[:, leads]) > errors


def _log_loss(candidate: _Candidate, leads: slice = _EVERY) -> float:
    return float(np.log(candidate.losses[:, leads].sum(axis=0) + 1e-30).sum())


def _simplest_best(candidates: list[_Candidate]) -> _Candidate:
    """The first that is within one standard error of the best (Breiman et al., 1984)."""
    best = min(candidates, key=_log_loss)
    return next(each for each in candidates if not _beats(best, each, _EVERY, 1))


def _better(simpler: _Candidate, other: _Candidate) -> _Candidate:
    """`other` must be clearly better in free runs, or at one step and no worse in those."""
    steadier = _beats(other, simpler, _ONE_STEP) and not _beats(simpler, other, _EVERY, 1)
    return other if steadier or _beats(other, simpler, _EVERY) else simpler
