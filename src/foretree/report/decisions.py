"""The policy's decisions in a few rules, and beside those in the log."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.policy.rules import Rule, RuleSearch, covered
from foretree.report.drawing import number, short
from foretree.report.sampled import Column, SampledDecisions, commonest

_RULES, _SITUATIONS, _BARS, _BINS, _NUMBERS = 7, 3, 8, 5, 4  # the most that are shown
_FEWEST_ROWS = 5  # behind a rule or a rate
_RATES = np.linspace(0, 1, 11)


class Finding(NamedTuple):
    """A rule, measured on rows that did not make it."""

    conditions: list[tuple[str, str]]
    coverage: float  #: the share of rows that it covers
    rate: float | None  #: among those, how often its claim holds; None with too few to say
    action: str  #: the policy's usual one there
    logged: str  #: the log's usual one


class Summary(NamedTuple):
    rules: list[Finding]
    agreement: float
    baseline: float  #: the agreement of always taking the policy's usual action
    rows: int  #: on which both were measured


class Mix(NamedTuple):
    """How often each action, or each band of one number, is taken."""

    title: str
    bars: list[tuple[str, np.ndarray]]  #: a name; the log's share and the policy's


class Departures(NamedTuple):
    share: float
    mixes: list[Mix]
    situations: list[Finding]  #: where the policy departs more often than elsewhere


def summary(sampled: SampledDecisions, columns: list[Column]) -> Summary:
    """Rules that imitate the policy, and how often they agree with it."""
    making, testing = ~sampled.held_out, sampled.held_out
    chosen, search = sampled.chosen[making], _search(sampled, columns)
    options = sampled.options(chosen)
    agrees, found = np.zeros(len(sampled.rows), bool), []
    for rule in search.best(1.0 * sampled.same(chosen[:, None], options), _RULES):
        rows = covered(rule, sampled.features)
        action = sampled.typical(sampled.chosen[rows & making])
        agrees[rows] = sampled.same(sampled.chosen[rows], action)
        found.append(_finding(sampled, search, rule, agrees, rows & making))
    always = sampled.same(sampled.chosen[testing], sampled.typical(sampled.chosen[making]))
    found.sort(key=lambda each: -each.coverage)
    return Summary(found, agrees[testing].mean(), always.mean(), int(testing.sum()))


def departures(sampled: SampledDecisions, columns: list[Column]) -> Departures:
    """How often the policy would not have done what the log did, and where most often."""
    differs, making = ~sampled.same(sampled.chosen, sampled.logged), ~sampled.held_out
    search, situations = _search(sampled, columns), []
    for rule in search.best(-np.square(differs[making, None] - _RATES), 2 * _SITUATIONS):
        rows = covered(rule, sampled.features)
        tested = differs[rows & sampled.held_out]
        # Only what stands out by more than luck in the held-out rows counts.
        luck = max(0.05, 1 / np.sqrt(len(tested) or 1))
        if len(tested) >= _FEWEST_ROWS and tested.mean() > differs.mean() + luck:
            situations.append(_finding(sampled, search, rule, differs, rows & differs))
    situations.sort(key=lambda each: -each.coverage * (each.rate or 0))
    return Departures(differs.mean(), list(_mixes(sampled)), situations[:_SITUATIONS])


def _search(sampled: SampledDecisions, columns: list[Column]) -> RuleSearch:
    features, places = sampled.features[~sampled.held_out], [each.place for each in columns]
    return RuleSearch(features, sampled.schema, places, _FEWEST_ROWS)


def _finding(
    sampled: SampledDecisions, search: RuleSearch, rule: Rule, holds: np.ndarray, acting: np.ndarray
) -> Finding:
    """`holds` says where the rule's claim is true; the rows `acting` give its usual actions."""
    rows = covered(rule, sampled.features)
    tested = holds[rows & sampled.held_out]
    return Finding(
        [(sampled.column(j).name, short(words, 250)) for j, words in search.conditions(rule)],
        rows.mean(),
        tested.mean() if len(tested) >= _FEWEST_ROWS else None,
        *(
            sampled.named(sampled.typical(each[acting]))
            for each in (sampled.chosen, sampled.logged)
        ),
    )


def _mixes(sampled: SampledDecisions) -> Iterator[Mix]:
    space, both = sampled.target.space, np.stack([sampled.logged, sampled.chosen])
    if isinstance(space, DiscreteActions):
        stages = np.zeros(both.shape[1], int) if sampled.stages is None else sampled.stages
        for stage in np.unique(stages):
            codes = commonest(taken := both[:, stages == stage])
            shown = np.sort(codes[:_BARS])
            bars = [(sampled.named(code), (taken == code).mean(axis=1)) for code in shown]
            if len(codes) > len(shown):
                bars.append((f"{len(codes) - _BARS} others", (~np.isin(taken, shown)).mean(axis=1)))
            yield Mix("" if sampled.stages is None else f"Stage {stage + 1}", bars)
        return
    for j, name in enumerate(space.names[:_NUMBERS]):
        amounts = sampled.amounts(both)[..., j]
        low, high = min(amounts.min(), space.low[j]), max(amounts.max(), space.high[j])
        edges = np.linspace(low, high, 1 + (_BINS if high > low else 1))
        bands, texts = np.digitize(amounts, edges[1:-1]), [number(x, high - low) for x in edges]
        names = map("{} to {}".format, texts, texts[1:])
        yield Mix(short(name), [(x, (bands == i).mean(axis=1)) for i, x in enumerate(names)])
