"""A folder that holds what one run of `train` has collected and learned."""

import json
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from foretree.data.actions import declared_space, space_from_json, space_to_json
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, Step, as_transitions, space_schema
from foretree.planning.limits import MoveLimits
from foretree.policy import files
from foretree.policy.policy import Policy, load
from foretree.runs.journal import Journal, read_steps
from foretree.support.atomic import PathLike, check_writable, replacing, sync_folder
from foretree.support.errors import CheckpointError, PolicyFileError

FORMAT_VERSION = 2
#: Only the last has a log's suffix, so that `read_log` can be given the folder.
RUN, JOURNAL, LOG = "run.info", "steps.journal", "steps.parquet"
POLICY, LEARNER, _LOCK = "policy.foretree", "learner.safetensors", ".lock"
_FILES = (RUN, JOURNAL, LOG, POLICY, LEARNER, _LOCK)

#: What a learner needs to go on: JSON, and arrays by name.
State = tuple[dict[str, Any], dict[str, np.ndarray]]


@runtime_checkable
class HasGoal(Protocol):
    """An environment whose goal is measured as it is made, and must not change within a run."""

    def goal_to_keep(self) -> Any:
        """The goal, as JSON can hold it."""

    def resume_goal(self, kept: Any) -> None:
        """Go back to that goal. It is None if the checkpoint has none."""


@dataclass(frozen=True)
class Checkpoint:
    """An open checkpoint. The steps are what cannot be replaced; the rest can be learned again."""

    folder: Path
    steps: list[Step]  #: those that it held when it was opened
    journal: Journal

    def save(self, policy: Policy, state: State) -> None:
        """Store a round's learning. The state comes last, so it never outruns the other files."""
        self.journal.sync()
        policy.save(self.folder / POLICY)
        files.write(self.folder / LEARNER, *state)

    def learned(self) -> tuple[Policy, State] | None:
        """What `save` last stored, if it can be read."""
        if not (self.steps and (self.folder / LEARNER).exists()):
            return None
        try:
            return load(self.folder / POLICY), files.read(self.folder / LEARNER)
        except (PolicyFileError, FileNotFoundError) as error:
            warnings.warn(f"{error} Learning again from the stored steps.", stacklevel=1)
            return None

    def save_log(self, data: Transitions) -> None:
        """Leave a copy of the steps that `read_log` reads, unless they hold large frames."""
        from foretree.logs.write import write_log

        if data.schema.has_large_frames:
            return
        try:
            write_log(data, self.folder / LOG)
        except Exception as error:  # the journal has the steps, so this must not end the run
            warnings.warn(f"Cannot write {LOG}, so use read_checkpoint: {error}", stacklevel=1)


@contextmanager
def checkpoint_at(
    path: PathLike, env: Env, discount: float, seed: int, limits: MoveLimits
) -> Iterator[Checkpoint]:
    """This run's checkpoint, new or as it was left. No other run can open it meanwhile."""
    from filelock import FileLock, Timeout

    folder, run = _prepared(path), _description(env, discount, seed)
    # A call that forgot the limits must not go on without them.
    run["run"] |= {
        "max_move": limits.to_json()["max_move"],
        "min_hold": limits.min_hold if limits.min_hold > 1 else None,
    }
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise CheckpointError(f"The checkpoint {path} is in use by another run.") from None
        steps = read_steps(folder / JOURNAL) if (folder / JOURNAL).exists() else []
        if steps:
            _refuse_other(path, stored := _read_run(path), run)
            if isinstance(env.unwrapped, HasGoal):
                env.unwrapped.resume_goal(stored.get("goal"))
            if stored["format"] < FORMAT_VERSION:
                _write_run(folder, stored | {"format": FORMAT_VERSION})
        else:
            if (folder / RUN).exists():
                _read_run(path)  # a newer format may keep its steps in another way
            _write_run(folder, run)
            (folder / LEARNER).unlink(missing_ok=True)
        for stale in [folder / LOG, *filter(_is_scratch, folder.iterdir())]:
            stale.unlink(missing_ok=True)
        check_writable(folder / POLICY)
        journal = Journal(folder / JOURNAL)
        stack.callback(journal.close)
        sync_folder(folder)
        yield Checkpoint(folder, steps, journal)


