"""Maire's experiments: Figures 3 to 5, and the thruster's speed against the horizon."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from foretree.experiments.anticipation_report import report
from foretree.experiments.anticipation_runs import OPTIMIZERS, TASKS, Condition, Outcome, run_all
from foretree.policy.networks import MAX_HORIZON
from foretree.support.atomic import check_writable
from foretree.support.errors import InputError, require_whole
from foretree.support.parallel import thread_count
from foretree.support.progress import progress_bar

FILES = ("runs.jsonl", "results.md", "figures-3-4.png", "figure-5.png", "thruster.png")
HORIZONS = (1, 2, 4, 8, 16)
WARMUP = 50


def reproduce(
    folder: Path,
    seeds: int,
    episodes: int,
    warmup: int | None = None,
    horizons: Sequence[int] = HORIZONS,
    n_jobs: int | None = None,
) -> tuple[dict[str, Any], str]:
    """Run each task, optimizer, horizon and seed, and report. `episodes` includes the warm-up."""
    require_whole("seeds", seeds)
    warmup = min(max(1, episodes // 2), WARMUP) if warmup is None else warmup
    require_whole("warmup", warmup)
    if episodes <= warmup:
        raise InputError(f"episodes ({episodes}) includes warmup ({warmup}), so must be larger.")
    if not horizons or not all(1 <= horizon <= MAX_HORIZON for horizon in horizons):
        raise InputError(f"Each horizon must be from 1 to {MAX_HORIZON:,}; got {list(horizons)}.")
    processes = thread_count(n_jobs)
    trials = [
        Condition(task, optimizer, horizon, seed, warmup, episodes)
        for seed, task, optimizer, horizon in product(
            range(seeds), TASKS, OPTIMIZERS, sorted(set(horizons))
        )
    ]
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(log_path := folder / "runs.jsonl")
    runs = []
    with (
        progress_bar("Anticipation", len(trials), True) as advance,
        log_path.open("w", encoding="utf-8") as log,
    ):
        for run in run_all(trials, processes):
            runs.append(run)
            print(json.dumps(_record(run)), file=log, flush=True)  # kept if the sweep is stopped
            advance()
    return report(folder, runs)


def _record(run: Outcome) -> dict[str, Any]:
    outcome = {"warmup_rate": run.warmup_rate, "blew_up": run.blew_up}
    return run.trial._asdict() | outcome | {"successes": list(map(int, run.successes))}
