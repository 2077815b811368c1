"""`train` for continuous actions: act for a while, learn from everything so far, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from foretree.arl import trust
from foretree.arl.exploration import Noise
from foretree.arl.learner import Learner, check_choices
from foretree.arl.retention import Keeper
from foretree.bellman import check_discount
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, Experience
from foretree.errors import keeping
from foretree.policy.policy import Policy
from foretree.progress import progress_bar

METHOD = "anticipative RL with replay"
#: In each round of the first `EARLY_STEPS` steps. Later rounds are longer, and get twice as many.
MODEL_BURSTS, CONTROL_BURSTS = 12, 6
EARLY_STEPS = 1_000
_AIMLESS = (
    "No episode has terminated and the reward has not depended on the state, so training was "
    "still seeking new states. If there is a goal, it has not been found: train for more steps."
)


def round_length(steps_so_far: int) -> int:
    """The steps before the next round of learning. At first, each few change the picture."""
    return 50 if steps_so_far < EARLY_STEPS else 250 * (1 + steps_so_far // 20_000)


def train_continuous(
    env: Env,
    *,
    steps: int,
    discount: float,
    seed: int,
    progress: bool | None,
    callback: Callable[[int, Policy], bool | None] | None,
    horizon: int | None = None,
    candidates: int = 8,
    width: int | None = None,
) -> Policy:
    """Learn by trial and error. The arguments are those of `train` and `fit_continuous`."""
    check_choices(horizon, candidates, width)
    experience, rng = Experience(env, seed), np.random.default_rng([seed, 1])
    noise = Noise(rng, len(experience.action_space))
    new_learner = partial(
        Learner, discount=discount, seed=seed, horizon=horizon, candidates=candidates, width=width
    )
    learner: Learner | None = None
    scout: Learner | None = None  # seeks new states, while rewards give nothing to aim for
    guide: Policy | None = None  # takes the steps
    keeper, aimless = Keeper(), False

    def best_so_far() -> Policy | None:
        if (kept := keeper.policy) is None:
            return None
        note = (
            f"This is the policy learned from the first {kept.settings['transitions']:,} of "
            f"{len(experience):,} steps; no later one was shown to be as good."
        )
        notes = (
            (*kept.notes, note) if kept.settings["transitions"] < len(experience) else kept.notes
        )
        return replace(kept, notes=notes, learning_curve=experience.learning_curve())

    with keeping(best_so_far), progress_bar("Training", steps, progress) as advance:
        while (done := len(experience)) < steps:
            for _ in range(min(round_length(done), steps - done)):
                # A scout can keep missing a goal that is straight ahead, so it takes turns.
                resting = aimless and len(experience.curve) % 2 == 1
                _take_step(experience, None if resting else guide, noise)
                advance(note=f"return {experience.curve[-1][1]:.4g}" if experience.curve else "")
            data = experience.transitions()
            learner = _study(learner or new_learner(data), data)
            aimless = trust.ignores_state(learner.agent, learner.replay, rng)
            guide = learner.policy(METHOD, (_AIMLESS,) if aimless else ())
            # Early on, learning is too fast to wait a round for a policy's real episodes.
            returns = [total for end, total in experience.curve if end > done >= EARLY_STEPS]
            keeper.offer(guide, learner, returns)
            if callback is not None and callback(len(data), cast(Policy, best_so_far())):
                break
            if aimless and len(data) < steps:
                scout = _study(scout or new_learner(data, curious=True), data)
                guide = scout.policy(METHOD)
        check_discount(discount, bool(data.terminated.any()) or not experience.curve)
    return cast(Policy, best_so_far())


def _take_step(experience: Experience, guide: Policy | None, noise: Noise) -> None:
    action = np.zeros(len(experience.action_space))
    if guide is not None:
        action = guide.core.choose(guide.schema.features(experience.stacked), None)[0]
    action = noise.added_to(action, experience.episode_steps == 0)
    experience.step(experience.action_space.decode(action)[0])


def _study(learner: Learner, data: Transitions) -> Learner:
    """One round of learning from all the data so far."""
    if len(data) > len(learner.replay):
        learner.show(data)
    effort = 1 if len(data) <= EARLY_STEPS else 2
    for _ in chain(
        learner.learn_model(effort * MODEL_BURSTS), learner.learn_control(effort * CONTROL_BURSTS)
    ):
        pass
    return learner
