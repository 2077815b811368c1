"""What a step is worth: the user's formula or a learned reward, and bands to keep within."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions, JointActions
from foretree.data.cells import label_key
from foretree.data.formula import Formula
from foretree.data.names import resolved
from foretree.features.signals import Signals, nearest_category
from foretree.models.autoregression import Autoregression
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

Band = tuple[float, float]
#: Being outside a band by a tenth of the column's spread costs one spread of the reward.
_BAND_PENALTY = 10.0


@dataclass(frozen=True, eq=False)
class Objective:
    """A function of a step's signals: its observation's, its action's and its next observation's.

    Between labels, an action's flags are the chances of each, and the result is an expectation.
    """

    signals: Signals
    space: ActionSpace
    action_names: tuple[str, ...]
    #: A learned one reads a step's signals, and gives the user's units.
    reward: Formula | Autoregression
    keep: Mapping[str, Band]  #: the user's bands
    covered: Mapping[str, Band] = field(default_factory=dict)  #: those that the log's range sets

    def __post_init__(self) -> None:
        _ = self._operands, self._bands  # refuse unknown names now

    def with_formula(self, text: str) -> Self:
        """This objective with another reward."""
        columns = [*self.signals.schema.columns]
        known = [*columns, *self.action_names, *(f"next_{name}" for name in columns)]
        formula = Formula.parse(text)
        names = {name: resolved(name, known, "The reward") for name in formula.names}
        return replace(self, reward=formula.renamed(names))

    @cached_property
    def bands(self) -> list[tuple[str, Band]]:
        """Those of `keep`, then those of `covered`."""
        return [*self.keep.items(), *self.covered.items()]

    @cached_property
    def reads(self) -> np.ndarray:
        """The places, among a step's signals, of those that it needs. Calls take just these."""
        signals = self.signals
        if not isinstance(self.reward, Formula):
            return np.arange(len(signals) + signals.width)
        needed = [*self._operands.values(), self._bands[0], np.arange(signals.width, len(signals))]
        return np.unique(np.concatenate(needed))

    @cached_property
    def scale(self) -> float:
        """The reward's spread when every signal varies on its own, as much as it did in the log."""
        limits = np.hstack([self.signals.limits, self.signals.limits[:, : self.signals.width]])
        draws = np.random.default_rng(0).normal(size=(500, limits.shape[1])).clip(*limits)
        rewards = self.rewards(draws[:, self.reads])
        return float(np.nan_to_num(rewards, posinf=0, neginf=0).std()) or 1.0

    def __call__(self, values: Array) -> Array:
        """The reward less the cost of leaving the bands, for `values` (..., reads)."""
        return self.rewards(values) - self.penalties(values) if self.bands else self.rewards(values)

    def penalties(self, values: Array) -> Array:
        return _BAND_PENALTY * self.scale * self.violations(values).sum(axis=-1)

    def rewards(self, values: Array) -> Array:
        """The reward alone."""
        if not self.signals.is_flags:
            return self._rewards(values, None)
        # The labels get an axis in front, so that the terms without the action are computed once.
        axes = range(len(values.shape) - 1)
        chances = (values @ self._chances[:-1] + self._chances[-1]).transpose(len(axes), *axes)
        return (chances * self._rewards(values, (-1, *(1 for _ in axes)))).sum(axis=0)

    def violations(self, values: Array) -> Array:
        """(..., bands): how far outside each band the next observation is, in its spreads."""
        places, low, high = self._bands
        kept = np.take(values, self._at(places), axis=-1)
        return np.maximum(np.maximum(low - kept, kept - high), 0.0)

    def narrowed(self, margins: np.ndarray) -> Self:
        """With each band narrower on both sides by its signal's margin, but at most by half."""
        bands = []
        for (name, (low, high)), place in zip(self.bands, self._bands[0], strict=True):
            signal = place - len(self.signals)
            margin = min(margins[signal] / self.signals.scaler.scale[signal], (high - low) / 4)
            bands.append((name, (low + margin, high - margin)))
        count = len(self.keep)
        return replace(self, keep=dict(bands[:count]), covered=dict(bands[count:]))

    def confined(self, ranges: np.ndarray, outputs: np.ndarray) -> Self:
        """With the numbers among `outputs` held to their `ranges` (2, signals)."""
        signals, ends = self.signals, self.signals.scaler.unscaled(ranges).T.tolist()
        names = [signals.schema.columns[j] for j in signals.schema.numeric]
        return replace(self, covered={names[k]: tuple(ends[k]) for k in outputs if k < len(names)})

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings: dict[str, Any] = {x: bands_to_json(getattr(self, x)) for x in ("keep", "covered")}
        settings["action_names"] = self.action_names
        if isinstance(self.reward, Formula):
            return settings | {"formula": self.reward.to_json()}, {}
        return settings, self.reward.to_arrays()

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        signals: Signals,
        space: ActionSpace,
    ) -> Self:
        reward: Formula | Autoregression
        if "formula" in settings:
            reward = Formula.from_json(settings["formula"])
        else:
            reward = Autoregression.from_arrays(arrays, len(signals) + signals.width + 1)
        bands = (checked_bands(settings[each]) for each in ("keep", "covered"))
        return cls(signals, space, tuple(settings["action_names"]), reward, *bands)

    def _rewards(self, values: Array, labels: tuple[int, ...] | None) -> Array:
        """With `labels`, a shape, it is for each label in place of the action in `values`."""
        if isinstance(self.reward, Formula):
            columns = {name: read(values, labels) for name, read in self._readers.items()}
            rewards = self._coded(columns)
            return (
                rewards
                if np.shape(rewards) == values.shape[:-1]
                else rewards + 0.0 * values[..., 0]
            )
        if labels is not None:
            width, count = self.signals.width, len(self.signals)
            acted = np.pad(self.signals.codebook, ((0, 0), (width, width))).reshape(
                *labels, count + width
            )
            values = np.where((self.reads >= width) & (self.reads < count), acted, values)
        memories = self.reward.memory.at_rest(values.reshape(-1, values.shape[-1]))
        return self.reward.predict(memories, np.float32).reshape(values.shape[:-1])

    @cached_property
    def _readers(self) -> dict[str, Callable[[Array, Any], Array]]:
        return {name: self._reader(name, places) for name, places in self._operands.items()}

    def _reader(self, name: str, places: np.ndarray) -> Callable[[Array, Any], Array]:
        """What gives a column in the user's units, or a category's code."""
        signals, space, at = self.signals, self.space, self._at(places)
        scaler, first = signals.scaler.part(places % len(signals)), int(at[0])
        factor, shift = 1 / scaler.scale[0], scaler.shift[0]
        if name in self.action_names:
            column = self.action_names.index(name)
            if signals.is_flags:
                codes = np.arange(len(space))
                table = (
                    space.by_column(codes)[name]
                    if isinstance(space, JointActions)
                    else space.decode(codes)
                )
                return lambda _, labels: table.reshape(labels)
            if not isinstance(space, DiscreteActions):
                ends = space.in_units(np.array([[-1.0], [1.0]]))[:, column]
                factor, shift = factor * np.ptp(ends) / 2, shift * np.ptp(ends) / 2 + ends.mean()
        elif count := signals.schema.categorical.get(signals.columns[places[0] % len(signals)]):
            return lambda values, _: nearest_category(
                scaler.unscaled(np.take(values, at, axis=-1)), count
            )
        return lambda values, _: values[..., first] * factor + shift

    def _at(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(self.reads.searchsorted(places))

    @cached_property
    def _operands(self) -> dict[str, np.ndarray]:
        """For each name in the formula, its signals among a step's."""
        if not isinstance(self.reward, Formula):
            return {}
        signals, places = self.signals, dict[str, np.ndarray]()
        for j, name in enumerate(signals.schema.columns):
            places[f"next_{name}"] = np.flatnonzero(signals.columns == j) + len(signals)
        for j, name in enumerate(signals.schema.columns):
            places[name] = np.flatnonzero(signals.columns == j)
        for j, name in enumerate(self.action_names):
            places[name] = np.array([signals.width + (0 if len(signals.codebook) else j)])
        return {name: places[name] for name in self.reward.names}

    @cached_property
    def _coded(self) -> Formula:
        """The formula, comparing categories by their codes and labels in the log's spelling."""
        assert isinstance(self.reward, Formula)
        fields = {each.name: each for each in self.signals.schema.fields}

        def meaning(column: str, label: str) -> str | float:
            if found := fields.get(column) or fields.get(column.removeprefix("next_")):
                return float(np.nan_to_num(found.numbers(np.array([label], object))[0], nan=-1))
            labels = self.space.labels if isinstance(self.space, DiscreteActions) else ()
            alike = [x for x in labels if isinstance(x, str) and label_key(x) == label_key(label)]
            return label if label in labels or not alike else alike[0]

        return self.reward.relabelled(meaning)

    @cached_property
    def _chances(self) -> np.ndarray:
        """(reads + 1, labels): the affine map to each label's chance."""
        signals, chances = self.signals, np.zeros((len(self.reads) + 1, len(self.signals.codebook)))
        places = np.append(self._at(np.arange(signals.width, len(signals))), -1)
        chances[places] = np.linalg.inv(
            np.pad(signals.codebook, ((0, 0), (0, 1)), constant_values=1)
        )
        return chances

    @cached_property
    def _bands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places of the kept signals among a step's, and their standardized lows and highs."""
        schema = self.signals.schema
        numbers = [schema.columns[j] for j in schema.numeric]
        places = np.array([numbers.index(resolved(x, numbers, "keep")) for x, _ in self.bands], int)
        ends = np.reshape([band for _, band in self.bands], (-1, 2)).T
        low, high = self.signals.sensors.part(places).scaled(ends)
        return places + len(self.signals), low, high


def bands_to_json(keep: Mapping[str, Band]) -> dict[str, list[float | None]]:
    """The inverse of `checked_bands`."""
    return {name: [x if np.isfinite(x) else None for x in band] for name, band in keep.items()}


def checked_bands(keep: Any) -> dict[str, Band]:
    """The user's `keep`, with an infinite end for each None."""
    try:
        bands = {
            str(name): (
                -np.inf if low is None else float(low),
                np.inf if high is None else float(high),
            )
            for name, (low, high) in (keep or {}).items()
        }
    except (AttributeError, TypeError, ValueError):
        bands = {"": (np.nan, np.nan)}
    if not all(low < high for low, high in bands.values()):
        raise InputError(
            f"keep must give each column its low and then its high, such as "
            f"{{'inside': (20, 23)}}; not {keep!r}."
        )
    return bands