def read_checkpoint(path: PathLike) -> Transitions:
    """The steps in a checkpoint of `train`, whether its run has ended, was killed or goes on."""
    run = _read_run(path)
    if not (steps := read_steps(Path(path, JOURNAL))):
        raise CheckpointError(f"The checkpoint {path} holds no steps.")
    return as_transitions(steps, Schema.from_json(run["schema"]), space_from_json(run["actions"]))


def is_checkpoint(path: PathLike) -> bool:
    return Path(path, RUN).is_file() and Path(path, JOURNAL).is_file()


def is_part_of_checkpoint(path: Path) -> bool:
    """Whether a file, existing or not, is one that a checkpoint keeps."""
    path = path.resolve()
    return path.name.lower() in _FILES and is_checkpoint(path.parent)


def _prepared(path: PathLike) -> Path:
    """The folder, made if need be. One that holds anything else is not ours to write in."""
    folder = Path(path).resolve()  # an environment may change the working folder
    if not folder.exists():
        check_writable(path)
        with suppress(FileExistsError):
            folder.mkdir()
        sync_folder(folder.parent)
    if not folder.is_dir() or not (
        is_checkpoint(folder)
        or all(each.name in (RUN, _LOCK) or _is_scratch(each) for each in folder.iterdir())
    ):
        raise CheckpointError(f"{path} exists, and is not a checkpoint. Give a new folder's name.")
    return folder


def _is_scratch(path: Path) -> bool:
    """Whether this is what a kill leaves of a file that was being replaced."""
    return any(path.match(f".????????.{name}") for name in _FILES)


def _description(env: Env, discount: float, seed: int) -> dict[str, Any]:
    with np.printoptions(precision=8, threshold=64, edgeitems=3, suppress=False, linewidth=10**6):
        spaces = {
            "observation space": str(env.observation_space),
            "action space": str(env.action_space),
        }
    return {
        "format": FORMAT_VERSION,
        "run": {"environment": _name(env), **spaces, "discount": float(discount), "seed": seed},
        "schema": space_schema(env.observation_space).to_json(),
        "actions": space_to_json(declared_space(env.action_space)),
        "goal": env.unwrapped.goal_to_keep() if isinstance(env.unwrapped, HasGoal) else None,
    }


def _name(env: Env) -> str:
    """The id with those options that have a stable spelling; with no id, the class."""
    if (spec := env.unwrapped.spec) is None:
        return type(env.unwrapped).__qualname__
    options = [
        f"{name}={json.dumps(value)}"
        for name, value in sorted(spec.kwargs.items())
        if name != "render_mode" and _is_plain(value)
    ]
    return f"{spec.id}({', '.join(options)})" if options else spec.id


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)


def _write_run(folder: Path, run: dict[str, Any]) -> None:
    with replacing(folder / RUN) as scratch:
        scratch.write_text(json.dumps(run, indent=1), encoding="utf-8")


def _read_run(path: PathLike) -> dict[str, Any]:
    try:
        run: dict[str, Any] = json.loads(Path(path, RUN).read_text(encoding="utf-8"))
        newer = run["format"] > FORMAT_VERSION
        whole = all(isinstance(run.get(part), dict) for part in ("run", "schema", "actions"))
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        newer = whole = False
    if newer:
        raise CheckpointError(
            f"The checkpoint {path} is in the newer format {run['format']}; this foretree reads "
            f"up to format {FORMAT_VERSION}. Upgrade foretree."
        )
    if not whole:
        raise CheckpointError(f"{path} is not a checkpoint, or its {RUN} is damaged.")
    return run


def _refuse_other(path: PathLike, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name, ours in wanted["run"].items():
        if (theirs := stored["run"].get(name)) != ours:
            raise CheckpointError(
                f"The checkpoint {path} is of another run: its {name} is {theirs}, not {ours}. "
                "Give another checkpoint, or move this one away. A new run can start from its "
                "steps, as a log."
            )
