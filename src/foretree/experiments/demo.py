"""The whole path on a made-up dryer: from a CSV log to a policy, its estimate and its report.

Each batch takes four steps. Heat dries it and costs fuel; a hot product scorches, the more so the
finer its grade; moisture that is left at the end lowers the price. Operators go by moisture alone.
"""

import shlex
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.evaluation.evaluate import evaluate
from foretree.learners.defaults import fit
from foretree.logs.read import read_log
from foretree.logs.write import write_table
from foretree.report import write_report
from foretree.support.atomic import write_beside
from foretree.support.errors import InputError
from foretree.support.text import titled

BATCHES, STEPS, DISCOUNT = 2000, 4, 1.0
HEAT, FUEL = np.array(["low", "medium", "high"]), np.array([0.0, 2.0, 6.0])
GRADES, SCORCHES_ABOVE = np.array(["coarse", "standard", "fine"]), np.array([100.0, 76.0, 58.0])
DEVIATING = 0.6  #: how often an operator picks a setting at random, which may be the usual one
ROLES = {"action": "heat", "reward": "profit", "episode": "batch", "episode_end": "terminal"}

#: From the batches' columns to each one's setting.
Chooser = Callable[[dict[str, np.ndarray]], np.ndarray]


def simulate(choose: Chooser, batches: int, rng: np.random.Generator) -> pl.DataFrame:
    """A row for each step of each batch."""
    grade, humidity = rng.integers(3, size=batches), rng.uniform(30, 70, batches)
    moisture, temperature = rng.uniform(10, 34, batches), rng.normal(55, 7, batches)
    steps = []
    for step in range(STEPS):
        seen = {
            "grade": GRADES[grade],
            "moisture": moisture.round(1),
            "temperature": temperature.round(1),
            "air_humidity": humidity.round(),
            "minutes_left": np.full(batches, 10 * (STEPS - step)),
        }
        heat = choose(seen)
        level = (heat[:, None] == HEAT).argmax(axis=1)
        temperature = 0.4 * temperature + 0.6 * (45 + 22 * level) + rng.normal(0, 2, batches)
        drying = 0.06 + 0.1 * level - (humidity - 50) / 2000 + rng.normal(0, 0.02, batches)
        moisture = moisture * (1 - drying)
        profit = -FUEL[level] - np.maximum(temperature - SCORCHES_ABOVE[grade], 0)
        if step == STEPS - 1:
            profit += 100 - 4 * np.maximum(moisture - 10, 0)
        profit = (profit + rng.normal(0, 1, batches)).round(2)
        keys = {"batch": 1 + np.arange(batches), "step": np.full(batches, step)}
        steps.append(pl.DataFrame(keys | seen | {"heat": heat, "profit": profit}))
    return pl.concat(steps).sort("batch", "step")


def operators(rng: np.random.Generator) -> Chooser:
    """More heat for a wetter batch, whatever its grade; but often they try something else."""

    def choose(seen: dict[str, np.ndarray]) -> np.ndarray:
        usual = np.digitize(seen["moisture"], [12, 20])
        deviates = rng.random(len(usual)) < DEVIATING
        return np.asarray(HEAT[np.where(deviates, rng.integers(3, size=len(usual)), usual)])

    return choose


def true_value(choose: Chooser, rng: np.random.Generator, batches: int = 10_000) -> float:
    """The mean profit of new batches. With a real plant, nobody could know this."""
    return float(simulate(choose, batches, rng)["profit"].sum() / batches)


def paths(folder: Path) -> list[Path]:
    """Where the log, the policy and the report go."""
    return [folder / f"dryer.{suffix}" for suffix in ("csv", "foretree", "html")]


def write_new_log(frame: pl.DataFrame, path: Path, force: bool) -> None:
    """Unless `force`, it replaces only its equal."""
    write = partial(write_table, frame)
    if force:
        write(path)
    elif (written := write_beside(path, write)) != path:
        written.unlink()
        raise InputError(f"{path} holds another log. Give another --output, or --force.")


def command_lines(*calls: tuple[list[Any], dict[str, Any]]) -> list[str]:
    """Each call's words and options, as a user would type them."""
    lines = []
    for words, options in calls:
        pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
        lines.append(shlex.join(map(str, ["foretree", *words, *chain(*pairs)])))
    return lines


def demo(
    folder: Path, seed: int, batches: int = BATCHES, force: bool = False
) -> tuple[dict[str, Any], str]:
    """Write the log, the policy and the report to `folder`; the result as data and as text."""
    folder.mkdir(parents=True, exist_ok=True)
    log, saved, page = paths(folder)
    rng = np.random.default_rng(seed)
    write_new_log(simulate(operators(rng), batches, rng), log, force)
    data = read_log(log, **ROLES)  # type: ignore[arg-type]
    policy = fit(data, discount=DISCOUNT, seed=seed)
    policy.save(saved)
    estimate = evaluate(policy, data, seed=seed)
    write_report(policy, data, page, estimate=estimate)
    truth = true_value(policy.act, rng)
    logged = true_value(operators(rng), rng)
    learning = {"discount": f"{DISCOUNT:g}", "seed": seed, "output": saved, "report": page}
    commands = command_lines(
        (["fit", log], ROLES | learning), (["act", saved, log], {"keep": "batch,step"})
    )
    lines = [
        ("Verdict", estimate.verdict),
        *(fact for fact in estimate.facts() if fact[0] in ("Value", "Logged", "Gain", "Reason")),
        ("Truth", f"value {truth:.1f} and gain {truth - logged:+.1f}, by simulating new batches"),
    ]
    text = (
        f"Learned to run a dryer from a made-up log of {batches:,} batches, {log}.\n"
        f"{titled(lines)}\nOpen {page} for the report.\n\nTo do the same yourself:\n  "
    ) + "\n  ".join(commands)
    result = {
        "log": str(log),
        "policy": str(saved),
        "report": str(page),
        "estimate": estimate.to_json(),
        "true_value": truth,
        "true_gain": truth - logged,
        "commands": commands,
    }
    return result, text
