"""Whatever the shape of a log, there is a consistent answer or a reason, and never a crash."""

import json
import warnings
from functools import partial

import numpy as np
import pytest

import foretree as ft


def random_log(rng):
    """Any mix of sizes, columns, actions, endings and cut-offs; and a rule for it."""
    count, length = rng.choice([1, 3, 25, 60, 200], p=[0.1, 0.1, 0.2, 0.3, 0.3]), rng.integers(1, 9)
    table, continuous, labelled, blanks, known, masked = rng.random(6) < 0.3
    x, steps = rng.normal(size=(count, rng.integers(1, 4))), []
    for _ in range(length):
        x = x.round() if table else x
        push = rng.uniform(-1, 1, count) if continuous else rng.integers(-1, 2, count)
        following = 0.7 * x + 0.4 * push[:, None] + 0.3 * rng.normal(size=x.shape)
        steps.append((x, push, -abs(x[:, 0]), following.round() if table else following))
        x = following
    now, actions, rewards, later = (np.stack(c, 1) for c in zip(*steps, strict=True))
    lengths = np.minimum(rng.geometric(rng.choice([1e-9, 0.02, 0.3]), count), length)
    kept = np.arange(length) < lengths[:, None]
    last = np.arange(length) == lengths[:, None] - 1
    ends = last & (rng.random((count, 1)) < rng.choice([0, 0.5, 1]))
    columns = [dict(zip("abc", each[kept].T, strict=False)) for each in (now, later)]
    for each in columns:
        if labelled:
            each["site"] = np.array(["north", "south"])[kept.nonzero()[0] % 2]
        if blanks:
            each["lab"] = np.where(each["a"] > 0, each["a"], np.nan)
    rows = kept.sum()
    masks = [None, None]
    if masked and not continuous:
        masks = [(each["a"][:, None] > -1) | [False, True, True] for each in columns]
        masks[0][:, 0] |= actions[kept] == -1
    data = ft.Transitions(
        *(columns[0], actions[kept], rng.choice([1e-6, 1, 1e6]) * rewards[kept], columns[1]),
        ends[kept],
        truncated=last[kept],
        propensities=np.full(rows, 1 / 3) if known and not continuous else None,
        action_space="continuous" if continuous else [-1, 0, 1],
        allowed=masks[0],
        next_allowed=masks[1],
    )
    return data, lambda x: -0.5 * np.tanh(x["a"]) if continuous else -np.sign(x["a"]).astype(int)


@pytest.mark.parametrize("seed", range(40))
def test_any_log_gets_an_answer_or_a_reason(seed, tmp_path):
    rng = np.random.default_rng(seed)
    data, policy = random_log(rng)
    settings = {"discount": rng.choice([0, 0.9, 1]), "horizon": rng.choice([None, None, 1, 4, 30])}
    if data.actions.ndim == 1 and rng.random() < 0.3:
        learn = ft.fit if rng.random() < 0.3 else partial(ft.fitted_q_iteration, iterations=2)
        with warnings.catch_warnings(action="ignore"):
            policy = learn(data, discount=0.9)
    estimate = ft.evaluate(policy, data, batched=True, **settings)
    json.dumps(estimate.to_json(), allow_nan=False)
    if estimate.reliable:
        assert estimate.low <= estimate.value <= estimate.high
        assert estimate.gain_low <= estimate.gain <= estimate.gain_high
        assert estimate.gain == pytest.approx(estimate.value - estimate.logged)
    else:
        assert (estimate.value, estimate.gain) == (None, None)
    ft.write_report(policy, data, tmp_path / "r.html", estimate=estimate)
    assert estimate.verdict in (tmp_path / "r.html").read_text("utf-8")
