"""`train` for continuous actions: act for a while, learn from everything so far, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from foretree.arl import trust
from foretree.arl.exploration import Explorer
from foretree.arl.learner import Learner, check_choices
from foretree.arl.retention import has_regressed
from foretree.bellman import check_discount
from foretree.envs.experience import Env, Experience
from foretree.errors import keeping
from foretree.policy.policy import Policy
from foretree.progress import progress_bar

METHOD = "anticipative RL with replay"
MODEL_BURSTS, CONTROL_BURSTS = 12, 6  #: in each of the early rounds; later ones get twice that
EARLY_STEPS = 1_000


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
    explorer = Explorer(rng, len(experience.action_space))
    learner: Learner | None = None
    kept: Policy | None = None
    guide: Policy | None = None  # the newest policy, once it has anything to aim for

    def best_so_far() -> Policy | None:
        return kept and replace(kept, learning_curve=experience.learning_curve())

    with keeping(best_so_far), progress_bar("Training", steps, progress) as advance:
        while (done := len(experience)) < steps:
            for _ in range(min(round_length(done), steps - done)):
                _take_step(experience, guide, explorer)
                advance(note=f"return {experience.curve[-1][1]:.4g}" if experience.curve else "")
            data = experience.transitions()
            if learner is None:
                learner = Learner(
                    data,
                    discount=discount,
                    seed=seed,
                    horizon=horizon,
                    candidates=candidates,
                    width=width,
                )
            else:
                learner.show(data)
            effort = 1 if done < EARLY_STEPS else 2
            for _ in chain(
                learner.learn_model(effort * MODEL_BURSTS),
                learner.learn_control(effort * CONTROL_BURSTS),
            ):
                pass
            aimless = trust.ignores_state(learner.agent, learner.replay, rng)
            newest = learner.policy(METHOD, (_AIMLESS,) if aimless else ())
            guide = None if aimless else newest
            if kept is None or not 1 or not has_regressed(learner, kept.core):
                kept = newest
            if callback is not None and callback(len(experience), best_so_far()):
                break
        check_discount(discount, bool(data.terminated.any()) or not experience.curve)
    return best_so_far()


_AIMLESS = (
    "No episode has terminated and the reward has not depended on the state, so training was "
    "still searching at random. If there is a goal, it has not been found: train for more steps."
)


def _take_step(experience: Experience, guide: Policy | None, explorer: Explorer) -> None:
    proposal = None
    if guide is not None:
        proposal = guide.core.choose(guide.schema.features(experience.stacked), None)[0]
    action = explorer.action(proposal, experience.episode_steps == 0)
    experience.step(experience.action_space.decode(action)[0])
