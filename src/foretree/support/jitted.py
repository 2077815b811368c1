"""`jax.jit`, with the compiled code kept on disk for later runs.

JAX's own disk cache is one setting for the whole process, which is the host program's to make. It
also writes in place, and never replaces an entry that a kill or a full disk has cut off.
"""

import hashlib
import inspect
import os
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.experimental import serialize_executable
from jaxlib import xla_client
from llvmlite.binding import get_host_cpu_features
from platformdirs import user_cache_path

from foretree.support.atomic import replacing
from foretree.support.errors import InputError

_MOST_BYTES = 2**28  # beyond this, the entries that were used longest ago go
_THREADS = "PJRT_NPROC"
_config: Any = jax.config


class jit:
    """Takes the place of `jax.jit`, as a decorator of functions that are slow to compile."""

    def __init__(
        self, function: Callable[..., Any], static_argnames: str | tuple[str, ...] = ()
    ) -> None:
        update_wrapper(self, function)
        self._static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
        self._jitted = jax.jit(function, static_argnames=self._static)
        self._signature = inspect.signature(function)
        self._compiled: dict[Any, Any] = {}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given = self._signature.bind(*args, **keywords).arguments
        static = {name: given.pop(name) for name in self._static if name in given}
        leaves, structure = jax.tree.flatten(given)
        kinds = tuple(getattr(x, "aval", None) or jax.typeof(x) for x in leaves)
        if _is_left_to_jax() or any(isinstance(x, jax.core.Tracer) for x in leaves):
            return self._jitted(**given, **static)
        key = structure, kinds, tuple(static.items()), (device := _device())
        with jax.default_device(device):
            if key not in self._compiled:
                self._compiled[key] = _compiled(self._jitted.lower(**given, **static), device)
            return jax.device_get(self._compiled[key](**jax.device_get(given)))

    def _cache_size(self) -> int:
        """As `jax.jit` gives it: how many variants have been called."""
        return len(self._compiled)


def _is_left_to_jax() -> bool:
    """Whether the host program has made its own choice about caching or compiling."""
    own_cache = _config.jax_compilation_cache_dir or not _config.jax_enable_compilation_cache
    return bool(own_cache or _config.jax_disable_jit)


def _device() -> Any:
    device = _config.jax_default_device or jax.default_backend()
    if not isinstance(device, str):
        return device
    return _one_thread() if device == "cpu" else jax.devices(device)[0]


@cache
def _one_thread() -> Any:
    """A CPU of our own. Between small products a pool's threads spin, which doubles the CPU time.

    XLA takes the size of a pool only from the environment, as it makes a client.
    """
    theirs, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.devices()[0]
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if theirs is None else {_THREADS: theirs})


def _compiled(lowered: Any, device: Any) -> Any:
    """From the disk if it is there and whole. Otherwise it is compiled, and stored if it can be."""
    machine = device, device.device_kind, device.client.platform_version, jax.device_count()
    options = jaxlib.__version__, os.environ.get("XLA_FLAGS"), get_host_cpu_features().flatten()
    program = lowered.as_text(), lowered.in_tree, lowered.out_tree, lowered.args_info
    name = hashlib.sha256(repr((program, machine, options)).encode()).hexdigest()
    folder = Path(os.environ.get("FORETREE_CACHE_DIR") or user_cache_path("foretree"), "networks")
    path = folder / name
    with suppress(OSError, pickle.UnpicklingError, jax.errors.JaxRuntimeError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            with suppress(OSError):
                path.touch()
            return serialize_executable.deserialize_and_load(
                stored[32:], lowered.in_tree, lowered.out_tree, device.client, [device]
            )
    compiled = lowered.compile()
    with suppress(OSError, InputError, ValueError, NotImplementedError):
        content = serialize_executable.serialize(compiled)[0]
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(hashlib.sha256(content).digest() + content)
        _trim(folder)
    return compiled


def _trim(folder: Path) -> None:
    total = 0
    for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > _MOST_BYTES and re.search("[0-9a-f]{64}$", path.name):
            path.unlink()
