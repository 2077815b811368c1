"""The errors that foretree raises on purpose. The command line prints them without a traceback."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class ForetreeError(Exception):
    """A failure whose message says what went wrong and what to try."""


class InputError(ForetreeError, ValueError):
    """A log, observation or setting that cannot be used."""


class PolicyFileError(ForetreeError, ValueError):
    """A policy that cannot be saved, or a file that cannot be loaded as one."""


class DivergenceError(ForetreeError, ArithmeticError):
    """Learning produced numbers that are not finite. `policy` is the last good one, if any."""

    policy: Any = None


class MissingExtraError(ForetreeError, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of foretree's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module}. In a checkout of foretree, run: pip install ".[{extra}]"'
        ) from error


def require_whole(name: str, value: object, minimum: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


@contextmanager
def keeping(best_so_far: Callable[[], object]) -> Iterator[None]:
    """Attach the best policy so far, as `policy`, to Ctrl-C or any error that ends the block."""
    try:
        yield
    except BaseException as error:
        if (policy := best_so_far()) is not None or not hasattr(error, "policy"):
            vars(error)["policy"] = policy
        raise
