"""Judging from frames: the estimators get the columns of the policies' cameras in their place."""

from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.schema import Schema
from foretree.data.transitions import Transitions, sealed
from foretree.models.encoders.choice import choose_camera
from foretree.policy.policy import Policy
from foretree.support.errors import InputError


def has_camera(policy: Any) -> bool:
    return isinstance(policy, Policy) and policy.camera is not None


def behind_cameras(policy: Any, baseline: Any, data: Transitions) -> tuple[Any, Any, Transitions]:
    """The two without their cameras, and the log with the columns that they then observe."""
    pair = [policy, baseline]
    if not any(map(has_camera, pair)):
        constant = not any(isinstance(x, Policy) or callable(x) for x in pair)
        camera = choose_camera(data).camera if constant and data.footage is not None else None
        return policy, baseline, camera.watched(data) if camera else data
    if any(callable(x) or (isinstance(x, Policy) and x.schema.frames) for x in pair):
        raise InputError(
            "A policy with a camera is compared with logged practice, one action, or a Policy that "
            "has a camera or needs no frames. Evaluate the other one on its own."
        )
    logs: list[Transitions] = []
    for i, each in enumerate(pair):
        if has_camera(each):
            log, pair[i] = each.camera.watched(data, each.action_space), each.behind_camera
            if logs:  # the two cameras may give the same names to other things
                fields = tuple(replace(f, name=f"baseline's {f.name}") for f in each.schema.fields)
                log = log.replaced(schema=replace(log.schema, fields=fields))
                pair[i] = replace(pair[i], schema=replace(each.schema, fields=fields))
            logs.append(log)
    return pair[0], pair[1], _side_by_side(logs, data)


def _side_by_side(logs: list[Transitions], data: Transitions) -> Transitions:
    """Their columns, and those of `data` that none has: practice may have gone by them."""
    fields = [field for log in logs for field in log.schema.fields]
    now, later = [x.observations for x in logs], [x.next_observations for x in logs]
    taken, footage = {field.name for field in fields}, data.footage
    for i, field in enumerate(data.schema.fields):
        if footage is not None and i not in data.schema.frames and field.name not in taken:
            part = np.asarray(footage.parts[i])
            fields, now, later = (
                [*fields, field],
                [*now, part[footage.now]],
                [*later, part[footage.later]],
            )
    if len(now) == 1:
        return logs[0]
    rows, following = (sealed(np.hstack(x, dtype=float)) for x in (now, later))
    schema = Schema(tuple(fields)).fitted_to(rows)
    return logs[0].replaced(observations=rows, next_observations=following, schema=schema)
