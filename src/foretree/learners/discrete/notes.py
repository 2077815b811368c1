"""What the default discrete learner tells the user of its choices."""

from collections.abc import Iterator

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import listing
from foretree.learners.discrete.effects import StageFit
from foretree.learners.discrete.problem import Problem, Round
from foretree.learners.discrete.stages import Stages, are_short
from foretree.regressors.stack import SIGNIFICANT

_NO_GAIN = (
    "Held-out rows show no gain, so the policy follows logged practice. More rows in which other "
    "actions are chosen at random could show one."
)
_KINDS = {
    "constant": "the same for all",
    "ridge": "linear in every column",
    "sparse": "from a few terms",
    "smooth": "from smooth curves",
    "trees": "from trees",
}


def of_stack(fits: list[StageFit], space: ActionSpace) -> tuple[str, ...]:
    """A note for each stage."""
    assert isinstance(space, DiscreteActions)
    said = [_of_stage(fit, space) for fit in fits]
    return tuple(said if len(said) == 1 else (f"Stage {n}: {x}" for n, x in enumerate(said, 1)))


def _of_stage(fit: StageFit, space: DiscreteActions) -> str:
    labels = [label for label, tried in zip(space.labels, fit.stage.tried, strict=True) if tried]
    if len(labels) == 1:
        return f"Only {labels[0]!r} was ever taken, so the policy follows logged practice."
    if fit.randomised and fit.single is not None:
        return (
            "Actions look randomised, and held-out rows show no group that needs its own. So the "
            f"policy takes the best single action, {labels[fit.single]!r}, wherever it may."
        )
    if not (fit.departs or fit.randomised):
        return _NO_GAIN
    shown = "show" if fit.evidence > SIGNIFICANT else "give only a weak sign of"
    shown += " who responds to which action" if fit.randomised else " where to depart from practice"
    shares = {kind: sum(w for k, w in fit.weights.items() if kind in k) for kind in _KINDS}
    parts = [f"{share:.0%} {_KINDS[kind]}" for kind, share in shares.items() if share >= 0.01]
    return f"Held-out rows {shown}. The fitted effects are {listing(parts)}."


def of_hidden_stages(problem: Problem) -> Iterator[str]:
    if are_short(problem) and Stages.of(problem) is None:
        yield (
            "Episodes are short, and no observed column tells their stages apart, so one rule "
            "serves them all. If the stage matters, name its column in observation, even if it is "
            "the time."
        )


def of_fits(count: int, settled: bool) -> str:
    return (
        f"{'Converged' if settled else 'Not converged'} after {count} rounds of policy iteration."
    )


def of_trees(problem: Problem, last: Round) -> Iterator[str]:
    yield from of_hidden_stages(problem)
    if last.smoothing is None:
        yield "The model filled in the actions that the log did not take."
    elif problem.face_value:
        yield "Rows are taken at face value: none disagree, and held-out rows show no noise."
    elif last.follows_practice:
        yield _NO_GAIN
    else:
        size, pooling, shrinkage = last.smoothing
        yield (
            f"Held-out rows were predicted best by nodes of {size} rows or more, with "
            f"{pooling:.0f} rows' weight on similar states and {shrinkage:g} on the state's mean."
        )
    if last.converged:
        yield f"Converged after {last.iterations} iterations."
    else:
        yield f"Not converged after {last.iterations} iterations: raise max_iterations."
