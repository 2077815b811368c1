"""The verdict, the data and the course of learning, in plain words."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foretree.data.cells import listing
from foretree.data.schema import Field
from foretree.data.split import steps_into
from foretree.data.transitions import Transitions
from foretree.evaluation.check import check
from foretree.evaluation.estimate import LOGGED, Estimate
from foretree.learners.discrete.stages import MOST_STAGES
from foretree.logs.read import KNOWN_BEFORE
from foretree.policy.policy import Policy
from foretree.report.drawing import Axis, Tick, number, percent, points, short

_CHECKED_ROWS, _CHECKED_CELLS = 500_000, 2**25
_POINTS = 200  # of a curve
_GAIN_WORDS = {
    "good": ("raise", "more", "cautious", "gain"),
    "bad": ("lower", "less", "hopeful", "loss"),
}


class IntervalPlot(NamedTuple):
    """A picture of an estimate. Positions are in percent."""

    low: float
    middle: float
    high: float
    zero: float | None  #: where "no change" lies, if this is a gain
    ticks: list[Tick]


class Verdict(NamedTuple):
    title: str
    tone: str  #: "good", "bad", "unsure" or "plain"
    words: str
    figures: tuple[tuple[str, str, str], ...] = ()  #: a title, a figure and a remark
    interval: IntervalPlot | None = None


class DataCheck(NamedTuple):
    facts: list[tuple[str, str]]
    problems: list[str]
    notes: list[str]
    partial: bool  #: whether only the first rows were checked


class Curve(NamedTuple):
    episodes: str  #: the points of an SVG line
    trend: str
    across: list[Tick]
    up: list[Tick]
    words: str


def measured(estimate: Estimate | None) -> bool:
    """Whether it comes from running the policy in an environment, so that there is no log."""
    return estimate is not None and estimate.reliable and estimate.logged is None


def stage_of_rows(data: Transitions) -> np.ndarray | None:
    """Each row's stage from 0, if episodes are a few decisions that end in an outcome."""
    stages = steps_into(data.episodes)
    return stages if 0 < stages.max() < MOST_STAGES and data.terminated.any() else None


def outcome(data: Transitions) -> str | None:
    """The user's name for the reward, if it says more than that."""
    name = data.reward_name
    return None if name is None or name.lower() in ("reward", "rewards") else short(name)


def verdict(estimate: Estimate | None, outcome: str | None, unit: str) -> Verdict:
    """`unit` is the word for one of an episode's decisions."""
    if estimate is None:
        words = "This page describes what the policy does. It does not say whether that is good."
        return Verdict("Not evaluated", "plain", words)
    if not estimate.reliable:
        words = (
            "This data cannot show whether the policy is good or bad, so no figure is given. "
            "Try it under supervision, or record more varied decisions, before relying on it."
        )
        return Verdict(estimate.verdict, "unsure", words)
    values = np.array([estimate.low, estimate.value, estimate.high], float)
    low, value, high = map(estimate.rounded, values.tolist())
    own = ("The policy", value, f"95% interval {low} to {high}")
    if estimate.logged is None:
        words = f"In {estimate.episodes:,} trial episodes, the policy earned {value} on average."
        return Verdict(estimate.verdict, "plain", words, (own,), _interval(values, gain=False))
    gains = np.array([estimate.gain_low, estimate.gain, estimate.gain_high], float)
    least, gain, most = (estimate.rounded(x, signed=True) for x in gains.tolist())
    size, is_logged = estimate.rounded(abs(float(gains[1]))), estimate.baseline == LOGGED
    other = "what was done in the log" if is_logged else short(estimate.baseline)
    span = f"over {estimate.horizon:,} {unit}s"
    span = "per decision" if estimate.horizon == 1 else span
    tone = "good" if gains[0] > 0 else "bad" if gains[2] < 0 else "plain"
    if tone == "plain":
        words = f"The log does not show that the policy is better or worse than {other}."
        words += f" The difference{f' in {outcome}' * bool(outcome)} {span}"
        words += f" could be anything from {least} to {most}."
    else:
        verb, amount, end, kind = _GAIN_WORDS[tone]
        if outcome:
            words = f"The policy is expected to {verb} {outcome} by about {size} {span}"
            words += f", compared with {other}."
        else:
            words = f"The policy is expected to earn about {size} {amount} {span} than {other}."
        words += f" Even the {end} end of the estimate is a {kind}."
    logged = "Logged practice", estimate.rounded(estimate.logged), "what was done"
    baseline = other[:1].upper() + other[1:], estimate.rounded(values[1] - gains[1]), "estimated"
    figures = (
        logged if is_logged else baseline,
        own,
        ("Gain" if is_logged else f"Gain over {other}", gain, f"95% interval {least} to {most}"),
    )
    return Verdict(estimate.verdict, tone, words, figures, _interval(gains, gain=True))


