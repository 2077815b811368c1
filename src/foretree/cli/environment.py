"""The environment that a command names: a registered one, or the user's own."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import gymnasium as gym
import typer

from foretree.cli.options import (
    Texts,
    keywords,
    repeatable,
)
from foretree.support.errors import ForetreeError, described, is_environments

Env = Annotated[
    str,
    typer.Argument(
        help="A Gymnasium id, such as Pendulum-v1; or MODULE:NAME for your own class, function "
        "or id, in a module that may be in this folder."
    ),
]
EnvArguments = Annotated[Texts, repeatable("--env-arg", "NAME=VALUE", "An environment keyword.")]


@contextmanager
def environment(name: str, arguments: list[str] | None) -> Iterator[gym.Env[Any, Any]]:
    """The environment, made now and closed afterwards."""
    from foretree.envs.experience import opened

    if ":" in name:
        sys.path.append(os.getcwd())  # last, so that no file here stands in for a library
    try:
        with opened(name, keywords(arguments, "--env-arg")) as made:
            yield made
    except (EOFError, BrokenPipeError) as error:
        # Typer would take a device's closed connection for a closed terminal, and say nothing.
        if is_environments(error):
            raise ForetreeError(described(error)) from error
        raise
