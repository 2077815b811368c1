"""The errors that foretree raises on purpose. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class ForetreeError(Exception):
    """A failure whose message says what went wrong and what to try."""


class InputError(ForetreeError, ValueError):
    """A log, observation or setting that cannot be used."""


class PolicyFileError(ForetreeError, ValueError):
    """A policy that cannot be saved, or a file that cannot be loaded as one."""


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
