"""The loop of `train`, for any kind of action: act for a round, learn from all so far, repeat."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from foretree.data.actions import declared_space
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, Experience, space_schema
from foretree.planning.bellman import check_discount
from foretree.planning.limits import MoveLimits
from foretree.policy.policy import Policy
from foretree.runs.checkpoint import Checkpoint, State, checkpoint_at
from foretree.runs.limited import LimitedExperience
from foretree.runs.start import adapted, joined
from foretree.runs.watching import WatchingTrainer, with_small_frames
from foretree.support.atomic import PathLike
from foretree.support.errors import ForetreeError, InputError, require_whole
from foretree.support.progress import progress_bar

Callback = Callable[[int, Policy], bool | None]
logger = logging.getLogger("foretree")


class Trainer(Protocol):
    """One method's way to act and to learn. `data` is always the log, then the steps so far."""

    def round_length(self, steps_so_far: int) -> int:
        """The steps to take before learning again."""

    def step(self) -> None:
        """Take one step in the experience."""

    def learn(self, data: Transitions) -> None: ...

    def prepare(self, data: Transitions) -> None:
        """After `learn` or `restore`, and only if more steps follow: decide how to explore."""

    def policy(self) -> Policy | None:
        """The policy to return now."""

    def state(self) -> State:
        """What `restore` needs besides the policy."""

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        """Go on from a state that was learned from `data`."""

    def finish(self, data: Transitions) -> None:
        """Raise an error if the run as a whole shows a setting to be wrong."""


@dataclass(frozen=True)
class Setting:
    """What a trainer is made from."""

    experience: Experience
    rng: np.random.Generator
    discount: float
    seed: int
    logged: int  #: the rows of the log, which come before the experience's


