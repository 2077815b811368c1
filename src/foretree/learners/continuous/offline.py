"""`fit` for continuous actions: learn a model of the log, then a cautious policy in that model."""

import numpy as np

from foretree.data.split import FOLDS, Split
from foretree.data.transitions import Transitions
from foretree.learners.continuous.learner import Learner, check_choices
from foretree.policy.policy import Policy
from foretree.support.errors import keeping
from foretree.support.progress import progress_bar

METHOD = "anticipative RL from a log"
CONTROL_BURSTS = 80
CAUTION = 1.0  #: the score lost for each unit of deviation among the members' scores
_FEW_ENDINGS = 50  # too precious to hold out: they may be all that the log says of the goal


def fit_continuous(
    data: Transitions,
    *,
    discount: float,
    seed: int,
    progress: bool | None,
    horizon: int | None = None,
    candidates: int = 8,
    width: int | None = None,
) -> Policy:
    """Learn from a log alone. The first arguments are those of `fit`.

    Args:
        horizon: The steps that learning looks ahead; by default, chosen from the model's errors.
        candidates: The actions compared in a decision, the actor's included.
        width: The units in each of the networks' two hidden layers; by default 64, or 128 for
            large states.
    """
    check_choices(horizon, candidates, width)
    low, high = data.encoded_actions.min(axis=0), data.encoded_actions.max(axis=0)
    reach = np.stack([high + low, high - low]) / 2
    notes: tuple[str, ...] = ("Where the model's members disagreed, scores were marked down.",)
    if (reach[1] < 0.95).any():
        least, most = (
            ", ".join(f"{x:.4g}" for x in data.action_space.decode(end).ravel())
            for end in (low, high)
        )
        notes += (f"Actions keep to the range that the log tried: ({least}) to ({most}).",)
    model_bursts = int(np.clip(len(data) // 50, 60, 800))
    policy = None
    with (
        keeping(lambda: policy),
        progress_bar("Fitting", model_bursts + CONTROL_BURSTS, progress) as advance,
    ):
        learner = Learner(
            data,
            discount=discount,
            seed=seed,
            horizon=horizon,
            candidates=candidates,
            width=width,
            caution=CAUTION,
            reach=reach,
        )
        for _ in learner.learn_model(model_bursts, _held_out(data, learner.rng)):
            advance(note="model")
        for _ in learner.learn_control(CONTROL_BURSTS):
            policy = learner.policy(METHOD, notes)
            advance(note="actor and critic")
    assert policy is not None
    return policy


def _held_out(data: Transitions, rng: np.random.Generator) -> np.ndarray | None:
    """(members, rows): a fold for each, to stop it before it learns noise. None for a tiny log."""
    held = Split.of(data.episodes, rng).folds == np.arange(FOLDS)[:, None]
    if data.terminated.sum() < _FEW_ENDINGS:
        held &= ~data.terminated
    return held if held.any(axis=1).all() else None
