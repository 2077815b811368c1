"""`load`, for a file of either kind."""

from typing import Any

from foretree.policy import files
from foretree.support.atomic import PathLike
from foretree.support.errors import PolicyFileError


def load(path: PathLike) -> Any:
    """The `Policy` or `SystemModel` that was saved. A file holds numbers and text, and no code."""
    header, arrays = files.read(path)
    if header.get("kind") != files.SYSTEM:
        from foretree.policy.policy import stored_policy

        return stored_policy(path, header, arrays)
    from foretree.identification.system import SystemModel

    try:
        return SystemModel.from_stored(header, arrays)
    except (LookupError, TypeError, ValueError) as error:
        raise PolicyFileError(f"{path} is damaged: {error}.") from error
