"""`check`: what a log holds, and what is wrong with it."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import listing
from foretree.data.names import NOTHING
from foretree.data.transitions import Reading, Transitions
from foretree.logs.findings import LogWarning, findings, plain_columns
from foretree.logs.footage import abridged
from foretree.logs.read import read_log
from foretree.models.overlap import variety
from foretree.support.errors import InputError
from foretree.support.text import titled


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `check`. Print it, or read its fields."""

    rows: int
    transitions: int
    episodes: int
    terminated: int  #: episodes that ended; the others were cut off
    dropouts: int  #: episodes whose end is not known
    returns: dict[str, float]  #: mean, min and max over episodes, undiscounted
    action_kind: str  #: "discrete" or "continuous"
    actions: dict[str, Any]  #: each label's count, or each number's bounds
    observation: list[str]
    categories: dict[str, int]
    blanks: list[str]
    constant: list[str]
    left_out: dict[str, str]
    unused: dict[str, int]
    duplicates: int  #: transitions equal to an earlier one
    overlap: str
    notes: list[str]
    problems: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        if self.action_kind == "discrete":
            actions = listing((f"{label} ({n:,})" for label, n in self.actions.items()), 40)
        else:
            actions = listing(
                f"{x} from {low:g} to {high:g}" for x, (low, high) in self.actions.items()
            )
        kinds = {name: f" ({count:,} categories)" for name, count in self.categories.items()}
        reasons: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            reasons.setdefault(reason, []).append(name)
        cut_off = self.episodes - self.terminated - self.dropouts
        lines = [
            ("Rows", f"{self.rows:,}, which make {self.transitions:,} transitions"),
            ("Episodes", f"{self.episodes:,}: {self.terminated:,} ended, {cut_off:,} cut off"),
            (
                "Dropouts",
                f"{self.dropouts:,}; the others are weighted to stand for them"
                * bool(self.dropouts),
            ),
            ("Returns", "mean {mean:.6g}, from {min:.6g} to {max:.6g}".format(**self.returns)),
            ("Actions", f"{self.action_kind}: {actions}"),
            ("Observation", listing((x + kinds.get(x, "") for x in self.observation), 20)),
            *(("Left out", f"{listing(names)} ({why})") for why, names in reasons.items()),
            ("Blank cells", listing(self.blanks)),
            ("Constant", listing(self.constant)),
            ("Duplicates", f"{self.duplicates:,} repeated transitions" if self.duplicates else ""),
            ("Overlap", self.overlap),
            *(("Note", note) for note in self.notes[:6]),
            ("Note", f"... and {len(self.notes) - 6:,} more" if len(self.notes) > 6 else ""),
            *(("Problem", problem) for problem in self.problems),
            ("Problems", "" if self.problems else "none found"),
        ]
        return titled(lines)


def check(source: Any, **options: Any) -> Report:
    """Describe a log and its faults. Takes `Transitions`, or the arguments of `read_log`."""
    if not isinstance(source, Transitions):
        with warnings.catch_warnings(action="ignore", category=LogWarning):
            source = read_log(source, **options)
    elif options:
        raise InputError(f"These are Transitions already, so {listing(options)} cannot apply.")
    data, space = source, source.action_space
    reading = data.reading or Reading(len(data))
    returns = reading.returns
    if returns is None:
        returns = np.bincount(np.unique(data.episodes, return_inverse=True)[1], data.rewards)
    known = np.nan_to_num(returns) if np.isnan(returns).all() else returns[~np.isnan(returns)]
    actions: dict[str, Any]
    if isinstance(space, DiscreteActions):
        counts = data.action_counts().tolist()
        actions = dict(zip(map(str, space.labels), counts, strict=True))
    else:
        actions = dict(zip(space.names, zip(space.low, space.high, strict=True), strict=True))
    fields, data = data.schema.fields, abridged(data)
    rows = data.observations.reshape(len(data), -1)
    columns = plain_columns(data)
    rows = rows if len(columns) == rows.shape[1] else rows[:, list(columns)]
    low, high, blank = np.fmin.reduce(rows), np.fmax.reduce(rows), np.isnan(rows).any(axis=0)
    names = np.array(list(columns.values()), object)
    tried = variety(data)
    problems = tried.problems + findings(data)
    return Report(
        rows=reading.rows,
        transitions=len(data),
        episodes=len(returns),
        terminated=int(data.terminated.sum()),
        dropouts=reading.dropouts,
        returns={key: float(getattr(known, key)()) for key in ("mean", "min", "max")},
        action_kind="discrete" if isinstance(space, DiscreteActions) else "continuous",
        actions=actions,
        observation=[f"{f.name}{list(f.shape) or ''}" for f in fields],
        categories={f.name: len(f.categories) for f in data.schema.fields if f.categories},
        blanks=names[blank].tolist(),
        constant=names[(((low == high) & ~blank) | np.isnan(low)) & (names != NOTHING)].tolist(),
        left_out=reading.left_out,
        unused={reason: count for reason, (count, _) in reading.unused.items()},
        duplicates=_duplicates(data),
        overlap=tried.summary,
        notes=reading.unused_messages(harmless=True) + reading.notes,
        problems=reading.unused_messages(harmless=False) + reading.problems + problems,
    )


def _duplicates(data: Transitions) -> int:
    """How many rows repeat an earlier one, by a 64-bit hash of each."""
    rng, marks = np.random.default_rng(0), np.zeros(len(data), np.uint64)
    marks += 0 if data.origins is None else data.origins
    for part in (data.observations, data.next_observations, data.encoded_actions, data.rewards):
        bits = part.reshape(len(data), -1).view(f"u{part.itemsize}")
        weights = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
        step = 1 + 2**20 // bits.shape[1]
        for start in range(0, len(data), step):
            block = bits[start : start + step].astype(np.uint64)
            marks[start : start + step] += (block ^ (block >> 32)) @ weights
    marks.sort()
    return int((marks[1:] == marks[:-1]).sum())
