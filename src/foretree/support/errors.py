"""The errors that foretree raises on purpose. The command line prints them without a traceback."""

import importlib
import re
import traceback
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


class CheckpointError(ForetreeError, ValueError):
    """A checkpoint that is another run's, in use, or unreadable."""


class ClusterError(ForetreeError, RuntimeError):
    """A Dask cluster that cannot do the work."""


class MissingExtraError(ForetreeError, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of foretree's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, from the extra foretree[{extra}]. Run: {_installer(extra)}"
        ) from error


def _installer(extra: str) -> str:
    """A command that names the extra's packages, and so works wherever foretree came from."""
    from importlib.metadata import PackageNotFoundError, requires

    try:
        parts = [line.partition(";") for line in requires("foretree") or ()]
    except PackageNotFoundError:  # a checkout that was never installed
        parts = []
    wanted = [name.strip() for name, _, marker in parts if re.search(f"['\"]{extra}['\"]", marker)]
    return "pip install " + " ".join(f'"{name}"' for name in wanted or [f".[{extra}]"])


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


def blame_environment(error: Exception, when: str) -> None:
    """Mark an error as the environment's own. It keeps its type, for callers that catch it."""
    if not isinstance(error, ForetreeError):
        vars(error)["raised_by_environment"] = when
        error.add_note(f"The environment raised this {when}.")


def is_environments(error: Exception) -> bool:
    return hasattr(error, "raised_by_environment")


def described(error: Exception) -> str | None:
    """One line on a failure that is no fault in foretree; None for any other."""
    if is_environments(error):
        when = vars(error)["raised_by_environment"]
        place = traceback.extract_tb(error.__traceback__)[-1]
        return (
            f"The environment raised {type(error).__name__} {when}"
            f"{': ' * bool(str(error))}{error} ({place.filename}, line {place.lineno})"
        )
    if isinstance(error, ForetreeError | OSError | MemoryError):
        return str(error) or "out of memory."
    return None
