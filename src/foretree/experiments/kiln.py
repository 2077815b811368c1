"""A plant from one run: a made-up kiln, from its trend log to a model, a controller and reports.

Gas warms it through two lags and a dead time. A wet charge cools it, and so does a draught that
nobody measures. The operators' PI loop is tuned with caution, and its valve has a little dither.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.experiments.demo import Demo, command
from foretree.identification.identify import identify
from foretree.report import write_report

FILES = ("kiln.csv", "kiln.foretree", "kiln.html", "kiln-model.html")
ROWS, DEAD_TIME, GAIN = 4_000, 4, 3.0
ROLES = {"action": "gas", "time": "time", "episode": "per-file", "episode_end": "cutoff"}
REWARD = "-abs(next_temperature - setpoint)"

#: From a row's readings to the gas valve's opening, in percent.
Control = Callable[[dict[str, float]], Any]


def simulate(control: Control, steps: int, seed: int) -> pl.DataFrame:
    """A row a minute."""
    rng, rows, start = np.random.default_rng(seed), [], datetime(2025, 3, 3)
    pipe, burner, rise, wetness, draught, setpoint = [50.0] * DEAD_TIME, 0.0, 0.0, 0.0, 0.0, 600.0
    for step in range(steps):
        setpoint = float(rng.integers(56, 65) * 10) if step % 90 == 89 else setpoint
        row = {
            "temperature": round(600 + rise + 0.3 * rng.normal(), 1),
            "setpoint": setpoint,
            "moisture": round(12 + wetness, 2),
        }
        pipe.append(gas := round(float(np.clip(control(row), 0, 100).item()), 1))
        rows.append({"time": start + timedelta(minutes=step), **row, "gas": gas})
        burner += (GAIN * (pipe.pop(0) - 50) - burner) / 2
        rise += (burner - 5 * wetness - draught - rise) / 15
        wetness, draught = 0.98 * wetness + 0.3 * rng.normal(), 0.99 * draught + 0.2 * rng.normal()
    return pl.DataFrame(rows)


def operators(seed: int) -> Control:
    rng, integral = np.random.default_rng([seed, 1]), 50.0

    def control(row: dict[str, float]) -> float:
        nonlocal integral
        error = row["setpoint"] - row["temperature"]
        integral += 0.012 * error
        return integral + 0.18 * error + rng.normal()

    return control


def true_reward(control: Control, seed: int, steps: int = 1_440) -> float:
    """The mean reward of a step on a new day. With a real plant, nobody could know this."""
    day = simulate(control, steps, seed + 1)
    return -float(np.abs(day["temperature"][1:] - day["setpoint"][:-1]).mean())


def demo(folder: Path, seed: int, force: bool) -> tuple[dict[str, Any], str]:
    """Write `FILES`; the result as data and as text."""
    frame, page = simulate(operators(seed), ROWS, seed), folder / FILES[-1]
    learning = {"discount": 0.95, "max_move": 5, "seed": seed}
    run = Demo(frame, folder / FILES[0], ROLES | {"reward": REWARD}, learning, force)
    write_report(model := identify(run.data, seed=seed), run.data, page)
    truth, logged = (true_reward(x, seed) for x in (run.policy.controller().act, operators(seed)))
    found = [
        f"gain {each.gain.value:.2f} (truly {GAIN:g}), time constant "
        f"{each.time_constant.value:.0f} minutes, dead time {each.dead_time.value:.0f} minutes; "
        for each in model.responses.get("gas", {}).values()
    ]
    truly = f"{truth:.1f} a step and gain {truth - logged:+.1f}, by simulating a new day"
    return run.told(
        f"Learned to control a kiln from one made-up run of {ROWS:,} minutes",
        ("Per step", "Travel"),
        {"Truth": truly, "Model": f"{''.join(found[:1])}see {page}"},
        model_report=str(page),
        true_reward=truth,
        true_gain=truth - logged,
        commands=[command("identify", run.log, **ROLES, seed=seed, report=page), run.fit],
    )
