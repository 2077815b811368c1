"""The one way that foretree compiles a function."""

import hashlib
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from glob import escape
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache

_CONSTANTS = (int, float, tuple, np.generic, np.ndarray, np.dtype)


class _Cache(FunctionCache):
    """Numba's own goes by the kernel's file alone, though what it calls is compiled into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest(function.__module__)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk, the next run compiles again
            # Numba writes the index first, and reuses names. If it got no further, the new index
            # would vouch for the old code.
            if not self._cache_file._load_index():
                for stale in Path(self.cache_path).glob(
                    f"{escape(self._impl.filename_base)}.*.nbc"
                ):
                    stale.unlink()
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the result on disk, and release the GIL while running.

    Division by zero gives inf or NaN, as in NumPy.
    """
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        warnings.warn(
            "Compiled code cannot be cached, so each run compiles it again. "
            "Set NUMBA_CACHE_DIR to a folder that can be written.",
            stacklevel=1,
        )
    return compiled


#: For a kernel's helpers: they become part of it, and cannot be called from Python.
inline = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cache
def _digest(name: str) -> str:
    """A hash of all that can be compiled into a module's kernels.

    That is its file and the constants that it imports; and the same for each module of its package
    that it imports whole, or from which it takes compiled code.
    """
    digest, reached = hashlib.sha256(), list(dict.fromkeys([name, __name__]))
    for each in reached:
        module = sys.modules[each]
        digest.update(Path(str(module.__file__)).read_bytes())
        for key, value in sorted(vars(module).items()):
            if key.isupper() and isinstance(value, _CONSTANTS):
                digest.update(
                    repr(value.tolist() if isinstance(value, np.ndarray) else value).encode()
                )
            elif (home := _home(value, name.partition(".")[0])) and home not in reached:
                reached.append(home)
    return digest.hexdigest()


def _home(value: object, package: str) -> str | None:
    """The module of `package` that `value` brings within a kernel's reach, if any."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    if isinstance(value, type) or not str(name).startswith(f"{package}."):
        return None
    if isinstance(value, FunctionType):  # a plain one can be called only if its module overloads it
        uses = (getattr(each, "__module__", "") for each in vars(sys.modules[name]).values())
        return name if "numba.core.extending" in uses else None
    is_compiled = type(value).__module__.startswith("numba")
    return name if is_compiled or isinstance(value, ModuleType) else None
