"""The one way that foretree compiles a function."""

import warnings
from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the result on disk, and release the GIL while running.

    Division by zero gives inf or NaN, as in NumPy.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        warnings.warn(
            "Compiled code cannot be cached, so each run compiles it again. "
            "Set NUMBA_CACHE_DIR to a folder that can be written.",
            stacklevel=1,
        )
        return njit(**options)(function)


#: For a kernel's helpers: they become part of it, and cannot be called from Python.
inline = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
