"""The whole path on a made-up dryer: from a CSV log to a policy, its estimate and its report.

Each batch takes four steps. Heat dries it and costs fuel; a hot product scorches, the more so the
finer its grade; moisture that is left at the end lowers the price. Operators go by moisture alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.experiments.demo import Demo, command

FILES = ("dryer.csv", "dryer.foretree", "dryer.html")
BATCHES, STEPS = 2000, 4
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


def demo(folder: Path, seed: int, force: bool) -> tuple[dict[str, Any], str]:
    """Write `FILES`; the result as data and as text."""
    rng = np.random.default_rng(seed)
    frame = simulate(operators(rng), BATCHES, rng)
    run = Demo(frame, folder / FILES[0], ROLES, {"discount": 1, "seed": seed}, force)
    truth = true_value(run.policy.act, rng)
    gain = truth - true_value(operators(rng), rng)
    return run.told(
        f"Learned to run a dryer from a made-up log of {BATCHES:,} batches",
        ("Value", "Logged", "Gain"),
        {"Truth": f"value {truth:.1f} and gain {gain:+.1f}, by simulating new batches"},
        true_value=truth,
        true_gain=gain,
        commands=[run.fit, command("act", run.saved, run.log, keep="batch,step")],
    )
