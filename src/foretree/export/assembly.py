"""A whole policy as an ONNX model: its inputs, its outputs, and a description of both."""

import json
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from foretree.data.actions import ActionSpace, ContinuousActions, DiscreteActions, JointActions
from foretree.data.cells import Label
from foretree.data.schema import Field
from foretree.export import coding, cores, marks
from foretree.export.control import declared, in_blocks, refusing, row_count
from foretree.export.graph import Graph
from foretree.export.tensor import ROWS, Tensor
from foretree.export.trees import ML_DOMAIN, GraphForest
from foretree.planning.lookahead import Array
from foretree.policy.allowed import ASK
from foretree.policy.networks import NetworkCore
from foretree.policy.policy import Policy
from foretree.support.errors import InputError

#: The oldest versions that have trees in double precision.
IR_VERSION, OPSETS = 10, {"": 21, ML_DOMAIN: 5}
RUNTIME = "1.22"  #: the oldest ONNX Runtime that is supported
_ROLES = ("allowed", "action", "action_index", "q_values", "failed", "unusual")


def assemble(
    policy: Policy, lookahead: bool, require_allowed: bool
) -> tuple[ModelProto, dict[str, Any]]:
    """The model, and the description that it also carries as metadata."""
    schema, status = policy.schema, "included" if lookahead else "dropped"
    if not cores.looks_ahead(policy.core):
        status = "none"
    elif not lookahead:
        policy = replace(policy, core=cores.without_lookahead(policy.core))
    # The user's columns have the first claim to a name.
    wanted = list(dict.fromkeys([*_ROLES, *_labels(policy.action_space)]))
    names = _distinct([*(field.name for field in schema.fields), *wanted])
    graph, roles = Graph(names), dict(zip(wanted, names[-len(wanted) :], strict=True))
    inputs = [
        Tensor(graph, name, (ROWS, *field.shape), coding.input_type(schema, field))
        for name, field in zip(names, schema.fields, strict=False)
    ]
    graph.rows = row_count(inputs[0]).name
    allowed = Tensor(graph, roles["allowed"], (ROWS, len(policy.actions)), np.dtype(bool))
    outputs = {
        role: _named(result, roles[role])
        for role, result in _decided(policy, inputs, allowed).items()
    }
    description: dict[str, Any] = {
        "lookahead": status,
        "onnxruntime": RUNTIME,
        "inputs": list(map(_described_input, schema.fields, inputs)),
        "outputs": [{"role": role, **_described(each)} for role, each in outputs.items()],
        "columns": policy.columns,
        "actions": policy.actions,
    }
    declarations, defaults = [declared(each, "rows") for each in inputs], []
    if isinstance(space := policy.action_space, DiscreteActions):
        # JavaScript demands an input of ONNX's optional type, and ignores one that has a default.
        required = require_allowed or policy.allowed_actions is not None
        description["allowed"] = _described(allowed) | {"required": required}
        declarations.append(declared(allowed, "allowed_rows"))
        if not required:
            defaults.append(numpy_helper.from_array(np.ones((0, len(space)), bool), allowed.name))
    elif require_allowed:
        raise InputError("allowed applies to discrete actions only.")
    else:
        description |= {"low": list(space.low), "high": list(space.high)}
    model = _model(graph, declarations, [declared(each, "rows") for each in outputs.values()])
    model.graph.initializer.extend(defaults)
    helper.set_model_props(model, {"foretree": json.dumps(description)})
    return model, description


