"""A policy file's container: safetensors arrays, and one JSON entry with a version and a hash."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from foretree.support.atomic import PathLike, replacing
from foretree.support.errors import PolicyFileError

FORMAT_VERSION = 2
SYSTEM = "system model"  #: the one kind of file that holds no policy
_ENTRY = "foretree"


def write(path: PathLike, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Store `header` and `arrays`. The same contents always give the same bytes."""
    # safetensors writes wrong values for strided arrays, without an error.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = json.loads(json.dumps(header, default=lambda value: value.tolist()))
    entry = {"format": FORMAT_VERSION, "sha256": _digest(header, arrays), "policy": header}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, {_ENTRY: json.dumps(entry, sort_keys=True)}))


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that `write` stored, verified."""
    Path(path).open("rb").close()  # the system's own message for a missing or unreadable file
    try:
        with safe_open(path, "numpy") as file:
            entry = json.loads(file.metadata()[_ENTRY])
            newer = entry["format"] > FORMAT_VERSION
            arrays = {} if newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = newer or (
            entry["format"] in range(1, FORMAT_VERSION + 1)
            and entry["sha256"] == _digest(entry["policy"], arrays)
        )
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise PolicyFileError(
            f"{path} is not a foretree policy, or is damaged or cut off."
        ) from error
    if newer:
        raise PolicyFileError(
            f"{path} is in the newer format {entry['format']}; this foretree reads up to format "
            f"{FORMAT_VERSION}. Upgrade foretree."
        )
    if not intact:
        raise PolicyFileError(f"{path} is damaged: its contents do not match its checksum.")
    return entry["policy"], arrays


def under(folder: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays called `folder/name`, by name."""
    prefix = folder + "/"
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _digest(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def grouped(groups: dict[str, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The inverse of `under`, for several folders."""
    return {
        f"{folder}/{name}": a for folder, arrays in groups.items() for name, a in arrays.items()
    }
