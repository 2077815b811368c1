"""Minari datasets."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foretree.data.actions import declared_space
from foretree.data.names import UNNAMED, flattened, spread_names
from foretree.data.schema import Field, Schema, stacked_type
from foretree.logs.arrays import part_of_arrays
from foretree.logs.layout import LogLayout
from foretree.logs.options import Options
from foretree.logs.table import Part
from foretree.support.errors import InputError, MissingExtraError, import_extra

PREFIX = "minari:"


def dataset_folder(source: str | Path) -> Path | None:
    """Where a dataset's files are, given its folder or its id; None if it is neither."""
    text = str(source)
    folders = [Path(source), Path(source, "data")]
    if text.startswith(PREFIX) or (not folders[0].exists() and text.rpartition("-v")[2].isdigit()):
        root = import_extra("minari.storage", "minari").get_dataset_path()
        folders = [root / text.removeprefix(PREFIX) / "data"]
    for folder in folders:
        if (folder / "metadata.json").is_file() and not any(folder.glob("*.csv")):
            return folder
    if text.startswith(PREFIX):
        raise InputError(f"There is no local Minari dataset {text.removeprefix(PREFIX)!r}.")
    return None


def read_minari(source: Any) -> Part:
    """A `MinariDataset`, or the one in a folder."""
    name = str(source if isinstance(source, Path) else source.id)
    try:
        dataset = _opened(source) if isinstance(source, Path) else source
        order = list(flattened(_parts(dataset.observation_space) or {UNNAMED: None}))
        episodes = list(dataset.iterate_episodes())
    except InputError:
        raise
    except ImportError as error:  # each way to store one has its own library
        raise MissingExtraError(f"Cannot read the Minari dataset {name}: {error}") from error
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise InputError(f"Cannot read the Minari dataset {name}: {error}") from error
    if not episodes:
        raise InputError(f"The Minari dataset {name} has no episodes.")
    first = _observations(episodes[0])
    fields = tuple(Field(key, first[key].shape[1:]) for key in order)
    layout = LogLayout(Schema(fields, stacked_type(x.dtype for x in first.values())), None)
    with suppress(InputError):  # one without bounds leaves them to the log, or to the user
        names = tuple(spread_names("action", dataset.action_space.shape or ()))
        space = declared_space(dataset.action_space, names * (len(names) > 1))
        layout = replace(layout, action_space=space)
    columns = dict(zip(order, (field.name for field in layout.fields), strict=True))
    rows = [_columns(each, columns, name) for each in episodes]
    if any(each.keys() != rows[0].keys() for each in rows):
        raise InputError(f"{name}: only some episodes have an action_mask.")
    arrays = {key: np.concatenate([each[key] for each in rows]) for key in rows[0]}
    part = part_of_arrays(arrays, name, Options(observation=tuple(arrays)))
    return replace(part, layout=layout.to_text())


def _opened(folder: Path) -> Any:
    minari = import_extra("minari", "minari")
    metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError(
            f"{folder} does not state its spaces, so Minari would run the code that it names to "
            "find them. If you trust it, open it with Minari and pass the dataset to read_log."
        )
    return minari.MinariDataset(folder)


def _parts(space: Any) -> Any:
    """A space's parts in the form of an observation, in the space's order; None if it has none."""
    inner = getattr(space, "spaces", {})
    pairs = inner.items() if hasattr(inner, "items") else enumerate(inner)
    return {key: _parts(part) for key, part in pairs} or None


def _observations(episode: Any) -> dict[str, np.ndarray]:
    seen = episode.observations
    named = flattened(seen) if isinstance(seen, dict | tuple) else {UNNAMED: seen}
    return {key: np.asarray(values) for key, values in named.items()}


def _columns(episode: Any, names: dict[str, str], source: str) -> dict[str, np.ndarray]:
    """`names` gives each observed field's column."""
    steps, seen = len(episode.rewards), _observations(episode)
    states = {name: seen[key] for key, name in names.items()}
    if (mask := (episode.infos or {}).get("action_mask")) is not None:
        states["allowed_actions"] = np.asarray(mask, bool)
    columns = {
        "episode": np.full(steps, episode.id),
        "step": np.arange(steps),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
    for name, values in states.items():
        if len(values) != steps + 1:
            raise InputError(
                f"{source}: episode {episode.id} has {steps} actions and {len(values)} "
                f"observations or masks; Minari's format needs {steps + 1}."
            )
        columns |= {name: values[:-1], f"next_{name}": values[1:]}
    return columns
