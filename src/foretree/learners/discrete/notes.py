"""What the default discrete learner tells the user of its choices."""

from collections.abc import Iterator

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import listing
from foretree.learners.discrete.effects import StageFit
from foretree.learners.discrete.problem import Problem, Round

_MORE_DATA = "More rows in which other actions are chosen at random could show one."
_KINDS = {
    "constant": "the same for all",
    "ridge": "linear in every column",
    "sparse": "from a few terms",
    "smooth": "from smooth curves",
    "trees": "from trees",
}


def of_stack(fits: list[StageFit], space: ActionSpace, ranks_anyway: bool) -> tuple[str, ...]:
    """A note for each stage."""
    assert isinstance(space, DiscreteActions)
    said = [_of_stage(fit, space, ranks_anyway) for fit in fits]
    return tuple(said if len(said) == 1 else (f"Stage {n}: {x}" for n, x in enumerate(said, 1)))


def _of_stage(fit: StageFit, space: DiscreteActions, ranks_anyway: bool) -> str:
    labels = [label for label, tried in zip(space.labels, fit.stage.tried, strict=True) if tried]
    if len(labels) == 1:
        return f"Only {labels[0]!r} was ever taken, so the policy follows logged practice."
    if fit.departs:
        shares = {kind: sum(w for k, w in fit.weights.items() if kind in k) for kind in _KINDS}
        parts = [f"{share:.0%} {_KINDS[kind]}" for kind, share in shares.items() if share >= 0.01]
        shown = (
            "who responds to which action" if fit.randomised else "where to depart from practice"
        )
        return f"Held-out rows show {shown}. The effects that they bear out are {listing(parts)}."
    if not fit.randomised:
        return f"Held-out rows show no gain, so the policy follows logged practice. {_MORE_DATA}"
    doubt = "Actions look randomised, and held-out rows do not show who responds to which"
    if ranks_anyway:
        return f"{doubt}, so the order in which rows get a limited action is a guess."
    best = labels[fit.stage.effects.coefficients[0].argmax()]
    return f"{doubt}. So the policy takes the best single action, {best!r}, wherever it may."


def of_fits(count: int, settled: bool) -> str:
    return (
        f"{'Converged' if settled else 'Not converged'} after {count} rounds of policy iteration."
    )


def of_trees(problem: Problem, last: Round) -> Iterator[str]:
    if last.smoothing is None:
        yield "The model filled in the actions that the log did not take."
    elif problem.face_value:
        yield "Rows are taken at face value: none disagree, and held-out rows show no noise."
    elif last.follows_practice:
        yield f"Held-out rows show no gain, so the policy follows logged practice. {_MORE_DATA}"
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
