"""A whole policy as an ONNX model: its inputs, its outputs, and a description of both."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from foretree.data.actions import ContinuousActions, DiscreteActions
from foretree.data.schema import Field
from foretree.export import coding, cores
from foretree.export.control import declared, given_or, in_blocks, refusing, row_count
from foretree.export.graph import Graph
from foretree.export.tensor import ROWS, Tensor
from foretree.export.trees import ML_DOMAIN
from foretree.planning.lookahead import Array
from foretree.policy.anticipating import AnticipatingCore
from foretree.policy.forests import ForestCore
from foretree.policy.networks import NetworkCore
from foretree.policy.policy import Policy
from foretree.support.errors import InputError

#: The oldest versions that have trees in double precision.
IR_VERSION, OPSETS = 10, {"": 21, ML_DOMAIN: 5}
_ROLES = ("allowed", "action", "action_index", "q_values")


def assemble(policy: Policy, lookahead: bool) -> tuple[ModelProto, dict[str, Any]]:
    """The model, and the description that it also carries as metadata."""
    schema, status = policy.schema, "included" if lookahead else "dropped"
    if not cores.looks_ahead(policy.core):
        status = "none"
    elif not lookahead:
        policy = replace(policy, core=cores.without_lookahead(policy.core))
    # The user's columns have the first claim to a name.
    names = _distinct([*(field.name for field in schema.fields), *_ROLES])
    graph, roles = Graph(names), dict(zip(_ROLES, names[-len(_ROLES) :], strict=True))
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
        "inputs": list(map(_described_input, schema.fields, inputs)),
        "outputs": [{"role": role, **_described(each)} for role, each in outputs.items()],
        "columns": policy.columns,
        "actions": policy.actions,
    }
    declarations = [declared(each, "rows") for each in inputs]
    if isinstance(space := policy.action_space, DiscreteActions):
        description["allowed"] = _described(allowed)
        optional = helper.make_optional_type_proto(declared(allowed, "rows_or_1").type)
        declarations.append(helper.make_value_info(allowed.name, optional))
    else:
        description |= {"low": list(space.low), "high": list(space.high)}
    model = _model(graph, declarations, [declared(each, "rows") for each in outputs.values()])
    helper.set_model_props(model, {"foretree": json.dumps(description)})
    return model, description


def _decided(policy: Policy, inputs: list[Tensor], allowed: Tensor) -> dict[str, Array]:
    """The outputs, by role."""
    core, space = policy.core, policy.action_space
    rows, features = coding.stacked(policy.schema, inputs), partial(coding.features, policy.schema)
    if isinstance(core, NetworkCore) and isinstance(space, ContinuousActions):
        (actions,) = in_blocks(
            lambda block: [coding.in_units(space, cores.continuous_choice(core, features(block)))],
            rows,
        )
        return {"action": actions}
    if isinstance(core, ForestCore | AnticipatingCore) and isinstance(space, DiscreteActions):
        codes, q_values = in_blocks(
            lambda block, flags: cores.discrete_choice(core, features(block), flags),
            rows,
            _mask(allowed),
        )
        return {"action": coding.labels(space, codes), "action_index": codes, "q_values": q_values}
    raise InputError(
        "A policy built on a regressor of your own cannot be exported. "
        "Fit it with foretree.ExtraTreesRegressor."
    )


def _mask(allowed: Tensor) -> Array:
    """The flags of each row, from flags for each, for all, or none at all."""
    graph = allowed.graph
    flags = given_or(allowed, np.ones((1, allowed.shape[1]), bool))
    count = row_count(flags)
    fits = np.concatenate([count == 1, count == replace(count, name=graph.rows)]).any(axis=0)
    flags = refusing(~fits, "allowed must have one row, or one for each observation.", flags)
    return flags.then("Expand", graph.add("Concat", graph.rows, [1], axis=0))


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
