"""A whole policy as an ONNX model: its inputs, its outputs, and a description of both."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from foretree.data.actions import ActionSpace, DiscreteActions, JointActions
from foretree.data.cells import Label
from foretree.data.schema import Field
from foretree.export import coding, cores, loops, marks, watching
from foretree.export.control import declared, given_or, in_blocks, refusing, row_count
from foretree.export.graph import Graph
from foretree.export.tensor import ROWS, Tensor, take
from foretree.export.trees import ML_DOMAIN, GraphForest
from foretree.policy.allowed import ASK
from foretree.policy.controller import NONE_LEFT
from foretree.policy.networks import NetworkCore
from foretree.policy.policy import Policy
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

#: The oldest versions that have trees in double precision.
IR_VERSION, OPSETS = 10, {"": 21, ML_DOMAIN: 5}
RUNTIME = "1.22"  #: the oldest ONNX Runtime that is supported
_ROLES = (
    "allowed",
    "action",
    "action_index",
    "q_values",
    "failed",
    "unusual",
    "memory",
    "applied",
    "next_memory",
)


def assemble(
    policy: Policy, lookahead: bool, require_allowed: bool
) -> tuple[ModelProto, dict[str, Any]]:
    """The model, and the description that it also carries as metadata."""
    schema, status = (policy.camera or policy).schema, "included" if lookahead else "dropped"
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
    optional = {
        role: Tensor(graph, roles[role], (ROWS, size + more), np.dtype(float))
        for role, size, more in zip(
            ("memory", "applied"), loops.sizes(policy), (watching.size(policy), 0), strict=False
        )
    }
    carried = list(map(given_or, optional.values(), (0.0, np.nan)))
    outputs = {
        role: _named(result, roles[role])
        for role, result in _decided(policy, inputs, allowed, carried).items()
    }
    description: dict[str, Any] = {
        "lookahead": status,
        "onnxruntime": RUNTIME,
        "inputs": list(map(_described_input, schema.fields, inputs)),
        "outputs": [{"role": role, **_described(each)} for role, each in outputs.items()],
        "columns": [f.name for f in schema.fields] if policy.camera else policy.columns,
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
    for role, tensor in optional.items():
        description[role] = _described(tensor)
        kind = helper.make_optional_type_proto(declared(tensor, "rows").type)
        declarations.append(helper.make_value_info(tensor.name, kind))
    model = _model(graph, declarations, [declared(each, "rows") for each in outputs.values()])
    model.graph.initializer.extend(defaults)
    helper.set_model_props(model, {"foretree": json.dumps(description)})
    return model, description


def _decided(
    policy: Policy, inputs: list[Tensor], allowed: Tensor, carried: list[Array]
) -> dict[str, Array]:
    """The outputs, by role. `carried` are the memory and what was applied, if it keeps one."""
    schema, space, roles = policy.schema, policy.action_space, list[str]()
    flags, is_given = _mask(allowed) if isinstance(space, DiscreteActions) else (None, None)

    def decide(rows: Array, *blocks: Array) -> list[Array]:
        encoded, cells = coding.encoded(schema, rows), marks.failed(schema, rows)
        features = coding.held(schema, encoded)
        mask = None if flags is None else _allowed(policy, features, blocks[-1], is_given)
        outputs, failed = _choice(policy, features, cells, mask, blocks[: len(carried)])
        outputs["failed"] = failed
        if policy.familiar is not None:
            strange = cells.any(axis=1) | marks.unseen(schema, rows)
            outputs["unusual"] = strange | marks.unusual(policy.familiar, encoded)
        roles.extend(outputs)
        return list(outputs.values())

    stacked, entries, rest = (
        watching.watched(policy, inputs, carried)
        if policy.camera
        else (coding.stacked(schema, inputs), None, carried)
    )
    results = in_blocks(decide, stacked, *rest, *[flags] * (flags is not None))
    outputs = dict(zip(roles, results, strict=True))
    if entries is not None:
        entries = np.where(outputs["failed"][:, None], carried[0][:, : entries.shape[1]], entries)
        outputs["next_memory"] = np.concatenate([entries, outputs["next_memory"]], axis=1)
    labels = _labels(space).items()
    return {role: coding.labels(known, outputs["action_index"]) for role, known in labels} | outputs


def _labels(space: ActionSpace) -> dict[str, tuple[Label, ...]]:
    """By role, what each action puts in an output. A joint action also has one for each column."""
    labels = {"action": space.labels} if isinstance(space, DiscreteActions) else {}
    if isinstance(space, JointActions):
        columns = zip(space.names, zip(*space.choices, strict=True), strict=True)
        labels |= {f"action.{name}": column for name, column in columns}
    return labels


def _allowed(policy: Policy, features: Array, mask: Array, is_given: Array) -> Array:
    """`Policy.mask`."""
    if (usual := policy.allowed_actions) is None:
        return mask
    if usual.forest is None:
        return refusing(~is_given, ASK, mask)
    return mask & (is_given | (GraphForest(usual.forest).predict(features)[:, 0] == 1))


def _choice(
    policy: Policy, features: Array, cells: Array, mask: Array | None, carried: Sequence[Array]
) -> tuple[dict[str, Array], Array]:
    """`Policy.act` or `Controller.act`, with blanks where sensors have failed; and those rows."""
    core, space, more = policy.core, policy.action_space, dict[str, Array]()

    def choose(features: Array, mask: Array) -> Array:
        if isinstance(core, NetworkCore):
            return cores.continuous_choice(core, features)
        if cores.is_exportable(core):
            codes, more["q_values"] = cores.discrete_choice(core, features, mask)
            return codes
        raise InputError(
            "A policy built on a regressor of your own cannot be exported. "
            "Fit it with foretree.ExtraTreesRegressor."
        )

    if carried:
        blanks = take(cells, policy.schema.feature_columns, axis=1)
        outputs, failed = loops.advanced(policy, choose, features, blanks, mask, *carried)
        chosen, more = outputs.pop("advised"), more | outputs
    else:
        failed = cells.any(axis=1)
        chosen = choose(features, None if mask is None else mask | failed[:, None])
        chosen = chosen[:, None] if isinstance(space, DiscreteActions) else space.in_units(chosen)
    if isinstance(space, DiscreteActions):
        codes = refusing(chosen < 0, NONE_LEFT, chosen[:, 0].astype(np.int64))
        more["q_values"] = np.where(failed[:, None], np.nan, more["q_values"])
        return {"action_index": np.where(failed, -1, codes), **more}, failed
    actions = np.where(failed[:, None], np.nan, chosen.astype(space.dtype))
    return {"action": actions.reshape(-1, *space.shape), **more}, failed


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