def _interval(figures: np.ndarray, *, gain: bool) -> IntervalPlot:
    axis = Axis.around([*figures, 0] if gain else figures, 0.25)
    low, middle, high = axis.at(figures).tolist()
    return IntervalPlot(low, middle, high, float(axis.at(0)) if gain else None, axis.ticks(6))


def data_check(data: Transitions, unusual: float | None, *, is_log: bool) -> DataCheck:
    """Faults for learning, such as actions that never vary, are no faults of trial episodes."""
    most = max(min(_CHECKED_ROWS, _CHECKED_CELLS // len(data.schema.columns)), 500)
    partial = len(data) > most
    report = check(data[:most] if partial else data)
    if partial and (reading := data.reading):
        problems = reading.unused_messages(harmless=False) + reading.problems
        report = replace(
            report,
            left_out=reading.left_out,
            notes=reading.unused_messages(harmless=True) + reading.notes,
            problems=problems + report.problems,
        )
    if report.action_kind == "discrete":
        actions = (f"{short(label)} ({count:,})" for label, count in report.actions.items())
    else:
        actions = (f"{short(x)} from {a:g} to {b:g}" for x, (a, b) in report.actions.items())
    ends = f"{report.terminated:,} ended and {report.episodes - report.terminated:,} were cut off"
    totals = "{mean:,.5g} on average, from {min:,.5g} to {max:,.5g}".format(**report.returns)
    facts = [
        ("Checked", f"the first {most:,} of {len(data):,} decisions" if partial else ""),
        ("Decisions", f"{report.transitions:,}, in {report.episodes:,} episodes; {ends}"),
        ("Outcome", f"{name}; higher is better" if (name := outcome(data)) else ""),
        ("Episode totals", f"{totals}, not discounted"),
        ("Actions", listing(actions)),
        ("Columns", listing(map(_described, data.schema.fields), 20)),
        ("Assumed", KNOWN_BEFORE * is_log),
        ("Left out", listing(f"{short(name)} ({why})" for name, why in report.left_out.items())),
        ("With blanks", listing(map(short, report.blanks))),
        ("Constant", listing(map(short, report.constant))),
        ("Repeats", f"{report.duplicates:,} rows equal an earlier one" * bool(report.duplicates)),
        ("Variety", report.overlap * is_log),
        (
            "Unusual rows",
            "" if unusual is None else f"{percent(unusual)} are unlike the training data",
        ),
    ]
    shown = [(title, text) for title, text in facts if text]
    notes = [note for note in report.notes if note != KNOWN_BEFORE]
    return DataCheck(shown, report.problems if is_log else [], notes, partial)


def _described(field: Field) -> str:
    size = f" ({' by '.join(map(str, field.shape))} numbers)" if field.size > 1 else ""
    return short(field.name) + size


def learning_curve(policy: Policy) -> Curve | None:
    """Each training episode's total reward, and their running mean."""
    if policy.learning_curve is None or len(policy.learning_curve) < 2:
        return None
    steps, totals = policy.learning_curve.T
    count, window = len(steps), max(1, round(len(steps) / 10))
    sums, ends = np.append(0, totals.cumsum()), np.arange(1, count + 1)
    trend = (sums[ends] - sums[np.maximum(ends - window, 0)]) / np.minimum(ends, window)
    across, up = Axis(0, steps[-1]), Axis.around(totals)
    at = np.linspace(0, count - 1, min(count, _POINTS)).round().astype(int)
    lines = (points(across.at(steps[at]), up.at(each[at])) for each in (totals, trend))
    first, last = (number(trend[i], (up.high - up.low) / 10) for i in (window - 1, -1))
    words = (
        f"Over {count:,} training episodes, the average reward went from {first} to "
        f"{last} an episode. Training also tries actions at random, so the policy may do better."
    )
    return Curve(next(lines), next(lines), across.ticks(), up.ticks(), words)
