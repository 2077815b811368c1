"""What a command may replace. Each one calls `guard` before its work."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from foretree.support.atomic import PathLike, check_writable, is_occupied
from foretree.support.errors import InputError, PolicyFileError

#: How the files that foretree writes begin, where that tells their kind.
_SIGNATURES = {
    "report": rb'\s*<!doctype html>.*("generator" content="foretree|<title>Policy report)',
    "ONNX export": rb"\x08.\x12\x08foretree",
    "figure": rb"\x89PNG.*Matplotlib",
    "table of results": rb'Scores: mean|Success \(%\)|\{"task": "\w+", "optimizer"',
}
_LAST_COLUMNS = ("unusual", "unusual_row")  # of a table of actions
_HEAD = 4096


def guard(
    outputs: Iterable[tuple[Path | None, str]], inputs: Iterable[PathLike | None], force: bool
) -> None:
    """Refuse outputs that cannot be written or, unless `force`, whose writing would lose something.

    Args:
        outputs: Each path, with the kind of file that it gets: "policy", "model", "table of
            actions", or one of `_SIGNATURES`. It may replace only a file of that kind. A "log" may
            replace only its equal, which `write_beside` sees to once the content is known.
        inputs: The files, folders and patterns that the command reads.
    """
    from foretree.logs.sources import is_among
    from foretree.runs.checkpoint import is_part_of_checkpoint

    wanted = [(path, kind) for path, kind in outputs if path is not None]
    if len({path.resolve() for path, _ in wanted}) < len(wanted):
        raise InputError("--report and --output must be different files.")
    sources = [str(source) for source in inputs if source is not None]
    for path, kind in wanted:
        check_writable(path)
        if force:
            continue
        if is_part_of_checkpoint(path):
            raise refusal(path, "is part of a checkpoint")
        if is_occupied(path) and is_among(path, sources):
            raise refusal(path, "is itself an input of this command")
        if kind != "log" and is_occupied(path) and kind_of(path) != kind:
            raise refusal(path, f"exists, and is not an earlier {kind}")


def refusal(path: Path, reason: str) -> InputError:
    return InputError(f"{path} {reason}. Write to another file, or give --force to replace it.")


def kind_of(path: Path) -> str | None:
    """Which of foretree's own products a file is, by its content; None for any other."""
    from foretree.policy import files
    from foretree.policy.core import KINDS

    with path.open("rb") as file:
        head = file.read(_HEAD)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    try:
        stored = files.read(path)[0].get("kind")
    except PolicyFileError:
        names = _column_names(path)
        ends_so = len(names) > 2 and names[-1] in _LAST_COLUMNS
        return "table of actions" if ends_so and re.match("q(_|$)", names[-2]) else None
    return None if stored is None else "policy" if stored in KINDS else "model"


def _column_names(path: Path) -> list[str]:
    """Those of a table in a format that foretree writes; none for any other file."""
    from foretree.logs.formats import read_file
    from foretree.logs.options import Options
    from foretree.logs.write import SUFFIXES

    if path.suffix.lower() in SUFFIXES:
        with suppress(InputError):
            part = read_file(path, Options(observation=_LAST_COLUMNS))
            if part.name == str(path) and not part.notes:  # a second sheet is somebody's work
                return part.frame.columns
    return []
