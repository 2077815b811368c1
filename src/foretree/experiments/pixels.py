"""The experiments of Ernst, Marée and Wehenkel (2006): Figures 1 to 4."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foretree.envs.pixel_navigation import (
    CORNER,
    DISCOUNT,
    MOVES,
    SIDE,
    WINDOW,
    PixelNavigation,
)
from foretree.experiments.output import figure, markdown_table, spread
from foretree.learners.published.ernst import fitted_q_iteration
from foretree.policy.policy import Policy
from foretree.support.progress import progress_bar
from foretree.support.workers import task_results

FILES = ("results.md", *(f"figure-{number}.png" for number in range(1, 5)))
ITERATIONS = 10
SIZES = (500, 1000, 2000, 4000, 8000, 10_000)
DRAWN_SIZES = (500, 2000, 8000)
TILE_SIZES, TILE_TRANSITIONS = (1, 5, 10, 20, 25, 50), 2000
_GRID = 10 * np.indices((11, 11)).reshape(2, -1).T
_TRIANGLES = "^v<>"


def learn(env: PixelNavigation, size: int, seed: int, progress: bool | None = False) -> Policy:
    """The paper's run: ten iterations on `size` random one-step episodes."""
    data = env.sample(size, seed)
    return fitted_q_iteration(
        data, discount=DISCOUNT, iterations=ITERATIONS, seed=seed, progress=progress
    )


def demo(seed: int, size: int = 10_000) -> tuple[dict[str, Any], str]:
    """Learn from raw pixels once; the result as data and as text."""
    env, start = PixelNavigation(), time.perf_counter()
    policy = learn(env, size, seed, progress=None)
    seconds, score, optimum = time.perf_counter() - start, env.score(policy), env.optimal_score()
    text = (
        f"Learned to navigate from {size:,} transitions of 900 raw pixels in {seconds:.1f} s.\n"
        f"Score {score:.4f}; the optimum is {optimum:.4f} ({score / optimum:.1%})."
    )
    return {"score": score, "optimum": optimum, "transitions": size, "seconds": seconds}, text


class _Trial(NamedTuple):
    kind: str  #: "pixels", "position" or "tiles"
    size: int  #: the transitions; for "tiles", a tile's side
    seed: int


def _run(_: None, trial: _Trial) -> tuple[float, Any]:
    """A trial's score, with its count of distinct percepts or any actions to draw."""
    kind, size, seed = trial
    if kind == "tiles":
        env = PixelNavigation(tile_size=size, image_seed=seed)
        return env.score(learn(env, TILE_TRANSITIONS, seed)), env.observability().distinct
    env = PixelNavigation() if kind == "pixels" else PixelNavigation("position")
    policy = learn(env, size, seed)
    is_drawn = (kind, seed) == ("pixels", 0) and size in DRAWN_SIZES
    return env.score(policy), policy.act(env.observe(_GRID)) if is_drawn else None


def reproduce(
    folder: Path,
    seeds: int,
    sizes: tuple[int, ...] = SIZES,
    tile_sizes: tuple[int, ...] = TILE_SIZES,
) -> tuple[dict[str, Any], str]:
    """Write the four figures and `results.md` to `folder`; the numbers as data and as text."""
    folder.mkdir(parents=True, exist_ok=True)
    trials = [
        trial
        for seed in range(seeds)
        for kind, values in (("pixels", sizes), ("position", sizes), ("tiles", tile_sizes))
        for trial in (_Trial(kind, value, seed) for value in values)
    ]
    scores: dict[str, dict[int, list[float]]] = {"pixels": {}, "position": {}, "tiles": {}}
    distinct: dict[int, list[int]] = {}
    drawn = {}
    with progress_bar("Pixel navigation", len(trials), True) as advance:
        for trial, (score, detail) in zip(trials, task_results(_run, None, trials), strict=True):
            scores[trial.kind].setdefault(trial.size, []).append(score)
            if trial.kind == "tiles":
                distinct.setdefault(trial.size, []).append(detail)
            elif detail is not None:
                drawn[trial.size] = detail
            advance()

    _draw_task(folder / "figure-1.png")
    _draw_percept(folder / "figure-2.png", PixelNavigation())
    _draw_learning(folder / "figure-3.png", drawn, scores)
    with figure(folder / "figure-4.png", 1, 1, (5.5, 3.8)) as axes:
        _curves(axes, {f"{TILE_TRANSITIONS:,} transitions": scores["tiles"]}, "Tile size (pixels)")

    optimum = PixelNavigation.optimal_score()
    by_size = [
        [f"{n:,}", spread(scores["pixels"][n]), spread(scores["position"][n])] for n in sizes
    ]
    by_tile = [[n, spread(scores["tiles"][n]), f"{min(distinct[n]):,}"] for n in tile_sizes]
    text = "\n\n".join(
        [
            f"Scores: mean ± standard deviation over {seeds} seeds. The optimum is {optimum:.5f}.",
            markdown_table(["Transitions", "From pixels", "From positions"], by_size),
            markdown_table(["Tile size", "Score", "Distinct percepts (fewest) of 10,201"], by_tile),
        ]
    )
    (folder / "results.md").write_text(text + "\n", encoding="utf-8")
    result = {"optimum": optimum, **scores, "distinct_percepts": distinct, "output": str(folder)}
    return result, f"{text}\n\nThe figures and these tables are in {folder}."