class Run:
    """One call of `train`. `choices` are the trainer's own keywords."""

    def __init__(
        self,
        steps: int,
        discount: float,
        seed: int,
        choices: dict[str, Any],
        max_move: Any = None,
        min_hold: int | None = None,
    ) -> None:
        check_discount(discount)
        require_whole("steps", steps)
        require_whole("seed", seed, 0)
        self.steps, self.discount, self.seed, self.choices = steps, discount, int(seed), choices
        self._moves = max_move, min_hold
        self._log: Transitions | None = None
        self._checkpoint: Checkpoint | None = None
        self._learned: int | None = None  # the steps that the trainer has learned from

    def __call__(
        self,
        env: Env,
        method: Callable[..., Trainer],
        *,
        log: Transitions | None = None,
        checkpoint: PathLike | None = None,
        callback: Callback | None = None,
        progress: bool | None = None,
    ) -> tuple[Policy, Transitions]:
        """The policy, and the rows that trained it. An error carries `policy` and `data`."""
        self._limits = MoveLimits.of(*self._moves, declared_space(env.action_space))
        self._schema, env = space_schema(env.observation_space), with_small_frames(env)
        if log is not None:
            if not isinstance(log, Transitions):
                raise InputError(
                    f"log must be Transitions, not {type(log).__name__}. See read_log."
                )
            spaces = space_schema(env.observation_space), declared_space(env.action_space)
            self._log = adapted(log, *spaces)
        self._begin(env, method)  # so that a bad choice is refused before a checkpoint is made
        try:
            with ExitStack() as stack:
                if checkpoint is not None:
                    opened = checkpoint_at(checkpoint, env, self.discount, self.seed, self._limits)
                    self._checkpoint = stack.enter_context(opened)
                    self._begin(env, method)
                    stack.callback(self._leave_log)
                self._resume()
                self._loop(callback, progress)
                self._trainer.finish(data := self._data())
                return self._policy(data), data
        except BaseException as error:
            self._attach(error)
            raise

    def _begin(self, env: Env, method: Callable[..., Trainer]) -> None:
        earlier = self._checkpoint.steps if self._checkpoint else []
        logged = len(self._log or ())
        # With earlier rows, the plain seed would repeat the trials that made them.
        known = [logged, len(earlier)] if logged or earlier else []
        rng = np.random.default_rng([self.seed, 1, *known])
        self._experience = LimitedExperience(
            env,
            int(rng.integers(2**31)) if known else self.seed,
            self._limits,
            earlier=earlier,
            on_step=self._checkpoint.journal.append if self._checkpoint else None,
        )
        setting = Setting(self._experience, rng, self.discount, self.seed, logged)
        make = partial(method, **self.choices)
        watches = bool(self._experience.schema.frames)
        self._trainer: Trainer = (
            WatchingTrainer(setting, make, self._schema) if watches else make(setting)
        )

    def _resume(self) -> None:
        if self._checkpoint is None or not (spent := len(self._experience)):
            return
        left = f"{self.steps - spent:,} to go" if spent < self.steps else "so no new one is taken"
        logger.info(f"Resuming from {self._checkpoint.folder}: {spent:,} steps are done, {left}.")
        if (learned := self._checkpoint.learned()) is None:
            return
        policy, (header, arrays) = learned
        if 0 < (steps := header["steps"]) <= spent:
            data = self._data(steps)
            if header["source"] == self._source(data):
                self._trainer.restore(policy, (header["trainer"], arrays), data)
                self._learned = steps
                if steps < self.steps:
                    self._trainer.prepare(data)

    def _loop(self, callback: Callback | None, progress: bool | None) -> None:
        experience, trainer = self._experience, self._trainer
        with progress_bar("Training", self.steps, progress) as advance:
            advance(len(experience))
            while self._learned is None or self._learned < max(self.steps, len(experience)):
                while len(experience) < self._round_end():
                    trainer.step()
                    curve = experience.curve
                    advance(note=f"last return {curve[-1][1]:.4g}" if curve else "")
                if (data := self._data()).footage is None and np.isnan(data.observations).all():
                    raise InputError("Every observation so far is NaN, so nothing can be learned.")
                trainer.learn(data)
                self._learned = len(experience)
                if self._deliver(data, callback):
                    return
                if self._learned < self.steps:
                    trainer.prepare(data)

    def _deliver(self, data: Transitions, callback: Callback | None) -> bool:
        """Give a round's policy to the checkpoint and the callback; true if that says to stop."""
        if self._checkpoint is None and callback is None:
            return False
        policy, steps = self._policy(data), len(self._experience)
        if self._checkpoint is not None:
            trainer, arrays = self._trainer.state()
            header = {"steps": steps, "source": self._source(data), "trainer": trainer}
            self._checkpoint.save(policy, (header, arrays))
        return callback is not None and bool(callback(steps, policy))

    def _round_end(self) -> int:
        if self._learned is None and self._log is not None:
            return 0  # learn from the log before spending a step
        done = self._learned or 0
        return min(done + self._trainer.round_length(done), self.steps)

    def _data(self, steps: int | None = None) -> Transitions:
        if self._log is not None and not len(self._experience):
            return self._log
        own = self._experience.transitions(stop=steps)
        return own if self._log is None else joined(self._log, own)

    def _source(self, data: Transitions) -> str:
        """A digest of what learning depends on. With another log or choice, it starts again."""
        digest = hashlib.sha256(repr(sorted(self.choices.items())).encode())
        observed = data.observations if data.footage is None else np.hstack(data.footage.sample())
        for column in (observed, data.encoded_actions, data.rewards, data.terminated):
            digest.update(column.reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def _policy(self, data: Transitions) -> Policy:
        policy = self._trainer.policy()
        assert policy is not None
        if isinstance(self._trainer, WatchingTrainer):
            data = self._trainer.shown(data)
        notes = policy.notes
        if self._log is not None:
            notes += (f"Training started from a log of {len(self._log):,} rows.",)
        if self._limits:
            notes += ("Run it with policy.controller(), which keeps to the limits on its moves.",)
        policy, curve = replace(policy, limits=self._limits), self._experience.learning_curve()
        # A policy kept from an earlier round knows nothing of a column that varied only later.
        studied = data.observations[: policy.settings.get("transitions")]
        schema = policy.schema.holding_constants(studied)
        return replace(policy, schema=schema, notes=notes, learning_curve=curve).trained_on(data)

    def _attach(self, error: BaseException) -> None:
        vars(error).update(policy=None, data=self._experience.salvaged())
        with suppress(ForetreeError):  # rows that cannot be used must not hide the error itself
            if self._trainer.policy() is not None:
                vars(error)["policy"] = self._policy(self._data())

    def _leave_log(self) -> None:
        if self._checkpoint is not None and len(self._experience):
            self._checkpoint.save_log(self._experience.transitions())
