"""Judging from frames: the estimators get the columns of the policies' cameras in their place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Transitions, sealed
from foretree.estimators.target_policy import TargetPolicy
from foretree.models.encoders.choice import choose_camera
from foretree.policy.policy import Policy
from foretree.support.errors import InputError


def has_camera(policy: Any) -> bool:
    return isinstance(policy, Policy) and policy.camera is not None


@dataclass(frozen=True)
class Recorded:
    """Stands in for a function of frames. Its decisions are among the observed columns."""

    name: str
    space: ActionSpace

    def __call__(self, observation: dict[str, np.ndarray]) -> Any:
        if not isinstance(self.space, DiscreteActions):
            return observation[self.name]
        chances = observation[self.name].clip(0, 1).T  # a model may have predicted them
        chances = chances / np.maximum(chances.sum(axis=0), 1)
        rest = np.maximum(1 - chances.sum(axis=0), 0)
        return dict(zip(self.space.labels, chances, strict=True)) | {"\0another action": rest}


def behind_cameras(
    policy: Any, baseline: Any, data: Transitions, batched: bool = False
) -> tuple[Any, Any, Transitions]:
    """The two without their cameras, and the log with the columns that they then observe."""
    pair, logs = [policy, baseline], list[Transitions]()
    if any(isinstance(x, Policy) and x.schema.frames for x in pair):
        if any(map(has_camera, pair)):
            raise InputError(
                "A policy with a camera cannot be compared with a Policy of raw pixels. "
                "Evaluate the other one on its own."
            )
        return policy, baseline, data
    for i, each in enumerate(pair):
        if has_camera(each):
            log, pair[i] = each.camera.watched(data, each.action_space), each.behind_camera
            if logs:  # the two cameras may give the same names to other things
                fields = tuple(replace(f, name=f"baseline's {f.name}") for f in each.schema.fields)
                log = log.replaced(schema=replace(log.schema, fields=fields))
                pair[i] = replace(pair[i], schema=replace(each.schema, fields=fields))
            logs.append(log)
    if not logs:
        if data.footage is None or (camera := choose_camera(data).camera) is None:
            return policy, baseline, data
        logs.append(camera.watched(data))
    for i, each in enumerate(pair):
        if callable(each) and not isinstance(each, Policy):
            pair[i] = Recorded(("policy's", "baseline's")[i] + " decision", data.action_space)
            target = TargetPolicy(each, data.schema, data.action_space, batched)
            logs.append(_decided(target, pair[i].name, data))
    return pair[0], pair[1], _side_by_side(logs, data)


def _decided(target: TargetPolicy, name: str, data: Transitions) -> Transitions:
    """The log with a function's decisions for observations. It is asked once at each frame."""
    footage, space = data.footage, data.action_space
    assert footage is not None
    later = np.where(data.terminated, footage.now, footage.later)
    wanted, places = np.unique([footage.now, later], return_inverse=True)
    found = np.concatenate([target(data.schema.joined(x)) for x in footage.blocks(wanted)])
    if not isinstance(space, DiscreteActions):
        found = space.decode(found).reshape(len(found), -1)
    now, following = found[places.reshape(2, -1)]
    schema = Schema((Field(name, found.shape[1:]),))
    return data.replaced(observations=now, next_observations=following, schema=schema)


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
