"""`foretree fit` and `foretree train`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.atomic import check_writable
from foretree.cli.output import Json, Seed, emit

if TYPE_CHECKING:
    from foretree.policy.policy import Policy

Discount = Annotated[float, typer.Option(help="What a reward one step later is worth, 0 to 1.")]
Output = Annotated[Path, typer.Option(help="Where to save the policy.")]
Horizon = Annotated[
    int | None, typer.Option(help="Steps to look ahead. Default: from model error.")
]


def fit(
    log: Path,
    discount: Discount,
    output: Output,
    seed: Seed = 0,
    horizon: Horizon = None,
    json: Json = False,
) -> None:
    """Learn a policy from a log."""
    import foretree as ft

    choices = _given(horizon=horizon)
    _deliver(
        lambda: ft.fit(ft.read_log(log), discount=discount, seed=seed, **choices), output, json
    )


def train(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, such as Pendulum-v1.")],
    steps: Annotated[int, typer.Option(help="Environment steps to spend.")],
    output: Output,
    discount: Discount = 0.99,
    seed: Seed = 0,
    horizon: Horizon = None,
    json: Json = False,
) -> None:
    """Learn a policy by trial and error."""
    import foretree as ft

    choices = _given(horizon=horizon)
    _deliver(
        lambda: ft.train(env, steps=steps, discount=discount, seed=seed, **choices), output, json
    )


def _given(**choices: Any) -> dict[str, Any]:
    return {name: value for name, value in choices.items() if value is not None}


def _deliver(learn: Callable[[], "Policy"], output: Path, as_json: bool) -> None:
    """Learn, save and describe a policy. A run that stops early still saves what it has."""
    check_writable(output)
    try:
        policy = learn()
    except BaseException as error:
        if (kept := getattr(error, "policy", None)) is not None:
            kept.save(output)
            typer.echo(f"Stopped early. The best policy so far is in {output}.", err=True)
        raise
    policy.save(output)
    result = {
        "output": str(output),
        "actions": policy.actions,
        "settings": dict(policy.settings),
        "notes": policy.notes,
    }
    lines = list(policy.notes)
    if (curve := policy.learning_curve) is not None and len(curve):
        result["learning_curve"] = curve
        last = curve[-10:, 1]
        lines.append(
            f"Mean return of the last {len(last)} of {len(curve)} episodes: {last.mean():.4g}."
        )
    emit(result, "\n".join([*lines, f"Saved the policy to {output}."]), as_json)
