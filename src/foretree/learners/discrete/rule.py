"""`leaves=`: the short rule that loses least against a fitted policy's Q-values.

It learns from fitted values rather than from the rows' own scores, which are far noisier.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.transitions import Transitions
from foretree.learners.discrete.budget import prices_for, sampled_values, shares_of, with_budget
from foretree.policy.forests import ForestCore
from foretree.policy.policy import Policy
from foretree.policy.rules import Rule, RuleSearch, covered
from foretree.policy.stacked import StackedCore
from foretree.regressors.trees.forest import NODE, Forest

MOST_LEAVES = 64
_ROWS, _CELLS = 20_000, 10**6  # budgets: rows, and rows times features
#: A leaf cannot be split to use up a budget, so rules are also sought for these parts of it.
_BUDGET_PARTS = (1.0, 0.97, 0.93, 0.85, 0.7, 0.5)


def as_rule(
    policy: Policy, data: Transitions, leaves: int, budget: Mapping[Any, float] | None
) -> Policy:
    """A policy that is one tree. A leaf's Q-values are the means of those of its logged rows."""
    most = min(_ROWS, max(_CELLS // max(policy.schema.n_features, len(policy.actions)), 1000))
    features, values, weights = sampled_values(policy, data, most)
    tried = values.max(axis=0) > -np.inf
    shares = np.ones(len(tried)) if budget is None else shares_of(budget, policy.action_space)
    values, shares = values[:, tried], shares[tried]
    # A leaf that would give a row what it cannot have loses more than by any other choice.
    worst = np.where(values > -np.inf, values, np.inf).min(axis=1, keepdims=True)
    filled = np.maximum(values, worst - (np.ptp(values[values > -np.inf]) or 1.0))
    search = RuleSearch(features, policy.schema)

    def attempt(part: float) -> tuple[float, Forest, list[Rule]]:
        prices = prices_for(values, weights, np.where(shares < 1, part * shares, 1))
        rules = search.best((filled - prices) * weights[:, None], leaves)
        forest = _forest(rules, features, filled, weights)
        own = np.where(values > -np.inf, forest.predict(features)[:, :, 0], -np.inf)
        chosen = (own - prices_for(own, weights, shares)).argmax(axis=1)
        return weights @ filled[np.arange(len(chosen)), chosen], forest, rules

    _, forest, rules = max(map(attempt, _BUDGET_PARTS if budget else [1.0]), key=lambda x: x[0])
    short = replace(policy, core=ForestCore(forest, tried))
    short = short if budget is None else with_budget(short, data, budget)

    def line(rule: Rule) -> str:
        """It names the stage of its rows, which no column may state."""
        rows, core = covered(rule, features), policy.core
        action = short.actions[short.core.choose(features[rows][:1], None)[0]]
        said = " and ".join(f"{short.schema.columns[j]} {x}" for j, x in search.conditions(rule))
        share = f"{weights[rows].sum():.0%} of rows"
        if isinstance(core, StackedCore) and core.tests:
            stages = core.stage_of(core.view(features[rows]))
            share += "" if np.ptp(stages) else f", all at stage {stages[0] + 1}"
        return f"If {said}: {action} ({share})" if rule else f"Always: {action}"

    lines = list(map(line, rules))
    settings = {**short.settings, "leaves": leaves, "rule": lines, "model": False, "horizon": 0}
    notes = *short.notes, "The policy is this rule:", *lines
    return replace(short, settings=settings, notes=notes)


def _forest(
    rules: list[Rule], features: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Forest:
    """A copy of the rules' tree for each action, with its mean value in each leaf."""
    ways, nodes = list[Rule]([()]), []
    for place, way in enumerate(ways):
        if way in rules:
            nodes.append((np.nan, 0, -1))
            continue
        test = next(rule[len(way)] for rule in rules if rule[: len(way)] == way)
        nodes.append((test.threshold, test.feature, len(ways) - place))
        ways += [(*way, test._replace(above=above)) for above in (False, True)]
    masses = np.array([covered(way, features) * weights for way in ways])
    means = masses @ values / masses.sum(axis=1, keepdims=True)
    tree, root = np.array(nodes, NODE), np.zeros((1, 1), np.int64)
    return Forest.join([Forest(tree, each[:, None], root, features.shape[1]) for each in means.T])
