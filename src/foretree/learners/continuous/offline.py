"""`fit` for continuous actions: learn a model of the log, then a cautious policy in that model."""

import numpy as np

from foretree.data.transitions import Transitions
from foretree.learners.continuous.learner import Learner, check_choices
from foretree.policy.policy import Policy
from foretree.support.errors import keeping
from foretree.support.progress import progress_bar

METHOD = "anticipative RL from a log"
CONTROL_BURSTS = 80
CAUTION = 1.0  #: the score lost for each unit of deviation among the members' scores
_RUN = 10  # rows held out together, so that errors over several steps can be measured on them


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
    """A tenth of the rows, if there are enough, to stop the model before it learns noise."""
    runs = len(data) // _RUN
    if runs < 10:
        return None
    held = np.isin(np.arange(len(data)) // _RUN, rng.choice(runs, runs // 10, replace=False))
    # A few endings are too precious to hold out: they may be all that the log says of the goal.
    if data.terminated.sum() < 50:
        held &= ~data.terminated
    return held if held.any() else None