def _decided(policy: Policy, inputs: list[Tensor], allowed: Tensor) -> dict[str, Array]:
    """The outputs, by role."""
    schema, space, roles = policy.schema, policy.action_space, list[str]()

    def decide(rows: Array, *flags: Array) -> list[Array]:
        encoded, failed = coding.encoded(schema, rows), marks.failed(schema, rows)
        outputs = _choice(policy, coding.held(schema, encoded), failed, *flags)
        outputs["failed"] = failed
        if policy.familiar is not None:
            strange = failed | marks.unseen(schema, rows)
            outputs["unusual"] = strange | marks.unusual(policy.familiar, encoded)
        roles.extend(outputs)
        return list(outputs.values())

    rows = coding.stacked(schema, inputs)
    if not isinstance(space, DiscreteActions):
        results = in_blocks(decide, rows)
        return dict(zip(roles, results, strict=True))
    flags, is_given = _mask(allowed)
    results = in_blocks(lambda *blocks: decide(*blocks, is_given), rows, flags)
    actions = {role: coding.labels(known, results[0]) for role, known in _labels(space).items()}
    return actions | dict(zip(roles, results, strict=True))


def _labels(space: ActionSpace) -> dict[str, tuple[Label, ...]]:
    """By role, what each action puts in an output. A joint action also has one for each column."""
    labels = {"action": space.labels} if isinstance(space, DiscreteActions) else {}
    if isinstance(space, JointActions):
        columns = zip(space.names, zip(*space.choices, strict=True), strict=True)
        labels |= {f"action.{name}": column for name, column in columns}
    return labels


def _choice(policy: Policy, features: Array, failed: Array, *flags: Array) -> dict[str, Array]:
    """`Policy.act`, with blanks in the rows that have `failed`. `flags` are those of `_mask`."""
    core, space = policy.core, policy.action_space
    if isinstance(core, NetworkCore) and isinstance(space, ContinuousActions):
        actions = coding.in_units(space, cores.continuous_choice(core, features))
        blank = failed.reshape(-1, *(1 for _ in space.shape))
        return {"action": np.where(blank, np.nan, actions)}
    if cores.is_exportable(core) and isinstance(space, DiscreteActions):
        (mask, is_given), usual = flags, policy.allowed_actions
        if usual is not None and usual.forest is None:
            mask = refusing(~is_given, ASK, mask)
        elif usual is not None and usual.forest is not None:
            mask = mask & (is_given | (GraphForest(usual.forest).predict(features)[:, 0] == 1))
        codes, q_values = cores.discrete_choice(core, features, mask | failed[:, None])
        return {
            "action_index": np.where(failed, -1, codes),
            "q_values": np.where(failed[:, None], np.nan, q_values),
        }
    raise InputError(
        "A policy built on a regressor of your own cannot be exported. "
        "Fit it with foretree.ExtraTreesRegressor."
    )


def _mask(allowed: Tensor) -> tuple[Array, Array]:
    """The flags of each row, from flags for each, for all, or none; and whether any were given."""
    graph, count = allowed.graph, row_count(allowed)
    fits = (count < 2) | (count == replace(count, name=graph.rows))
    flags = refusing(~fits, "allowed must have one row, or one for each observation.", allowed)
    padded = flags.then("Concat", np.ones((1, allowed.shape[1]), bool), axis=0)
    flags = padded.then("Slice", [0], np.maximum(count, 1))
    return flags.then("Expand", graph.add("Concat", graph.rows, [1], axis=0)), count > 0


def _model(graph: Graph, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
    return helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, list(graph.constants.values())),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="foretree",
        producer_version=version("foretree"),
    )


def _distinct(wishes: Iterable[str]) -> list[str]:
    """The names, with underscores after any that is empty or already taken."""
    names = dict.fromkeys([""])
    for name in wishes:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)[1:]


def _named(tensor: Tensor, name: str) -> Tensor:
    tensor.graph.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
    return replace(tensor, name=name)


def _described(tensor: Tensor) -> dict[str, Any]:
    kind = "string" if tensor.dtype == object else tensor.dtype.name
    return {"name": tensor.name, "type": kind, "shape": ["rows", *tensor.shape[1:]]}


def _described_input(field: Field, tensor: Tensor) -> dict[str, Any]:
    known = {} if field.categories is None else {"categories": list(field.categories)}
    return {"column": field.name, **_described(tensor), **known}
