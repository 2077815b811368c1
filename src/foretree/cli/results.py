"""What commands print and save, also when they are stopped."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import typer

import foretree as ft
from foretree.support.atomic import free_name, is_occupied
from foretree.support.errors import ForetreeError

_PARTIAL = "Learning stopped early, so this is the best policy until then."


@dataclass
class Result:
    """A command's result, as data for machines and as lines for people."""

    data: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def add(self, *lines: str, **data: Any) -> None:
        self.lines += lines
        self.data |= data

    def add_report(self, path: Path | None, subject: Any, rows: Any, **estimate: Any) -> None:
        if path is not None:
            ft.write_report(subject, rows, path, **estimate)
            self.add(f"Wrote the report to {path}.", report=str(path))

    def print(self, as_json: bool) -> None:
        emit(self.data, "\n".join(self.lines), as_json)


def emit(data: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(data, default=lambda value: value.tolist()) if as_json else text)


@contextmanager
def rescuing(part: str, what: str, save: Callable[[Any], str]) -> Iterator[None]:
    """Save the `part` that an error carries. A failure to do so must not hide why it stopped."""
    try:
        yield
    except BaseException as error:
        if (kept := getattr(error, part, None)) is not None:
            try:
                typer.echo(f"Stopped early. {save(kept)}", err=True)
            except (OSError, ForetreeError) as failure:
                message = f"Stopped early, and the {what} so far could not be saved: {failure}"
                typer.echo(message, err=True)
        raise


@contextmanager
def delivered(
    learn: Callable[[], "ft.Policy"], output: Path, as_json: bool
) -> Iterator[tuple["ft.Policy", Result]]:
    """Learn and save a policy. The block runs once that is safe, and may add to the result."""
    with rescuing("policy", "policy", lambda kept: _save_partial(kept, output)):
        policy = learn()
    policy.save(output)
    result, saved = Result({"output": str(output)}), f"Saved the policy to {output}."
    settings = dict(policy.settings)
    result.add(*policy.notes, actions=policy.actions, settings=settings, notes=policy.notes)
    if (curve := policy.learning_curve) is not None and len(curve):
        last = curve[-10:, 1]
        line = f"Mean return of the last {len(last)} of {len(curve)} episodes: {last.mean():.4g}."
        result.add(line, learning_curve=curve)
    result.add(saved)
    try:
        yield policy, result
    except BaseException:
        typer.echo(saved, err=True)
        raise
    result.print(as_json)


def _save_partial(policy: "ft.Policy", output: Path) -> str:
    """Never over a finished policy."""

    def is_free(path: Path) -> bool:
        with suppress(ForetreeError):
            return not is_occupied(path) or _PARTIAL in load_policy(path).notes
        return False

    beside = output.with_name(f"{output.stem}.partial{output.suffix}")
    path = next(filter(is_free, (output, beside)), free_name(beside))
    replace(policy, notes=(*policy.notes, _PARTIAL)).save(path)
    return f"The best policy so far is in {path}."


def load_policy(path: str | Path) -> "ft.Policy":
    """Unlike `foretree.load`, this refuses a model."""
    from foretree.policy.policy import load

    return load(path)
