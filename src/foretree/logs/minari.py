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
        order = list(flattened(_parts(dataset.observation_space)))
        episodes = [_columns(each, order, name) for each in dataset.iterate_episodes()]
    except InputError:
        raise
    except ImportError as error:  # each way to store one has its own library
        raise MissingExtraError(f"Cannot read the Minari dataset {name}: {error}") from error
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise InputError(f"Cannot read the Minari dataset {name}: {error}") from error
    if not episodes:
        raise InputError(f"The Minari dataset {name} has no episodes.")
    first = [seen for seen, _ in episodes[0][0].values()]
    schema = Schema(
        tuple(Field(key, seen.shape[1:]) for key, seen in zip(order, first, strict=True)),
        stacked_type(seen.dtype for seen in first),
    )
    layout = LogLayout(schema, None)
    with suppress(InputError):  # one without bounds leaves them to the log, or to the user
        names = spread_names("action", dataset.action_space.shape or ())
        layout = LogLayout(
            schema, declared_space(dataset.action_space, tuple(names) * (len(names) > 1))
        )
    if any(rest.keys() != episodes[0][1].keys() for _, rest in episodes):
        raise InputError(f"{name}: only some episodes have an action_mask.")
    arrays = {key: np.concatenate([rest[key] for _, rest in episodes]) for key in episodes[0][1]}
    for key, field in zip(order, layout.fields, strict=True):
        for side, prefix in enumerate(("", "next_")):
            arrays[prefix + field.name] = np.concatenate([seen[key][side] for seen, _ in episodes])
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
    """A space's parts in the form of an observation, in the space's order."""

    def nested(each: Any) -> Any:
        inner = getattr(each, "spaces", None)
        if inner is None:
            return None
        pairs = inner.items() if hasattr(inner, "items") else enumerate(inner)
        return {key: nested(value) for key, value in pairs}

    return nested(space) or {UNNAMED: None}


def _columns(
    episode: Any, order: list[str], name: str
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], dict[str, np.ndarray]]:
    """Each field's observations and next observations, and the other columns."""
    steps, seen = len(episode.rewards), episode.observations
    named = flattened(seen) if isinstance(seen, dict | tuple) else {UNNAMED: seen}
    mask = (episode.infos or {}).get("action_mask")
    for values in [*named.values(), *([] if mask is None else [mask])]:
        if len(values) != steps + 1:
            raise InputError(
                f"{name}: episode {episode.id} has {steps} actions and {len(values)} observations "
                f"or masks; Minari's format needs {steps + 1}."
            )
    arrays = {key: np.asarray(named[key]) for key in order}
    masks = {} if mask is None else {"allowed_actions": mask[:-1], "next_allowed_actions": mask[1:]}
    return {key: (values[:-1], values[1:]) for key, values in arrays.items()}, {
        **{key: np.asarray(flags, bool) for key, flags in masks.items()},
        "episode": np.full(steps, episode.id),
        "step": np.arange(steps),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
