"""The page on a model: free runs over the measurements, and step responses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions, require_transitions
from foretree.features.signals import in_order
from foretree.identification.responses import Response
from foretree.identification.simulation import columns_of
from foretree.identification.summary import caution, outcomes
from foretree.identification.system import SystemModel, log_digest
from foretree.report.drawing import short
from foretree.report.trends import Trends, over_time, trend

_PANELS, _RESPONSES, _STEPS, _WARMUP = 6, 12, 1_500, 50  # budgets
_SHOWN_LAGS = 5  # time constants: by then a first-order response is within 1% of its end


class FreeRun(NamedTuple):
    title: str
    words: str
    trends: Trends


class StepResponse(NamedTuple):
    title: str
    figures: list[tuple[str, str, str]]
    caution: str
    trends: Trends


def parts(model: SystemModel, data: Transitions | None) -> dict[str, Any]:
    """A log other than the model's own gets a free run too."""
    runs = list(_held_out(model))
    if data is not None:
        require_transitions(data)
        runs += [] if log_digest(data) == model.digest else [_on_log(model, data)]
    responses = [
        (f"{short(column)} after a step in {short(action)}", each)
        for action, columns in model.responses.items()
        for column, each in columns.items()
    ]
    return {
        "model": model,
        "outcomes": list(outcomes(model)),
        "runs": runs,
        "responses": [_response(*each, model.step_seconds) for each in responses[:_RESPONSES]],
        "more_responses": len(responses[_RESPONSES:]),
        "more_columns": len(model.moved[_PANELS:]),
    }


def _held_out(model: SystemModel) -> Iterator[FreeRun]:
    dynamics, stored = model.dynamics, model.free_runs
    signals, validation = dynamics.signals, dynamics.validation

    def by_column(rows: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The first row, and then what followed each."""
        later = np.vstack([rows[:1], rows])[:, : signals.width]
        later[1:, dynamics.mean.outputs] = outputs
        return columns_of(signals, signals.stacked(later))

    titles = "A typical stretch", "The worst stretch"
    for title, start, *run in zip(titles, *stored, strict=True):
        steps = 1 + np.flatnonzero(~np.isnan(run[1]).all(axis=1)).max(initial=0)
        rows, measured, predicted = (each[:steps] for each in run)
        half = validation.bands[validation.octave(1 + np.arange(len(rows)))]
        truth, middle = by_column(rows, measured), by_column(rows, predicted)
        low, high = by_column(rows, predicted - half), by_column(rows, predicted + half)
        bands = {name: (low[name], high[name]) for name in low}
        acted = np.vstack([rows, rows[-1:]])[:, signals.width :]
        words = f"From row {start + 1:,} of those used, for {len(rows):,} steps."
        yield FreeRun(title, words, _free_run(model, truth, middle, bands, acted))


def _on_log(model: SystemModel, data: Transitions) -> FreeRun:
    """Its longest episode."""
    data = in_order(data)[0]
    ids, lengths = np.unique(data.episodes, return_counts=True)
    data = data[np.flatnonzero(data.episodes == ids[lengths.argmax()])[:_STEPS]]
    warmup, signals = int(np.clip(len(data) // 10, 1, _WARMUP)), model.dynamics.signals
    simulation = model.simulation(data, warmup)
    truth, middle = columns_of(signals, simulation.logged), simulation.by_column(model.dynamics)
    acted = simulation.rows[:, signals.width :]
    words = f"{len(data):,} rows of its longest episode. The model was shown the first {warmup}."
    return FreeRun(
        "Another log", words, _free_run(model, truth, middle, model.band(data, warmup), acted)
    )


def _free_run(
    model: SystemModel,
    measured: dict[str, np.ndarray],
    predicted: dict[str, np.ndarray],
    bands: dict[str, tuple[np.ndarray, np.ndarray]],
    acted: np.ndarray,
) -> Trends:
    signals, space = model.dynamics.signals, model.objective.space
    if isinstance(space, DiscreteActions):
        labels = space.decode(signals.nearness(acted).argmax(axis=1))
        actions = {", ".join(model.objective.action_names): labels}
    else:
        low, high = np.array([space.low, space.high])
        amounts = low + (signals.actuators.unscaled(acted) + 1) / 2 * (high - low)
        actions = dict(zip(space.names, amounts.T, strict=True))
    panels = [
        trend(name, {"measured": measured[name], "own": predicted[name]}, bands.get(name))
        for name in model.moved[:_PANELS]
    ]
    panels += [trend(name, {"given": x}, held=True) for name, x in actions.items()][:_PANELS]
    return over_time(panels, len(acted), model.step_seconds)


def _response(title: str, response: Response, seconds: float | None) -> StepResponse:
    gain, lag, dead = response.gain, response.time_constant, response.dead_time
    shown = slice(max(round(dead.value + _SHOWN_LAGS * lag.value), 10) + 1)
    lines = {"own": response.curve[shown], "setpoint": response.first_order[shown]}
    panel = trend(f"Change, {response.step}", lines, list(response.band[:, shown]))
    figures = [("Gain", f"{gain.value:.3g}", f"95% interval {gain.low:.3g} to {gain.high:.3g}")]
    for name, (value, low, high) in (("Time constant", lag), ("Dead time", dead)):
        time = f"; about {float(f'{value * seconds:.3g}'):,.15g} s" if seconds else ""
        figures.append((name, f"{value:.3g} steps", f"{low:.3g} to {high:.3g}{time}"))
    figures = figures if response.settles else figures[-1:]
    trends = over_time([panel], len(lines["own"]), seconds)
    return StepResponse(title, figures, caution(response), trends)
