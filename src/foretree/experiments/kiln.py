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

from foretree.evaluation.evaluate import evaluate
from foretree.experiments.demo import command_lines, write_new_log
from foretree.identification.identify import identify
from foretree.learners.defaults import fit
from foretree.logs.read import read_log
from foretree.report import write_report
from foretree.support.text import titled

ROWS, DISCOUNT, DEAD_TIME, GAIN, MAX_MOVE = 4_000, 0.95, 4, 3.0, 5
ROLES = {
    "action": "gas",
    "time": "time",
    "episode": "per-file",
    "episode_end": "cutoff",
}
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


def paths(folder: Path) -> list[Path]:
    """Where the log, the policy, its report and the model's report go."""
    return [folder / f"kiln{end}" for end in (".csv", ".foretree", ".html", "-model.html")]


def demo(folder: Path, seed: int, force: bool = False) -> tuple[dict[str, Any], str]:
    """Write the files of `paths`; the result as data and as text."""
    log, saved, page, model_page = paths(folder)
    write_new_log(simulate(operators(seed), ROWS, seed), log, force)
    data = read_log(log, reward=REWARD, **ROLES)  # type: ignore[arg-type]
    model = identify(data, seed=seed)
    write_report(model, data, model_page)
    policy = fit(data, discount=DISCOUNT, seed=seed, max_move=MAX_MOVE)
    policy.save(saved)
    estimate = evaluate(policy, data, seed=seed)
    write_report(policy, data, page, estimate=estimate)
    truth, logged = (true_reward(x, seed) for x in (policy.controller().act, operators(seed)))
    learning = {"reward": REWARD, "discount": DISCOUNT, "max_move": MAX_MOVE, "seed": seed}
    commands = command_lines(
        (["identify", log], ROLES | {"seed": seed, "report": model_page}),
        (["fit", log], ROLES | learning | {"output": saved, "report": page}),
    )
    found = [
        f"gain {each.gain.value:.2f} (truly {GAIN:g}), time constant "
        f"{each.time_constant.value:.0f} minutes, dead time {each.dead_time.value:.0f} minutes"
        for each in model.responses.get("gas", {}).values()
    ]
    lines = [
        *(("Model", each) for each in found[:1]),
        ("Verdict", estimate.verdict),
        *(fact for fact in estimate.facts() if fact[0] in ("Per step", "Travel", "Reason")),
        ("Truth", f"{truth:.1f} a step and gain {truth - logged:+.1f}, by simulating a new day"),
    ]
    text = (
        f"Learned to control a kiln from one made-up run of {ROWS:,} minutes, {log}.\n"
        f"{titled(lines)}\nOpen {model_page} and {page} for the reports.\n\n"
        "To do the same yourself:\n  "
    ) + "\n  ".join(commands)
    result = {
        "log": str(log),
        "policy": str(saved),
        "report": str(page),
        "model_report": str(model_page),
        "estimate": estimate.to_json(),
        "true_reward": truth,
        "true_gain": truth - logged,
        "commands": commands,
    }
    return result, text