def _square(axes: Any, title: str) -> None:
    axes.set(xlim=(-6, SIDE + 6), ylim=(-6, SIDE + 6), aspect="equal", title=title)
    axes.set(xticks=(0, 50, 100), yticks=(0, 50, 100))


def _draw_actions(axes: Any, chosen: np.ndarray, size: int) -> None:
    """A triangle for each chosen (grid point, action): white if it is optimal, else black."""
    optimal = PixelNavigation.optimal_actions()[_GRID[:, 0], _GRID[:, 1]]
    axes.set_facecolor("#c9d3dc")
    for action, marker in enumerate(_TRIANGLES):
        at = chosen[:, action]
        # Several optimal actions at one point each move a little their own way.
        points = _GRID[at] + (chosen[at].sum(axis=1, keepdims=True) > 1) * MOVES[action] / 12
        colours = np.where(optimal[at, action], "white", "black")
        axes.scatter(
            *points.T, s=size, marker=marker, c=colours, edgecolors="black", linewidths=0.6
        )


def _draw_task(path: Path) -> None:
    with figure(path, 1, 2, (9, 4.6)) as (task, policy):
        for low, pay in ((0, 2), (SIDE - CORNER, 1)):
            task.fill_between([low, low + CORNER], low, low + CORNER, color="#8fd19e")
            task.text(*[low + CORNER / 2] * 2, f"r = {pay}", ha="center", va="center")
        task.plot([0, SIDE, SIDE, 0, 0], [0, 0, SIDE, SIDE, 0], "black", linewidth=1)
        for step, name in zip(MOVES, ("up", "down", "left", "right"), strict=True):
            task.arrow(50, 50, *step, head_width=2.5, length_includes_head=True, color="black")
            task.text(*(50 + 1.3 * step), name, ha="center", va="center")
        _square(task, "(a) Moves and rewards")
        _draw_actions(policy, PixelNavigation.optimal_actions()[_GRID[:, 0], _GRID[:, 1]], 28)
        _square(policy, "(b) Optimal actions")


def _draw_percept(path: Path, env: PixelNavigation) -> None:
    position, grey = np.array([92, 43]), {"cmap": "gray", "vmin": 0, "vmax": 255}
    with figure(path, 1, 2, (9, 4.6)) as (image, percept):
        image.imshow(env.image, extent=(0, SIDE, 0, SIDE), **grey)
        corners = position + WINDOW / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
        image.plot(*corners.T, "red")
        image.plot(*position, "ro")
        image.set(title="The navigation image, and the agent")
        percept.imshow(env.observe(position), **grey)
        percept.set(title="Its 30 x 30 percept; black outside the image", xticks=(), yticks=())


def _draw_learning(path: Path, drawn: dict[int, np.ndarray], scores: Any) -> None:
    with figure(path, 1, len(drawn) + 1, (3.3 * (len(drawn) + 1), 3.4)) as axes:
        *maps, curves = np.atleast_1d(axes)
        for each, (size, actions) in zip(maps, drawn.items(), strict=True):
            _draw_actions(each, np.eye(4, dtype=bool)[actions], 55)
            _square(each, f"{size:,} transitions")
            each.set_xlabel("White: an optimal action")
        _curves(
            curves, {f"From {name}": scores[name] for name in ("pixels", "position")}, "Transitions"
        )


def _curves(axes: Any, curves: dict[str, dict[int, list[float]]], label: str) -> None:
    axes.axhline(PixelNavigation.optimal_score(), color="grey", linestyle="--", label="Optimum")
    for name, runs in curves.items():
        table = np.array(list(runs.values()))
        axes.plot(list(runs), table.mean(axis=1), "o-", markersize=4, label=name)
        axes.fill_between(list(runs), table.min(axis=1), table.max(axis=1), alpha=0.2)
    axes.set(xlabel=label, ylabel="Score (band: range over seeds)", ylim=(0.2, 1))
    axes.legend(loc="lower right")
