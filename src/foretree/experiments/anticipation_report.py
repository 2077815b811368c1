"""The figures and tables of the anticipation experiments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foretree.envs.khepera import Khepera
from foretree.envs.khepera.simulator import SimulatedRobot
from foretree.envs.khepera.task import TARGET_DISTANCE
from foretree.experiments.anticipation_runs import (
    BLOCK,
    OPTIMIZERS,
    TASKS,
    Outcome,
    baselines,
    by_horizon,
    regression_line,
    success_curve,
    success_rates,
)
from foretree.experiments.output import figure, markdown_table, spread

FAR = 350.0  #: mm from the pole at which Figure 3 is taken
_PERCENT = (-3, 103)


def report(folder: Path, runs: Sequence[Outcome]) -> tuple[dict[str, Any], str]:
    """Write the figures and `results.md` to `folder`; the numbers as data and as text."""
    _draw_camera(folder / "figures-3-4.png")
    _draw_learning(folder / "figure-5.png", runs)
    _draw_speeds(folder / "thruster.png", runs)
    cells = {(task, name): by_horizon(runs, task, name) for task in TASKS for name in OPTIMIZERS}
    horizons = sorted({run.trial.horizon for run in runs})
    header = ["Task", "Optimizer", *(f"Horizon {horizon}" for horizon in horizons)]

    def table(cell: Any) -> str:
        rows = [
            [task, OPTIMIZERS[name], *(cell(groups[horizon]) for horizon in horizons)]
            for (task, name), groups in cells.items()
        ]
        return markdown_table(header, rows)

    first, seeds = runs[0].trial, len({run.trial.seed for run in runs})
    fixed = {
        task: baselines(task, seeds * first.warmup)
        | {"Warm-up": 100 * np.mean([run.warmup_rate for run in runs if run.trial.task == task])}
        for task in TASKS
    }
    text = "\n\n".join(
        [
            f"Success (%) in the {first.episodes - first.warmup} episodes after a warm-up of "
            f"{first.warmup}: mean ± standard deviation over {seeds} seeds.",
            table(lambda group: spread(success_rates(group), 0)),
            "Slope of the regression line, in points per 10 episodes.",
            table(lambda group: f"{10 * regression_line(group)[0]:+.1f}"),
            f"Runs, of {seeds}, whose weights blew up. Their remaining episodes count as failures.",
            table(lambda group: sum(run.blew_up for run in group)),
            f"Success (%) without learning, over {seeds * first.warmup} episodes.",
            markdown_table(
                ["Task", *fixed["Khepera"]],
                [[task, *(f"{rate:.0f}" for rate in fixed[task].values())] for task in TASKS],
            ),
        ]
    )
    (folder / "results.md").write_text(text + "\n", encoding="utf-8")
    results = [
        {"task": task, "optimizer": name, "horizon": horizon, **_summary(group)}
        for (task, name), groups in cells.items()
        for horizon, group in groups.items()
    ]
    result = {"seeds": seeds, "episodes": first.episodes, "warmup": first.warmup}
    return (
        result | {"results": results, "without_learning": fixed, "output": str(folder)},
        f"{text}\n\nThe figures, these tables and every run are in {folder}.",
    )


def _summary(runs: Sequence[Outcome]) -> dict[str, Any]:
    slope, intercept = regression_line(runs)
    return {
        "success": success_rates(runs),
        "curve": success_curve(runs)[1],
        "slope": slope,
        "intercept": intercept,
        "blown_up": sum(run.blew_up for run in runs),
    }


def _draw_camera(path: Path) -> None:
    far = SimulatedRobot(np.random.default_rng(1), -FAR, 0, 0)
    readings = {
        f"Figure 3: {FAR:.0f} mm from the pole": far.picture(),
        f"Figure 4: the target picture, at {TARGET_DISTANCE:.0f} mm": Khepera().target.picture,
    }
    with figure(path, 1, 2, (9, 3)) as panels:
        for axes, (title, picture) in zip(panels, readings.items(), strict=True):
            axes.plot(picture, ".-", color="black", linewidth=1)
            axes.set(title=title, xlabel="Pixel", ylabel="Grey level", ylim=(0, 265))


def _draw_learning(path: Path, runs: Sequence[Outcome]) -> None:
    from matplotlib import colormaps

    with figure(path, 1, len(OPTIMIZERS), (10, 4.2)) as panels:
        for axes, (name, label) in zip(panels, OPTIMIZERS.items(), strict=True):
            groups = by_horizon(runs, "Khepera", name)
            colours = colormaps["viridis"](np.linspace(0, 0.9, len(groups)))
            for colour, (horizon, group) in zip(colours, groups.items(), strict=True):
                episodes, rates = success_curve(group)
                axes.plot(episodes, rates, "o:", color=colour, markersize=3, linewidth=1)
                line = np.polyval(regression_line(group), episodes)
                axes.plot(episodes, line, color=colour, linewidth=2, label=f"Horizon {horizon}")
            warmup = np.mean([run.warmup_rate for group in groups.values() for run in group])
            axes.axhline(100 * warmup, color="grey", linestyle="--", linewidth=1, label="Warm-up")
            axes.set(title=f"Khepera, {label}", xlabel="Episodes after the warm-up", ylim=_PERCENT)
            axes.set_ylabel(f"Success (%) per {BLOCK} episodes, with regression")
            axes.legend(loc="lower right", ncols=2 + len(groups) // 10, fontsize="small")


def _draw_speeds(path: Path, runs: Sequence[Outcome]) -> None:
    with figure(path, 1, len(OPTIMIZERS), (10, 4)) as panels:
        for axes, (name, label) in zip(panels, OPTIMIZERS.items(), strict=True):
            for speed, offset in (("fast", 0.95), ("slow", 1.05)):
                groups = by_horizon(runs, f"Thruster, {speed}", name)
                rates = np.array([success_rates(group) for group in groups.values()])
                places = offset * np.array(list(groups))
                blown = sum(run.blew_up for group in groups.values() for run in group)
                legend = f"{speed.title()}: {blown} of {rates.size} runs blew up"
                (mean,) = axes.plot(places, rates.mean(axis=1), "o-", label=legend)
                axes.plot(places, rates, ".", color=mean.get_color(), alpha=0.35)
            axes.set_xscale("log", base=2)
            axes.set_xticks(list(groups), list(map(str, groups)))
            axes.set(title=f"Thruster, {label}", xlabel="Horizon", ylim=_PERCENT)
            axes.set_ylabel("Success (%): the mean, and each seed")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize="small")
