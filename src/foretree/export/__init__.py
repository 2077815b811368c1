"""Policies as ONNX models, which act without foretree or Python."""

from pathlib import Path
from typing import Any

from foretree.policy import files
from foretree.policy.policy import Policy
from foretree.support.atomic import PathLike, check_writable, replacing
from foretree.support.errors import InputError, PolicyFileError, import_extra


def export_onnx(
    policy: Policy,
    path: PathLike,
    *,
    lookahead: bool = True,
    require_allowed: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Write an ONNX model that takes the user's columns and answers as `policy.act` does.

    Args:
        path: A file already there is replaced whole or not at all, and if it is a policy, only
            with `force`.
        lookahead: False leaves the look-ahead out. The model is smaller, but acts differently.
        require_allowed: Make `allowed` a required input, the only kind that JavaScript can give.
            It always is for a policy that learned where some actions were not allowed.

    Returns:
        The model's inputs, outputs and labels, and under `lookahead` whether that is "included",
        "dropped", or "none" because the policy has none. The model's metadata holds the same.
    """
    if not isinstance(policy, Policy):
        raise InputError(
            f"export_onnx needs a Policy, not {type(policy).__name__}. foretree.load reads one."
        )
    check_writable(path)
    if not force and _holds_policy(path):
        raise InputError(f"{path} is a policy file. Write the ONNX model to another file.")
    import_extra("onnx", "onnx")
    from foretree.export.assembly import assemble

    model, description = assemble(policy, lookahead, require_allowed)
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return description


def _holds_policy(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    try:
        files.read(path)
    except PolicyFileError:
        return Path(path).suffix == ".foretree"  # it may be damaged, or of a newer format
    return True
