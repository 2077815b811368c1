"""The same estimate within each subgroup of episodes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foretree.data.cells import suggestion
from foretree.data.schema import Schema
from foretree.data.split import LEAST_BLOCKS
from foretree.estimators.held_out import HeldOutPolicies, too_few
from foretree.estimators.trajectories import Trajectories
from foretree.evaluation.estimate import Estimate
from foretree.evaluation.gains import from_log
from foretree.support.errors import InputError

_MOST_VALUES = 12  #: a column of numbers with more is cut at its quartiles


def require_column(schema: Schema, by: str) -> None:
    if by not in schema.columns:
        hint = suggestion(str(by), schema.columns)
        raise InputError(f"by must name an observed column, not {by!r}. {hint}")


def with_subgroups(
    whole: Estimate, policies: list[HeldOutPolicies], by: str, rng: np.random.Generator
) -> Estimate:
    """Each subgroup is judged by its own episodes, with the policies that judged the whole."""
    parts = {}
    for name, members in _subgroups(policies[0].log, by):
        episodes = np.flatnonzero(members)
        if len(episodes) < LEAST_BLOCKS:
            shared = {x: getattr(whole, x) for x in ("baseline", "discount", "horizon")}
            parts[name] = Estimate(reason=too_few(len(episodes)), episodes=len(episodes), **shared)
        else:
            own = [each.on(episodes)._replace(notes=()) for each in policies]
            parts[name] = from_log(own, whole.discount, whole.horizon, rng, is_whole=False)
    return replace(whole, by=by, subgroups=parts)


def _subgroups(log: Trajectories, by: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's name and episodes. Later values may be effects of the actions, so starts count."""
    schema = log.data.schema
    values = log.data.observations[log.starts].reshape(len(log), -1)[:, schema.columns.index(by)]
    categories = next((field.categories for field in schema.fields if field.name == by), None)
    blank = np.isnan(values := values.astype(float))
    distinct = np.unique(values[~blank])
    if categories is not None or len(distinct) <= _MOST_VALUES:
        for value in distinct:
            yield f"{value:.15g}" if categories is None else categories[int(value)], values == value
    else:
        cuts = np.unique(np.quantile(values[~blank], [0.25, 0.5, 0.75], method="lower"))
        bands = np.where(blank, -1, np.searchsorted(cuts, values))
        for band in np.unique(bands[~blank]):
            low, high = np.quantile(values[bands == band], [0, 1])
            digits = 3 + max(0, int(np.log10(np.abs(distinct).max() / np.ptp(distinct))))
            yield f"{_plain(low, digits)} to {_plain(high, digits)}", bands == band
    if blank.any():
        yield "(blank)", blank


def _plain(value: float, digits: int) -> str:
    return np.format_float_positional(value, digits, fractional=False, trim="-")
