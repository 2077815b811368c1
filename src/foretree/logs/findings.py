"""Faults that show in the transitions themselves, wherever they came from."""

import difflib

import numpy as np

from foretree.data.actions import DiscreteActions, JointActions
from foretree.data.cells import label_key, listing
from foretree.data.transitions import Transitions
from foretree.logs.leaks import Outcomes, sample_rows

#: Larger fields are images, whose single pixels say little.
_MOST_NUMBERS = 64


class LogWarning(UserWarning):
    """Something in a log that the user should know of. `check` gives the full account."""


def findings(data: Transitions) -> list[str]:
    """Each fault, as a sentence."""
    problems = []
    if np.ptp(data.rewards) == 0 and (data.terminated.all() or not data.terminated.any()):
        problems.append(f"Every reward is {data.rewards[0]:g}, so all actions are equally good.")
    rows, first = sample_rows(len(data)), np.append(True, data.episodes[1:] != data.episodes[:-1])
    outcomes = Outcomes.of(rows, data.encoded_actions[rows], data.rewards, first)
    sample = data.observations[rows].reshape(len(rows), -1)
    earns = () if data.formula is None else data.formula.names
    for j, name in plain_columns(data).items():
        column, labels = sample[:, j].astype(float), j in data.schema.categorical
        role = "action" if data.allowed is None and outcomes.marks_action(column) else None
        if name not in earns and (
            outcomes.copies_reward(column, labels) or outcomes.totals_reward(column)
        ):
            role = "reward"
        if role:
            problems.append(
                f"Column {name!r} gives away the {role}. Unless it is known before acting, leave "
                "it out of observation."
            )
    return problems + _label_problems(data)


def plain_columns(data: Transitions) -> dict[int, str]:
    """The place and name of each stacked column that is not part of an image."""
    small = [field.size <= _MOST_NUMBERS for field in data.schema.fields]
    places = np.flatnonzero(np.repeat(small, [field.size for field in data.schema.fields]))
    return {int(j): data.schema.columns[j] for j in places}


def _label_problems(data: Transitions) -> list[str]:
    space = data.action_space
    if not isinstance(space, DiscreteActions):
        return []
    counts = dict(zip(space.labels, data.action_counts(), strict=True))
    problems = []
    if untried := [repr(label) for label, count in counts.items() if not count]:
        problems.append(f"Actions never tried: {listing(untried)}.")
    words = {label_key(x): x for x in counts if isinstance(x, str) and not any(map(str.isdigit, x))}
    for key, label in () if isinstance(space, JointActions) else words.items():
        common = [k for k, other in words.items() if 0 < 10 * counts[label] < counts[other]]
        for near in difflib.get_close_matches(key, common, n=1, cutoff=0.75):
            problems.append(f"The rare action {label!r} may be a misspelling of {words[near]!r}.")
    return problems
