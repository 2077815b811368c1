"""A camera at the front of a graph. Its memory comes first in the memory that the caller passes."""

from collections.abc import Sequence

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.export import loops
from foretree.export.categories import category_codes
from foretree.export.control import refusing, row_count
from foretree.features.camera import acted
from foretree.policy.policy import Policy
from foretree.regressors.networks import Array


def size(policy: Policy) -> int:
    """The numbers that the camera adds to a loop's memory."""
    return len(policy.camera.motion) if policy.camera else 0


def watched(
    policy: Policy, inputs: Sequence[Array], carried: list[Array]
) -> tuple[Array, Array | None, list[Array]]:
    """`Camera.step`: the stacked rows, the camera's next memory, and what else is carried."""
    camera, space = policy.camera, policy.action_space
    assert camera is not None
    parts = [
        (category_codes(x, f.categories) if f.categories else x).reshape(-1, f.size)
        for f, x in zip(camera.schema.fields, inputs, strict=True)
    ]
    lengths = np.concatenate([row_count(each) for each in inputs])
    features = refusing(
        ~(lengths == lengths[0]), "The columns differ in length.", camera.features(parts)
    )
    if not camera.remembers:
        return camera.stacked(features, None, camera.others(parts)), None, carried
    (memory, applied), count = carried, size(policy)
    last = np.where(np.isnan(applied), loops.advised(policy, memory[:, count:]), applied)
    running = memory[:, count : count + 1] > 0
    previous = acted(last if isinstance(space, DiscreteActions) else space.scaled(last), space)
    previous = np.where(running, previous, 0.0)
    entries = np.where(
        running & ~np.isnan(memory[:, :count]).any(axis=1, keepdims=True),
        camera.remembered(memory[:, :count], features, previous),
        camera.remembered(None, features, previous),
    )
    rows = camera.stacked(features, entries, camera.others(parts))
    return rows, entries, [memory[:, count:], applied]
